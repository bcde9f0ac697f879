"""Setting up and running the training of an encoder adapter."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.seed import isolate_rng

from lira_pl.callbacks.loss_curve import LossCurve
from lira_pl.callbacks.resuming import LastCheckpoint, OwnSigterm
from lira_pl.callbacks.tracking import Tracker
from lira_pl.datamodules.encoder_training import (
    Cropper,
    EncoderTrainingData,
    merge_training_images,
    plain_view,
    random_views,
    read_training_images,
)
from lira_pl.encoders.backbone import Backbone
from lira_pl.encoders.encoder_adapter import Design, EncoderAdapter, is_encoder_adapter
from lira_pl.encoders.image_encoders import ImageTower
from lira_pl.encoders.names import POOLED, display_name
from lira_pl.errors import LiraError
from lira_pl.hardware import exact_float32
from lira_pl.images.multi_crop import dino_crops
from lira_pl.modules.dino import DinoModule
from lira_pl.modules.encoder_training import EncoderModule, Setup, SupervisedModule
from lira_pl.modules.processes import NO_ROOT_FOLDER, PATIENCE, cluster_layout
from lira_pl.settings.encoders import DEFAULT_VIT, EncoderTraining
from lira_pl.sources.items import Items
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.reading import locate
from lira_pl.storage.cache import default_cache
from lira_pl.storage.hashing import fingerprint
from lira_pl.storage.outputs import check_output_file, claim_output_folder

_VARIANT_DEFAULTS: dict[str, dict[str, Any]] = {
    "bottleneck": {"size": 64, "epochs": 1, "learning_rate": 5e-3},
    "lora": {"size": 16, "epochs": 1, "learning_rate": 5e-3},
    "dino": {"size": 64, "epochs": 10, "learning_rate": 5e-5},
}
_DEFAULT_BATCH = 128
# A small batch stays in a CPU's cache, but a GPU and DINO's batch norm need a larger one.
_CPU_MICRO_BATCH, _MICRO_BATCH = 4, 16
_DINO_GRADIENT_LIMIT = 3.0  # As in DINO's own training.
_PRECISIONS: dict[str, Any] = {
    "float32": "32-true",
    "bfloat16": "bf16-mixed",
    "float16": "16-mixed",
}
_DINO_ONLY = {"teacher_momentum", "local_crops", "prototypes"}


def train_encoder(settings: EncoderTraining) -> None:
    with isolate_rng():  # Dropout and the new layers draw from torch's global generator.
        _train(settings)


def _train(settings: EncoderTraining) -> None:
    tower, inputs = _checked_tower(settings)
    layout = cluster_layout(settings.accelerator, settings.devices)
    ranks = layout["devices"] * layout["num_nodes"]
    is_dino = settings.variant == "dino"

    reader = SourceReader.of(settings)
    sets = [read_training_images(data, reader, not is_dino) for data in settings.data]
    images = merge_training_images(sets, settings.max_images, settings.skip_unreadable)
    if not images.pictures:
        raise LiraError("None of the training images could be read. Give --data other images.")
    if not is_dino and len(set(images.labels)) < 2:
        raise LiraError("Supervised training needs at least two classes. Or use --variant dino.")
    batch_size, micro_batch = _batches(settings, len(images.pictures), ranks, layout["accelerator"])

    named = {"variant", "precision", "seed"} | (_DINO_ONLY if is_dino else set())
    defaults = _VARIANT_DEFAULTS[settings.variant]
    config = settings.model_dump(include=named) | {
        **{name: getattr(settings, name) or default for name, default in defaults.items()},
        "datasets": [one.name for one in sets],
        "images": len(images.pictures),
        "content": fingerprint([[p.key for p in images.pictures], images.labels.tolist()]),
        "backbone": display_name(tower.checkpoint.name),
        "weights": tower.checkpoint.own_fingerprint,
        "batch_size": batch_size,
        "micro_batch": micro_batch,
        "ranks": ranks,
    }
    folder = _claim_training_folder(settings.out, config, inputs)
    module, data = _module_and_data(tower, images, config)

    tracker = Tracker(folder, settings.wandb, settings.wandb_project, settings.wandb_entity)
    name = f"{config['backbone']}/{settings.variant}"
    curve = LossCurve(folder / "loss.csv", tracker, name, config)
    saver = LastCheckpoint(folder, every_n_train_steps=settings.checkpoint_steps)
    trainer = Trainer(
        **layout,
        strategy=DDPStrategy(timeout=PATIENCE) if ranks > 1 else "auto",
        precision=_PRECISIONS[settings.precision],
        max_epochs=1,
        accumulate_grad_batches=batch_size // (ranks * micro_batch),
        gradient_clip_val=_DINO_GRADIENT_LIMIT if is_dino else None,
        use_distributed_sampler=False,
        callbacks=[curve, saver, OwnSigterm(), TQDMProgressBar()],
        logger=False,
        enable_model_summary=False,
        default_root_dir=NO_ROOT_FOLDER,
    )
    with exact_float32(trainer.strategy.root_device):
        trainer.fit(module, datamodule=data, ckpt_path=saver.resumable, weights_only=True)
    if trainer.is_global_zero:
        module.trained.save(settings.out)
        first, final = curve.steps[0]["loss"], curve.steps[-1]["loss"]
        print(f"The loss went from {first:.3f} to {final:.3f} at step {data.steps}: {curve.file}")
        print(f"Wrote {settings.out}, which results and reports call {module.trained.fingerprint}.")
        print(f"Use it with --encoder-adapter {settings.out}")
        tracker.print_sync_command()


def _checked_tower(settings: EncoderTraining) -> tuple[ImageTower, list[Path | None]]:
    """The tower to train in, and the files that no output may replace."""
    inputs = [settings.config_file, *(locate(data, settings.root) for data in settings.data)]
    cache = settings.cache or default_cache()
    backbone = Backbone.find(settings.backbone or DEFAULT_VIT, cache)
    inputs += backbone.files
    check_output_file(settings.out, ".safetensors", is_ours=is_encoder_adapter, inputs=inputs)
    tower = ImageTower(backbone.checkpoints[0], cache, torch.device("cpu"))
    if not tower.layout or tower.layout.family != "clip_vit":
        raise LiraError(
            f"An encoder adapter goes inside CLIP's ViT, and {tower.checkpoint.name} is not one. "
            f"Use --backbone {DEFAULT_VIT}."
        )
    return tower, inputs


def _claim_training_folder(out: Path, config: dict[str, Any], inputs: list[Path | None]) -> Path:
    """Only the same settings on the same images resume from a checkpoint."""
    runs, name = out.with_name(f"{out.stem}-training"), fingerprint(config)
    # Nothing else is named by this fingerprint, so a folder of that name is an earlier run's.
    claim_output_folder(runs, [name], is_ours=Path.is_dir, inputs=inputs)
    return runs / name


def _batches(
    settings: EncoderTraining, images: int, ranks: int, accelerator: str
) -> tuple[int, int]:
    """The batch, and the largest allowed micro-batch that makes up a rank's share of it exactly."""
    fits_cache = accelerator == "cpu" and settings.variant != "dino"
    most = settings.micro_batch or (_CPU_MICRO_BATCH if fits_cache else _MICRO_BATCH)
    if not (batch_size := settings.batch_size):
        batch_size = min(images, _DEFAULT_BATCH)
        whole = ranks * most if ranks * most <= batch_size < _DEFAULT_BATCH else ranks
        batch_size = max(ranks, batch_size - batch_size % whole)
    if images < batch_size:
        raise LiraError(
            f"There are only {images} images. Use a --batch-size and --devices of at most that."
        )
    share, left_over = divmod(batch_size, ranks)
    if left_over:
        raise LiraError(f"--batch-size {batch_size} must be a multiple of the {ranks} devices.")
    micro_batch = next(size for size in range(most, 0, -1) if share % size == 0)
    if micro_batch == 1 and settings.variant == "dino":
        raise LiraError(
            "DINO's batch norm needs at least two images at once. Use a --batch-size that gives "
            "each device an even number of images, and a --micro-batch of 2 or more."
        )
    return batch_size, micro_batch


def _module_and_data(
    tower: ImageTower, images: Items, config: dict[str, Any]
) -> tuple[EncoderModule, EncoderTrainingData]:
    plain, checkpoint, seed = tower.build(), tower.checkpoint, config["seed"]
    is_dino = config["variant"] == "dino"
    crops: Cropper = partial(plain_view, checkpoint.preprocessing)
    if is_dino:
        side, patch = checkpoint.preprocessing.height, plain.embedding.patch[0]
        crops = partial(random_views, dino_crops(side, patch, config["local_crops"]), side)
    sizes = config["epochs"], config["batch_size"], config["micro_batch"]
    data = EncoderTrainingData(images, crops, *sizes, seed)

    torch.manual_seed(seed)
    kind: Any = "lora" if config["variant"] == "lora" else "bottleneck"
    shape = config["size"], plain.width, len(plain.blocks)
    adapter = EncoderAdapter(Design(kind, *shape, config["backbone"], checkpoint.fingerprint))
    rate, width = config["learning_rate"], tower.widths[POOLED]
    setup = Setup(plain, checkpoint.preprocessing, width, adapter, rate, seed)
    if is_dino:
        return DinoModule(setup, config["prototypes"], config["teacher_momentum"], data.steps), data
    return SupervisedModule(setup, int(images.labels.max()) + 1), data
