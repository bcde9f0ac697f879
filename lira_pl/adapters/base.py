"""The base class of every method."""

import random
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters import networks
from lira_pl.adapters.algebra import unit
from lira_pl.adapters.fitted import Fitted, learned, part, parts
from lira_pl.adapters.settings import calibrated
from lira_pl.adapters.task import Features, Task, copied, in_batches, require_sets, take
from lira_pl.errors import LiraError
from lira_pl.matrices import dots

if TYPE_CHECKING:
    from lira_pl.adapters.constants import Entry

__all__ = ["Adapter", "Fitted", "calibrated", "learned", "part", "parts"]

Scorer = Callable[[Features], Tensor]  # From queries to their logits.


@dataclass(eq=False, repr=False)
class Adapter(Fitted):
    """Fit on a task, then score queries. A query's scores never depend on the other queries.

    A subclass writes `fit` and `logits`. The result of `fit` depends only on the settings and the
    task. So each `fit` first runs the constructor again, with the global generators seeded from the
    task, and gets a copy of the task, as `x /= x.norm()` would change it for other methods.
    Built-in classes are spared the seeding and the copies: their tests show that they need neither.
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

    def checked_logits(
        self, queries: Features, classes: int | None, scorer: Scorer | None = None
    ) -> Tensor:
        """`forward` or `scorer`, with an error for logits of the wrong shape or not finite."""
        with self.seeded(0):
            logits = scorer(copied(queries)) if scorer else self(queries)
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

    def for_new_classes(self, task: Task, text: Tensor) -> Scorer:
        """What scores the classes that base-to-new keeps out of `task`, which it was fitted on.

        `text` is new classes × templates × D, and the result gives Q × new classes logits. Unless
        a method has something better, they are the zero-shot ones.
        """
        weights = unit(replace(task, text=text).prototypes)
        return lambda queries: task.logit_scale * dots(unit(queries["original"]), weights)

    def held_out_queries(self, task: Task, rows: Tensor) -> Iterator[Features]:
        """These support images as batches of queries."""
        return in_batches(take(task.as_queries, rows))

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
        """The sets that `logits` is known to read. A user's may read any that it was fitted on."""
        return self.required_sets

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
        return nullcontext() if cls.is_built_in() else global_generators_from(seed)

    def _fit_afresh(self, fit: Callable[..., Any], /, task: Task, *args: Any, **kwargs: Any) -> Any:
        self._check(task)
        with self.seeded(task.seed), torch.inference_mode(False), torch.enable_grad():
            if not (self._is_blank and self.is_built_in()):
                self.reset()
                self.to(task.text.device)
            before = {name: networks.pieces(child) for name, child in self._modules.items()}
            result = fit(self, task if self.is_built_in() else task.clone(), *args, **kwargs)
        self._enter_evaluation_mode()
        made = {
            name: child
            for name, child in self._modules.items()
            if networks.pieces(child).keys() != before.get(name, {}).keys()
        }
        if made:
            self.task_outline = task.outline()
            with suppress(*networks.UNSTORABLE):
                self.made_by_fit = {n: networks.layers_of(made[n], type(self)) for n in made}
        return result

    def _check(self, task: Task) -> None:
        name = type(self).__name__
        require_sets(task.support, self.required_sets, name)
        self.require_unlabelled(task.has_unlabelled)
        if not self.allows_empty_classes and not task.counts.all():
            raise LiraError(
                f"{name} needs a labelled image of every class, and class "
                f"{int(task.counts.argmin())} has none. Label one, or choose another method."
            )

    def _make_children(self, state: Mapping[str, Any]) -> None:
        """If the file lacks a network's layers, only `fit` on random features can make them."""
        super()._make_children(state)
        with suppress(*networks.UNSTORABLE):
            for name, layers in state["made_by_fit"].items():
                setattr(self, name, networks.rebuilt(layers, state, name, type(self)))
            return
        if "task_outline" not in state:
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


@contextmanager
def global_generators_from(seed: int) -> Iterator[None]:
    """Within this block, the generators of torch, NumPy and Python start from `seed`."""
    generators = [torch.default_generator, *torch.cuda.default_generators]
    torch_states = [generator.get_state() for generator in generators]
    numpy_state, python_state = np.random.get_state(), random.getstate()
    for generator in generators:
        generator.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)
    try:
        yield
    finally:
        for generator, state in zip(generators, torch_states, strict=True):
            generator.set_state(state)
        np.random.set_state(numpy_state)
        random.setstate(python_state)
