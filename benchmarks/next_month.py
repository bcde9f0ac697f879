"""Labelling a batch from last month's classifier, against starting afresh.

python -m benchmarks.next_month DATA... [--cases same swapped ...]
python -m benchmarks.next_month LAST NEW --pair

A case cuts each DATA into last month's pile, this month's, and images that neither has seen.
`first pile` is against the labels that it was given, and `recall` is the smallest class's.
With --pair, LAST is cut into a pile and unseen images, and all of NEW is this month's pile.
"""

import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch

from benchmarks.labelling import measure, open_piles, parser_of
from benchmarks.labelling_runs import KnownPile, Person, label
from lira_pl.adapters.algebra import class_means, unit
from lira_pl.classifier.decisions.acceptance import Acceptance
from lira_pl.classifier.fitting import choose_recipe, fit_classifier
from lira_pl.classifier.model_file import save_model
from lira_pl.classifier.training_data import TrainingData
from lira_pl.labelling.learning.learner import Learner
from lira_pl.labelling.rehearsal import Rehearsal, opinion_of
from lira_pl.labelling.teaching import Lesson
from lira_pl.sources.items import Items

CASES = {
    "same": "both months are random parts of one set",
    "drift": "each class is cut across the direction in which it varies most",
    "adapted": "as same, from a classifier that `adapt` made of 8 images a class",
    "absent": "one class has no image this month",
    "rare": "one class is cut to 1.5% of this month's pile",
    "foreign": "5% of the images of both months are from the other sets",
    "swapped": "last month, two classes had each other's names",
    "rotated": "last month, every class had the name of the next",
    "partly": "last month, one kind of image, a third of a class, was put in another class",
    "chain": "three months that drift, of which the last is measured",
}
TARGET, UNSEEN_SHARE, SHOTS = 0.95, 0.16, 8


class Months(NamedTuple):
    earlier: list[KnownPile]  # With the labels that they were given.
    new: KnownPile
    unseen: KnownPile  # Like the first month's.


def rows_of(pile, mask):
    return pile.take(mask.nonzero()[:, 0])


def drawn(pile, generator):
    """A number from 0 to 1 for each image, which related images share."""
    return torch.rand(int(pile.groups.max()) + 1, generator=generator)[pile.groups]


def along_its_class(pile):
    """From 0 to 1: each image's rank on the first principal component of its class."""
    points, ranks = unit(pile.features["original"]), torch.zeros(len(pile.truth))
    points = points - class_means(points, pile.truth, len(pile.text))[pile.truth]
    for own in (pile.truth == one for one in pile.truth.unique()):
        component = torch.linalg.svd(points[own], full_matrices=False).U[:, 0]
        ranks[own] = component.argsort().argsort() / own.sum()
    return ranks


def staged(whole, case, generator, others=()):
    if case == "foreign":
        whole = whole.with_foreign(others, generator)
        whole = replace(whole, groups=whole.groups.unique(return_inverse=True)[1])
    classes, truth = len(whole.text), whole.truth
    one, other = torch.randperm(classes, generator=generator)[:2]
    is_unseen = drawn(whole, generator) < UNSEEN_SHARE
    place = along_its_class(whole) if case in ("drift", "chain") else drawn(whole, generator)
    last = 2 if case == "chain" else 1
    month, given = (place * (last + 1)).long(), truth
    if case == "swapped":
        given = truth.where(truth != one, other).where(truth != other, one)
    elif case == "rotated":
        given = (truth + 1) % classes
    elif case == "partly":
        given = truth.where((truth != one) | (along_its_class(whole) > 1 / 3), other)
    is_new = (month == last) & ~is_unseen & ((truth != one) | (case != "absent"))
    earlier = [
        rows_of(replace(whole, truth=given), (month == at) & ~is_unseen) for at in range(last)
    ]
    new = rows_of(whole, is_new)
    new = new.with_a_rare_class(one, generator) if case == "rare" else new
    return Months(earlier, new, rows_of(whole, is_unseen & (month == 0)))


def paired(last, new, generator):
    is_unseen = drawn(last, generator) < UNSEEN_SHARE
    return Months([rows_of(last, ~is_unseen)], new, rows_of(last, is_unseen))


def training_data(pile):
    classes = list(range(len(pile.text)))
    return TrainingData(classes, unit(pile.text)[:, None], float(pile.text[0].norm()))


def adapted(pile, shots=None):
    """What `lira adapt` makes of some labelled images of each class, or of all."""
    shuffled = torch.randperm(len(pile.truth), generator=torch.Generator().manual_seed(0))
    rows = torch.cat([shuffled[pile.truth[shuffled] == one][:shots] for one in pile.truth.unique()])
    views = {name: values[rows, None] for name, values in pile.features.items()}
    support = Items([*map(str, rows.tolist())], pile.truth[rows].numpy(), view_features=views)
    recipe = choose_recipe({"name": "lira-plus"})
    return fit_classifier(recipe, replace(training_data(pile), support=support)).model


def labelled(pile, model, seed):
    """The figures of a labelling that starts from `model`, or afresh, and what it saves."""
    learner, rounds = Learner(pile.features, pile.groups, seed=seed), []
    opinion = model and opinion_of(model, pile.features)
    for now in label(pile, learner, Person(), TARGET, torch.manual_seed(seed), opinion=opinion):
        rounds.append(now)
        if now.done:
            break
    seen, rehearsal = now.assessment, model and Rehearsal(model, opinion)
    taught = seen, seen.labels, now.outcomes, pile.groups.numpy(), rehearsal
    lesson = Lesson(training_data(pile), pile.features, *taught)
    figures = {"stop": now.answers} | measure(pile, rounds, TARGET)  # A tiny pile has no estimate.
    return figures, lesson.classifier(Acceptance(TARGET, seen.threshold(TARGET)))


def accuracy(model, pile):
    """Unknown is right only for a foreign image."""
    logits, novelty = model.scores(pile.features)
    return float(
        (logits.argmax(1).masked_fill(novelty > 0, len(pile.text)) == pile.truth).float().mean()
    )


def compare(months, case, seed):
    model = adapted(months.earlier[0], SHOTS) if case == "adapted" else None
    for pile in [] if model else months.earlier:
        model = labelled(pile, model, seed)[1]
    afresh, alone = labelled(months.new, None, seed)
    run, saved = labelled(months.new, model, seed)
    with tempfile.TemporaryDirectory() as folder:
        save_model(saved, file := Path(folder, "model.safetensors"))
        megabytes = file.stat().st_size / 1e6
    figures = {"afresh": afresh["stop"], "answers": run["stop"]}
    figures |= {name: run.get(name) for name in ("labels", "accuracy", "estimate", "met", "worst")}
    figures |= {"recall afresh": afresh.get("recall"), "recall": run.get("recall")}
    figures |= {"new pile": accuracy(saved, months.new), "MB": megabytes}
    figures |= {"first pile": accuracy(saved, months.earlier[0])}
    models = {"unseen before": model, "unseen after": saved, "unseen afresh": alone}
    return figures | {name: accuracy(one, months.unseen) for name, one in models.items()}


def report(runs):
    for by in (["case", "pile"], "case"):
        groups = runs.groupby(by, sort=False)
        means = groups.mean(numeric_only=True).assign(worst=groups["worst"].min())
        print(means.round(3).to_string(), end="\n\n")


def main():
    parser = parser_of(__doc__)
    about = "\n".join(f"{name}: {text}" for name, text in CASES.items())
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, help=about)
    parser.add_argument("--pair", action="store_true", help="Two sets with the same classes.")
    arguments = parser.parse_args()
    piles, runs = open_piles(arguments), []
    cases = [("pair", piles[1])] if arguments.pair else product(arguments.cases, piles)
    for (case, pile), seed in product(cases, arguments.seeds):
        generator = torch.manual_seed(seed)
        months = (
            paired(*piles, generator) if arguments.pair else staged(pile, case, generator, piles)
        )
        runs.append({"case": case, "pile": pile.name} | compare(months, case, seed))
    report(pd.DataFrame(runs).astype({"worst": float}))


if __name__ == "__main__":
    main()
