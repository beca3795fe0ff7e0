import subprocess
import sys

import pytest


@pytest.mark.parametrize("module", ["priceprobe", "priceprobe.cli"])
def test_importing_loads_nothing_heavy(module):
    code = f"import sys, {module}; print(sorted({{'torch', 'pandas', 'scipy'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
