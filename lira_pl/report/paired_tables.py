"""The paper's Table A6: paired tests of one method against each of the others."""

from collections.abc import Iterator

import pandas as pd

from lira_pl.report.study import FEW_SHOTS, TITLES, Study, find_label
from lira_pl.report.table import Cell, Table
from lira_pl.report.tables import by_setting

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
    from lira_pl.report.significance import compare, holm  # SciPy takes half a second.

    # Each dataset counts once, in the last condition that both methods ran.
    both = ours[ours["condition"].isin(theirs["condition"])]
    last = both.groupby("dataset")["condition"].last()
    tests = compare(*(one[one["condition"].isin(last)] for one in (ours, theirs)))
    adjusted = holm([test.p_permutation for test in tests.values()])
    for (metric, test), p_holm in zip(tests.items(), adjusted, strict=True):
        texts = [
            *[label, TITLES[metric], f"{test.wins}/{test.losses}/{test.ties}"],
            *[f"{test.mean:.4f}", *(f"{end:.2f}" for end in test.interval), f"{test.median:.4f}"],
            *(f"{p:.2g}" for p in (test.p_wilcoxon, test.p_sign, test.p_permutation, p_holm)),
        ]
        yield [Cell(text) for text in texts]
