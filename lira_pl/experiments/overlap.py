"""How well image-to-image cosines part the classes, for original, adapted and pruned features."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import wandb

from lira_pl.adapters.baselines.ape import Ape, telling_channels
from lira_pl.callbacks.console import show_table
from lira_pl.callbacks.tracking import Tracker, as_image
from lira_pl.configs import shipped
from lira_pl.datamodules.episodes import EpisodeDataModule
from lira_pl.errors import LiraError
from lira_pl.hardware import adapter_device
from lira_pl.metrics import IntraModalOverlap
from lira_pl.report import figures, tables
from lira_pl.report.store import ResultStore, claim_results_folder, write_table
from lira_pl.report.study import OVERLAP_COLUMNS, Study, is_test_subset
from lira_pl.settings.experiments import Overlap
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.source import Source
from lira_pl.storage.atomic import write_bytes
from lira_pl.storage.hashing import fingerprint

log = logging.getLogger(__name__)

_PAIRS_PER_BIN = 10
_PRUNING_SHOTS, _PRUNING_SEED = 16, 1  # The episode on which APE chooses its channels.


def measure_overlap(settings: Overlap) -> None:
    file = settings.out / "overlap.csv"
    claim_results_folder(settings.out, [*map(Path, settings.data), settings.encoder_adapter])
    reader, tracker = SourceReader(**settings.reader_arguments()), Tracker(settings, settings.out)
    for source in [reader.open(data) for data in settings.data]:
        metrics = _overlaps(source, settings, adapter_device(reader.device))
        rows = [_row(source, settings, name, metric) for name, metric in metrics.items()]
        table = pd.DataFrame([*ResultStore(settings.out).overlaps(), *rows], columns=OVERLAP_COLUMNS)
        write_table(file, table.drop_duplicates(["config_hash", "features"], keep="last"))

        histograms = {}
        for row, metric in zip(rows, metrics.values(), strict=True):
            edges, same, different = (values.numpy() for values in metric.histograms())
            title = f"{source.name}, {row['features']}: {row['overlap']:.3f}"
            histograms[title] = edges, same / same.sum(), different / different.sum()
        png = figures.overlap_histograms(histograms)
        write_bytes(settings.out / f"{source.name}-{rows[-1]['config_hash'][:6]}.png", png)
        group = f"{source.name}/{source.backbone}"
        config = {"dataset": source.name, "backbone": source.backbone, **source.identity}
        tracker.mirror(f"{group}/overlap", "overlap", config, group, partial(_fill, rows, png))
    show_table(tables.overlap_table(Study.read([settings.out])))
    print(f"\nThe table and the plots are in {settings.out}")
    tracker.print_sync_command()


def _overlaps(
    source: Source, settings: Overlap, device: torch.device
) -> dict[str, IntraModalOverlap]:
    shots = min(_PRUNING_SHOTS, int(np.bincount(source.labels["train"]).min()))
    data = EpisodeDataModule(
        source, [max(shots, 1)], [_PRUNING_SEED], False, settings.skip_unreadable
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
    paper = shipped("published_overlap").get(source.backbone, {}).get(source.name, {})
    return {
        "dataset": source.name,
        "backbone": source.backbone,
        "features": name,
        "overlap": round(float(metric.compute()), 6),
        "published": "" if is_test_subset(source.split_name) else paper.get(name, ""),
        "images": len(source.labels["test"]) - len(source.unreadable_rows("test")),
        "bins": settings.bins,
        "split": source.split_name,
        "encoder_adapter": source.encoder_adapter if adapted else "",
        "config_hash": fingerprint(
            [source.identity_for(adapted), source.split_name, settings.bins]
        ),
    }


def _fill(rows: list[dict[str, Any]], png: bytes, run: wandb.Run) -> None:
    run.log(
        {f"overlap/{row['features']}": row["overlap"] for row in rows}
        | {"figures/overlap": as_image(png)}
    )
