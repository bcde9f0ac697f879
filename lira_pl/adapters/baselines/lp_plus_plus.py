"""LP++ (Huang et al., 2024): logit_c = f·w_c + b_c + a_c·(f·t_c), with data-driven step sizes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from pydantic import PositiveInt
from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.base import Adapter, learned
from lira_pl.adapters.task import Features, Task, take
from lira_pl.adapters.training import logit_gradient, sgd, train
from lira_pl.matrices import dots

# Both are the authors'.
_TEXT_SCALE = 250  # Each a_c starts at this times the mean cosine of an image with its own text.
_TEXT_PERIOD = 10  # a takes one step for this many steps of w and b.


@dataclass(eq=False)
class LpPlusPlus(Adapter):
    steps: PositiveInt = 300
    # Step a by the sum of all its gradients so far, as the reference does.
    accumulate: bool = False

    text: Tensor = learned()
    w: Tensor = learned()
    b: Tensor = learned()
    a: Tensor = learned()

    tunable = True

    def fit(self, task: Task) -> None:
        # The authors train on one view of each image. The last is augmented, if any view is.
        f, labels = unit(task.support["original"][:, -1]), task.labels
        self.text = unit(task.prototypes)
        cosines = dots(f, self.text)
        self.w = task.class_means(f) * task.shots
        uniform = torch.rand(task.classes, generator=task.generator).to(f)
        self.b = (2 * uniform - 1) / f.shape[1] ** 0.5
        own_cosine = float(task.class_means(cosines).diagonal().mean())
        self.a = torch.full_like(self.b, _TEXT_SCALE * own_cosine)
        gram = dots(f, f) if len(f) < f.shape[1] else dots(f.T, f.T)
        rate_w = 4 * len(f) / float(torch.linalg.eigvalsh(gram)[-1])
        rate_a = len(f) / (4 * float(cosines.square().sum(0).max()))
        for_a = torch.zeros_like(self.a)
        validation = _few_shot_validation(task)
        best: tuple[int, list[Tensor]] = (0, [self.w, self.b, self.a])

        def gradients(rows: Tensor, step: int) -> Sequence[Tensor]:
            error = logit_gradient(dots(f, self.w) + self.b + self.a * cosines, labels)
            for_a.mul_(self.accumulate).add_((error * cosines).sum(0))
            return dots(error.T, f.T), error.sum(0)

        def after_step(step: int) -> None:
            nonlocal best
            if (step + 1) % _TEXT_PERIOD == 0:
                self.a -= rate_a * for_a
            if validation:
                right = int((self.logits(validation[0]).argmax(1) == validation[1]).sum())
                if right >= best[0]:
                    best = right, [self.w.clone(), self.b.clone(), self.a.clone()]

        optimizer = sgd([self.w, self.b])
        train(optimizer, gradients, lambda: [labels], self.steps, lambda *_: rate_w, after_step)
        self.w, self.b, self.a = best[1]

    def logits(self, queries: Features) -> Tensor:
        return dots(unit(queries["original"]), self.w + self.a[:, None] * self.text) + self.b


def _few_shot_validation(task: Task) -> tuple[Features, Tensor] | None:
    """LP++ picks its step on as many validation images a class as it has support images."""
    if not task.validation:
        return None
    features, labels = task.validation
    order = torch.randperm(len(labels), generator=task.generator).to(labels)
    rows = torch.cat([order[labels[order] == c][:n] for c, n in enumerate(task.counts.tolist())])
    return take(features, rows), labels[rows]
