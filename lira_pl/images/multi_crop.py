"""What training sees of an image: the centre crop, or DINO's crops (Caron et al., 2021)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from PIL import Image
from torchvision.transforms import InterpolationMode, v2

Transform = Callable[[Image.Image], Image.Image]


@dataclass
class MultiCrop:
    transforms: Sequence[Transform]

    def __call__(self, image: Image.Image) -> list[Image.Image]:
        return [transform(image) for transform in self.transforms]


def dino_crops(side: int, patch: int, local_crops: int) -> MultiCrop:
    """Two large crops, then the small ones, which are 96 pixels where the large are 224."""
    small = max(1, round(side * 3 / 7 / patch)) * patch
    large = [
        _crop(side, (0.4, 1), blur=1, solarise=0),
        _crop(side, (0.4, 1), blur=0.1, solarise=0.2),
    ]
    return MultiCrop(large + [_crop(small, (0.05, 0.4), blur=0.5, solarise=0)] * local_crops)


def _crop(side: int, area: tuple[float, float], blur: float, solarise: float) -> Transform:
    return v2.Compose(
        [
            v2.RandomResizedCrop(side, area, interpolation=InterpolationMode.BICUBIC),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8),
            v2.RandomGrayscale(p=0.2),
            v2.RandomApply([v2.GaussianBlur(9, (0.1, 2))], p=blur),
            v2.RandomSolarize(128, p=solarise),
        ]
    )
