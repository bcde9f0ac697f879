"""Any adapter, as a LightningModule."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from lira_pl.adapters import Adapter, create_adapter
from lira_pl.adapters.recipes import Recipe
from lira_pl.adapters.registry import stored_adapter_class
from lira_pl.adapters.trainable import TrainableAdapter, Training
from lira_pl.datamodules.few_shot import FewShotDataModule
from lira_pl.errors import LiraError
from lira_pl.modules.checkpoints import add_entry, checked_entry
from lira_pl.modules.measuring import ScoringOptions
from lira_pl.modules.scoring import ScoringModule, clock
from lira_pl.storage.hashing import plain

log = logging.getLogger(__name__)


class FewShotModule(ScoringModule):
    """An adapter under Lightning's `Trainer`, with a `FewShotDataModule`.

    `test`, `validate` and `predict` first fit the adapter on the datamodule's episode, unless it is
    fitted on that episode already. `fit` trains a `TrainableAdapter`, and simply fits any other.

    `adapter` may also be a method's name, with its `settings`, as it is in a checkpoint.

    `calibrator`, `coverage`, `set_score`, `bins` and `metrics` are flags of `eval` too. `metrics`
    maps a column's name to a torchmetrics metric, or to its class's path.

    Two options cut the Trainer's overhead in a loop over many small episodes, and change no result.
    With `whole_epoch_steps`, one `training_step` covers all of an epoch's batches, if there is one
    process in float32. Without `log_metrics`, the metrics are only kept in `results` and `history`.
    """

    _REPORTED = (*ScoringModule._REPORTED, "_planned_epochs", "_method")

    def __init__(
        self,
        adapter: Adapter | str,
        settings: Mapping[str, Any] | None = None,
        *,
        calibrator: str | None = "none",
        coverage: Sequence[float] | float | None = None,
        set_score: str = "lac",
        bins: Sequence[int] | int | None = None,
        metrics: Mapping[str, Any] | None = None,
        whole_epoch_steps: bool = False,
        log_metrics: bool = True,
    ):
        if isinstance(adapter, str):
            stored_adapter_class(adapter)  # It refuses a name that would need an import.
            adapter = create_adapter(adapter, **settings or {})
        if not isinstance(adapter, Adapter):
            raise LiraError(
                'FewShotModule needs an adapter. Give it create_adapter("lira"), or an instance '
                "of your own subclass of Adapter."
            )
        options = ScoringOptions(
            calibrator, metrics, coverage=coverage or None, set_score=set_score, bins=bins or None
        )
        super().__init__(adapter, log_metrics, options)
        self.recipe = Recipe.of(adapter)  # As it was given. With unlabelled images it may switch.
        self.whole_epoch_steps = whole_epoch_steps and self.is_trainable
        self.automatic_optimization = not self.whole_epoch_steps
        self._record(self.recipe)
        self._training: Training | None = None
        self._losses: list[Tensor] = []
        self._planned_epochs = 0  # The length of the learning-rate schedule.
        self._discards_training = False

    @property
    def is_trainable(self) -> bool:
        return isinstance(self.adapter, TrainableAdapter)

    @property
    def recipe_as_run(self) -> Recipe:
        """The recipe, with the epochs that a Trainer planned, and where it stopped if not there."""
        recipe, ran = self.recipe, len(self.history)
        if ran and self._planned_epochs != self.adapter.settings_in_use["epochs"]:
            recipe = recipe.with_changes({"epochs": self._planned_epochs})
        if ran and ran != self._planned_epochs:
            recipe = replace(recipe, variant=f"{recipe.variant},stopped={ran}".lstrip(","))
        return recipe

    def _recipe_of_folds(self, data: FewShotDataModule) -> Recipe:
        """A fold trains for as long as the adapter has, or is about to."""
        recipe = data.sampler.recipe_to_run(self.recipe)
        epochs = self._planned_epochs if self.trainer.state.fn == "fit" else len(self.history)
        epochs = epochs or self.adapter.settings_in_use.get("epochs", 0)
        return recipe.with_changes({"epochs": epochs}) if self.is_trainable and epochs else recipe

    def _record(self, recipe: Recipe) -> None:
        """Keep the hyperparameters as plain values, so a checkpoint loads with `weights_only`."""
        self.save_hyperparameters(
            {
                "adapter": recipe.name,
                "settings": plain(self.adapter.settings),
                **self.options.changed,
            }
        )

    @property
    def _method(self) -> str:
        """The name of the form in use: the recipe's own, or that for unlabelled images."""
        return self.hparams["adapter"]

    @_method.setter
    def _method(self, name: str) -> None:
        if name != self._method:
            recipe = self.recipe if name == self.recipe.name else self.recipe.with_unlabelled()
            self.adapter = recipe.build()
            self._record(recipe)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.data:
            self._method = self.data.sampler.recipe_to_run(self.recipe).name
        if stage == "fit":
            # Only Lightning's own steps average the processes' gradients, and scale the loss.
            is_plain = self.trainer.world_size == 1 and self.trainer.precision == "32-true"
            self.automatic_optimization = not (self.whole_epoch_steps and is_plain)
            self._begin_training()

    def _begin_training(self) -> None:
        if not self.data:
            raise LiraError("`Trainer.fit` needs a FewShotDataModule as its datamodule.")
        if self.trainer.current_epoch:  # Lightning would carry on from that epoch.
            if self.episode != self.data.episode or (self.is_trainable and not self._training):
                raise LiraError(
                    "This Trainer has already trained. Use a new one for each episode and module."
                )
        else:
            self._discards_training = bool(self.history) and self.episode == self.data.episode
            with self._fitting_on(self.data) as task:
                if isinstance(self.adapter, TrainableAdapter):
                    training = self.adapter.begin_training(task)
                    place = self.trainer.global_rank, self.trainer.world_size
                    self._training, (training.rank, training.ranks) = training, place
                else:
                    self.adapter.fit(task)
        if not self.is_trainable:
            # DDP, validation and ModelCheckpoint all expect a step, so one is taken on this.
            self.placeholder = nn.Parameter(torch.zeros(()))

    def training_batches(self) -> Any:
        """Every process has the same batches, and takes the whole or its part of each."""
        training = self._training
        if training and self.automatic_optimization:
            count = len(training.batches(0))
            return _EpochBatches(lambda: training.batches(self.current_epoch), count)
        return _EpochBatches(lambda: [torch.empty(0)], 1)

    def configure_optimizers(self) -> Any:
        if not (training := self._training):
            return torch.optim.SGD([self.placeholder])
        limit = self.trainer.max_epochs or -1  # Lightning's -1 means that there is no limit.
        self._planned_epochs = training.epochs = limit if limit > 0 else training.epochs
        optimizer = training.adapter.optimizer()
        scheduler = training.adapter.scheduler(optimizer, self._planned_epochs)
        return [optimizer], [scheduler] if scheduler else []

    def on_fit_start(self) -> None:
        if self.data and self.episode != self.data.episode:
            raise LiraError("The checkpoint is of another episode. Leave out `ckpt_path`.")
        if self._discards_training and not self.trainer.ckpt_path:
            log.warning(
                "%s was already trained on this episode, and starts again. To carry on from a "
                "checkpoint, give `Trainer.fit` its `ckpt_path`.",
                type(self.adapter).__name__,
            )
        self._discards_training = False
        self._calibrate()  # Now, so that every checkpoint has it.
        self.train()  # Lightning warns of modules that begin in evaluation mode.

    def on_train_epoch_start(self) -> None:
        self._losses, self._epoch_start = [], clock()
        self.adapter.eval()
        if self._training:
            self._training.enter_training_mode()

    def training_step(self, batch: Any, batch_idx: int) -> Tensor | None:
        if not self._training:
            self.trainer.should_stop = True
            return 0 * self.placeholder
        if self.automatic_optimization:
            with self._own_precision():
                loss = self._training.loss(batch, self.current_epoch, batch_idx)
            self._losses.append(loss.detach())
            return loss
        wrapper: Any = self.optimizers()
        with self._own_precision():
            self._losses = self._training.run_epoch(self.current_epoch, wrapper.optimizer, wrapper)
        scheduler: Any = self.lr_schedulers()
        if scheduler:
            scheduler.step()
        return None

    def on_train_epoch_end(self) -> None:
        if self._training and self._losses:
            loss = float(self.trainer.strategy.reduce(torch.stack(self._losses).mean()))
            values = {"loss": loss, **self._training.adapter.progress()}
            self.history.append({name: float(value) for name, value in values.items()})
            self._log_exactly({f"train_{name}": v for name, v in self.history[-1].items()})
            self.fit_seconds += clock() - self._epoch_start

    def teardown(self, stage: str) -> None:
        super().teardown(stage)
        self._parameters.pop("placeholder", None)

    def __getstate__(self) -> dict[str, Any]:
        """A training holds its task's generator, and a worker begins its own anyway."""
        return super().__getstate__() | {"_training": None}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"].pop("placeholder", None)
        add_entry(checkpoint, self.adapter, self.history, self._planned_epochs)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history, self._planned_epochs = checked_entry(checkpoint, self.adapter)
        if "placeholder" in self._parameters:
            checkpoint["state_dict"]["placeholder"] = self.placeholder.detach()


@dataclass(frozen=True)
class _EpochBatches:
    """An epoch's batches are drawn only when the first is needed, once the epoch has begun."""

    draw: Callable[[], list[Any]]
    count: int

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        yield from self.draw()
