"""Images in a folder of class folders."""

import logging
import os
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import SUFFIXES, looks_like_image
from lira_pl.sources.image_set import SPLIT_NAMES, SPLITS, ImageSet, from_named_rows

log = logging.getLogger(__name__)

_CLUTTER = {"__macosx", "@eadir", ".ds_store", "thumbs.db", "desktop.ini", ".ipynb_checkpoints"}


@dataclass
class Walker:
    """Finds images in a fixed order, and remembers what it passed over."""

    ignored: list[Path] = field(default_factory=list)

    def entries(self, folder: Path) -> list[Path]:
        try:
            names = sorted(os.listdir(folder))  # noqa: PTH208
        except OSError as error:
            raise LiraError(f"Could not list {folder}: {error.strerror}.") from error
        names = [name for name in names if name.lower() not in _CLUTTER and name[:2] != "._"]
        self.ignored += [folder / name for name in names if name.startswith(".")]
        return [folder / name for name in names if not name.startswith(".")]

    def images(self, folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
        """At any depth, following links, but not round in a circle."""
        if (real := folder.resolve()) in above:
            return
        for path in self.entries(folder):
            if path.is_dir() and not os.access(path, os.R_OK | os.X_OK):
                yield path  # To be reported with the unreadable images.
            elif path.is_dir():
                yield from self.images(path, above | {real})
            elif path.suffix.lower() in SUFFIXES or looks_like_image(path):
                yield path
            else:
                self.ignored.append(path)

    def subfolders(self, folder: Path) -> list[Path]:
        entries = self.entries(folder)
        self.ignored += [path for path in entries if not path.is_dir()]
        return [path for path in entries if path.is_dir()]

    def report(self) -> None:
        if self.ignored:
            kinds = Counter(path.suffix.lower() or "other" for path in self.ignored)
            log.warning(
                "Ignored as hidden, not an image or outside any class: %s, such as %s",
                listed((f"{count} {kind}" for kind, count in kinds.most_common()), 20),
                listed(sorted(self.ignored, key=lambda path: not path.is_dir()), 5),
            )


def walk_inputs(path: Path) -> Iterator[Path]:
    """Every image under a folder. A file that is named outright counts, whatever its name."""
    if not path.is_dir():
        yield path
        return
    walker = Walker()
    yield from walker.images(path)
    walker.report()


def read_folder(root: Path, wanted: Collection[str] = SPLITS) -> ImageSet:
    """Read train/<class>/ with optional val/ and test/, or <class>/ alone."""
    walker = Walker()
    children = walker.subfolders(root)
    splits = [(SPLIT_NAMES[c.name.lower()], c) for c in children if c.name.lower() in SPLIT_NAMES]
    # "train" is also a vehicle: a split holds folders, and a class holds images.
    has_splits = any(name == "train" and Walker().subfolders(folder) for name, folder in splits)
    if has_splits or (splits and len(splits) == len(children) and _all_nested(children)):
        walker.ignored += [child for child in children if child.name.lower() not in SPLIT_NAMES]
        classes = [
            (name, c)
            for name, folder in splits
            if name in wanted
            for c in walker.subfolders(folder)
        ]
    else:
        classes = [("train", child) for child in children]
    if not classes:
        raise LiraError(
            f"{root} has no class folders. Put each class's images in <class>/, "
            "or in train/<class>/ and test/<class>/."
        )
    rows: dict[str, list[tuple[Path, str]]] = {}
    for split, folder in classes:
        paths = list(walker.images(folder, frozenset({root.resolve(), folder.parent.resolve()})))
        if split == "train" and not paths:
            raise LiraError(f"The class folder {folder} has no images. Add some, or remove it.")
        rows.setdefault(split, []).extend((path, folder.name) for path in paths)
    walker.report()
    return from_named_rows(root.resolve().name, rows, root)


def _all_nested(folders: list[Path]) -> bool:
    return all(Walker().subfolders(folder) for folder in folders)
