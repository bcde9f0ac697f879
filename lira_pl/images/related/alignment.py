"""The move that lays one miniature over another: found by correlation, refined by Lucas–Kanade."""

from collections.abc import Callable

import torch
from torch import Tensor

from lira_pl.images.related.miniatures import blurred, moved, places, positions, slopes

STILL = torch.eye(2, 3, dtype=torch.float32)[None]

_COARSE_SIDE = 32
_ZOOMS = (0.8, 0.89, 1.0, 1.12, 1.25)  # Any zoom between is within a coarse pixel of one of them.
_COARSE_STEPS, _FINE_STEPS = 4, 2
_INNER = 0.88  # Nearer the border, a filter's result depends on what was cropped off.


def outlines(grey: Tensor) -> Tensor:
    """Coarse detail at an even strength, so that a few strong edges do not decide the alignment."""
    band = blurred(grey, 1.2, _COARSE_SIDE) - blurred(grey, 4, _COARSE_SIDE)
    return band / (blurred(band.square(), 3) + 1).sqrt()


def fine_detail(grey: Tensor) -> Tensor:
    return blurred(grey, 0.8) - blurred(grey, 2)


def rough_moves(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The zoom and shift at which two batches of `outlines` correlate best, and the correlation."""
    spectrum, tables = torch.fft.rfft2(first).conj(), []
    for zoom in _ZOOMS:
        zoomed = moved(second, zoom * STILL.expand(len(second), 2, 3), outside="zeros")
        norms = first.flatten(1).norm(dim=1) * zoomed.flatten(1).norm(dim=1) / max(zoom, 1)
        by_shift = torch.fft.irfft2(spectrum * torch.fft.rfft2(zoomed)).flatten(1)
        tables.append(by_shift / norms[:, None].clamp(min=1e-6))
    correlations, best = torch.cat(tables, 1).max(1)
    table, y, x = best // _COARSE_SIDE**2, best // _COARSE_SIDE % _COARSE_SIDE, best % _COARSE_SIDE
    shifts = (torch.stack([x, y], 1) * 2 / _COARSE_SIDE + 1) % 2 - 1  # The correlation wraps round.
    moves = STILL.repeat(len(first), 1, 1)
    moves[:, :, 2] = shifts
    return moves * first.new_tensor(_ZOOMS)[table, None, None], correlations


def exact_moves(first: Tensor, second: Tensor, moves: Tensor) -> Tensor:
    """Refine rough moves between grey miniatures, to include any stretch and slight turn."""
    coarse = outlines(second)
    moves = _lucas_kanade(outlines(first), lambda by: moved(coarse, by), moves, _COARSE_STEPS)
    # Filtering after the move gives both pictures the same filter, whatever the zoom.
    return _lucas_kanade(
        fine_detail(first), lambda by: fine_detail(moved(second, by)), moves, _FINE_STEPS
    )


def overlap(moves: Tensor, side: int) -> Tensor:
    """1 for the first picture's pixels that lie well inside both pictures, and otherwise 0."""
    from_centre = torch.maximum(places(moves, side).abs(), places(STILL, side).abs())
    return (torch.maximum(*from_centre.unbind(-1)) < _INNER)[:, None].float()


def _lucas_kanade(
    first: Tensor, second_moved: Callable[[Tensor], Tensor], moves: Tensor, steps: int
) -> Tensor:
    """Gauss–Newton on the squared difference, in the inverse compositional form."""
    side = first.shape[-1]
    jacobian = torch.cat([s.flatten(2) * positions(side) for s in slopes(first)], 1) * side / 2
    for _ in range(steps):
        inside = jacobian * overlap(moves, side).flatten(2)
        step = least_squares(inside, (second_moved(moves) - first).flatten(2))
        moves = moves - moves[:, :, :2] @ step.view(-1, 2, 3)
    return moves


def least_squares(terms: Tensor, target: Tensor) -> Tensor:
    """The weights, N × 1 × K, of the terms (N × K × pixels) that best make up the target."""
    gram = terms @ terms.mT
    diagonal = gram.diagonal(dim1=1, dim2=2)
    diagonal.mul_(1 + 1e-4).add_(1)  # A flat or striped picture leaves some weights undetermined.
    return torch.linalg.solve_ex(gram, terms @ target.mT)[0].mT
