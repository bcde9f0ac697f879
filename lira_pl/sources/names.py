"""The names of splits and classes, however they are spelt."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lira_pl.errors import LiraError, listed

SPLITS = ("train", "val", "test")
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "holdout", "eval", "evaluation"), "test"),
}
# Words that can stand beside a split's name without making it the name of something else.
_FILLER = re.compile(r"(data)?(set)?|images?|imgs?|photos|split|dir|folder|files|labels|v|\d+")


class SplitName(NamedTuple):
    split: str
    rest: tuple[str, ...]  # The other words: "seg" in seg_train, and "freight" in freight_train.


def words(name: str) -> list[str]:
    """TrainSet2, train_set_2 and "Train set 2" have the same words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"\d+|[^\W\d_]+", spaced.lower())


def split_name(name: str) -> SplitName | None:
    """What a name says that has exactly one word for a split in it."""
    found = [re.sub(r"(data)?(set)?$", "", word) or word for word in words(name)]
    splits = [_SPLIT_WORDS[word] for word in found if word in _SPLIT_WORDS]
    rest = tuple(w for w in found if w not in _SPLIT_WORDS and not _FILLER.fullmatch(w))
    return SplitName(splits[0], rest) if len(splits) == 1 else None


def plain_split(name: str) -> str | None:
    """The split that a name such as "Testing" or "training_set" means, with nothing else in it."""
    found = split_name(name)
    return found.split if found and not found.rest else None


def tidy(name: str) -> str:
    """macOS stores accents as separate characters, and spreadsheets leave spaces."""
    return unicodedata.normalize("NFC", name).strip()


def folded(name: str) -> str:
    return tidy(name).casefold()


def match_classes(names: Iterable[str], class_names: Sequence[str], where: str) -> list[int]:
    """Each name's label. Letter case is ignored, unless it is all that parts two classes."""
    exact = {tidy(name): label for label, name in enumerate(class_names)}
    by_case: dict[str, list[int]] = {}
    for name, label in exact.items():
        by_case.setdefault(name.casefold(), []).append(label)
    tidied = [tidy(name) for name in names]
    found = [[exact[n]] if n in exact else by_case.get(n.casefold(), []) for n in tidied]
    if unknown := sorted({n for n, labels in zip(tidied, found, strict=True) if len(labels) != 1}):
        raise LiraError(
            f"{where} has classes with no training images: {listed(unknown)}. "
            "Add images of them, correct their names, or remove them."
        )
    return [labels[0] for labels in found]
