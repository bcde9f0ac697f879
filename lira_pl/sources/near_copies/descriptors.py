"""Short vectors that are close for a picture and its crops, to propose pairs worth aligning."""

import numpy as np
import torch
from torch import Tensor

from lira_pl.sources.near_copies.miniatures import Miniatures, blurred, moved, slopes

_WIDTH = 48
_GRID = 8  # The side of the map of brightness, with which a raw vector starts.
_TRIAL_CROPS = 512  # About three for each raw value.
_SMALLEST_CROP = 0.8  # Of the side.
_RIDGE = 0.02  # Stands in for the changes that trial crops lack, such as compression.
_BATCH_SIZE = 256


def describe(stored: np.ndarray) -> tuple[Tensor, Tensor]:
    """Two vectors for each miniature, in which a crop and a re-saved copy are about 1 away.

    The second keeps what the first ignores: among shapes a pixel apart, it finds the unmoved one.
    """
    batches = (stored[first : first + _BATCH_SIZE] for first in range(0, len(stored), _BATCH_SIZE))
    raw = torch.cat([_layout(one.grey, one.colour) for one in map(Miniatures.of, batches)])
    return _crop_tolerant(stored, raw), raw[:, : _GRID**2] / _GRID


def _crop_tolerant(stored: np.ndarray, raw: Tensor) -> Tensor:
    """Trial crops of the set's own pictures show which directions a crop disturbs.

    Whitening by them leaves the directions that tell these pictures apart, whatever they are of.
    """
    generator = np.random.RandomState(0)
    rows = generator.randint(len(stored), size=_TRIAL_CROPS)
    trials, crops = Miniatures.of(stored[rows]), _random_crops(generator)
    changes = (_layout(moved(trials.grey, crops), moved(trials.colour, crops)) - raw[rows]).double()
    variances, axes = torch.linalg.eigh(changes.T @ changes / len(changes))
    variances += _RIDGE * (variances.mean() + 1)
    whitened = (raw - raw.mean(0)) @ (axes / variances.sqrt()).float()

    principal_axes = torch.linalg.eigh((whitened.T @ whitened).double())[1][:, -_WIDTH:]
    return whitened @ principal_axes.float() / _WIDTH**0.5


def _layout(grey: Tensor, colour: Tensor) -> Tensor:
    """Coarse maps of brightness, colour and edges in four directions, on comparable scales."""
    grey = blurred(grey, 1, 32)
    x, y = slopes(grey)
    edges = blurred(torch.cat([x, y, x + y, x - y], 1).abs(), 3, 5)
    maps = blurred(grey, 2, _GRID), 2 * blurred(colour, 1.5, 4), 20 * edges.log1p()
    return torch.cat([one.flatten(1) for one in maps], 1)


def _random_crops(generator: np.random.RandomState) -> Tensor:
    sizes = generator.uniform(_SMALLEST_CROP, 1, (_TRIAL_CROPS, 1, 1))
    sizes = sizes * generator.uniform(0.95, 1, (_TRIAL_CROPS, 2, 1))  # Not quite the same shape.
    shifts = (1 - sizes) * generator.uniform(-1, 1, sizes.shape)
    return torch.from_numpy(np.concatenate([sizes * np.eye(2), shifts], 2)).float()
