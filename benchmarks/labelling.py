"""How many labels it takes to sort a pile: the tables of docs/labelling.md.

python -m benchmarks.labelling DATA... [--cases even skewed ...] [--target 0.98]

Each DATA is a bank or a folder of class folders, and all of its splits together make a pile.
"""

import argparse
import warnings
from itertools import product

import pandas as pd
import torch

from benchmarks.labelling_runs import SLIPS, KnownPile, label, label_by_logistic_regression
from lira_pl.classifier import DEFAULT_BACKBONE
from lira_pl.labelling.learning.learner import Learner
from lira_pl.sources.opening import SourceReader

CASES = {
    "even": "the piles as they are",
    "skewed": "class shares of 20 to 1",
    "foreign": "5% of the images are from the other piles, and are answered 'none of these'",
    "pairs": "two of the classes, chosen at random",
    "slips": "5% of the answers are wrong",
    "random": "the same model, in random order",
    "least confident": "the same model, with its least confident guesses first",
    "logistic": "logistic regression, with its least confident guesses first",
}
ORDERS = ("random", "least confident")


def rounds_of(pile, piles, case, seed, target):
    """The pile of this case and seed, and its rounds."""
    generator = torch.Generator().manual_seed(seed)
    if case == "skewed":
        pile = pile.skewed(generator)
    if case == "pairs":
        pile = pile.of_two_classes(generator)
    if case == "foreign":
        pile = pile.with_foreign(piles, generator)
    learner = Learner(pile.features, pile.groups, seed=seed)
    if case == "logistic":
        return pile, label_by_logistic_regression(pile, learner, generator)
    order = case if case in ORDERS else "suggested"
    return pile, label(pile, learner, target, generator, order, SLIPS * (case == "slips"))


def measure(pile, rounds, target):
    """`enough` is the answers after which the pile first met the target, which no user can know."""
    row, inside = {"images": len(pile.truth)}, []
    for now in rounds:
        if now.accuracy >= target:
            row.setdefault("enough", now.answers)
        if now.estimate and "stop" not in row:
            inside.append(now.estimate.low <= now.accuracy <= now.estimate.high)
            if now.done:
                row |= {
                    "stop": now.answers,
                    "accuracy": now.accuracy,
                    "met": now.accuracy >= target,
                }
                row["labels"] = now.assessment.taught  # Without those that were asked again.
                row |= {"estimate": now.estimate.accuracy, "in interval": sum(inside) / len(inside)}
        is_over = "enough" in row or now.answers >= len(pile.truth)
        if is_over and ("stop" in row or not now.estimate):
            return row
    return row


def summary(runs):
    means = runs.mean(numeric_only=True).drop(columns="seed")
    return means.assign(worst=runs["accuracy"].min()) if "accuracy" in means else means


def parser_of(description):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3, 4, 5])
    parser.add_argument("--template", help="For folders, with {} for the class name.")
    return parser


def open_piles(arguments):
    reader = SourceReader(
        template=arguments.template, default_backbone=DEFAULT_BACKBONE, precision="auto"
    )
    return [KnownPile.open(data, reader) for data in arguments.data]


def main():
    parser = parser_of(__doc__)
    about = "\n".join(f"{name}: {text}" for name, text in CASES.items()).replace("%", "%%")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, help=about)
    parser.add_argument("--target", type=float, default=0.95)
    parser.add_argument("--out", help="A CSV file for every run's figures.")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "The number of unique classes")  # Early on, it is high.
    piles, target = open_piles(arguments), arguments.target
    runs = pd.DataFrame(
        {"case": case, "pile": pile.name, "seed": seed}
        | measure(*rounds_of(pile, piles, case, seed, target), target)
        for case, pile, seed in product(arguments.cases, piles, arguments.seeds)
    )
    if "met" in runs:
        runs["met"] = runs["met"].astype(float)
    if arguments.out:
        runs.to_csv(arguments.out, index=False)
    for by in (["case", "pile"], "case"):
        print(summary(runs.groupby(by, sort=False)).round(3).to_string(), end="\n\n")


if __name__ == "__main__":
    main()
