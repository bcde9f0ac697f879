"""Finding and identifying a timm image encoder. Importing this module takes seconds."""

from functools import partial
from pathlib import Path
from typing import Any

import timm
from timm.models import PretrainedCfg
from timm.models._hub import download_cached_file

from lira_pl.encoders.checkpoint import Checkpoint, stamp
from lira_pl.encoders.locations import download, folder_files, hub_file, read_config
from lira_pl.encoders.names import FOLDER, PRESETS, TIMM
from lira_pl.errors import LiraError
from lira_pl.storage.hashing import file_digest, fingerprint, plain

_DINOV2_SIDE = 224  # DINOv2 is published at 518 pixels, which takes five times the tokens.
_RESIZE_MODES = {"center": "shortest", "squash": "squash", "border": "longest"}


def from_name(name: str) -> Checkpoint:
    model = PRESETS.get(name, name).removeprefix(TIMM).removeprefix("timm/")
    try:
        config = timm.models.get_pretrained_cfg(model, allow_unregistered=False)
    except RuntimeError:
        config = None
    if not config or not (config.hf_hub_id or config.url):
        raise LiraError(
            f"timm has no pretrained model called {model!r}. Use a name that "
            "timm.list_pretrained() gives, as in timm:resnet18.a1_in1k."
        )
    return _checkpoint(name, model, str(config.architecture), config, {}, [_weights(config)])


def from_folder(name: str, folder: Path) -> Checkpoint:
    config_file, weights = folder_files(folder)
    stored = read_config(config_file, "architecture")
    settings = stored.get("pretrained_cfg", stored)
    config = PretrainedCfg(**{k: v for k, v in settings.items() if hasattr(PretrainedCfg, k)})
    changes, files = stored.get("model_args") or {}, [weights[0], config_file]
    return _checkpoint(name, f"{FOLDER}{folder}", stored["architecture"], config, changes, files)


def _weights(config: PretrainedCfg) -> Path:
    if not config.hf_hub_id:  # A few models are not on the hub. timm's own cache keeps them.
        fetch = partial(download_cached_file, config.url or "", check_hash=False, progress=True)
        return download(str(config.url), fetch)
    try:
        return hub_file(config.hf_hub_id, "model.safetensors")
    except LiraError:  # Older repositories have only this one, which timm also takes second.
        return hub_file(config.hf_hub_id, "pytorch_model.bin")


def _checkpoint(
    name: str,
    model: str,
    architecture: str,
    config: PretrainedCfg,
    changes: dict[str, Any],
    files: list[Path],
) -> Checkpoint:
    """`changes` are those to the architecture's defaults, and `files` start with the weights."""
    arguments: dict[str, Any] = {"model_name": model, "num_classes": 0}
    channels, height, width = config.input_size
    if channels != 3:
        raise LiraError(f"{name} takes {channels} channels. Choose a model for RGB images.")
    if architecture.endswith("_dinov2") and height > _DINOV2_SIDE:
        arguments["img_size"] = height = width = _DINOV2_SIDE
    transform = {
        "width": width,
        "height": height,
        "mean": config.mean,
        "std": config.std,
        "interpolation": config.interpolation,
        "resize_mode": _RESIZE_MODES.get(config.crop_mode, "shortest"),
        "crop_share": float(config.crop_pct),
        "fill": [round(255 * value) for value in config.mean],
    }
    stamps = stamp(files)
    identity = fingerprint([file_digest(files[0]), architecture, changes, transform])
    presets = {full.partition(".")[0]: preset for preset, full in PRESETS.items()}
    return Checkpoint(
        name=name,
        library="timm",
        arguments=arguments,
        weights_file=str(files[0]),
        label=presets.get(TIMM + architecture, architecture),
        transform=plain(transform),
        text_config=None,
        own_fingerprint=identity,
        fingerprints=[identity],
        stamps=stamps,
    )
