"""The tables that rank methods: over all datasets, dataset by dataset, and shot by shot."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from lira_pl.report.estimates import Estimate, ranked_cells
from lira_pl.report.naming import setting_title
from lira_pl.report.study import COVERAGE_METRICS, FEW_SHOTS, TITLES, Study
from lira_pl.report.table import Cell, Table

Methods = dict[str, list[Any]]  # Rows of the results or of the summary, by label.

_BY_DATASET = ("accuracy", "balanced_accuracy", "ece", "nll")
_FAILED_NOTE = "✗: the selected images were less accurate than promised, which counts as 0."
_POOL_NOTE = "†: the method's constants were fitted on some of these classes."
_EARLIER_NOTE = "#: an earlier version of the method, with other settings, code or adapter."
_TIP_NOTE = "The paper's untuned tip and tip-f are CLAP's versions, which differ from ours."


def marked(label: str, in_pool: bool) -> str:
    return f"{label} †" if in_pool else label


def by_setting(study: Study) -> Iterator[tuple[str, pd.DataFrame]]:
    """The results of each backbone, with and without unlabelled images, and their title."""
    for setting, results in study.results.groupby(["backbone", "unlabelled"], sort=False):
        yield setting_title(*setting), results


def overall_tables(study: Study) -> Iterator[Table]:
    """The paper's Tables 1 to 3: means over the episodes that every method ran."""
    for setting, results in by_setting(study):
        shared, title = _shared_episodes(_current(results)), f"Overall, {setting}"
        if shared.empty:
            yield _what_ran(title, results)
        else:
            yield _overall_table(title, shared, results.drop(shared.index))


def dataset_tables(study: Study) -> Iterator[Table]:
    """Methods × datasets, for each main metric, where there are several datasets."""
    note = (
        "The mean over K = {}, ± its standard error over seeds. A column has only the episodes "
        "that all its methods ran."
    )
    for setting, results in by_setting(study):
        datasets = {
            name: shared
            for name, own in _current(results).groupby("dataset", sort=False)
            if len(shared := _shared_episodes(own))
        }
        if len(datasets) < 2:
            continue
        methods = _by_label(pd.concat(datasets.values()))
        shots = _numbers(pd.concat(datasets.values())["shots"])
        for metric in _measured(results, _BY_DATASET):
            columns = [
                [[row for row in rows if row.dataset == name] for rows in methods.values()]
                for name in datasets
            ]
            everywhere = [
                rows if {row.dataset for row in rows} == set(datasets) else []
                for rows in methods.values()
            ]
            cells = [_mean_cells(column, metric) for column in [*columns, everywhere]]
            title = f"By dataset, {setting}: {TITLES[metric]}"
            yield _table(title, note.format(shots), [*datasets, "Mean"], methods, cells)


def shot_tables(study: Study, condition: str, summary: pd.DataFrame) -> Iterator[Table]:
    """The paper's Tables A1 to A4 and 5: each metric, and the cost, by shots."""
    methods = _by_label(study.results[study.results["condition"] == condition])
    found = {(row.label, row.shots): row for row in summary.itertuples()}
    shots = sorted(set(summary["shots"]))
    header = [f"K = {k}" for k in shots]
    columns = [[found.get((label, k)) for label in methods] for k in shots]
    complete = [rows if {r.shots for r in rows} == set(shots) else [] for rows in methods.values()]

    for metric in _measured(summary, TITLES):
        cells = [
            ranked_cells([row and Estimate.of(row, metric) for row in column], metric)
            for column in columns
        ]
        cells.append(_mean_cells(complete, metric))
        note = f"Mean ± standard error over seeds. Split: {summary['split'].iloc[0]}."
        if metric in COVERAGE_METRICS and summary[f"{metric}_failed"].any():
            note += f" {_FAILED_NOTE} (2✗) says that two seeds failed."
        yield _table(f"{condition}: {TITLES[metric]}", note, [*header, "Mean"], methods, cells)

    def cost(row: Any) -> Cell:
        milliseconds = 1e3 * row.predict_seconds / methods[row.label][0].n_test
        return Cell(f"{row.fit_seconds:.3f} / {milliseconds:.4f}")

    cells = [[cost(row) if row else Cell("") for row in column] for column in columns]
    note = "Seconds to fit / milliseconds to score one image, without the encoder."
    yield _table(f"{condition}: Cost", note, header, methods, cells)


def _current(results: pd.DataFrame) -> pd.DataFrame:
    return results[results["latest"] & ~results["earlier"]]


def _shared_episodes(results: pd.DataFrame) -> pd.DataFrame:
    runners = results.groupby(["dataset", "shots", "seed"])["label"].transform("size")
    return results[runners == results["label"].nunique()]


def _overall_table(title: str, shared: pd.DataFrame, left_out: pd.DataFrame) -> Table:
    methods, header, columns = _by_label(shared), [], []
    for metric in _measured(shared, TITLES):
        most = FEW_SHOTS if metric in COVERAGE_METRICS else math.inf
        if shared["shots"].min() <= most:
            header.append(TITLES[metric] + ("" if most == math.inf else f", K ≤ {most}"))
            counted = [[row for row in rows if row.shots <= most] for rows in methods.values()]
            columns.append(_mean_cells(counted, metric))
    note = (
        f"The mean over {_conditions(shared)} and K = {_numbers(shared['shots'])}, "
        "± its standard error over seeds."
    )
    if (shared["sel95_accuracy"] < 95).any() or (shared["sel99_accuracy"] < 99).any():
        note += " A selection that was less accurate than promised counts as 0."
    if len(left_out):
        note += (
            f" Left out are {len(left_out)} episodes of {_conditions(left_out)}, which not every "
            "method ran, or which a later run superseded."
        )
    return _table(title, note, header, methods, columns)


def _what_ran(title: str, results: pd.DataFrame) -> Table:
    rows = [
        [*map(Cell, (label, _conditions(own), _numbers(own["shots"]), _numbers(own["seed"])))]
        for label, own in results.groupby("label", sort=False)
    ]
    note = "No episode was run by every method, so they are not ranked together."
    return Table(title, note, ["Method", "Datasets", "Shots", "Seeds"], rows)


def _conditions(rows: pd.DataFrame) -> str:
    return "; ".join((rows["dataset"] + rows["details"]).unique())


def _numbers(values: pd.Series) -> str:
    return ", ".join(map(str, sorted(set(values))))


def _measured(rows: pd.DataFrame, metrics: Iterable[str]) -> list[str]:
    """Results of format 1 have no balanced accuracy."""
    return [metric for metric in metrics if rows[metric].notna().any()]


def _by_label(results: pd.DataFrame) -> Methods:
    methods = defaultdict(list)
    for row in results.itertuples():
        methods[row.label].append(row)
    return dict(methods)


def _mean_cells(episodes_by_method: Iterable[Sequence[Any]], metric: str) -> list[Cell]:
    return ranked_cells([Estimate.over(rows, metric) for rows in episodes_by_method], metric)


def _table(
    title: str, note: str, header: list[str], methods: Methods, columns: list[list[Cell]]
) -> Table:
    pooled = [any(row.in_calibration_pool for row in rows) for rows in methods.values()]
    names = [Cell(marked(label, in_pool)) for label, in_pool in zip(methods, pooled, strict=True)]
    lines = [list(line) for line in zip(names, *columns, strict=True)]
    firsts = [rows[0] for rows in methods.values()]
    notes = {
        note: True,
        _POOL_NOTE: any(pooled),
        _EARLIER_NOTE: any(row.earlier for row in firsts),
        "The methods ran different numbers of seeds.": (
            len({len({row.seed for row in rows}) for rows in methods.values()}) > 1
        ),
        _TIP_NOTE: any(
            row.method in ("tip", "tip-f") and row.tuning == "none" and cell.published
            for row, line in zip(firsts, lines, strict=True)
            for cell in line
        ),
    }
    return Table(title, " ".join(filter(notes.get, notes)), ["Method", *header], lines)
