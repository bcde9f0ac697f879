"""What the class names say about an image's class, and how well the support set bears them out."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from lira_pl.adapters.algebra import centred, unit
from lira_pl.adapters.base import Fitted, learned
from lira_pl.adapters.lira_plus.census import Census
from lira_pl.adapters.task import Task
from lira_pl.matrices import dots

_SAME_NAME = 1 - 1e-5  # The cosine of identical text features, less float32's rounding.
_LEFT_OUT = -1e4  # A logit that adds nothing to a sum of exponentials.
_VARIANCE_PRIOR_IMAGES = 3  # Each logit's variance shrinks to the mean one by 3 / (N + 3).
_LEAD_PRIOR_IMAGES = 3  # A class of n images has its lead shrunk to the pooled one by 3 / (n + 3).
_USUAL_NLL, _WORST_NLL = 1.0, 8.0  # The first counts as one more image.


@dataclass(eq=False)
class NameEvidence(Fitted):
    """A class's standardised zero-shot logit is higher on its own images by its lead (d′)."""

    text: Tensor = learned()
    readable: Tensor = learned()  # C: false for classes that share their text features.
    all_readable: bool = field(init=False, default=False)  # A traced graph cannot ask the tensor.
    bias: Tensor = learned()  # C: what each logit is on an image of another class.
    deviation: Tensor = learned()
    leads: Tensor = learned()
    nll: float = learned()  # Of the zero-shot logits on the support set.

    def fit(self, task: Task, census: Census) -> None:
        text = unit(task.prototypes)
        self.text = task.logit_scale * (text - text.mean(0))
        self.readable = (dots(text, text) > _SAME_NAME).sum(1) == 1
        self.all_readable = bool(self.readable.all())
        logits = self.zero_shot(task.as_queries["original"])
        losses = F.cross_entropy(logits, task.labels, reduction="none")[:, None]

        shares = census.shares(half=1)  # Nearly even, since it is the classes that differ most.
        error = float((shares.square() / census.counts.clamp(min=1)).sum())
        images = 1 / error if error else 0.0  # The effective sample size, 1 / Σ weight².
        class_means = census.class_means(logits)
        mean = shares @ class_means
        variance = shares @ census.class_means(logits.sub_(mean).square_())
        prior = _VARIANCE_PRIOR_IMAGES / (census.images + _VARIANCE_PRIOR_IMAGES)
        self.deviation = (variance.lerp(variance.mean(), prior) + 1e-6).sqrt()

        # The mean holds a share of each class's own images, so it is above the bias.
        excess, others = (class_means.diagonal() - mean) * self.readable, (1 - shares) + 1e-6
        judged = shares * self.readable
        pooling = judged / (judged @ others + 1e-4)
        self.bias = mean - (pooling @ excess) * centred(shares)

        common = pooling @ (excess / self.deviation)
        proven = (common - max(images, 1) ** -0.5).relu()  # Beyond one standard error.
        own = excess / self.deviation / others - common
        trust = census.counts / (census.counts + _LEAD_PRIOR_IMAGES)
        self.leads = (proven + trust * own).relu() * self.readable * (census.seen_classes > 1)

        nll = min(float(shares @ census.class_means(losses)[:, 0]), _WORST_NLL)
        self.nll = (images * nll + _USUAL_NLL) / (images + 1)

    def zero_shot(self, features: Tensor) -> Tensor:
        """Centred logits. A class whose name cannot be read has the probability 1/C."""
        logits = dots(unit(features), self.text)
        if self.all_readable:
            return logits
        total = torch.where(self.readable, logits, _LEFT_OUT).logsumexp(1, keepdim=True)
        average = total - self.readable.sum().clamp(min=1).to(logits.dtype).log()
        return centred(torch.where(self.readable, logits, average * self.readable.any()))

    def likelihoods(self, zero_shot: Tensor) -> Tensor:
        """Log ratios of unit Gaussians with and without the lead, for centred scores."""
        scores = centred((zero_shot - self.bias) / self.deviation)
        return self.leads * (scores - self.leads * (1 / 2 - 1 / len(self.leads)))
