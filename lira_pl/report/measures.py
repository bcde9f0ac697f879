"""The metrics that a report shows: what each is called, and which way is better."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import pandas as pd

from lira_pl.report.rows import VALIDATION, measured_columns


class Measure(NamedTuple):
    name: str  # Its column.
    title: str
    higher_is_better: bool | None = None  # With None, nothing is ranked by it.
    digits: int = 2


COVERAGE_METRICS = {"sel95", "sel99"}
FEW_SHOTS = 4  # The paper averages reliable coverage over K ≤ 4.

_HEADLINE = [
    Measure("accuracy", "Accuracy (%)", True),
    Measure("balanced_accuracy", "Balanced accuracy (%)", True),
    Measure("ece", "ECE (%)", False),
    Measure("aece", "AECE (%)", False),
    Measure("nll", "NLL", False, 3),
    Measure("sel95", "Sel@95 (%)", True),
    Measure("sel99", "Sel@99 (%)", True),
]
_FURTHER = [
    Measure("brier", "Brier", False, 3),
    Measure("aurc", "AURC", False, 3),
    Measure("failure_auroc", "Failure AUROC (%)", True),
    Measure("macro_f1", "Macro F1 (%)", True),
    Measure("classwise_ece", "Class-wise ECE (%)", False),
    Measure("signed_gap", "Signed gap (%)"),
]
STANDARD = {measure.name: measure for measure in _HEADLINE + _FURTHER}
FURTHER = {measure.name for measure in _FURTHER}  # A terminal has no room for these.

_OF_SETS = {"coverage": "coverage (%)", "size": "size", "class_gap": "class gap (%)"}
_SET_SIZE = re.compile(rf"((?:{VALIDATION})?(?:set|aps)(\d+(?:_\d+)?))_size")
_COVERAGE_SLACK = 0.5  # The points by which T-FCP's authors let valid sets miss their promise.


class Promise(NamedTuple):
    column: str  # Of the sets' coverage,
    least: float  # and the mean at which they keep the promise.


def promise_behind(column: str) -> Promise | None:
    """For a set size. Any method can have small sets by leaving out the true class."""
    if not (found := _SET_SIZE.fullmatch(column)):
        return None
    return Promise(f"{found[1]}_coverage", float(found[2].replace("_", ".")) - _COVERAGE_SLACK)


def measures_of(
    results: pd.DataFrame, setups: Iterable[Mapping[str, Any]] = ()
) -> dict[str, Measure]:
    """The standard metrics, and then the others, if any row has them."""
    own = {k: v for setup in setups for k, v in setup.get("scoring", {}).get("metrics", {}).items()}
    present = [name for name in measured_columns(results) if results[name].notna().any()]
    return {
        name: describe(name, own.get(name))
        for name in dict.fromkeys([*STANDARD, *present])
        if name in present and not name.startswith(VALIDATION)
    }


def describe(name: str, users: Mapping[str, Any] | None = None) -> Measure:
    """`users` is what setup.yaml says of a user's metric."""
    if users is not None:
        return Measure(name, name, users.get("higher_is_better"), 4)
    if found := re.fullmatch(r"(ece|aece|classwise_ece)(\d+)", name):
        return Measure(name, f"{STANDARD[found[1]].title}, {found[2]} bins", False)
    if found := re.fullmatch(r"(set|aps)(\d+(?:_\d+)?)_(coverage|size|class_gap)", name):
        score, level, what = found.groups()
        title = f"{'Set' if score == 'set' else 'APS'}@{level.replace('_', '.')} {_OF_SETS[what]}"
        return Measure(name, title, None if what == "coverage" else False)
    return STANDARD.get(name) or Measure(name, name, None, 4)
