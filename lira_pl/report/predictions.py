"""Each test image's prediction, saved by episode and then joined into predictions.csv."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from torch import Tensor

from lira_pl.errors import LiraError
from lira_pl.metrics.functional import Outcomes
from lira_pl.report.record import Record
from lira_pl.report.rows import episode_key
from lira_pl.report.store import FORMAT_VERSION, ResultStore
from lira_pl.sources.items import Items
from lira_pl.storage.atomic import replacing
from lira_pl.storage.spreadsheets import from_text, write_csv

PREDICTIONS, PROBABILITIES = ".predictions.csv", ".probabilities.npz"  # For `ResultStore.path`.
_NAMING = ["dataset", "backbone", "method", "shots", "seed"]
_USUAL = {"variant": "", "calibrator": "none", "classes": "all", "imbalance": 1, "label_noise": 0}


def save_predictions(
    store: ResultStore, record: Record, seen: Outcomes, test_rows: np.ndarray
) -> None:
    """An image is saved as its row in the test split, because its path can change."""
    names = np.array(record.class_names, dtype=object)
    columns = test_rows, names[seen.label.numpy()], names[seen.predicted.numpy()], seen.confidence
    lines = zip(*(column.tolist() for column in columns), strict=True)
    write_csv(store.path(*episode_key(record.row), PREDICTIONS), lines)


def save_probabilities(
    store: ResultStore, record: Record, probabilities: Tensor, labels: Tensor, items: Sequence[str]
) -> None:
    """The images × classes probabilities, with each image's label and name, as NumPy arrays."""
    path = store.path(*episode_key(record.row), PROBABILITIES)
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez_compressed(
            file,
            format_version=FORMAT_VERSION,
            probabilities=probabilities.detach().cpu().float().numpy(),
            labels=labels.cpu().numpy(),
            items=np.array(items, dtype=str),
            class_names=np.array(record.class_names, dtype=str),
        )


def join_predictions(
    store: ResultStore, rows: Sequence[Mapping[str, Any]], items: Mapping[str, Items]
) -> None:
    """Write predictions.csv for these rows of results.csv.

    `items` is by config hash. Their other columns come last.
    """
    # The method's name alone may not say whose prediction a line is, or on which test.
    usual = [_USUAL | {"test_dataset": row["dataset"]} for row in rows]
    variant = [
        key
        for key in (*_USUAL, "test_dataset")
        if any(row[key] != its[key] for row, its in zip(rows, usual, strict=True))
    ]
    header = [*_NAMING, "item", "label", "predicted", "confidence", *variant]
    others = [*dict.fromkeys(name for row in rows for name in items[row["config_hash"]].columns)]
    for name in others:
        heading = name
        while heading in header or (heading != name and heading in others):
            heading = f"input_{heading}"
        header.append(heading)

    def lines(row: Mapping[str, Any]) -> Iterator[list[Any]]:
        before, after = [row[key] for key in _NAMING], [row[key] for key in variant]
        tested = items[row["config_hash"]]
        paths, columns = tested.paths, tested.columns
        for at, *prediction in _read_predictions(store, row, len(paths)):
            own = (columns[name][at] if name in columns else "" for name in others)
            yield [*before, paths[at], *prediction, *after, *own]

    write_csv(store.folder / "predictions.csv", chain([header], *map(lines, rows)))


def _read_predictions(store: ResultStore, row: Mapping[str, Any], images: int) -> list[list[Any]]:
    path = store.path(*episode_key(row), PREDICTIONS)
    try:
        with path.open(encoding="utf-8", newline="") as file:
            lines = [
                [range(images)[int(at)], from_text(label), from_text(predicted), float(confidence)]
                for at, label, predicted, confidence in csv.reader(file)
            ]
    except (ValueError, IndexError, csv.Error):
        lines = []
    if len(lines) != row["n_test"]:
        raise LiraError(f"{path} is damaged. Delete it, and run the command again.")
    return lines
