"""lira-plus on datasets that its constants never saw: the tables of docs/lira-plus.md.

python -m benchmarks.leave_one_out --root BANKS [--parts main few ablation baselines]
"""

import argparse
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.constants import recipes
from lira_pl.adapters.lira_plus.evidence import Evidence
from lira_pl.adapters.lira_plus.model import LiraPlus
from lira_pl.configs import shipped
from lira_pl.datamodules.episodes import EpisodeDataModule
from lira_pl.experiments.coefficients import fit_coefficients, score
from lira_pl.experiments.pool import Pool
from lira_pl.metrics import functional
from lira_pl.settings.common import DEFAULT_SHOTS, Method
from lira_pl.settings.experiments import Calibration
from lira_pl.sources.opening import SourceReader

CALIBRATION = shipped("calibration/lira-plus")
BANKS = [*CALIBRATION["data"], "eurosat-RN50.npz", "eurosat-ViT-B-16.npz"]
HARD = ["eurosat-RN50.npz", "digits-RN50.npz", "fashion_mnist-RN50.npz"]
BASELINES = ["zero-shot", "lira-literal", "lp", "zs-lp", "clap", "taskres", "crossmodal", "lp++"]
BASELINES += ["bayes-adapter", "tip", "tip-f", "tip-x", "ape", "ape-unpruned", "gda", "proker"]
SEEDS = range(1, 11)


class Unwhitened(Evidence):
    def embed(self, keys):
        return unit(keys - self.whitening.mean)


NO_CORRECTION = {"weight_deviation": 0, "scale_deviation": 0}
VARIANTS = {
    "lira-plus": {},
    "no whitening": {"kind": Unwhitened},
    "no CLIP stream": {"without": ("clip",)},
    "no debiased CLIP stream": {"without": ("debiased_clip",)},
    "no Gaussian stream": {"without": ("gaussian",)},
    "no ridge stream": {"without": ("ridge",)},
    "no rarity stream": {"without": ("rarity",)},
    "no zero-shot NLL": {"without": ("zero_shot_nll",)},
    "no class counts": {"without": ("log_classes", "few_classes", "few_images")},
    "no promise penalty": {"promise": 0},
    "no doubt of the scale": {"settings": {"scale_doubt": 0}},
    "no correction": {"settings": NO_CORRECTION},
}
ABLATIONS = list(VARIANTS)
# Each part's banks, methods, and the changes that it makes to an episode.
PARTS = {
    "main": [(BANKS, ["lira", "lira-plus"], ["all"])],
    "few": [(BANKS, ["lira", "lira-plus"], ["2 classes", "3 classes"])],
    "ablation": [
        (HARD, ABLATIONS, ["all"]),
        (HARD, ["lira", "lira-plus", "no rarity stream"], ["unbalanced"]),
    ],
    "baselines": [(HARD, ["lira", "lira-plus", *BASELINES], ["all"])],
}


@cache
def scored_pool(root, kind):
    return [score(task, kind) for task in Pool(Calibration(**CALIBRATION, root=root))]


@cache
def coefficients(root, held_out, kind, without, promise):
    def keep(items):
        return {name: value for name, value in items.items() if name not in without}

    tasks = [
        replace(task, leads=keep(task.leads), descriptors=keep(task.descriptors))
        for task in scored_pool(root, kind)
        if task.dataset != held_out
    ]
    return fit_coefficients(tasks, *promise).settings["coefficients"]


def build(name, root, held_out):
    if name not in VARIANTS:
        return published_method(name).build()
    variant = VARIANTS[name]
    kind, promise = (
        variant.get("kind", Evidence),
        (variant["promise"],) if "promise" in variant else (),
    )
    fitted = coefficients(root, held_out, kind, variant.get("without", ()), promise)
    adapter = LiraPlus(fitted, **variant.get("settings", {}))
    adapter.evidence = kind()
    return adapter


@cache
def published_method(name):
    return recipes([Method(name=name)])[0]


def episode(data, shots, seed, change):
    task = data.task(shots, seed)
    queries = data.queries["test"][0]["original"]
    labels = torch.from_numpy(data.source.labels["test"])
    generator = torch.Generator().manual_seed(1000 * shots + seed)
    if change == "unbalanced":
        counts = (shots ** torch.rand(task.classes, generator=generator)).round()
        task = task.subset(torch.arange(len(task.labels)) % shots < counts[task.labels])
    elif change != "all":
        classes = torch.randperm(task.classes, generator=generator)[: int(change[0])].sort().values
        task, tested = task.subset(torch.isin(task.labels, classes)), torch.isin(labels, classes)
        task = replace(
            task, labels=torch.searchsorted(classes, task.labels), text=task.text[classes]
        )
        queries, labels = queries[tested], torch.searchsorted(classes, labels[tested])
    return task, {"original": queries}, labels


def measure(adapter, task, queries, labels):
    adapter.fit(task)
    seen = functional.outcomes(adapter.logits(queries), labels)
    pair = seen.confidence, seen.correct
    return {
        "accuracy": 100 * functional.mean(seen.correct),
        "ece": 100 * functional.ece(*pair),
        "nll": functional.mean(seen.nll),
        "sel95": 100 * functional.reliable_coverage(*pair, 0.95),
        "sel99": 100 * functional.reliable_coverage(*pair, 0.99),
        "promise": 100 * (not functional.selected_accuracy(*pair, 0.95) < 0.95),
    }


@cache
def run(root, bank, method, change):
    source = SourceReader(root=root).open(bank)
    usual = np.median(np.bincount(source.labels["train"]))
    data = EpisodeDataModule(source, [k for k in DEFAULT_SHOTS if 2 * k <= usual], SEEDS)
    naming = {
        "bank": bank.removesuffix(".npz"),
        "hard": bank in HARD,
        "method": method,
        "task": change,
    }
    return [
        naming
        | {"shots": shots, "seed": seed}
        | measure(build(method, root, source.name), *episode(data, shots, seed, change))
        for seed, shots in product(SEEDS, data.shots)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--root", type=Path, required=True, help="the folder of banks")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--out", type=Path, default=Path("runs/leave-one-out"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts:
        cells = dict.fromkeys(cell for group in PARTS[part] for cell in product(*group))
        table = pd.DataFrame([row for cell in cells for row in run(arguments.root, *cell)])
        table.to_csv(arguments.out / f"{part}.csv", index=False)
        views = {"hard domains": table[table["hard"]].groupby(["task", "method"], sort=False)}
        if part == "baselines":
            views["by shots"] = table.groupby(["shots", "method"], sort=False)
        elif part != "ablation":
            views["every bank"] = table.groupby(["method"] if part == "few" else ["bank", "method"])
        for title, groups in views.items():
            means = groups[["accuracy", "ece", "nll", "sel95", "sel99", "promise"]].mean()
            print(f"\n{part}: {title}\n{means.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
