"""Images listed in a CSV file with the columns `path`, `label` and, if wanted, `split`."""

import csv
from collections.abc import Collection, Iterator, Sequence
from itertools import product
from pathlib import Path, PureWindowsPath

from lira_pl.errors import LiraError
from lira_pl.sources.image_set import SPLIT_NAMES, SPLITS, ImageSet, from_named_rows


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv") and path.is_file()


def read_manifest(file: Path, wanted: Collection[str] = SPLITS) -> ImageSet:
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
    return from_named_rows(
        file.stem, {s: sorted(set(pairs)) for s, pairs in rows.items() if s in wanted}, None
    )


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
) -> tuple[Iterator[tuple[int, list[str]]], list[str]]:
    try:
        lines = file.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise LiraError(f'{file} is not UTF-8 text. In Excel, save it as "CSV UTF-8".') from error
    for (above, line), separator in product(enumerate(lines[:20], 1), ",;\t"):  # Below any title.
        header = [cell.strip(' "').lower() for cell in line.split(separator)]
        if all(column in header for column in required):
            rows = _rows(file, lines, above - 1, separator)
            header = [cell.lower() for cell in next(rows)[1]]
            if any(header.count(column) > 1 for column in (*required, "split")):
                raise LiraError(f"{file}, line {above}: a column is named twice. Remove one.")
            return rows, header
    raise LiraError(
        f"{file} needs a header with the columns {' and '.join(required)}, separated by commas, "
        "semicolons or tabs."
    )


def _rows(
    file: Path, lines: list[str], skip: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
    # Unless it is strict, one stray quote makes a single cell of all the lines below it.
    text = (line + "\n" for line in lines[skip:])
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    line = skip + 1
    try:
        for row in reader:
            yield line, [cell.strip() for cell in row]
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise LiraError(f"{file}, line {line}: {error}. Check its quotes.") from error


def _image_path(file: Path, line: int, written: str) -> Path:
    path = Path(written.replace("\\", "/"))
    if PureWindowsPath(written).drive and not path.is_absolute():
        raise LiraError(
            f"{file}, line {line}: {written} is on a Windows drive that this machine does not "
            "have. Write paths relative to the manifest."
        )
    beside = file.parent / path
    if beside != path and path.exists() and not beside.exists():
        raise LiraError(
            f"{file}, line {line}: {beside} does not exist. Write paths relative to the manifest, "
            "not to the working directory."
        )
    return beside
