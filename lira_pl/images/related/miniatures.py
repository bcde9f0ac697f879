"""The small copy of each picture in which relatives are sought, and filters for batches of them.

Positions run from -1 to 1 across a picture. A move is a 2 × 3 matrix that takes (x, y, 1) in one
picture to (x, y) in another. Brightness and colour are in levels of 0..255.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from lira_pl.threads import map_on_cores

PROGRESS: dict[str, Any] = {"delay": 2, "mininterval": 1}

SIDE = 64  # Enough to tell one solar cell, or one slice of a scan, from the next.
_COLOUR_SIDE = 16
SHARP_SIDE = 255  # In a miniature of a picture this large, JPEG's errors have averaged out.
_TONE_WIDTH = 0.03  # How far a pixel may be from a flat tone, as a share of the picture's range.
_FLAT_SHARE = 0.6  # With this share of its light and of its dark pixels flat, a picture is plain.
_STRAY_SHARE = 0.003  # Of the pixels at either end, which are left out of the picture's range.
_PAIRS_PER_BATCH = 64


class Turn(NamedTuple):
    """One of the eight ways to mirror a square, or to turn it by right angles."""

    across: bool
    down: bool
    transposed: bool

    def of(self, planes: Tensor) -> Tensor:
        planes = planes.flip([axis for axis, on in ((-1, self.across), (-2, self.down)) if on])
        return planes.mT if self.transposed else planes


TURNS = [Turn(*choice) for choice in product((False, True), repeat=3)]  # The first is no turn.


def miniature(thumbnail: Image.Image) -> np.ndarray:
    """The bytes that `Miniatures.of` reads, from an image of at most `SHARP_SIDE` pixels."""
    image = thumbnail.convert("YCbCr")
    planes = image.split()
    small = [
        np.asarray(plane.resize((side, side), Image.Resampling.BILINEAR)).ravel()
        for plane, side in zip(planes, (SIDE, _COLOUR_SIDE, _COLOUR_SIDE), strict=True)
    ]
    side = min(SHARP_SIDE, round((image.width * image.height) ** 0.5))
    return np.concatenate([*small, np.array([side, _is_plain(planes[0])], np.uint8)])


def _is_plain(grey: Image.Image) -> bool:
    """Whether it is a flat shape on a flat ground. At this size, a sketch's lines are not flat."""
    grey = grey.resize((min(SIDE, grey.width), min(SIDE, grey.height)), Image.Resampling.BOX)
    ends = [_STRAY_SHARE, 1 - _STRAY_SHARE]
    darkest, lightest = np.quantile(np.asarray(grey), ends, method="nearest")
    counts = np.array(grey.histogram()[int(darkest) : int(lightest) + 1])
    window = np.ones(2 * round(_TONE_WIDTH * len(counts)) + 1)
    for from_one_end in (counts, counts[::-1]):
        half, quarter = (from_one_end[: -(-len(counts) // parts)] for parts in (2, 4))
        if np.convolve(quarter, window).max() < _FLAT_SHARE * half.sum():
            return False
    return True


class Miniatures(NamedTuple):
    grey: Tensor  # N × 1 × SIDE × SIDE.
    colour: Tensor  # N × 2 × 16 × 16.
    coarseness: Tensor  # 1 for a large picture. Smaller ones keep more noise, and have more.
    plain: Tensor

    @classmethod
    def of(cls, stored: np.ndarray) -> "Miniatures":
        sizes = [SIDE**2, 2 * _COLOUR_SIDE**2, 1, 1]
        grey, colour, side, plain = torch.from_numpy(stored).float().split(sizes, 1)
        return cls(
            grey.reshape(-1, 1, SIDE, SIDE),
            colour.reshape(-1, 2, _COLOUR_SIDE, _COLOUR_SIDE),
            (SHARP_SIDE / side[:, 0]).sqrt(),
            plain[:, 0].bool(),
        )

    def take(self, rows: Tensor) -> "Miniatures":
        return Miniatures(*(values[rows] for values in self))

    def turned(self, turns: Sequence[int]) -> "Miniatures":
        """Each row by its own number in `TURNS`."""
        grey, colour = (
            torch.stack([TURNS[turn].of(one) for turn, one in zip(turns, planes, strict=True)])
            for planes in (self.grey, self.colour)
        )
        return self._replace(grey=grey, colour=colour)


def in_pairs(
    compare: Callable[[np.ndarray], np.ndarray], pairs: np.ndarray, stage: str
) -> Iterable[np.ndarray]:
    """What `compare` gives for each batch of the pairs."""
    batches = [pairs[at : at + _PAIRS_PER_BATCH] for at in range(0, len(pairs), _PAIRS_PER_BATCH)]
    return tqdm(map_on_cores(compare, batches), stage, len(batches), **PROGRESS)


def blurred(planes: Tensor, sigma: float, side: int | None = None) -> Tensor:
    """A Gaussian blur of `sigma` pixels, sampled on a square of this side."""
    weights = _gaussian(planes.shape[-1], sigma, side or planes.shape[-1])
    return weights @ planes @ weights.T


def slopes(planes: Tensor) -> tuple[Tensor, Tensor]:
    """Along x and along y, in levels a pixel."""
    along_x, along_y = torch.gradient(planes, dim=(-1, -2))
    return along_x, along_y


def moved(planes: Tensor, moves: Tensor, mode: str = "bilinear", outside: str = "border") -> Tensor:
    """What the planes show at the place to which each position moves."""
    return F.grid_sample(planes, places(moves, planes.shape[-1]), mode, outside, False)


def places(moves: Tensor, side: int) -> Tensor:
    """Where each pixel moves to: N × side × side × 2."""
    return (moves @ positions(side)).mT.reshape(len(moves), side, side, 2)


@cache
def positions(side: int) -> Tensor:
    """(x, y, 1) of every pixel's centre: 3 × side²."""
    steps = (torch.arange(side, dtype=torch.float32) + 0.5) * 2 / side - 1
    y, x = torch.meshgrid(steps, steps, indexing="ij")
    return torch.stack([x, y, torch.ones_like(x)]).flatten(1)


@cache
def _gaussian(side: int, sigma: float, new_side: int) -> Tensor:
    centres = (torch.arange(new_side, dtype=torch.float32) + 0.5) * side / new_side - 0.5
    offsets = (centres[:, None] - torch.arange(side)) / sigma
    weights = torch.exp(-offsets.square() / 2) * (offsets.abs() < 4)  # Denormal tails are slow.
    return weights / weights.sum(1, keepdim=True)
