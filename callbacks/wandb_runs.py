"""What goes into the W&B run of one method, and into the run that compares the methods."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd
import wandb

from lira_pl.callbacks.wandb_charts import chart_by_shots, plotly_chart
from lira_pl.report import figures
from lira_pl.report.owned_folder import file_stems
from lira_pl.report.record import Record
from lira_pl.report.rows import COLUMNS, METRICS, TIMES
from lira_pl.report.study import Study
from lira_pl.sources.source import Source

_THUMBNAIL_PIXELS = 256


def log_method(records: Sequence[Record], run: wandb.Run) -> None:
    """One method on one dataset. Its keys are the same in every run, so W&B overlays the runs."""
    study = Study.of(records)
    summary = study.summary.sort_values("shots")
    summary[TIMES] = study.results.groupby("shots")[TIMES].min().to_numpy()  # As in the report.
    names = {metric: metric for metric in METRICS} | {time: f"cost/{time}" for time in TIMES}
    names |= {f"{metric}_se": f"standard_error/{metric}" for metric in METRICS}
    run.define_metric("shots", hidden=True)
    for name in names.values():
        run.define_metric(name, step_metric="shots")
    for row in summary.to_dict("records"):
        known = {name: row[column] for column, name in names.items() if not math.isnan(row[column])}
        run.log({"shots": row["shots"], **known})
    run.summary.update(_means(summary))
    reliability = figures.reliability_diagrams(study, summary)
    risk = figures.risk_coverage_curves(study, summary)
    run.log(
        {
            "episodes": _table(study.results[COLUMNS]),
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


def log_comparison(study: Study, run: wandb.Run) -> None:
    """Every method overlaid, with a section of the workspace for each dataset."""
    conditions = dict(study.by_dataset())
    logged: dict[str, Any] = {}
    for section, summary in zip(file_stems(conditions), conditions.values(), strict=True):
        charts = figures.against_shots(summary)
        for kind, by_shots in {
            "reliability": figures.reliability_diagrams(study, summary),
            "risk_coverage": figures.risk_coverage_curves(study, summary),
            "loss": figures.loss_curves(study, summary),
        }.items():
            charts |= {f"{kind}_K{shots}": chart for shots, chart in by_shots.items()}
        logged |= {f"{section}/{name}": plotly_chart(chart) for name, chart in charts.items()}
    columns = ["dataset", "backbone", "method", "label", "unlabelled", "shots", "seeds"]
    columns += [column for metric in METRICS for column in (metric, f"{metric}_se")]
    run.log({"summary": _table(study.summary[columns]), **logged, **_means(study.summary)})
    if run.sweep_id:  # A sweep may name any metric that a method's run ends with.
        last = study.summary[study.summary["shots"] == study.summary["shots"].max()]
        run.summary.update(last[METRICS].mean().dropna().to_dict())


def _means(summary: pd.DataFrame) -> dict[str, float]:
    """These are for sorting runs, which W&B promises only for letters, digits and underscores."""
    return summary[METRICS].mean(skipna=False).dropna().add_prefix("mean_").to_dict()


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
