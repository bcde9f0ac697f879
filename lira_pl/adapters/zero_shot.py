"""CLIP's own classifier (Radford et al., 2021): Eq. 12 of the LiRA-CLIP paper."""

from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.base import Adapter
from lira_pl.adapters.task import Features, Task
from lira_pl.matrices import dots


class ZeroShot(Adapter):
    def fit(self, task: Task) -> None:
        self.weights = unit(task.prototypes)
        self.logit_scale = task.logit_scale

    def cosines(self, queries: Features) -> Tensor:
        return dots(unit(queries["original"]), self.weights)

    def logits(self, queries: Features) -> Tensor:
        return self.logit_scale * self.cosines(queries)
