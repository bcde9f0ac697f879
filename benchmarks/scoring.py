"""Prediction sets and calibrators: the tables of docs/sets.md.

python -m benchmarks.scoring --root BANKS [--parts sets calibrators]

The constants of lira-plus are fitted without each domain, on the pool's banks that are there.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.leave_one_out import DOMAINS, Study, dataset_of
from lira_pl.adapters import create_adapter
from lira_pl.adapters.calibrators import PostHoc
from lira_pl.datamodules.episodes import EpisodeSampler
from lira_pl.metrics import SetQuality, standard_metrics
from lira_pl.sources.opening import SourceReader

COVERAGES, SLACK = (0.9, 0.95), 0.5  # An episode is valid within this many points of its promise.
UNSEEN_BY_THE_DESIGN = ["grocery", "retina", "traffic_signs"]
# The constants of lira, ape and gda were fitted without these two datasets.
SAMPLES = [f"samples/{name}-RN50.npz" for name in ("eurosat", "caltech101")]
POOL_EPISODES = 4  # Half of what the shipped constants had, to save time.
METHODS = ["lira", "zs-lp", "clap", "ape", "proker", "gda", "tip"]


class ScoringStudy(Study):
    def tasks(self, bank: str, shots: list[int], seeds: range) -> Iterator[tuple[Any, ...]]:
        """Each episode's name, its task, and the test features and labels."""
        source = SourceReader(root=self.root).open(bank)
        sampler = EpisodeSampler(source, shots, seeds, unlabelled="test")  # For conf-ot alone.
        for seed, count in product(seeds, shots):
            name = {"dataset": dataset_of(bank), "shots": count, "seed": seed}
            yield name, sampler.task(count, seed), *sampler.labelled("test")

    def set_rows(self, bank: str) -> Iterator[dict[str, Any]]:
        build = partial(self.adapter, "lira-plus", dataset_of(bank))
        ours, for_folds = build(), build()
        for name, task, queries, labels in self.tasks(bank, [2, 4, 8, 16], range(1, 6)):
            makers: dict[str, Any] = {}
            for rival in ("t-fcp", "conf-ot"):
                (adapter := create_adapter(rival)).fit(task)
                makers[rival] = [adapter.prediction_sets(queries, c) for c in COVERAGES]
            ours.fit(task)
            (post_hoc := PostHoc(set_score="lac")).fit(lambda: for_folds, task)
            scores = post_hoc.scores_of(ours(queries), task.generator)
            makers["lira-plus"] = [scores <= post_hoc.thresholds(c) for c in COVERAGES]
            for (method, sets), (at, level) in product(makers.items(), enumerate(COVERAGES)):
                covered, size, gap = map(
                    float, SetQuality(task.classes, level)(sets[at], labels).values()
                )
                figures = {"coverage": 100 * covered, "size": size, "class_gap": 100 * gap}
                valid = 100 * (100 * covered >= 100 * level - SLACK)
                yield name | {"method": method, "level": level, "valid": valid} | figures

    def sets(self) -> None:
        table = pd.DataFrame([row for bank in DOMAINS for row in self.set_rows(bank)])
        table.to_csv(self.out / "sets.csv", index=False)
        for part in (table, table[table["dataset"].isin(UNSEEN_BY_THE_DESIGN)]):
            means = part.pivot_table(["coverage", "size", "valid"], ["level", "method"], "shots")
            print(
                f"\n{part['dataset'].nunique()} domains\n{means.round(2).to_string()}", flush=True
            )

    def calibrator_rows(self, bank: str) -> Iterator[dict[str, Any]]:
        episodes = self.tasks(bank, [2, 8], range(1, 3))
        for (name, task, queries, labels), method in product(episodes, METHODS):
            (adapter := create_adapter(method)).fit(task)
            logits = adapter(queries)
            for calibrator in ("none", "temperature", "sals"):
                (post_hoc := PostHoc(calibrator)).fit(partial(create_adapter, method), task)
                found = standard_metrics()(post_hoc(logits, queries), labels)
                figures = {key: float(found[key]) for key in ("accuracy", "ece", "nll", "sel95")}
                yield name | {"method": method, "calibrator": calibrator} | figures

    def calibrators(self) -> None:
        table = pd.DataFrame([row for bank in SAMPLES for row in self.calibrator_rows(bank)])
        table[["accuracy", "ece", "sel95"]] *= 100
        table.to_csv(self.out / "calibrators.csv", index=False)
        figures = ["accuracy", "ece", "nll", "sel95"]
        print(table.pivot_table(figures, "method", "calibrator", sort=False).round(3).to_string())


def main() -> None:
    parts = ["sets", "calibrators"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--root", type=Path, required=True, help="the folder of banks")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--out", type=Path, default=Path("runs/scoring"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts:
        getattr(ScoringStudy(arguments.root, arguments.out, None, POOL_EPISODES), part)()


if __name__ == "__main__":
    main()
