"""From what `--data` names to a source of features."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field

from lira_pl.configs import shipped
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.encoders.names import display_name
from lira_pl.encoders.prompts import DEFAULT_TEMPLATES
from lira_pl.encoders.towers import Towers
from lira_pl.errors import LiraError
from lira_pl.hardware import choose_device
from lira_pl.images.rules import PUBLISHED, PixelRules
from lira_pl.images.survey import settled_rules
from lira_pl.settings.common import DEFAULT_BACKBONE, Precision
from lira_pl.settings.experiments import Subsets
from lira_pl.sources import splitting
from lira_pl.sources.bank import Bank
from lira_pl.sources.bank_file import is_bank
from lira_pl.sources.class_text import class_sentences
from lira_pl.sources.items import Items
from lira_pl.sources.listing import Input, is_pile, read_pile
from lira_pl.sources.names import SPLITS
from lira_pl.sources.objects import image_inputs, is_dataset, name_of
from lira_pl.sources.origin import FeatureOrigin
from lira_pl.sources.reading import locate, read_dataset, read_one_split, read_test_images
from lira_pl.sources.source import EvaluationProtocol, Source
from lira_pl.storage.cache import default_cache

_VALIDATION_ORDER = ("val", "test", "train")
_FIXED_IN_A_BANK = (
    "template",
    "descriptions",
    "framing",
    "value_range",
    "bands",
    "exclude",
    "layout",
)


def open_dataset(data: Any, *, ignore_labels: bool = False, **options: Any) -> Source:
    """Open anything that `FewShotDataModule` takes, as `lira embed` would.

    The keywords are that command's flags, such as `backbone`, `layout` and `views`. Images with
    no labels make one split, called test.
    """
    reader = SourceReader.checked({"centre_crop": True, **options})
    return reader.open_any(data, ignore_labels)


class SourceReader(Subsets):
    """Opens datasets in one way, with one encoder between them. Its fields are `eval`'s flags."""

    precision: Precision | Literal["auto"] = "float32"  # type: ignore[assignment]
    accelerator: str = "auto"  # type: ignore[assignment]  # A kind, or one device such as cuda:1.
    centre_crop: bool = False  # Make view 0 of a support image the plain one in any protocol.
    default_backbone: str = DEFAULT_BACKBONE
    fixed_rules: PixelRules | None = None  # In place of those that the images would be given.
    own_sentences: dict[str, list[str]] = Field(default_factory=dict)  # Of a starting classifier.

    @cached_property
    def device(self) -> torch.device:
        return choose_device(self.accelerator)

    @cached_property
    def evaluation_protocol(self) -> EvaluationProtocol:
        flags = {"views": self.views, "crop_area": self.crop_area}
        flags |= {"centre_crop": self.centre_crop or None}
        changes = {name: value for name, value in flags.items() if value is not None}
        return EvaluationProtocol(**shipped("protocols")[self.protocol or "default"] | changes)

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

    def towers(self, origin: FeatureOrigin) -> Towers | None:
        """Those that made features of this origin, if it names them."""
        extractor = self.loaded_extractor
        if extractor and extractor.fingerprint in origin.weights:
            return Towers(extractor.backbone.name, origin.weights, self.cache, extractor.precision)
        found = origin.locate(self.cache)
        return Towers(found, origin.weights, self.cache) if found else None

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

    def read_images(self, data: Any, splits: Collection[str] = SPLITS) -> Items:
        """The labelled images, with the pixel rules that their training split calls for."""
        return self._with_rules(read_dataset(data, self, splits), data)

    def read_pile(self, inputs: Sequence[Input]) -> Items:
        """Images that need no labels, with the pixel rules that all of them call for."""
        return self._with_rules(read_pile(inputs, self))

    def open(self, data: Any, splits: Collection[str] | None = None) -> Source:
        """Just these `splits`, or all, with a test split made by seed if there is none."""
        if is_bank(path := locate(data, self.root)):
            return self._open_bank(path)
        items = self.read_images(data, splits or SPLITS)
        items = items if splits else splitting.with_test_split(items)
        return self._source(splitting.grouped(items, self.cache))

    def open_any(self, data: Any, ignore_labels: bool) -> Source:
        """A dataset, or else a pile, whose images are all test images."""
        path, is_named = locate(data, self.root), isinstance(data, str | os.PathLike)
        if ignore_labels and is_named and (not path or is_bank(path)):
            raise LiraError("--ignore-labels takes a folder or a manifest as --data.")
        has_labels = not is_pile(path, self) if path else is_named or is_dataset(data)
        if has_labels and not ignore_labels:
            return self.open(data)
        pile = self.read_pile([path] if path else list(image_inputs(data)))
        name = path.stem if path else name_of(data)
        return self._source(replace(pile, split=np.full(len(pile), "test"), name=name))

    def open_validation(self, data: Any) -> tuple[Source, str]:
        """A source, and the split of it to validate on: its val, or its test, or all of it."""
        if is_bank(path := locate(data, self.root)):
            bank = self._open_bank(path)
            return bank, min(bank.splits, key=_VALIDATION_ORDER.index)
        items = self._with_rules(read_one_split(data, self, _VALIDATION_ORDER), data)
        return self._source(splitting.grouped(items, self.cache)), "train"

    def open_test(self, data: Any, origin: FeatureOrigin) -> Source:
        """All the test images of a further dataset, encoded as those of `origin` were."""
        reader = self.like(origin).model_copy(update={"max_test": None})
        if is_bank(path := locate(data, self.root)):
            return reader._open_bank(path)
        if not origin.backbone:
            raise LiraError("The bank names no backbone, so give --test-data as a bank too.")
        return reader._source(read_test_images(data, reader).with_rules(origin.pixels))

    def limited(self, items: Items) -> Items:
        return splitting.limited(items, self.max_per_class, self.max_val, self.max_test)

    def _with_rules(self, items: Items, data: Any = None) -> Items:
        if not (surveyed := items.splits["train"].pictures):
            raise LiraError(f"{items.name} has no training images. Add some.")
        asked = self.pixel_rules(items.curated or (isinstance(data, str) and data == "digits"))
        rules = self.fixed_rules or settled_rules(surveyed, asked)
        return items if rules == PUBLISHED else items.with_rules(rules)

    def _source(self, items: Items) -> Source:
        cache = (self.cache or default_cache()).resolve()
        if items.folder and cache.is_relative_to(items.folder.resolve()):
            raise LiraError(
                f"The cache {cache} is inside the dataset. Give --cache another folder."
            )
        extra = items.clap_templates if self.protocol == "clap" else ()
        items = replace(self.limited(items), templates=self.template or [*items.templates, *extra])
        return Source(items, self.origin(items.pictures[0].rules), self.extractor.name, self)

    def _open_bank(self, path: Path) -> Bank:
        for flag in _FIXED_IN_A_BANK:
            if getattr(self, flag) and not self.fixed_rules:
                raise LiraError(
                    f"--{flag.replace('_', '-')} cannot change the features stored in {path}. "
                    "Leave it out."
                )
        bank = Bank(path, self)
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
