"""Whether bfloat16 is safe as a classifier's default: the figures in docs/measurements.md.

python -m benchmarks.precision FOLDER... [--backbone siglip2+dinov2] [--max-test 200]

Each FOLDER holds train/ and test/ class folders. A classifier is fitted in each precision and used
in each, and is compared with the one that is fitted and used in float32. Mean accuracy must move
by under 0.1 point, and 99.9% of the images that the float32 one accepts must keep their label.
"""

import argparse
import sys
from itertools import product
from pathlib import Path

import pandas as pd

from lira_pl import FewShotClassifier
from lira_pl.adapters.task import take
from lira_pl.settings.classifier import DEFAULT_BACKBONE
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.sampling import support_rows

PRECISIONS = ("float32", "bfloat16")
MOST_POINTS, LEAST_KEPT = 0.1, 99.9


def encoded(source, split):
    items = source.read(split)
    return items.features, items.labels


def episodes(folder, readers, all_shots, seeds):
    """Yield a row for each episode and each pair of precisions."""
    sources = {precision: reader.open(str(folder)) for precision, reader in readers.items()}
    train, test = (
        {precision: encoded(source, split) for precision, source in sources.items()}
        for split in ("train", "test")
    )
    source = sources["float32"]
    truth = test["float32"][1]
    for shots, seed in product(all_shots, seeds):
        answers = {}
        for fitted_in, (features, labels) in train.items():
            rows = support_rows(labels, shots, seed)
            classifier = FewShotClassifier(seed=seed).fit(
                take(features, rows),
                labels[rows],
                text_features=source.text,
                logit_scale=source.logit_scale,
            )
            for used_in, (queries, _) in test.items():
                answers[fitted_in, used_in] = pd.DataFrame(classifier.decide(queries))
        exact = answers["float32", "float32"]
        accepted = exact.decision == "accept"
        for (fitted_in, used_in), found in answers.items():
            yield {
                "fitted": fitted_in,
                "used": used_in,
                "accuracy": 100 * (found.predicted == truth).mean(),
                "accepted": accepted.sum(),
                "kept": (accepted & (found.predicted == exact.predicted)).sum(),
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    parser.add_argument("--shots", type=int, nargs="+", default=[1, 4, 16])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--max-per-class", type=int, help="Training images to draw from.")
    parser.add_argument("--max-test", type=int)
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--templates", type=Path, help="A CSV file: each folder's name, template.")
    arguments = parser.parse_args()
    options = {
        name: getattr(arguments, name)
        for name in ("backbone", "max_per_class", "max_test", "cache")
    }
    templates = {}
    if arguments.templates:
        templates = pd.read_csv(arguments.templates, index_col="name").template.to_dict()

    rows = []
    for folder in arguments.folders:
        options["template"] = templates.get(folder.name)
        readers = {name: SourceReader(precision=name, **options) for name in PRECISIONS}
        rows += episodes(folder, readers, arguments.shots, arguments.seeds)
        print(f"{folder.name} is done.", flush=True)
    pairs = pd.DataFrame(rows).groupby(["fitted", "used"], sort=False)
    table = pairs.agg({"accuracy": "mean", "accepted": "sum", "kept": "sum"})
    table["change"] = table.accuracy - table.accuracy["float32", "float32"]
    table["kept %"] = 100 * table.kept / table.accepted
    print(table.round(3).to_string())
    if not (table.change.abs() < MOST_POINTS).all() or not (table["kept %"] >= LEAST_KEPT).all():
        sys.exit("bfloat16 fails the check.")
    print("bfloat16 passes the check.")


if __name__ == "__main__":
    main()
