"""What a fixed camera sees."""

import numpy as np
from PIL import Image, ImageDraw

SIZE = 160, 120


def blotches(seed, shape):
    values = np.random.RandomState(seed).uniform(-1, 1, shape).astype(np.float32)
    return np.asarray(Image.fromarray(values).resize(SIZE, Image.Resampling.BICUBIC))


def scene(site, light=0):
    """A site's ground, under one visit's dappled light."""
    grey = 120 + 50 * blotches([0, site], (18, 24)) + 30 * blotches([1, site, light], (15, 20))
    return Image.fromarray((grey[..., None] * (0.9, 1, 0.7)).clip(0, 255).astype(np.uint8))


def frame(ground, seed, animal=0.0, exposure=0.0, left=None, colour="white"):
    """With the sensor's noise. The animal's width and its place are shares of the picture's."""
    random, image = np.random.RandomState(seed), ground.copy()
    x, y = random.uniform(0.1, 0.75, 2) * SIZE
    x, width = x if left is None else left * SIZE[0], animal * SIZE[0]
    if animal:
        ImageDraw.Draw(image).ellipse((x, y, x + width, y + 0.6 * width), colour)
    levels = np.asarray(image) * random.uniform(1 - exposure, 1 + exposure)
    return Image.fromarray(random.normal(levels, 2).clip(0, 255).astype(np.uint8))


def burst(ground, visit):
    """An animal crosses the scene in four frames."""
    return [frame(ground, [visit, n], animal=0.2, left=0.05 + 0.22 * n) for n in range(4)]
