import ast
import subprocess
import sys
from pathlib import Path

import pytest

import priceprobe

ROOT = Path(priceprobe.__file__).parent
#: The folders that each folder may import. Top-level modules are open to all, and import none of these.
ALLOWED = {
    "models": set(),
    "envs": set(),
    "data": set(),
    "policies": {"models"},
    "simulation": {"envs", "policies"},
    "fitting": {"data", "envs", "models"},
    "live": {"fitting", "models", "policies"},
    "papers": {"data", "envs", "models", "policies", "simulation"},
    "cli": {"data", "papers"},
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom | ast.Import):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = ((prefix + alias.name).split(".") for alias in node.names)
            yield from (parts[1] for parts in names if parts[0] == "priceprobe" and len(parts) > 1)


def test_imports_point_one_way():
    for path in ROOT.rglob("*.py"):
        home = path.relative_to(ROOT).parts[0]
        if home not in ("__init__.py", "__main__.py", "testing.py"):
            assert set(imported(path)) & set(ALLOWED) <= ALLOWED.get(home, set()) | {home}, path


@pytest.mark.parametrize("module", ["priceprobe", "priceprobe.cli"])
def test_importing_loads_nothing_heavy(module):
    code = f"import sys, {module}; print(sorted({{'torch', 'pandas', 'scipy'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
