"""What makes a classifier repeat the answers of the sorted pile that it was taught from.

Kernel ridge regression fits what the classifier gets wrong on the pile: the differences in each
image's log probabilities and in its novelty. Far from the pile's images, that correction fades.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from lira_pl.adapters.algebra import centred
from lira_pl.adapters.base import Fitted, learned, part
from lira_pl.adapters.lira_plus.pile.projection import Projection
from lira_pl.adapters.task import QUERIES_PER_BATCH, Features, in_batches
from lira_pl.matrices import dots

Scores = tuple[Tensor, Tensor]  # Q × C logits, and Q novelties.

# The kernel is Laplace's, exp(−distance), whose peak lets near neighbours have different answers.
_ROUNDED = 1e-3  # Added to the squared distance, so that rounding does not move an answer.
_RIDGE = 0.001  # Small, since the pile's answers are to be repeated and not smoothed.
_FLOOR = 0.002  # Shared among the classes. Differences far below it are not worth fitting.
_TRUST = 0.6  # In the classifier's own logits, which were fitted to guesses and so are too sure.
_ANCHORS_A_ROUND, _ROUNDS = 2048, 4  # They bound the fit's time and the file's size.


@dataclass(eq=False)
class PileMemory(Fitted):
    projection: Projection = part(Projection)
    anchors: Tensor = learned()  # A × components: images of the pile.
    coefficients: Tensor = learned()  # (C + 1) × A

    def fit(
        self, projection: Projection, pile: Features, own: Scores, wanted: Scores, order: Tensor
    ) -> None:
        """The first rows of `order` are anchors. Later rounds add those that still differ."""
        self.projection.load_state(projection.state())
        points = torch.cat([projection(batch) for batch in in_batches(pile)])
        start, goal = _joined(*own, _TRUST), _joined(*wanted)
        rows, differs = order[:0], torch.ones(len(points), dtype=torch.bool)
        for _ in range(_ROUNDS):
            further = order[differs.index_fill_(0, rows, False)[order]][:_ANCHORS_A_ROUND]
            if not len(further):
                break
            rows = torch.cat([rows, further])
            self.anchors = points[rows]
            gram = self._kernel(self.anchors)
            gram.diagonal().add_(_RIDGE)
            solved = torch.cholesky_solve((goal - start)[rows], torch.linalg.cholesky(gram))
            self.coefficients = solved.T.contiguous()
            corrections = torch.cat([*map(self._correction, points.split(QUERIES_PER_BATCH))])
            differs = _answers(start + corrections) != _answers(goal)

    def forward(self, images: Features, logits: Tensor, novelty: Tensor) -> Scores:
        corrected = _joined(logits, novelty, _TRUST) + self._correction(self.projection(images))
        return corrected[:, :-1], corrected[:, -1]

    def _correction(self, points: Tensor) -> Tensor:
        return dots(self._kernel(points), self.coefficients)

    def _kernel(self, points: Tensor) -> Tensor:
        squares = dots(points, self.anchors).mul_(-2).add_(2 + _ROUNDED)
        return squares.sqrt_().neg_().exp_()


def _joined(logits: Tensor, novelty: Tensor, weight: float = 1.0) -> Tensor:
    floored = (logits.softmax(1) + _FLOOR / logits.shape[1]).log()
    return torch.cat([weight * centred(floored), novelty[:, None]], 1)


def _answers(scores: Tensor) -> Tensor:
    """The likeliest class, or -1 for an unknown image."""
    return scores[:, :-1].argmax(1).masked_fill(scores[:, -1] > 0, -1)
