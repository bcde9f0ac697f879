"""Short vectors that are close for a picture and its crops, to propose pairs worth aligning."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lira_pl.images.related.miniatures import TURNS, Miniatures, Turn, blurred, moved, slopes

_WIDTH = 48
_BRIGHTNESS_SIDE, _EDGE_SIDE = 8, 5  # Of the maps in a layout.
_PATTERN_SIDE, _PATTERN_SCALE = 12, 10
_CONTRAST = 40  # In levels.
_TRIAL_CROPS = 512  # About three for each raw value.
_SMALLEST_CROP = 0.8  # Of the side.
_RIDGE = 0.02  # Stands in for the changes that trial crops lack, such as compression.
_BATCH_SIZE = 256


class Descriptors(NamedTuple):
    """In the first three, a picture's near-copy is about 1 away."""

    by_turn: Tensor  # Turns × N × width. These change little with a crop.
    unmoved: Tensor  # Keeps what the others ignore: it tells shapes that are a pixel apart.
    any_way_up: Tensor  # The same for a picture and for each of its turns.
    patterns: Tensor  # Of length 1. Clipped tones or a passing subject change them little.

    def best_turns(self, pairs: np.ndarray) -> np.ndarray:
        """The turn of each pair's second picture that brings it nearest to the first."""
        first, second = self.by_turn[0, pairs[:, 0]], self.by_turn[:, pairs[:, 1]]
        return (second - first).norm(dim=2).argmin(0).numpy()


class _Layout(NamedTuple):
    """Coarse maps of a batch of pictures, on comparable scales."""

    brightness: Tensor
    edges: Tensor  # Along x, along y, and along the two diagonals.

    @classmethod
    def of(cls, grey: Tensor) -> "_Layout":
        grey = blurred(grey, 1, 32)
        # With the same mean and contrast for all, an edit of tone changes little.
        grey = grey - grey.mean((2, 3), keepdim=True)
        grey = grey * _CONTRAST / (grey.std((2, 3), keepdim=True) + 1)
        x, y = slopes(grey)
        edges = blurred(torch.cat([x, y, x + y, x - y], 1).abs(), 3, _EDGE_SIDE)
        return cls(blurred(grey, 2, _BRIGHTNESS_SIDE), 20 * edges.log1p())

    def vectors(self, turn: Turn = TURNS[0]) -> Tensor:
        """What the pictures would give after this turn, which also changes an edge's direction."""
        axes = [1, 0] if turn.transposed else [0, 1]
        diagonals = [3, 2] if turn.across != turn.down else [2, 3]
        maps = self.brightness, self.edges[:, axes + diagonals]
        return torch.cat([turn.of(one).flatten(1) for one in maps], 1)


def describe(stored: np.ndarray) -> Descriptors:
    batches = (stored[first : first + _BATCH_SIZE] for first in range(0, len(stored), _BATCH_SIZE))
    parts = ((*_Layout.of(one.grey), *_in_place(one)) for one in map(Miniatures.of, batches))
    *maps, unmoved, patterns = map(torch.cat, zip(*parts, strict=True))
    layout = _Layout(*maps)
    upright = layout.vectors()
    mean, whitening = upright.mean(0), _crop_whitening(stored, upright)
    projection = whitening @ _principal_axes((upright - mean) @ whitening) / _WIDTH**0.5
    by_turn = torch.stack([(layout.vectors(turn) - mean) @ projection for turn in TURNS])
    # Turning a picture only reorders its eight vectors, and sorting undoes that.
    pooled = by_turn.sort(0).values.transpose(0, 1).flatten(1) / len(TURNS) ** 0.5
    pooled -= pooled.mean(0)
    return Descriptors(by_turn, unmoved, pooled @ _principal_axes(pooled), patterns)


def _in_place(pictures: Miniatures) -> tuple[Tensor, Tensor]:
    """`unmoved` and `patterns`. A flat shape keeps its shade, since no edit of it is sought."""
    shades = blurred(pictures.grey, 1.5, _PATTERN_SIDE)
    band = shades - blurred(pictures.grey, 3, _PATTERN_SIDE)
    # At an even strength, each part of a picture has a like say.
    patterns = F.normalize((band / (blurred(band.square(), 1) + 0.1).sqrt()).flatten(1))
    unmoved = shades.flatten(1) / _PATTERN_SIDE
    return unmoved.where(pictures.plain[:, None], _PATTERN_SCALE * patterns), patterns


def _crop_whitening(stored: np.ndarray, vectors: Tensor) -> Tensor:
    """Trial crops of the set's own pictures show which directions a crop disturbs.

    Whitening by them leaves the directions that tell these pictures apart, whatever they are of.
    """
    generator = np.random.RandomState(0)
    rows = generator.randint(len(stored), size=_TRIAL_CROPS)
    trials, crops = Miniatures.of(stored[rows]), _random_crops(generator)
    cropped = _Layout.of(moved(trials.grey, crops))
    changes = (cropped.vectors() - vectors[rows]).double()
    variances, axes = torch.linalg.eigh(changes.T @ changes / len(changes))
    variances += _RIDGE * (variances.mean() + 1)
    return (axes / variances.sqrt()).float()


def _principal_axes(centred: Tensor) -> Tensor:
    return torch.linalg.eigh((centred.T @ centred).double())[1][:, -_WIDTH:].float()


def _random_crops(generator: np.random.RandomState) -> Tensor:
    sizes = generator.uniform(_SMALLEST_CROP, 1, (_TRIAL_CROPS, 1, 1))
    sizes = sizes * generator.uniform(0.95, 1, (_TRIAL_CROPS, 2, 1))  # Not quite the same shape.
    shifts = (1 - sizes) * generator.uniform(-1, 1, sizes.shape)
    return torch.from_numpy(np.concatenate([sizes * np.eye(2), shifts], 2)).float()
