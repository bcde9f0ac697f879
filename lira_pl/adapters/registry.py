"""From a method's name to its adapter class and settings."""

import importlib
import inspect
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from lira_pl.adapters.base import Adapter
from lira_pl.configs import shipped
from lira_pl.errors import LiraError, listed
from lira_pl.storage.hashing import file_digest


@dataclass(frozen=True)
class Recipe:
    """Makes fresh adapters of one method."""

    name: str
    kind: type[Adapter]
    settings: dict[str, Any]
    variant: str = ""  # What the user changed.
    pool: Mapping[str, list[str]] | None = None  # The classes that its constants were fitted on.
    changed: frozenset[str] = frozenset()  # The settings that the user gave.
    constants: str = ""  # The name of the user's constants file, if it has taken them from one.

    def build(self) -> Adapter:
        return self.kind(**self.settings)

    @property
    def identity(self) -> dict[str, Any]:
        """Everything about the method that changes a result. For a user's class, its code too."""
        identity = {"method": self.name, "variant": self.variant, "settings": self.build().settings}
        if self.constants:
            identity["constants"] = self.constants
        if not self.kind.__module__.startswith("lira_pl."):
            identity["code"] = file_digest(Path(inspect.getfile(self.kind)))
        return identity

    def was_fitted_on(self, dataset: str, class_names: Sequence[str]) -> bool:
        """Whether the pool had some of this dataset's classes, under this name or another."""
        ours = {_bare(name) for name in class_names}
        for pooled, classes in (self.pool or {}).items():
            shared = ours & {_bare(name) for name in classes}
            # Numbers name the classes of all sorts of datasets.
            words = [name for name in shared if not name.isdecimal()]
            if (shared and pooled == dataset) or 2 * len(words) > min(len(ours), len(classes)):
                return True
        return False

    def on_adapted_features(self) -> "Recipe | None":
        """The same method with its image streams on the adapted features, if it can do that."""
        if "features" not in self.build().settings:
            return None
        variant = ",".join(filter(None, [self.variant, "features=adapted"]))
        return replace(self, settings=self.settings | {"features": "adapted"}, variant=variant)

    def require_features(self, has_adapted: bool) -> None:
        if self.build().needs_adapted and not has_adapted:
            raise LiraError(
                f"{self.name} needs adapted features. Give --encoder-adapter FILE, which "
                "`lira train-encoder` writes, or a bank that was embedded with one."
            )


def _bare(class_name: str) -> str:
    return re.sub(r"^\d+\.|[\W_]", "", class_name.casefold())


def method_entry(name: str) -> dict[str, Any]:
    """A line of configs/methods.yaml. A class path needs none."""
    methods = shipped("methods")
    if name not in methods and ("." not in name or name.endswith(".py")):
        raise LiraError(
            f"Unknown method {name!r}. Choose from {', '.join(methods)}, or give the path of "
            "your own class, such as my_module.MyAdapter."
        )
    return methods.get(name, {"class": name})


def adapter_class(name: str) -> type[Adapter]:
    module, _, attribute = method_entry(name)["class"].rpartition(".")
    if "" not in sys.path:
        sys.path.append("")  # A console script does not look in the working directory.
    try:
        kind = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise LiraError(
            f"Could not import the adapter {name}: {error}. Install its module, or run from the "
            "folder that holds it."
        ) from error
    if not (isinstance(kind, type) and issubclass(kind, Adapter)) or inspect.isabstract(kind):
        raise LiraError(f"{name} must subclass lira_pl.adapters.Adapter, with `fit` and `logits`.")
    return kind


def checked_settings(name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Convert each value to its field's type."""
    kind = adapter_class(name)
    known = [field.name for field in fields(kind) if field.init]
    types, checked = get_type_hints(kind, include_extras=True), {}
    for key, value in settings.items():
        if key not in known:
            others = listed(known, 30) or "none, as settings are the fields of a @dataclass"
            raise LiraError(f"{name} has no setting {key!r}. It has: {others}.")
        try:
            checked[key] = TypeAdapter(types[key]).validate_python(value)
        except ValidationError as error:
            raise LiraError(f"{name}: {key} is {value!r}. {error.errors()[0]['msg']}.") from error
    return checked
