"""How well image-to-image cosines part the classes, in each set of features."""

import logging
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch
import wandb

from lira_pl.adapters.baselines.ape import Ape, telling_channels
from lira_pl.callbacks.console import show_table
from lira_pl.callbacks.tracking import Tracker
from lira_pl.callbacks.wandb_charts import plotly_chart
from lira_pl.configs import shipped
from lira_pl.datamodules.episodes import EpisodeSampler
from lira_pl.errors import LiraError, printable
from lira_pl.hardware import adapter_device
from lira_pl.metrics import IntraModalOverlap
from lira_pl.report.csv_files import write_table
from lira_pl.report.overlap import histogram_chart, overlap_table
from lira_pl.report.page import write_report
from lira_pl.report.rows import OVERLAP_COLUMNS, OverlapRow
from lira_pl.report.store import Histogram, ResultStore, claim_results_folder
from lira_pl.report.study import Study
from lira_pl.settings.experiments import Overlap
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.reading import locate
from lira_pl.sources.source import Source
from lira_pl.storage.hashing import fingerprint

log = logging.getLogger(__name__)

_PAIRS_PER_BIN = 10  # With fewer, the histograms have gaps, and seem to overlap less.
_DECIMALS = 6
_PRUNING_SHOTS, _PRUNING_SEED = 16, 1  # The episode on which APE chooses its channels.


def measure_overlap(settings: Overlap) -> None:
    inputs = [locate(data, settings.root) for data in settings.data]
    claim_results_folder(settings.out, [*inputs, settings.encoder_adapter, settings.config_file])
    store, reader = ResultStore(settings.out), SourceReader.of(settings)
    tracker = Tracker(settings.out, settings.wandb, settings.wandb_project, settings.wandb_entity)
    for source in [reader.open(data) for data in settings.data]:
        metrics = _overlaps(source, settings, adapter_device(reader.device))
        rows = [_row(source, settings, name, metric) for name, metric in metrics.items()]
        histograms = [_histogram(metric) for metric in metrics.values()]
        for row, histogram in zip(rows, histograms, strict=True):
            store.save_histogram(row, histogram)
        table = pd.DataFrame([*store.overlaps(), *rows], columns=OVERLAP_COLUMNS)
        latest = table.drop_duplicates(["config_hash", "features"], keep="last")
        write_table(settings.out / "overlap.csv", latest)

        group = f"{source.name}/{source.backbone}"
        config = {"dataset": source.name, "backbone": source.backbone, **source.identity}
        fill = partial(_fill, rows, histograms)
        tracker.mirror(f"{group}/overlap", "overlap", config, group, fill)
    study = Study.read([settings.out])
    page = write_report(study, settings.out)
    show_table(overlap_table(study))
    print(printable(f"The table and the plots are in {settings.out}: open {page}"))
    tracker.print_sync_command()


def _overlaps(
    source: Source, settings: Overlap, device: torch.device
) -> dict[str, IntraModalOverlap]:
    shots = min(_PRUNING_SHOTS, int(np.bincount(source.labels["train"]).min()))
    data = EpisodeSampler(
        source, [max(shots, 1)], [_PRUNING_SEED], skip_unreadable=settings.skip_unreadable
    )
    task = data.task(shots, _PRUNING_SEED)
    features, labels = data.labelled("test")
    if not 1 < len(labels.unique()) < len(labels):
        raise LiraError(f"{source.name}'s test split needs two classes, and two images of one.")
    sizes = labels.bincount()
    if (pairs := int((sizes * (sizes - 1)).sum()) // 2) < _PAIRS_PER_BIN * settings.bins:
        log.warning(
            "%s has only %d same-class pairs for %d bins, so its overlap will read too low. Use "
            "more test images, or fewer --bins.",
            *(source.name, pairs, settings.bins),
        )
    channels = telling_channels(task, task.keys(), Ape.keep, Ape.similarity_weight)
    sets = {
        "original": features["original"],
        "pruned": features["original"][:, channels],
        **features,
    }
    metrics = {name: IntraModalOverlap(settings.bins).to(device) for name in sets}
    for name, values in sets.items():
        metrics[name].update_with_all_pairs(values.to(device), labels.to(device))
    return metrics


def _row(source: Source, settings: Overlap, name: str, metric: IntraModalOverlap) -> dict[str, Any]:
    adapted = name == "adapted"
    identity = source.identity | ({"encoder_adapter": source.encoder_adapter} if adapted else {})
    paper = shipped("published_overlap").get(source.backbone, {}).get(source.name, {})
    row = {
        "dataset": source.name,
        "backbone": source.backbone,
        "features": name,
        "overlap": round(float(metric.compute()), _DECIMALS),
        "published": None if source.is_test_subset else paper.get(name),
        "images": len(source.labels["test"]) - len(source.unreadable_rows("test")),
        "bins": settings.bins,
        "split": source.split_name,
        "encoder_adapter": source.encoder_adapter if adapted else "",
        "config_hash": fingerprint([identity, source.split_name, settings.bins]),
    }
    return dict(OverlapRow.model_validate(row))


def _histogram(metric: IntraModalOverlap) -> Histogram:
    edges, same, different = (values.double() for values in metric.histograms())
    return Histogram(
        edges=edges.tolist(),
        same=(same / same.sum()).tolist(),
        different=(different / different.sum()).tolist(),
    )


def _fill(rows: list[dict[str, Any]], histograms: list[Histogram], run: wandb.Run) -> None:
    logged: dict[str, Any] = {}
    for row, histogram in zip(rows, histograms, strict=True):
        chart = histogram_chart(SimpleNamespace(**row), histogram)
        logged[f"overlap/{row['features']}"] = row["overlap"]
        logged[f"cosines/{row['features']}"] = plotly_chart(chart)
    run.log(logged)
