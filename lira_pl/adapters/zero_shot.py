"""CLIP's own classifier (Radford et al., 2021): Eq. 12 of the LiRA-CLIP paper."""

from dataclasses import dataclass

from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.base import Adapter, learned
from lira_pl.adapters.task import Features, Task
from lira_pl.matrices import dots


@dataclass(eq=False)
class ZeroShot(Adapter):
    weights: Tensor = learned()
    logit_scale: float = learned()

    allows_empty_classes = True

    def fit(self, task: Task) -> None:
        self.weights = unit(task.prototypes)
        self.logit_scale = task.logit_scale

    def cosines(self, queries: Features) -> Tensor:
        return dots(unit(queries["original"]), self.weights)

    def logits(self, queries: Features) -> Tensor:
        return self.logit_scale * self.cosines(queries)


def leaves_new_classes_to_zero_shot(kind: type[Adapter]) -> bool:
    return kind is not ZeroShot and kind.for_new_classes is Adapter.for_new_classes
