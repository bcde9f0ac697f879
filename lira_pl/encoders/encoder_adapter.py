"""Small trained layers inside a frozen ViT, which make its images easier to tell apart.

This is the intra-modal overlap correction of Kravets and Namboodiri (2024).
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lira_pl.encoders.backbone import locate_backbone
from lira_pl.encoders.checkpoint import Checkpoint
from lira_pl.encoders.names import display_name
from lira_pl.errors import LiraError
from lira_pl.low_rank import LowRankUpdate
from lira_pl.storage.tensor_files import checksum, is_of_kind, load_tensors, save_tensors

KIND, FORMAT_VERSION = "lira-pl encoder adapter", 1

_BRANCH_SCALE, _DROPOUT = 0.03, 0.1  # Of the bottleneck. Stored adapters depend on the scale.


@dataclass(frozen=True)
class Design:
    kind: Literal["bottleneck", "lora"]
    size: int  # The bottleneck's width, or LoRA's rank.
    width: int
    depth: int
    backbone: str
    weights: str  # The backbone's fingerprint.


class Bottleneck(nn.Module):
    """Runs beside a block's MLP, on the residual stream before its norm."""

    beside = "mlp"

    def __init__(self, width: int, size: int):
        super().__init__()
        self.down, self.up = nn.Linear(width, size), nn.Linear(size, width)
        for starts_at_zero in (self.down.bias, self.up.weight, self.up.bias):
            nn.init.zeros_(starts_at_zero)

    def forward(self, h: Tensor) -> Tensor:
        return _BRANCH_SCALE * self.up(F.dropout(self.down(h).relu(), _DROPOUT, self.training))


class EncoderAdapter(nn.Module):
    """One layer for each block. Untrained, it leaves every feature exactly as it was."""

    def __init__(self, design: Design):
        super().__init__()
        low_rank = partial(LowRankUpdate, spread=design.size**-0.5)
        layer = Bottleneck if design.kind == "bottleneck" else low_rank
        self.design = design
        self.layers = nn.ModuleList(layer(design.width, design.size) for _ in range(design.depth))

    @property
    def fingerprint(self) -> str:
        return checksum(json.dumps(self.design.weights), self.state_dict())[:16]

    @property
    def header(self) -> dict[str, Any]:
        """The design as a file records it, which never shows where a folder is."""
        return asdict(self.design) | {"backbone": display_name(self.design.backbone)}

    def locate_backbone(self, cache: Path | None = None) -> str:
        """The backbone that this adapter was trained in, as this machine can open it."""
        return locate_backbone(self.design.backbone, self.design.weights, cache)

    def require_backbone(self, checkpoint: Checkpoint) -> None:
        if self.design.weights not in checkpoint.fingerprints:
            raise LiraError(
                f"The encoder adapter was trained inside {self.design.backbone}, and "
                f"{checkpoint.name} has other weights. Use --backbone {self.design.backbone}."
            )

    def save(self, path: Path) -> None:
        save_tensors(path, KIND, FORMAT_VERSION, self.header, self.state_dict())

    @classmethod
    def load(cls, path: Path) -> "EncoderAdapter":
        return cls.restore(*load_tensors(path, KIND, FORMAT_VERSION))

    @classmethod
    def restore(cls, design: Mapping[str, Any], state: Mapping[str, Tensor]) -> "EncoderAdapter":
        with torch.random.fork_rng([]):  # New layers draw their values from the global generator.
            adapter = cls(Design(**design))
        adapter.load_state_dict(state)
        return adapter.eval().requires_grad_(False)


def is_encoder_adapter(path: Path) -> bool:
    return is_of_kind(path, KIND)
