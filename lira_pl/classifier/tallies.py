"""How often each class was predicted. Nothing here allows for the classifier's errors."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from lira_pl.classifier.model import Prediction
from lira_pl.errors import listed, printable
from lira_pl.sources.parts import in_order

_CLASSES_SHOWN = 20


class Tallies:
    """Of all the images, and of those with each value of the column `by`."""

    def __init__(self, by: str | None = None):
        self.by = by
        self._parts: dict[str, Counter[tuple[object, str]]] = defaultdict(Counter)

    def add(self, predictions: Iterable[Prediction]) -> None:
        for one in predictions:
            part = "" if self.by is None else one.columns.get(self.by, "")
            self._parts[part][one.predicted, one.decision] += 1

    def __str__(self) -> str:
        whole: Counter[tuple[object, str]] = Counter()
        for part in self._parts.values():
            whole.update(part)
        lines = [f"Tallies of the predictions, errors included: {self._line(whole)}"]
        for name in in_order(self._parts) if self.by is not None else ():
            heading = f"{self.by} {name}" if name else f"no {self.by}"
            lines.append(f"  {printable(heading)}: {self._line(self._parts[name])}")
        return "\n".join(lines)

    def _line(self, tally: Counter[tuple[object, str]]) -> str:
        classes, others = Counter[object](), Counter[str]()
        for (label, decision), images in tally.items():
            if decision in ("accept", "unsure"):
                classes[label] += images
            else:
                others[decision] += images
        named = [
            f"{label}: {images}" + (f" ({n} unsure)" if (n := tally[label, "unsure"]) else "")
            for label, images in classes.most_common()
        ]
        shown = listed(named, _CLASSES_SHOWN if self.by is None else len(named))
        rest = (f"{images} {decision}" for decision, images in sorted(others.items()))
        return "; ".join(filter(None, (shown, *rest)))
