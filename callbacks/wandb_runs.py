"""What goes into the W&B run of one method, and into the run that compares the methods."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd
import wandb

from lira_pl.callbacks.wandb_charts import chart_by_shots, plotly_chart
from lira_pl.report import figures
from lira_pl.report.choosing import SweepChoice
from lira_pl.report.new_classes import base_to_new, mean_harmonic_mean
from lira_pl.report.owned_folder import file_stems
from lira_pl.report.record import Record
from lira_pl.report.rows import TIMES, measured_columns
from lira_pl.report.study import Study
from lira_pl.report.table import Table
from lira_pl.sources.source import Source

_THUMBNAIL_PIXELS = 256


def log_method(records: Sequence[Record], run: wandb.Run) -> None:
    """One method on one dataset. Its keys are the same in every run, so W&B overlays the runs."""
    study = Study.of(records)
    summary, metrics = study.summary.sort_values("shots"), measured_columns(study.rows)
    summary[TIMES] = study.results.groupby("shots")[TIMES].min().to_numpy()  # As in the report.
    names = {metric: metric for metric in metrics} | {time: f"cost/{time}" for time in TIMES}
    names |= {f"{metric}_se": f"standard_error/{metric}" for metric in metrics}
    run.define_metric("shots", hidden=True)
    for name in names.values():
        run.define_metric(name, step_metric="shots")
    for row in summary.to_dict("records"):
        known = {name: row[column] for column, name in names.items() if not math.isnan(row[column])}
        run.log({"shots": row["shots"], **known})
    run.summary.update(_means(summary[metrics], "mean_"))
    reliability = figures.reliability_diagrams(study, summary)
    risk = figures.risk_coverage_curves(study, summary)
    run.log(
        {
            "episodes": _table(study.rows),
            "curves/reliability": chart_by_shots("Reliability (%)", reliability),
            "curves/risk_coverage": chart_by_shots("Risk against coverage (%)", risk),
        }
    )
    _log_training(study, run)


def log_mistakes(source: Source, record: Record, run: wandb.Run) -> None:
    table = wandb.Table(columns=["image", "item", "label", "predicted", "confidence"])
    test = source.splits["test"]
    for mistake in record.mistakes:
        picture = test.pictures[mistake["row"]] if test.pictures else None
        image = picture and wandb.Image(picture.thumbnail(_THUMBNAIL_PIXELS))
        item = test.paths[mistake["row"]]
        table.add_data(image, item, mistake["label"], mistake["predicted"], mistake["confidence"])
    run.log({"mistakes": table})


def log_comparison(study: Study, objective: str | None, run: wandb.Run) -> None:
    """Every method overlaid, with a section of the workspace for each dataset."""
    conditions = dict(study.by_dataset())
    logged: dict[str, Any] = {}
    for section, (condition, summary) in zip(
        file_stems(conditions), conditions.items(), strict=True
    ):
        choice = SweepChoice.of(study, condition, objective)
        if chosen := choice.table():
            logged[f"{section}/chosen_on_validation"] = _text_table(chosen)
        charts = figures.against_shots(study, summary)
        charts |= {f"setting_{at}_{one.x.column}": one for at, one in enumerate(choice.charts())}
        for kind, by_shots in {
            "reliability": figures.reliability_diagrams(study, summary),
            "risk_coverage": figures.risk_coverage_curves(study, summary),
            "loss": figures.loss_curves(study, summary),
        }.items():
            charts |= {f"{kind}_K{shots}": chart for shots, chart in by_shots.items()}
        logged |= {f"{section}/{name}": plotly_chart(chart) for name, chart in charts.items()}
    halves = list(base_to_new(study))
    for stem, (table, chart) in zip(file_stems(t.title for t, _ in halves), halves, strict=True):
        logged |= {f"{stem}/table": _text_table(table), f"{stem}/chart": plotly_chart(chart)}
    if halves:
        logged["mean_harmonic_mean"] = mean_harmonic_mean(study)
    summary, metrics = study.summary, measured_columns(study.rows)
    columns = ["dataset", "backbone", "method", "label", "unlabelled", "shots", "seeds"]
    columns += [column for metric in metrics for column in (metric, f"{metric}_se")]
    columns += ["test_dataset", "classes", "imbalance", "label_noise", "calibrator"]
    # No mean mixes a dataset's own test split with other datasets, or with its new classes.
    shifted, new = summary["test_dataset"] != summary["dataset"], summary["classes"] == "new"
    for prefix, rows in {"": ~(shifted | new), "shift_": shifted, "new_": new}.items():
        own = summary[rows]
        logged |= _means(own[metrics], f"{prefix}mean_")
        if run.sweep_id:  # A sweep may name any metric that a method's run ends with.
            run.summary.update(_means(own[own["shots"] == own["shots"].max()][metrics], prefix))
    run.log({"summary": _table(summary[columns]), **logged})


def _means(metrics: pd.DataFrame, prefix: str) -> dict[str, float]:
    """These are for sorting runs, which W&B promises only for letters, digits and underscores."""
    return metrics.mean(skipna=False).dropna().add_prefix(prefix).to_dict()


def _text_table(table: Table) -> wandb.Table:
    texts = [[cell.text for cell in row] for row in table.rows]
    return _table(pd.DataFrame(texts, columns=table.header))


def _table(frame: pd.DataFrame) -> wandb.Table:
    cells = frame.astype(object).where(frame.notna(), None)
    return wandb.Table(columns=list(frame.columns), data=cells.to_numpy().tolist())


def _log_training(study: Study, run: wandb.Run) -> None:
    """What training logged, against the epoch: a curve for each number of shots."""
    curves = {
        f"training/{name}_K{row.shots}": values
        for row in study.summary.itertuples()
        for name, values in figures.mean_history(study.records(row)).items()
    }
    if not curves:
        return
    run.define_metric("epoch", hidden=True)
    run.define_metric("training/*", step_metric="epoch")
    for epoch in range(max(map(len, curves.values()))):
        known = {name: values[epoch] for name, values in curves.items() if epoch < len(values)}
        run.log({"epoch": epoch, **known})
