"""What keeps compiled loops safe: their cache, forks, and checks on what users' code hands them."""

import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from numba.core.compiler_lock import global_compiler_lock

import priceprobe as pp
from priceprobe import compiled, envs, models, policies


def test_a_loop_is_compiled_again_when_a_function_that_it_calls_changes(tmp_path):
    package = tmp_path / "priceprobe"
    package.mkdir()
    (package / "__init__.py").touch()
    shutil.copy(Path(compiled.__file__), package)
    # The real torch takes seconds to import, and plays no part here.
    (tmp_path / "torch.py").write_text("class Tensor: ...")
    header = "from priceprobe.compiled import compiled, on_tensors\n"
    (package / "outer.py").write_text(header + "from .inner import inner\n@on_tensors\ndef outer(x): return inner()")
    command = [sys.executable, "-B", "-c", "from priceprobe.outer import outer; print(outer(0))"]
    options = {"cwd": tmp_path, "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}}
    for answer in (1, 2):
        (package / "inner.py").write_text(header + f"@compiled\ndef inner(): return {answer}")
        assert int(subprocess.check_output(command, **options)) == answer
    for index in tmp_path.rglob("*.nbi"):
        index.write_bytes(b"")
    assert b"NUMBA_CACHE_DIR" in subprocess.run(command, capture_output=True, **options).stderr


def test_a_seed_gives_the_same_draws_from_fresh_code_as_from_code_kept_on_disk(tmp_path):
    code = "import priceprobe as pp; print(pp.models.BetaBernoulli(range(1, 22)).sample(20, seed=0).tolist())"
    settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    fresh, kept = (subprocess.check_output([sys.executable, "-c", code], env=settings) for _ in range(2))
    assert list(tmp_path.rglob("*.nbc")) and fresh == kept


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_fork_can_compile_although_another_thread_was_compiling():
    started = threading.Event()

    def compiling():
        with global_compiler_lock:
            started.set()
            time.sleep(0.3)

    threading.Thread(target=compiling).start()
    started.wait()
    if not (child := os.fork()):
        os._exit(0 if global_compiler_lock._lock.acquire(timeout=5) else 1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("sales", [torch.nan, 7.0, -1.5])
def test_impossible_counts_are_an_error_and_not_a_hang(sales):
    model = models.BetaBernoulli([1])
    model.observe(policies.Outcomes(torch.tensor([[5.0]]), torch.tensor([[sales]])))
    with pytest.raises(pp.NumericalError, match="Beta"):
        model.sample(10)


def test_a_table_of_revenues_of_the_wrong_shape_is_refused():
    class Transposed(envs.SecondPriceAuction):
        def open(self, *arguments):
            traffic = super().open(*arguments)
            right = traffic.respond_to_all
            traffic.respond_to_all = lambda customers: right(customers).mT
            return traffic

    with pytest.raises(pp.InputError, match="respond_to_all"):
        pp.simulate(Transposed([0, 1], [[2, 1]]), "bmab-spar", 50, runs=2)


def test_a_gp_whose_factor_fails_is_an_error_and_not_another_cell_of_the_grid():
    model = models.DemandGP(range(1, 41), noise=lambda visitors, sales: 1e-305 + 0 * visitors)
    with pytest.raises(pp.NumericalError):
        model.update([1000] * 3 + [0] * 37, [300] * 3 + [0] * 37).belief()


def test_a_gps_subclass_can_build_its_belief_from_its_curves():
    class Clamped(models.DemandGP):
        def belief(self):
            return models.Draws(lambda n: self.curves(n, self.prices).clamp(0, 1), 256)

    assert Clamped([1, 2]).update([900, 900], [450, 0]).belief().mean[0].tolist() == pytest.approx([0.5, 0], abs=0.02)
