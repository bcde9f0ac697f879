"""The base class of every method."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from lira_pl.adapters.dataclass_module import Arguments
from lira_pl.adapters.feature_use import sets_read_by
from lira_pl.adapters.fitted import Fitted, learned, part, parts
from lira_pl.adapters.seeding import seeded
from lira_pl.adapters.settings import calibrated
from lira_pl.adapters.task import Features, Task, copied, require_sets
from lira_pl.errors import LiraError

if TYPE_CHECKING:
    from lira_pl.adapters.constants import Entry

__all__ = ["Adapter", "Fitted", "calibrated", "learned", "part", "parts"]


@dataclass(eq=False, repr=False)
class Adapter(Fitted):
    """Fit on a task, then score queries. A query's scores never depend on the other queries.

    A subclass writes `fit` and `logits`. The result of `fit` depends only on the settings and the
    task. To keep that promise for a user's class, each `fit` first runs the constructor again, and
    the global generators are seeded from the task while both run. A user's class also gets copies
    of the task and the queries, because its `x /= x.norm()` would change them for other methods.
    """

    tunable: ClassVar[bool] = False  # Whether `fit` uses a task's validation data.
    learns_from_unlabelled: ClassVar[bool] = False  # Whether `fit` uses `task.unlabelled`.
    needs_unlabelled: ClassVar[bool] = False  # Whether `fit` makes no sense without them.
    allows_empty_classes: ClassVar[bool] = False  # Whether `task.counts` may hold zeros.

    @abstractmethod
    def fit(self, task: Task) -> None: ...

    @abstractmethod
    def logits(self, queries: Features) -> Tensor:
        """Q × D features by set, as the encoders gave them, to Q × C logits."""

    def forward(self, queries: Features) -> Tensor:
        if not self.is_fitted:
            raise LiraError(f"{type(self).__name__} is not fitted yet. Call its `fit` first.")
        if isinstance(queries, Tensor):
            raise LiraError('An adapter takes features by name. Give {"original": features}.')
        require_sets(queries, self.feature_sets, type(self).__name__)
        return self.logits(queries if self.is_built_in() else copied(queries))

    def checked_logits(self, queries: Features, classes: int | None) -> Tensor:
        """`forward`, with an error for logits of the wrong shape or that are not finite."""
        with self.seeded(0):
            logits = self(queries)
        if not isinstance(logits, Tensor):
            raise LiraError(
                f"{type(self).__name__}.logits returned {type(logits).__name__}. Return a tensor."
            )
        wanted = len(next(iter(queries.values()))), classes or logits.shape[-1]
        if logits.shape != wanted:
            fault = f"of shape {[*logits.shape]}, where queries × classes is {[*wanted]}"
        elif not logits.amax(1).isfinite().all():
            fault = "that are not finite"
        else:
            return logits
        raise LiraError(f"{type(self).__name__} gave logits {fault}. Check its code and settings.")

    @classmethod
    def calibrate(cls, pool: Iterable[Any], settings: Mapping[str, Any], **options: Any) -> "Entry":
        """Choose the method's constants on a pool of tasks, keeping `settings` as they are."""
        raise LiraError(f"{cls.__name__} has no constants to calibrate.")

    @property
    def required_sets(self) -> tuple[str, ...]:
        """The feature sets that a task must have."""
        chosen: Any = self.settings.get("features")
        is_another = isinstance(chosen, str) and chosen != "original"
        return ("original", chosen) if is_another else ("original",)

    @property
    def feature_sets(self) -> tuple[str, ...]:
        """The feature sets that `logits` reads, once the adapter is fitted."""
        return tuple(getattr(self, "sets_read", self.required_sets))

    @property
    def needs_adapted(self) -> bool:
        return "adapted" in self.feature_sets

    @property
    def settings_in_use(self) -> dict[str, Any]:
        """The settings, with the values that `fit` chose in their place."""
        return self.settings

    @classmethod
    def require_unlabelled(cls, has_unlabelled: bool) -> None:
        if cls.needs_unlabelled and not has_unlabelled:
            raise LiraError(
                f"{cls.__name__} needs unlabelled images. Give `eval` --unlabelled test, give "
                "`adapt` --unlabelled FOLDER, or choose another method."
            )

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("lira_pl.")

    @classmethod
    def seeded(cls, seed: int) -> AbstractContextManager[None]:
        """Built-in adapters draw only from `task.generator`. A user's may draw from anywhere."""
        return nullcontext() if cls.is_built_in() else seeded(seed)

    @contextmanager
    def _fitting(self, task: Task, *args: Any, **kwargs: Any) -> Iterator[Arguments]:
        self._check(task)
        with super()._fitting() if self.is_built_in() else self._fitting_users_class(task):
            yield (task if self.is_built_in() else task.clone(), *args), kwargs

    def _check(self, task: Task) -> None:
        name = type(self).__name__
        require_sets(task.support, self.required_sets, name)
        self.require_unlabelled(task.has_unlabelled)
        if not self.allows_empty_classes and not task.counts.all():
            raise LiraError(
                f"{name} needs a labelled image of every class, and class "
                f"{int(task.counts.argmin())} has none. Label one, or choose another method."
            )

    @contextmanager
    def _fitting_users_class(self, task: Task) -> Iterator[None]:
        """Build it again under the task's seed, and note afterwards what built-in ones declare."""
        with seeded(task.seed), torch.inference_mode(False), torch.enable_grad():
            self.reset()
            self.to(task.text.device)
            children = set(self._modules)
            yield
            self._enter_evaluation_mode()
            if set(self._modules) - children or list(self.parameters()):
                self.task_outline = task.outline()  # For `_make_children`, when it is loaded.
            if len(task.support) > 1 and len(task.labels):
                read = {*self.required_sets, *sets_read_by(self.logits, task.as_queries)}
                self.sets_read = [name for name in task.support if name in read]

    def _make_children(self, state: Mapping[str, Any]) -> None:
        """Only a user's own `fit` can build its networks, so it is run on random features."""
        super()._make_children(state)
        if "task_outline" not in state or self.is_fitted:
            return
        present = self.state()
        wanted = {k: v for k, v in state.items() if "." in k and isinstance(v, Tensor)}
        if not all(_can_hold(present.get(name), tensor) for name, tensor in wanted.items()):
            device = next(iter(wanted.values())).device
            self._build_networks(Task.stand_in(state["task_outline"]).to(device))

    def _build_networks(self, task: Task) -> None:
        self.fit(task)


def _can_hold(room: Tensor | None, tensor: Tensor) -> bool:
    return room is not None and (torch.nn.parameter.is_lazy(room) or room.shape == tensor.shape)
