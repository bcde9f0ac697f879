"""The tables that rank methods: over all datasets, dataset by dataset, and shot by shot."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from lira_pl.report.estimates import SeedMean, ranked_cells
from lira_pl.report.measures import COVERAGE_METRICS, FEW_SHOTS, Measure
from lira_pl.report.study import Study
from lira_pl.report.table import Cell, Table

Methods = dict[str, list[Any]]  # Rows of the results or of the summary, by label.

_NOT_BY_DATASET = ("aece", *COVERAGE_METRICS)
_FAILED_NOTE = "✗: the selected images were less accurate than promised, which counts as 0."
_POOL_NOTE = "†: the method's constants were fitted on some of these classes."
_ZERO_SHOT_NOTE = "‡: the method learns nothing about a new class, so zero-shot scores those."
_EARLIER_NOTE = "#: an earlier version of the method, with other settings, code or adapter."
_COST_NOTE = (
    "Seconds to fit / milliseconds to score one image, without the encoder. Each is the least over "
    "the seeds, since a method's first episode also loads its code."
)
_ONE_SEED_NOTE = "With one seed, a figure may still include that."
_TIP_NOTE = "The published figures of untuned tip and tip-f are for CLAP's versions of them."


def marked(rows: Sequence[Any]) -> str:
    """The label of one method's rows, with the marks that `marks_note` explains."""
    in_pool = any(row.in_calibration_pool for row in rows)
    return rows[0].label + " †" * in_pool + " ‡" * any(row.by_zero_shot for row in rows)


def marks_note(rows: Sequence[Any]) -> str:
    notes = {"in_calibration_pool": _POOL_NOTE, "by_zero_shot": _ZERO_SHOT_NOTE}
    return " ".join(note for key, note in notes.items() if any(getattr(row, key) for row in rows))


def by_setting(study: Study) -> Iterator[tuple[str, pd.DataFrame]]:
    """The results of each backbone and protocol, with the suffix of their titles."""
    return iter(study.results.groupby("setting", sort=False))


def overall_tables(study: Study, without: Collection[str] = ()) -> Iterator[Table]:
    """The paper's Tables 1 to 3: means over the episodes that every method ran."""
    for setting, results in by_setting(study):
        shared, title = _shared_episodes(current(results)), f"Overall{setting}"
        if shared.empty:
            yield _what_ran(title, results)
        else:
            measures = _measured(study, shared, without)
            yield _overall_table(title, measures, shared, results.drop(shared.index))


def dataset_tables(study: Study) -> Iterator[Table]:
    """Methods × datasets, for each main metric, where there are several datasets."""
    for setting, results in by_setting(study):
        datasets = {
            name: shared
            for name, own in current(results).groupby("source", sort=False)
            if len(shared := _shared_episodes(own))
        }
        if len(datasets) < 2:
            continue
        every = pd.concat(datasets.values())
        methods, (header, note) = _by_label(every), _dataset_headings(datasets)
        columns = [
            [[row for row in rows if row.source == name] for rows in methods.values()]
            for name in datasets
        ]
        everywhere = [
            rows if {row.source for row in rows} == set(datasets) else []
            for rows in methods.values()
        ]
        for measure in _measured(study, every, _NOT_BY_DATASET):
            cells = [_mean_cells(column, measure) for column in [*columns, everywhere]]
            title = f"By dataset{setting}: {measure.title}"
            yield _table(title, note + error_note(every), [*header, "Mean"], methods, cells)


def _dataset_headings(datasets: Mapping[str, pd.DataFrame]) -> tuple[list[str], str]:
    """The columns' names and a note, which between them say what each column averages."""
    shots = {name: _numbers(rows["shots"]) for name, rows in datasets.items()}
    first, *others = set(shots.values())
    if not others:
        return list(datasets), f"Each cell is the mean over K = {first}."
    note = (
        "Each column is the mean over the shots that all its methods ran. The last column counts "
        "each dataset once for each of those shots."
    )
    return [f"{name} (K = {own})" for name, own in shots.items()], note


def shot_tables(study: Study, condition: str, summary: pd.DataFrame) -> Iterator[Table]:
    """The paper's Tables A1 to A4 and 5: each metric, and the cost, by shots."""
    episodes = study.results[study.results["condition"] == condition]
    methods = _by_label(episodes)
    found = {(row.label, row.shots): row for row in summary.itertuples()}
    shots = sorted(set(summary["shots"]))
    header = [f"K = {k}" for k in shots]
    columns = [[found.get((label, k)) for label in methods] for k in shots]
    complete = [rows if {r.shots for r in rows} == set(shots) else [] for rows in methods.values()]

    for measure in _measured(study, summary):
        metric = measure.name
        cells = [
            ranked_cells([row and SeedMean.of(row, metric) for row in column], measure)
            for column in columns
        ]
        cells.append(_mean_cells(complete, measure))
        note = f"The split is {summary['test_split'].iloc[0]}.{error_note(episodes)}"
        if metric in COVERAGE_METRICS and summary[f"{metric}_failed"].any():
            note += f" {_FAILED_NOTE} (2✗) says that two seeds failed."
        yield _table(f"{condition}: {measure.title}", note, [*header, "Mean"], methods, cells)

    def cost(rows: Sequence[Any]) -> Cell:
        fit = min(row.fit_seconds for row in rows)
        return Cell(
            f"{fit:.3f} / {min(1e3 * row.predict_seconds / row.n_test for row in rows):.4f}"
        )

    by_shots = [[[r for r in rows if r.shots == k] for rows in methods.values()] for k in shots]
    cells = [[cost(rows) if rows else Cell("") for rows in column] for column in by_shots]
    note = _COST_NOTE + (f" {_ONE_SEED_NOTE}" if summary["seeds"].min() == 1 else "")
    yield _table(f"{condition}: Cost", note, header, methods, cells)


def current(results: pd.DataFrame) -> pd.DataFrame:
    return results[results["latest"] & ~results["earlier"]]


def _shared_episodes(results: pd.DataFrame) -> pd.DataFrame:
    runners = results.groupby(["source", "shots", "seed"])["label"].transform("size")
    return results[runners == results["label"].nunique()]


def _overall_table(
    title: str, measures: Sequence[Measure], shared: pd.DataFrame, left_out: pd.DataFrame
) -> Table:
    methods, header, columns = _by_label(shared), [], []
    for measure in measures:
        most = FEW_SHOTS if measure.name in COVERAGE_METRICS else math.inf
        if shared["shots"].min() <= most:
            header.append(measure.title + ("" if most == math.inf else f", K ≤ {most}"))
            counted = [[row for row in rows if row.shots <= most] for rows in methods.values()]
            columns.append(_mean_cells(counted, measure))
    note = f"Each cell is the mean over K = {_numbers(shared['shots'])} on {_conditions(shared)}."
    note += error_note(shared)
    if (shared["sel95_accuracy"] < 95).any() or (shared["sel99_accuracy"] < 99).any():
        note += " A selection that was less accurate than promised counts as 0."
    if len(left_out):
        note += (
            f" Some results on {_conditions(left_out)} are left out ({len(left_out)} of "
            f"{len(left_out) + len(shared)} in all), because not every method ran those episodes "
            "or a later run superseded them."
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
    *others, last = (rows["source"] + rows["details"]).unique()
    return f"{', '.join(others)} and {last}" if others else last


def error_note(episodes: pd.DataFrame) -> str:
    return " ± gives the standard error over the seeds." if episodes["seed"].nunique() > 1 else ""


def _numbers(values: pd.Series) -> str:
    return ", ".join(map(str, sorted(set(values))))


def _measured(study: Study, rows: pd.DataFrame, without: Collection[str] = ()) -> list[Measure]:
    present = [name for name in study.measures if rows[name].notna().any()]
    return [study.measures[name] for name in present if name not in without]


def _by_label(results: pd.DataFrame) -> Methods:
    methods = defaultdict(list)
    for row in results.itertuples():
        methods[row.label].append(row)
    return dict(methods)


def _mean_cells(episodes_by_method: Iterable[Sequence[Any]], measure: Measure) -> list[Cell]:
    return ranked_cells([SeedMean.over(rows, measure.name) for rows in episodes_by_method], measure)


def _table(
    title: str, note: str, header: list[str], methods: Methods, columns: list[list[Cell]]
) -> Table:
    names = [Cell(marked(rows)) for rows in methods.values()]
    lines = [list(line) for line in zip(names, *columns, strict=True)]
    firsts = [rows[0] for rows in methods.values()]
    notes = {
        note: True,
        (marks := marks_note([row for rows in methods.values() for row in rows])): bool(marks),
        **{cell.note: True for line in lines for cell in line if cell.note},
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
