"""Choosing among a method's settings on the validation split, and what the choice then scores."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from lira_pl.errors import LiraError, listed
from lira_pl.report.charts import Axis, Curve, LineChart
from lira_pl.report.estimates import SeedMean
from lira_pl.report.looks import distinct_looks
from lira_pl.report.measures import FURTHER, STANDARD, Measure
from lira_pl.report.naming import method_name
from lira_pl.report.rows import VALIDATION
from lira_pl.report.study import Study
from lira_pl.report.table import Cell, Table

_FAMILY = ["method", "calibrator", "tuning", "constants"]  # Its members differ in their settings.
_TIE_BREAK = f"{VALIDATION}nll"


def require_objective(name: str, measures: dict[str, Measure]) -> Measure:
    allowed = {key: one for key, one in measures.items() if one.higher_is_better is not None}
    if name not in allowed:
        raise LiraError(f"--objective {name} is not among {listed(allowed, 30)}.")
    return allowed[name]


@dataclass(frozen=True)
class SweepChoice:
    """Among the variants of each method in one condition, for each number of shots."""

    study: Study
    condition: str
    objective: Measure

    @classmethod
    def of(cls, study: Study, condition: str, objective: str | None) -> "SweepChoice":
        measures = STANDARD | study.measures  # Failure AUROC is blank if no answer was wrong.
        return cls(study, condition, require_objective(objective or "accuracy", measures))

    @property
    def column(self) -> str:
        return VALIDATION + self.objective.name

    def table(self) -> Table | None:
        rows, measures = self.study.results, self.study.measures
        measured = rows[rows["condition"] == self.condition].notna().any()
        shown = [one for name, one in measures.items() if name not in FURTHER and measured[name]]
        shown = list(dict.fromkeys([self.objective, *shown]))
        lines = []
        for family in self._families():
            for shots, candidates in family.groupby("shots"):
                best = self._best(candidates)
                counts = shots, candidates["label"].nunique()
                figures = [_text(best, self.column, self.objective)]
                figures += [_text(best, one.name, one) for one in shown]
                lines.append([*map(Cell, [best[0].label, *map(str, counts), *figures])])
        header = ["Chosen", "Shots", "Out of", f"Validation {self.objective.title}"]
        note = (
            f"Each setting was chosen by its mean {self.objective.name} on the validation split, "
            "and then by its NLL there. The other columns are its test figures. Report these: the "
            "best variant in a table of test figures has seen the test labels."
        )
        header += [one.title for one in shown]
        title = f"{self.condition}: Chosen on validation"
        return Table(title, note, header, lines) if lines else None

    def charts(self) -> Iterator[LineChart]:
        """Against each numeric setting that varies, with the others chosen on validation."""
        for family in self._families():
            settings = {one: self._settings(one) for one in family["config_hash"].unique()}
            method = method_name(family.iloc[0].to_dict() | {"variant": ""})
            for name in dict.fromkeys(key for own in settings.values() for key in own):
                values = {one: own.get(name) for one, own in settings.items()}
                if all(map(_is_number, values.values())) and len(set(values.values())) > 1:
                    swept = family.assign(swept=family["config_hash"].map(values).astype(float))
                    x = Axis(name, name, doubling=bool(swept["swept"].min() > 0))
                    y = Axis(self.objective.name, self.objective.title)
                    title = f"{self.condition} {method} {name}"
                    curves = list(self._curves(swept))
                    yield LineChart(title, title, x, y, curves, curves_are="curve")

    def _curves(self, swept: pd.DataFrame) -> Iterator[Curve]:
        for (shots, own), look in zip(swept.groupby("shots"), distinct_looks(), strict=False):
            best = {float(value): self._best(rows) for value, rows in own.groupby("swept")}
            for split, column, its_look in (
                ("validation", self.column, look),
                ("test", self.objective.name, replace(look, dash="dashed")),
            ):
                means = {x: _mean(rows, column).mean for x, rows in best.items()}
                points = {x: round(y, 6) for x, y in means.items() if math.isfinite(y)}
                yield Curve(f"K = {shots}, {split}", its_look, [*points], [*points.values()])

    def _families(self) -> Iterator[pd.DataFrame]:
        """Each has only the seeds that all its candidates ran."""
        rows = self.study.results
        if self.column not in rows:
            return
        rows = rows[(rows["condition"] == self.condition) & ~rows["earlier"]]
        for _, family in rows[rows[self.column].notna()].groupby(_FAMILY, sort=False):
            candidates = family.groupby("shots")["label"].transform("nunique")
            runners = family.groupby(["shots", "seed"])["label"].transform("size")
            if len(shared := family[(runners == candidates) & (candidates > 1)]):
                yield shared

    def _best(self, candidates: pd.DataFrame) -> list[Any]:
        """The winner's episodes. No test figure takes part, even in a tie.

        Sets that broke their promise win by their size only if all did.
        """
        covering = [
            own
            for _, own in candidates.groupby("label", sort=False)
            if _mean([*own.itertuples()], self.column).competes
        ]
        candidates = pd.concat(covering) if covering else candidates
        columns = list(dict.fromkeys([self.column, _TIE_BREAK]))
        means = candidates.groupby("label", sort=False)[columns].mean().round(8)
        rising = [not self.objective.higher_is_better, True][: len(columns)]
        winner = means.sort_values(columns, ascending=rising, kind="stable").index[0]
        return list(candidates[candidates["label"] == winner].itertuples())

    def _settings(self, config_hash: str) -> dict[str, Any]:
        return self.study.setups.get(config_hash, {}).get("adapter", {}).get("settings", {})


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _mean(episodes: list[Any], column: str) -> SeedMean:
    return SeedMean.over(episodes, column) or SeedMean(math.nan, math.nan)


def _text(episodes: list[Any], column: str, measure: Measure) -> str:
    return _mean(episodes, column).text(measure.digits)
