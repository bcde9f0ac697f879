"""Numbers, text, lists and dicts in a `state_dict`, which torch expects to hold only tensors.

A module's plain values are written as JSON, and its bytes are kept as one tensor named `ENTRY`.
"""

import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

ENTRY = "_plain_values"
_PAIRS = "__pairs__"  # JSON would turn the key 3 into "3", so such a dict is kept as its pairs.


def to_json(value: Any) -> Any:
    """The value in JSON's own types. It raises `TypeError` if it cannot be written in them."""
    if isinstance(value, dict):
        if all(isinstance(key, str) for key in value):
            return {key: to_json(item) for key, item in value.items()}
        return {_PAIRS: to_json([*value.items()])}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    return json.loads(json.dumps(value))


def from_json(value: Any) -> Any:
    """The inverse of `to_json`, except that a tuple comes back as a list unless it is a key."""
    if isinstance(value, list):
        return [from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    pairs = value.get(_PAIRS, value.items())
    return {tuple(key) if isinstance(key, list) else key: from_json(item) for key, item in pairs}


def packed(values: Mapping[str, Any]) -> Tensor:
    return torch.frombuffer(bytearray(json.dumps(values).encode()), dtype=torch.uint8).clone()


def unpacked(state_dict: Mapping[str, Any]) -> dict[str, Any]:
    """The same entries, with each plain value under a dotted name of its own."""
    state: dict[str, Any] = {}
    for path, value in state_dict.items():
        if path.endswith(ENTRY):
            owner, values = path.removesuffix(ENTRY), json.loads(value.cpu().numpy().tobytes())
            state |= {owner + name: item for name, item in values.items()}
        else:
            state[path] = value
    return state
