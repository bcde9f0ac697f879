"""Drawing the few-shot episodes of one dataset."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters import Features, Task
from lira_pl.adapters.recipes import Recipe
from lira_pl.adapters.task import take
from lira_pl.errors import LiraError
from lira_pl.images.picture import report_unreadable
from lira_pl.settings.common import DEFAULT_SHOTS
from lira_pl.sources.items import Items
from lira_pl.sources.source import Source

Unlabelled = Literal["none", "test"]


class EpisodeSampler:
    """`task(shots, seed)` is an episode's support set. The episodes share what has been read."""

    def __init__(
        self,
        source: Source,
        shots: Sequence[int] | None,
        seeds: Sequence[int],
        with_validation: bool = False,
        skip_unreadable: bool = False,
        unlabelled: Unlabelled = "none",
    ):
        self.source, self.seeds, self.skip_unreadable = source, seeds, skip_unreadable
        self.with_validation, self.unlabelled = with_validation, unlabelled
        source.require_every_class()
        self.shots = _feasible(source, shots)
        if "test" not in source.labels:
            raise LiraError(f"{source.name} has no test images. Add some, or more images a class.")
        if with_validation and "val" not in source.labels:
            raise LiraError(
                f"--tuning validation needs a validation split, and {source.name} has none. "
                "Add one, or use --tuning none."
            )
        self.queries: dict[str, Items] = {}  # The readable rows of each split that has been read.
        self._largest: dict[int, Items] = {}  # Of the latest seed.

    @cached_property
    def identity(self) -> dict[str, Any]:
        """Everything about the data that changes a result, whatever the method."""
        source = self.source
        return {
            "dataset": source.name,
            "backbone": source.backbone,
            "split": source.split_name,
            **source.identity,
            "protocol": asdict(source.protocol),
            "skip_unreadable": self.skip_unreadable,
            **({} if self.unlabelled == "none" else {"unlabelled": self.unlabelled}),
        }

    def recipe_to_run(self, recipe: Recipe) -> Recipe:
        """Some methods have another form for episodes that come with unlabelled images."""
        return recipe if self.unlabelled == "none" else recipe.with_unlabelled()

    def encode_share(self, rank: int, ranks: int, splits: Sequence[str] = ("test",)) -> None:
        """Do one process's part of the encoding that `setup` needs."""
        source = self.source
        support = [source.support_rows(max(self.shots), seed) for seed in self.seeds]
        source.encode_share("train", np.unique(np.concatenate(support)), rank, ranks)
        for split in self._unread(splits):
            source.encode_share(split, None, rank, ranks)

    def setup(self, splits: Sequence[str] = ("test",)) -> None:
        """Encode the support sets and these splits. Stop with a full list of unreadable images."""
        unread, is_first = self._unread(splits), not self._largest
        if not (unread or is_first):
            return
        self.source.text  # noqa: B018 - A bad prompt shows now, and not after hours of encoding.
        largest = self._largest
        for seed in reversed(self.seeds) if is_first else ():
            largest = {seed: self.source.read_support(max(self.shots), seed)}
        queries = {split: self.source.readable(split) for split in unread}
        report_unreadable(self.source.unreadable, self.skip_unreadable)
        self.source.require_every_class()
        if is_first:
            self.source.report_short_classes(max(self.shots))
        for split, readable in queries.items():
            if not readable:
                raise LiraError(f"{self.source.name} has no readable {split} image.")
        self._largest, self.queries = largest, self.queries | queries

    def _unread(self, splits: Sequence[str]) -> list[str]:
        in_tasks = ["test"] * (self.unlabelled == "test") + ["val"] * self.with_validation
        return [split for split in dict.fromkeys([*splits, *in_tasks]) if split not in self.queries]

    def task(self, shots: int, seed: int, device: torch.device | str = "cpu") -> Task:
        """A fresh task with a fresh generator, the same for every method."""
        self.setup(())
        source = self.source
        if seed not in self._largest:
            self._largest = {seed: source.read_support(max(self.shots), seed)}
        largest, train = self._largest[seed], source.splits["train"]
        support = largest.take(np.isin(largest.rows, source.support_rows(shots, seed)))
        return Task.build(
            support.view_features,
            support.labels,
            source.text,
            source.logit_scale,
            seed=seed,
            raw_prototypes=source.protocol.raw_prototypes,
            groups=train.groups[support.rows] if train.has_groups else None,
            validation=self.labelled("val") if self.with_validation else None,
            unlabelled=self._shuffled_test_images() if self.unlabelled == "test" else None,
            device=device,
        )

    def _shuffled_test_images(self) -> Features:
        """A split is usually sorted by class, so its own order would give the labels away."""
        test, generator = self.queries["test"], torch.Generator().manual_seed(0)
        return take(test.features, torch.randperm(len(test), generator=generator))

    @property
    def test_rows(self) -> np.ndarray:
        """Where each test image that could be read is in the source's test split."""
        return self.queries["test"].rows

    def labelled(self, split: str) -> tuple[Features, Tensor]:
        self.setup([split])
        return self.queries[split].features, torch.from_numpy(self.queries[split].labels)


def _feasible(source: Source, asked: Sequence[int] | None) -> list[int]:
    counts = np.bincount(source.labels["train"])
    if asked and max(asked) > counts.max():
        raise LiraError(
            f"No class of {source.name} has {max(asked)} training images: the largest has "
            f"{counts.max()}. Ask for fewer --shots."
        )
    return sorted(asked or (k for k in DEFAULT_SHOTS if k <= counts.max()))
