"""The paired tests of the LiRA-CLIP paper's Table A6. A pair is one dataset and number of shots."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from lira_pl.report.measures import COVERAGE_METRICS, FEW_SHOTS, STANDARD
from lira_pl.report.study import Study, find_label
from lira_pl.report.table import Cell, Table
from lira_pl.report.tables import by_setting

Alternative = Literal["two-sided", "greater"]

FAMILY: dict[str, Alternative] = {
    "accuracy": "two-sided",
    "ece": "greater",
    "sel95": "greater",
    "sel99": "greater",
}
_RESAMPLES = 9999
_HEADER = [
    *["Against", "Metric", "Wins/losses/ties", "Mean gain", "Low", "High"],
    *["Median", "p Wilcoxon", "p sign", "p permutation", "p Holm"],
]
_NOTE = (
    f"A pair is one dataset and number of shots (for Sel, K ≤ {FEW_SHOTS}). A positive gain "
    "favours the method in the title, and Low and High bound the mean gain's 95% interval. The "
    "tests of accuracy are two-sided, and the others ask only whether that method is better. "
    "Holm adjusts the sign-flip permutation test over the metrics."
)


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
    from scipy import stats  # It takes half a second, and a single method has no tests.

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
    episode = ["source", "split", "shots", "seed"]
    metrics = [metric for metric in FAMILY if metric in ours]
    differences = ours.set_index(episode)[metrics] - theirs.set_index(episode)[metrics]
    cells = differences.groupby(["source", "shots"]).mean()
    few_shots = cells[cells.index.get_level_values("shots") <= FEW_SHOTS]
    tests = {}
    for metric in metrics:
        gains = (few_shots if metric in COVERAGE_METRICS else cells)[metric].dropna().to_numpy()
        if len(gains) > 1:
            tests[metric] = paired_test(
                gains if STANDARD[metric].higher_is_better else -gains, FAMILY[metric]
            )
    return tests


def paired_tables(study: Study, reference: str) -> Iterator[Table]:
    for setting, results in by_setting(study):
        if (tested := find_label(results, reference)) is None:
            continue
        others = dict(iter(results.groupby("label", sort=False)))
        ours = others.pop(tested)
        rows = [row for label, theirs in others.items() for row in _rows(label, ours, theirs)]
        if rows:
            yield Table(f"Paired tests of {tested}{setting}", _NOTE, _HEADER, rows)


def _rows(label: str, ours: pd.DataFrame, theirs: pd.DataFrame) -> Iterator[list[Cell]]:
    # Each dataset counts once, in the last condition that both methods ran.
    both = ours[ours["condition"].isin(theirs["condition"])]
    last = both.groupby("source")["condition"].last()
    tests = compare(*(one[one["condition"].isin(last)] for one in (ours, theirs)))
    adjusted = holm([test.p_permutation for test in tests.values()])
    for (metric, test), p_holm in zip(tests.items(), adjusted, strict=True):
        texts = [
            *[label, STANDARD[metric].title, f"{test.wins}/{test.losses}/{test.ties}"],
            *[f"{test.mean:.4f}", *(f"{end:.2f}" for end in test.interval), f"{test.median:.4f}"],
            *(f"{p:.2g}" for p in (test.p_wilcoxon, test.p_sign, test.p_permutation, p_holm)),
        ]
        yield [Cell(text) for text in texts]
