"""Predictions as CSV and as JSON Lines, and a search's hits as CSV."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from lira_pl.classifier.model import Prediction
from lira_pl.sources.items import Items
from lira_pl.storage.hashing import file_digest
from lira_pl.storage.outputs import Inputs, check_output_file, keeping_edits, recorded_digest
from lira_pl.storage.spreadsheets import is_formula, write_csv

COLUMNS = ("path", "predicted", "confidence", "novelty", "decision")
SET_COLUMN = "prediction_set"

_HIT_COLUMNS = ("path", "rank", "score")
_SUFFIXES = (".csv", ".jsonl", ".ndjson")
_OUR_KEYS = re.compile("|".join([*COLUMNS, SET_COLUMN]) + r"|reason|top(\d+(_confidence)?)?")
_ROWS_AT_ONCE = 256
_LONGEST_FIRST_LINE = 1_000_000
# The first line of a file of ours, perhaps as a spreadsheet has saved it. With a column added, a
# file has become the user's.
_FIRST_LINE = re.compile(
    "[,;]".join(COLUMNS)
    + rf"([,;]top\d+(_confidence)?)*([,;]{SET_COLUMN})?\n|\{{"
    + ".*, ".join(f'"{column}": ' for column in COLUMNS)
)


def check_predictions_path(path: Path, inputs: Inputs = ()) -> None:
    check_output_file(path, *_SUFFIXES, is_ours=_holds_predictions, inputs=inputs)


def write_predictions(
    path: Path,
    predictions: Iterable[Prediction],
    top_k: int = 0,
    columns: Sequence[str] = (),
    with_sets: bool = False,
) -> None:
    """The input's own `columns` follow ours. An earlier file that was edited is kept aside."""
    headings = {name: _heading(name, columns) for name in columns}
    if path.suffix.lower() == ".csv":
        # A file name that is not UTF-8 is written back as the bytes that it came as.
        rows = _csv_rows(predictions, top_k, headings, with_sets)
        write_csv(path, rows, errors="surrogateescape", keep_edits=True)
        return
    with keeping_edits(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        file.writelines(_json_lines(predictions, top_k, headings))


def check_hits_path(path: Path, inputs: Inputs = ()) -> None:
    check_output_file(path, ".csv", is_ours=_holds_hits, inputs=inputs)


def write_hits(path: Path, hits: Items, scores: Sequence[float]) -> None:
    """The input's own columns follow ours."""
    ours = re.compile("|".join(_HIT_COLUMNS))
    header = [*_HIT_COLUMNS, *(_heading(name, [*hits.columns], ours) for name in hits.columns)]
    rows = (
        [_path_cell(hits.paths[row]), row + 1, round(score, 4), *hits.cells(row).values()]
        for row, score in enumerate(scores)
    )
    write_csv(path, [header, *rows], errors="surrogateescape", keep_edits=True)


def _holds_hits(path: Path) -> bool:
    start = ",".join(_HIT_COLUMNS).encode()
    with path.open("rb") as file:
        return file.read(len(start)) == start and bool(recorded_digest(path))


def _holds_predictions(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        if _FIRST_LINE.match(file.readline(_LONGEST_FIRST_LINE)):
            return True
    return recorded_digest(path) == file_digest(path)


def _path_cell(path: str) -> str:
    """A spreadsheet runs no name that follows "./", and unlike a quote that is still a path."""
    return f"./{path}" if is_formula(path) else path


def _heading(name: str, columns: Sequence[str], ours: re.Pattern[str] = _OUR_KEYS) -> str:
    heading = name
    while ours.fullmatch(heading) or (heading != name and heading in columns):
        heading = f"input_{heading}"
    return heading


def _csv_rows(
    predictions: Iterable[Prediction], top_k: int, headings: Mapping[str, str], with_sets: bool
) -> Iterator[Sequence[object]]:
    ranks = [f"top{rank}{part}" for rank in range(1, top_k + 1) for part in ("", "_confidence")]
    yield [*COLUMNS, *ranks, *[SET_COLUMN] * with_sets, *headings.values()]
    rows, no_top = iter(predictions), [(None, None)] * top_k
    while batch := list(islice(rows, _ROWS_AT_ONCE)):  # Column by column, which is much quicker.
        paths, *cells = islice(zip(*batch, strict=True), len(COLUMNS))
        columns: list[Iterable[object]] = [map(_path_cell, paths), *cells]
        for rank in range(top_k):
            columns += zip(*[(one.top or no_top)[rank] for one in batch], strict=True)
        if with_sets:
            columns.append(["|".join(map(_in_a_set, one.prediction_set or ())) for one in batch])
        columns += ([one.columns.get(name, "") for one in batch] for name in headings)
        yield from zip(*columns, strict=True)


def _in_a_set(name: object) -> str:
    return json.dumps(name, ensure_ascii=False) if "|" in str(name) else str(name)


def _json_lines(
    predictions: Iterable[Prediction], top_k: int, headings: Mapping[str, str]
) -> Iterator[str]:
    for one in predictions:
        line: dict[str, Any] = dict(zip(COLUMNS, one, strict=False))
        if top := (one.top or [])[:top_k]:
            line["top"] = [{"class": name, "confidence": chance} for name, chance in top]
        if one.prediction_set:
            line[SET_COLUMN] = one.prediction_set
        if one.reason:
            line["reason"] = one.reason
        yield json.dumps(line | _own_cells(one, headings)) + "\n"


def _own_cells(one: Prediction, headings: Mapping[str, str]) -> dict[str, str]:
    return {heading: one.columns.get(name, "") for name, heading in headings.items()}
