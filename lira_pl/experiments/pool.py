"""The auxiliary tasks that the global constants are fitted on (Section 3.9)."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters import Features, Task
from lira_pl.adapters.task import moved, take
from lira_pl.datamodules.opening import Opener
from lira_pl.datamodules.sampling import subset_rows, support_rows
from lira_pl.datamodules.source import Source
from lira_pl.encoders.encoder import adapter_device
from lira_pl.encoders.images import report_unreadable
from lira_pl.errors import LiraError
from lira_pl.settings import Calibration

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PoolTask:
    dataset: str
    task: Task
    queries: Features
    labels: Tensor


def draw_pool(settings: Calibration) -> tuple[list[PoolTask], dict[str, list[str]]]:
    """The tasks, and each dataset's classes. Only training images are used, for the queries too."""
    opener = Opener(settings)
    opener.protocol = replace(opener.protocol, centre_crop=True)  # A query is a centre crop.
    tasks, classes = [], {}
    for source in opener.open_all(settings.data):
        count = len(source.class_names)
        kept = subset_rows(count, max(2, round(settings.class_share * count)))
        classes[source.name] = [source.class_names[label] for label in kept]
        tasks += _tasks(source, kept, settings, adapter_device(opener.device))
        report_unreadable(source.unreadable_items, settings.skip_unreadable)
    if not tasks:
        raise LiraError("No dataset has training images left over for queries. Use fewer --shots.")
    return tasks, classes


def _tasks(
    source: Source, kept: np.ndarray, settings: Calibration, device: torch.device
) -> Iterator[PoolTask]:
    labels = source.labels["train"]
    source.require_every_class(np.arange(len(labels)))
    for shots in settings.shots:
        for episode in range(settings.episodes):
            seed = 1000 * shots + episode
            drawn = support_rows(labels, shots + settings.queries, seed)
            features, rows = source.read("train", drawn[np.isin(labels[drawn], kept)])
            in_support = torch.from_numpy(np.isin(rows, source.support_rows(shots, seed)))
            if in_support.all():
                log.info("%s has no queries left at %d shots.", source.name, shots)
                break
            relabelled = torch.from_numpy(np.searchsorted(kept, labels[rows]))
            task = Task(
                take(features, in_support),
                relabelled[in_support],
                source.text[kept],
                source.logit_scale,
                torch.Generator().manual_seed(seed),
                raw_prototypes=source.protocol.raw_prototypes,
            )
            queries = {name: views[~in_support, 0] for name, views in features.items()}
            yield PoolTask(
                source.name, task.to(device), moved(queries, device), relabelled[~in_support].to(device)
            )
