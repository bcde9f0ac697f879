"""How often the batch check raises its alarm: the table of docs/measurements.md.

python -m benchmarks.batches BANK... [--shots 0 1 4 16] [--seeds 4]

The support images are a bank's training images. Its test images give the validation images and
the batches. Two banks with the same classes are also each other's shifted domain.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from lira_pl.adapters.algebra import class_means, unit
from lira_pl.adapters.task import take
from lira_pl.classifier.batches import BatchSample, check_batch
from lira_pl.classifier.fitting import choose_recipe, fit_classifier
from lira_pl.classifier.training_data import TrainingData
from lira_pl.settings.classifier import DEFAULT_METHOD
from lira_pl.sources.items import Items
from lira_pl.sources.opening import SourceReader

VALIDATION, BATCH, MISSED = 200, 100, 0.92  # The last is three points under the target.
UNSEEN_DOMAINS = ("grocery", "retina", "traffic_signs")  # No constant was chosen on these.
APART = ("camera_trap",)  # Its test images have other class shares than its training images.
ORDINARY = ("ordinary, 30", "ordinary, 100", "ordinary, all")


class Domain:
    def __init__(self, bank):
        source = SourceReader().open(bank)
        self.name, self.classes = Path(bank).stem.partition("-")[0], source.class_names
        self.text, self.logit_scale = source.text, source.logit_scale
        train, test = source.read("train"), source.read("test")
        self.features = {n: torch.cat([x, test.features[n]]) for n, x in train.features.items()}
        self.labels = np.concatenate([train.labels, test.labels])
        self.is_test = np.arange(len(self.labels)) >= len(train)
        self.side = self._sides()

    def _sides(self):
        """Each class in two halves, along the way in which images of one class differ most."""
        points, labels = unit(self.features["original"]), torch.from_numpy(self.labels).long()
        within = points - class_means(points, labels, len(self.classes))[labels]
        along = pd.Series(within @ torch.linalg.eigh(within.T @ within)[1][:, -1])
        return (along > along.groupby(self.labels).transform("median")).to_numpy()

    def fit(self, known, support, validation):
        def examples(rows):
            features = {name: x[rows, None] for name, x in self.features.items()}
            labels, paths = np.searchsorted(known, self.labels[rows]), [*map(str, rows)]
            return Items(paths, labels, related=rows, view_features=features) if paths else None

        data = TrainingData(
            [self.classes[label] for label in known],
            self.text[known],
            self.logit_scale,
            support=examples(support),
            validation=examples(validation),
        )
        recipe = choose_recipe({"name": DEFAULT_METHOD}, has_support=bool(len(support)))
        return fit_classifier(recipe, data).model

    def batch(self, rows):
        return take(self.features, rows), [self.classes[label] for label in self.labels[rows]]


def mixed(first, second):
    features = {name: torch.cat([rows, second[0][name]]) for name, rows in first[0].items()}
    return features, first[1] + second[1]


def episodes(domain, others, shots, validated, generator):
    """Each case's name, the classifier, and the batch's features and true classes."""
    labels, classes = domain.labels, np.arange(len(domain.classes))
    order = generator.permutation(len(labels))
    train, test = order[~domain.is_test[order]], order[domain.is_test[order]]

    def fit(known, train, test):
        support = np.concatenate([train[labels[train] == label][:shots] for label in known])
        test = test[~np.isin(test, support)]
        validation = test[: min(VALIDATION, 2 * len(test) // 3) * validated]
        model = domain.fit(known, support, validation[np.isin(labels[validation], known)])
        return model, test[len(validation) :]

    model, pool = fit(classes, train, test)
    for case, size in zip(("tiny, 5", *ORDINARY), (5, 30, BATCH, None), strict=True):
        yield case, model, domain.batch(generator.permutation(pool)[:size])
    yield "bursts, 20 × 10", model, domain.batch(pool[:20].repeat(10))
    for label, share in product(generator.permutation(classes)[:2], (0.9, 0.5)):
        own = pool[labels[pool] == label][:BATCH]
        rest = pool[labels[pool] != label][: round(len(own) * (1 - share) / share)]
        yield f"{share:.0%} one class", model, domain.batch(np.append(own, rest))
    foreign = [other for other in others if not {*other.classes} & {*domain.classes}]
    for other in generator.permutation(foreign)[:1]:
        strangers = other.batch(generator.permutation(len(other.labels))[: BATCH // 4])
        yield "20% foreign", model, mixed(domain.batch(pool[:BATCH]), strangers)
    for other in (other for other in others if other.classes == domain.classes):
        yield "another domain", model, other.batch(np.flatnonzero(other.is_test))

    model, pool = fit(classes[classes != (unseen := generator.choice(classes))], train, test)
    yield "an unseen class", model, domain.batch(pool)
    own, rest = pool[labels[pool] == unseen], pool[labels[pool] != unseen]
    yield "a third unseen", model, domain.batch(np.append(own, rest[: 2 * len(own)]))

    is_home = domain.side[order] == generator.integers(2)
    model, _ = fit(classes, order[is_home], order[is_home])
    yield "the other half", model, domain.batch(order[~is_home])


def measure(model, features, truth):
    judged = zip(model.judge(features, truth), truth, strict=True)
    right = [row.predicted == label for row, label in judged if row.decision == "accept"]
    return {
        "missed": bool(right) and np.mean(right) < MISSED,
        "alarm": not check_batch(model, BatchSample(features)).familiar,
    }


def report(table):
    def summary(part):
        ordinary, missed = part[part.case.isin(ORDINARY)], part[part.missed]
        return pd.Series(
            {
                "ordinary": len(ordinary),
                "ordinary, % alarm": 100 * ordinary.alarm.mean(),
                "missed": len(missed),
                "missed, % alarm": 100 * missed.alarm.mean(),
            }
        )

    part = np.select(
        [table.shots == 0, table.bank.isin(APART), table.bank.isin(UNSEEN_DOMAINS)],
        ["zero-shot", "camera", "unseen"],
        "design",
    )
    table = table.assign(part=part)
    for keys in (["part"], ["part", "validated"], ["part", "validated", "shots"]):
        print(table.groupby(keys).apply(summary).round(1).to_string(), end="\n\n")
    table = table.assign(caught=table.alarm.where(table.missed).astype(float))
    by_case = table.groupby(["part", "case"])[["alarm", "missed", "caught"]].mean()
    print((100 * by_case).round(1).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("banks", nargs="+", help="two or more banks of one backbone")
    parser.add_argument("--shots", nargs="+", type=int, default=[0, 1, 4, 16])
    parser.add_argument("--seeds", type=int, default=4)
    arguments = parser.parse_args()
    domains, rows = [Domain(bank) for bank in arguments.banks], []
    for domain, shots, validated, seed in product(
        domains, arguments.shots, (False, True), range(arguments.seeds)
    ):
        others = [other for other in domains if other is not domain]
        generator = np.random.default_rng([seed, shots, validated])
        for case, model, batch in episodes(domain, others, shots, validated, generator):
            run = {"bank": domain.name, "shots": shots, "validated": validated, "case": case}
            rows.append(run | measure(model, *batch))
    report(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
