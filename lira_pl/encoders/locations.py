"""Where a model's files are: in a local folder, or on the Hugging Face Hub."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lira_pl.errors import LiraError

OPEN_CLIP_CONFIG, TIMM_CONFIG = "open_clip_config.json", "config.json"

# Each library reads only the first of these that a folder has. Other programs may add the rest.
_OPEN_CLIP_WEIGHTS = (
    *("open_clip_model.safetensors", "open_clip_pytorch_model.safetensors"),
    *("open_clip_pytorch_model.bin", "open_clip_pytorch_model.pth"),
)
_TIMM_WEIGHTS = ("model.safetensors", "pytorch_model.bin", "pytorch_model.pth", "model.pth")
_WEIGHTS_SUFFIXES = (".safetensors", ".bin", ".pth")


def folder_files(folder: Path) -> tuple[Path, list[Path]]:
    """A folder's configuration, and the files that its library may read the weights from."""
    is_open_clip = (folder / OPEN_CLIP_CONFIG).is_file()
    config = folder / (OPEN_CLIP_CONFIG if is_open_clip else TIMM_CONFIG)
    found = [file for file in sorted(folder.glob("*")) if file.suffix in _WEIGHTS_SUFFIXES]
    if not config.is_file() or not found:
        raise LiraError(
            f"The backbone folder {folder} must hold {OPEN_CLIP_CONFIG} or timm's {TIMM_CONFIG}, "
            "and the weights, such as open_clip_model.safetensors or model.safetensors."
        )
    names = _OPEN_CLIP_WEIGHTS if is_open_clip else _TIMM_WEIGHTS + _OPEN_CLIP_WEIGHTS
    preferred = [folder / name for name in names if folder / name in found]
    return config, preferred[:1] or found


def read_config(file: Path, required: str) -> dict[str, Any]:
    try:
        config = json.loads(file.read_bytes())
    except ValueError as error:
        raise LiraError(f"{file} is not valid JSON ({error}). Get it again.") from error
    if not isinstance(config, dict) or required not in config:
        raise LiraError(
            f"{file} has no {required!r}, so it does not describe an open_clip or a timm model. "
            "Give --backbone the folder of a model that one of them saved."
        )
    return config


def hub_file(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return download(f"{file} of {repository}", lambda: hf_hub_download(repository, file))


def download(what: str, fetch: Callable[[], Any]) -> Path:
    try:
        return Path(fetch())
    except Exception as error:  # The hub's client has its own exceptions.
        raise LiraError(
            f"Could not download {what}: {str(error)[:300]}\n{_remedy(error)}"
        ) from error


def _remedy(error: BaseException | None) -> str:
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    while error:  # open_clip wraps the hub's exception in one of its own.
        if isinstance(error, GatedRepoError):
            return (
                "This model is gated. Accept its terms on its page on the Hugging Face Hub, and "
                "then log in with `hf auth login`, or set HF_TOKEN."
            )
        if isinstance(error, RepositoryNotFoundError):
            return "Check the repository's name. If it is private, log in with `hf auth login`."
        error = error.__cause__ or error.__context__
    return "Check the connection, or give --backbone a local folder."
