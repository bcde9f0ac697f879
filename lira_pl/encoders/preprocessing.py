"""A model's own resize, crop and normalisation, as open_clip and timm do them, in Pillow alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from PIL import Image
from torch import Tensor


@dataclass(frozen=True)
class Preprocessing:
    width: int
    height: int
    mean: Sequence[float]
    std: Sequence[float]
    interpolation: str = "bicubic"
    # Which side of the image is made to fit. With `squash` both are.
    resize_mode: Literal["shortest", "longest", "squash"] = "shortest"
    crop_share: float = 1.0  # Of each side of the resized image, the share that the crop keeps.
    fill: int | Sequence[int] = 0  # The colour around an image whose longest side fits.

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def resize_and_crop(self, image: Image.Image) -> Image.Image:
        resampling = Image.Resampling[self.interpolation.upper()]
        resized = image.resize(self._resized(*image.size), resampling)
        if resized.size == self.size:
            return resized
        colour = (self.fill,) * 3 if isinstance(self.fill, int) else tuple(self.fill)
        canvas = Image.new("RGB", self.size, colour)
        left, top = _offset(resized.width, self.width), _offset(resized.height, self.height)
        canvas.paste(resized, (left, top))
        return canvas

    def normalise(self, pixels: Tensor) -> Tensor:
        """N × H × W × 3 bytes to the N × 3 × H × W floats that the model takes."""
        values = pixels.float() / 255
        mean, std = values.new_tensor(self.mean), values.new_tensor(self.std)
        return ((values - mean) / std).permute(0, 3, 1, 2)

    def _resized(self, width: int, height: int) -> tuple[int, int]:
        wide, high = (math.floor(side / self.crop_share) for side in self.size)
        if self.resize_mode == "squash":
            return wide, high
        if self.resize_mode == "shortest" and wide == high:  # torchvision rounds this case down.
            short = min(width, height)
            return int(wide * width / short), int(high * height / short)
        ratio = (min if self.resize_mode == "shortest" else max)(width / wide, height / high)
        return max(1, round(width / ratio)), max(1, round(height / ratio))


def _offset(found: int, wanted: int) -> int:
    """Where a side starts on the canvas. Padding rounds down, and a crop rounds to even."""
    return (wanted - found) // 2 if found < wanted else -round((found - wanted) / 2)
