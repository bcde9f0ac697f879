"""How each benchmark lists its images when there is no JSON split file."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from scipy.io import loadmat

from lira_pl.sources.description import Description
from lira_pl.sources.walking import Walker

Entry = tuple[str, int, str]  # The path under the image folder, the label and the class name.
Listing = dict[str, list[Entry]]  # By split; "all" is still to be split.


class Lister(NamedTuple):
    read: Callable[[Path, Description], Listing]
    needs: tuple[str, ...] = ()  # Files in the dataset's folder.
    official: bool = False  # Whether its split is the published one.


def _lines(file: Path) -> list[str]:
    return [line.strip() for line in file.read_text("utf-8").splitlines() if line.strip()]


def _subfolders(folder: Path) -> list[Path]:
    return [path for path, is_folder in Walker(folder).entries(folder).items() if is_folder]


def _by_class(images: Path, classes: list[tuple[Path, str]]) -> Iterator[Entry]:
    walker = Walker(images)
    for label, (folder, name) in enumerate(classes):
        yield from ((p.relative_to(images).as_posix(), label, name) for p in walker.images(folder))
    walker.report()


def _class_folders(folder: Path, dataset: Description) -> Listing:
    images = folder / dataset.images
    kept = [c for c in _subfolders(images) if c.name not in dataset.ignore]
    named = [(c, dataset.rename.get(c.name, dataset.strip.sub("", c.name))) for c in kept]
    found = list(_by_class(images, named))
    # Folders that are given one name are one class, and a folder with no image is none.
    names = dict.fromkeys(name for _, _, name in found)
    labels = {name: label for label, name in enumerate(names)}
    return {"all": [(path, labels[name], name) for path, _, name in found]}


def _aircraft(folder: Path, dataset: Description) -> Listing:
    variants = _lines(folder / "variants.txt")

    def rows(split: str) -> list[Entry]:
        pairs = (line.split(" ", 1) for line in _lines(folder / f"images_variant_{split}.txt"))
        return [(f"{image}.jpg", variants.index(name), name) for image, name in pairs]

    return {split: rows(split) for split in ("train", "val", "test")}


def _pets(folder: Path, dataset: Description) -> Listing:
    def rows(file: str) -> list[Entry]:
        lines = (line.split() for line in _lines(folder / "annotations" / file))
        return [(f"{s}.jpg", int(c) - 1, s.rpartition("_")[0].lower()) for s, c, *_ in lines]

    return {"train": rows("trainval.txt"), "test": rows("test.txt")}


def _ucf101(folder: Path, dataset: Description) -> Listing:
    lists = folder / "ucfTrainTestlist"
    labels = {name: int(c) - 1 for c, name in map(str.split, _lines(lists / "classInd.txt"))}

    def row(line: str) -> Entry:
        action, video = line.split()[0].split("/")
        name = "_".join(re.findall("[A-Z][^A-Z]*", action))
        return f"{name}/{Path(video).stem}.jpg", labels[action], name

    return {s: [*map(row, _lines(lists / f"{s}list01.txt"))] for s in ("train", "test")}


def _flowers(folder: Path, dataset: Description) -> Listing:
    names = json.loads((folder / "cat_to_name.json").read_bytes())
    labels = loadmat(folder / "imagelabels.mat")["labels"][0].tolist()
    return {"all": [(f"image_{n:05}.jpg", c - 1, names[str(c)]) for n, c in enumerate(labels, 1)]}


def _cars(folder: Path, dataset: Description) -> Listing:
    written = loadmat(folder / "devkit/cars_meta.mat", squeeze_me=True)["class_names"]
    names = ["{2} {0}".format(*name.rpartition(" ")) for name in written]  # The year goes first.

    def rows(split: str, file: str) -> list[Entry]:
        cars = loadmat(folder / file, squeeze_me=True)["annotations"]
        pairs = ((car["fname"], int(car["class"]) - 1) for car in cars)
        return [(f"cars_{split}/{image}", label, names[label]) for image, label in pairs]

    return {
        "train": rows("train", "devkit/cars_train_annos.mat"),
        "test": rows("test", "cars_test_annos_withlabels.mat"),
    }


def _sun397(folder: Path, dataset: Description) -> Listing:
    labels = {scene: label for label, scene in enumerate(_lines(folder / "ClassName.txt"))}

    def row(line: str) -> Entry:
        scene = line.rpartition("/")[0]  # /c/church/indoor is "indoor church".
        return line.lstrip("/"), labels[scene], " ".join(reversed(scene.split("/")[2:]))

    files = {"train": "Training_01.txt", "test": "Testing_01.txt"}
    return {split: [*map(row, _lines(folder / file))] for split, file in files.items()}


def _imagenet(folder: Path, dataset: Description) -> Listing:
    names = dict(line.split(" ", 1) for line in _lines(folder / "classnames.txt"))
    images = folder / dataset.images
    synsets = [synset.name for synset in _subfolders(images / "train")]
    return {
        split: list(_by_class(images, [(images / part / s, names[s]) for s in synsets]))
        for split, part in (("train", "train"), ("test", "val"))
    }


def _imagenet_shift(folder: Path, dataset: Description) -> Listing:
    """Test images only. A class's folder has its WordNet id, or in V2 its number from 0."""
    synsets = dict(line.split(" ", 1) for line in _lines(folder / "classnames.txt"))
    images, names = folder / dataset.images, [*synsets.values()]
    labels = {key: label for label, synset in enumerate(synsets) for key in (synset, str(label))}
    folders = sorted(_subfolders(images), key=lambda one: labels[one.name])
    own = [labels[one.name] for one in folders]
    found = _by_class(images, [(one, "") for one in folders])
    return {
        "test": [(path, own[at], names[own[at]]) for path, at, _ in found],
        # Some names occur twice, so only the whole list tells which class is which.
        "classes": [("", label, name) for label, name in enumerate(names)],
    }


def _open_images(folder: Path, dataset: Description) -> Listing:
    """The downloaded pictures with exactly one verified label, where that is not too general."""
    table = pd.read_csv(folder / "class-descriptions.csv", header=None, dtype=str, na_filter=False)
    names = dict(zip(table[0], table[1], strict=True))
    columns = ["ImageID", "LabelName", "Confidence"]
    labels = pd.read_csv(folder / "imagelabels.csv", usecols=columns, dtype={"ImageID": str})
    present = labels[labels["Confidence"] == 1].drop_duplicates()
    single = present.drop_duplicates("ImageID", keep=False).sort_values("ImageID")
    pairs = [
        (f"{image}.jpg", names[code])
        for image, code in zip(single["ImageID"], single["LabelName"], strict=True)
        if names[code] not in dataset.ignore and (folder / dataset.images / f"{image}.jpg").exists()
    ]
    classes = {name: label for label, name in enumerate(sorted({name for _, name in pairs}))}
    return {"train": [(image, classes[name], name) for image, name in pairs]}


LISTERS = {
    "class_folders": Lister(_class_folders),
    "aircraft": Lister(
        _aircraft,
        ("variants.txt", *(f"images_variant_{split}.txt" for split in ("train", "val", "test"))),
        official=True,
    ),
    "pets": Lister(_pets, ("annotations/trainval.txt", "annotations/test.txt")),
    "ucf101": Lister(
        _ucf101,
        tuple(f"ucfTrainTestlist/{n}.txt" for n in ("classInd", "trainlist01", "testlist01")),
    ),
    "flowers": Lister(_flowers, ("imagelabels.mat", "cat_to_name.json")),
    "cars": Lister(
        _cars,
        ("devkit/cars_meta.mat", "devkit/cars_train_annos.mat", "cars_test_annos_withlabels.mat"),
    ),
    "sun397": Lister(_sun397, ("ClassName.txt", "Training_01.txt", "Testing_01.txt")),
    "imagenet": Lister(_imagenet, ("classnames.txt", "images/train", "images/val"), official=True),
    "imagenet_shift": Lister(_imagenet_shift, ("classnames.txt",), official=True),
    "open_images": Lister(_open_images, ("class-descriptions.csv", "imagelabels.csv"), True),
}
