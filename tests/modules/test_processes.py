"""Real processes: several at once, and ones that are killed."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from lira_pl.errors import LiraError
from lira_pl.experiments.jobs import Job, shared_out
from lira_pl.modules.processes import cluster_layout
from tests.helpers import LIRA, rows, run, without_times, write_bank, write_shapes

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture
def command(vit, tmp_path):
    write_shapes(tmp_path / "shapes", train=5, test=7)
    options = "--data shapes --wandb disabled --accelerator cpu --backbone"
    return ["eval", *options.split(), str(vit)]


def cached_keys(cache):
    return [key for shard in Path(cache, "images").rglob("*.npz") for key in np.load(shard)["keys"]]


def assert_same_results(folder, reference):
    ours, expected = (without_times(f"{name}/results.csv") for name in (folder, reference))
    for row, other in zip(ours, expected, strict=True):
        for column, value in other.items():
            assert row[column] == value or float(row[column]) == pytest.approx(
                float(value), abs=1e-3
            )


@pytest.mark.parametrize("launcher", ["devices", "torchrun"])
def test_two_processes_give_the_results_of_one(lira, command, launcher):
    command += ["--methods", "lira", "--shots", "4"]  # Three episodes, for two processes.
    lira(*command, "--out", "one", "--cache", "cache-one")
    options = "--nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    options += " --local-addr 127.0.0.1 -m lira_pl"
    torchrun = [sys.executable, "-m", "torch.distributed.run", *options.split(), *command]
    launch = [*LIRA, *command, "--devices", "2"] if launcher == "devices" else torchrun
    printed = run(*launch, "--out", "two", "--cache", "cache-two", "--save-predictions")
    assert_same_results("two", "one")
    assert printed.count("Results are in") == 1
    assert sorted(cached_keys("cache-two")) == sorted(cached_keys("cache-one"))
    assert len(rows("two/predictions.csv")) == 21 * len(rows("two/results.csv"))


def test_two_processes_share_out_a_sweep_under_shift(lira):
    write_bank("near.npz")
    write_bank("far.npz", train=5)
    command = "train --data near.npz --test-data far.npz --shots 4 --seeds 1 --imbalance 2"
    command += " --methods lira-f:epochs=2 lira-f:epochs=3 --calibrators temperature"
    command += " --coverage 0.8 --metrics torchmetrics.CohenKappa --wandb disabled --out"
    lira(f"{command} one")
    run(*LIRA, *command.split(), "two", "--devices", "2", "--accelerator", "cpu")
    assert_same_results("two", "one")
    assert {"val_CohenKappa", "set80_size"} < {*rows("two/results.csv")[3]}


def test_each_process_gets_its_share_of_the_slow_episodes():
    jobs = [
        Job(method, {}, [SimpleNamespace(config_hash=method)], False, shots, seed)
        for seed in (1, 2)
        for method in ("quick", "slow")
        for shots in (1, 16)
    ]
    assert shared_out(jobs, 2) == [jobs[:4], jobs[4:]]


def test_slurm_is_joined_only_under_srun(monkeypatch):
    for name, value in {"NTASKS": 4, "NNODES": 2, "NTASKS_PER_NODE": 2, "JOB_NAME": "job"}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert cluster_layout("cpu", None)["devices"] == 1
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    layout = cluster_layout("cpu", None)
    assert (layout["devices"], layout["num_nodes"]) == (2, 2)
    monkeypatch.setenv("SLURM_JOB_NAME", "interactive")
    assert cluster_layout("cpu", None)["devices"] == 1
    monkeypatch.setenv("SLURM_PROCID", "1")
    with pytest.raises(LiraError, match="--job-name"):
        cluster_layout("cpu", None)


def test_metrics_merge_when_one_rank_has_no_images():
    Path("merge.py").write_text(
        """
import sys, torch
from lira_pl.metrics import ECE
rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", sys.argv[2], rank=rank, world_size=2)
ece = ECE()
if rank:
    ece.update(torch.tensor([[0.8, 0.2], [0.8, 0.2]]).log(), torch.tensor([0, 1]))
assert round(ece.compute().item(), 6) == 0.3
torch.distributed.destroy_process_group()
"""
    )
    store = Path("store").absolute().as_uri()
    ranks = [subprocess.Popen([sys.executable, "merge.py", rank, store]) for rank in "01"]
    assert [process.wait() for process in ranks] == [0, 0]


def kill_at(command, folder, pattern):
    process = subprocess.Popen(
        [*LIRA, *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while not any(Path(folder).glob(pattern)):
        assert process.poll() is None
        time.sleep(0.005)
    process.kill()
    process.wait()


def test_a_killed_run_resumes_to_the_same_results(lira, command):
    command += ["--views", "200", "--methods", "lira", "clap"]
    lira(*command, "--out", "whole", "--cache", "cache-whole")
    command += ["--out", "broken", "--cache", "cache"]
    kill_at(command, "cache", "images/*/*.npz")
    assert 0 < len(cached_keys("cache")) < len(cached_keys("cache-whole"))
    kill_at(command, "broken", "episodes/*/*.json")
    finished = {path: path.stat().st_mtime_ns for path in Path("broken").glob("episodes/*/*.json")}
    assert len(finished) < 18
    lira(*command)
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    assert len(cached_keys("cache")) == len(cached_keys("cache-whole"))
    assert_same_results("broken", "whole")


def test_two_runs_share_a_cache_and_a_folder_at_once(lira, command):
    command += ["--views", "30", "--shots", "4"]
    shared = ["--out", "both", "--cache", "cache", "--methods"]
    processes = [subprocess.Popen([*LIRA, *command, *shared, method]) for method in ("lira", "tip")]
    assert [process.wait() for process in processes] == [0, 0]
    lira(*command, "--out", "alone", "--methods", "lira", "tip")
    nll = [
        sorted(float(row["nll"]) for row in rows(f"{folder}/results.csv"))
        for folder in ("both", "alone")
    ]
    assert nll[0] == pytest.approx(nll[1], abs=1e-4)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch.")
@pytest.mark.parametrize(
    ("command", "sign_of_work"),
    [
        (
            "eval --methods lp:epochs=100 lp:epochs=100000000 --shots 1 --seeds 1",
            "runs/eval/episodes/*/*seed1.json",  # Rank 0 then waits for rank 1.
        ),
        ("train-encoder --batch-size 6 --size 4 --epochs 100000", "adapter-training/*/last.ckpt"),
    ],
    ids=["eval", "train-encoder"],
)
def test_sigterm_stops_every_rank(shapes, vit, command, sign_of_work):
    line = (
        f"{command} --data shapes --devices 2 --accelerator cpu --wandb disabled --backbone {vit}"
    )
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "start_new_session": True}
    with subprocess.Popen([*LIRA, *line.split()], text=True, **options) as first:
        try:
            while not any(Path().glob(sign_of_work)) and first.poll() is None:
                time.sleep(0.2)
            time.sleep(0.5)
            first.terminate()
            printed, _ = first.communicate(timeout=120)  # Until every rank has closed the pipe.
        finally:
            with suppress(ProcessLookupError):
                os.killpg(first.pid, signal.SIGKILL)
    assert first.returncode != 0
    assert "Terminated." in printed
