"""Setting up and running the training of an encoder adapter."""

from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.strategies import DDPStrategy

from lira_pl.callbacks.loss_curve import LossCurve
from lira_pl.callbacks.resuming import LastCheckpoint, OwnSigterm
from lira_pl.callbacks.tracking import Tracker
from lira_pl.datamodules.encoder_training import (
    EncoderTrainingData,
    merge_training_images,
    read_training_images,
)
from lira_pl.encoders.backbone import Backbone, display_name
from lira_pl.encoders.cache import default_cache
from lira_pl.encoders.encoder_adapter import Design, EncoderAdapter
from lira_pl.encoders.towers import Preprocessor, is_plain_vit
from lira_pl.errors import LiraError
from lira_pl.hardware import without_tf32
from lira_pl.images.multi_crop import MultiCrop, dino_crops
from lira_pl.modules.dino import DinoModule
from lira_pl.modules.encoder_training import SupervisedModule
from lira_pl.modules.processes import PATIENCE, cluster_layout, quiet_lightning
from lira_pl.settings.experiments import EncoderTraining
from lira_pl.sources.opening import SourceReader
from lira_pl.storage.hashing import fingerprint
from lira_pl.storage.outputs import require_writable

# The size, epochs and learning rate of each variant.
_DEFAULTS = {"bottleneck": (64, 1, 5e-3), "lora": (16, 1, 5e-3), "dino": (64, 10, 5e-5)}
_PRECISIONS: dict[str, Any] = {
    "float32": "32-true",
    "bfloat16": "bf16-mixed",
    "float16": "16-mixed",
}
_DINO_ONLY = {"teacher_momentum", "local_crops", "prototypes"}


def train_encoder(settings: EncoderTraining) -> None:
    quiet_lightning()
    require_writable(settings.out, ".safetensors")
    size, epochs, rate = _DEFAULTS[settings.variant]
    size, epochs, rate = (
        settings.size or size,
        settings.epochs or epochs,
        settings.learning_rate or rate,
    )
    layout = cluster_layout(settings.accelerator, settings.devices)
    ranks = layout["devices"] * layout["num_nodes"]
    micro_batch = _micro_batch(settings, ranks, layout["accelerator"])

    is_dino = settings.variant == "dino"
    reader = SourceReader(**settings.reader_arguments())
    sets = [read_training_images(data, reader, not is_dino) for data in settings.data]
    backbone = Backbone.find(settings.backbone or "ViT-B-16", settings.cache or default_cache())
    model = backbone.load()
    if not is_plain_vit(model.visual):
        raise LiraError(
            f"An encoder adapter goes inside CLIP's ViT, and {backbone.name} is not one. "
            "Use --backbone ViT-B-16."
        )
    images = merge_training_images(sets, settings.max_images, settings.skip_unreadable)
    if len(images.pictures) < settings.batch_size:
        raise LiraError(
            f"There are only {len(images.pictures)} images. Use a --batch-size of at most that."
        )

    if not is_dino and len(set(images.labels)) < 2:
        raise LiraError("Supervised training needs at least two classes. Or use --variant dino.")

    torch.manual_seed(settings.seed)
    blocks = model.visual.transformer
    kind: Any = "lora" if settings.variant == "lora" else "bottleneck"
    adapter = EncoderAdapter(
        Design(kind, size, blocks.width, blocks.layers, backbone.name, backbone.fingerprint)
    )
    crops = MultiCrop([Preprocessor(model).centre_crop])
    if is_dino:
        crops = dino_crops(
            model.visual.image_size[0], model.visual.patch_size[0], settings.local_crops
        )
    data = EncoderTrainingData(
        images, crops, epochs, settings.batch_size, micro_batch, settings.seed
    )
    common = model, adapter, rate, settings.seed
    module = (
        DinoModule(*common, settings.prototypes, settings.teacher_momentum, data.steps)
        if is_dino
        else SupervisedModule(*common, int(images.labels.max()) + 1)
    )

    named = {"variant", "precision", "batch_size", "seed"} | (_DINO_ONLY if is_dino else set())
    config = settings.model_dump(include=named) | {
        "datasets": [images.name for images in sets],
        "images": len(images.pictures),
        "content": fingerprint([[p.digest for p in images.pictures], images.labels.tolist()]),
        "backbone": display_name(backbone.name),
        "weights": backbone.fingerprint,
        "size": size,
        "epochs": epochs,
        "learning_rate": rate,
        "micro_batch": micro_batch,
        "ranks": ranks,
    }
    # Only the same settings on the same images resume from a checkpoint.
    folder = settings.out.with_name(f"{settings.out.stem}-training") / fingerprint(config)
    tracker = Tracker(settings, folder)
    curve = LossCurve(
        folder / "loss.csv", tracker, f"{config['backbone']}/{settings.variant}", config
    )
    accumulate = settings.batch_size // (ranks * micro_batch)
    saver = LastCheckpoint(folder, every_n_train_steps=settings.checkpoint_steps)
    trainer = Trainer(
        **layout,
        strategy=DDPStrategy(timeout=PATIENCE) if ranks > 1 else "auto",
        precision=_PRECISIONS[settings.precision],
        max_epochs=1,
        accumulate_grad_batches=accumulate,
        gradient_clip_val=3.0 if is_dino else None,
        use_distributed_sampler=False,
        callbacks=[curve, saver, OwnSigterm(), TQDMProgressBar()],
        logger=False,
        enable_model_summary=False,
    )
    with without_tf32(trainer.strategy.root_device):
        trainer.fit(module, datamodule=data, ckpt_path=saver.resumable, weights_only=True)
    if trainer.is_global_zero:
        module.trained.save(settings.out)
        first, final = curve.steps[0]["loss"], curve.steps[-1]["loss"]
        print(f"The loss went from {first:.3f} to {final:.3f} in {data.steps} steps: {curve.file}")
        print(f"Wrote {settings.out}. Use it with --encoder-adapter {settings.out}")
        tracker.print_sync_command()


def _micro_batch(settings: EncoderTraining, ranks: int, accelerator: str) -> int:
    """The largest allowed size that makes up each rank's share of a batch exactly."""
    share, left_over = divmod(settings.batch_size, ranks)
    if left_over:
        raise LiraError(
            f"--batch-size {settings.batch_size} must be a multiple of the {ranks} devices."
        )
    # A small batch stays in a CPU's cache, but DINO's batch norm needs a larger one.
    most = settings.micro_batch or (
        4 if accelerator == "cpu" and settings.variant != "dino" else 16
    )
    return next(size for size in range(most, 0, -1) if share % size == 0)
