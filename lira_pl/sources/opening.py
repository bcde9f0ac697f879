"""From what `--data` names to a source of features."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

import torch

from lira_pl.configs import shipped
from lira_pl.encoders.backbone import display_name
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.encoders.prompts import DEFAULT_TEMPLATES
from lira_pl.errors import LiraError
from lira_pl.hardware import choose_device
from lira_pl.images.rules import PUBLISHED, PixelRules
from lira_pl.images.survey import settled_rules
from lira_pl.settings.common import DEFAULT_BACKBONE, Precision
from lira_pl.settings.experiments import Subsets
from lira_pl.sources import manifest
from lira_pl.sources.bank import Bank
from lira_pl.sources.bank_file import is_bank
from lira_pl.sources.class_text import class_sentences
from lira_pl.sources.description import BENCHMARKS
from lira_pl.sources.digits import read_digits
from lira_pl.sources.encoded_images import EncodedImages
from lira_pl.sources.folder import read_folder
from lira_pl.sources.image_set import SPLITS, ImageSet
from lira_pl.sources.manifest_columns import Columns
from lira_pl.sources.origin import FeatureOrigin
from lira_pl.sources.source import EvaluationProtocol, Limits, Source
from lira_pl.storage.cache import default_cache

_VALIDATION_ORDER = ("val", "test", "train")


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


class SourceReader(Subsets):
    """Opens datasets in one way, with one encoder between them. Its fields are `eval`'s flags."""

    precision: Precision | Literal["auto"] = "float32"  # type: ignore[assignment]
    accelerator: str = "auto"  # type: ignore[assignment]  # A kind, or one device such as cuda:1.
    centre_crop: bool = False  # Make view 0 of a support image the plain one in any protocol.
    default_backbone: str = DEFAULT_BACKBONE
    fixed_rules: PixelRules | None = None  # In place of those that the images would be given.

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

    @property
    def columns(self) -> Columns:
        return Columns(self.path_column, self.label_column, self.split_column, self.group_column)

    @cached_property
    def loaded_adapter(self) -> EncoderAdapter | None:
        return EncoderAdapter.load(self.encoder_adapter) if self.encoder_adapter else None

    @cached_property
    def extractor(self) -> FeatureExtractor:
        adapter = self.loaded_adapter
        otherwise = adapter.locate_backbone(self.cache) if adapter else self.default_backbone
        backbone = self.backbone or otherwise
        return FeatureExtractor(backbone, self.cache, self.device, self.precision, adapter)

    @property
    def loaded_extractor(self) -> FeatureExtractor | None:
        """The extractor, if anything has needed it yet."""
        return vars(self).get("extractor")

    def origin(self, rules: PixelRules) -> FeatureOrigin:
        """`auto` stays `auto`, so that another machine may choose its own precision."""
        return replace(FeatureOrigin.of(self.extractor, rules), precision=self.precision)

    def pixel_rules(self, published: bool) -> PixelRules:
        """Benchmarks and published protocols keep their crop, unless `framing` says otherwise."""
        framing = self.framing or ("native" if published or self.protocol else PixelRules.framing)
        pillow_only = published and not (self.value_range or self.bands)
        return PixelRules(framing, self.value_range, self.bands, pillow_only)

    def class_sentences(
        self,
        names: Sequence[str],
        templates: Sequence[str] = DEFAULT_TEMPLATES,
        has_images: bool = True,
    ) -> list[list[str]]:
        underscores = self.evaluation_protocol.underscores
        templates = self.template or templates
        return class_sentences(
            self.extractor, names, templates, self.descriptions, underscores, has_images
        )

    def like(self, origin: FeatureOrigin) -> "SourceReader":
        """A reader of further images, which reads and encodes them as those of `origin` were."""
        further = SourceReader.of(
            self,
            backbone=self.backbone or origin.locate(self.cache),
            precision=origin.precision,
            fixed_rules=origin.pixels,
            views=0,
            template=None,
            descriptions=None,
        )
        if self.loaded_extractor:
            vars(further)["extractor"] = self.extractor
        return further

    def read_images(self, data: str, splits: Collection[str] = SPLITS) -> ImageSet:
        """The labelled images, with the pixel rules that their training split calls for."""
        return self._with_rules(self._list_images(data, splits), is_digits=data == "digits")

    def _with_rules(self, images: ImageSet, is_digits: bool = False) -> ImageSet:
        if not images.splits["train"].pictures:
            raise LiraError(f"{images.name} has no training images. Add some.")
        asked = self.pixel_rules(published=images.curated or is_digits)
        rules = self.fixed_rules or settled_rules(images.splits["train"].pictures, asked)
        return images if rules == PUBLISHED else images.with_rules(rules)

    def _list_images(self, data: str, splits: Collection[str]) -> ImageSet:
        path = locate(data, self.root)
        if data == "digits":
            return read_digits()
        if path is None or path.suffix.lower() in (".yaml", ".yml"):
            from lira_pl.sources.benchmark import read_benchmark  # Its layouts need pandas.

            return read_benchmark(path or BENCHMARKS[data], self.root, self.download)
        if path.is_dir():
            return read_folder(path, splits, self.columns)
        if manifest.is_manifest(path):
            return manifest.read_manifest(path, splits, self.columns)
        raise LiraError(
            f"--data {data} is not a set of images. Give a folder, a manifest, a dataset's "
            ".yaml file or, where features are enough, an .npz bank."
        )

    def open(self, data: str, splits: Collection[str] | None = None) -> Source:
        """Just these `splits`, or all, with a test split made by seed if there is none."""
        path = locate(data := str(data), self.root)
        if path and is_bank(path):
            return self._open_bank(path)
        images = self.read_images(data, splits or SPLITS)
        return self._encoded(images if splits else images.with_test_split())

    def open_validation(self, data: str) -> tuple[Source, str]:
        """A source, and the split of it to validate on: its val, or its test, or all of it."""
        path = locate(data, self.root)
        if path and manifest.is_manifest(path):  # It need have no training rows.
            images = manifest.read_first_split(path, _VALIDATION_ORDER, self.columns)
            return self._encoded(self._with_rules(images)), "train"
        source = self.open(data, SPLITS)
        return source, next(split for split in _VALIDATION_ORDER if split in source.labels)

    def _encoded(self, images: ImageSet) -> EncodedImages:
        cache = (self.cache or default_cache()).resolve()
        if images.folder and cache.is_relative_to(images.folder.resolve()):
            raise LiraError(
                f"The cache {cache} is inside the dataset. Give --cache another folder."
            )
        extra = images.clap_templates if self.protocol == "clap" else ()
        templates = self.template or [*images.templates, *extra]
        return EncodedImages(
            images.grouped(self.cache),
            self.extractor,
            self.origin(images.splits["train"].pictures[0].rules),
            templates,
            partial(self.class_sentences, images.class_names, templates),
            self.evaluation_protocol,
            self.limits,
        )

    def _open_bank(self, path: Path) -> Bank:
        for flag in ("template", "descriptions", "framing", "value_range", "bands"):
            if getattr(self, flag) and not self.fixed_rules:
                raise LiraError(
                    f"--{flag.replace('_', '-')} cannot change the features stored in {path}. "
                    "Leave it out."
                )
        all_views = self.views is None and self.protocol is None and not self.crop_area
        bank = Bank(path, self.evaluation_protocol, all_views, self.limits)
        if not self.fixed_rules:  # Otherwise the caller compares the origins, by their weights.
            self._require_as_asked(path, bank)
        return bank

    def _require_as_asked(self, path: Path, bank: Bank) -> None:
        asked = self.backbone and display_name(self.backbone)
        if asked and bank.origin.backbone and asked != bank.backbone:
            raise LiraError(
                f"{path} holds features of {bank.backbone}, not of {asked}. Leave out --backbone."
            )
        if self.precision not in ("auto", "float32", bank.origin.precision):
            raise LiraError(
                f"{path} was encoded in {bank.origin.precision}. Leave out --precision."
            )
        if self.loaded_adapter and bank.encoder_adapter != self.loaded_adapter.fingerprint:
            raise LiraError(
                f"{path} was not embedded with {self.encoder_adapter}. Run `lira embed` with it, "
                "or leave out --encoder-adapter."
            )
