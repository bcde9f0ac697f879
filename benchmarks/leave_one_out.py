"""lira-plus on datasets that its constants never saw: the tables of docs/lira-plus.md.

python -m benchmarks.leave_one_out --root BANKS [--parts domains uneven ...]

The constants are fitted on the pool's banks that are there. They are kept under --out, and a later
run uses them. Delete them to fit again.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lira_pl.adapters import Adapter, Features, Task, create_adapter
from lira_pl.adapters.constants import Constants
from lira_pl.adapters.lira_plus.coefficients import ScoredTask
from lira_pl.adapters.lira_plus.model import FIT, LiraPlus
from lira_pl.adapters.task import in_batches
from lira_pl.configs import shipped
from lira_pl.datamodules.episodes import EpisodeSampler
from lira_pl.experiments.pool import Pool
from lira_pl.metrics import functional
from lira_pl.settings.experiments import CalibrationRun
from lira_pl.sources.opening import SourceReader

CALIBRATION = shipped("calibration/lira-plus")
BANKS = CALIBRATION["data"]
DOMAINS = [bank for bank in BANKS if bank.endswith("siglip2+dinov2.npz")]
OFFICIAL = [
    f"official/{name}-{backbone}.npz"
    for name, backbone in product(["eurosat", "caltech101"], ["siglip2+dinov2", "RN50+dinov2"])
]
RELATED = {
    "corn_leaf",
    "tomato_leaf",
}  # Both come from PlantVillage, so they are left out together.
SHOTS, SEEDS, MOST_IMAGES = (1, 2, 4, 8, 16), range(1, 6), 200
METRICS = ["accuracy", "confidence", "nll", "ece", "sel95", "promise"]


@dataclass(frozen=True)
class Variant:
    without: tuple[str, ...] = ()  # Streams.
    fitting: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)


VARIANTS = {
    "lira-plus": Variant(),
    "every part": Variant(),
    "one feature set": Variant(settings={"further_sets": []}),
    "no middle layers": Variant(settings={"further_sets": ["dinov2"]}),
    "no zero-shot stream": Variant(("zero_shot",)),
    "no names stream": Variant(("names",)),
    "no doubt": Variant(fitting={"doubt": False}),
    "no reach": Variant(fitting={"fixed": {}}),
    "no promise penalty": Variant(fitting={"promise_weight": 0}),
    "no cross-validation": Variant(settings={"folds": 0}),
}


def with_counts(task: Task, seed: int, large: int, small: int) -> Task:
    """Some classes, chosen by the seed, keep all their images, and the others keep `small`."""
    generator = torch.Generator().manual_seed(seed)
    is_large = torch.randperm(task.classes, generator=generator) < large
    shuffled = task.subset(torch.randperm(len(task.labels), generator=generator))
    labels = shuffled.labels
    rank = labels.argsort(stable=True).argsort() - (task.counts.cumsum(0) - task.counts)[labels]
    return shuffled.subset(is_large[labels] | (rank < small))


def without_names(task: Task, classes: int) -> Task:
    text = task.text.clone()
    text[:classes] = text.mean(0)
    return replace(task, text=text)


CHANGES: dict[str, Callable[[Task, int], Task]] = {
    "even": lambda task, _: task,
    "cut to one": lambda task, seed: with_counts(task, seed, 0, 1),
    "one large class": lambda task, seed: with_counts(task, seed, 1, 1),
    "half large": lambda task, seed: with_counts(task, seed, task.classes // 2, 1),
    "one small class": lambda task, seed: with_counts(task, seed, task.classes - 1, 1),
    "half without images": lambda task, seed: with_counts(task, seed, task.classes // 2, 0),
    "half unnamed": lambda task, _: without_names(task, task.classes // 2),
    "all unnamed": lambda task, _: without_names(task, task.classes),
}
UNEVEN = ["one large class", "half large", "one small class"]


def measure(adapter: Adapter, task: Task, queries: Features, labels: Tensor) -> dict[str, float]:
    adapter.fit(task)
    seen = functional.outcomes(torch.cat([adapter(b) for b in in_batches(queries)]), labels)
    pair = seen.confidence, seen.correct
    return {
        "accuracy": 100 * functional.mean(seen.correct),
        "confidence": 100 * functional.mean(seen.confidence),
        "nll": functional.mean(seen.nll),
        "ece": 100 * functional.ece(*pair),
        "sel95": 100 * functional.reliable_coverage(*pair, 0.95),
        "promise": 100 * (not functional.selected_accuracy(*pair, 0.95) < 0.95),
    }


def dataset_of(name: str) -> str:
    """A bank that does not name its dataset goes by its file, as in eurosat-RN50."""
    return Path(name).name.partition("-")[0]


def pool_under(root: Path, calibration: dict[str, Any]) -> Pool:
    present = [bank for bank in calibration["data"] if (root / bank).exists()]
    print(f"The pool has {len(present)} of its {len(calibration['data'])} banks.")
    return Pool(CalibrationRun(**calibration | {"data": present}, root=root))


def left_out_with(dataset: str) -> set[str]:
    return RELATED if dataset in RELATED else {dataset}


def constants_file(left_out: set[str]) -> str:
    return f"{'+'.join(sorted(left_out)) or 'whole-pool'}.yaml"


@dataclass(eq=False)
class Study:
    root: Path
    out: Path
    rival_constants: Path | None
    pool_episodes: int = CALIBRATION["episodes"]

    @cached_property
    def pool(self) -> tuple[dict[str, list[str]], list[ScoredTask]]:
        pool = pool_under(self.root, CALIBRATION | {"episodes": self.pool_episodes})
        adapter = LiraPlus()
        tasks = [replace(adapter.score(one), dataset=dataset_of(one.dataset)) for one in pool]
        return {dataset_of(name): classes for name, classes in pool.classes.items()}, tasks

    def constants(self, dataset: str, name: str) -> Path:
        variant = VARIANTS[name]
        # An ablation is fitted once, on the whole pool.
        left_out = left_out_with(dataset) if name == "lira-plus" else set()
        folder = name if variant.without or variant.fitting else "lira-plus"
        path = self.out / "constants" / folder / constants_file(left_out)
        if not path.exists():
            classes, tasks = self.pool
            kept = [
                replace(t, leads={s: v for s, v in t.leads.items() if s not in variant.without})
                for t in tasks
                if t.dataset not in left_out
            ]
            Constants(
                methods={"lira-plus": replace(FIT, **variant.fitting)(kept)},
                calibration={"left_out": sorted(left_out), "tasks": len(kept)},
                pool={other: names for other, names in classes.items() if other not in left_out},
            ).save(path)
        return path

    def adapter(self, method: str, dataset: str) -> Adapter:
        if method in VARIANTS:
            constants = self.constants(dataset, method)
            return create_adapter("lira-plus", constants=constants, **VARIANTS[method].settings)
        given = {"shipped constants": None, "--constants": self.rival_constants}
        if method in given:
            return create_adapter("lira-plus", constants=given[method])
        return create_adapter(method)

    def episodes(
        self, bank: str, cases: Sequence[tuple[str, str]], shots: Sequence[int]
    ) -> Iterator[dict[str, Any]]:
        """Each case is a method and a change. A class gives all its images if it has fewer."""
        source = SourceReader(root=self.root).open(bank)
        largest = int(np.bincount(source.labels["train"]).max())
        sampler = EpisodeSampler(source, sorted({min(k, largest) for k in shots}), SEEDS)
        queries, labels = sampler.labelled("test")
        adapters = {method: self.adapter(method, dataset_of(bank)) for method, _ in cases}
        for seed, count, (method, change) in product(SEEDS, sampler.shots, cases):
            task = CHANGES[change](sampler.task(count, seed), seed)
            naming = {"bank": bank.removesuffix(".npz"), "method": method, "change": change}
            figures = measure(adapters[method], task, queries, labels)
            yield naming | {"shots": count, "seed": seed} | figures

    def table(
        self,
        name: str,
        banks: Sequence[str],
        cases: Sequence[tuple[str, str]],
        shots: Sequence[int] = SHOTS,
    ) -> pd.DataFrame:
        table = pd.DataFrame([row for bank in banks for row in self.episodes(bank, cases, shots)])
        table.to_csv(self.out / f"{name}.csv", index=False)
        return table

    def domains(self) -> None:
        table = self.table("domains", DOMAINS, [("lira-plus", "even"), ("lira", "even")])
        show(table, "method")
        for column in ("bank", "shots"):
            show(table[table["method"] == "lira-plus"], column)

    def banks(self) -> None:
        methods = ["lira-plus", "shipped constants", *["--constants"] * bool(self.rival_constants)]
        others = [bank for bank in BANKS if bank not in DOMAINS]
        table = self.table("banks", others, [(method, "even") for method in methods])
        show(table, "bank", "method")
        show(table.assign(folder=table["bank"].str.partition("/")[0]), "folder", "method")

    def uneven(self) -> None:
        cases = [("lira-plus", c) for c in ["cut to one", *UNEVEN]] + [("zero-shot", "even")]
        table = self.table("uneven", BANKS, cases, (4, MOST_IMAGES))
        accuracy = table.pivot_table("accuracy", ["bank", "shots"], "change")
        gains = accuracy[UNEVEN].sub(accuracy[["cut to one", "even"]].max(axis=1), axis=0)
        show(table, "method", "change")
        print(f"\nGain over zero-shot or the cut support, whichever is better\n{gains.describe()}")

    def names(self) -> None:
        changes = ["half unnamed", "all unnamed", "half without images"]
        cases = [("lira-plus", change) for change in changes] + [("zero-shot", "even")]
        show(self.table("names", DOMAINS, cases), "method", "change")

    def official(self) -> None:
        table = self.table("official", OFFICIAL, [("lira-plus", "even")])
        print(table.pivot_table("accuracy", "bank", "shots").round(1))
        show(table, "bank")

    def ablation(self) -> None:
        cases = [(name, "even") for name in VARIANTS if name != "lira-plus"]
        show(self.table("ablation", DOMAINS, cases), "method")


def show(table: pd.DataFrame, *by: str) -> None:
    means = table.groupby(list(by), sort=False)[METRICS].mean()
    print(f"\n{means.round(3).to_string()}", flush=True)


def main() -> None:
    parts = ["domains", "banks", "uneven", "names", "official", "ablation"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--root", type=Path, required=True, help="the folder of banks")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--constants", type=Path, help="other constants to compare on the banks")
    parser.add_argument("--episodes", type=int, default=CALIBRATION["episodes"], help="of the pool")
    parser.add_argument("--out", type=Path, default=Path("runs/leave-one-out"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    study = Study(arguments.root, arguments.out, arguments.constants, arguments.episodes)
    for part in arguments.parts:
        getattr(study, part)()


if __name__ == "__main__":
    main()
