"""The adapter contract."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, TypeVar

from torch import Tensor

from lira_pl.adapters.task import Features, Task
from lira_pl.errors import LiraError


@dataclass(eq=False)
class Fitted:
    """Something that can be saved without a pickle.

    Its dataclass fields are its settings. Whatever else `fit` leaves on it is its state: tensors,
    plain values, and further `Fitted` objects that are declared with `part`.
    """

    @property
    def settings(self) -> dict[str, Any]:
        return {
            setting.name: getattr(self, setting.name) for setting in fields(self) if setting.init
        }

    def state(self) -> dict[str, Any]:
        state: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, Fitted):
                state |= {f"{name}.{inner}": item for inner, item in value.state().items()}
            elif name not in self.settings:
                state[name] = value
        return state

    def load_state(self, state: Mapping[str, Any]) -> None:
        parts: dict[str, dict[str, Any]] = defaultdict(dict)
        for path, value in state.items():
            name, _, inner = path.partition(".")
            if inner:
                parts[name][inner] = value
            else:
                vars(self)[name] = value
        for name, inner_state in parts.items():
            vars(self)[name].load_state(inner_state)


Part = TypeVar("Part", bound=Fitted)


def part(kind: type[Part]) -> Part:
    """Declare a fitted piece of an adapter."""
    return field(init=False, repr=False, default_factory=kind)


@dataclass(eq=False)
class Adapter(Fitted, ABC):
    """Fit on a task, then score queries. A query's scores never depend on the other queries."""

    tunable: ClassVar[bool] = False  # Whether `fit` uses a task's validation data.

    @abstractmethod
    def fit(self, task: Task) -> None: ...

    @abstractmethod
    def logits(self, queries: Features) -> Tensor:
        """Q × D features, as the encoder gave them, to Q × C logits."""

    def checked_logits(self, queries: Features, classes: int) -> Tensor:
        logits, wanted = self.logits(queries), (len(queries["original"]), classes)
        if logits.shape != wanted:
            fault = f"of shape {[*logits.shape]}, where queries × classes is {[*wanted]}"
        elif not logits.amax(1).isfinite().all():
            fault = "that are not finite"
        else:
            return logits
        raise LiraError(f"{type(self).__name__} gave logits {fault}. Check its code and settings.")

    @property
    def needs_adapted(self) -> bool:
        return self.settings.get("features") == "adapted"
