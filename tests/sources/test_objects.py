"""The datasets of other libraries, and the public way to a dataset's features."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset, Subset
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

from lira_pl import FewShotClassifier, FewShotDataModule, LiraError, open_dataset
from tests.helpers import read


class Decoded(Dataset):
    """Like torchvision's CIFAR10, which has no files."""

    def __init__(self, folder):
        self._folder, self.transform = ImageFolder(folder), ToTensor()
        self.classes = self._folder.classes

    def __len__(self):
        return len(self._folder)

    def __getitem__(self, at):
        image, label = self._folder[at]
        return self.transform(image) if self.transform else image, label


def files(folder):
    return sorted(folder.glob("*/*.png"))


def frame(folder, cell):
    found = files(folder)
    return pd.DataFrame({"image": map(cell, found), "label": [f.parent.name for f in found]})


def hugging_face(folder):
    datasets = pytest.importorskip("datasets")
    data = datasets.Dataset.from_pandas(frame(folder, lambda f: {"bytes": f.read_bytes(), "path": None}))  # fmt: skip
    return data.cast_column("image", datasets.Image()).class_encode_column("label")


FORMS = {
    "ImageFolder": lambda folder: ImageFolder(folder, ToTensor()),
    "decoded": Decoded,
    "parts": lambda folder: ConcatDataset(
        [Subset(data := ImageFolder(folder), range(4)), Subset(data, torch.arange(4, len(data)))]
    ),
    "pairs": lambda folder: [(Image.open(file), file.parent.name) for file in files(folder)],
    "paths": lambda folder: frame(folder, Path),
    "images": lambda folder: frame(folder, Image.open),
    "arrays": lambda folder: frame(folder, lambda file: np.asarray(Image.open(file))),
    "Hugging Face": hugging_face,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_dataset_in_memory_gives_the_folders_episode(shapes, vit, form):
    given = {split: FORMS[form](shapes / split) for split in ("train", "test")}
    data, folder = (FewShotDataModule(one, backbone=vit, shots=2) for one in (given, shapes))
    assert data.class_names == folder.class_names
    torch.testing.assert_close(data.task().support, folder.task().support)
    assert data.test_dataloader().labels.equal(folder.test_dataloader().labels)
    assert FewShotDataModule(given["train"], backbone=vit, shots=1).source.split_name.startswith(
        "seed"
    )


def test_a_dataset_is_scored_on_its_own_labels(shapes, vit):
    classifier = FewShotClassifier(backbone=vit).fit(ImageFolder(shapes / "train"))
    files(shapes / "test")[0].rename(shapes / "test/red/misfiled.png")
    table = frame(shapes / "test", Path)
    expected = classifier.score(table.image, table.label)
    assert 0 < expected < 1
    splits = {split: ImageFolder(shapes / split) for split in ("train", "test")}
    for data in (table, Decoded(shapes / "test"), splits, shapes, str(shapes / "test")):
        assert classifier.score(data) == expected
    for unlabelled in (files(shapes / "test"), np.ones((2, 8)), table[["image"]]):
        with pytest.raises(LiraError, match="label"):
            classifier.score(unlabelled)


def test_the_users_dataset_keeps_its_transform_and_its_own_labels(shapes):
    data = ImageFolder(shapes / "train", ToTensor(), target_transform=lambda label: label // 2)
    assert read(data).class_sizes == {"0": 8, "1": 4}
    assert isinstance(data[0][0], torch.Tensor)


def test_a_frame_is_read_as_a_manifest(shapes):
    table = frame(shapes / "train", str).assign(site=["a", None] * 6, label=[1.0] * 8 + [2] * 4)
    items = read(table)
    assert (items.class_names, items.columns) == (["1", "2"], {"site": ["a", ""] * 6})


@pytest.mark.parametrize("data", [3, [Image.new("RGB", (8, 8))], {"all": [("a.png", "cat")]}])
def test_what_is_no_dataset_gets_one_message(data):
    with pytest.raises(LiraError, match=r"no labelled dataset|no split"):
        FewShotDataModule(data)


def test_open_dataset_encodes_only_what_is_asked_for(shapes, vit):
    (shapes / "test/red/red9.png").write_text("damaged")
    dataset = open_dataset(shapes, backbone=vit, layout="{split}/{label}/{name}.png")
    some = dataset.read("test", [3, 0], sets=["original"])
    assert (some.label_names, some.columns["name"]) == (["green", "blue"], ["green4", "blue4"])
    pile = open_dataset([Image.open(path) for path in some.paths], backbone=vit).read("test")
    torch.testing.assert_close(some.features["original"], pile.features["original"])
    with pytest.raises(LiraError, match=r"(?s)red9\.png.*skip_unreadable=True"):
        dataset.read("test")
    assert len(dataset.read("test", slice(2))) == 2
    assert len(open_dataset(shapes, backbone=vit, skip_unreadable=True).read("test")) == 9


class Own(Dataset):
    """As people write one: `row` makes a sample from the transform and its number."""

    classes = (("tench", "Tinca tinca"), ("goldfish", "Carassius auratus"))

    def __init__(self, row):
        self.row, self.transform = row, ToTensor()

    def __len__(self):
        return 3

    def __getitem__(self, at):
        return self.row(self.transform, at)


BLACK = Image.new("RGB", (8, 8))


@pytest.mark.parametrize(
    "row",
    [
        lambda transform, at: (transform(BLACK), at - 1),
        lambda transform, at: (transform(image=BLACK)["image"], at - 1),
        lambda _, at: {"image": BLACK, "label": torch.tensor(at - 1)},
    ],
)
def test_a_dataset_of_ones_own_in_which_minus_one_is_no_label(row):
    assert read(Own(row)).label_names == ["tench", "goldfish"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Own(lambda _, at: (ToTensor()(BLACK), 0)), "Leave out its ToTensor"),
        (Own(lambda _, at: (Image.open(__file__), 0)), "Image 0 of the dataset cannot be read"),
        (pd.DataFrame([["1.png", "a", "b"]], columns=["path", "label", "label"]), "two columns"),
    ],
)
def test_a_dataset_that_cannot_be_read(data, message):
    with pytest.raises(LiraError, match=message):
        read(data)
