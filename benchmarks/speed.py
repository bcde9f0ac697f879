"""lira-pl beside each baseline, in one run: the tables of docs/speed.md. Run it on a quiet machine.

python -m benchmarks.speed --root DATA --banks BANKS [--parts images-siglip2 prompts ...]

DATA holds EuroSAT and Caltech101, and BANKS holds caltech101-RN50.npz, eurosat-RN50.npz and
cub100-RN50.npz.
The `peers` parts time OpenVINO and ONNX Runtime, if they are installed as benchmarks/peers.py says.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks import encoding, plain
from benchmarks.commands import enlarge_bank
from benchmarks.encoding import show
from benchmarks.timing import command, processor, script, timed
from lira_pl import create_adapter
from lira_pl.adapters import TowerAdapter
from lira_pl.adapters.algebra import unit
from lira_pl.adapters.lira import student_t
from lira_pl.configs import shipped
from lira_pl.datamodules.episodes import EpisodeSampler
from lira_pl.sources.opening import SourceReader

MANY_ROWS = 200_000
LOAD_AND_PREDICT = """
import sys; import numpy as np; from lira_pl import FewShotClassifier
FewShotClassifier.load(sys.argv[1]).predict(np.load(sys.argv[2])["test_features"])
"""


def episodes(bank, shots=None):
    sampler = EpisodeSampler(SourceReader().open(str(bank)), shots, [1, 2, 3])
    sampler.setup()
    return sampler


def stream(arguments, scratch):
    """The Student-t stream alone, and then a whole `eval.py` beside 18 episodes of the formula."""
    bank = arguments.banks / "caltech101-RN50.npz"
    data, lira = episodes(bank), create_adapter("lira")
    lira.fit(data.task(4, 1))
    head = lira.head
    z = head.whiten(unit(data.labelled("test")[0]["original"]))
    parameters = head.location[:-1], head.scale_squared[:-1], head.nu[:-1]
    single = [values.float() for values in parameters]
    theirs, expected = timed(lambda: plain.broadcast_student_t(z, *single), 3)
    ours, densities = timed(lambda: student_t.log_density(z, *parameters), 10)
    torch.testing.assert_close(densities.float(), expected, atol=0.01, rtol=1e-5)
    show("Student-t, {} × {} × {}".format(*expected.shape, z.shape[1]), ours, theirs, "broadcast")
    seconds, _ = command(
        "eval", "--data", bank, "--methods", "lira", "--wandb", "offline", "--out", scratch
    )
    show("eval on the Caltech101 bank, whole process", seconds, 18 * theirs, "18 broadcasts")


def fits(arguments, scratch):
    for name in ("eurosat", "caltech101"):
        data = episodes(arguments.banks / f"{name}-RN50.npz", [16])
        ours, _ = timed(lambda: create_adapter("clap").fit(data.task(16, 1)), 3)  # noqa: B023
        theirs, _ = timed(lambda: plain.plain_clap(data.task(16, 1)), 2)  # noqa: B023
        show(f"clap fit, {name}, 16 shots", ours, theirs, "autograd")
    ours, _ = timed(lambda: create_adapter("lira-plus").fit(data.task(16, 1)), 3)
    theirs, _ = timed(lambda: create_adapter("bayes-adapter").fit(data.task(16, 1)))
    show("lira-plus fit, caltech101, 16 shots", ours, theirs, "bayes-adapter")


def everything(arguments, scratch):
    """Every method that needs no towers, no encoder adapter and no unlabelled images."""
    adapters = {name: create_adapter(name) for name in shipped("methods")}
    methods = [
        name
        for name, adapter in adapters.items()
        if not (adapter.needs_adapted or adapter.learns_from_unlabelled)
        if not isinstance(adapter, TowerAdapter)
    ]
    bank = arguments.banks / "eurosat-RN50.npz"
    seconds, _ = command(
        "eval", "--data", bank, "--methods", *methods, "--wandb", "offline", "--out", scratch
    )
    print(f"{len(methods)} methods on the EuroSAT bank, 6 shots × 3 seeds: {seconds:.0f} s")


def large(arguments, scratch):
    """ImageNet's size, on random features."""
    generator = np.random.default_rng(0)
    centres = generator.standard_normal((1000, 1024), np.float32)
    for queries, methods in ((50_000, ["lira", "lira-plus"]), (500_000, ["lira"])):
        arrays = {"text_features": centres + 5, "class_names": np.arange(1000).astype(str)}
        for split, count in (("train", 16_000), ("test", queries)):
            labels = arrays[f"{split}_labels"] = np.arange(count) % 1000
            features = generator.standard_normal((count, 1024), np.float32)
            features.reshape(-1, 1000, 1024)[:] += centres / 6
            arrays[f"{split}_features"] = features
        np.savez(bank := scratch / "large.npz", **arrays)
        del arrays, features, labels
        for method in methods:
            options = [
                "--shots",
                16,
                "--seeds",
                1,
                "--wandb",
                "disabled",
                "--out",
                scratch / method,
            ]
            seconds, memory = command("eval", "--data", bank, "--methods", method, *options)
            row = pd.read_csv(scratch / method / "results.csv").iloc[-1]
            print(
                f"{method}, 1,000 classes, {queries:,} queries: {seconds:.0f} s, {memory:.2f} GB;"
                f" fit {row.fit_seconds:.1f} s, scoring {row.predict_seconds:.1f} s",
                flush=True,
            )


def many_rows(arguments, scratch):
    """`lira predict`, which finds unknown images, beside Python's `predict`, which does not."""
    bank, model = scratch / "bank.npz", scratch / "model.safetensors"
    enlarge_bank(arguments.banks / "cub100-RN50.npz", bank, more_classes=10, more_images=1)
    command("adapt", "--data", bank, "--out", model)
    arrays = dict(np.load(bank))
    rows = np.arange(MANY_ROWS) % len(arrays["test_labels"])
    np.savez(bank, **arrays | {key: arrays[key][rows] for key in ("test_features", "test_labels")})
    ours, memory = command("predict", model, bank, "--out", scratch / "labels.csv")
    theirs, _ = script(LOAD_AND_PREDICT, model, bank)
    print(
        f"predict on {MANY_ROWS:,} rows of 1,000 classes, whole process: {ours:.1f} s, "
        f"{memory:.1f} GB; Python's predict: {theirs:.1f} s; {ours / theirs:.2f} times as long"
    )


def start(arguments, scratch):
    """Small jobs, where start-up is everything."""
    options = ["--wandb", "offline", "--cache", scratch / "cache", "--out"]
    for state in ("empty", "full"):
        seconds, _ = command("eval", *options, scratch / state)
        print(f"eval.py with no arguments, cache {state}: {seconds:.0f} s")


PARTS = encoding.PARTS | {
    part.__name__.replace("_", "-"): part
    for part in (stream, fits, everything, large, many_rows, start)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--root", type=Path, required=True)
    parser.add_argument("--banks", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    print(
        f"{processor()}, {torch.get_num_threads()} threads, torch {torch.__version__}", flush=True
    )
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](arguments, Path(scratch))


if __name__ == "__main__":
    main()
