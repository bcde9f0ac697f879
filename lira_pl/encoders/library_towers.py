"""Image towers of any other design, which run as open_clip or timm has them."""

from typing import Any

import torch
from torch import Tensor, nn

from lira_pl.encoders.names import POOLED, tapped_blocks


class LibraryTower(nn.Module):
    """Takes an open_clip or a timm model. A tower that timm built gives its middle layers too."""

    def __init__(self, model: Any, size: tuple[int, int]):
        super().__init__()
        self.trunk: Any = None  # A timm model, whose output goes through `head`.
        self.head: nn.Module = nn.Identity()
        self.whole: Any = None  # Any other tower.
        if not hasattr(model, "visual"):
            self.trunk = model
        elif type(model).__name__ not in ("CLIP", "CustomTextCLIP"):
            self.whole = model  # CoCa, for one, does more in `encode_image` than call its tower.
        elif hasattr(model.visual, "trunk"):
            self.trunk, self.head = model.visual.trunk, model.visual.head
        else:
            self.whole = model.visual
        self.tapped = {} if self.trunk is None else _tapped_layers(self.trunk)
        self.dtype = torch.float32
        if self.tapped and not self._taps_faithfully(size):
            self.tapped = {}

    def tune(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        if self.dtype == torch.float32:
            return self._encode(images)
        with torch.autocast(images.device.type, self.dtype):
            return self._encode(images)

    def _encode(self, images: Tensor) -> dict[str, Tensor]:
        if self.trunk is None:
            return {POOLED: getattr(self.whole, "encode_image", self.whole)(images)}
        if not self.tapped:
            return {POOLED: self.head(self.trunk(images))}
        # Blocks share the final norm's width, and stages do not.
        norm = all(ending.startswith("_block") for ending in self.tapped)
        last, layers = self.trunk.forward_intermediates(
            images, indices=[*self.tapped.values()], norm=norm
        )
        middle = {name: layer.mean((2, 3)) for name, layer in zip(self.tapped, layers, strict=True)}
        return {POOLED: self.head(self.trunk.forward_head(last))} | middle

    def _taps_faithfully(self, size: tuple[int, int]) -> bool:
        """timm has hundreds of designs, and each has its own code for its middle layers."""
        width, height = size
        image = torch.linspace(-1, 1, 3 * height * width).view(1, 3, height, width)
        with torch.no_grad():
            expected = self.head(self.trunk(image))
            try:
                return torch.allclose(self._encode(image)[POOLED], expected, rtol=1e-3, atol=1e-4)
            except (AssertionError, IndexError, RuntimeError, TypeError, ValueError):
                return False


def _tapped_layers(trunk: Any) -> dict[str, int]:
    """The ending of each set's name, and its layer counted back from the last."""
    layers = getattr(trunk, "feature_info", None)
    if not layers or not hasattr(trunk, "forward_intermediates"):
        return {}
    depth = len(layers)
    if len({layer["reduction"] for layer in layers}) == 1:
        return {f"_block{number}": number - depth - 1 for number in tapped_blocks(depth)}
    # The mean of the last stage is the pooled feature itself, so the two before it are taken.
    return {f"_stage{depth + back + 1}": back for back in (-3, -2) if depth + back >= 0}
