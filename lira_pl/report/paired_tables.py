"""The paper's Table A6: paired tests of one method against each of the others."""

from collections.abc import Iterator

import pandas as pd

from lira_pl.report.study import FEW_SHOTS, TITLES, Study, find_label
from lira_pl.report.table import Cell, Table
from lira_pl.report.tables import by_setting

_HEADER = [
    *["Against", "Metric", "Alternative", "Wins/losses/ties", "Mean gain (95% interval)"],
    *["Median", "p Wilcoxon", "p sign", "p permutation", "p Holm"],
]
_NOTE = (
    f"A pair is one dataset and number of shots (for Sel, K ≤ {FEW_SHOTS}), and a positive gain "
    "favours the method in the title. Holm adjusts the sign-flip permutation test over the metrics."
)


def paired_tables(study: Study, reference: str) -> Iterator[Table]:
    for setting, results in by_setting(study):
        if (tested := find_label(results, reference)) is None:
            continue
        others = dict(iter(results.groupby("label", sort=False)))
        ours = others.pop(tested)
        rows = [row for label, theirs in others.items() for row in _rows(label, ours, theirs)]
        if rows:
            yield Table(f"Paired tests of {tested}, {setting}", _NOTE, _HEADER, rows)


def _rows(label: str, ours: pd.DataFrame, theirs: pd.DataFrame) -> Iterator[list[Cell]]:
    from lira_pl.report.significance import FAMILY, compare, holm  # SciPy takes half a second.

    # Each dataset counts once, in the last condition that both methods ran.
    both = ours[ours["condition"].isin(theirs["condition"])]
    last = both.groupby("dataset")["condition"].last()
    tests = compare(*(one[one["condition"].isin(last)] for one in (ours, theirs)))
    adjusted = holm([test.p_permutation for test in tests.values()])
    for (metric, test), p_holm in zip(tests.items(), adjusted, strict=True):
        low, high = test.interval
        texts = [
            *[label, TITLES[metric], FAMILY[metric], f"{test.wins}/{test.losses}/{test.ties}"],
            *[f"{test.mean:.4f} ({low:.2f} to {high:.2f})", f"{test.median:.4f}"],
            *(f"{p:.2g}" for p in (test.p_wilcoxon, test.p_sign, test.p_permutation, p_holm)),
        ]
        yield [Cell(text) for text in texts]
