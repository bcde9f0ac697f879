"""The loss of LiRA-CLIP-F on one batch, as a function of its three parameters δ."""

import math

import torch
from torch import Tensor

from lira_pl.adapters.search import leads_over

STREAM_OF_SCALAR = [[1.0, 0.0], [0.0, 1.0], [0.0, 1.0]]  # γ_clip scales CLIP; γ_llr and α, the LLR.

_SPACING = 1 / 128  # Half of this from its centre, an expansion's gradient is right to about 1e-4.
_NEGLIGIBLE = -40.0  # A class so far behind adds nothing, and its exponential could be denormal.


class FusionLoss:
    """The cross-entropy of the weighted streams, plus the Gaussian prior on δ.

    The batch never changes and δ moves slowly, so most steps would repeat a softmax over images ×
    classes. The loss is instead expanded to second order around the nearest point of a fine grid,
    and each expansion is kept.
    """

    def __init__(self, streams: Tensor, labels: Tensor, prior_precision: float):
        """`streams` is 2 × images × C."""
        # How far each class is ahead of the true one, in each stream.
        self.leads, self.prior_precision = leads_over(streams, labels).contiguous(), prior_precision
        self._expansions: dict[tuple[int, int], tuple[Tensor, Tensor, Tensor]] = {}

    def __call__(self, delta: Tensor) -> Tensor:
        clip, llr, alpha = delta.tolist()
        if not math.isfinite(clip + llr + alpha):
            return delta.sum()  # Training has diverged, which the check of the logits reports.
        nearest = round(clip / _SPACING), round((llr + alpha) / _SPACING)
        if nearest not in self._expansions:
            self._expansions[nearest] = self._expansion(nearest)
        constant, linear, quadratic = self._expansions[nearest]
        return constant + delta @ torch.addmv(linear, quadratic, delta)

    def _expansion(self, nearest: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
        """c, g and A, such that the loss near this point is c + δ·(g + A·δ)."""
        centre = self.leads.new_tensor(nearest) * _SPACING
        value, gradient, hessian = self._cross_entropy(centre)
        to_streams = centre.new_tensor(STREAM_OF_SCALAR)
        prior = centre.new_full([len(to_streams)], self.prior_precision).diag()
        return (
            value - centre @ (gradient - hessian @ centre / 2),
            to_streams @ (gradient - hessian @ centre),
            (to_streams @ hessian @ to_streams.T + prior) / 2,
        )

    def _cross_entropy(self, log_factors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Its value, and its gradient and Hessian by the logarithms of the streams' factors."""
        leads, factors = self.leads, log_factors.exp()
        logits = (factors[0] * leads[0]).addcmul_(leads[1], factors[1])
        probabilities = logits.clamp_(min=_NEGLIGIBLE).softmax(1)
        losses = logits.amax(1) - probabilities.amax(1).log()  # The true class's logit is 0.
        weighted = leads * probabilities
        means = weighted.sum(2)  # 2 × images: the lead that each image's softmax expects.
        products = torch.stack([leads.flatten(1) @ one.flatten() for one in weighted])
        covariance = (products - means @ means.T) / len(losses) * factors.outer(factors)
        gradient = factors * means.mean(1)
        return losses.mean(), gradient, covariance + gradient.diag()
