"""The names of splits and classes, however they are spelt."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from lira_pl.errors import LiraError, listed

log = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")
UNLABELLED_KEYS = {"no label", "unlabelled", "unlabeled"}  # CVAT writes no_label.
# Words for files that are made from the images, and are only named after them.
DERIVED = {"mask", "masks", "seg", "segmentation", "segmentations", "gt", "annotations", "depth"}
DERIVED |= {"labels", "truth", "groundtruth", "thumbs", "thumbnails", "previews"}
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


@lru_cache(maxsize=2**16)
def class_key(name: str) -> str:
    """The one rule for class names: two that have the same key are one class.

    The key ignores letter case, Unicode form and width, invisible characters, underscores in place
    of spaces, a final full stop, and the ".0" that a spreadsheet adds to a whole number. A lone
    letter keeps its case, since "letter A" and "letter a" are two classes. 001 is not 1.
    """
    visible = (
        c
        for c in unicodedata.normalize("NFKC", name)
        if c.isspace() or unicodedata.category(c) not in ("Cc", "Cf")
    )
    key = re.sub(r"(?<=[^\s_])[\s_]+(?=[^\s_])", " ", "".join(visible).strip())
    key = re.sub(r"(?<=\w)[.。]\Z", "", key)
    key = re.sub(r"\A(-?\d+)\.0+\Z", r"\1", key)
    return re.sub(r"[^\W\d_]{2,}", lambda word: word[0].casefold(), key)


def classes_called(name: str, class_names: Sequence[str]) -> list[int]:
    """The places of the classes that a name could mean. Several places mean that it is unclear.

    The closest spelling wins, so a stored file that has both "glass" and "glass." keeps both, and
    "a" means the class "A" unless there is a class "a".
    """
    for spelling in (tidy, class_key, lambda text: class_key(text).casefold()):
        wanted = spelling(name)
        if found := [at for at, one in enumerate(class_names) if spelling(one) == wanted]:
            return found
    return []


def match_classes(names: Iterable[str], class_names: Sequence[str], where: str) -> list[int]:
    """Each name's label."""
    given = list(names)
    labels = {name: label for label, name in enumerate(class_names)}
    found = {name: classes_called(name, class_names) for name in set(given) - labels.keys()}
    if unknown := sorted(name for name, places in found.items() if len(places) != 1):
        raise LiraError(
            f"{where} has classes with no training images: {listed(unknown)}. "
            "Add images of them, correct their names, or remove them."
        )
    labels |= {name: places[0] for name, places in found.items()}
    return [labels[name] for name in given]


def as_class(label: Any, classes: Sequence[Any]) -> Any:
    """The class that a label means, as a classifier has it, or else the label itself."""
    places = classes_called(str(label), [*map(str, classes)])
    return classes[places[0]] if len(places) == 1 else label


def usual_spellings(uses: Mapping[str, int]) -> dict[str, str]:
    """Each name's class, which is called by the commonest of its spellings."""
    usual: dict[str, str] = {}
    commonest_first = sorted(uses, key=lambda name: (-uses[name], name))
    spellings = {name: usual.setdefault(class_key(name), tidy(name)) for name in commonest_first}
    if changed := [f"{name} as {new}" for name, new in spellings.items() if tidy(name) != new]:
        log.warning("Names that differ only in spelling are one class. Read %s.", listed(changed))
    return spellings
