"""The paired tests of the LiRA-CLIP paper's Table A6. A pair is one dataset and number of shots."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import stats

from lira_pl.report.study import COVERAGE_METRICS, FEW_SHOTS, HIGHER_IS_BETTER

Alternative = Literal["two-sided", "greater"]

FAMILY: dict[str, Alternative] = {
    "accuracy": "two-sided",
    "ece": "greater",
    "sel95": "greater",
    "sel99": "greater",
}
_RESAMPLES = 9999


@dataclass(frozen=True)
class PairedTest:
    wins: int
    losses: int
    ties: int
    mean: float
    interval: tuple[float, float]  # The 95% percentile bootstrap interval of the mean.
    median: float
    p_wilcoxon: float
    p_sign: float
    p_permutation: float


def paired_test(gains: np.ndarray, alternative: Alternative) -> PairedTest:
    """Test two or more differences, where a positive one is a win."""
    gains = gains.round(10)  # So that equal differences tie, whatever the rounding did.
    wins, losses = int((gains > 0).sum()), int((gains < 0).sum())
    if not wins + losses:
        return PairedTest(0, 0, len(gains), 0.0, (0.0, 0.0), 0.0, 1.0, 1.0, 1.0)
    resampling: dict[str, Any] = {"n_resamples": _RESAMPLES, "rng": np.random.default_rng(0)}
    interval = stats.bootstrap((gains,), np.mean, method="percentile", **resampling)
    flips = stats.permutation_test(
        (gains,), np.mean, permutation_type="samples", alternative=alternative, **resampling
    )
    return PairedTest(
        wins,
        losses,
        len(gains) - wins - losses,
        float(gains.mean()),
        tuple(map(float, interval.confidence_interval)),  # type: ignore[arg-type]
        float(np.median(gains)),
        float(stats.wilcoxon(gains[gains != 0], alternative=alternative).pvalue),
        float(stats.binomtest(wins, wins + losses, alternative=alternative).pvalue),
        float(flips.pvalue),
    )


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment, which controls the family-wise error."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)[np.argsort(order)].tolist()


def compare(ours: pd.DataFrame, theirs: pd.DataFrame) -> dict[str, PairedTest]:
    """Test each metric on the episodes that both methods ran, averaged over the seeds."""
    episode = ["dataset", "split", "shots", "seed"]
    metrics = [metric for metric in FAMILY if metric in ours]
    differences = ours.set_index(episode)[metrics] - theirs.set_index(episode)[metrics]
    cells = differences.groupby(["dataset", "shots"]).mean()
    few_shots = cells[cells.index.get_level_values("shots") <= FEW_SHOTS]
    tests = {}
    for metric in metrics:
        gains = (few_shots if metric in COVERAGE_METRICS else cells)[metric].dropna().to_numpy()
        if len(gains) > 1:
            tests[metric] = paired_test(
                gains if metric in HIGHER_IS_BETTER else -gains, FAMILY[metric]
            )
    return tests
