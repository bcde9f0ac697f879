"""A checkpoint's image tower as a module: bytes in, and features by the name of their set out."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lira_pl.encoders.checkpoint import Checkpoint
from lira_pl.encoders.fast.layout import TowerLayout
from lira_pl.encoders.fast.resnet import TunedResNet
from lira_pl.encoders.fast.vision import TunedVisionTransformer
from lira_pl.encoders.library_towers import LibraryTower
from lira_pl.encoders.preprocessing import Preprocessing
from lira_pl.encoders.records import read_record, record_file, write_record
from lira_pl.hardware import inference

_CPU_BATCH, _GPU_BATCH = 4, 64  # A small batch stays in a CPU's cache. A GPU needs a large one.


def batch_size_on(device: torch.device) -> int:
    return _CPU_BATCH if device.type == "cpu" else _GPU_BATCH


class ImageTower:
    """A checkpoint's image tower. Its design is kept in the cache, and its weights load late."""

    def __init__(self, checkpoint: Checkpoint, cache: Path, device: torch.device):
        self.checkpoint, self.device = checkpoint, device
        self._tuned: dict[str, nn.Module] = {}
        file = record_file(cache / "towers", checkpoint.own_fingerprint)
        if not (facts := read_record(file)):
            write_record(file, facts := _inspect(checkpoint))
        # No layout means a design that runs as its library has it.
        self.layout = TowerLayout(**facts["layout"]) if facts["layout"] else None
        self.widths: dict[str, int] = dict(facts["widths"])  # By the ending of each set's name.

    @property
    def is_tuned_transformer(self) -> bool:
        return self.layout is not None and self.layout.family != "clip_resnet"

    def build(self) -> Any:
        """A new copy, in plain float32 torch on the CPU."""
        return _build(self.checkpoint, self.layout)

    def tuned(self, precision: str) -> nn.Module:
        """The shared copy on the device, in its fastest form."""
        if precision not in self._tuned:
            with inference(self.device):
                tower = self.build().to(self.device)
                tower.tune(getattr(torch, precision))
            self._tuned[precision] = tower
        return self._tuned[precision]


def _inspect(checkpoint: Checkpoint) -> dict[str, Any]:
    from lira_pl.encoders.fast.recognising import image_layout  # It imports the libraries.

    skeleton = checkpoint.skeleton()
    if layout := image_layout(skeleton):
        layout = replace(layout, stored_directly=checkpoint.stores_directly(skeleton))
    width, height = checkpoint.preprocessing.size
    with torch.no_grad():
        outputs = _build(checkpoint, layout)(torch.zeros(1, 3, height, width))
    widths = [(ending, output.shape[1]) for ending, output in outputs.items()]
    return {"layout": layout and asdict(layout), "widths": widths}


def _build(checkpoint: Checkpoint, layout: TowerLayout | None) -> Any:
    if layout is None:
        return LibraryTower(checkpoint.load(), checkpoint.preprocessing.size)
    weights = checkpoint.tensors(layout.prefix, layout.stored_directly)
    if layout.family == "clip_resnet":
        return TunedResNet(weights, layout)
    return TunedVisionTransformer(weights, layout, checkpoint.preprocessing.size)


class PixelEncoder(nn.Module):
    """A tower with its normalisation. `names` has the set for each of the tower's outputs."""

    def __init__(
        self,
        tower: nn.Module,
        preprocessing: Preprocessing,
        names: Mapping[str, str],
        inserts: nn.ModuleList | None = None,
    ):
        super().__init__()
        self.tower, self.inserts = tower, inserts
        self.preprocessing, self.names = preprocessing, names

    @cached_property
    def batch_size(self) -> int:
        return batch_size_on(next(chain(self.buffers(), self.parameters())).device)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        """N × H × W × 3 bytes to N × D features, by the name of their set."""
        images = self.preprocessing.normalise(pixels)
        outputs = self.tower(images, self.inserts) if self.inserts else self.tower(images)
        return {name: outputs[ending].float() for ending, name in self.names.items()}
