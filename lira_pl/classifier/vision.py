"""How a classifier turns an image into features, and the check that it is still the same way."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from lira_pl.datamodules.bank import Bank
from lira_pl.encoders.backbone import display_name
from lira_pl.encoders.encoder import Encoder, named_encoders
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.errors import LiraError
from lira_pl.settings import Precision


@dataclass(frozen=True)
class Vision:
    """A classifier that was fitted on bare features may know neither backbone nor weights."""

    backbone: str | None
    weights: str | None = None
    precision: Precision = "float32"
    encoder_adapter: EncoderAdapter | None = None

    @classmethod
    def of(cls, encoders: Mapping[str, Encoder]) -> "Vision":
        last = list(encoders.values())[-1]
        return cls(last.backbone.name, last.backbone.fingerprint, last.precision, last.adapter)

    def encoders(
        self, backbone: str | None, cache: Path | None, device: torch.device
    ) -> dict[str, Encoder]:
        """`backbone` says where the same weights are now."""
        if not (name := backbone or self.backbone):
            raise LiraError(
                "This classifier was made from features, and does not name their backbone. "
                "Give --backbone."
            )
        encoders = named_encoders(name, cache, device, self.precision, self.encoder_adapter)
        self._require_same(name, name, encoders["original"].backbone.fingerprint)
        return encoders

    def require_bank(self, bank: Bank) -> None:
        self._require_same(str(bank.path), bank.backbone_name, bank.weights)
        if self.encoder_adapter and bank.encoder_adapter != self.encoder_adapter.fingerprint:
            raise LiraError(
                f"{bank.path} was not embedded with the classifier's encoder adapter. "
                "Embed it again."
            )

    def _require_same(self, what: str, backbone: str | None, weights: str | None) -> None:
        if self.weights and weights:
            same = self.weights == weights
        else:
            same = not (self.backbone and backbone) or display_name(self.backbone) == display_name(
                backbone
            )
        if not same:
            raise LiraError(
                f"Wrong backbone: the classifier was made with {self.backbone}, and {what} has "
                "other weights. Use the classifier's backbone, or run `lira adapt` again."
            )
