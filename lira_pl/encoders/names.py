"""The names of backbones, which may be several models joined by plus signs, and of their sets."""

import os
from pathlib import Path

from lira_pl.configs import shipped

PRESETS: dict[str, str] = shipped("backbones")
HUB, TIMM, FOLDER = "hf-hub:", "timm:", "local-dir:"
POOLED = ""  # The ending of the name of a model's own output. A middle layer's is like `_block6`.


def models_of(name: str) -> list[str]:
    """The models of a backbone. A folder becomes absolute, and its name may hold a plus."""
    words, models = name.split("+"), []
    while words:
        count = next((n for n in range(len(words), 1, -1) if _folder("+".join(words[:n]))), 1)
        model, words = "+".join(words[:count]), words[count:]
        preset = model.replace("/", "-")  # The papers write ViT-B/16.
        plain = preset if preset in PRESETS else model.removeprefix(FOLDER)
        models.append(_folder(model) or plain)
    return models


def canonical_name(name: str) -> str:
    """A name that means the same backbone from any working directory."""
    return "+".join(models_of(name))


def display_name(name: str) -> str:
    """The name in results, stored files and W&B, which never shows where a folder is."""
    return "+".join(Path(model).name if is_folder(model) else model for model in models_of(name))


def is_folder(model: str) -> bool:
    """For one of the names that `models_of` returns."""
    return Path(model).is_absolute()


def tapped_blocks(depth: int) -> list[int]:
    """The blocks whose outputs are feature sets: at half, three quarters and all of the depth."""
    return sorted({max(1, depth * quarters // 4) for quarters in (2, 3, 4)})


def _folder(name: str) -> str | None:
    path = os.path.expanduser(name.removeprefix(FOLDER))  # noqa: PTH111 (Path takes "" for ".")
    is_folder = name not in PRESETS and os.path.isdir(path)  # noqa: PTH112
    return str(Path(path).resolve()) if is_folder else None
