"""What a labelling leaves behind. This is the labeller's one contact with the saved classifier."""

import logging
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import torch

from lira_pl.adapters.task import Features, take
from lira_pl.classifier.examples import Examples, TrainingData
from lira_pl.classifier.fitting import choose_recipe, fit_classifier
from lira_pl.classifier.model import Model
from lira_pl.classifier.model_file import save_model
from lira_pl.classifier.outputs import write_predictions
from lira_pl.errors import listed, printable
from lira_pl.labelling.snapshot import Snapshot, Status
from lira_pl.settings.classifier import DEFAULT_METHOD
from lira_pl.storage import sorting
from lira_pl.storage.atomic import write_bytes, write_text
from lira_pl.storage.hashing import file_digest
from lira_pl.storage.spreadsheets import csv_text

log = logging.getLogger(__name__)

PREDICTIONS, LABELS, MODEL = "predictions.csv", "labels.csv", "model.safetensors"
SUMMARY = "summary.txt"
FILES = (PREDICTIONS, LABELS, MODEL, SUMMARY)

# Rows are in the order of their digests, so the first are a random sample. It bounds the memory.
_MOST_UNLABELLED = 20_000


@dataclass(frozen=True)
class Written:
    status: Status  # Of the pile that the files describe.
    files: list[Path]
    sorted_into: Path | None
    sorted: Counter[str]  # The images in each of its folders.

    def __str__(self) -> str:
        wrote = f"Wrote {listed(self.files)}."
        sizes = listed(f"{name} ({count})" for name, count in self.sorted.most_common())
        return wrote + (f"\nSorted into {printable(self.sorted_into)}: {sizes}" if sizes else "")


def write_tables(snapshot: Snapshot, out: Path, earlier: Mapping[str, str]) -> dict[str, str]:
    """Return their digests. A table that no longer has its `earlier` digest is kept aside."""
    tables = [out / PREDICTIONS, out / LABELS]
    for table in tables:
        if table.exists() and file_digest(table) != earlier.get(table.name):
            _keep_aside(table)
    write_predictions(out / PREDICTIONS, snapshot.results())
    _write_labels(out / LABELS, snapshot)
    write_text(out / SUMMARY, f"{snapshot.status}\n")
    return {table.name: file_digest(table) for table in tables}


def sort_and_save(snapshot: Snapshot, out: Path, sort_into: Path | None, copy: bool) -> Written:
    placed: Counter[str] = Counter()
    if sort_into:
        rows = snapshot.results()
        to_sort = ((snapshot.pile.place(row.path), row.predicted, row.decision) for row in rows)
        placed = sorting.sort_into(sort_into, snapshot.evidence.classes, to_sort, copy)
    save_model(_fit_classifier(snapshot), out / MODEL, snapshot.pile.reader.cache)
    return Written(snapshot.status, [out / name for name in FILES], sort_into, placed)


def write_table(path: Path, rows: list[list[object]]) -> None:
    """With a byte order mark, without which Excel takes UTF-8 for a local code page."""
    write_bytes(path, csv_text(rows).encode("utf-8-sig", "backslashreplace"))


def path_from(folder: Path, image: str) -> str:
    """Relative, as a manifest's paths are, so that the two folders can be moved together."""
    place = Path(image).parent.resolve() / Path(image).name
    if place.anchor != folder.resolve().anchor:  # No path leads to another Windows drive.
        return str(place)
    relative = Path(os.path.relpath(place, folder.resolve())).as_posix()
    return relative if relative.startswith("../") else f"./{relative}"


def _keep_aside(table: Path) -> None:
    names = (table.with_stem(f"{table.stem}-edited-{number}") for number in count(1))
    kept = table.rename(next(name for name in names if not name.exists()))
    log.warning(
        "%s has been edited, so it is kept as %s. Its changes are not taken as answers: to "
        "correct one, use the page, or add its path and label to to_label.csv.",
        *(printable(table), kept.name),
    )


def _write_labels(path: Path, snapshot: Snapshot) -> None:
    """A manifest for `lira adapt`, which would take "none of these" for a class."""
    classes, pictures = snapshot.evidence.classes, snapshot.pile.pictures
    rows: list[list[object]] = [
        [path_from(path.parent, snapshot.pile.place(picture.name)), classes[label]]
        for picture, label in zip(pictures, snapshot.labels.tolist(), strict=True)
        if 0 <= label < len(classes)
    ]
    write_table(path, [["path", "label"], *sorted(rows, key=str)])


def _fit_classifier(snapshot: Snapshot) -> Model:
    pile, classes = snapshot.pile, snapshot.evidence.classes
    strange = snapshot.outcomes == len(classes)
    # One answer has labelled all the exact copies of an image, and one of them is enough.
    taught = (snapshot.labelled & ~strange).nonzero()[:, 0].tolist()
    rows = torch.tensor([*{pile.digests[row]: row for row in taught}.values()], dtype=torch.long)
    groups = pile.groups[rows.numpy()]
    support = Examples(
        {name: features[rows, None] for name, features in pile.features.items()},
        snapshot.labels[rows],
        [pile.pictures[row].name for row in rows.tolist()],
        groups,
        groups,
    )

    def features_of(mask: torch.Tensor) -> Features | None:
        return take(pile.features, mask.nonzero()[:, 0][:_MOST_UNLABELLED]) if mask.any() else None

    data = TrainingData(
        classes,
        pile.text(classes),
        pile.reader.extractor.logit_scale,
        pile.reader.origin(pile.rules),
        support if len(support) else None,
        unlabelled=features_of(~snapshot.labelled & ~strange),
        none_of_these=features_of(snapshot.labelled & strange),
    )
    recipe = choose_recipe(
        {"name": DEFAULT_METHOD},
        has_support=bool(len(support)),
        has_unlabelled=data.unlabelled is not None,
    )
    return fit_classifier(recipe, data, snapshot.target).model
