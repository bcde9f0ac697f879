"""The embedded dataset: scikit-learn's copy of the UCI digits (Alpaydin and Kaynak, 1998)."""

import numpy as np
from PIL import Image

from lira_pl.images.picture import Picture
from lira_pl.sources.items import Items


def read_digits() -> Items:
    from sklearn.datasets import load_digits  # Takes a second, which other data need not wait.

    digits = load_digits()
    grey = (digits.images * 255 / 16).round().astype(np.uint8)
    pictures = [
        Picture(f"digits/{row}", Image.fromarray(pixels)) for row, pixels in enumerate(grey)
    ]
    return Items(
        [picture.name for picture in pictures],
        digits.target.astype(np.int64),
        pictures,
        related=np.arange(len(grey)),  # Each digit was written on its own.
        class_names=[str(digit) for digit in range(10)],
        name="digits",
        templates=['a photo of the number: "{}".'],
    )
