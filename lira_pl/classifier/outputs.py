"""Predictions as CSV and as JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from lira_pl.classifier.model import Prediction
from lira_pl.storage.atomic import replacing
from lira_pl.storage.outputs import Inputs, check_output_file
from lira_pl.storage.spreadsheets import as_text, csv_text, is_formula, unguarded_csv_text

COLUMNS = ("path", "predicted", "confidence", "novelty", "decision")

_SUFFIXES = (".csv", ".jsonl", ".ndjson")
_ROWS_AT_ONCE = 256
_LONGEST_FIRST_LINE = 1_000_000
# The first line of a file of ours. With a column added, a file has become the user's.
_FIRST_LINE = re.compile(
    ",".join(COLUMNS) + r"(,top\d+(_confidence)?)*\n|\{" + ".*, ".join(f'"{c}": ' for c in COLUMNS)
)


def check_predictions_path(path: Path, inputs: Inputs = ()) -> None:
    check_output_file(path, *_SUFFIXES, is_ours=holds_predictions, inputs=inputs)


def holds_predictions(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        return bool(_FIRST_LINE.match(file.readline(_LONGEST_FIRST_LINE)))


def write_predictions(path: Path, predictions: Iterable[Prediction], top_k: int = 0) -> None:
    is_csv = path.suffix.lower() == ".csv"
    lines = _csv_lines(predictions, top_k) if is_csv else _json_lines(predictions, top_k)
    # A file name that is not UTF-8 is written back as the bytes that it came as.
    with (
        replacing(path) as draft,
        draft.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        file.writelines(lines)


def _csv_lines(predictions: Iterable[Prediction], top_k: int) -> Iterator[str]:
    extra = [f"top{rank}{part}" for rank in range(1, top_k + 1) for part in ("", "_confidence")]
    yield csv_text([[*COLUMNS, *extra]])
    rows, class_cell = iter(predictions), cache(as_text)
    while batch := list(islice(rows, _ROWS_AT_ONCE)):
        paths, predicted, confidence, novelty, decision, tops, _ = zip(*batch, strict=True)
        columns: list[Iterable[object]] = [
            # "./" keeps a spreadsheet from running a name, and unlike a quote it is still a path.
            [f"./{path}" if is_formula(path) else path for path in paths],
            map(class_cell, predicted),
            confidence,
            novelty,
            decision,
        ]
        for rank in range(top_k):
            names, chances = zip(*(top[rank] if top else (None, None) for top in tops), strict=True)
            columns += [map(class_cell, names), chances]
        yield unguarded_csv_text(zip(*columns, strict=True))


def _json_lines(predictions: Iterable[Prediction], top_k: int) -> Iterator[str]:
    for one in predictions:
        line: dict[str, Any] = dict(zip(COLUMNS, one, strict=False))
        if top := (one.top or [])[:top_k]:
            line["top"] = [{"class": name, "confidence": chance} for name, chance in top]
        yield json.dumps(line | ({"reason": one.reason} if one.reason else {})) + "\n"
