"""The cells of a CSV file, a workbook, a JSON export or a Parquet file, all as text."""

import csv
import io
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import Picture
from lira_pl.storage import archives
from lira_pl.storage.spreadsheets import from_text

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

TEXT, JSON = (".csv", ".tsv", ".txt"), (".json", ".jsonl")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

UNLABELLED = "Unlabeled"  # Roboflow's word for an image of no class.

_SEPARATORS = ",;\t"
_MOST_TITLE_LINES = 20

HeaderScore = Callable[[Sequence[str]], int]  # How many of these cells are the names of columns.
Lines = Iterable[tuple[str, list[str]]]  # What a message calls each row, and its cells.


@dataclass(frozen=True)
class Cells:
    file: Path
    header: list[str]
    places: list[str]  # What a message calls each row, such as "line 7".
    rows: list[list[str]]  # Each is as long as the header, and none is blank.
    pictures: dict[str, Picture] = field(default_factory=dict)  # Held in the table, by their cell.

    @classmethod
    def of(cls, file: Path, header: Sequence[str], lines: Lines) -> "Cells":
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

    @classmethod
    def of_records(cls, file: Path, records: Iterable[tuple[int, Mapping[Any, Any]]]) -> "Cells":
        """From numbered records, whose values may be pictures."""
        records = list(records)
        header = list(dict.fromkeys(key for _, record in records for key in record))
        lines = ((f"record {at}", [_cell(one.get(key)) for key in header]) for at, one in records)
        table = cls.of(file, [*map(str, header)], lines)
        values = (value for _, record in records for value in record.values())
        table.pictures.update((one.name, one) for one in values if isinstance(one, Picture))
        return table

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows]

    def fault(self, row: int, message: str) -> LiraError:
        return LiraError(f"{self.file}, {self.places[row]}: {message}")


def read_table(file: Path, score: HeaderScore, encoding: str | None = None) -> Cells:
    """The header is the one of the first rows that names the most columns."""
    if file.suffix.lower() in WORKBOOKS:
        return _workbook(file, score)
    if file.suffix.lower() in JSON:
        return _json(file, _text(file, encoding))
    if file.suffix.lower() == archives.PARQUET:
        return _parquet(file)
    lines = io.StringIO(_text(file, encoding), newline=None).readlines()
    headers = {
        (above, separator): [cell.strip().strip('"') for cell in line.split(separator)]
        for above, line in enumerate(lines[:_MOST_TITLE_LINES] or [""])
        for separator in _SEPARATORS
    }
    above, separator = max(headers, key=lambda at: _rank(headers[at], score))
    rows = _csv_rows(file, lines, above, separator)
    return Cells.of(file, next(rows, ("", []))[1], rows)


def _rank(cells: Sequence[str], score: HeaderScore) -> tuple[int, bool]:
    return score(cells), sum(map(bool, cells)) > 1  # A title is one cell, whatever it says.


def _text(file: Path, encoding: str | None) -> str:
    content = archives.read_bytes(file)
    marked = json.detect_encoding(content)  # What a byte-order mark says, or else utf-8.
    encoding = encoding if encoding and marked == "utf-8" else marked
    try:
        return content.decode(encoding)
    except UnicodeError as error:
        raise LiraError(
            f'{file} is not text in {encoding}. Save it as "CSV UTF-8", or name its encoding. '
            "Excel's is --encoding cp1252 in Western languages, cp1250 in Central European ones "
            "and cp1251 in Cyrillic."
        ) from error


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


def _workbook(file: Path, score: HeaderScore) -> Cells:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(archives.read_bytes(file)))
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
        tables[name] = Cells.of(file, rows[above], lines)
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


def hugging_face_cells(record: Mapping[str, Any], features: Mapping[str, Any]) -> dict[str, Any]:
    """Hugging Face stores a label as its number, or -1 for none, and the names in `features`."""

    def named(value: Any, kind: Any) -> Any:
        if isinstance(value, list) and kind:  # Several tags.
            inner = kind[0] if isinstance(kind, list) else kind.get("feature")
            return [named(one, inner) for one in value]
        if isinstance(value, dict) and value.keys() == {"bytes", "path"}:  # An image.
            return value["bytes"] or value["path"]
        if isinstance(value, int) and isinstance(kind, dict) and "names" in kind:
            return kind["names"][value] if value >= 0 else UNLABELLED
        return value

    return {name: named(value, features.get(name)) for name, value in record.items()}


def _parquet(file: Path) -> Cells:
    with archives.unpacking(file):
        import pyarrow.parquet as pq

        shard, of_images = pq.ParquetFile(file), archives.entries(file)
        described = json.loads((shard.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features", {})
        others = [name for name in shard.schema_arrow.names if name not in of_images]
        tables = archives.parquet_parts(file, others)
        records = [hugging_face_cells(row, features) for one in tables for row in one.to_pylist()]
        for column in of_images:
            for record, name in zip(records, archives.entries(file / column), strict=True):
                record[column] = Picture.at(file / column / name)
    return Cells.of_records(file, enumerate(records, 1))


def _json(file: Path, text: str) -> Cells:
    """A list of objects, an object on each line, or a COCO file."""
    try:
        if file.suffix.lower() == ".json":
            items = json.loads(text)
        else:
            items = json.loads("[" + ",\n".join(filter(str.strip, text.split("\n"))) + "]")
        items = _coco(items) if isinstance(items, dict) else items
        records = [(at, one) for at, item in enumerate(items, 1) for one in _flattened(item)]
    except (json.JSONDecodeError, RecursionError) as error:
        raise LiraError(f"{file} is not valid JSON: {error}.") from error
    except (AttributeError, LookupError, TypeError) as error:
        raise LiraError(
            f'{file} must be a list of records such as {{"path": "a.jpg", "label": "cat"}}, or a '
            "Label Studio or COCO export."
        ) from error
    return Cells.of_records(file, records)


def _coco(content: dict[str, Any]) -> list[dict[str, Any]]:
    """An image's label is the category of its annotations."""
    names = {category["id"]: category["name"] for category in content["categories"]}
    labels: dict[object, set[str]] = {image["id"]: set() for image in content["images"]}
    for annotation in content["annotations"]:
        labels[annotation["image_id"]].add(names[annotation["category_id"]])
    return [
        {"path": image["file_name"], "label": sorted(labels[image["id"]]) or UNLABELLED}
        for image in content["images"]
    ]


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
    if isinstance(value, Picture):
        return value.name
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # A workbook stores every number as a float.
    return "" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value)
