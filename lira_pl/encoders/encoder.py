"""The frozen encoder as everything else sees it: features, each computed only once."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from lira_pl.encoders.backbone import Backbone
from lira_pl.encoders.cache import FeatureCache, default_cache
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.errors import LiraError
from lira_pl.hardware import choose_device
from lira_pl.images.picture import DECODING_VERSION, Picture, UnreadableImageError
from lira_pl.images.views import CENTRE, View
from lira_pl.settings.common import Precision
from lira_pl.storage.hashing import fingerprint

if TYPE_CHECKING:
    from lira_pl.encoders.towers import Request, Towers


_SHARD_SIZE = 256  # A killed run loses at most this many features.
_MOST_REMEMBERED = 20_000  # Features that are not kept on disk: 80 MB of RN50's.

Results = Iterable[tuple[str, np.ndarray | UnreadableImageError]]  # By key.


@dataclass(frozen=True)
class Encoded:
    """The features of the pictures that could be read, and the reasons for the others."""

    features: Tensor  # pictures × views × D; an unreadable picture's rows are NaN.
    unreadable: dict[int, str]


class Encoder:
    """Image and text features of one backbone. The model is loaded only for a cache miss."""

    def __init__(
        self,
        backbone: str,
        cache: Path | None = None,
        device: torch.device | None = None,
        precision: Precision = "float32",
        adapter: EncoderAdapter | None = None,
    ):
        self.cache_folder = cache or default_cache()
        self.backbone = Backbone.find(backbone, self.cache_folder)
        self.device, self.precision = device or choose_device(), precision
        self.adapter = adapter
        self._remembered: dict[str, np.ndarray] = {}
        if adapter:
            adapter.require_backbone(self.backbone)

    @property
    def identity(self) -> dict[str, object]:
        """Everything that changes an image's feature, apart from the image and the view."""
        weights = self.backbone.fingerprint
        identity = {"weights": weights, "precision": self.precision, "decoding": DECODING_VERSION}
        return identity | ({"adapter": self.adapter.fingerprint} if self.adapter else {})

    @cached_property
    def towers(self) -> "Towers":
        from lira_pl.encoders.towers import Towers

        return Towers(self.backbone, self.device, self.precision, self.adapter)

    @cached_property
    def logit_scale(self) -> float:
        if not (stored := dict(self._text_cache.read(["logit scale"]))):
            stored = {"logit scale": np.array([self.towers.logit_scale])}
            self._text_cache.write(stored)
        return float(stored["logit scale"][0])

    def text(self, prompts: Sequence[Sequence[str]]) -> Tensor:
        """classes × templates prompts to classes × templates × D features."""
        keys = {prompt: fingerprint(prompt) for row in prompts for prompt in row}
        found = dict(self._text_cache.read(keys.values()))
        if missing := [prompt for prompt, key in keys.items() if key not in found]:
            encoded = _progress(self.towers.encode_prompts(missing), len(missing), "prompts")
            new = {keys[prompt]: feature for prompt, feature in encoded}
            self._text_cache.write(new)
            found |= new
        return torch.from_numpy(np.array([[found[keys[p]] for p in row] for row in prompts]))

    def images(
        self, pictures: Sequence[Picture], views: Sequence[View] = CENTRE, keep: bool = True
    ) -> Encoded:
        """Without `keep`, new features stay in memory, unpadded, and no progress shows."""
        unreadable: dict[int, str] = {}
        places: dict[str, list[tuple[int, int]]] = defaultdict(list)  # Copies share a key.
        for row, picture in enumerate(pictures):
            try:
                for column, view in enumerate(views):
                    places[view.key(picture.digest)].append((row, column))
            except UnreadableImageError as error:
                unreadable[row] = str(error)

        features = np.empty((len(pictures), len(views), 0), np.float32)

        def place(key: str, found: np.ndarray | UnreadableImageError) -> None:
            nonlocal features
            for row, column in places.pop(key):
                if isinstance(found, UnreadableImageError):
                    unreadable[row] = str(found)
                    continue
                if not features.size:
                    features = np.full((*features.shape[:2], len(found)), np.nan, np.float32)
                features[row, column] = found

        if not keep:
            for key in places.keys() & self._remembered.keys():
                place(key, self._remembered[key])
        for key, feature in self._image_cache.read(list(places)):
            place(key, feature)
        missing = defaultdict(list)
        for (row, column), *_copies in places.values():
            missing[pictures[row]].append(views[column])
        if missing:
            results = self._encode(missing.items(), pad=keep)
            if keep:
                results = _progress(self._saving(results), len(places), "images")
            else:
                results = self._remembering(results)
            for key, result in results:
                place(key, result)
        return Encoded(torch.from_numpy(features), dict(sorted(unreadable.items())))

    def _encode(self, requests: Iterable["Request"], pad: bool) -> Results:
        for picture, views, answer in self.towers.encode_images(requests, pad):
            keys = [view.key(picture.digest) for view in views]
            if isinstance(answer, UnreadableImageError):
                yield from ((key, answer) for key in keys)
                continue
            if not np.isfinite(answer).all():
                raise LiraError(
                    f"The feature of {picture.name} is not finite at {self.precision}. "
                    "Use --precision float32, or check the backbone's weights."
                )
            yield from zip(keys, answer, strict=True)

    def _saving(self, results: Results) -> Results:
        unsaved: dict[str, np.ndarray] = {}
        for key, result in results:
            if not isinstance(result, UnreadableImageError):
                unsaved[key] = result
            if len(unsaved) >= _SHARD_SIZE:
                self._image_cache.write(unsaved)
                unsaved = {}
            yield key, result
        self._image_cache.write(unsaved)

    def _remembering(self, results: Results) -> Results:
        for key, result in results:
            if not isinstance(result, UnreadableImageError):
                if len(self._remembered) >= _MOST_REMEMBERED:
                    self._remembered.clear()
                self._remembered[key] = result
            yield key, result

    @cached_property
    def _image_cache(self) -> FeatureCache:
        return FeatureCache(self.cache_folder / "images" / fingerprint(self.identity))

    @cached_property
    def _text_cache(self) -> FeatureCache:
        return FeatureCache(self.cache_folder / "text" / self.backbone.fingerprint)


def named_encoders(
    backbone: str,
    cache: Path | None,
    device: torch.device,
    precision: Precision,
    adapter: EncoderAdapter | None,
) -> dict[str, Encoder]:
    """One encoder for each set of image features."""
    adapters = {"original": None} | ({"adapted": adapter} if adapter else {})
    return {name: Encoder(backbone, cache, device, precision, a) for name, a in adapters.items()}


def encode_sets(
    encoders: Mapping[str, Encoder],
    pictures: Sequence[Picture],
    views: Sequence[View] = CENTRE,
    keep: bool = True,
) -> tuple[Mapping[str, Tensor], dict[int, str]]:
    """Each set's features of the pictures that can be read, and the reasons for the others."""
    encoded = {name: encoder.images(pictures, views, keep) for name, encoder in encoders.items()}
    unreadable = {row: why for one in encoded.values() for row, why in one.unreadable.items()}
    rows = [row for row in range(len(pictures)) if row not in unreadable] if unreadable else ...
    return {name: one.features[rows] for name, one in encoded.items()}, unreadable


def _progress(items: Iterable, total: int, unit: str) -> Iterable:
    return tqdm(items, f"Encoding {unit}", total, unit=f" {unit}", delay=1, mininterval=1)
