"""Labelled images in a folder, as people sort them and as archives unpack."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import Picture
from lira_pl.sources import manifest, refusals
from lira_pl.sources.items import Item, Items, NoLabelsError
from lira_pl.sources.names import (
    SPLITS,
    UNLABELLED_KEYS,
    class_key,
    folded,
    plain_split,
    split_name,
    words,
)
from lira_pl.sources.patterns import Layout, LayoutError
from lira_pl.sources.walking import HAVING_NO_LABEL, MISFIT, NO_SPLIT, Folder, Walker
from lira_pl.storage.archives import ARCHIVE, is_archive
from lira_pl.storage.outputs import OUTPUT_SUFFIXES

# Where Roboflow and Hugging Face put the labels of the images beside them.
LABEL_TABLES = {"_classes.csv", "metadata.csv", "metadata.jsonl", "metadata.parquet"}
_HOLDS_GUESSES = re.compile("submission|prediction", re.IGNORECASE)
_HUB_SHARD = re.compile(r"-\d{5}-of-\d{5}")
# Folders of these names hold a kind of file, and not a class.
_KINDS_OF_FILE = {"images", "imgs", "labels", "masks", "annotations", "unlabelled", "unlabeled"}


class FolderReader:
    """Reads <class>/ or <split>/<class>/ wherever it lies in the folder, or else the layout."""

    def __init__(self, walker: Walker, wanted: Collection[str] = SPLITS):
        self.walker, self.wanted = walker, wanted
        self.root = walker.tree(walker.root)
        self.empty_classes: list[str] = []
        self._accounted_for: set[Path] = set()

    def read(self) -> Items:
        root, layout = self.root, self.walker.layout
        shards = manifest.shards_among(root.all_other_files())
        # A dataset's card on the Hub may bring a few images of its own.
        is_of_hub = len(root.filled) < 2 and any(_HUB_SHARD.search(one.name) for one in shards)
        if is_of_hub or (shards and not root.images):
            self._pass_over(root.images, HAVING_NO_LABEL)
            return Items.of(manifest.shard_items(shards, self.walker, manifest.labelled_items))
        refusals.require_known_format(root.images or root.all_other_files())
        items = self._by_layout(layout) if layout else self._read(root, "", (), set())
        used = {item.picture.source for item in items} | self._accounted_for
        self.walker.pass_over(
            (image for image in root.images if image not in used), HAVING_NO_LABEL
        )
        return Items.of(items)

    def _by_layout(self, layout: Layout) -> list[Item]:
        if "label" not in layout.names:
            raise NoLabelsError(
                f"--layout {layout.text!r} has no {{label}}. Say where the class is."
            )
        images = self.root.images
        found = [layout.describe(Item(Picture.at(image)), self.root.path) for image in images]
        if not (items := list(filter(None, found))):
            examples = listed((image.relative_to(self.root.path) for image in images), 3)
            raise LayoutError(
                f"No image in {self.root.path} fits --layout {layout.text!r}. "
                f"Its images are: {examples or 'none'}."
            )
        self._pass_over([one for one, fit in zip(images, found, strict=True) if not fit], MISFIT)
        refusals.require_no_masks([item.path for item in items], {item.label for item in items})
        return items

    def _read(
        self, folder: Folder, split: str, above: Sequence[str], known: set[str]
    ) -> list[Item]:
        """`above` is the layout of the folders above, and `known` the earlier splits' classes."""
        if items := self._tabled(folder):
            return [item._replace(split=split or _split_of(item, folder)) for item in items]
        if not split and (splits := split_folders(folder)):
            others = (one for one in folder.folders if all(one is not its for _, its in splits))
            self._pass_over([image for one in others for image in one.images], NO_SPLIT)
            return self._splits(splits, above)
        if known.isdisjoint(_inner_names(folder)):
            if inner := _wrapped(folder):
                return self._read(inner, split, [*above, "*" if split else inner.name], known)
            if split and _is_unlabelled(folder):
                return []
        if split in ("val", "test"):
            refusals.require_no_masks(folder.images, [one.name for one in folder.folders])
            return [item for one in folder.folders for item in _items(one, one.name, split)]
        classes = self._classes(folder)
        refusals.require_no_class_of_masks(classes, above)
        refusals.require_no_collection(classes)
        if not split and all(map(_has_only_splits_inside, classes)):
            parts = ((one, *part) for one in classes for part in split_folders(one))
            return [item for one, its, inner in parts for item in _items(inner, one.name, its)]
        refusals.require_one_level_of_classes(classes, above)
        return [item for one in classes for item in _items(one, one.name, split)]

    def _splits(self, splits: list[tuple[str, Folder]], above: Sequence[str]) -> list[Item]:
        items: list[Item] = []
        for split, folder in sorted(splits, key=lambda pair: SPLITS.index(pair[0])):
            if split not in self.wanted:
                self._accounted_for.update(folder.images)
                continue
            known = set(map(class_key, {*self.empty_classes, *(item.label for item in items)}))
            items += (found := self._read(folder, split, [*above, "{split}"], known))
            if split == "train" and not (found or self.empty_classes):
                raise self._no_classes(folder)
        return items

    def _classes(self, parent: Folder) -> list[Folder]:
        names, classes = {class_key(one.name) for one in parent.folders}, []
        for one in parent.folders:
            others = one.all_other_files()
            if _is_copy_of_siblings(one, names):
                self._pass_over(one.images, "as a second set of the classes")
            elif (
                one.images
                or not others
                or not {f.suffix.lower() for f in others} <= OUTPUT_SUFFIXES
            ):
                classes.append(one)  # But not the folder of --out models/a.safetensors.
        is_pile = len(classes) == 1 and len(parent.own_images) > len(classes[0].images)
        if is_pile or _are_kinds_of_file(classes) or (len(classes) == 1 and self._tables()):
            raise self._no_classes(parent)
        for one in (one for one in classes if not one.images):
            if others := one.all_other_files():
                raise LiraError(
                    f"The class folder {one.path} has files but no images. "
                    f"{refusals.other_format(others) or 'Add some.'} If it is no class, add "
                    f'--exclude "{one.name}".'
                )
            self.empty_classes += [one.name] * (class_key(one.name) not in UNLABELLED_KEYS)
        return classes

    def _tabled(self, folder: Folder) -> list[Item]:
        """The rows of the folder's own table of labels, if it has one."""
        for file in _label_tables(folder):
            try:
                columns = manifest.open_manifest(file, self.walker.options)
                has_file_names = not {"filename", "imagefilename"}.isdisjoint(columns.keys)
                has_labels = has_file_names and columns.labels() is not None
            except LiraError:
                if folder.own_images:
                    raise
                continue  # Class folders need no table, and this one may be about anything.
            if has_labels or (folder.own_images and not folder.filled):
                self.walker.mark_as_read(file)
                return manifest.labelled_items(columns, self.walker)
        return []

    def _pass_over(self, images: Sequence[Path], reason: str) -> None:
        self._accounted_for.update(images)
        self.walker.pass_over(images, reason)

    def _tables(self) -> list[Path]:
        tables = filter(manifest.is_manifest, self.root.all_other_files())
        return [f for f in tables if f.suffix != ".txt" and not _HOLDS_GUESSES.search(f.name)]

    def _no_classes(self, folder: Folder) -> NoLabelsError:
        files, tables = self.root.all_other_files(), self._tables()
        packed = [file for file in files if ARCHIVE.search(file.name) and not folder.images]
        remedy = "Put each class's images in <class>/, or in train/<class>/ and test/<class>/."
        if tables:
            remedy = "If a table has the labels, give it in place of the folder: "
            remedy += f"{listed(tables, 5)}."
        elif packed:
            remedy = f"Unpack the archives in it: {listed(packed, 5)}."
            remedy += " Or give one in place of the folder." * is_archive(packed[0])
        elif known := refusals.other_format(files) or refusals.mask_warning(folder.images):
            remedy = known
        elif folder.images:
            remedy += (
                ' If the files are named like cat_1.jpg, add --layout "{label}_*.jpg". Or let '
                f"`lira label` help you to sort the images, {len(folder.images)} in all."
            )
        return NoLabelsError(f"{folder.path} has no class folders. {remedy}")


def _label_tables(folder: Folder) -> list[Path]:
    return [file for file in folder.other_files if file.name.lower() in LABEL_TABLES]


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
    is_alone = not others and not any(one.is_empty for one in parent.folders)
    return splits if has_nested_train or has_pair or is_alone else []


def unwrapped(folder: Folder) -> Folder:
    """The folder itself, or the one inside any that only wrap it."""
    if len(folder.filled) != 1 or any(one.is_empty for one in folder.folders):
        return folder  # A folder beside an empty one is a class beside a class.
    [inner] = folder.filled
    if plain_split(inner.name) and not split_name(folder.name):
        return folder
    return unwrapped(inner) if len(inner.filled) > bool(inner.own_images) else folder


def _wrapped(folder: Folder) -> Folder | None:
    """The only folder with images in it, if that is not itself a class."""
    if len(folder.filled) != 1:
        return None
    [inner] = folder.filled
    is_wrapped = unwrapped(folder) is not folder or split_folders(inner) or _label_tables(inner)
    return inner if is_wrapped else None


def _items(folder: Folder, label: str, split: str) -> list[Item]:
    return [Item(Picture.at(image), label, split) for image in folder.images]


def _inner_names(folder: Folder) -> set[str]:
    return {class_key(one.name) for one in folder.filled}


def _split_of(item: Item, top: Folder) -> str:
    """One table at the top may list the images of train/ and test/."""
    if item.split or not item.path.is_relative_to(top.path):
        return item.split
    folders = item.path.relative_to(top.path).parts[:-1]
    splits = (plain_split(name) for name in folders if folded(name) != folded(item.label))
    return next(filter(None, splits), "")


def _has_only_splits_inside(one: Folder) -> bool:
    """As in cat/train and cat/test, with the images directly in them."""
    splits = [split for split, inner in split_folders(one) if not inner.filled]
    return "train" in splits and len(splits) == len(one.folders) and not one.own_images


def _is_unlabelled(split: Folder) -> bool:
    """A competition's test images lie in test/, test/test/, test/images/ or test/unknown/."""
    if len(split.folders) == 1 and not split.own_images:
        name = split.folders[0].name
        if split_name(name) or folded(name) == "unknown":
            return True
    return _are_kinds_of_file(split.folders)


def _are_kinds_of_file(folders: Sequence[Folder]) -> bool:
    """As with images and masks, or images_part_1 and images_part_2, but not cat_images."""
    names = [set(words(re.sub(r"(?i)(part|images)\D?\d+", "_images", one.name))) for one in folders]
    differences = {frozenset(name - _KINDS_OF_FILE) for name in names}
    return len(differences) < 2 and all(name & _KINDS_OF_FILE for name in names)


def _is_copy_of_siblings(folder: Folder, names: set[str]) -> bool:
    inner, siblings = _inner_names(unwrapped(folder)), names - {class_key(folder.name)}
    shared = len(inner & siblings)
    return not folder.own_images and shared > 1 and 2 * shared > len(inner | siblings)
