"""A page of thumbnails, which opens on the predictions that most need a look."""

import bisect
import io
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from lira_pl.classifier.model import Prediction
from lira_pl.errors import UnreadableImageError
from lira_pl.images.picture import Picture
from lira_pl.images.rules import PixelRules
from lira_pl.storage.atomic import write_text
from lira_pl.storage.outputs import Inputs, check_output_file
from lira_pl.storage.pages import render
from lira_pl.threads import map_on_cores

TOP_K = 2  # The sheet shows each image's runner-up.

_DOUBTFUL = ("unsure", "unknown", "unreadable")  # These come first, in this order.
_MOST_DOUBTFUL = 200  # Of each decision.
_MOST_ACCEPTED, _PER_CLASS = 1000, (4, 60)  # In all, and the least and most of each class.
_SIDE, _JPEG_QUALITY = 128, 80
_SIGNATURE, _HEAD_BYTES = (b"<title>Predictions</title>", b".decision {"), 4096


def check_sheet_path(path: Path, inputs: Inputs = ()) -> None:
    check_output_file(path, ".html", ".htm", is_ours=_is_a_sheet, inputs=inputs)


def _is_a_sheet(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return all(part in head for part in _SIGNATURE)


class ContactSheet:
    """Keeps the least confident images of each doubtful decision, and of each accepted class."""

    def __init__(self, classes: int, rules: PixelRules):
        self.per_class = max(_PER_CLASS[0], min(_PER_CLASS[1], _MOST_ACCEPTED // classes))
        self.rules = rules
        self.counts: Counter[tuple[str, Any]] = Counter()
        self.shown: dict[tuple[str, Any], list[Prediction]] = defaultdict(list)

    def add(self, prediction: Prediction) -> None:
        is_doubtful = prediction.decision in _DOUBTFUL
        group = prediction.decision, None if is_doubtful else prediction.predicted
        self.counts[group] += 1
        bisect.insort(self.shown[group], prediction, key=lambda one: one.confidence or 0)
        del self.shown[group][_MOST_DOUBTFUL if is_doubtful else self.per_class :]

    def write(self, path: Path, promise: str) -> None:
        doubtful = [(decision, None) for decision in _DOUBTFUL if (decision, None) in self.shown]
        accepted = sorted(self.shown.keys() - set(doubtful), key=str)
        groups = [
            {
                "decision": decision,
                "name": name,
                "count": self.counts[decision, name],
                "images": list(map_on_cores(self._with_thumbnail, self.shown[decision, name])),
            }
            for decision, name in [*doubtful, *accepted]
        ]
        write_text(path, render("contact_sheet", groups=groups, promise=promise))

    def _with_thumbnail(self, prediction: Prediction) -> tuple[Prediction, bytes | None]:
        try:
            thumbnail = Picture(prediction.path, Path(prediction.path), self.rules).thumbnail(_SIDE)
        except UnreadableImageError:
            return prediction, None
        jpeg = io.BytesIO()
        thumbnail.save(jpeg, "JPEG", quality=_JPEG_QUALITY, comment=b"")
        return prediction, jpeg.getvalue()
