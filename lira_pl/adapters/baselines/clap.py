"""CLAP (Silva-Rodríguez et al., 2024): a probe held near the prototypes that CLIP gets right."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.base import learned
from lira_pl.adapters.baselines.linear_head import LinearHead
from lira_pl.adapters.task import QUERIES_PER_BATCH, Task
from lira_pl.matrices import dots


@dataclass(eq=False)
class Clap(LinearHead):
    """The loss is CE + (1/C)·Σ_c λ_c·‖w_c − τ_c‖²."""

    penalty: Tensor = learned()

    def start(self, task: Task) -> list[Tensor]:
        rows, labels = task.rows()
        text = task.logit_scale * unit(task.prototypes)
        right = rows.new_zeros(len(rows))
        for at in range(0, len(rows), QUERIES_PER_BATCH):
            some = slice(at, at + QUERIES_PER_BATCH)
            right[some] = dots(rows[some], text).softmax(1).gather(1, labels[some, None])[:, 0]
        self.penalty = task.class_means(right.view(len(task.labels), -1).mean(1, keepdim=True))
        return super().start(task)

    def gradients(
        self, parameters: list[Tensor], batch: tuple[Tensor, Tensor], task: Task, epoch: int
    ) -> Sequence[Tensor]:
        (w,) = parameters
        gradient = self.head_gradient(w, *batch)
        return [gradient.addcmul_(self.penalty, w - task.prototypes, value=2 / task.classes)]
