"""Finding a backbone's weights, and naming them so that features are never mixed up.

Importing open_clip takes seconds, so it is imported only when a model is really needed: a run on
cached features gets by with the small record kept here.
"""

import json
import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from lira_pl.configs import shipped
from lira_pl.errors import LiraError, listed
from lira_pl.storage.atomic import write_text
from lira_pl.storage.hashing import file_digest, fingerprint

_HUB = "hf-hub:"
_CONFIG = "open_clip_config.json"
# open_clip reads only the first of these that a folder has. Other programs may add the rest.
_PREFERRED_WEIGHTS = (
    *("open_clip_model.safetensors", "open_clip_pytorch_model.safetensors"),
    *("open_clip_pytorch_model.bin", "open_clip_pytorch_model.pth"),
)
_WEIGHTS_SUFFIXES = (".safetensors", ".bin", ".pth")


@dataclass(frozen=True)
class Backbone:
    name: str  # As the user gave it; a folder is made absolute.
    arguments: dict[str, Any]  # For open_clip's `create_model_from_pretrained`.
    fingerprint: str  # Of the weights, the architecture and the preprocessing.
    stamps: dict[str, list[int]]  # Size and time of each file when it was hashed.

    @classmethod
    def find(cls, name: str, cache: Path) -> "Backbone":
        """Resolve a short name, MODEL:TAG, hf-hub:REPOSITORY or a folder, downloading if needed."""
        name = canonical_name(name)
        # A repository can change, so its record is that of its latest revision.
        revision = _hub_folder(name) if name.startswith(_HUB) else None
        record = cache / "backbones" / f"{fingerprint([name, revision])}.json"
        try:
            known = cls(**json.loads(record.read_bytes()))
            if known.stamps == _stamps(known.arguments):
                return known
        except (OSError, ValueError, TypeError, KeyError):
            pass  # Missing or damaged: it is made again.
        arguments = _locate(name)
        stamps = _stamps(arguments)
        design = {} if _is_folder(arguments) else arguments | {"pretrained": None}
        digests = [file_digest(Path(file)) for file in stamps]
        backbone = cls(name, arguments, fingerprint([digests, design]), stamps)
        write_text(record, json.dumps(asdict(backbone)))
        return backbone

    def load(self) -> Any:
        """The frozen open_clip model, on the CPU. Without all its weights this raises."""
        import open_clip

        logging.getLogger("open_clip").setLevel(logging.ERROR)
        try:
            with _SkipRandomInitialisation():
                model = open_clip.create_model_from_pretrained(
                    **self.arguments, return_transform=False
                )
        except ImportError as error:
            raise LiraError(f"{self.name} needs another package: {error}") from error
        except Exception as error:  # Each file format has its own exceptions.
            raise LiraError(
                f"Could not load the backbone {self.name}: {str(error)[:300]}\n"
                f"Check, or delete and get again: {listed(self.stamps)}"
            ) from error
        return model.eval().requires_grad_(False)

    def tokenizer(self) -> Any:
        import open_clip

        # A repository may name another that holds its tokenizer. A folder must hold its own.
        name = self.name if self.name.startswith(_HUB) else self.arguments["model_name"]
        try:
            return open_clip.get_tokenizer(name)
        except ImportError as error:
            raise LiraError(f"{self.name} needs `pip install transformers`.") from error


def canonical_name(name: str) -> str:
    """A name that means the same backbone from any working directory."""
    name = name.removeprefix("local-dir:")
    is_folder = name not in shipped("backbones") and Path(name).is_dir()
    return str(Path(name).resolve()) if is_folder else name


def display_name(name: str) -> str:
    """The name in results and in W&B, which never shows where a folder is."""
    name = canonical_name(name)
    return Path(name).name if Path(name).is_absolute() else name


def _locate(name: str) -> dict[str, Any]:
    if Path(name).is_absolute():
        return _in_folder(Path(name))
    if name.startswith(_HUB):
        from open_clip.pretrained import download_pretrained_from_hf

        # Given the repository's name, open_clip would load whatever it holds by then.
        file = _download(name, lambda: download_pretrained_from_hf(name.removeprefix(_HUB)))
        return _in_folder(Path(file).parent)
    return _with_tag(name)


def _hub_folder(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(_download(name, lambda: hf_hub_download(name.removeprefix(_HUB), _CONFIG))).parent


def _in_folder(folder: Path) -> dict[str, Any]:
    arguments = {"model_name": f"local-dir:{folder}"}
    if not (folder / _CONFIG).is_file() or len(_stamps(arguments)) < 2:
        raise LiraError(
            f"The backbone folder {folder} must hold {_CONFIG} and the weights, such as "
            "open_clip_model.safetensors."
        )
    return arguments


def _with_tag(name: str) -> dict[str, Any]:
    import open_clip

    short_names = shipped("backbones")
    model, _, tag = short_names.get(name, name).replace("/", ":").partition(":")
    if not (config := open_clip.get_pretrained_cfg(model, tag)):
        tags = open_clip.list_pretrained_tags_by_model(model)
        raise LiraError(
            f"The backbone {name!r} needs a pretrained tag. Use {model}:TAG with one of: "
            f"{listed(tags, 20)}."
            if tags
            else f"Unknown backbone {name!r}. Use {listed(short_names)}, an open_clip MODEL:TAG "
            "such as ViT-B-32:openai, hf-hub:REPOSITORY, or a folder."
        )
    if "audio_cfg" in open_clip.get_model_config(model):
        raise LiraError(f"The backbone {name} encodes sound. Choose one that encodes images.")
    return {
        "model_name": model,
        "pretrained": _download(name, lambda: open_clip.download_pretrained(config)),
        # open_clip builds the plain GELU for these tags unless it is told.
        "force_quick_gelu": config.get("quick_gelu", False),
    } | {f"image_{key}": config[key] for key in ("mean", "std", "interpolation", "resize_mode")}


def _download(name: str, fetch: Callable[[], str]) -> str:
    try:
        return fetch()
    except Exception as error:  # The hub's client has its own exceptions.
        raise LiraError(
            f"Could not download the weights of {name}: {str(error)[:300]}\n"
            "Check the connection, or give --backbone a local folder."
        ) from error


def _is_folder(arguments: dict[str, Any]) -> bool:
    return "pretrained" not in arguments


def _stamps(arguments: dict[str, Any]) -> dict[str, list[int]]:
    if _is_folder(arguments):
        folder = Path(arguments["model_name"].removeprefix("local-dir:"))
        found = [file for file in sorted(folder.iterdir()) if file.suffix in _WEIGHTS_SUFFIXES]
        preferred = [folder / name for name in _PREFERRED_WEIGHTS if folder / name in found]
        files = sorted([folder / _CONFIG, *(preferred[:1] or found)])
    else:
        files = [Path(arguments["pretrained"])]
    return {str(f): [f.stat().st_size, f.stat().st_mtime_ns, f.stat().st_ctime_ns] for f in files}


class _SkipRandomInitialisation(TorchFunctionMode):
    """Drawing weights that the checkpoint then replaces is most of the time of loading."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (nn.init.normal_, nn.init.kaiming_uniform_, torch.Tensor.uniform_):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})
