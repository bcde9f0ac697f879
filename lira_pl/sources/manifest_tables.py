"""The cells of a CSV file, a workbook or a JSON export, all as text."""

import csv
import io
import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lira_pl.errors import LiraError, listed
from lira_pl.storage.spreadsheets import from_text

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

log = logging.getLogger(__name__)

TEXT, WORKBOOKS, JSON = (".csv", ".tsv", ".txt"), (".xlsx", ".xls", ".ods"), (".json", ".jsonl")

# Unicode, and the code page in which Excel saves "CSV" in the West. A few class names are too
# little text to tell other pages from that one: with them allowed, "thé" is read as "thй".
_WESTERN = "Windows-1252"
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", _WESTERN)
# Another alphabet, read as Western: a run of accented letters, or a word with no plain letter.
_GARBLED = re.compile(r"[^\x00-\x7f]{3}|(?<!\w)[^\x00-\x7f]{2}(?!\w)")
_SEPARATORS = ",;\t"
_MOST_TITLE_LINES = 20

HeaderScore = Callable[[Sequence[str]], int]  # How many of these cells are the names of columns.
Lines = Iterable[tuple[str, list[str]]]  # What a message calls each row, and its cells.


@dataclass(frozen=True)
class Table:
    file: Path
    header: list[str]
    places: list[str]  # What a message calls each row, such as "line 7".
    rows: list[list[str]]  # Each is as long as the header, and none is blank.

    @classmethod
    def of(cls, file: Path, header: Sequence[str], lines: Lines) -> "Table":
        table = cls(file, [name.strip() for name in header], [], [])
        for place, cells in lines:
            cells = [from_text(cell.strip()) for cell in cells]
            if any(cells[len(header) :]):
                raise LiraError(
                    f"{file}, {place}: more cells than the header has. Quote a name that "
                    "contains the separator."
                )
            if any(cells) and cells != table.header:  # Joined files repeat their header.
                table.places.append(place)
                table.rows.append((cells + [""] * len(header))[: len(header)])
        return table

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows]

    def fault(self, row: int, message: str) -> LiraError:
        return LiraError(f"{self.file}, {self.places[row]}: {message}")


def read_table(file: Path, score: HeaderScore) -> Table:
    """The header is the one of the first rows that names the most columns."""
    if file.suffix.lower() in WORKBOOKS:
        return _workbook(file, score)
    if file.suffix.lower() in JSON:
        return _records(file)
    lines = io.StringIO(_text(file), newline=None).readlines()
    headers = {
        (above, separator): [cell.strip().strip('"') for cell in line.split(separator)]
        for above, line in enumerate(lines[:_MOST_TITLE_LINES] or [""])
        for separator in _SEPARATORS
    }
    above, separator = max(headers, key=lambda at: _rank(headers[at], score))
    rows = _csv_rows(file, lines, above, separator)
    return Table.of(file, next(rows, ("", []))[1], rows)


def _rank(cells: Sequence[str], score: HeaderScore) -> tuple[int, bool]:
    return score(cells), sum(map(bool, cells)) > 1  # A title is one cell, whatever it says.


def _text(file: Path) -> str:
    import chardet  # Only a run that reads a manifest waits for it.

    content = file.read_bytes()
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
    refusal = LiraError(f'{file} is not text in Unicode or {_WESTERN}. Save it as "CSV UTF-8".')
    try:
        text = content.decode(str(found["encoding"]))
    except (LookupError, UnicodeDecodeError) as error:
        raise refusal from error
    if found["encoding"] == _WESTERN:
        if _GARBLED.search(text):
            raise refusal
        log.warning('Read %s as %s. If a name looks wrong, save it as "CSV UTF-8".', file, _WESTERN)
    return text


def _csv_rows(
    file: Path, lines: list[str], skip: int, separator: str
) -> Iterator[tuple[str, list[str]]]:
    # Unless it is strict, one stray quote makes a single cell of all the lines below it.
    reader = csv.reader(lines[skip:], delimiter=separator, skipinitialspace=True, strict=True)
    line = skip + 1
    try:
        for row in reader:
            yield f"line {line}", row
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise LiraError(f"{file}, line {line}: {error}. Check its quotes.") from error


def _workbook(file: Path, score: HeaderScore) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(file.read_bytes()))
        sheets = {
            name: _sheet_rows(book.get_sheet_by_name(name, load_merged_cells=True))
            for name in book.sheet_names
        }
    except CalamineError as error:
        raise LiraError(f"{file} is not a workbook ({error}). Save it again.") from error
    tables = {}
    for name, rows in sheets.items():
        above = max(range(len(rows))[:_MOST_TITLE_LINES], key=lambda at: _rank(rows[at], score))
        lines = ((f"row {at + 1}", rows[at]) for at in range(above + 1, len(rows)))
        tables[name] = Table.of(file, rows[above], lines)
    best = max(_rank(table.header, score) for table in tables.values())
    names = [name for name, table in tables.items() if _rank(table.header, score) == best]
    if len(names) > 1 and best[0]:
        raise LiraError(
            f"{file} lists images on several sheets: {listed(names)}. Put them on one sheet, with "
            "a column called split if they are splits."
        )
    return tables[names[0]]


def _sheet_rows(sheet: "CalamineSheet") -> list[list[str]]:
    rows = [[_cell(value) for value in row] for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:  # One label for many rows.
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows or [[]]


def _records(file: Path) -> Table:
    """A list of objects, or an object on each line."""
    text = _text(file)
    try:
        if file.suffix.lower() == ".json":
            items = json.loads(text)
        else:
            items = json.loads("[" + ",\n".join(filter(str.strip, text.split("\n"))) + "]")
        records = [(at, one) for at, item in enumerate(items, 1) for one in _flattened(item)]
    except (json.JSONDecodeError, RecursionError) as error:
        raise LiraError(f"{file} is not valid JSON: {error}.") from error
    except (AttributeError, LookupError, TypeError) as error:
        raise LiraError(
            f'{file} must be a list of records such as {{"path": "a.jpg", "label": "cat"}}, or a '
            "Label Studio export."
        ) from error
    header = list(dict.fromkeys(key for _, record in records for key in record))
    lines = ((f"record {at}", [_cell(record.get(key)) for key in header]) for at, record in records)
    return Table.of(file, header, lines)


def _flattened(item: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A task of Label Studio's gives a record for each annotation, as its CSV export does."""
    if "data" not in item.keys() or "annotations" not in item:  # noqa: SIM118
        yield item
        return
    for annotation in [a for a in item["annotations"] if not a.get("was_cancelled")] or [{}]:
        results = [one for one in annotation.get("result", []) if one["type"] == "choices"]
        choices = {one["from_name"]: one["value"]["choices"] for one in results}
        yield {**item["data"], "annotation_id": annotation.get("id"), **choices}


def _cell(value: object) -> str:
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # A workbook stores every number as a float.
    return "" if value is None else str(value)
