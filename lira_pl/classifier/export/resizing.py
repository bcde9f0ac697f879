"""Who resizes an image: the model's user if one simple rule will do, and otherwise the model.

ONNX's own Resize rounds otherwise than Pillow does, which moves probabilities by far more than an
export allows. So `Resizer` repeats Pillow's arithmetic.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor, nn

from lira_pl.encoders.preprocessing import Preprocessing
from lira_pl.errors import LiraError
from lira_pl.images.rules import Framing
from lira_pl.images.views import PADDING

Rule = Literal["squash", "pad", "crop", "none"]

_WEIGHT_STEPS = 2**22  # Pillow rounds a filter's weights to 22 binary places.


def _framed(own: Preprocessing, framing: Framing) -> Preprocessing:
    """How an encoder's images are resized under a classifier's framing."""
    if framing == "native":
        return own
    mode: Literal["squash", "longest"] = "squash" if framing == "squash" else "longest"
    return replace(own, resize_mode=mode, interpolation="bicubic", crop_share=1.0, fill=PADDING)


def shared_rule(preprocessings: Sequence[Preprocessing], framing: Framing) -> Rule:
    """The rule that gives every encoder its pixels, or "none" if no single rule does."""
    rules = {(_rule(_framed(own, framing), framing), own.size) for own in preprocessings}
    return rules.pop()[0] if len(rules) == 1 else "none"


def _rule(one: Preprocessing, framing: Framing) -> Rule:
    if one.interpolation != "bicubic" or one.crop_share != 1:
        return "none"
    if one.resize_mode == "squash":
        return "squash"
    if one.width != one.height:
        return "none"
    if one.resize_mode == "shortest":
        return "crop"
    return "pad" if framing == "pad" else "none"


def _bicubic(x: Tensor) -> Tensor:
    near, far = (1.5 * x - 2.5) * x * x + 1, -0.5 * (((x - 5) * x + 8) * x - 4)
    return near * (x < 1) + far * ((x >= 1) & (x < 2))


def _bilinear(x: Tensor) -> Tensor:
    return (1 - x) * (x < 1)


_FILTERS = {"bicubic": _bicubic, "bilinear": _bilinear}  # Each takes a distance in pixels.


class Resizer(nn.Module):
    """An encoder's view of N × H × W × 3 bytes, with H and W unknown when it is traced."""

    def __init__(self, own: Preprocessing, framing: Framing):
        super().__init__()
        preprocessing = _framed(own, framing)
        if preprocessing.interpolation not in _FILTERS:
            raise LiraError(
                f"An exported model cannot repeat the backbone's {preprocessing.interpolation} "
                "resizing. Make the classifier again with --framing squash."
            )
        self.preprocessing, self.framing = preprocessing, framing
        self.filter = _FILTERS[preprocessing.interpolation]
        self.size = nn.Buffer(torch.tensor(preprocessing.size, dtype=torch.float64))
        self.box = nn.Buffer((self.size / preprocessing.crop_share).floor())
        self.is_square = bool(self.box[0] == self.box[1])
        self.fill = nn.Buffer(torch.tensor(preprocessing.fill, dtype=torch.float32))

    def forward(self, images: Tensor) -> Tensor:
        columns, rows = (torch.arange(images.shape[axis]).double() for axis in (2, 1))
        found = torch.stack([columns[-1], rows[-1]]) + 1
        resized = self._resized(found)
        offset = self._offset(resized)
        across = self._weights(columns, self.preprocessing.width, resized[0], offset[0])
        down = self._weights(rows, self.preprocessing.height, resized[1], offset[1])
        planes = images.permute(0, 3, 1, 2).double()  # Exact, as Pillow's integers are.
        # The order of the passes changes the rounding. Pillow's depends on what it has to shrink.
        lost = found - resized
        planes = torch.where(
            (lost[1] > 0) & (lost[1] > 2 * lost[0]),
            _as_levels(_as_levels(down @ planes) @ across.T),
            _as_levels(down @ _as_levels(planes @ across.T)),
        )
        is_inside = (down.sum(1) > 0)[:, None, None] & (across.sum(1) > 0)[:, None]
        return torch.where(is_inside, planes.permute(0, 2, 3, 1).float(), self.fill)

    def _resized(self, found: Tensor) -> Tensor:
        """The width and the height of the whole image, before it is cropped or padded."""
        mode = self.preprocessing.resize_mode
        if mode == "squash":
            return self.box
        if mode == "shortest" and self.is_square:
            return (self.box * found / found.amin(0)).floor()
        if self.framing == "pad":
            return ((self.box / found).amin(0) * found).round().clamp(min=1)
        ratios = found / self.box
        ratio = ratios.amin(0) if mode == "shortest" else ratios.amax(0)
        return (found / ratio).round().clamp(min=1)

    def _offset(self, resized: Tensor) -> Tensor:
        margin = (self.size - resized) / 2
        if self.framing == "pad":  # Pillow's padding rounds to even, and a backbone's rounds down.
            return margin.round()
        return torch.where(margin > 0, margin.floor(), margin.round())

    def _weights(self, sources: Tensor, wanted: int, resized: Tensor, offset: Tensor) -> Tensor:
        """Along one side, the share of each source pixel in each new one. Padding has none."""
        scale = (sources[-1] + 1) / resized
        places = torch.arange(wanted).double()[:, None] - offset
        distances = (sources + 0.5 - (places + 0.5) * scale).abs() / scale.clamp(min=1)
        weights = self.filter(distances) * ((places >= 0) & (places < resized))
        weights = weights / weights.sum(1, keepdim=True).clamp(min=1 / _WEIGHT_STEPS)
        return (weights * _WEIGHT_STEPS).round() / _WEIGHT_STEPS


def _as_levels(values: Tensor) -> Tensor:
    """Pillow rounds to bytes after each of its two passes."""
    return (values + 0.5).floor().clamp(0, 255)
