"""The networks that an adapter's `fit` creates. A `state_dict` has their weights but not their
layers, so the layers are stored too, as plain values, and loading builds them from those.
"""

import importlib
import sys
from ast import literal_eval
from collections.abc import Mapping
from typing import Any

from torch import nn

from lira_pl.adapters.fitted import Fitted
from lira_pl.adapters.plain_values import from_json, to_json

Layers = dict[str, Any]

# What `layers_of` raises for a module with hooks, functions or a class that a file may not name,
# and what `rebuilt` raises for a class that has since moved, or in the place of a setting.
UNSTORABLE = AttributeError, ImportError, LookupError, SyntaxError, TypeError, ValueError

_LOW_RANK = "lira_pl.low_rank"
_BLANK = vars(nn.Module())
_HOOKS = _BLANK.keys() - {"training", "_parameters", "_buffers", "_modules"}


def pieces(child: Any) -> dict[int, object]:
    """All that a child consists of, by identity. A `Fitted` one stores its own insides."""
    if child is None or isinstance(child, Fitted):
        return {id(child): child}
    return {id(x): x for x in (*child.modules(), *child.parameters(), *child.buffers())}


def layers_of(module: Any, owner: type) -> Layers:
    """The module without its tensors. `owner` is the class of the adapter that holds it."""
    name = [type(module).__module__, type(module).__qualname__]
    if _class_named(*name, owner=owner) is not type(module):
        raise LookupError(name)
    if isinstance(module, Fitted):
        return {"class": name, "settings": to_json(module.settings)}
    attributes = {key: value for key, value in vars(module).items() if key not in _BLANK}
    if any(getattr(module, key) for key in _HOOKS) or literal_eval(repr(attributes)) != attributes:
        raise ValueError(name)
    return {
        "class": name,
        "attributes": repr(attributes),  # JSON would turn a tuple into a list.
        "parameters": [*module._parameters],
        "buffers": [*module._buffers],
        "children": {key: layers_of(child, owner) for key, child in module._modules.items()},
    }


def rebuilt(layers: Layers, state: Mapping[str, Any], path: str, owner: type) -> nn.Module:
    """The module at this dotted path of `state`. No layer's constructor runs."""
    kind = _class_named(*layers["class"], owner=owner)
    if issubclass(kind, Fitted):
        return kind(**from_json(layers["settings"]))
    module = object.__new__(kind)
    nn.Module.__init__(module)
    vars(module).update(literal_eval(layers["attributes"]))
    for name in [*layers["parameters"], *layers["buffers"]]:
        tensor = state[key].clone() if (key := f"{path}.{name}") in state else None
        if name in layers["buffers"]:
            module._buffers[name] = tensor
        else:
            is_float = tensor is not None and tensor.is_floating_point()
            module._parameters[name] = None if tensor is None else nn.Parameter(tensor, is_float)
    for name, child in layers["children"].items():
        module._modules[name] = rebuilt(child, state, f"{path}.{name}", owner)
    return module


def _class_named(module: str, name: str, *, owner: type) -> type[nn.Module]:
    """A file may name only adapters, torch's layers, LoRA, and classes from its adapter's file."""
    if module.startswith("lira_pl.adapters.") or module == _LOW_RANK:
        importlib.import_module(module)
    kind = vars(sys.modules[module])[name]
    is_known = module.startswith("torch.nn.modules.") or module in (owner.__module__, _LOW_RANK)
    if not issubclass(kind, nn.Module if is_known else Fitted):
        raise LookupError(name)
    return kind
