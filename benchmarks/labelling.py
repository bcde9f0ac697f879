"""How many labels it takes to sort a pile: the tables of docs/measurements.md.

python -m benchmarks.labelling DATA... [--cases even skewed ...] [--target 0.98]

Each DATA is a bank or a folder of class folders, and all of its splits together make a pile.
"""

import argparse
import warnings
from itertools import product

import pandas as pd
import torch

from benchmarks.labelling_runs import KnownPile, Person, label, label_by_logistic_regression
from lira_pl.classifier import DEFAULT_BACKBONE
from lira_pl.labelling.learning.learner import Learner
from lira_pl.sources.opening import SourceReader

CASES = {
    "even": "the piles as they are",
    "skewed": "class shares of 20 to 1",
    "foreign": "5% of the images are from the other piles, and are answered 'none of these'",
    "pairs": "two of the classes, chosen at random",
    "rare": "one class, chosen at random, is cut to 1.5% of the pile",
    "small": "one class, chosen at random, is cut to 5% of the pile",
    "slips": "5% of the answers are wrong",
    "unseen": "a fifth of the guesses are confirmed without a look",
    "unnamed": "one class, chosen at random, has no name, and its images are skipped",
    "hard": "the hardest tenth of the images are skipped",
    "random": "the same model, in random order",
    "least confident": "the same model, with its least confident guesses first",
    "logistic": "logistic regression, with its least confident guesses first",
}
ORDERS = ("random", "least confident")
SMALL, SLIPS, UNSEEN, HARD = 0.05, 0.05, 0.2, 0.1


def staged(pile, piles, case, generator):
    """The pile and the person of this case."""
    chosen = int(torch.randint(len(pile.text), (), generator=generator))
    match case:
        case "skewed":
            return pile.skewed(generator), Person()
        case "foreign":
            return pile.with_foreign(piles, generator), Person()
        case "pairs":
            return pile.of_two_classes(generator), Person()
        case "rare":
            return pile.with_a_rare_class(chosen, generator), Person()
        case "small":
            return pile.with_a_rare_class(chosen, generator, SMALL), Person()
        case "slips":
            return pile, Person(slips=SLIPS)
        case "unseen":
            return pile, Person(unseen=UNSEEN)
        case "unnamed":
            return pile.without_the_name_of(chosen), Person(skipped=pile.truth == chosen)
        case "hard":
            return pile, Person(skipped=pile.hardest(HARD))
    return pile, Person()


def rounds_of(pile, piles, case, seed, target):
    """The pile of this case and seed, and its rounds."""
    generator = torch.manual_seed(seed)
    pile, person = staged(pile, piles, case, generator)
    learner = Learner(pile.features, pile.groups, seed=seed)
    if case == "logistic":
        return pile, label_by_logistic_regression(pile, learner, generator)
    order = case if case in ORDERS else "suggested"
    return pile, label(pile, learner, person, target, generator, order)


def measure(pile, rounds, target):
    """The figures at the stop, and the answers that were `enough`, which no user can know."""
    row, inside = {"images": len(pile.truth)}, []
    smallest = pile.truth == pile.truth.bincount().argmin()
    for now in rounds:
        right, seen = (now.outcomes == pile.truth).double(), now.assessment
        accuracy = float(right.mean())
        if accuracy >= target:
            row.setdefault("enough", now.answers)
        if seen and "stop" not in row and not seen.trials_needed:
            inside.append(seen.estimate.low <= accuracy <= seen.estimate.high)
            if seen.is_accurate(target):
                row.setdefault("before search", now.answers)
            if now.done:
                row |= {"stop": now.answers, "labels": seen.taught, "accuracy": accuracy}
                row |= {
                    "estimate": seen.estimate.accuracy,
                    "in interval": sum(inside) / len(inside),
                }
                row |= {"recall": float(right[smallest].mean())}
                row |= {"reached": float(seen.reaches(target))}
                if row["reached"]:
                    row |= {"met": float(accuracy >= target), "worst": accuracy}
        is_over = "enough" in row or row.get("reached") == 0 or now.answers >= len(pile.truth)
        if is_over and ("stop" in row or not seen):
            return row
    return row


def summary(runs):
    """`met` and `worst` are of the runs that said "reached". `recall` is the smallest class's."""
    means = runs.mean(numeric_only=True).drop(columns="seed")
    return means.assign(worst=runs["worst"].min()) if "worst" in means else means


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
    if arguments.out:
        runs.to_csv(arguments.out, index=False)
    for by in (["case", "pile"], "case"):
        print(summary(runs.groupby(by, sort=False)).round(3).to_string(), end="\n\n")


if __name__ == "__main__":
    main()
