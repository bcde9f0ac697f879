"""What a labelling leaves behind."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from lira_pl.classifier.model_file import save_model
from lira_pl.classifier.outputs import write_predictions
from lira_pl.errors import listed, printable
from lira_pl.labelling.snapshot import Snapshot
from lira_pl.labelling.status import Status
from lira_pl.storage import sorting
from lira_pl.storage.atomic import write_bytes, write_text
from lira_pl.storage.hashing import file_digest
from lira_pl.storage.outputs import record_digest, recorded_digest
from lira_pl.storage.spreadsheets import csv_text, write_csv

PREDICTIONS, LABELS, MODEL = "predictions.csv", "labels.csv", "model.safetensors"
SUMMARY = "summary.txt"
FILES = (PREDICTIONS, LABELS, MODEL, SUMMARY)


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
    """Return their digests. The `earlier` ones serve a folder whose ledger lacks them."""
    tables = [out / PREDICTIONS, out / LABELS]
    for table in tables:
        if table.name in earlier and not recorded_digest(table):
            record_digest(table, earlier[table.name])
    write_predictions(out / PREDICTIONS, snapshot.results())
    _write_labels(out / LABELS, snapshot)
    write_text(out / SUMMARY, f"{snapshot.status}\n")
    return {table.name: file_digest(table) for table in tables}


def sort_and_save(snapshot: Snapshot, out: Path, sort_into: Path | None, copy: bool) -> Written:
    save_model(snapshot.classifier(), out / MODEL, snapshot.pile.reader.cache)  # Sorting may fail.
    placed: Counter[str] = Counter()
    if sort_into:
        rows = snapshot.results()
        to_sort = ((snapshot.pile.place(row.path), row.predicted, row.decision) for row in rows)
        placed = sorting.sort_into(sort_into, snapshot.evidence.classes, to_sort, copy)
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


def _write_labels(path: Path, snapshot: Snapshot) -> None:
    """A manifest for `lira adapt`, which would take "none of these" for a class."""
    classes, pictures = snapshot.evidence.classes, snapshot.pile.pictures
    rows: list[list[object]] = [
        [path_from(path.parent, snapshot.pile.place(picture.name)), classes[label]]
        for picture, label in zip(pictures, snapshot.labels.tolist(), strict=True)
        if 0 <= label < len(classes)
    ]
    write_csv(
        path, [["path", "label"], *sorted(rows, key=str)], encoding="utf-8-sig", keep_edits=True
    )
