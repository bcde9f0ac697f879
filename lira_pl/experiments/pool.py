"""The auxiliary tasks that the global constants are fitted on (Section 3.9)."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters import Features, Task
from lira_pl.adapters.algebra import unit
from lira_pl.adapters.task import first_views, moved, take
from lira_pl.errors import LiraError
from lira_pl.hardware import adapter_device
from lira_pl.images.picture import report_unreadable
from lira_pl.settings.experiments import Calibration
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.sampling import shuffled_classes, subset_rows
from lira_pl.sources.source import Source


@dataclass(frozen=True)
class PoolTask:
    dataset: str
    task: Task
    queries: Features
    labels: Tensor


@dataclass(frozen=True)
class _Draw:
    source: Source
    classes: np.ndarray
    support: np.ndarray
    queries: np.ndarray
    text_mixture: np.ndarray | None  # For a task whose class names are made meaningless.


class Pool:
    """Only training images are used, for the queries too."""

    def __init__(self, settings: Calibration):
        self.settings, reader = (
            settings,
            SourceReader(**settings.reader_arguments(), centre_crop=True),
        )
        self.device = adapter_device(reader.device)
        self.classes: dict[str, list[str]] = {}
        self.draws: list[_Draw] = []
        sources = [reader.open(data) for data in settings.data]
        self.backbones = sorted({source.backbone for source in sources})
        for source in sources:
            count = len(source.class_names)
            kept = subset_rows(count, max(2, round(settings.class_share * count)))
            self.classes[source.name] = [source.class_names[label] for label in kept]
            self.draws += self._readable_draws(source, kept)
        if not self.draws:
            raise LiraError("No dataset has training images left for queries. Use fewer --shots.")

    def __len__(self) -> int:
        return len(self.draws)

    def __iter__(self) -> Iterator[PoolTask]:
        return map(self._task, self.draws)

    def _readable_draws(self, source: Source, kept: np.ndarray) -> list[_Draw]:
        """Encode all that the tasks need at once, drawing again if some of it is unreadable."""
        while True:
            source.require_every_class()
            draws = list(self._draws(source, kept))
            wanted = np.unique([row for d in draws for row in (*d.support, *d.queries)]).astype(int)
            if len(source.read("train", wanted)[1]) == len(wanted):
                report_unreadable(source.unreadable_items, self.settings.skip_unreadable)
                return draws

    def _draws(self, source: Source, kept: np.ndarray) -> Iterator[_Draw]:
        settings, text = self.settings, unit(source.text.mean(1))
        sizes = sorted({min(ways, len(kept)) for ways in settings.ways or [len(kept)]})
        for ways, shots, episode in product(sizes, settings.shots, range(settings.episodes)):
            seed = 1000 * shots + episode
            generator = np.random.RandomState([seed, ways, len(source.labels["train"])])
            classes = np.sort(generator.permutation(kept)[:ways])
            if generator.rand() < settings.confusable:
                likeness = text[kept] @ text[generator.choice(kept)]
                classes = np.sort(kept[likeness.argsort(descending=True, stable=True)[:ways]])
            counts = np.full(ways, shots)
            if generator.rand() < settings.unbalanced:
                counts = (shots ** generator.rand(ways)).round().astype(int)
            rows = shuffled_classes(source.labels["train"], seed, source.unreadable_rows("train"))
            support = np.concatenate([rows[c][:n] for c, n in zip(classes, counts, strict=True)])
            queries = np.concatenate([rows[c][shots : shots + settings.queries] for c in classes])
            misnamed = generator.rand() < settings.misnamed
            mixture = generator.randn(ways, len(source.class_names)) if misnamed else None
            if len(queries):
                yield _Draw(source, classes, support, queries, mixture)

    def _task(self, draw: _Draw) -> PoolTask:
        source, text = draw.source, draw.source.text[draw.classes]
        if draw.text_mixture is not None:
            mean, mixture = source.text.mean(0), torch.from_numpy(draw.text_mixture).float()
            text = mean + torch.tensordot(mixture, source.text - mean, 1) / len(source.text) ** 0.5
        rows = np.concatenate([draw.support, draw.queries])
        features, _ = source.read("train", rows)
        labels = torch.from_numpy(np.searchsorted(draw.classes, source.labels["train"][rows]))
        n = len(draw.support)
        task = Task(
            take(features, slice(n)),
            labels[:n],
            text,
            source.logit_scale,
            torch.Generator().manual_seed(0),
            raw_prototypes=source.protocol.raw_prototypes,
        )
        queries = moved(first_views(take(features, slice(n, None))), self.device)
        return PoolTask(source.name, task.to(self.device), queries, labels[n:].to(self.device))
