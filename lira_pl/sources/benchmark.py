"""A benchmark in the CoOp layout, read in place."""

import json
import logging
from dataclasses import replace
from pathlib import Path

from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import Picture
from lira_pl.sources.description import BENCHMARKS, Description
from lira_pl.sources.download import download
from lira_pl.sources.image_set import ImageSet, Split, seeded_name
from lira_pl.sources.layouts import LAYOUTS, Listing
from lira_pl.sources.names import SPLITS
from lira_pl.sources.sampling import SPLIT_SEED

log = logging.getLogger(__name__)


def read_benchmark(file: Path, root: Path, get_missing: bool = False) -> ImageSet:
    dataset, name = Description.load(file), file.stem
    if dataset.layout not in LAYOUTS:
        raise LiraError(f"{file}: the layout {dataset.layout!r} is not one of {listed(LAYOUTS)}.")
    folder, layout = root / dataset.folder, LAYOUTS[dataset.layout]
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
        splits = {
            split: Split.of((Picture.at(images / path), label) for path, label, _ in listing[split])
            for split in ("all", *SPLITS)
            if listing.get(split)
        }
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        where = split_file if has_split_file else folder
        raise LiraError(f"{where} is damaged or incomplete ({error!r}). Get it again.") from error
    first = splits.get("all") or splits.get("train")
    if first is None:
        raise _not_found(name, dataset, folder)
    if not any(Path(picture.name).exists() for picture in first.pictures[:100]):
        remedy = "Put them there"
        if dataset.torchvision:
            remedy += f", or move {images} away and add --download"
        elif has_split_file:
            remedy += f", or remove {split_file} and leave out --download, for a seeded split"
        raise LiraError(
            f"{name}'s listed images were not found, such as {first.pictures[0].name}. {remedy}."
        )

    split_name = split_file.stem if has_split_file else "official"
    templates = dataset.templates, dataset.clap_templates
    found = ImageSet(name, class_names, splits, split_name, folder, *templates, curated=shipped)
    if "all" in splits:
        whole = replace(found, splits={"train": first}, split_name=seeded_name(dataset.shares))
        found = whole.cut_by_seed(dataset.shares)
    elif not has_split_file and not layout.official:
        found = found.cut_by_seed([0.8], ("train", "val"))
        found = replace(found, split_name=f"official-test-seed{SPLIT_SEED}-80/20")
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
    lists = list(LAYOUTS[dataset.layout].needs)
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
