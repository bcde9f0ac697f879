"""From what `--data` names to a source of features."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import torch

from lira_pl.configs import shipped
from lira_pl.datamodules import manifest
from lira_pl.datamodules.bank import Bank
from lira_pl.datamodules.description import BENCHMARKS
from lira_pl.datamodules.digits import read_digits
from lira_pl.datamodules.encoded_images import EncodedImages
from lira_pl.datamodules.folder import read_folder
from lira_pl.datamodules.image_set import ImageSet
from lira_pl.datamodules.source import Limits, Protocol, Source
from lira_pl.encoders.backbone import display_name
from lira_pl.encoders.cache import default_cache
from lira_pl.encoders.encoder import Encoder, choose_device, named_encoders
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.errors import LiraError
from lira_pl.settings import DEFAULT_BACKBONE, Encoding, Images, Subsets


def locate(data: str, root: Path) -> Path | None:
    """The file or folder that a --data value names, or None for a dataset known by name."""
    if data == "digits" or data in BENCHMARKS:
        return None
    for path in (Path(data).expanduser(), root / data):
        if path.exists():
            return path
    raise LiraError(
        f"--data {data} is not a file or a folder, here or under --root {root}. "
        f"The datasets known by name are digits, {', '.join(BENCHMARKS)}."
    )


def read_images(data: str, settings: Images) -> ImageSet:
    path = locate(data, settings.root)
    if data == "digits":
        return read_digits()
    if path is None or path.suffix.lower() in (".yaml", ".yml"):
        from lira_pl.datamodules.benchmark import read_benchmark  # Its layouts need pandas.

        return read_benchmark(path or BENCHMARKS[data], settings.root, settings.download)
    if path.is_dir():
        return read_folder(path)
    if path.suffix.lower() in manifest.SUFFIXES:
        return manifest.read_manifest(path)
    raise LiraError(
        f"--data {data} is not a set of images. Give a folder, a .csv manifest, a dataset's .yaml "
        "file or, where features are enough, an .npz bank."
    )


def is_bank(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".npz" and path.is_file()


class Opener:
    """Opens datasets with one set of settings, and one encoder between them."""

    def __init__(self, settings: Encoding, device: torch.device | None = None):
        self.settings = settings
        self.device = device or choose_device(settings.accelerator)
        flags = settings.model_dump(include={"views", "crop_area"}, exclude_none=True)
        self.protocol = Protocol(**shipped("protocols")[settings.protocol or "default"] | flags)
        self.limits = Limits()
        if isinstance(settings, Subsets):
            self.limits = Limits(settings.max_per_class, settings.max_val, settings.max_test)

    @cached_property
    def encoders(self) -> dict[str, Encoder]:
        settings = self.settings
        adapter = (
            EncoderAdapter.load(settings.encoder_adapter) if settings.encoder_adapter else None
        )
        backbone = settings.backbone or (adapter.design.backbone if adapter else DEFAULT_BACKBONE)
        return named_encoders(backbone, settings.cache, self.device, settings.precision, adapter)

    def open_all(self, names: Sequence[str]) -> Iterator[Source]:
        """Every dataset is found before the first is encoded, so a mistake shows at once."""
        found = [self._find(data) for data in names]
        while found:
            yield self._as_source(found.pop(0), with_test=True)

    def open(self, data: str, with_test: bool = True) -> Source:
        """`with_test` makes a test split by seed where the data has none."""
        return self._as_source(self._find(data), with_test)

    def _find(self, data: str) -> Path | ImageSet:
        path = locate(data, self.settings.root)
        return path if path and is_bank(path) else read_images(data, self.settings)

    def _as_source(self, found: Path | ImageSet, with_test: bool) -> Source:
        if isinstance(found, Path):
            return self.open_bank(found)
        cache = (self.settings.cache or default_cache()).resolve()
        if found.folder and cache.is_relative_to(found.folder.resolve()):
            raise LiraError(
                f"The cache {cache} is inside the dataset. Give --cache another folder."
            )
        images = (found.with_test_split() if with_test else found).without_copies()
        extra = images.clap_templates if self.settings.protocol == "clap" else ()
        templates = self.settings.template or [*images.templates, *extra]
        return EncodedImages(images, self.encoders, templates, self.protocol, self.limits)

    def open_bank(self, path: Path) -> Bank:
        settings = self.settings
        if settings.template:
            raise LiraError(f"--template cannot change the prompts stored in {path}. Leave it out.")
        all_views = settings.views is None and settings.protocol is None and not settings.crop_area
        bank = Bank(path, self.protocol, all_views, self.limits)
        asked = settings.backbone and display_name(settings.backbone)
        if asked and bank.backbone_name and asked != bank.backbone:
            raise LiraError(
                f"{path} holds features of {bank.backbone}, not of {asked}. Leave out --backbone."
            )
        if settings.encoder_adapter:
            wanted = EncoderAdapter.load(settings.encoder_adapter).fingerprint
            if bank.encoder_adapter != wanted:
                raise LiraError(
                    f"{path} was not embedded with {settings.encoder_adapter}. Run `lira embed` "
                    "with it, or leave out --encoder-adapter."
                )
        return bank
