"""How well the novelty score finds images of no known class: the table of docs/measurements.md.

python -m benchmarks.unknown_images BANK... [--cases even uneven names]

Half of a bank's classes are known. The other half are unseen, and the other banks are foreign.
"""

import argparse
from dataclasses import replace
from itertools import product

import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

from lira_pl.adapters import create_adapter
from lira_pl.adapters.task import take
from lira_pl.classifier.decisions.novelty import Novelty
from lira_pl.datamodules.episodes import EpisodeSampler
from lira_pl.sources.opening import SourceReader

SHOTS, SEEDS = (1, 2, 4, 16), (1, 2, 3)
IMAGES, FOREIGN_IMAGES = 600, 100  # Of the known or the unseen classes, and of each other bank.
TARGET_ACCURACY = 0.95
CASES = {
    "even": "every known class has K images",
    "uneven": "every second known class has one image",
    "names": "every fourth known class has no image",
}


def some(features, count):
    rows = len(features["original"])
    return take(features, torch.linspace(0, rows - 1, min(count, rows)).long())


def first_of_each_class(task, counts):
    rank = torch.nn.functional.one_hot(task.labels).cumsum(0).gather(1, task.labels[:, None])
    return task.subset(rank[:, 0] <= counts[task.labels])


def episode(data, shots, seed, case):
    """The task of the known classes, and those classes."""
    task = data.task(shots, seed)
    order = torch.randperm(task.classes, generator=torch.Generator().manual_seed(seed))
    known = order[: task.classes // 2].sort().values
    counts = torch.zeros(task.classes).index_fill(0, known, shots)
    if case == "uneven":
        counts[known[1::2]] = 1
    if case == "names":
        counts[known[3::4]] = 0
    task = first_of_each_class(task, counts)
    task = replace(task, labels=torch.searchsorted(known, task.labels), text=task.text[known])
    return task, known


def measure(data, foreign, shots, seed, case):
    task, known = episode(data, shots, seed, case)
    novelty, adapter = Novelty(), create_adapter("lira-plus")
    novelty.fit(task)
    adapter.fit(task)
    features, labels = data.labelled("test")
    is_known = torch.isin(labels, known)
    groups = {
        "known": some(take(features, is_known), IMAGES),
        "unseen": some(take(features, ~is_known), IMAGES),
        "foreign": foreign,
    }
    scores, row = {name: novelty.score(images) for name, images in groups.items()}, {}
    for name, score in scores.items():
        unknown = score > novelty.threshold
        row[f"{name} unknown"] = 100 * float(unknown.float().mean())
        if name != "known":
            truth = [0] * len(scores["known"]) + [1] * len(score)
            row[f"AUROC {name}"] = roc_auc_score(truth, torch.cat([scores["known"], score]))
            sure = adapter(groups[name]).softmax(1).amax(1) >= TARGET_ACCURACY
            row[f"{name} accepted"] = 100 * float((sure & ~unknown).float().mean())
    return {"case": case, "shots": shots, "bank": data.source.name} | dict(sorted(row.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("banks", nargs="+", help="two or more banks of one backbone")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["even"])
    parser.add_argument("--shots", nargs="+", type=int, default=SHOTS)
    arguments = parser.parse_args()
    sets = [EpisodeSampler(SourceReader().open(bank), SHOTS, SEEDS) for bank in arguments.banks]
    samples = [some(data.labelled("test")[0], FOREIGN_IMAGES) for data in sets]
    rows = []
    for data, own in zip(sets, samples, strict=True):
        others = [sample for sample in samples if sample is not own]
        foreign = {name: torch.cat([sample[name] for sample in others]) for name in own}
        for seed, shots, case in product(SEEDS, arguments.shots, arguments.cases):
            rows.append(measure(data, foreign, shots, seed, case))
    table = pd.DataFrame(rows)
    for case, part in table.groupby("case", sort=False):
        print(f"\nWhen {CASES[case]}:")
        print(part.groupby("shots").mean(numeric_only=True).round(3).to_string())
    at_four = table.query("shots == 4 and case == 'even'").drop(columns="shots")
    if len(at_four):
        print("\nBy bank, at four shots:")
        print(at_four.groupby("bank").mean(numeric_only=True).round(3).to_string())


if __name__ == "__main__":
    main()
