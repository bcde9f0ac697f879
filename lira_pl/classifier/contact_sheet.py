"""A page of thumbnails, which opens on the images that most need a look."""

import bisect
import io
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from lira_pl.classifier.model import Prediction
from lira_pl.classifier.scorecard import Suspect
from lira_pl.errors import UnreadableImageError, printable
from lira_pl.images.picture import Picture
from lira_pl.images.rules import PixelRules
from lira_pl.storage.atomic import write_text
from lira_pl.storage.outputs import Inputs, check_output_file
from lira_pl.storage.pages import render
from lira_pl.threads import map_on_cores

TOP_K = 2  # The sheet shows each image's runner-up.

_DOUBTFUL = ("unsure", "unknown", "unreadable")  # These come first, in this order.
_MOST_DOUBTFUL = 2000  # Of each decision. So many thumbnails take about 10 MB.
_MOST_ACCEPTED, _PER_CLASS = 1000, (4, 60)  # In all, and the least and most of each class.
_SIDE, _JPEG_QUALITY = 128, 80
# The titles, by which a sheet is known.
_PREDICTIONS, _SUSPECTS, _HITS = "Predictions", "Labels to check", "Search"
_HEAD_BYTES = 4096


class _Card(NamedTuple):
    path: str
    verdict: str
    detail: str = ""


class _Section(NamedTuple):
    kind: str  # A decision, "suspect" or "hit".
    name: Any  # A class, or None.
    images: int  # It may have fewer cards.
    cards: list[_Card]


def check_sheet_path(path: Path, inputs: Inputs = ()) -> None:
    check_output_file(path, ".html", ".htm", is_ours=_is_a_sheet, inputs=inputs)


def _is_a_sheet(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).decode(errors="replace")
    titles = (f"<title>{title}</title>" for title in (_PREDICTIONS, _SUSPECTS, _HITS))
    return ".decision {" in head and any(title in head for title in titles)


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

    def write(self, path: Path, promise: str, table: Path, is_warning: bool = False) -> None:
        """`table` is the file that has a row for every image."""
        doubtful = [(decision, None) for decision in _DOUBTFUL if (decision, None) in self.shown]
        accepted = sorted(self.shown.keys() - set(doubtful), key=str)
        sections = [
            _Section(*group, self.counts[group], [*map(_card, self.shown[group])])
            for group in [*doubtful, *accepted]
        ]
        _write(path, sections, self.rules, table, _PREDICTIONS, promise, is_warning)


def write_suspects_sheet(
    path: Path, suspects: Iterable[Suspect], rules: PixelRules, table: Path
) -> None:
    """A section for each label, with the surest mistakes first."""
    cards = defaultdict(list)
    for item, label, looks_like, confidence in suspects:
        cards[label].append(
            _Card(item, f"Looks like {looks_like} ({confidence:.2f})", f"Labelled {label}")
        )
    sections = [_Section("suspect", label, len(its), its) for label, its in cards.items()]
    summary = (
        "These support images may be mislabelled, or just hard. Correct those that are wrong, "
        "and run `lira adapt` again."
        if sections
        else "No support image was found to look mislabelled."
    )
    _write(path, sections, rules, table, _SUSPECTS, summary, is_warning=False)


def write_hits_sheet(
    path: Path, images: Sequence[str], scores: Sequence[float], rules: PixelRules, summary: str
) -> None:
    """A search's hits, the best first."""
    cards = [_Card(one, f"{at + 1}.", f"Score {scores[at]:.3f}") for at, one in enumerate(images)]
    sections = [_Section("hit", None, len(cards), cards)]
    _write(path, sections, rules, None, _HITS, summary, is_warning=False)


def _card(one: Prediction) -> _Card:
    if one.reason:
        return _Card(one.path, one.reason)
    if one.decision == "unknown":  # Its confidence only compares classes that it is not of.
        return _Card(one.path, "Like no class", f"Nearest: {one.predicted}")
    runner_up = "".join(f"{chance:.2f} {name}" for name, chance in (one.top or [])[1:TOP_K])
    return _Card(one.path, f"{one.confidence:.2f} {one.predicted}", runner_up)


def _write(
    path: Path,
    sections: Sequence[_Section],
    rules: PixelRules,
    table: Path | None,
    title: str,
    summary: str,
    is_warning: bool,
) -> None:
    images = list({card.path: None for section in sections for card in section.cards})
    jpegs = dict(zip(images, map_on_cores(lambda one: _jpeg(one, rules), images), strict=True))
    # A browser knows nothing of a range of values or of bands, so it would show another picture.
    enlargeable = [] if rules.value_range or rules.bands else filter(jpegs.get, images)
    totals: Counter[str] = Counter()
    for section in sections:
        totals[section.kind] += section.images
    page = render(
        "contact_sheet",
        title=title,
        summary=summary,
        is_warning=is_warning,
        totals=totals,
        sections=sections,
        jpegs=jpegs,
        captions=_distinct_endings(images),
        originals={image: _link(Path(image), path.parent) for image in enlargeable},
        table=table and printable(table.name),
        table_link=table and _link(table, path.parent),
    )
    write_text(path, page)


def _jpeg(image: str, rules: PixelRules) -> bytes | None:
    try:
        thumbnail = Picture(image, Path(image), rules).thumbnail(_SIDE)
    except UnreadableImageError:
        return None
    jpeg = io.BytesIO()
    thumbnail.save(jpeg, "JPEG", quality=_JPEG_QUALITY, comment=b"")
    return jpeg.getvalue()


def _distinct_endings(paths: Iterable[str]) -> dict[str, str]:
    """Each file's name, with as many of its folders as tell it from the others."""
    parts = {path: Path(path).parts for path in paths}
    uses = Counter(its[start:] for its in parts.values() for start in range(len(its)))

    def shortest(its: tuple[str, ...]) -> tuple[str, ...]:
        endings = (its[start:] for start in reversed(range(len(its))))
        return next((ending for ending in endings if uses[ending] == 1), its)

    return {path: printable(Path(*shortest(its))) for path, its in parts.items()}


def _link(file: Path, folder: Path) -> str:
    """Relative, so that it survives a move of both, and reveals no folder above them."""
    file, folder = file.resolve(), folder.resolve()
    if file.anchor != folder.anchor:  # No path leads to another Windows drive.
        return file.as_uri()
    return quote(os.fsencode(Path(os.path.relpath(file, folder)).as_posix()))
