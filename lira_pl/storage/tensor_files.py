"""Tensors and a JSON header in one safetensors file, which is never a pickle."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from lira_pl.errors import LiraError
from lira_pl.storage.atomic import write_bytes
from lira_pl.storage.formats import require_format

_SIZE_BYTES, _LONGEST_HEADER = 8, 100_000_000  # Both are fixed by the safetensors format.


def save_tensors(
    path: Path, kind: str, version: int, header: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> None:
    stored = {name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()}
    text = json.dumps(header)
    metadata = {
        "kind": kind,
        "format_version": str(version),
        "header": text,
        "checksum": checksum(text, stored),
    }
    write_bytes(path, safetensors.torch.save(stored, metadata))


def load_tensors(path: Path, kind: str, newest: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if not path.is_file():
        raise LiraError(f"There is no {kind} file at {path}.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (OSError, safetensors.SafetensorError) as error:
        raise LiraError(
            f"{path} is damaged, or is not a {kind} ({error}). Copy or make it again."
        ) from error
    if metadata.get("kind") != kind:
        raise LiraError(f"{path} is a {metadata.get('kind', 'foreign file')}, not a {kind}.")
    version = metadata.get("format_version", "")
    require_format(int(version) if version.isdecimal() else version, newest, path)
    if metadata.get("checksum") != checksum(metadata.get("header", ""), tensors):
        raise LiraError(f"{path} is damaged: its checksum is wrong. Copy or make it again.")
    return json.loads(metadata["header"]), tensors


def is_of_kind(path: Path, kind: str) -> bool:
    """Whether `save_tensors` wrote this file, even if it has been cut short since."""
    with path.open("rb") as file:
        size = int.from_bytes(file.read(_SIZE_BYTES), "little")
        return f'"kind":"{kind}"'.encode() in file.read(min(size, _LONGEST_HEADER))


def checksum(header: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {[*tensor.shape]}".encode())
        digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
