"""What a pile gives on domains that no constant was fitted on: the tables of docs/lira-plus.md.

python -m benchmarks.unlabelled --root BANKS [--piles even skewed ...]

First run `python -m benchmarks.leave_one_out --root BANKS --parts domains`, which writes the
constants of lira-plus without each domain. The pile's own are fitted here, without it too.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch

from benchmarks.leave_one_out import constants_file, left_out_with, pool_under
from lira_pl.adapters import create_adapter
from lira_pl.adapters.lira_plus.model import LiraPlus
from lira_pl.adapters.lira_plus.pile.model import PILE_FIT
from lira_pl.adapters.task import take
from lira_pl.configs import shipped
from lira_pl.datamodules.episodes import EpisodeSampler
from lira_pl.metrics import functional
from lira_pl.sources.opening import SourceReader

CALIBRATION = shipped("calibration/lira-plus-pile")
LEFT_OUT = Path("runs/leave-one-out/constants/lira-plus")
SHOTS, SEEDS = (1, 2, 4, 8, 16), 5
PILES = ("even", "skewed", "absent", "outdated", "foreign", "copies", "ten", "later")


def joined(*parts):
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def draw(kind, images, labels, foreign, seed):
    """The pile, and the rows of the test images that are scored."""
    generator, classes = torch.Generator().manual_seed(seed), int(labels.max()) + 1
    rank = (torch.randperm(classes, generator=generator) / (classes - 1))[labels]
    luck = torch.rand(len(labels), generator=generator)
    every = torch.randperm(len(labels), generator=generator)
    present, early = every[rank[every] < 0.5], every[: len(every) // 2]
    skewed = every[(luck < 20.0**-rank)[every]]
    in_pile, scored = {
        "skewed": (skewed, skewed),  # The largest class is 20 times the smallest.
        "absent": (present, present),  # Half of the classes never occur.
        "outdated": (present, every),  # They are not in the pile, but do occur later.
        "ten": (every[:10], every),
        "later": (early, every[len(early) :]),  # No scored image is in the pile.
    }.get(kind, (every, every))
    pile = take(images, in_pile)
    if kind == "foreign":  # A quarter of the pile comes from the other domains.
        chosen = torch.randperm(len(foreign["original"]), generator=generator)[: len(every) // 3]
        pile = joined(pile, take(foreign, chosen))
    if kind == "copies":  # Half of the pile is twenty images, over and over, with a little noise.
        copies = take(images, every[torch.arange(len(every)) % 20])
        noise = {name: torch.randn(x.shape, generator=generator) for name, x in copies.items()}
        pile = joined(pile, {n: x + 0.1 * images[n].std(0) * noise[n] for n, x in copies.items()})
    return pile, scored


def measure(logits, labels):
    seen = functional.outcomes(logits, labels)
    pair = seen.confidence, seen.correct
    return {
        "accuracy": 100 * functional.mean(seen.correct),
        "nll": functional.mean(seen.nll),
        "ece": 100 * functional.ece(*pair),
        "sel95": 100 * functional.reliable_coverage(*pair, 0.95),
        "promise": 100 * (not functional.selected_accuracy(*pair, 0.95) < 0.95),
    }


def episodes(data, foreign, build, arguments):
    images, labels = data.labelled("test")
    for seed in data.seeds:
        tasks = {k: data.task(k, seed) for k in data.shots}
        tasks[0] = data.task(1, seed).subset(labels[:0])
        adapters = {k: build() for k in arguments.shots}
        for k, adapter in adapters.items():
            adapter.fit(tasks[k])
        alone = {k: LiraPlus.logits(adapter, images) for k, adapter in adapters.items()}
        for kind in arguments.piles:
            pile, rows = draw(kind, images, labels, foreign, 0 if kind == "even" else seed)
            queries = take(images, rows)
            for k, adapter in adapters.items():
                adapter.fit_pile(tasks[k], pile)
                logits = {"lira-plus": alone[k][rows], "lira-plus-pile": adapter(queries)}
                if kind == "even":
                    rival = create_adapter("transclip")
                    rival.fit(replace(tasks[k], unlabelled=pile))
                    logits["transclip"] = rival(queries)
                naming = {"pile": kind, "domain": data.source.name, "shots": k, "seed": seed}
                for method, scores in logits.items():
                    yield naming | {"method": method} | measure(scores, labels[rows])


def builder(domain, pool, folder):
    left_out = left_out_with(domain)
    others = [task for task in pool if task.dataset not in left_out]
    with torch.enable_grad():
        settings = PILE_FIT(others).settings
    constants = folder / constants_file(left_out)
    return lambda: create_adapter("lira-plus-pile", constants=constants, **settings)


def print_tables(table):
    figures = ["accuracy", "nll", "ece", "sel95", "promise"]
    labelled, even = table.query("shots > 0"), table.query("pile == 'even'")
    views = {
        "With labels": labelled.groupby(["pile", "method"], sort=False),
        "With names alone": table.query("shots == 0").groupby(["pile", "method"], sort=False),
        "An even pile, by shots": even.groupby(["shots", "method"]),
        "An even pile, by domain": even.query("shots > 0").groupby(["domain", "method"]),
    }
    for title, groups in views.items():
        print(f"\n{title}\n{groups[figures].mean().round(3).to_string()}")


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--root", type=Path, required=True, help="the folder of banks")
    parser.add_argument("--left-out", type=Path, default=LEFT_OUT, help="its constants")
    parser.add_argument("--backbone", default="siglip2+dinov2")
    parser.add_argument("--piles", nargs="+", choices=PILES, default=PILES)
    parser.add_argument("--shots", nargs="+", type=int, choices=(0, *SHOTS), default=(0, *SHOTS))
    parser.add_argument("--seeds", type=int, default=SEEDS, help="how many")
    parser.add_argument("--out", type=Path, default=Path("runs/unlabelled.csv"))
    arguments = parser.parse_args()

    tasks = pool_under(arguments.root, CALIBRATION)
    pool = create_adapter("lira-plus-pile").score_with_piles(tasks)
    banks = sorted(arguments.root.glob(f"domains/*-{arguments.backbone}.npz"))
    seeds, rows = range(1, arguments.seeds + 1), []
    sets = [EpisodeSampler(SourceReader().open(str(bank)), SHOTS, seeds) for bank in banks]
    samples = [take(data.labelled("test")[0], slice(None, None, 10)) for data in sets]
    for data, own in zip(sets, samples, strict=True):
        foreign = joined(*(sample for sample in samples if sample is not own))
        rows += episodes(
            data, foreign, builder(data.source.name, pool, arguments.left_out), arguments
        )
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    (table := pd.DataFrame(rows)).to_csv(arguments.out, index=False)
    print_tables(table)


if __name__ == "__main__":
    main()
