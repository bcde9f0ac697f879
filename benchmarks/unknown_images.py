"""How well the novelty score finds images of no known class: the table in docs/classifier.md.

python -m benchmarks.unknown_images BANK...

Half of a bank's classes are known. The other half are unseen, and the other banks are foreign.
"""

import sys
from dataclasses import replace
from itertools import product

import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

from lira_pl.adapters.constants import recipes
from lira_pl.classifier.model import Model
from lira_pl.classifier.vision import Vision
from lira_pl.datamodules.episodes import EpisodeDataModule
from lira_pl.settings.common import Method
from lira_pl.sources.opening import SourceReader

SHOTS, SEEDS, IMAGES = (1, 2, 4, 16), (1, 2, 3), 600


def some(features, count):
    return features[torch.linspace(0, len(features) - 1, min(count, len(features))).long()]


def measure(data, foreign, recipe, shots, seed):
    task = data.task(shots, seed)
    order = torch.randperm(task.classes, generator=torch.Generator().manual_seed(seed))
    known = order[: task.classes // 2].sort().values
    task = task.subset(torch.isin(task.labels, known))
    task = replace(task, labels=torch.searchsorted(known, task.labels), text=task.text[known])
    model = Model.fit(recipe, task, known.tolist(), Vision(None), 0.95)
    features, labels = data.labelled("test")
    is_known, test = torch.isin(labels, known), features["original"]
    groups = some(test[is_known], IMAGES), some(test[~is_known], IMAGES), foreign
    ours, unseen, others = (pd.DataFrame(model.judge({"original": group})) for group in groups)

    def auroc(strangers):
        scores = [*ours["novelty"], *strangers["novelty"]]
        return roc_auc_score([0] * len(ours) + [1] * len(strangers), scores)

    return {
        "shots": shots,
        "AUROC unseen": auroc(unseen),
        "AUROC foreign": auroc(others),
        "known called unknown": 100 * (ours["decision"] == "unknown").mean(),
        "foreign called unknown": 100 * (others["decision"] == "unknown").mean(),
        "foreign accepted": 100 * (others["decision"] == "accept").mean(),
        "unseen accepted": 100 * (unseen["decision"] == "accept").mean(),
    }


def main(banks):
    (recipe,) = recipes([Method(name="lira-plus")])
    sets = [EpisodeDataModule(SourceReader().open(bank), SHOTS, SEEDS) for bank in banks]
    tests = [data.source.read_all("test")[0]["original"] for data in sets]
    rows = []
    for data, own in zip(sets, tests, strict=True):
        foreign = torch.cat([some(test, 100) for test in tests if test is not own])
        rows += [measure(data, foreign, recipe, k, seed) for seed, k in product(SEEDS, SHOTS)]
    print(pd.DataFrame(rows).groupby("shots").mean().round(3).to_string())


if __name__ == "__main__":
    main(sys.argv[1:])
