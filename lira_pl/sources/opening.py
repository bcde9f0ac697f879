"""From what `--data` names to a source of features."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Literal

import torch
from pydantic import ConfigDict, PositiveInt
from pydantic.dataclasses import dataclass

from lira_pl.configs import shipped
from lira_pl.encoders.backbone import display_name
from lira_pl.encoders.cache import default_cache
from lira_pl.encoders.encoder import Encoder, named_encoders
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.errors import LiraError
from lira_pl.hardware import choose_device
from lira_pl.images.rules import Framing
from lira_pl.settings.common import (
    DEFAULT_BACKBONE,
    Area,
    BandNumbers,
    Location,
    Precision,
    Several,
    ValueRange,
    Views,
)
from lira_pl.sources import manifest
from lira_pl.sources.bank import Bank, is_bank
from lira_pl.sources.description import BENCHMARKS
from lira_pl.sources.digits import read_digits
from lira_pl.sources.encoded_images import EncodedImages
from lira_pl.sources.folder import read_folder
from lira_pl.sources.image_set import SPLITS, ImageSet
from lira_pl.sources.source import EvaluationProtocol, Limits, Source


def locate(data: str, root: Path) -> Path | None:
    """The file or folder that a --data value names, or None for a dataset known by name."""
    if data == "digits" and any(Path(data).glob("*/*")) and not Path(data, "episodes").exists():
        raise LiraError(
            "digits is both a folder here and the built-in dataset. Write ./digits for the "
            "folder, or run from somewhere else."
        )
    if data == "digits" or data in BENCHMARKS:
        return None
    for path in (Path(data).expanduser(), root / data):
        if path.exists():
            return path
    raise LiraError(
        f"--data {data} is not a file or a folder, here or under --root {root}. "
        f"The datasets known by name are digits, {', '.join(BENCHMARKS)}."
    )


@dataclass(
    frozen=True, kw_only=True, config=ConfigDict(extra="forbid", arbitrary_types_allowed=True)
)
class SourceReader:
    """Opens datasets in one way, with one encoder between them. Each field is a flag of `eval`."""

    root: Location = Path("data")
    download: bool = False
    backbone: str | None = None
    cache: Location | None = None
    precision: Precision = "float32"
    accelerator: str = "auto"  # A kind of device, or one device such as cuda:1.
    encoder_adapter: Location | None = None
    template: Several[str] | None = None
    protocol: Literal["clap", "tip"] | None = None
    views: Views | None = None
    crop_area: Area | None = None
    max_per_class: PositiveInt | None = None
    max_val: PositiveInt | None = None
    max_test: PositiveInt | None = None
    descriptions: Location | None = None
    framing: Framing | None = None
    value_range: ValueRange | None = None
    bands: BandNumbers | None = None
    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    centre_crop: bool = False  # Make view 0 of a support image the plain one in any protocol.

    @cached_property
    def device(self) -> torch.device:
        return choose_device(self.accelerator)

    @cached_property
    def evaluation_protocol(self) -> EvaluationProtocol:
        flags = {"views": self.views, "crop_area": self.crop_area}
        flags |= {"centre_crop": self.centre_crop or None}
        changes = {name: value for name, value in flags.items() if value is not None}
        return EvaluationProtocol(**shipped("protocols")[self.protocol or "default"] | changes)

    @property
    def limits(self) -> Limits:
        return Limits(self.max_per_class, self.max_val, self.max_test)

    @cached_property
    def encoders(self) -> dict[str, Encoder]:
        adapter = EncoderAdapter.load(self.encoder_adapter) if self.encoder_adapter else None
        backbone = self.backbone or (adapter.design.backbone if adapter else DEFAULT_BACKBONE)
        return named_encoders(backbone, self.cache, self.device, self.precision, adapter)

    def read_images(self, data: str, splits: Collection[str] = SPLITS) -> ImageSet:
        path = locate(data, self.root)
        if data == "digits":
            return read_digits()
        if path is None or path.suffix.lower() in (".yaml", ".yml"):
            from lira_pl.sources.benchmark import read_benchmark  # Its layouts need pandas.

            return read_benchmark(path or BENCHMARKS[data], self.root, self.download)
        if path.is_dir():
            return read_folder(path, splits)
        if manifest.is_manifest(path):
            return manifest.read_manifest(path, splits)
        raise LiraError(
            f"--data {data} is not a set of images. Give a folder, a .csv manifest, a dataset's "
            ".yaml file or, where features are enough, an .npz bank."
        )

    def open(self, data: str, splits: Collection[str] | None = None) -> Source:
        """Just these `splits`, or all, with a test split made by seed if there is none."""
        path = locate(data, self.root)
        if path and is_bank(path):
            return self._open_bank(path)
        images = self.read_images(data, splits or SPLITS)
        return self._encoded(images if splits else images.with_test_split())

    def _encoded(self, images: ImageSet) -> EncodedImages:
        cache = (self.cache or default_cache()).resolve()
        if images.folder and cache.is_relative_to(images.folder.resolve()):
            raise LiraError(
                f"The cache {cache} is inside the dataset. Give --cache another folder."
            )
        extra = images.clap_templates if self.protocol == "clap" else ()
        templates = self.template or [*images.templates, *extra]
        return EncodedImages(
            images.without_copies(), self.encoders, templates, self.evaluation_protocol, self.limits
        )

    def _open_bank(self, path: Path) -> Bank:
        if self.template:
            raise LiraError(f"--template cannot change the prompts stored in {path}. Leave it out.")
        all_views = self.views is None and self.protocol is None and not self.crop_area
        bank = Bank(path, self.evaluation_protocol, all_views, self.limits)
        asked = self.backbone and display_name(self.backbone)
        if asked and bank.origin.backbone and asked != bank.backbone:
            raise LiraError(
                f"{path} holds features of {bank.backbone}, not of {asked}. Leave out --backbone."
            )
        if self.precision not in ("float32", bank.origin.precision):
            raise LiraError(
                f"{path} was encoded in {bank.origin.precision}. Leave out --precision."
            )
        if self.encoder_adapter:
            wanted = EncoderAdapter.load(self.encoder_adapter).fingerprint
            if bank.encoder_adapter != wanted:
                raise LiraError(
                    f"{path} was not embedded with {self.encoder_adapter}. Run `lira embed` "
                    "with it, or leave out --encoder-adapter."
                )
        return bank
