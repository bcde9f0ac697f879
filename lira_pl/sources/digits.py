"""The embedded dataset: scikit-learn's copy of the UCI digits (Alpaydin and Kaynak, 1998)."""

import numpy as np
from PIL import Image

from lira_pl.images.picture import Picture
from lira_pl.sources.image_set import ImageSet, Split


def read_digits() -> ImageSet:
    from sklearn.datasets import load_digits  # Takes a second, which other data need not wait.

    digits = load_digits()
    grey = (digits.images * 255 / 16).round().astype(np.uint8)
    pictures = [
        Picture(f"digits/{row}", Image.fromarray(pixels)) for row, pixels in enumerate(grey)
    ]
    return ImageSet(
        "digits",
        [str(digit) for digit in range(10)],
        # Each digit was written on its own, so there are no copies to seek.
        {"train": Split(pictures, digits.target.astype(np.int64), copies=np.arange(len(grey)))},
        "all",
        templates=['a photo of the number: "{}".'],
    )
