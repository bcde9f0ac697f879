"""A benchmark in the CoOp layout, read in place."""

import json
import logging
from pathlib import Path

import numpy as np

from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import Picture
from lira_pl.sources.benchmark_lists import LISTERS, Listing
from lira_pl.sources.description import BENCHMARKS, Description
from lira_pl.sources.download import download
from lira_pl.sources.items import Cut, Items
from lira_pl.sources.names import SPLITS
from lira_pl.sources.sampling import SPLIT_SEED
from lira_pl.sources.splitting import cut_by_seed, seeded_name

log = logging.getLogger(__name__)


def read_benchmark(file: Path, root: Path, get_missing: bool = False) -> Items:
    dataset, name = Description.load(file), file.stem
    if dataset.layout not in LISTERS:
        raise LiraError(f"{file}: the layout {dataset.layout!r} is not one of {listed(LISTERS)}.")
    folder, layout = root / dataset.folder, LISTERS[dataset.layout]
    if get_missing:
        download(dataset, folder)
    images, split_file = folder / dataset.images, folder / dataset.split_file_name
    has_split_file = split_file.suffix == ".json" and split_file.is_file()
    can_list = has_split_file or all((folder / needed).exists() for needed in layout.needs)
    if not (images.is_dir() and can_list):
        raise _not_found(name, dataset, folder)
    shipped = file.resolve() in map(Path.resolve, BENCHMARKS.values())
    if not shipped and not has_split_file:
        _require_what_it_names(file, dataset, folder)
    try:
        listing: Listing = (
            json.loads(split_file.read_bytes()) if has_split_file else layout.read(folder, dataset)
        )
        names = {label: class_name for rows in listing.values() for _, label, class_name in rows}
        class_names = [names[label] for label in range(len(names))]
        parts = ["all"] if "all" in listing else [part for part in SPLITS if part in listing]
        rows = [(images / path, c, part) for part in parts for path, c, _ in listing[part] or ()]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        where = split_file if has_split_file else folder
        raise LiraError(f"{where} is damaged or incomplete ({error!r}). Get it again.") from error
    if not (listing.get("all") or listing.get("train" if "train" in listing else "test")):
        raise _not_found(name, dataset, folder)
    if not any(path.exists() for path, _, _ in rows[:100]):
        remedy = "Put them there"
        if dataset.torchvision:
            remedy += f", or move {images} away and add --download"
        elif has_split_file:
            remedy += f", or remove {split_file} and leave out --download, for a seeded split"
        raise LiraError(f"{name}'s listed images were not found, such as {rows[0][0]}. {remedy}.")

    paths, labels, splits = zip(*rows, strict=True)
    found = Items(
        [*map(str, paths)],
        np.array(labels, np.int64),
        [*map(Picture.at, paths)],
        None if "all" in listing else np.array(splits),
        class_names=class_names,
        name=name,
        split_name=split_file.stem if has_split_file else "official",
        folder=folder,
        templates=dataset.templates,
        clap_templates=dataset.clap_templates,
        curated=shipped,
    )
    if "all" in listing:
        found = cut_by_seed(found, Cut(SPLITS, dataset.shares), seeded_name(dataset.shares))
    elif not has_split_file and not layout.official:
        cut = Cut(("train", "val"), [0.8])
        found = cut_by_seed(found, cut, f"official-test-seed{SPLIT_SEED}-80/20")
    if not has_split_file and split_file.suffix == ".json":
        log.warning(
            "%s is missing, so the split is %s, and results will differ a little from published "
            "ones.%s",
            *(split_file, found.split_name),
            " --download gets the file." if dataset.has_public_split else "",
        )
    return found


def _require_what_it_names(file: Path, dataset: Description, folder: Path) -> None:
    """In a user's own file, a typo would pass as a seeded split or a wrong prompt."""
    classes = [*dataset.rename, *dataset.ignore] if dataset.layout == "class_folders" else []
    named = [folder / dataset.images / name for name in classes]
    if isinstance(dataset.split_file, str):
        named.append(folder / dataset.split_file)
    if missing := [path for path in named if not path.exists()]:
        raise LiraError(f"{file} names what does not exist: {listed(missing)}.")


def _not_found(name: str, dataset: Description, folder: Path) -> LiraError:
    lists = list(LISTERS[dataset.layout].needs)
    if dataset.split_file_name.endswith(".json"):
        otherwise = f"or: {', '.join(lists)}" if lists else "without it, a seeded split is made"
        lists = [f"{dataset.split_file_name}   ({otherwise})"]
    tree = "".join(f"\n    {entry}" for entry in [f"{dataset.images}/   (the images)", *lists])
    remedy = "Set --root to the folder that holds it"
    if dataset.torchvision:
        remedy += ", or add --download"
    elif dataset.has_public_split:
        remedy += f". --download gets {dataset.split_file_name}, but not the images"
    own = f" For your own folder of that name, write ./{name}." if Path(name).is_dir() else ""
    return LiraError(f"{name} was not found. Expected:\n  {folder}/{tree}\n{remedy}.{own}")
