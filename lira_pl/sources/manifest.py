"""Images listed in a table: their paths, and perhaps their labels, splits and groups."""

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from lira_pl.errors import LiraError
from lira_pl.sources.image_set import ImageSet
from lira_pl.sources.manifest_columns import USUAL_COLUMNS, Columns, Reading
from lira_pl.sources.manifest_paths import with_files
from lira_pl.sources.manifest_tables import JSON, TEXT, WORKBOOKS, Table, read_table
from lira_pl.sources.names import SPLITS, split_name, tidy
from lira_pl.sources.rows import Row, image_set

log = logging.getLogger(__name__)


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in (*TEXT, *WORKBOOKS, *JSON) and path.is_file()


def read_manifest(
    file: Path, wanted: Collection[str] = SPLITS, columns: Columns = USUAL_COLUMNS
) -> ImageSet:
    rows = labelled_rows(open_manifest(file, columns))
    return image_set(file.stem, [row for row in rows if row.split in wanted], None)


def read_first_split(file: Path, order: Sequence[str], columns: Columns) -> ImageSet:
    """The first of these splits that the manifest has, as a set with no splits."""
    rows = first_split(labelled_rows(open_manifest(file, columns)), order)
    return image_set(file.stem, [row._replace(split="train") for row in rows], None)


def first_split(rows: Sequence[Row], order: Sequence[str]) -> list[Row]:
    """The rows of the first of these splits that has any."""
    first = min({row.split for row in rows}, key=order.index, default=None)
    return [row for row in rows if row.split == first]


def listed_images(file: Path, columns: Columns = USUAL_COLUMNS) -> list[Row]:
    """Every row in the file's order, to be predicted. The label is "" where there is none."""
    reading = open_manifest(file, columns)
    written = reading.paths()
    labels, splits = [""] * len(written), None
    # Predicting needs neither, so columns that are unclear stop it only if a flag names them.
    with suppress(*() if columns.label else [LiraError]):
        labels = reading.labels() or labels
    with suppress(*() if columns.split else [LiraError]):
        splits = reading.splits()
    return _located(reading, written, labels, splits)


def open_manifest(file: Path, columns: Columns) -> Reading:
    return Reading(read_table(file, columns.score), columns)


def labelled_rows(reading: Reading) -> list[Row]:
    """Each labelled image once, sorted, so that the order of the lines changes no episode."""
    table, written, labels = reading.table, reading.paths(), reading.required_labels()
    rows = _located(reading, written, labels, reading.splits())
    # A split with no label at all is a competition's hidden test.
    complete_splits = set() if reading.allows_unlabelled else {r.split for r in rows if r.label}
    firsts: dict[Path, Row] = {}
    for at, row in enumerate(rows):
        if row.label:
            _require_agreement(table, at, row, firsts.setdefault(row.path, row))
        elif row.split in complete_splits:
            raise table.fault(at, "the label is empty. Fill it in, or remove the row.")
    if not firsts:
        raise LiraError(f"{table.file} has no row with a label. Give each image's class.")
    if unlabelled := {row.path for row in rows} - firsts.keys():
        log.warning(
            "%s gives no label to %d images, which are left out.", table.file, len(unlabelled)
        )
    return sorted({row for row in rows if row.label})


def _located(
    reading: Reading, written: list[str], labels: list[str], splits: list[str] | None
) -> list[Row]:
    file, count = reading.table.file, len(written)
    # The ids in test.csv are those of test/, though the table alone is a set with no splits.
    named = split_name(file.stem)
    places = splits or [named.split if named else "train"] * count
    rows = [Row(file, tidy(label), place) for label, place in zip(labels, places, strict=True)]
    located = with_files(reading.table, written, rows)
    rest = zip(located, splits or ["train"] * count, reading.groups() or [""] * count, strict=True)
    return [row._replace(split=split, group=tidy(group)) for row, split, group in rest]


def _require_agreement(table: Table, at: int, row: Row, first: Row) -> None:
    if row.label != first.label:
        both = f"is labelled both {first.label!r} and {row.label!r}"
    elif row.group != first.group:
        both = f"is in both of the groups {first.group!r} and {row.group!r}"
    else:
        return
    raise table.fault(at, f"{row.path} {both}. Keep one.")
