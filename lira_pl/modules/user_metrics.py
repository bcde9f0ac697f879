"""A user's torchmetrics metrics, by the columns that they fill."""

import inspect
import pkgutil
import re
from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor
from torchmetrics import Metric

from lira_pl.adapters.user_code import code_digest
from lira_pl.errors import LiraError
from lira_pl.settings.common import Method
from lira_pl.storage.hashing import plain

_TRIAL_CLASSES = 1000  # Enough for any top_k, until the true number is known.


def by_column(paths: Iterable[str]) -> dict[str, str]:
    """Each is [COLUMN=]MODULE.CLASS[:SETTING=VALUE,...]. By default the class names the column."""
    found: dict[str, str] = {}
    for given in paths:
        path = re.sub(r"^\w+=", "", given)
        name = given.removesuffix(path)[:-1] or path.partition(":")[0].rpartition(".")[2]
        if found.setdefault(name, path) != path:
            raise LiraError(f"Two metrics are called {name}. Name one, as in other={path}.")
    return found


class UserMetric:
    """From an instance, or from a class's path, which is told the number of classes if it asks."""

    def __init__(self, name: str, given: Metric | str):
        if not re.fullmatch(r"(?!val_)[A-Za-z]\w*(?<!_se)", str(name)):
            raise LiraError(
                f"{name!r} cannot name a metric's column. Use letters, digits and underscores, "
                "with no val_ at the start and no _se at the end."
            )
        self.name, self.given = name, given
        metric = self.fresh(_TRIAL_CLASSES)
        kind, states = type(metric), metric.metric_state
        settings = {
            key: value.tolist() if isinstance(value, Tensor) else value
            for key, value in vars(metric).items()
            if isinstance(value, int | float | str | tuple | list | Tensor)
            if not key.startswith("_") and key not in {*states, "training"}
        }
        is_own = not kind.__module__.startswith("torchmetrics.")
        self.identity: dict[str, Any] = {
            "class": given if isinstance(given, str) else repr(metric),
            "settings": {} if isinstance(given, str) else plain(settings),
            "code": code_digest(kind) if is_own else None,
            "higher_is_better": metric.higher_is_better,
        }

    def fresh(self, classes: int) -> Metric:
        made = self._built(self.given, classes) if isinstance(self.given, str) else self.given
        if not isinstance(made, Metric):
            raise LiraError(
                f"The metric {self.name} must be an instance of a torchmetrics.Metric, or the path "
                "of such a class."
            )
        metric = made.clone()
        metric.reset()
        for one in metric.modules():  # Every process sees all the logits, so none are merged.
            vars(one)["distributed_available_fn"] = None
        return metric

    def update(self, metric: Metric, logits: Tensor, labels: Tensor) -> None:
        """torchmetrics would take logits from 0 to 1 for probabilities, but never their logs."""
        try:
            metric.update(logits.float().log_softmax(1), labels.clone())
        except (ValueError, RuntimeError, TypeError) as error:
            raise LiraError(
                f"The metric {self.name} must take logits of {logits.shape[1]} classes, and "
                f"labels. It said: {error}"
            ) from error

    def value(self, metric: Metric) -> float:
        try:
            return float(metric.compute())
        except (ValueError, RuntimeError, TypeError) as error:
            raise LiraError(f"The metric {self.name} must give one number: {error}") from error

    def _built(self, path: str, classes: int) -> object:
        try:
            method = Method.model_validate(path)
            kind = pkgutil.resolve_name(method.name)
            taken: Mapping[str, Any] = inspect.signature(kind).parameters
            known = {"task": "multiclass", "num_classes": classes}
            return kind(**{k: v for k, v in known.items() if k in taken} | method.settings)
        except (ImportError, AttributeError, ValueError, TypeError) as error:
            raise LiraError(
                f"Could not make the metric {path}: {error}. Give a class's path, such as "
                "my_module.MyMetric, and run from the folder that holds its module."
            ) from error
