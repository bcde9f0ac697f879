"""Machines and launches that differ from ours. Windows, GPUs, SLURM and the hub are pretended."""

import logging
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement

from lira_pl.cli.process import run_command
from lira_pl.errors import LiraError, UnreadableImageError
from lira_pl.hardware import announce_device, choose_device
from lira_pl.images.picture import Picture
from lira_pl.settings.classifier import Predicting
from lira_pl.threads import cores_for_each
from tests.helpers import REPOSITORY, rows, run, write_bank

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks safely.")


def run_script(code, *arguments, **variables):
    Path("script.py").write_text(code)
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY)} | variables
    command = [sys.executable, "script.py", *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("machine", "left_out"),
    [
        (("3.12", "linux", "x86_64"), set()),
        (("3.12", "darwin", "arm64"), set()),
        (("3.15", "linux", "x86_64"), {"onnxruntime", "pi-heif"}),
        (("3.13", "win32", "ARM64"), {"pi-heif", "pyarrow"}),
    ],
)
def test_a_package_without_a_wheel_is_not_required(machine, left_out):
    environment = dict(zip(("python_version", "sys_platform", "platform_machine"), machine, strict=True))  # fmt: skip
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    needs = {one.name: one for one in map(Requirement, project["dependencies"])}
    skipped = {name for name, one in needs.items() if one.marker and not one.marker.evaluate(environment)}  # fmt: skip
    assert skipped == left_out
    assert "1.23.2" in needs["onnxruntime"].specifier  # The last for macOS 13.


def test_a_feature_without_its_package_names_it(lira, bank, monkeypatch):
    for name in ("pi_heif", "onnxruntime"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(UnreadableImageError, match="pi-heif"):
        Picture.at(REPOSITORY / "tests/images/turned.heic").open()
    lira("adapt --data toy.npz --method zero-shot")
    assert "pip install onnxruntime" in lira("export model.safetensors", status=1)


def test_a_process_leaves_nothing_for_nanobind_to_report():
    code = """
import atexit, gc
atexit.register(lambda: print("frozen:", bool(gc.get_freeze_count())))
from lira_pl.cli.process import prepare_process
prepare_process()
gc.freeze()
"""
    assert "frozen: True" in run(sys.executable, "-c", code, cwd=REPOSITORY)
    code += "kept = type('nb_type_0', (type,), {'__module__': 'nanobind'})"
    assert "frozen: False" in run(sys.executable, "-c", code, cwd=REPOSITORY)


@needs_fork
def test_a_forked_pool_predicts_after_its_parent_has(shapes, vit):
    code = """
import multiprocessing, sys, torch
from pathlib import Path
from lira_pl import FewShotClassifier

def predict(paths):
    torch.ones(10**6).exp()  # The tiny model alone might never use a second thread.
    return list(classifier.predict(paths))

train, test = (sorted(Path("shapes", split).glob("*/*")) for split in ("train", "test"))
classifier = FewShotClassifier(backbone=sys.argv[1], accelerator="cpu")
classifier.fit(train, [path.parent.name for path in train])
torch.set_num_threads(2)
predict(test[:1])
with multiprocessing.get_context("fork").Pool(2) as pool:
    halves = pool.map_async(predict, [test[:4], test[4:]]).get(timeout=100)
assert halves[0] + halves[1] == predict(test)
"""
    run_script(code, vit, OMP_NUM_THREADS="2")


@needs_fork
def test_ddp_notebook_leaves_what_one_process_does(bank):
    code = """
import torch
from lightning import Trainer
from lira_pl import FewShotDataModule, FewShotModule, create_adapter

def results(**devices):
    module = FewShotModule(create_adapter("lira-f", epochs=2))
    data = FewShotDataModule("toy.npz", shots=2)
    trainer = Trainer(accelerator="cpu", logger=False, enable_checkpointing=False, max_epochs=2, **devices)
    trainer.fit(module, datamodule=data)
    trainer.test(module, datamodule=data)
    chances = torch.cat(trainer.predict(module, datamodule=data))
    left = chances, module.outcomes._asdict(), module.history

    # Without `fit`, with two dataloaders, and with a method that changes its form.
    queries, sets, halves = data.sampler.labelled("test")[0], [], []
    for protocol in ({"unlabelled": "test"}, {"test_data": ["far.npz"]}):
        module = FewShotModule("lira-plus", calibrator="temperature", coverage=0.8, set_score="aps")
        data = FewShotDataModule("toy.npz", label_noise=0.2, **protocol)
        trainer.test(module, datamodule=data)
        halves.append((module.results, module(queries)))
        sets.append(module.post_hoc.thresholds(0.8))
    return left, halves, sets, trainer.predict(module, datamodule=data)

torch.testing.assert_close(results(devices=2, strategy="ddp_notebook"), results(devices=1), atol=1e-3, rtol=1e-3, equal_nan=True)
"""
    write_bank("far.npz", train=5)
    run_script(code, GLOO_SOCKET_IFNAME="lo")


@pytest.mark.parametrize(
    ("build", "listing", "hidden", "warning"),
    [
        (None, b"GPU 0: NVIDIA RTX 4060 (UUID: GPU-1)\r\n", None, "RTX 4060 cannot be used: the installed torch is a CPU build"),
        ("13.0", b"GPU 0: Tesla T4 (UUID: GPU-1)\n", None, "Update its driver"),
        ("13.0", b"GPU 0: Tesla T4 (UUID: GPU-1)\n", "", None),
        ("13.0", b"No devices found.\n", None, None),
    ],
)  # fmt: skip
def test_a_gpu_that_cannot_be_used_is_named(build, listing, hidden, warning, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: listing)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if hidden is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", hidden)
    said = []
    for level in ("info", "warning"):
        log = logging.getLogger("lira_pl.hardware")
        monkeypatch.setattr(log, level, lambda text, *values: said.append(text % values))
    announce_device("cpu")
    announce_device()
    assert said[:2] == ["Using the CPU."] * 2
    assert [warning in line for line in said[2:]] == [True] * bool(warning)
    with pytest.raises(LiraError, match=warning or "no 'cuda' device"):
        choose_device("cuda")


def test_a_command_says_its_device_and_expands_wildcards(lira, shapes, vit, capsys):
    lira("adapt --data shapes --backbone", vit)
    shapes.rename("shapes [1]")
    inputs = ["shapes [1]/test/red/*.png", "shapes [1]/test/b?ue"]
    settings = Predicting(model="model.safetensors", inputs=inputs, accelerator="cpu")
    assert run_command("predict", settings) == 0
    assert capsys.readouterr().err.count("Using the CPU.") == 1
    assert [Path(row["path"]).parent.name for row in rows("predictions.csv")] == ["red"] * 3 + ["blue"] * 3  # fmt: skip
    assert "*.gif" in lira("predict model.safetensors *.gif", status=1)


@pytest.mark.parametrize(
    ("allowed", "variables", "cores"),
    [
        (8, {}, 4),
        (128, {"SLURM_CPUS_ON_NODE": "8"}, 4),
        (4, {"SLURM_CPUS_ON_NODE": "8", "SLURM_CPUS_PER_TASK": "4"}, 4),
        (1, {}, 1),
    ],
)
def test_two_processes_share_the_jobs_cores_and_not_the_nodes(
    allowed, variables, cores, monkeypatch
):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(allowed), raising=False)
    assert cores_for_each(2) == cores
