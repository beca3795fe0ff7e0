import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from joblib.externals.loky.process_executor import TerminatedWorkerError
from scipy import stats

import priceprobe as pp
from priceprobe import envs, policies
from priceprobe.simulation import workers

MARKET = envs.PostedPrice([0.2, 0.5, 0.8], stats.beta(2, 2))


def assert_same(one, other):
    for policy in one.policies:
        np.testing.assert_equal(one.raw(policy), other.raw(policy))


def fatal(fuse):
    """A policy that kills its process, once, if the file ``fuse`` exists."""

    class Fatal(policies.Uniform):
        def observe(self, outcomes):
            try:
                fuse.unlink()
            except FileNotFoundError:
                return
            os.kill(os.getpid(), signal.SIGKILL)

    return Fatal()


def test_two_processes_give_the_same_results_even_if_one_is_killed(tmp_path):
    entrants = {"gp-ts-m": "gp-ts-m", "fatal": fatal(tmp_path / "fuse")}
    alone = pp.simulate(MARKET, entrants, 40, 10, runs=260, workers=1)
    (tmp_path / "fuse").touch()
    assert_same(alone, pp.simulate(MARKET, entrants, 40, 10, runs=260, workers=2))
    assert not (tmp_path / "fuse").exists()


def test_workers_that_keep_dying_end_the_study(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_DEATHS", 0)
    (tmp_path / "fuse").touch()
    with pytest.raises(TerminatedWorkerError):
        pp.simulate(MARKET, fatal(tmp_path / "fuse"), 10, runs=260, workers=2)


def test_dask_gives_the_same_results_even_if_a_worker_is_killed(tmp_path):
    distributed = pytest.importorskip("distributed")
    entrants = {"ts": "ts", "fatal": fatal(tmp_path / "fuse")}
    local = pp.simulate(MARKET, entrants, 40, 10, runs=600)
    (tmp_path / "fuse").touch()
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        assert_same(local, pp.simulate(MARKET, entrants, 40, 10, runs=600, scheduler=cluster.scheduler_address))
    assert not (tmp_path / "fuse").exists()


def test_an_interrupted_study_resumes_and_a_changed_one_does_not(tmp_path, monkeypatch):
    def study(market=None, cost=0.0, **options):
        market = market or envs.PostedPrice([0.2, 0.5], stats.beta(2, 2), cost=cost)
        return pp.simulate(market, "ts", 20, 10, 300, **options)

    def counted(job, tick):
        ran.append(job.chunk)
        if len(ran) == 2:
            raise KeyboardInterrupt
        return run(job, tick)

    whole, run, ran = study(), workers.run, []
    monkeypatch.setattr(workers, "run", counted)
    with pytest.raises(KeyboardInterrupt):
        study(resume=tmp_path)
    assert_same(whole, study(resume=tmp_path))
    study(cost=0.1, resume=tmp_path)
    assert ran == [0, 1, 1, 0, 1]

    # As when a notebook's cell is run again: the market is the same object, and has been used.
    used = envs.PostedPrice([0.3, 0.5], stats.beta(2, 2))
    assert_same(study(used, resume=tmp_path), study(used, resume=tmp_path))
    assert ran[5:] == [0, 1]


SCRIPT = """
import dataclasses, functools, gpytorch, helper, priceprobe as pp

@dataclasses.dataclass
class Mine(pp.policies.Fixed):
    name: str = "mine"

    @functools.cached_property
    def price(self):
        return helper.price() if self.name in {"mine", "ours", "yours"} else None

    def start(self, setting):
        super().start(setting)

kernel = gpytorch.kernels.RBFKernel(lengthscale_prior=gpytorch.priors.GammaPrior(2.0, 2.0))
entrants = {"mine": Mine(), "gp": pp.policies.make("gp-ts", kernel=kernel), "auto": "auto"}
study = pp.simulate(pp.envs.PostedPrice([1, 2], demand=[1, 1]), entrants, 2, runs=1, resume="chunks")
print(study.plays("mine").tolist())
"""


def test_a_new_process_resumes_the_users_own_policy_until_its_code_changes(tmp_path):
    def run(price):
        (tmp_path / "helper.py").write_text(f"def price():\n    return {price}\n")
        plays = subprocess.check_output([sys.executable, "-B", "-c", SCRIPT], cwd=tmp_path, text=True).strip()
        return plays, len(list(tmp_path.glob("chunks/*")))

    assert [run(1), run(1), run(2)] == [("[[2, 0]]", 3), ("[[2, 0]]", 3), ("[[0, 2]]", 4)]


def test_a_policy_that_cannot_be_described_is_not_resumed(tmp_path):
    policy = policies.Uniform()
    policy.lock = threading.Lock()
    with pytest.raises(ValueError, match="drop resume="):
        pp.simulate(MARKET, policy, 10, resume=tmp_path)


@pytest.mark.parametrize(
    ("market", "options", "message"),
    [
        (MARKET, {"horizon": 1, "runs": 10**7}, "runs=10,000,000 is over the limit"),
        (MARKET, {"runs": 10**400}, "over the limit"),
        (MARKET, {"runs": 10**6}, "runs=1,000,000.*GiB"),
        (
            envs.SecondPriceAuction([0], envs.Bidders(stats.uniform(), 2)),
            {"horizon": 10**8, "batch_size": 10**8},
            "batch_size",
        ),
    ],
)
def test_a_study_too_large_to_hold_is_refused_before_it_starts(market, options, message, monkeypatch):
    monkeypatch.setattr("priceprobe.simulation.driver.execute", None)
    with pytest.raises(ValueError, match=message):
        pp.simulate(market, "uniform", **options)


def test_a_client_with_tls_is_used_as_it_is_and_left_open():
    distributed = pytest.importorskip("distributed")
    security = distributed.Security.temporary()
    options = {"n_workers": 1, "processes": False, "protocol": "tls", "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(security=security, **options) as cluster,
        distributed.Client(cluster.scheduler_address, security=security, set_as_default=False) as client,
    ):
        for scheduler in (client, cluster):
            assert_same(
                pp.simulate(MARKET, "ts", 20, runs=3), pp.simulate(MARKET, "ts", 20, runs=3, scheduler=scheduler)
            )
        assert client.submit(abs, -1).result() == 1


def test_a_study_runs_with_no_stderr():
    code = """
import sys; sys.stderr = None
import priceprobe as pp
print(pp.simulate(pp.envs.PostedPrice([1], demand=[1]), "ts", 2, runs=260, workers=2).plays("ts").sum())
"""
    assert float(subprocess.check_output([sys.executable, "-c", code])) == 520
