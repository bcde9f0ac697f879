"""What made a set of features, and the check that two sets were made in the same way."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lira_pl.encoders.backbone import locate_backbone
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.encoders.names import canonical_name, display_name
from lira_pl.errors import LiraError
from lira_pl.images.rules import PUBLISHED, PixelRules

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FeatureOrigin:
    """Bare features, and the classifiers that are fitted on them, may know none of this."""

    backbone: str | None = None
    weights: tuple[str, ...] = ()  # Every fingerprint by which the backbone's weights are known.
    precision: Any = "float32"
    encoder_adapter: str | None = None  # The fingerprint of what made the set `adapted`.
    pixels: PixelRules = PUBLISHED

    @classmethod
    def of(cls, extractor: FeatureExtractor, pixels: PixelRules) -> "FeatureOrigin":
        adapter = extractor.adapter.fingerprint if extractor.adapter else None
        weights = tuple(extractor.fingerprints)
        return cls(extractor.name, weights, extractor.precision, adapter, pixels)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "FeatureOrigin":
        pixels = PixelRules.from_stored(stored["pixels"])
        return cls(**{**stored, "weights": tuple(stored["weights"]), "pixels": pixels})

    def locate(self, cache: Path | None) -> str | None:
        """A name that opens the backbone on this machine."""
        weights = next(iter(self.weights), None)
        found = self.backbone and locate_backbone(self.backbone, weights, cache)
        return self.locate(None) if cache and found == self.backbone else found

    def for_a_file(self, cache: Path | None) -> "FeatureOrigin":
        """Without the path of a backbone's folder, which would tell about the user's machine.

        The machine notes the path itself, in the default cache too, so that it finds the folder
        again whichever cache a later command is given.
        """
        if not (found := self.locate(cache)) or canonical_name(found) == display_name(found):
            return self
        weights = self.weights
        for notes in {cache, None}:
            with suppress(LiraError, OSError):  # The folder has gone, or the home is read-only.
                fingerprints = FeatureExtractor(found, notes).fingerprints
                weights = weights or tuple(fingerprints)
        return replace(self, backbone=display_name(self.backbone or found), weights=weights)

    def require_same(self, what: object, other: "FeatureOrigin") -> None:
        """Refuse features that a classifier of this origin would misread."""
        if not self.has_weights_of(other):
            raise LiraError(
                f"Wrong backbone: the classifier was made with {self.backbone}, and {what} has "
                "other weights. Use the classifier's own backbone, or run `lira adapt` again."
            )
        if self.encoder_adapter not in (None, other.encoder_adapter):
            raise LiraError(
                f"{what} was not embedded with the classifier's encoder adapter. Embed it again."
            )
        ours, theirs = self.pixels, other.pixels
        ranges = {ours.value_range, theirs.value_range} - {None}
        other_framing = ours.framing != theirs.framing
        # Features from elsewhere are only assumed to follow the published rules.
        is_assumed = PUBLISHED in (ours, theirs)
        if len(ranges) > 1 or ours.bands != theirs.bands or (other_framing and not is_assumed):
            raise LiraError(
                f"{what} was read with {theirs}, unlike the classifier's images. "
                f"Embed it again with {ours}."
            )
        if other_framing and self.weights and other.weights:
            log.warning(
                "%s was read with %s. For the predictions that its images would get, embed it "
                "with %s.",
                *(what, theirs, ours),
            )

    def has_weights_of(self, other: "FeatureOrigin") -> bool:
        if self.weights and other.weights:
            return not set(self.weights).isdisjoint(other.weights)
        return len({display_name(name) for name in (self.backbone, other.backbone) if name}) < 2
