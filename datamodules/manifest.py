"""Images listed in a CSV file with the columns `path`, `label` and, if wanted, `split`."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

from lira_pl.datamodules.image_set import SPLIT_NAMES, ImageSet, from_named_rows
from lira_pl.errors import LiraError

SUFFIXES = (".csv", ".tsv")


def read_manifest(file: Path) -> ImageSet:
    rows: dict[str, list[tuple[Path, str]]] = {}
    labels: dict[Path, str] = {}
    for line, path, cells in manifest_rows(file, ("path", "label")):
        split = SPLIT_NAMES.get(cells.get("split", "train").lower())
        if split is None:
            raise LiraError(
                f"{file}, line {line}: the split is {cells['split']!r}. Use train, val or test."
            )
        if (first := labels.setdefault(path, cells["label"])) != cells["label"]:
            raise LiraError(
                f"{file}, line {line}: {path} is labelled both {first!r} and {cells['label']!r}. "
                "Keep one."
            )
        rows.setdefault(split, []).append((path, cells["label"]))
    # Sorted, so that the order of the lines does not change the episodes.
    return from_named_rows(file.stem, {s: sorted(set(pairs)) for s, pairs in rows.items()}, None)


def manifest_rows(
    file: Path, required: Sequence[str]
) -> Iterator[tuple[int, Path, dict[str, str]]]:
    """Each row's line number, image path and cells. Every cell stays text."""
    rows, header = _below_header(file, required)
    for line, row in rows:
        if not any(row):
            continue
        if any(row[len(header) :]):
            raise LiraError(
                f"{file}, line {line}: more cells than the header has. Quote a name that "
                "contains the separator."
            )
        cells = dict(zip(header, row + [""] * len(header), strict=False))
        if empty := [column for column in required if not cells[column]]:
            raise LiraError(f"{file}, line {line}: the {empty[0]} is empty. Fill in or remove it.")
        yield line, _image_path(file, line, cells["path"]), cells


def _below_header(
    file: Path, required: Sequence[str]
) -> tuple[list[tuple[int, list[str]]], list[str]]:
    try:
        text = file.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise LiraError(f'{file} is not UTF-8 text. In Excel, save it as "CSV UTF-8".') from error
    for separator in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise LiraError(
                f"{file}, line {reader.line_num}: {error}. Check its quotes."
            ) from error
        for at, (line, row) in enumerate(rows[:20]):  # A title may stand above the header.
            header = [cell.lower() for cell in row]
            if all(column in header for column in required):
                if any(header.count(column) > 1 for column in (*required, "split")):
                    raise LiraError(f"{file}, line {line}: a column is named twice. Remove one.")
                return rows[at + 1 :], header
    raise LiraError(
        f"{file} needs a header with the columns {' and '.join(required)}, separated by commas, "
        "semicolons or tabs."
    )


def _image_path(file: Path, line: int, written: str) -> Path:
    path = Path(written.replace("\\", "/"))
    if PureWindowsPath(written).drive and not path.is_absolute():
        raise LiraError(
            f"{file}, line {line}: {written} is on a Windows drive that this machine does not "
            "have. Write paths relative to the manifest."
        )
    return file.parent / path
