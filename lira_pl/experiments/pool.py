"""The auxiliary tasks that the global constants are fitted on (Section 3.9)."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters import Features, Task
from lira_pl.adapters.algebra import unit
from lira_pl.adapters.calibration import PoolTask
from lira_pl.adapters.task import first_views, further_sets, moved, take
from lira_pl.errors import LiraError
from lira_pl.hardware import adapter_device
from lira_pl.images.picture import report_unreadable
from lira_pl.settings.experiments import CalibrationRun
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.sampling import shuffled_classes, subset_rows
from lira_pl.sources.source import Source

_SEEDS_PER_SHOT = 1000  # Tasks with different shots draw different images.


@dataclass(frozen=True)
class _Draw:
    source: Source
    classes: np.ndarray
    support: np.ndarray
    queries: np.ndarray
    text_mixture: np.ndarray | None  # For a task whose class names are made meaningless.
    unnamed: np.ndarray  # Which of its classes have a name that cannot be read.
    sets_seed: int | None  # For a task that keeps only some of the further feature sets.

    def text(self) -> Tensor:
        whole = self.source.text
        text, mean = whole[self.classes], whole.mean(0)
        if self.text_mixture is not None:
            mixture = torch.from_numpy(self.text_mixture).float()
            text = mean + torch.tensordot(mixture, whole - mean, 1) / len(whole) ** 0.5
        return torch.where(torch.from_numpy(self.unnamed)[:, None, None], mean, text)

    def kept_sets(self, features: Features) -> Features:
        further = further_sets(features)
        if self.sets_seed is None or not further:
            return features
        generator = np.random.RandomState(self.sets_seed)
        dropped = generator.permutation(further)[generator.randint(len(further)) :]
        return {name: values for name, values in features.items() if name not in dropped}


class Pool:
    """The support and the queries are both training images, so no test label is read."""

    def __init__(self, settings: CalibrationRun):
        self.settings = settings
        reader = SourceReader.of(settings, centre_crop=True)
        self.device = adapter_device(reader.device)
        self.classes: dict[str, list[str]] = {}
        self.draws: list[_Draw] = []
        sources = [reader.open(data) for data in settings.data]
        self.backbones = sorted({source.backbone for source in sources})
        for source in sources:
            count = len(source.class_names)
            kept = subset_rows(count, max(2, round(settings.class_share * count)))
            # One dataset may come in several banks, and they need not name its classes alike.
            names = [*self.classes.get(source.name, ()), *(source.class_names[c] for c in kept)]
            self.classes[source.name] = list(dict.fromkeys(names))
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
            if len(source.readable("train", wanted)) == len(wanted):
                report_unreadable(source.unreadable, self.settings.skip_unreadable)
                return draws

    def _draws(self, source: Source, kept: np.ndarray) -> Iterator[_Draw]:
        settings, text = self.settings, unit(source.text.mean(1))
        sizes = sorted({min(ways, len(kept)) for ways in settings.ways or [len(kept)]})
        for ways, shots, episode in product(sizes, settings.shots, range(settings.episodes)):
            seed = _SEEDS_PER_SHOT * shots + episode
            generator = np.random.RandomState([seed, ways, len(source.labels["train"])])
            classes = np.sort(generator.permutation(kept)[:ways])
            if generator.rand() < settings.confusable:
                likeness = text[kept] @ text[generator.choice(kept)]
                classes = np.sort(kept[likeness.argsort(descending=True, stable=True)[:ways]])
            counts = np.full(ways, shots)
            if generator.rand() < settings.unbalanced:
                counts = (shots ** generator.rand(ways)).round().astype(int)
            misnamed = generator.rand() < settings.misnamed
            mixture = generator.randn(ways, len(source.class_names)) if misnamed else None
            counts[_some(generator, settings.lopsided, ways, ways - 1)] = 1
            counts[_some(generator, settings.empty, ways, ways)] = 0
            # Half of these tasks lose every name, as a set that is named in another language does.
            unnamed = _some(generator, settings.unnamed, ways, 2 * ways)
            sets_seed = generator.randint(2**31) if generator.rand() < settings.fewer_sets else None

            rows = shuffled_classes(source.labels["train"], seed, source.unreadable_rows("train"))
            support = np.concatenate([rows[c][:n] for c, n in zip(classes, counts, strict=True)])
            queries = np.concatenate([rows[c][shots : shots + settings.queries] for c in classes])
            if len(queries):
                yield _Draw(source, classes, support, queries, mixture, unnamed, sets_seed)

    def _task(self, draw: _Draw) -> PoolTask:
        source, rows = draw.source, np.concatenate([draw.support, draw.queries])
        features = draw.kept_sets(source.readable("train", rows).view_features)
        labels = torch.from_numpy(np.searchsorted(draw.classes, source.labels["train"][rows]))
        pile, n = self._pile(source), len(draw.support)
        task = Task.build(
            take(features, slice(n)),
            labels[:n],
            draw.text(),
            source.logit_scale,
            raw_prototypes=source.protocol.raw_prototypes,
            unlabelled=pile and draw.kept_sets(pile),
            device=self.device,
        )
        queries = moved(first_views(take(features, slice(n, None))), self.device)
        return PoolTask(source.name, task, queries, labels[n:].to(self.device))

    def _pile(self, source: Source) -> Features | None:
        """A fixed sample of the test images, of every class, without their labels."""
        if not self.settings.unlabelled:
            return None
        if "test" not in source.labels:
            raise LiraError(f"{source.name} has no test images to use for --unlabelled.")
        rows = subset_rows(len(source.splits["test"]), self.settings.unlabelled)
        return source.readable("test", rows).features


def _some(generator: np.random.RandomState, share: float, classes: int, most: int) -> np.ndarray:
    """A mask of from 1 to `most` classes in this share of the calls, and otherwise of none."""
    chosen = generator.permutation(classes) <= generator.randint(most)
    return chosen & (generator.rand() < share)
