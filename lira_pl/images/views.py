"""The plain view of an image, and its seeded augmented views."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

from PIL import Image, ImageOps

from lira_pl.images.picture import Picture

Size = tuple[int, int]  # Width and height.

PADDING = (124, 116, 104)  # ImageNet's mean colour, which encoders take for no signal.
ROOM_TO_CROP = 2  # Augmented views are cut from a frame this many times the encoder's size.
_BOX_ATTEMPTS, _MOST_STRETCH = 10, 4 / 3  # As in the usual random resized crop.


@dataclass(frozen=True)
class View:
    """View 0 is the whole image, or the backbone's crop. The others are random crops and flips."""

    index: int = 0
    min_area: float = 1.0

    def key(self, picture_key: str) -> str:
        """Names this view of an image in the cache, so that every run can share it."""
        return f"{picture_key}/{self.index}/{self.min_area:g}" if self.index else picture_key

    def pixels(
        self,
        picture: Picture,
        image: Image.Image,
        size: Size,
        native: Callable[[Image.Image], Image.Image],
    ) -> Image.Image:
        """This view of `image`, which is `picture` opened. `native` is the backbone's own crop."""
        framing = picture.rules.framing
        if not self.index:
            return native(image) if framing == "native" else _whole(image, framing, size)
        if framing != "native":  # Otherwise a wide image's crops would all miss its ends.
            image = _whole(image, framing, (ROOM_TO_CROP * size[0], ROOM_TO_CROP * size[1]))
        return self.augment(image, picture.digest, size)

    def augment(self, image: Image.Image, digest: str, size: Size) -> Image.Image:
        generator = random.Random(self.key(digest))
        crop = image.crop(self._box(*image.size, generator)).resize(size, Image.Resampling.BICUBIC)
        flip = generator.random() < 0.5
        return crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else crop

    def _box(self, width: int, height: int, generator: random.Random) -> tuple[int, int, int, int]:
        """The usual random resized crop. torchvision's draws from the global generator."""
        for _ in range(_BOX_ATTEMPTS):
            area = width * height * generator.uniform(self.min_area, 1)
            ratio = _MOST_STRETCH ** generator.uniform(-1, 1)
            w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < w <= width and 0 < h <= height:
                left, top = generator.randint(0, width - w), generator.randint(0, height - h)
                return left, top, left + w, top + h
        w, h = min(width, round(height * _MOST_STRETCH)), min(height, round(width * _MOST_STRETCH))
        left, top = (width - w) // 2, (height - h) // 2
        return left, top, left + w, top + h


def _whole(image: Image.Image, framing: str, size: Size) -> Image.Image:
    if framing == "squash":
        return image.resize(size, Image.Resampling.BICUBIC)
    scale = min(size[0] / image.width, size[1] / image.height)
    fitted = max(1, round(scale * image.width)), max(1, round(scale * image.height))
    return ImageOps.pad(image.resize(fitted, Image.Resampling.BICUBIC), size, color=PADDING)


CENTRE = (View(),)


def augmented_views(count: int, min_area: float, centre: bool = True) -> tuple[View, ...]:
    """`count` augmented views, after the plain one if that is wanted or there are none."""
    augmented = tuple(View(index, min_area) for index in range(1, count + 1))
    return CENTRE + augmented if centre or not augmented else augmented
