"""Telling classes from the other folders that archives unpack to: wrappers, splits and copies."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from lira_pl.errors import LiraError, listed
from lira_pl.sources.names import folded, plain_split, split_name, words
from lira_pl.sources.walking import Walker, can_list, is_image

# Folders of these names hold a kind of file, and not a class.
_KINDS_OF_FILE = {"images", "imgs", "labels", "masks", "annotations", "unlabelled", "unlabeled"}
_BATCH = re.compile(r"(?!class|label|grade|level)\D+\d+|\d{4}\D?\d*\D?\d*")  # day_2, or a date.
# The sides from which a subject is photographed, as in cat/front and cat/side_view.
_VIEW = r"(front(al)?|back|rear|side|profile|left|right|top|bottom|close.?up)(.?(view|side))?"
_BATCH_OR_VIEW = re.compile(f"{_BATCH.pattern}|{_VIEW}")


class NoClassesError(LiraError):
    """A folder whose images are not sorted into classes."""


class Folder:
    """A folder that is listed at most once, and only as deep as it is asked about."""

    def __init__(self, path: Path, above: frozenset[Path] = frozenset()):
        self.path, self.name, self.above = path, path.name, above

    @cached_property
    def entries(self) -> list[Path]:
        return Walker().entries(self.path) if can_list(self.path) else []

    @cached_property
    def files(self) -> list[Path]:
        return [path for path in self.entries if not path.is_dir()]

    @cached_property
    def folders(self) -> list["Folder"]:
        """Without any link that leads back up."""
        above = self.above | {self.path.resolve()}
        return [Folder(p, above) for p in self.entries if p.is_dir() and p.resolve() not in above]

    @cached_property
    def has_own_images(self) -> bool:
        return any(map(is_image, self.files))

    @cached_property
    def has_images(self) -> bool:
        return self.has_own_images or any(folder.has_images for folder in self.folders)

    @property
    def files_at_any_depth(self) -> list[Path]:
        return [*self.files, *(file for one in self.folders for file in one.files_at_any_depth)]

    @cached_property
    def filled(self) -> list["Folder"]:
        return [folder for folder in self.folders if folder.has_images]

    @property
    def inner_names(self) -> set[str]:
        return {folded(folder.name) for folder in self.filled}

    def unwrapped(self) -> "Folder":
        """The folder itself, or the one inside any that only wrap it."""
        if len(self.filled) != 1 or any(not one.entries for one in self.folders):
            return self  # A folder beside an empty one is a class beside a class.
        [inner] = self.filled
        if plain_split(inner.name) and not split_name(self.name):
            return self
        is_wrapper = len(inner.filled) > inner.has_own_images
        return inner.unwrapped() if is_wrapper else self


def split_folders(parent: Folder) -> list[tuple[str, Folder]]:
    """The parent's splits, or nothing if its folders are something else."""
    named = {one: name for one in parent.folders if (name := split_name(one.name))}
    # seg_train is a split beside seg_test, but freight_train alone is a class.
    paired = Counter(name.rest for name in set(named.values()))
    splits = [(n.split, one) for one, n in named.items() if not n.rest or paired[n.rest] > 1]
    others = [one for one in parent.filled if one not in {one for _, one in splits}]
    # "train" is also a vehicle: a split holds folders, and a class holds images.
    has_nested_train = any(split == "train" and one.folders for split, one in splits)
    has_pair = len({split for split, _ in splits}) > 1 and len(others) < len(splits)
    is_alone = not others and all(one.entries for one in parent.folders)
    return splits if has_nested_train or has_pair or is_alone else []


def class_folders(parent: Folder, is_split: bool = False) -> list[Folder]:
    """The parent's folders, without a second copy of them all. Refuses what cannot be classes."""
    names = {folded(one.name) for one in parent.folders}
    classes = [one for one in parent.folders if not _is_copy_of_siblings(one, names)]
    if holds_no_classes(classes):
        return []
    inner = [one.unwrapped() for one in classes if one.filled and not one.has_own_images]
    wrapped = [one for one in inner if any(split.filled for _, split in split_folders(one))]
    remedy = "list their images in a manifest"
    has_wrappers = not set(inner) <= set(classes)
    if has_wrappers or all(_BATCH.fullmatch(folded(one.name)) for one in classes):
        wrapped = wrapped or _with_same_classes(inner, len(classes), _BATCH)
    elif not (wrapped or is_split or plain_split(parent.name)):  # A split's folders are classes.
        wrapped = _with_same_classes(inner, len(classes), _BATCH_OR_VIEW)
        remedy = f"move them into {parent.path / 'train'}"
    if wrapped:
        raise LiraError(
            f"The folders in {parent.path} look like whole datasets, and not like classes. Give "
            f"the one that holds the classes: {listed(one.path for one in wrapped)}. If "
            f"{listed((one.name for one in classes), 3)} really are the classes, {remedy}."
        )
    return classes


def holds_no_classes(folders: Sequence[Folder]) -> bool:
    """As with images and masks, or images_part_1 and images_part_2, but not cat_images."""
    names = [set(words(re.sub(r"(?i)(part|images)\D?\d+", "_images", one.name))) for one in folders]
    differences = {frozenset(name - _KINDS_OF_FILE) for name in names}
    return len(differences) < 2 and all(name & _KINDS_OF_FILE for name in names)


def _is_copy_of_siblings(folder: Folder, names: set[str]) -> bool:
    siblings = names - {folded(folder.name)}
    return not folder.has_own_images and _mostly_shared(folder.unwrapped().inner_names, siblings)


def _with_same_classes(
    folders: list[Folder], count: int, no_class: re.Pattern[str]
) -> list[Folder]:
    """Those whose subfolders have the same names, if they are at least half of `count` folders."""
    names = {
        one: {name for name in one.inner_names if not no_class.fullmatch(name)}
        for one in folders
        if not split_folders(one)
    }
    uses = Counter(name for its in names.values() for name in its)
    common = {name for name, times in uses.items() if times > 1}
    alike = [one for one, its in names.items() if _mostly_shared(its & common, its)]
    return alike if 2 * len(alike) >= count else []


def _mostly_shared(names: set[str], others: set[str]) -> bool:
    shared = len(names & others)
    return shared > 1 and 2 * shared > len(names | others)
