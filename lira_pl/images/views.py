"""The centre crop and the seeded augmented views of an image."""

import math
import random
from dataclasses import dataclass

from PIL import Image


@dataclass(frozen=True)
class View:
    """View 0 is the backbone's own centre crop. The others are random crops and flips."""

    index: int = 0
    min_area: float = 1.0

    def key(self, digest: str) -> str:
        """Names this view of an image in the cache, and seeds it, so every run can share it."""
        return f"{digest}/{self.index}/{self.min_area:g}" if self.index else digest

    def augment(self, image: Image.Image, digest: str, size: tuple[int, int]) -> Image.Image:
        generator = random.Random(self.key(digest))
        crop = image.crop(self._box(*image.size, generator)).resize(size, Image.Resampling.BICUBIC)
        flip = generator.random() < 0.5
        return crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else crop

    def _box(self, width: int, height: int, generator: random.Random) -> tuple[int, int, int, int]:
        """The usual random resized crop. torchvision's draws from the global generator."""
        for _ in range(10):
            area = width * height * generator.uniform(self.min_area, 1)
            ratio = (4 / 3) ** generator.uniform(-1, 1)
            w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < w <= width and 0 < h <= height:
                left, top = generator.randint(0, width - w), generator.randint(0, height - h)
                return left, top, left + w, top + h
        w, h = min(width, round(height * 4 / 3)), min(height, round(width * 4 / 3))
        left, top = (width - w) // 2, (height - h) // 2
        return left, top, left + w, top + h


CENTRE = (View(),)


def augmented_views(count: int, min_area: float, centre: bool = True) -> tuple[View, ...]:
    """`count` augmented views, after the centre crop if that is wanted or there are none."""
    augmented = tuple(View(index, min_area) for index in range(1, count + 1))
    return CENTRE + augmented if centre or not augmented else augmented
