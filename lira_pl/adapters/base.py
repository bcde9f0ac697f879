"""The adapter contract."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from lira_pl.adapters.fitted import Fitted, learned, part, parts
from lira_pl.adapters.seeding import seeded
from lira_pl.adapters.settings import calibrated
from lira_pl.adapters.task import Features, Task, require_sets, take
from lira_pl.errors import LiraError

if TYPE_CHECKING:
    from lira_pl.adapters.constants import Entry

__all__ = ["Adapter", "Fitted", "calibrated", "learned", "part", "parts"]


@dataclass(eq=False, repr=False)
class Adapter(Fitted):
    """Fit on a task, then score queries. A query's scores never depend on the other queries.

    The result of `fit` depends only on the settings and the task. For a user's class, `fit` runs
    the constructor again, with the global generators seeded from the task.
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
        require_sets(queries, self.feature_sets, type(self).__name__)
        return self.logits(queries)

    def checked_logits(self, queries: Features, classes: int | None) -> Tensor:
        """`forward`, with an error for logits of the wrong shape or that are not finite."""
        with self.seeded(0):
            logits = self(queries)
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
        chosen = self.settings.get("features")
        return (
            ("original", chosen)
            if isinstance(chosen, str) and chosen != "original"
            else ("original",)
        )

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
    def _fitting(self, task: Task, *args: Any, **kwargs: Any) -> Iterator[None]:
        name = type(self).__name__
        require_sets(task.support, self.required_sets, name)
        self.require_unlabelled(bool(task.unlabelled))
        if not self.allows_empty_classes and not task.counts.all():
            raise LiraError(
                f"{name} needs a labelled image of every class, and class "
                f"{int(task.counts.argmin())} has none. Label one, or choose another method."
            )
        if self.is_built_in():
            with super()._fitting():
                yield
            return
        with seeded(task.seed), torch.inference_mode(False), torch.enable_grad():
            self._begin(rebuild=True)
            self.to(task.text.device)
            children = set(self._modules)
            yield
            self._evaluating()
            if set(self._modules) - children or any(True for _ in self.parameters()):
                self.task_outline = task.outline()
            if len(task.support) > 1 and len(task.labels):
                self.sets_read = self._sets_read_by_logits(take(task.as_queries, slice(2)))

    @torch.no_grad()
    def _sets_read_by_logits(self, queries: Features) -> list[str]:
        watched = _WatchedFeatures(queries)
        self.logits(watched)
        return [name for name in queries if name in {*watched.read, *self.required_sets}]

    def _make_children(self, state: Mapping[str, Any]) -> None:
        """Only the user's code can build the networks of its `fit`, so run it on a stand-in."""
        super()._make_children(state)
        if "task_outline" not in state or self.is_fitted:
            return
        present = self.state()
        wanted = {k: v for k, v in state.items() if "." in k and isinstance(v, Tensor)}
        if any(name not in present or not _fits(present[name], t) for name, t in wanted.items()):
            device = next(iter(wanted.values())).device
            self._build_networks(Task.stand_in(state["task_outline"]).to(device))

    def _build_networks(self, task: Task) -> None:
        self.fit(task)


def _fits(room: Tensor, tensor: Tensor) -> bool:
    return torch.nn.parameter.is_lazy(room) or room.shape == tensor.shape


class _WatchedFeatures(Mapping[str, Tensor]):
    def __init__(self, features: Features):
        self.features, self.read = features, set[str]()

    def __getitem__(self, name: str) -> Tensor:
        self.read.add(name)
        return self.features[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.features)

    def __len__(self) -> int:
        return len(self.features)
