"""How a classifier turns an image into features, and the check that it is still the same way."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from lira_pl.encoders.backbone import display_name
from lira_pl.encoders.encoder import Encoder, named_encoders
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.errors import LiraError
from lira_pl.settings.common import Precision
from lira_pl.sources.bank import Bank, QueryBank


@dataclass(frozen=True)
class Vision:
    """A classifier that was fitted on bare features may know none of this."""

    backbone: str | None
    weights: str | None = None
    precision: Precision = "float32"
    adapter_fingerprint: str | None = None  # Of what made the adapted features, if they are used.
    encoder_adapter: EncoderAdapter | None = None

    @classmethod
    def of(cls, encoders: Mapping[str, Encoder]) -> "Vision":
        last = list(encoders.values())[-1]
        backbone, adapter = last.backbone, last.adapter
        fingerprint = adapter.fingerprint if adapter else None
        return cls(backbone.name, backbone.fingerprint, last.precision, fingerprint, adapter)

    @classmethod
    def of_bank(cls, bank: Bank | QueryBank) -> "Vision":
        origin = bank.origin
        return cls(origin.backbone, origin.weights, origin.precision, origin.encoder_adapter)

    def encoders(
        self, backbone: str | None, cache: Path | None, device: torch.device
    ) -> dict[str, Encoder]:
        """`backbone` says where the same weights are now."""
        if not (name := backbone or self.backbone):
            raise LiraError(
                "This classifier was made from features, and does not name their backbone. "
                "Give it as --backbone, or as `backbone` in Python."
            )
        if self.adapter_fingerprint and not self.encoder_adapter:
            raise LiraError(
                "This classifier was made from a bank's adapted features, and has no copy of the "
                "encoder adapter. To predict images, run `lira adapt` with --encoder-adapter too."
            )
        encoders = named_encoders(name, cache, device, self.precision, self.encoder_adapter)
        self.require_same(name, Vision.of(encoders))
        return encoders

    def require_same(self, what: object, other: "Vision") -> None:
        if self.weights and other.weights:
            same = self.weights == other.weights
        else:
            same = len({display_name(name) for name in (self.backbone, other.backbone) if name}) < 2
        if not same:
            raise LiraError(
                f"Wrong backbone: the classifier was made with {self.backbone}, and {what} has "
                "other weights. Give --backbone a folder with the classifier's own, or run "
                "`lira adapt` again."
            )
        if self.adapter_fingerprint not in (None, other.adapter_fingerprint):
            raise LiraError(
                f"{what} was not embedded with the classifier's encoder adapter. Embed it again."
            )
