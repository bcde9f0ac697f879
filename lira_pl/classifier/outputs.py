"""Predictions as CSV, as JSON Lines and as a contact sheet."""

import io
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from lira_pl.classifier.model import Prediction
from lira_pl.images.picture import Picture, UnreadableImageError
from lira_pl.storage.atomic import replacing, write_text
from lira_pl.storage.pages import render
from lira_pl.storage.spreadsheets import as_text, csv_text
from lira_pl.threads import map_on_cores

COLUMNS = ("path", "predicted", "confidence", "novelty", "decision")
SUFFIXES = (".csv", ".jsonl", ".ndjson")


def write_predictions(path: Path, predictions: Iterable[Prediction], top_k: int) -> None:
    lines = (
        _csv_lines(predictions, top_k)
        if path.suffix.lower() == ".csv"
        else _json_lines(predictions)
    )
    # A file name that is not UTF-8 is written back as the bytes that it came as.
    with (
        replacing(path) as draft,
        draft.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        file.writelines(lines)


def _csv_lines(predictions: Iterable[Prediction], top_k: int) -> Iterator[str]:
    extra = [f"top{rank}{part}" for rank in range(1, top_k + 1) for part in ("", "_confidence")]
    yield csv_text([[*COLUMNS, *extra]])
    for one in predictions:
        # "./" keeps a spreadsheet from running the name, and unlike a quote it is still the path.
        path = one.path if as_text(one.path) == one.path else f"./{one.path}"
        top = [value for pair in one.top or () for value in pair] or [None] * len(extra)
        yield csv_text([[path, *one[1 : len(COLUMNS)], *top]])


def _json_lines(predictions: Iterable[Prediction]) -> Iterator[str]:
    for one in predictions:
        line: dict[str, Any] = dict(zip(COLUMNS, one, strict=False))
        if one.top:
            line["top"] = [{"class": name, "confidence": chance} for name, chance in one.top]
        yield json.dumps(line | ({"reason": one.reason} if one.reason else {})) + "\n"


class ContactSheet:
    """Keeps the least confident images of each class and decision, which most need a look."""

    def __init__(self, classes: int):
        self.limit = max(4, min(60, 1000 // classes))
        self.counts: Counter[tuple[Any, str]] = Counter()
        self.shown: dict[tuple[Any, str], list[Prediction]] = defaultdict(list)

    def add(self, prediction: Prediction) -> None:
        has_class = prediction.decision in ("accept", "unsure")
        group = prediction.predicted if has_class else None, prediction.decision
        self.counts[group] += 1
        self.shown[group] = sorted(
            [*self.shown[group], prediction], key=lambda p: p.confidence or 0
        )[: self.limit]

    def write(self, path: Path, promise: str) -> None:
        groups = [
            {
                "name": name,
                "decision": decision,
                "count": self.counts[name, decision],
                "images": list(map_on_cores(_with_thumbnail, self.shown[name, decision])),
            }
            for name, decision in sorted(self.shown, key=lambda g: (g[0] is None, str(g[0]), g[1]))
        ]
        write_text(path, render("contact_sheet", groups=groups, promise=promise))


def _with_thumbnail(prediction: Prediction) -> tuple[Prediction, bytes | None]:
    try:
        thumbnail = Picture.at(Path(prediction.path)).thumbnail(128)
    except UnreadableImageError:
        return prediction, None
    jpeg = io.BytesIO()
    thumbnail.save(jpeg, "JPEG", quality=80, comment=b"")
    return prediction, jpeg.getvalue()
