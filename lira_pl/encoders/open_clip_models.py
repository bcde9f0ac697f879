"""Finding and identifying an open_clip model. Importing this module takes seconds."""

from pathlib import Path
from typing import Any

import open_clip
from open_clip.pretrained import download_pretrained_from_hf

from lira_pl.encoders.checkpoint import Checkpoint, stamp
from lira_pl.encoders.locations import download, folder_files, read_config
from lira_pl.encoders.names import FOLDER, HUB, PRESETS
from lira_pl.errors import LiraError, listed
from lira_pl.storage.hashing import file_digest, fingerprint, plain

_DEFAULT_TRANSFORM = {
    "mean": open_clip.OPENAI_DATASET_MEAN,
    "std": open_clip.OPENAI_DATASET_STD,
    "interpolation": "bicubic",
    "resize_mode": "shortest",
}
_DEFAULT_SIDE = 224  # Of an image, where a configuration does not say.
_GENERAL_LABEL = "clip"  # A label must not depend on a folder's name, which may change.


def from_tag(name: str) -> Checkpoint:
    model, tag = _model_and_tag(name)
    if not (pretrained := open_clip.get_pretrained_cfg(model, tag)):
        tags = open_clip.list_pretrained_tags_by_model(model)
        raise LiraError(
            f"The backbone {name!r} needs a pretrained tag. Use {model}:TAG with one of: "
            f"{listed(tags, 20)}."
            if tags
            else f"Unknown backbone {name!r}. Use {listed(PRESETS)}, an open_clip MODEL:TAG such "
            "as ViT-B-32:openai, timm:NAME, hf-hub:REPOSITORY, or a folder that exists."
        )
    if "audio_cfg" in open_clip.get_model_config(model):
        raise LiraError(f"The backbone {name} encodes sound. Choose one that encodes images.")
    file = download(f"the weights of {name}", lambda: open_clip.download_pretrained(pretrained))
    stamps, digest = stamp([file]), file_digest(file)
    own, design = _tag_fingerprint(model, tag, digest), _tag_design(model, tag)
    return Checkpoint(
        name=name,
        arguments=_tag_arguments(model, tag) | {"pretrained": str(file)},
        weights_file=str(file),
        stamps=stamps,
        **_describe(design, digest, own),
    )


def from_hub(name: str) -> Checkpoint:
    """Given only the repository's name, open_clip would load whatever it holds by then."""
    repository = name.removeprefix(HUB)
    file = download(f"the weights of {name}", lambda: download_pretrained_from_hf(repository))
    return from_folder(name, file.parent)


def from_folder(name: str, folder: Path) -> Checkpoint:
    config_file, weights = folder_files(folder)
    config = read_config(config_file, "model_cfg")
    files = sorted([config_file, *weights])
    stamps, digests = stamp(files), {file: file_digest(file) for file in files}
    design = _design(config["model_cfg"], config.get("preprocess_cfg") or {})
    # Among files with other names, open_clip prefers safetensors.
    file = min(weights, key=lambda file: file.suffix != ".safetensors")
    return Checkpoint(
        name=name,
        arguments={"model_name": f"{FOLDER}{folder}"},
        weights_file=str(file),
        stamps=stamps,
        **_describe(design, digests[file], fingerprint([[*digests.values()], {}])),
    )


def repository_of(name: str) -> str:
    """The hub repository that a MODEL:TAG is downloaded from."""
    return open_clip.get_pretrained_cfg(*_model_and_tag(name))["hf_hub"].rpartition("/")[0]


def _describe(design: dict[str, Any], digest: str, own_fingerprint: str) -> dict[str, Any]:
    """The fields of a checkpoint that do not depend on where it came from."""
    presets = {_model_and_tag(name): name for name in PRESETS}
    published = [pair for pair in presets if open_clip.get_pretrained_cfg(*pair)]
    alike = [p for p in published + open_clip.list_pretrained() if _tag_design(*p) == design]
    fingerprints = [_tag_fingerprint(model, tag, digest) for model, tag in alike]

    model, transform = design["model"], design["transform"]
    side = model.get("vision_cfg", {}).get("image_size", _DEFAULT_SIDE)
    height, width = (side, side) if isinstance(side, int) else side
    interpolation = "bilinear" if transform["interpolation"] == "bilinear" else "bicubic"
    return {
        "library": "open_clip",
        "label": presets.get(alike[0], _GENERAL_LABEL) if alike else _GENERAL_LABEL,
        "transform": transform | {"width": width, "height": height, "interpolation": interpolation},
        "text_config": model.get("text_cfg") or model.get("multimodal_cfg") or {},
        "own_fingerprint": own_fingerprint,
        "fingerprints": list(dict.fromkeys([*fingerprints, own_fingerprint])),
    }


def _design(model: dict[str, Any], preprocessing: dict[str, Any]) -> dict[str, Any]:
    """All that decides a feature apart from the weights, with the defaults written out."""
    transform = {key: preprocessing.get(key) or usual for key, usual in _DEFAULT_TRANSFORM.items()}
    transform["fill"] = preprocessing.get("fill_color", 0)
    return plain({"model": {"quick_gelu": False} | model, "transform": transform})


def _tag_design(model: str, tag: str) -> dict[str, Any]:
    pretrained = open_clip.get_pretrained_cfg(model, tag)
    activation = {"quick_gelu": True} if pretrained.get("quick_gelu") else {}
    return _design((open_clip.get_model_config(model) or {}) | activation, pretrained)


def _tag_arguments(model: str, tag: str) -> dict[str, Any]:
    pretrained = open_clip.get_pretrained_cfg(model, tag)
    return {
        "model_name": model,
        "pretrained": None,
        # open_clip builds the plain GELU for OpenAI's tags unless it is told.
        "force_quick_gelu": pretrained.get("quick_gelu", False),
    } | {f"image_{key}": pretrained[key] for key in _DEFAULT_TRANSFORM}


def _tag_fingerprint(model: str, tag: str, digest: str) -> str:
    """Stored files hold this value, so the way it is made must never change."""
    return fingerprint([[digest], _tag_arguments(model, tag)])


def _model_and_tag(name: str) -> tuple[str, str]:
    model, _, tag = PRESETS.get(name, name).replace("/", ":").partition(":")
    return model, tag
