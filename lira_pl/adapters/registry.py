"""From a method's name to its adapter class."""

import importlib
import inspect
import sys
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from lira_pl.adapters.base import Adapter
from lira_pl.configs import shipped
from lira_pl.errors import LiraError, listed

# A method that was given by its class's path is stored under that path.
_MOVED = {"lira_pl.adapters.pile.model.LiraPlusPile": "lira-plus-pile"}


@cache
def _methods() -> dict[str, Any]:
    return shipped("methods")


def list_adapters() -> list[str]:
    """The names of the built-in methods."""
    return list(_methods())


def method_entry(name: str) -> dict[str, Any]:
    """A line of configs/methods.yaml. A class path needs none."""
    methods = _methods()
    if name not in methods and ("." not in name or name.endswith(".py")):
        raise LiraError(
            f"Unknown method {name!r}. Choose from {', '.join(methods)}, or give the path of "
            "your own class, such as my_module.MyAdapter."
        )
    return methods.get(name, {"class": methods[_MOVED[name]]["class"] if name in _MOVED else name})


def adapter_class(name: str) -> type[Adapter]:
    """The class of a method that the user has named. Its module is imported."""
    module, _, attribute = method_entry(name)["class"].rpartition(".")
    try:
        imported = importlib.import_module(module)
    except (ImportError, ValueError, TypeError) as error:
        raise LiraError(
            f"Could not import the adapter {name}: {error}. Install its module, or run from the "
            "folder that holds it."
        ) from error
    if not hasattr(imported, attribute):
        others = [key for key, value in vars(imported).items() if _is_concrete(value)]
        raise LiraError(
            f"{module} has no class {attribute!r}. Its adapters are: {listed(others) or 'none'}."
        )
    return _concrete(getattr(imported, attribute), name)


def stored_adapter_class(name: str, allowed_modules: Collection[str] = ()) -> type[Adapter]:
    """The class of a method that a file names. Importing runs code, so a file cannot cause it."""
    path = method_entry(name)["class"]
    module, _, attribute = path.rpartition(".")
    built_in = {entry["class"] for entry in _methods().values()}
    if path in built_in or module in allowed_modules:
        return adapter_class(name)
    if module not in sys.modules:
        raise LiraError(
            f"This file uses the adapter {name!r}, and importing {module!r} would run its code. "
            f"If you trust it, add `--import {module}`, or in Python import it before loading."
        )
    return _concrete(vars(sys.modules[module]).get(attribute), name)


def stored_adapter(
    name: str, settings: Mapping[str, Any], allowed_modules: Collection[str] = ()
) -> Adapter:
    """The blank adapter that a file's state loads into."""
    kind, settings, _ = with_settings(stored_adapter_class(name, allowed_modules), settings)
    return kind(**settings)


def with_settings(
    kind: type[Adapter], settings: Mapping[str, Any]
) -> tuple[type[Adapter], dict[str, Any], dict[str, Any]]:
    """The version of the class for these settings, those that it takes, and its retired ones."""
    retired: dict[str, Any] = {}
    if hasattr(kind, "coefficients"):  # No other method has to wait for this import.
        from lira_pl.adapters.lira_plus.first_version import version_for

        kind, retired = version_for(kind, settings)
    return kind, {name: settings[name] for name in settings if name not in retired}, retired


def class_path(kind: type[Adapter]) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _is_concrete(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Adapter) and not inspect.isabstract(kind)


def _concrete(kind: Any, name: str) -> type[Adapter]:
    if not _is_concrete(kind):
        raise LiraError(f"{name} must subclass lira_pl.adapters.Adapter, with `fit` and `logits`.")
    return kind
