"""Labelled images for training an encoder adapter, in an order that a resumed run can rejoin."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler
from tqdm import tqdm

from lira_pl.encoders.preprocessing import Preprocessing
from lira_pl.errors import UnreadableImageError
from lira_pl.images.multi_crop import MultiCrop
from lira_pl.images.picture import Picture, report_unreadable
from lira_pl.images.views import ROOM_TO_CROP, View
from lira_pl.sources.folder import split_folders, unwrapped
from lira_pl.sources.items import Items, NoLabelsError
from lira_pl.sources.manifest import is_manifest
from lira_pl.sources.names import class_key
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.reading import locate
from lira_pl.sources.sampling import subset_rows
from lira_pl.sources.splitting import grouped, with_test_split
from lira_pl.sources.walking import Walker
from lira_pl.threads import cores_for_each, map_on_cores

Cropper = Callable[[Picture], Sequence[Image.Image]]

SEED_STRIDE = 1_000_003  # A prime, so that the steps of runs with different seeds seldom share one.
_MOST_LOADERS = 8  # Processes that decode images for one GPU.


def plain_view(preprocessing: Preprocessing, picture: Picture) -> list[Image.Image]:
    """Supervised training sees an image as the frozen encoder does."""
    size, native = preprocessing.size, preprocessing.resize_and_crop
    return [View().pixels(picture, picture.open(), size, native)]


def random_views(crops: MultiCrop, side: int, picture: Picture) -> list[Image.Image]:
    """Under rules that keep the whole image, the crops reach the ends of a wide one too."""
    size = (ROOM_TO_CROP * side,) * 2
    return crops(View().pixels(picture, picture.open(), size, native=lambda image: image))


def read_training_images(data: str, reader: SourceReader, needs_labels: bool) -> Items:
    """A set with no splits is cut as `eval` cuts it, so that its test images stay unseen."""
    try:
        items = reader.read_images(data)
    except NoLabelsError:
        if needs_labels or not (folder := locate(data, reader.root)) or is_manifest(folder):
            raise
        return _without_labels(folder, reader)
    items = items if items.curated else grouped(with_test_split(items), reader.cache)
    return items.splits["train"]


def _without_labels(folder: Path, reader: SourceReader) -> Items:
    """The images of its training split, or else all, as one class."""
    walker = Walker(folder, reader)
    splits = split_folders(unwrapped(walker.tree(walker.root)))
    pile = reader.read_pile([one.path for split, one in splits if split == "train"] or [folder])
    return replace(pile, labels=np.zeros(len(pile), int), class_names=[""], name=folder.name)


def merge_training_images(sets: Sequence[Items], limit: int | None, skip_unreadable: bool) -> Items:
    """Classes of the same name are one class."""
    pictures = [picture for items in sets for picture in items.pictures]
    names = [class_key(items.class_names[label]) for items in sets for label in items.labels]
    paths, labels = [one.name for one in pictures], np.unique(names, return_inverse=True)[1]
    merged = Items(paths, labels, pictures).take(subset_rows(len(pictures), limit))
    # A bad image is better found now than hours into the training.
    checked = map_on_cores(_fault, merged.pictures, _MOST_LOADERS)
    faults = list(tqdm(checked, "Checking images", len(merged), delay=1, mininterval=1))
    named = zip(merged.paths, faults, strict=True)
    report_unreadable({path: fault for path, fault in named if fault}, skip_unreadable)
    return merged.take(np.flatnonzero([not fault for fault in faults]))


def _fault(picture: Picture) -> str | None:
    try:
        picture.open()
    except UnreadableImageError as error:
        return str(error)
    return None


@dataclass
class _Stream(Dataset):
    """All the epochs, end to end. An item depends on nothing but its position."""

    pictures: Sequence[Picture]
    labels: np.ndarray
    order: np.ndarray
    crops: Cropper
    seed: int

    def __getitem__(self, position: int) -> tuple[list[Tensor], int]:
        row = self.order[position]
        with torch.random.fork_rng([]):  # torchvision's transforms draw from the global generator.
            torch.default_generator.manual_seed(self.seed * SEED_STRIDE + position)
            crops = self.crops(self.pictures[row])
        return [torch.from_numpy(np.array(crop)) for crop in crops], self.labels[row]


@dataclass
class _Remaining(Sampler):
    """Lightning restores its count of batches, so the length stays that of the whole run."""

    positions: range
    start: int

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[int]:
        return (position for position in self.positions if position >= self.start)


class EncoderTrainingData(LightningDataModule):
    def __init__(
        self,
        images: Items,
        crops: Cropper,
        epochs: int,
        batch_size: int,
        micro_batch: int,
        seed: int,
    ):
        super().__init__()
        count, generator = len(images), np.random.RandomState(seed)
        whole_batches = count - count % batch_size
        order = np.concatenate(
            [generator.permutation(count)[:whole_batches] for _ in range(epochs)]
        )
        self.stream = _Stream(images.pictures, images.labels, order, crops, seed)
        self.batch_size, self.micro_batch = batch_size, micro_batch
        self.steps, self.steps_done = len(order) // batch_size, 0

    def train_dataloader(self) -> DataLoader:
        assert self.trainer is not None
        positions = range(self.trainer.global_rank, len(self.stream.order), self.trainer.world_size)
        device = self.trainer.strategy.root_device.type
        spare_cores = cores_for_each(self.trainer.num_devices) - 1
        return DataLoader(
            self.stream,
            self.micro_batch,
            sampler=_Remaining(positions, self.steps_done * self.batch_size),
            num_workers=0 if device == "cpu" else max(0, min(_MOST_LOADERS, spare_cores)),
            pin_memory=device == "cuda",
        )

    def state_dict(self) -> dict[str, Any]:
        return {"steps_done": self.trainer.global_step if self.trainer else 0}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.steps_done = state_dict["steps_done"]
