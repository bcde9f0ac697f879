"""From what `--data` names to its table of labelled images. Nothing here needs torch."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from lira_pl.errors import LiraError
from lira_pl.settings.common import Locating
from lira_pl.sources import manifest
from lira_pl.sources.description import BENCHMARKS
from lira_pl.sources.digits import read_digits
from lira_pl.sources.folder import FolderReader
from lira_pl.sources.items import NO_LABEL, Items, NoLabelsError
from lira_pl.sources.names import SPLITS, UNLABELLED_KEYS, class_key, usual_spellings
from lira_pl.sources.patterns import LayoutError, is_excluded
from lira_pl.sources.refusals import require_known_format
from lira_pl.sources.walking import HAVING_NO_LABEL, Walker
from lira_pl.storage.archives import ARCHIVE, exists, is_folder
from lira_pl.storage.outputs import is_output

_YAML = (".yaml", ".yml")

Report = Callable[[Walker], None]  # Tells of what was passed over.


def locate(data: Any, root: Path) -> Path | None:
    """The file or folder that `data` names. None for a dataset known by name, or in memory."""
    if not isinstance(data, str | os.PathLike):
        return None
    data = os.fspath(data)
    if data == "digits" and any(Path(data).glob("*/*")) and not Path(data, "episodes").exists():
        raise LiraError(
            "digits is both a folder here and the built-in dataset. Write ./digits for the "
            "folder, or run from somewhere else."
        )
    if data == "digits" or data in BENCHMARKS:
        return None
    for path in (Path(data).expanduser(), root / data):
        if exists(path):
            return path
    raise LiraError(
        f"--data {data} is not a file or a folder, here or under --root {root}. "
        f"The datasets known by name are digits, {', '.join(BENCHMARKS)}."
    )


def read_dataset(
    data: Any, options: Locating, wanted: Collection[str] = SPLITS, report: Report = Walker.report
) -> Items:
    """The classes are those of the training split. Of your own data, only `wanted` is read."""
    if benchmark := _benchmark(data, options):
        return benchmark
    found, empty_classes = _as_spelt(data, options, wanted, report)
    return _with_one_spelling(found.take(found.is_in(*wanted)), empty_classes)


def read_one_split(data: Any, options: Locating, order: Sequence[str]) -> Items:
    """The first of these splits that the data has, as a table with no splits."""
    found = _benchmark(data, Locating.of(options, layout=None)) or _further(data, options)
    return _with_one_spelling(replace(found.first_split(order), split=None, cut=None))


def read_test_images(data: Any, options: Locating) -> Items:
    """What nothing is fitted on: the test split that came with the data, or else all of it."""
    if not (found := _benchmark(data, Locating.of(options, layout=None))):
        found = _further(data, options).first_split(("test", "val"))
        found = _with_one_spelling(replace(found, split=None))
    elif found.cut and "test" in found.cut.names:
        found = replace(found, split_name="whole")
    else:
        found = found.first_split(["test"])
    return replace(found, split=np.full(len(found), "test"), cut=None)


def labels_by_path(data: Any, options: Locating) -> dict[Path, str]:
    """The labels in a manifest, which may leave some out, or in any other dataset of files."""
    if isinstance(data, Path) and manifest.is_manifest(data):
        columns, walker = manifest.open_manifest(data, options), Walker(data.parent, options)
        found = Items.of(manifest.listed_items(columns, walker, needs_labels=True))
    else:
        found = _further(data, options)
    if not (labelled := found.take(found.labels != NO_LABEL)):
        raise LiraError(f"{data} has no labels. Fill in some, or leave it out.")
    if not all(isinstance(picture.source, Path) for picture in labelled.pictures):
        raise LiraError("A work folder finds its labelled images by path. Save them as files.")
    items = _with_one_spelling(replace(labelled, split=None))
    return dict(zip(map(Path, items.paths), items.label_names, strict=True))


def _further(data: Any, options: Locating) -> Items:
    """--layout describes the main data, so it holds for further data only where it fits."""
    if options.layout:
        with suppress(LayoutError, NoLabelsError):
            return _as_spelt(data, options, SPLITS, Walker.report)[0]
    return _as_spelt(data, Locating.of(options, layout=None), SPLITS, Walker.report)[0]


def _as_spelt(
    data: Any, options: Locating, wanted: Collection[str], report: Report
) -> tuple[Items, list[str]]:
    """The table, in which each spelling is still a class, and the empty class folders."""
    path, empty_classes = locate(data, options.root), []
    if path is None:
        from lira_pl.sources.objects import dataset_items, name_of  # It needs torch.

        walker = Walker(Path(), options)
        rows = dataset_items(data, walker, manifest.labelled_items)
        found = replace(Items.of(row for row in rows if row.label), name=name_of(data))
    elif path.is_dir() and is_output(path):
        raise LiraError(
            f"lira-pl wrote {path}, so it is not read as data. To learn from a sorted pile, "
            "give the labels.csv of `lira label`, or copy the class folders that you have checked "
            "to a new folder."
        )
    elif is_folder(path):
        walker, name = Walker(path, options), ARCHIVE.sub("", path.resolve().name)
        reader = FolderReader(walker, wanted)
        found, empty_classes = replace(reader.read(), name=name, folder=path), reader.empty_classes
    elif manifest.is_manifest(path):
        walker, columns = Walker(path.parent, options), manifest.open_manifest(path, options)
        found = replace(Items.of(manifest.labelled_items(columns, walker)), name=path.stem)
    else:
        require_known_format([path])
        raise LiraError(
            f"--data {path} is not a set of images. Give a folder, an archive, a manifest, a "
            "dataset's .yaml file or, where features are enough, an .npz bank."
        )
    if not (found or empty_classes):
        raise NoLabelsError(f"{found.name} has no row with a label. Give each image's class.")
    found = _without_no_class(found, walker)
    report(walker)
    return found, empty_classes


def _without_no_class(items: Items, walker: Walker) -> Items:
    keys = [class_key(name) for name in items.class_names]
    if len(set(keys) - UNLABELLED_KEYS) < 2:  # Bottles may be sorted into label and no_label.
        return items
    kept = np.array([key not in UNLABELLED_KEYS for key in keys])
    walker.pass_over(map(Path, items.take(~kept[items.labels]).paths), HAVING_NO_LABEL)
    names = list(compress(items.class_names, kept))
    return items.take(kept[items.labels]).with_classes(names, items.name)


def _with_one_spelling(items: Items, empty_classes: Collection[str] = ()) -> Items:
    spellings = usual_spellings(items.splits["train"].class_sizes + Counter(empty_classes))
    if not spellings:
        raise LiraError(
            f"{items.name} has no training images. Add a train split, or have no splits."
        )
    return items.with_classes(sorted(set(spellings.values())), items.name)


def _benchmark(data: Any, options: Locating) -> Items | None:
    """A dataset that is known by name, or that a YAML file describes."""
    path = locate(data, options.root)
    if not isinstance(data, str | os.PathLike) or (path and path.suffix.lower() not in _YAML):
        return None
    if options.layout:
        raise LiraError(f"{data} has its classes and splits already. Leave out --layout.")
    if os.fspath(data) == "digits":
        items = read_digits()
    else:
        from lira_pl.sources.benchmark import read_benchmark  # Its lists need pandas.

        items = read_benchmark(path or BENCHMARKS[str(data)], options.root, options.download)
    if not options.exclude:
        return items
    root, patterns = items.folder or Path(), options.exclude
    kept = items.take([not is_excluded(Path(path), root, patterns) for path in items.paths])
    # The results must not pass for those of the published split.
    cut = [name for name, its in items.splits.items() if len(kept.splits.get(name, ())) < len(its)]
    return replace(kept, split_name=items.split_name + "".join(f"+{name}-in-part" for name in cut))
