"""Whether two pictures show the very same scene, and do not merely look alike.

Once they are aligned, or given the same tones, what is left of their difference must be no more
than re-saving and resampling leave, everywhere. docs/measurements.md has the figures.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from lira_pl.images.related import alignment
from lira_pl.images.related.alignment import STILL, fine_detail, overlap
from lira_pl.images.related.miniatures import SIDE, Miniatures, blurred, moved, places, slopes

_LEAST_ROUGH_CORRELATION = 0.5  # Nearly every near-copy has 0.6, so no others are refined.
_LEAST_OVERLAP = 0.35  # Of the picture. Without its border, a whole picture has 0.77.
_LEAST_DETAIL_CORRELATION = 0.8  # Two tiles of open sea differ by little, but share no detail.

# A near-copy differs by noise, and by a fraction of a pixel's shift wherever there is a slope.
_NOISE = 0.5  # In levels, for a large picture.
_PLAIN_NOISE = 0.8  # JPEG rings round the hard edges of a flat shape.
_MEAN_SLIP, _MEAN_LIMIT = 0.05, 1.2  # In pixels, and in multiples of that expected difference.
_WORST_SLIP, _WORST_LIMIT = 0.15, 3.5  # One defect in a like part makes it another picture.
_SPOT_BASE, _SPOT_GROWTH = 0.7, 4  # Where the mean is low, so is the worst. A small animal is not.
_MOST_HUE_CHANGE = 7.0  # In levels. JPEG stores colour coarsely.

# A simple or very faint picture can be moved to fit many others, so it must fit where it is.
_CLEAR_DETAIL_CORRELATION = 0.93
_FEWEST_CORNERS = 6
_MOST_SIMPLE_SHIFT = 0.15  # In pixels. One pixel of a 224-pixel picture makes 0.2.
_MOST_SIMPLE_SHADE_CHANGE = 0.06  # As a share of the picture's contrast.

# Other tones make two dim pictures alike, such as two road signs at dusk, so theirs must agree.
_LEAST_CONTRAST = 8  # The standard deviation, in multiples of the noise.
_MOST_DIM_SHADE_CHANGE = 0.25  # As a share of the picture's contrast.

_GREY = 128  # The level of no colour, in YCbCr.
_WINDOW = 1.5  # The sigma of a local average, in pixels.


def are_near_copies(first: Miniatures, second: Miniatures) -> Tensor:
    """For each pair of rows."""
    moves, correlations = alignment.rough_moves(
        alignment.outlines(first.grey), alignment.outlines(second.grey)
    )
    found = torch.zeros(len(moves), dtype=torch.bool)
    if (hopeful := correlations > _LEAST_ROUGH_CORRELATION).any():
        one, other = first.take(hopeful), second.take(hopeful)
        exact = alignment.exact_moves(one.grey, other.grey, moves[hopeful])
        found[hopeful] = _match(one, other, exact)
    in_place = hopeful & (moves == STILL).all(2).all(1) & ~_tones_must_agree(first, second)
    if (edited := in_place & ~found).any():
        one, other = _with_same_tones(first.take(edited), second.take(edited))
        found[edited] = _match(one, other, moves[edited])
    return found


def _tones_must_agree(first: Miniatures, second: Miniatures) -> Tensor:
    """They must if either is dim, or is a flat shape, whose shade may be its class."""
    contrast = torch.minimum(*(one.grey.std((1, 2, 3)) / one.coarseness for one in (first, second)))
    return first.plain | second.plain | (contrast < _LEAST_CONTRAST * _NOISE)


def _with_same_tones(first: Miniatures, second: Miniatures) -> tuple[Miniatures, Miniatures]:
    """Histogram matching, which undoes any rising tone curve. Clipping is undone only one way."""
    (ones, one_order), (others, other_order) = (m.grey.flatten(1).sort() for m in (first, second))
    as_other = ones.scatter(1, one_order, others).view_as(first.grey)
    as_one = others.scatter(1, other_order, ones).view_as(second.grey)
    errors = _norm(as_other - second.grey) * ones.std(1), _norm(as_one - first.grey) * others.std(1)
    forwards = torch.lt(*errors).view(-1, 1, 1, 1)  # Each error is a share of its own contrast.
    return (
        first._replace(grey=torch.where(forwards, as_other, first.grey)),
        second._replace(grey=torch.where(forwards, second.grey, as_one)),
    )


def _match(first: Miniatures, second: Miniatures, moves: Tensor) -> Tensor:
    inside, aligned = overlap(moves, SIDE), moved(second.grey, moves, "bicubic")
    one, other = blurred(first.grey, 1), blurred(aligned, 1)
    scene = (one + other) / 2
    exposure, residual = _exposure_and_residual(one - other, scene, inside)
    plain = first.plain | second.plain
    noise = torch.where(plain, _PLAIN_NOISE, _NOISE) * first.coarseness.maximum(second.coarseness)
    if not (alike := _is_only_noise(residual, scene, inside, noise)).any():
        return alike
    correlation = _detail_correlation(first.grey, aligned, inside)
    faint = correlation < _CLEAR_DETAIL_CORRELATION
    simple = plain | faint | (_corners(scene, inside) < _FEWEST_CORNERS)
    shade_change = _norm(exposure) / (_norm(scene - scene.mean((2, 3), keepdim=True)) + 1)
    strict = _tones_must_agree(first, second)
    return (
        alike
        & (inside.mean((1, 2, 3)) > _LEAST_OVERLAP)
        & (correlation > _LEAST_DETAIL_CORRELATION)
        & (_colour_change(first.colour, second.colour, moves, strict) < _MOST_HUE_CHANGE)
        & (~strict | (shade_change < _MOST_DIM_SHADE_CHANGE))
        & (~simple | (_is_in_place(scene, moves) & (shade_change < _MOST_SIMPLE_SHADE_CHANGE)))
    )


def _exposure_and_residual(
    difference: Tensor, scene: Tensor, inside: Tensor
) -> tuple[Tensor, Tensor]:
    """The change of exposure, and the difference that it and sharpness do not explain."""
    x, y = slopes(scene)
    centred = scene - scene.mean((2, 3), keepdim=True)
    terms = torch.cat([torch.ones_like(scene), centred, slopes(x)[0], slopes(y)[1]], 1)
    terms, target = (terms * inside).flatten(2), (difference * inside).flatten(2)
    weights = alignment.least_squares(terms, target)
    return weights[:, :, :2] @ terms[:, :2], (target - weights @ terms).view_as(scene)


def _is_only_noise(residual: Tensor, scene: Tensor, inside: Tensor, noise: Tensor) -> Tensor:
    x, y = slopes(scene)
    error, steepness = blurred(residual.square(), _WINDOW), blurred(x * x + y * y, _WINDOW)

    def excess(slip: float) -> Tensor:
        return inside * (error / (noise.view(-1, 1, 1, 1) ** 2 + slip**2 * steepness)).sqrt()

    mean = excess(_MEAN_SLIP).sum((1, 2, 3)) / inside.sum((1, 2, 3))
    worst_limit = (_SPOT_BASE + _SPOT_GROWTH * mean).clamp(max=_WORST_LIMIT)
    return (mean < _MEAN_LIMIT) & (_largest(excess(_WORST_SLIP)) < worst_limit)


def _is_in_place(scene: Tensor, moves: Tensor) -> Tensor:
    """Whether the move leaves the edges where they are."""
    gradient = torch.stack(slopes(scene[:, 0]), -1)
    across_edges = (gradient * places(moves - STILL, SIDE) * SIDE / 2).sum(-1)
    return _norm(across_edges) < _MOST_SIMPLE_SHIFT * _norm(gradient)


def _detail_correlation(one: Tensor, other: Tensor, inside: Tensor) -> Tensor:
    one, other = ((fine_detail(grey) * inside).flatten(1) for grey in (one, other))
    # The 1 outweighs the rounding errors that are all the detail of a flat picture.
    return (one * other).sum(1) / (_norm(one) * _norm(other) + 1)


def _colour_change(one: Tensor, other: Tensor, moves: Tensor, strict: Tensor) -> Tensor:
    """An edit of tone makes colours paler or stronger, which counts only where `strict`."""
    one, other = one - _GREY, moved(other, moves) - _GREY
    is_paler = one.square().sum(1, keepdim=True) < other.square().sum(1, keepdim=True)
    pale, strong = torch.where(is_paler, one, other), torch.where(is_paler, other, one)
    share = (pale * strong).sum(1, keepdim=True) / (strong.square().sum(1, keepdim=True) + 1)
    change = pale - share.relu().masked_fill(strict.view(-1, 1, 1, 1), 1) * strong
    return _largest(blurred(change * overlap(moves, one.shape[-1]), _WINDOW))


def _corners(scene: Tensor, inside: Tensor) -> Tensor:
    """How many spots have detail in two directions, as Shi and Tomasi count them."""
    x, y = slopes(scene - blurred(scene, 2))
    xx, yy, xy = (blurred(product, _WINDOW) for product in (x * x, y * y, x * y))
    mean, spread = (xx + yy) / 2, torch.hypot((xx - yy) / 2, xy)
    weaker, stronger = mean - spread, mean + spread
    distinct = (weaker > 0.1 * stronger) & (weaker > 0.01)  # Not an edge, and not rounding.
    return (inside * (distinct & (weaker == F.max_pool2d(weaker, 3, 1, 1)))).sum((1, 2, 3))


def _norm(values: Tensor) -> Tensor:
    return values.flatten(1).norm(dim=1)


def _largest(values: Tensor) -> Tensor:
    return values.abs().flatten(1).amax(1)
