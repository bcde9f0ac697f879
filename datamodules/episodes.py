"""Drawing the few-shot episodes of one dataset."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters import Adapter, Features, Task, TowerAdapter
from lira_pl.adapters.recipes import Recipe
from lira_pl.adapters.task import take
from lira_pl.datamodules.query_sets import Classes, QuerySet, class_range, shifted_sets
from lira_pl.datamodules.support import noisy_order, uneven_shots
from lira_pl.errors import LiraError
from lira_pl.images.picture import report_unreadable
from lira_pl.settings.common import DEFAULT_SHOTS
from lira_pl.settings.experiments import SupportOptions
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
        options: SupportOptions | None = None,
        test_data: Sequence[Source] = (),
    ):
        self.source, self.seeds, self.skip_unreadable = source, seeds, skip_unreadable
        self.with_validation, self.unlabelled = with_validation, unlabelled
        self.options = options or SupportOptions()
        source.require_every_class()
        _require_one_protocol(source, self.options.base_to_new, bool(test_data), unlabelled)
        self.shots = _feasible(source, shots)
        if "test" not in source.labels:
            raise LiraError(f"{source.name} has no test images. Add some, or more images a class.")
        if with_validation and "val" not in source.labels:
            raise LiraError(
                f"--tuning validation needs a validation split, and {source.name} has none. "
                "Add one, or use --tuning none."
            )
        taught: Classes = "base" if self.options.base_to_new else "all"
        # By split. The first of each has the classes that the support set has.
        self.query_sets: dict[str, list[QuerySet]] = {
            split: [QuerySet.own(source, split, taught)]
            for split in ("val", "test")
            if split in source.labels
        }
        self.query_sets["test"] += shifted_sets(source, test_data)
        if taught == "base":
            self.query_sets["test"].append(QuerySet.own(source, "test", "new"))
        self.class_names = self.query_sets["test"][0].class_names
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
            **self.options.model_dump(exclude_defaults=True),
        }

    def recipe_to_run(self, recipe: Recipe) -> Recipe:
        """Some methods have another form for episodes that come with unlabelled images."""
        return recipe if self.unlabelled == "none" else recipe.with_unlabelled()

    def require_raw_inputs(self, kind: type[Adapter]) -> None:
        """Refuse a bank, if the method needs what only images or a named backbone can give."""
        if issubclass(kind, TowerAdapter):
            raw = self.source.raw_inputs
            kind.require_raw_inputs(self.source.name, raw)
            for queries in self.query_sets["test"]:
                pictures = queries.source.splits["test"].pictures
                kind.require_raw_inputs(queries.name, raw and replace(raw, pictures=pictures))

    def encode_share(self, rank: int, ranks: int, splits: Sequence[str] = ("test",)) -> None:
        """Do one process's part of the encoding that `setup` needs."""
        source = self.source
        support = [self.support_rows(max(self.shots), seed) for seed in self.seeds]
        source.encode_share("train", np.unique(np.concatenate(support)), rank, ranks)
        for queries in self._unread(splits):
            queries.source.encode_share(queries.split, queries.listed_rows, rank, ranks)

    def setup(self, splits: Sequence[str] = ("test",)) -> None:
        """Encode the support sets and these splits. Stop with a full list of unreadable images."""
        unread, is_first = self._unread(splits), not self._largest
        if not (unread or is_first):
            return
        self.source.text  # noqa: B018 - A bad prompt shows now, and not after hours of encoding.
        largest = self._largest
        for seed in reversed(self.seeds) if is_first else ():
            largest = {seed: self._read_largest(seed)}
        found, unreadable = {queries: queries.read() for queries in unread}, self.source.unreadable
        for queries in unread:
            unreadable |= queries.source.unreadable
        report_unreadable(unreadable, self.skip_unreadable)
        self.source.require_every_class()
        if is_first:
            self.source.report_short_classes(max(self.shots))
        for queries, readable in found.items():
            if not readable:
                among = "" if queries.classes == "all" else f" of a {queries.classes} class"
                name = queries.source.name
                raise LiraError(f"{name} has no readable {queries.split} image{among}.")
            queries.items = readable
        self._largest = largest

    def _unread(self, splits: Sequence[str]) -> list[QuerySet]:
        in_tasks = ["test"] * (self.unlabelled == "test") + ["val"] * self.with_validation
        wanted = dict.fromkeys([*splits, *in_tasks])
        return [one for split in wanted for one in self.query_sets[split] if one.items is None]

    def support_rows(self, shots: int, seed: int) -> np.ndarray:
        """Rows of the training split, class by class. A seed's larger sets contain its smaller."""
        rows = self.source.support_rows(shots, seed)
        labels, taught = self.source.labels["train"][rows], len(self.class_names)
        quotas = np.zeros(len(self.source.class_names), np.int64)
        quotas[:taught] = uneven_shots(taught, shots, self.options.imbalance, seed)
        return rows[np.arange(len(rows)) - labels.searchsorted(labels) < quotas[labels]]

    def _read_largest(self, seed: int) -> Items:
        """An unreadable image gives its place to the next one of its class."""
        while True:
            wanted = self.support_rows(max(self.shots), seed)
            if len(support := self.source.readable("train", wanted)) == len(wanted):
                return support

    def task(self, shots: int, seed: int, device: torch.device | str = "cpu") -> Task:
        """A fresh task with a fresh generator, the same for every method."""
        self.setup(())
        source = self.source
        if seed not in self._largest:
            self._largest = {seed: self._read_largest(seed)}
        largest, train = self._largest[seed], source.splits["train"]
        support = largest.take(np.isin(largest.rows, self.support_rows(shots, seed)))
        labels = support.labels
        support = support.take(noisy_order(labels, self.options.label_noise, seed))
        raw = source.raw_inputs
        return Task.build(
            support.view_features,
            labels,
            source.text[: len(self.class_names)],
            source.logit_scale,
            seed=seed,
            raw_prototypes=source.protocol.raw_prototypes,
            groups=train.groups[support.rows] if train.has_groups else None,
            validation=self.labelled("val") if self.with_validation else None,
            unlabelled=self._shuffled_test_images() if self.unlabelled == "test" else None,
            raw=raw and replace(raw, class_names=self.class_names, pictures=support.pictures),
            device=device,
        )

    @property
    def new_text(self) -> Tensor:
        """New classes × prompts × D: all that a method may know about them."""
        return self.source.text[class_range(self.source, "new").start :]

    def _shuffled_test_images(self) -> Features:
        """A split is usually sorted by class, so its own order would give the labels away."""
        (features, labels), generator = self.labelled("test"), torch.Generator().manual_seed(0)
        return take(features, torch.randperm(len(labels), generator=generator))

    def labelled(self, split: str, index: int = 0) -> tuple[Features, Tensor]:
        """The features and the labels of one of the split's `query_sets`."""
        self.setup([split])
        items: Any = self.query_sets[split][index].items
        return items.features, torch.from_numpy(items.labels)


def _require_one_protocol(source: Source, halves: bool, shifts: bool, unlabelled: str) -> None:
    asked = {"--base-to-new": halves, "--test-data": shifts, "--unlabelled": unlabelled != "none"}
    if len(flags := [flag for flag in asked if asked[flag]]) > 1:
        raise LiraError(f"{' and '.join(flags)} are separate protocols. Run one at a time.")
    if halves and len(class_range(source, "new")) < 2:
        raise LiraError(
            f"--base-to-new needs two classes in each half, and {source.name} has "
            f"{len(source.class_names)} in all."
        )


def _feasible(source: Source, asked: Sequence[int] | None) -> list[int]:
    counts = np.bincount(source.labels["train"])
    if asked and max(asked) > counts.max():
        raise LiraError(
            f"No class of {source.name} has {max(asked)} training images: the largest has "
            f"{counts.max()}. Ask for fewer --shots."
        )
    return sorted(asked or (k for k in DEFAULT_SHOTS if k <= counts.max()))
