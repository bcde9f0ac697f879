"""What a module measures, with the names and the units of results.csv."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from lira_pl.errors import LiraError, listed
from lira_pl.metrics import SetQuality, standard_metrics
from lira_pl.metrics.functional import Outcomes
from lira_pl.modules.user_metrics import UserMetric, by_column
from lira_pl.settings.scoring import Scoring

_NOT_PERCENT = ("nll", "brier", "aurc", "size")
_DECIMALS = 8  # More would only show float rounding, as in 57.99999999999999.


def module_options(settings: Scoring) -> list[dict[str, Any]]:
    """The keywords of `FewShotModule` that a command's flags stand for, for each calibrator."""
    shared = settings.model_dump(include={"coverage", "set_score", "bins"})
    shared["metrics"] = by_column(settings.metrics or ())
    return [{"calibrator": name, **shared} for name in settings.calibrators]


class ScoringOptions:
    """Those keywords of one module, checked."""

    def __init__(
        self, calibrator: str | None, metrics: Mapping[str, Metric | str] | None, **others: Any
    ):
        given = Scoring.checked({"calibrators": [calibrator or "none"], **others})
        self.calibrator, self.set_score = given.calibrators[0], given.set_score
        self.coverage, self.bins = sorted(given.coverage or ()), sorted(given.bins or ())
        if not hasattr(metrics or {}, "items"):
            raise LiraError('Give the metrics by name, as in metrics={"f1": ...}.')
        self.metrics = [UserMetric(*pair) for pair in (metrics or {}).items()]
        if self.metrics:
            ours = {*self.built_in_columns, "harmonic_mean", "n_test"}
            if taken := [one.name for one in self.metrics if one.name in ours]:
                raise LiraError(f"{listed(taken)} is a column already. Give another name.")

    @property
    def built_in_columns(self) -> list[str]:
        of_sets = [self.set_column(c, part) for c in self.coverage for part in SetQuality.PARTS]
        return [*standard_metrics(2, self.bins), *of_sets]

    @property
    def changed(self) -> dict[str, Any]:
        """The keywords that differ from their defaults, but for `metrics`, which are not plain."""
        usual = {"calibrator": "none", "coverage": [], "set_score": "lac", "bins": []}
        return {name: getattr(self, name) for name in usual if getattr(self, name) != usual[name]}

    @property
    def identity(self) -> dict[str, Any]:
        metrics = {one.name: one.identity for one in self.metrics}
        return self.changed | ({"metrics": metrics} if metrics else {})

    def set_column(self, coverage: float, part: str) -> str:
        start = "set" if self.set_score == "lac" else self.set_score
        return f"{start}{100 * coverage:.10g}_{part}".replace(".", "_")


class Measures:
    """Of one query set. Under DDP every process sees all the logits, so nothing is merged."""

    def __init__(self, options: ScoringOptions, classes: int, device: torch.device):
        self.options, local = options, {"sync_on_compute": False}
        self.standard = standard_metrics(classes, options.bins, **local).to(device)
        self.sets = [SetQuality(classes, c, **local).to(device) for c in options.coverage]
        self.users = [(one, one.fresh(classes).to(device)) for one in options.metrics]

    def update(self, logits: Tensor, labels: Tensor, sets: Sequence[Tensor] = ()) -> None:
        """`sets` has those of each coverage, if there are any."""
        self.standard.update(logits, labels)
        for quality, members in zip(self.sets, sets, strict=False):
            quality.update(members, labels.long())
        for one, metric in self.users:
            one.update(metric, logits, labels)

    @property
    def outcomes(self) -> Outcomes:
        return self.standard["accuracy"].outcomes  # type: ignore[return-value]

    def results(self) -> dict[str, float]:
        found = _in_units(self.standard.compute())
        for one in self.sets:
            parts = _in_units(one.compute()) if one.update_called else {}
            found |= {self.options.set_column(one.coverage, k): v for k, v in parts.items()}
        found |= {one.name: one.value(metric) for one, metric in self.users}
        return {name: round(value, _DECIMALS) for name, value in found.items()}


def _in_units(values: Mapping[str, Tensor]) -> dict[str, float]:
    return {name: float(v) * (1 if name in _NOT_PERCENT else 100) for name, v in values.items()}
