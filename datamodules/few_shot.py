"""One few-shot episode, as a LightningDataModule."""

import difflib
import os
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Annotated, Any, Literal

import torch
from lightning.pytorch import LightningDataModule
from pydantic import BaseModel, BeforeValidator, PositiveInt, ValidationError
from torch import Tensor

from lira_pl.adapters import Features, Task
from lira_pl.adapters.task import QUERIES_PER_BATCH, in_batches
from lira_pl.datamodules.episodes import EpisodeSampler, Unlabelled
from lira_pl.errors import LiraError
from lira_pl.hardware import adapter_device
from lira_pl.settings.common import Seed
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.source import Source
from lira_pl.storage.hashing import fingerprint, plain


@dataclass(frozen=True, eq=False)
class QueryBatches:
    """Batches of (features by set, labels), in order.

    This is not a DataLoader, because Lightning would pad one with repeated images under DDP.
    """

    features: Features
    labels: Tensor
    batch_size: int

    def __len__(self) -> int:
        return -(-len(self.labels) // self.batch_size)

    def __iter__(self) -> Iterator[tuple[Features, Tensor]]:
        labels = self.labels.split(self.batch_size)
        return zip(in_batches(self.features, self.batch_size), labels, strict=True)


_NotBoolean = BeforeValidator(lambda given: str(given) if isinstance(given, bool) else given)


class _Choices(BaseModel, defer_build=True):
    shots: Annotated[PositiveInt, _NotBoolean]
    seed: Annotated[Seed, _NotBoolean]
    tuning: Literal["none", "validation"]
    unlabelled: Unlabelled
    skip_unreadable: bool
    batch_size: PositiveInt


class FewShotDataModule(LightningDataModule):
    """A support set of `shots` images a class, drawn by `seed`, and the validation and test splits.

    `data` is anything that `lira eval --data` takes, or a `Source` that is already open. The other
    keywords are that command's flags for reading data, such as `root`, `backbone` and `template`.
    """

    def __init__(
        self,
        data: str | os.PathLike | Source | EpisodeSampler,
        *,
        shots: int = 4,
        seed: int = 1,
        tuning: Literal["none", "validation"] = "none",
        unlabelled: Unlabelled | None = "none",
        skip_unreadable: bool = False,
        batch_size: int = QUERIES_PER_BATCH,
        **reading: Any,
    ):
        super().__init__()
        chosen = _validated(
            _Choices,
            shots=shots,
            seed=seed,
            tuning=tuning,
            unlabelled=unlabelled or "none",
            skip_unreadable=skip_unreadable,
            batch_size=batch_size,
        )
        reading = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in reading.items()}
        self._chosen, self._reading = chosen, reading
        self._data = os.fspath(data) if isinstance(data, os.PathLike) else data
        if reading and not isinstance(self._data, str):
            raise LiraError(f"The data is open already, so leave out {', '.join(reading)}.")
        source = self.source  # A mistake shows now, and not inside the Trainer.
        name = self._data if isinstance(self._data, str) else source.name
        self.save_hyperparameters(plain({"data": name, **dict(chosen), **reading}))

    @cached_property
    def sampler(self) -> EpisodeSampler:
        data, chosen = self._data, self._chosen
        if isinstance(data, EpisodeSampler):
            return data
        if isinstance(data, str):
            data = _validated(SourceReader, **self._reading).open(data)
        options = chosen.tuning == "validation", chosen.skip_unreadable, chosen.unlabelled
        return EpisodeSampler(data, [chosen.shots], [chosen.seed], *options)

    def __getstate__(self) -> dict[str, Any]:
        """DDP's spawn strategy pickles the datamodule. Each process opens the data for itself."""
        return {k: v for k, v in vars(self).items() if k != "sampler"} | {"trainer": None}

    @property
    def source(self) -> Source:
        return self.sampler.source

    @property
    def shots(self) -> int:
        return self._chosen.shots

    @property
    def seed(self) -> int:
        return self._chosen.seed

    @property
    def class_names(self) -> list[str]:
        return self.source.class_names

    @property
    def episode(self) -> str:
        """A hash of everything that decides what an adapter is fitted on."""
        sampler, adapted = self.sampler, self.source.encoder_adapter
        return fingerprint(
            [sampler.identity, adapted, sampler.with_validation, self.shots, self.seed]
        )

    def task(self, device: torch.device | str = "cpu") -> Task:
        """What an adapter's `fit` takes."""
        return self.sampler.task(self.shots, self.seed, device)

    def setup(self, stage: str = "test") -> None:
        """Encode the images that this stage needs. Under DDP, the processes share that work."""
        trainer, has_validation = self.trainer, "val" in self.source.labels
        if stage == "validate" and not has_validation:
            raise LiraError(f"{self.source.name} has no validation split. Add one, or call `test`.")
        validates = has_validation and not (trainer and trainer.limit_val_batches == 0)
        splits = ["val"] * validates if stage in ("fit", "validate") else ["test"]
        if trainer and trainer.world_size > 1:
            self.sampler.encode_share(trainer.global_rank, trainer.world_size, splits)
            trainer.strategy.barrier()
        self.sampler.setup(splits)

    def train_dataloader(self) -> Any:
        """A `FewShotModule` makes its own batches. Any other module gets the support set."""
        module: Any = self.trainer and self.trainer.lightning_module
        if hasattr(module, "training_batches"):
            return module.training_batches()
        task = self.task()
        return QueryBatches(task.as_queries, task.labels, self._chosen.batch_size)

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        return super().transfer_batch_to_device(batch, adapter_device(device), dataloader_idx)

    def val_dataloader(self) -> Any:
        """`Trainer.fit` skips validation if the dataset has no such split."""
        return self._batches("val") if "val" in self.source.labels else []

    def test_dataloader(self) -> QueryBatches:
        return self._batches("test")

    def predict_dataloader(self) -> QueryBatches:
        return self._batches("test")

    def _batches(self, split: str) -> QueryBatches:
        features, labels = self.sampler.labelled(split)
        return QueryBatches(features, labels, self._chosen.batch_size)


def _validated(kind: Any, **values: Any) -> Any:
    try:
        return kind(**values)
    except ValidationError as error:
        first = error.errors()[0]
        name, reason = str(first["loc"][0]), f"{first['msg']}."
        if first["type"] == "unexpected_keyword_argument":
            known = [*_Choices.model_fields, *(field.name for field in fields(kind))]
            close = difflib.get_close_matches(name, known, 1)
            reason = f"Did you mean {close[0]}?" if close else f"It takes {', '.join(known)}."
        raise LiraError(
            f"FewShotDataModule cannot take {name}={first['input']!r}. {reason}"
        ) from error
