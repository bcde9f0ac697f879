"""The rows of the CSV files of results: their columns, their types, and their summary."""

import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import pandas as pd
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    FiniteFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)


def _blank_as_none(cell: Any) -> Any:
    return None if cell == "" or cell != cell else cell


def _none_as_nan(number: float | None) -> float:
    return math.nan if number is None else number


def _not_nan(number: float) -> float:
    if math.isnan(number):
        raise ValueError("NaN is not a measurement")
    return number


def valid_text(text: str) -> str:
    """A folder's name need not be valid UTF-8. With pyarrow installed, pandas would refuse it."""
    return text.encode(errors="backslashreplace").decode()


def _not_empty(name: str) -> str:
    if not name:
        raise ValueError("a name is missing")
    return name


Text = Annotated[str, AfterValidator(valid_text)]
Name = Annotated[Text, AfterValidator(_not_empty)]
Hash = Annotated[str, Field(pattern=r"^\w+$")]  # It names a folder.
Percent = Annotated[float, Field(ge=0, le=100)]
Blankable = BeforeValidator(_blank_as_none), AfterValidator(_none_as_nan)
OptionalPercent = Annotated[Percent | None, *Blankable]
Measurement = Annotated[float | None, *Blankable]
Classes = Literal["all", "base", "new"]
Seconds = Annotated[FiniteFloat, Field(ge=0)]
EpisodeKey = tuple[str, int, int]  # The config hash, the shots and the seed.


class ResultRow(BaseModel, defer_build=True, extra="allow"):
    """One method on one episode. The fields are the first columns of results.csv, in their order.

    Any further metric follows them, and so does `val_` before each metric of a validation.
    """

    __pydantic_extra__: dict[str, Measurement]

    dataset: Name
    backbone: Name
    method: Name
    shots: PositiveInt
    seed: NonNegativeInt
    n_support: NonNegativeInt
    n_test: PositiveInt
    accuracy: Percent
    ece: Percent
    aece: Percent
    nll: Annotated[float, AfterValidator(_not_nan)]  # Infinite if a true class was ruled out.
    brier: FiniteFloat
    aurc: FiniteFloat
    sel95: Percent
    sel99: Percent
    sel95_accuracy: OptionalPercent
    sel99_accuracy: OptionalPercent
    tuning: Literal["none", "validation"]
    fit_seconds: Seconds
    predict_seconds: Seconds
    variant: Text
    config_hash: Hash
    split: Text
    in_calibration_pool: bool
    # Format 2 added these.
    balanced_accuracy: OptionalPercent = math.nan
    unlabelled: Literal["none", "test"] = "none"
    test_subset: bool = False
    # Format 3 added these.
    test_dataset: Name = Field(default_factory=lambda row: row.get("dataset"))
    classes: Classes = "all"
    imbalance: Annotated[FiniteFloat, Field(ge=1)] = 1.0
    label_noise: Annotated[float, Field(ge=0, lt=1)] = 0.0
    calibrator: Name = "none"
    by_zero_shot: bool = False  # Whether zero-shot stood in for the method on the new classes.

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, row: Any) -> Any:
        """Format 1 recorded a subset of the test images only in the name of the split."""
        if isinstance(row, Mapping) and "test_subset" not in row:
            return {**row, "test_subset": "+test" in str(row.get("split"))}
        return row


class OverlapRow(BaseModel, defer_build=True):
    """One feature set of one dataset. The fields are the columns of overlap.csv."""

    dataset: Name
    backbone: Name
    features: Name
    overlap: Annotated[float, Field(ge=0, le=1)]
    published: Annotated[FiniteFloat | None, *Blankable]
    images: PositiveInt
    bins: PositiveInt
    split: Text
    encoder_adapter: str
    config_hash: Hash


class ClassRow(BaseModel, defer_build=True):
    """One class in one episode. The fields are the columns of per_class.csv."""

    dataset: Name
    backbone: Name
    method: Name
    shots: PositiveInt
    seed: NonNegativeInt
    tuning: Literal["none", "validation"]
    variant: Text
    config_hash: Hash
    split: Text
    unlabelled: Literal["none", "test"]
    label: str
    n_test: NonNegativeInt
    accuracy: OptionalPercent
    # Format 3 added these.
    test_dataset: Name = Field(default_factory=lambda row: row.get("dataset"))
    classes: Classes = "all"
    imbalance: Annotated[FiniteFloat, Field(ge=1)] = 1.0
    label_noise: Annotated[float, Field(ge=0, lt=1)] = 0.0
    calibrator: Name = "none"


COLUMNS = list(ResultRow.model_fields)
CLASS_COLUMNS = list(ClassRow.model_fields)
OVERLAP_COLUMNS = list(OverlapRow.model_fields)

METRICS = ["accuracy", "balanced_accuracy", "ece", "aece", "nll", "brier", "aurc", "sel95", "sel99"]
MEASURES = [*METRICS, "sel95_accuracy", "sel99_accuracy"]
VALIDATION = "val_"  # Before the name of a metric of the validation split.
TIMES = ["fit_seconds", "predict_seconds"]
SERIES = [  # The columns that all the episodes of one config hash share.
    *["dataset", "backbone", "method", "variant", "tuning", "config_hash", "split"],
    *["in_calibration_pool", "unlabelled", "test_subset", "test_dataset", "classes"],
    *["imbalance", "label_noise", "calibrator", "by_zero_shot"],
]


def typed_row(row: Mapping[str, Any]) -> dict[str, Any]:
    """Every column of results.csv with its proper type. A bad row raises `ValueError`."""
    return dict(ResultRow.model_validate(row))


def episode_key(row: Mapping[str, Any]) -> EpisodeKey:
    """What identifies a row."""
    return row["config_hash"], row["shots"], row["seed"]


def as_results(rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """One row an episode, in the order of first appearance. A later row replaces an earlier one."""
    latest = {episode_key(row): row for row in map(typed_row, rows)}
    further = dict.fromkeys(name for row in latest.values() for name in row)
    return pd.DataFrame(latest.values(), columns=[*dict.fromkeys([*COLUMNS, *further])])


def measured_columns(results: pd.DataFrame) -> list[str]:
    """The metrics of a table that `as_results` made."""
    return [*METRICS, *results.columns[len(COLUMNS) :]]


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Mean and standard error over the seeds, and the seeds whose selection broke its promise."""
    failed = {f"sel{n}_failed": results[f"sel{n}_accuracy"] < n for n in (95, 99)}
    groups = results.assign(**failed).groupby([*SERIES, "shots"], sort=False)
    metrics = measured_columns(results)
    names = [*MEASURES, *TIMES, *metrics[len(METRICS) :]]
    seeds, means, errors = groups.size(), groups[names].mean(), groups[names].sem()
    # Some episodes may lack a metric, and a mean over only the other seeds would mislead.
    partial = groups[metrics].count().lt(seeds, axis=0).reindex(columns=names, fill_value=False)
    means, errors = means.mask(partial), errors.mask(partial)
    columns = {"seeds": seeds}
    for name in names:
        columns |= {name: means[name], f"{name}_se": errors[name]}
    return pd.DataFrame(columns | {name: groups[name].sum() for name in failed}).reset_index()
