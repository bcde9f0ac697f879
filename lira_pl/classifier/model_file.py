"""A classifier's file: tensors and a JSON header, and never a pickle."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from lira_pl.adapters.fitted import Fitted
from lira_pl.adapters.registry import stored_adapter
from lira_pl.classifier.decisions.acceptance import Acceptance
from lira_pl.classifier.decisions.novelty import stored_novelty
from lira_pl.classifier.decisions.reference import Reference
from lira_pl.classifier.decisions.sets import SetEvidence
from lira_pl.classifier.memory import PileMemory
from lira_pl.classifier.model import Model
from lira_pl.classifier.scorecard import Scorecard
from lira_pl.classifier.stage import FirstStage
from lira_pl.classifier.texture import Texture
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.errors import LiraError
from lira_pl.sources.origin import FeatureOrigin
from lira_pl.storage.outputs import check_output_file
from lira_pl.storage.tensor_files import is_of_kind, load_tensors, save_tensors

KIND, FORMAT_VERSION = "lira-pl classifier", 3

Part = TypeVar("Part", bound=Fitted)

_NEW_IN_VERSION_3 = dict.fromkeys(
    ["class_counts", "validated", "reference", "set_evidence", "templates"]
)


def check_model_path(path: Path, *suffixes: str, inputs: Iterable[Path | None] = ()) -> None:
    check_output_file(path, *suffixes, is_ours=lambda file: is_of_kind(file, KIND), inputs=inputs)


def save_model(model: Model, path: Path, cache: Path | None = None) -> None:
    """`cache` is the one that the model was made with, which knows where its backbone is."""
    check_model_path(path)
    inner = model.encoder_adapter
    parts = {
        "adapter": model.adapter.state(),
        "novelty": model.novelty.state() if model.novelty else {},
        "memory": model.memory.state() if model.memory else {},
        "examples": model.examples,
        "stage": model.stage.state() if model.stage else {},
        "encoder_adapter": inner.state_dict() if inner else {},
    }
    state = {f"{part}.{key}": v for part, values in parts.items() for key, v in values.items()}
    tensors = {key: value for key, value in state.items() if isinstance(value, Tensor)}
    header = {
        "method": model.method,
        "settings": model.adapter.settings,
        "classes": model.classes,
        "widths": model.widths,
        "acceptance": asdict(model.acceptance),
        "origin": asdict(model.origin.for_a_file(cache)),
        "texture": asdict(model.texture),
        "class_counts": model.class_counts,
        "validated": model.validated and asdict(model.validated),
        "reference": model.reference and asdict(model.reference),
        "set_evidence": model.set_evidence and asdict(model.set_evidence),
        "templates": model.templates,
        "own_sentences": model.own_sentences,
        "encoder_adapter": inner and inner.header,
        "state": {key: value for key, value in state.items() if key not in tensors},
    }
    try:
        save_tensors(path, KIND, FORMAT_VERSION, header, tensors)
    except TypeError as error:
        raise LiraError(
            f"{model.method} cannot be saved: {error}. Give it only plain values as settings."
        ) from error


def load_model(path: Path, device: torch.device, allowed_modules: Collection[str] = ()) -> Model:
    """A user's adapter class is imported only from `allowed_modules`."""
    if path.suffix.lower() == ".onnx":
        raise LiraError(
            f"{path} is an exported model, which ONNX Runtime runs. Give the .safetensors file "
            "that it was exported from."
        )
    header, tensors = load_tensors(path, KIND, FORMAT_VERSION)
    if "vision" in header:
        header = _from_version_1(header)
    header = _NEW_IN_VERSION_3 | header
    state = header["state"] | {key: tensor.to(device) for key, tensor in tensors.items()}
    adapter = stored_adapter(header["method"], header["settings"], allowed_modules)
    adapter.load_state(_part(state, "adapter"))
    novelty = stored_novelty(stored) if (stored := _part(state, "novelty")) else None
    design = header["encoder_adapter"]
    return Model(
        header["method"],
        adapter.to(device),
        novelty,
        Acceptance(**header["acceptance"]),
        header["classes"],
        header["widths"],
        FeatureOrigin.from_stored(header["origin"]),
        design and EncoderAdapter.restore(design, _part(state, "encoder_adapter")),
        device,
        Texture(**header.get("texture", {})),
        _restored(PileMemory(), _part(state, "memory")),
        header["class_counts"],
        header["validated"] and Scorecard.from_stored(header["validated"]),
        header["reference"] and Reference.from_stored(header["reference"]),
        header["set_evidence"] and SetEvidence(**header["set_evidence"]),
        templates=header["templates"],
        own_sentences=header.get("own_sentences", {}),
        examples=_part(state, "examples"),
        stage=_restored(FirstStage(), _part(state, "stage")),
    )


def _restored(part: Part, state: Mapping[str, Any]) -> Part | None:
    if not state:
        return None
    part.load_state(state)
    return part


def _part(state: Mapping[str, Any], name: str) -> dict[str, Any]:
    prefix = f"{name}."
    return {key.removeprefix(prefix): v for key, v in state.items() if key.startswith(prefix)}


def _from_version_1(header: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had one width for its two feature sets, and read pixels by the published rules."""
    vision = header["vision"]
    sets = ["original", "adapted"] if vision["adapter_fingerprint"] else ["original"]
    origin = {
        "backbone": vision["backbone"],
        "weights": [vision["weights"]] if vision["weights"] else [],
        "precision": vision["precision"],
        "encoder_adapter": vision["adapter_fingerprint"],
        "pixels": None,
    }
    return header | {
        "widths": dict.fromkeys(sets, header["width"]),
        "origin": origin,
        "encoder_adapter": vision["encoder_adapter"],
        "texture": {"is_signed": bool(vision["backbone"])},  # Its only backbones were CLIP's.
    }
