"""A frozen backbone as everything else sees it: named sets of features, each computed only once."""

import time
import weakref
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from lira_pl.encoders.backbone import Backbone
from lira_pl.encoders.batches import Crops
from lira_pl.encoders.checkpoint import Checkpoint
from lira_pl.encoders.cost import CheapEncoder, operations
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.encoders.image_encoders import ImageTower, PixelEncoder
from lira_pl.encoders.image_features import ImageFeatures, Progress, Stream, feature_identity
from lira_pl.encoders.names import POOLED, display_name
from lira_pl.encoders.text_encoders import CachedText
from lira_pl.encoders.tokenizing import is_readable
from lira_pl.errors import LiraError, listed
from lira_pl.hardware import choose_device, has_native_bfloat16
from lira_pl.images.picture import Picture
from lira_pl.images.views import CENTRE, View
from lira_pl.settings.common import Precision
from lira_pl.storage.cache import default_cache
from lira_pl.storage.cache_limit import size_limit, trim

ORIGINAL, ADAPTED = "original", "adapted"

_NEUTRAL_LOGIT_SCALE = 100.0  # CLIP's, for a backbone with no text tower.
_CLOCK_TICK = 0.01  # Seconds by which a file's time may lag behind the clock.


@dataclass(frozen=True)
class FeatureSet:
    width: int
    fingerprint: str  # Of the weights and the layer, wherever those weights are.


class FeatureExtractor:
    """Image and text features of a backbone. A model is loaded only for what is not cached.

    `precision` is that of the image towers' matrix products. `auto` is bfloat16 if all of them are
    vision transformers and the device has it natively, and otherwise float32.
    """

    def __init__(
        self,
        backbone: str,
        cache: Path | None = None,
        device: torch.device | None = None,
        precision: Precision | Literal["auto"] = "float32",
        adapter: EncoderAdapter | None = None,
    ):
        self.cache_folder = Path(cache or default_cache()).absolute()
        self.device = choose_device(str(device or "auto"))
        self.adapter, self._precision = adapter, precision
        self.backbone = Backbone.find(backbone, self.cache_folder)
        self._first = self.backbone.checkpoints[0]
        if adapter:
            adapter.require_backbone(self._first)
        self._text = CachedText(self._first, self.cache_folder, self.device)
        self._trim = partial(trim, self.cache_folder, size_limit(), time.time() - _CLOCK_TICK)
        self._trimming: weakref.finalize | None = None

    @property
    def name(self) -> str:
        """What a stored file may record. `locate_backbone` finds the backbone again from it."""
        return display_name(self.backbone.name)

    @property
    def fingerprint(self) -> str:
        return self.backbone.fingerprint

    @property
    def fingerprints(self) -> list[str]:
        """Every fingerprint by which any release knows these weights, with `fingerprint` first."""
        known = (checkpoint.fingerprints for checkpoint in self.backbone.checkpoints)
        return ["+".join(parts) for parts in product(*known)]

    @property
    def files(self) -> list[Path]:
        return self.backbone.files

    @cached_property
    def precision(self) -> Precision:
        if self._precision != "auto":
            return self._precision
        is_safe = all(tower.is_tuned_transformer for tower in self._towers)
        return "bfloat16" if is_safe and has_native_bfloat16(self.device) else "float32"

    @property
    def identity(self) -> dict[str, object]:
        """All that changes an image's features, apart from the image and an encoder adapter."""
        weights = "+".join(one.own_fingerprint for one in self.backbone.checkpoints)
        return feature_identity(weights, self.precision)

    @cached_property
    def sets(self) -> dict[str, FeatureSet]:
        """The image features by name. `original` is the set that is aligned with the text."""
        return {
            name: FeatureSet(stream.widths[name], stream.fingerprint + ending)
            for stream in self._streams
            for ending, name in stream.names.items()
        }

    @cached_property
    def cheapest(self) -> CheapEncoder | None:
        """None if the backbone has only one encoder."""
        if len(self._towers) < 2:
            return None
        costs = [operations(stream.tower, self.cache_folder) for stream in self._streams]
        return CheapEncoder(
            [*self._streams[costs.index(min(costs))].widths], min(costs) / sum(costs)
        )

    @property
    def has_text(self) -> bool:
        return self._first.text_config is not None

    @property
    def logit_scale(self) -> float:
        return self._text.logit_scale if self.has_text else _NEUTRAL_LOGIT_SCALE

    def unreadable_names(self, class_names: Sequence[str]) -> list[str]:
        """The names that an English-only text tower cannot read, because of their script."""
        return [name for name in class_names if not is_readable(name, self._first)]

    def text(self, prompts: Sequence[Sequence[str]]) -> Tensor:
        """classes × templates prompts to classes × templates × D features, always in float32.

        With no text tower, all prompts get one and the same feature, which favours no class.
        """
        if self.has_text:
            return self._text.features(prompts)
        width = self.sets[ORIGINAL].width
        return torch.full((len(prompts), len(prompts[0]), width), width**-0.5)

    def images(
        self,
        pictures: Sequence[Picture],
        views: Sequence[View] = CENTRE,
        keep: bool = True,
        sets: Collection[str] | None = None,
        progress: Progress | None = None,
        crops: Crops | None = None,
    ) -> tuple[dict[str, Tensor], dict[int, str]]:
        """Each set's readable pictures × views × D features, and the reason for each other row.

        Only the encoders that `sets` need are run. Without `keep`, new features stay in memory, no
        bar shows, and a few pictures take less time. `progress(done, total)` counts all the
        pictures, and replaces the bar. Calls that share `crops` decode a picture only once.
        """
        sets = self._known(sets)
        features = ImageFeatures(pictures, views, self._streams_of(sets), sets)
        if not features.is_complete:
            if keep and not self._trimming:  # Only at the end is it known what the run needed.
                self._trimming = weakref.finalize(self, self._trim)
            if keep:  # Its memory goes to the image towers, unless the images are only a few.
                self._text.unload()
            features.encode_missing(self.device, keep, progress, crops)
        elif progress:
            progress(len(pictures), len(pictures))
        return features.of_readable(), dict(sorted(features.unreadable.items()))

    def count_uncached(self, pictures: Sequence[Picture]) -> int:
        """About how many of them `images` would have to encode."""
        keys = [CENTRE[0].key(one.key) for one in pictures if one.digest_if_readable()]
        return max(stream.cache.count_missing(keys) for stream in self._streams)

    def plain_encoders(self, sets: Collection[str] | None = None) -> list[PixelEncoder]:
        """The image encoders in plain float32 torch on the CPU, which `torch.export` can trace."""
        streams = self._streams_of(self._known(sets))
        plain = {tower: tower.build() for tower in {stream.tower for stream in streams}}
        return [stream.wrap(plain[stream.tower]).eval() for stream in streams]

    def checkpoints(self, sets: Collection[str]) -> list[Checkpoint]:
        """The models that these feature sets come from."""
        towers = dict.fromkeys(stream.tower for stream in self._streams_of(sets))
        return [tower.checkpoint for tower in towers]

    def _streams_of(self, sets: Collection[str]) -> list[Stream]:
        return [stream for stream in self._streams if not stream.widths.keys().isdisjoint(sets)]

    def _known(self, sets: Collection[str] | None) -> Collection[str]:
        if unknown := [name for name in sets or () if name not in self.sets]:
            raise LiraError(
                f"The backbone {self.name} has no feature set {listed(unknown)}. "
                f"It has {listed(self.sets, 20)}."
            )
        return self.sets if sets is None else sets

    @cached_property
    def _towers(self) -> list[ImageTower]:
        checkpoints = self.backbone.checkpoints
        return [ImageTower(one, self.cache_folder, self.device) for one in checkpoints]

    @cached_property
    def _streams(self) -> list[Stream]:
        streams: list[Stream] = []
        labels = set()
        for number, tower in enumerate(self._towers, 1):
            label = tower.checkpoint.label if streams else ORIGINAL
            label = f"{label}_{number}" if label in labels else label
            labels.add(label)
            names = {ending: label + ending for ending in tower.widths}
            streams.append(Stream(tower, names, self.precision, self.cache_folder))
        if self.adapter:
            first, names = self._towers[0], {POOLED: ADAPTED}
            streams.append(Stream(first, names, self.precision, self.cache_folder, self.adapter))
        return streams
