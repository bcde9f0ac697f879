"""Few-shot episodes of one source, as a LightningDataModule."""

from collections.abc import Sequence

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from lira_pl.adapters import Features, Task
from lira_pl.adapters.task import QUERIES_PER_BATCH, in_batches, take
from lira_pl.errors import LiraError
from lira_pl.images.picture import report_unreadable
from lira_pl.settings.common import DEFAULT_SHOTS
from lira_pl.sources.source import Source


class EpisodeDataModule(LightningDataModule):
    """`task(shots, seed)` is an episode's support set. All episodes share the test set."""

    def __init__(
        self,
        source: Source,
        shots: Sequence[int] | None,
        seeds: Sequence[int],
        with_validation: bool = False,
        skip_unreadable: bool = False,
    ):
        super().__init__()
        self.source, self.seeds, self.skip_unreadable = source, seeds, skip_unreadable
        source.require_every_class()
        self.shots = _feasible(source, shots)
        self.query_splits = ["test", "val"] if with_validation else ["test"]
        if "test" not in source.labels:
            raise LiraError(f"{source.name} has no test images. Add some, or more images a class.")
        if with_validation and "val" not in source.labels:
            raise LiraError(
                f"--tuning validation needs a validation split, and {source.name} has none. "
                "Add one, or use --tuning none."
            )
        self.queries: dict[str, tuple[Features, np.ndarray]] = {}
        self._largest: dict[int, tuple[Features, np.ndarray]] = {}  # Of the latest seed.

    def encode_share(self, rank: int, ranks: int) -> None:
        source = self.source
        support = [source.support_rows(max(self.shots), seed) for seed in self.seeds]
        source.encode_share("train", np.unique(np.concatenate(support)), rank, ranks)
        for split in self.query_splits:
            source.encode_share(split, np.arange(len(source.labels[split])), rank, ranks)

    def setup(self, stage: str = "test") -> None:
        """Encode what the episodes need, and stop with a full list if some of it is unreadable."""
        if self.queries:
            return
        self.text = self.source.text
        for seed in reversed(self.seeds):
            self._largest = {seed: self.source.read_support(max(self.shots), seed)}
        queries = {split: self.source.read_all(split) for split in self.query_splits}
        report_unreadable(self.source.unreadable_items, self.skip_unreadable)
        self.source.require_every_class()
        self.source.report_short_classes(max(self.shots))
        for split, (_, rows) in queries.items():
            if not len(rows):
                raise LiraError(f"{self.source.name} has no readable {split} image.")
        self.queries = queries

    def task(self, shots: int, seed: int, device: torch.device | str = "cpu") -> Task:
        """A fresh task with a fresh generator, the same for every method."""
        self.setup()
        if seed not in self._largest:
            self._largest = {seed: self.source.read_support(max(self.shots), seed)}
        features, rows = self._largest[seed]
        chosen = np.isin(rows, self.source.support_rows(shots, seed))
        validation = self.labelled("val") if "val" in self.queries else None
        return Task(
            take(features, torch.from_numpy(chosen)),
            torch.from_numpy(self.source.labels["train"][rows[chosen]]),
            self.text,
            self.source.logit_scale,
            torch.Generator().manual_seed(seed),
            validation,
            self.source.protocol.raw_prototypes,
        ).to(device)

    def test_dataloader(self) -> DataLoader:
        features, labels = self.labelled("test")
        batches = list(zip(in_batches(features), labels.split(QUERIES_PER_BATCH), strict=True))
        return DataLoader(batches, batch_size=None)  # type: ignore[arg-type]

    @property
    def test_rows(self) -> np.ndarray:
        return self.queries["test"][1]

    def labelled(self, split: str) -> tuple[Features, Tensor]:
        features, rows = self.queries[split]
        return features, torch.from_numpy(self.source.labels[split][rows])


def _feasible(source: Source, asked: Sequence[int] | None) -> list[int]:
    counts = np.bincount(source.labels["train"])
    if asked and max(asked) > counts.max():
        raise LiraError(
            f"No class of {source.name} has {max(asked)} training images: the largest has "
            f"{counts.max()}. Ask for fewer --shots."
        )
    return sorted(asked or (k for k in DEFAULT_SHOTS if k <= counts.max()))
