"""Labelled images in a folder, as people sort them and as archives unpack."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from lira_pl.errors import LiraError, listed
from lira_pl.sources import manifest
from lira_pl.sources.folder_tree import (
    Folder,
    NoClassesError,
    class_folders,
    holds_no_classes,
    split_folders,
)
from lira_pl.sources.image_set import ImageSet
from lira_pl.sources.manifest_columns import USUAL_COLUMNS, Columns
from lira_pl.sources.names import SPLITS, folded, plain_split, split_name
from lira_pl.sources.rows import Row, image_set
from lira_pl.sources.walking import Walker, can_list, is_image
from lira_pl.storage.outputs import OUTPUT_SUFFIXES, is_output

# Where Roboflow and Hugging Face put the labels of the images beside them.
_LABEL_TABLES = ("_classes.csv", "metadata.csv", "metadata.jsonl")
_HOLDS_GUESSES = re.compile("submission|prediction", re.IGNORECASE)


def read_folder(
    root: Path, wanted: Collection[str] = SPLITS, columns: Columns = USUAL_COLUMNS
) -> ImageSet:
    """Read train/<class>/ with optional val/ and test/, or <class>/ alone."""
    if is_output(root):
        raise LiraError(
            f"lira-pl wrote {root}, so it is not read as data. To learn from a sorted pile, "
            "give the labels.csv of `lira label`, or copy the class folders that you have checked "
            "to a new folder."
        )
    Walker().entries(root)  # Says why, if it cannot be listed.
    reader = _Reader(wanted, columns)
    rows = reader.read(Folder(root))
    reader.walker.report()
    rows = [row for row in rows if row.split in wanted]
    return image_set(root.resolve().name, rows, root, reader.empty_classes)


def is_flat(path: Path) -> bool:
    """Whether this is a folder with no folders in it, and with no table of its own labels."""
    folder = Folder(path)
    return path.is_dir() and not (folder.folders or _tables(folder))


@dataclass
class _Reader:
    wanted: Collection[str]
    columns: Columns
    walker: Walker = field(default_factory=Walker)
    empty_classes: list[str] = field(default_factory=list)

    def read(self, root: Folder) -> list[Row]:
        if rows := self._tabled(root):
            return [row._replace(split=_split_of(row, root)) for row in rows]
        if splits := split_folders(root):
            self._pass_over(root, [folder for _, folder in splits])
            return self._splits(splits, root)
        if inner := self._wrapped(root):
            return self.read(inner)
        if not (classes := class_folders(root)) or _is_pile(root, classes):
            raise _no_classes(root, root)
        self._pass_over(root, classes)
        if all(_has_splits_inside(one) for one in classes):
            return [row for one in classes for row in self._splits_of_class(one)]
        return self._classes(classes, "train")

    def _splits(self, splits: list[tuple[str, Folder]], root: Folder) -> list[Row]:
        rows: list[Row] = []
        for split, folder in sorted(splits, key=lambda pair: SPLITS.index(pair[0])):
            if split not in self.wanted:
                continue
            known = {folded(name) for name in {*self.empty_classes, *(row.label for row in rows)}}
            rows += (found := self._split(split, folder, known))
            if split == "train" and not (found or self.empty_classes):
                raise _no_classes(folder, root)
        return rows

    def _split(self, split: str, folder: Folder, known: set[str]) -> list[Row]:
        if rows := self._tabled(folder):
            return [row._replace(split=split) for row in rows]
        if known.isdisjoint(folder.inner_names):
            if inner := self._wrapped(folder):
                return self._split(split, inner, known)
            if _is_unlabelled(folder):
                self.walker.ignored.append(folder.path)
                return []
        classes = class_folders(folder, is_split=True) if split == "train" else folder.folders
        self._pass_over(folder, classes)
        return self._classes(classes, split)

    def _wrapped(self, folder: Folder) -> Folder | None:
        """The only folder with images in it, if that is not itself a class."""
        if len(folder.filled) != 1:
            return None
        [inner] = folder.filled
        if folder.unwrapped() is folder and not (split_folders(inner) or _tables(inner)):
            return None
        self._pass_over(folder, [inner])
        return inner

    def _classes(self, classes: list[Folder], split: str) -> list[Row]:
        rows = []
        for one in classes:
            paths = list(self.walker.images(one.path, one.above))
            if split == "train" and not paths:
                suffixes = {file.suffix.lower() for file in one.files_at_any_depth}
                if suffixes and suffixes <= OUTPUT_SUFFIXES:  # As after --out models/a.safetensors.
                    continue
                if suffixes:
                    raise LiraError(
                        f"The class folder {one.path} has files but no images. Add some, or move "
                        "it away."
                    )
                self.empty_classes.append(one.name)
            rows += [Row(path, one.name, split) for path in paths]
        return rows

    def _splits_of_class(self, one: Folder) -> Iterator[Row]:
        self._pass_over(one, one.folders)
        for split, folder in split_folders(one):
            paths = self.walker.images(folder.path, folder.above)
            yield from (Row(path, one.name, split) for path in paths)

    def _tabled(self, folder: Folder) -> list[Row]:
        """The rows of the folder's own table of labels, if it has one."""
        for file in _tables(folder):
            try:
                reading = manifest.open_manifest(file, self.columns)
                has_file_names = not {"filename", "imagefilename"}.isdisjoint(reading.keys)
                has_labels = has_file_names and reading.labels() is not None
            except LiraError:
                if folder.has_own_images:
                    raise
                continue  # Class folders need no table, and this one may be about anything.
            if has_labels or (folder.has_own_images and not folder.filled):
                return manifest.labelled_rows(reading)
        return []

    def _pass_over(self, parent: Folder, used: list[Folder]) -> None:
        paths = {folder.path for folder in used}
        if can_list(parent.path):
            unused = [path for path in self.walker.entries(parent.path) if path not in paths]
            self.walker.ignored += unused


def _tables(folder: Folder) -> list[Path]:
    return [file for file in folder.files if file.name.lower() in _LABEL_TABLES]


def _split_of(row: Row, root: Folder) -> str:
    """One table at the top may list the images of train/ and test/."""
    if row.split != "train" or not row.path.is_relative_to(root.path):
        return row.split
    folders = row.path.relative_to(root.path).parts[:-1]
    splits = (plain_split(name) for name in folders if folded(name) != folded(row.label))
    return next(filter(None, splits), "train")


def _is_pile(folder: Folder, classes: list[Folder]) -> bool:
    """Whether it is mostly loose images, whose one subfolder is then no class."""
    return len(classes) == 1 and _loose_images(folder) > len(classes[0].files_at_any_depth)


def _loose_images(folder: Folder) -> int:
    return sum(map(is_image, folder.files))


def _has_splits_inside(one: Folder) -> bool:
    """As in cat/train and cat/test."""
    splits = [split for split, _ in split_folders(one)]
    return "train" in splits and len(splits) == len(one.folders) and not one.has_own_images


def _is_unlabelled(split: Folder) -> bool:
    """A competition's test images lie in test/, test/test/, test/images/ or test/unknown/."""
    if len(split.folders) == 1 and not split.has_own_images:
        name = split.folders[0].name
        if split_name(name) or folded(name) == "unknown":
            return True
    return holds_no_classes(split.folders)


def _no_classes(folder: Folder, root: Folder) -> NoClassesError:
    files = dict.fromkeys([*root.files, *folder.files])
    tables = [file for file in files if manifest.is_manifest(file) and file.suffix != ".txt"]
    tables = [file for file in tables if not _HOLDS_GUESSES.search(file.name)]
    remedy = "Put each class's images in <class>/, or in train/<class>/ and test/<class>/."
    if tables:
        remedy = f"If a table has the labels, give it in place of the folder: {listed(tables, 5)}."
    elif loose := _loose_images(folder):
        remedy += f" Or let `lira label` help you to sort the loose images, {loose} in all."
    return NoClassesError(f"{folder.path} has no class folders. {remedy}")
