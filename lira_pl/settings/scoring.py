"""The settings of how a fitted method is calibrated and measured."""

from typing import Annotated, Literal

from pydantic import Field

from lira_pl.settings.common import Fraction, Settings, Several

MAX_ECE_BINS = 1000  # Papers use up to 20.

Calibrator = Literal["none", "temperature", "sals"]
SetScore = Literal["lac", "aps"]


class Scoring(Settings):
    calibrators: Several[Calibrator] = ["none"]
    """Run each method with each of these. They need no labels but the shots."""
    coverage: Several[Fraction] | None = None
    """Also measure prediction sets that promise to hold the true class this often."""
    set_score: SetScore = "lac"
    """What decides a class's place in a set. aps writes aps90_size in place of set90_size."""
    bins: Several[Annotated[int, Field(ge=1, le=MAX_ECE_BINS)]] | None = None
    """Also measure the calibration errors with these numbers of bins, as in ece15."""
    metrics: Several[str] | None = None
    """More torchmetrics classes, as in my_module.MyMetric or top5=torchmetrics.Accuracy:top_k=5."""
