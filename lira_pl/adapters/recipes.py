"""Building adapters by name, with their constants and the user's changes."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from lira_pl.adapters.base import Adapter
from lira_pl.adapters.constants import Constants, describe
from lira_pl.adapters.registry import (
    adapter_class,
    class_path,
    list_adapters,
    method_entry,
    with_settings,
)
from lira_pl.adapters.settings import (
    checked_settings,
    default_setting,
    setting_fields,
    shipped_constants,
)
from lira_pl.adapters.trainable import TrainableAdapter
from lira_pl.adapters.user_code import code_digest
from lira_pl.errors import LiraError, listed

MAX_SWEEP_POINTS = 10_000  # The largest shipped sweep has a few dozen.

ConstantsFiles = str | os.PathLike | Sequence[str | os.PathLike] | None
Sweep = Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Any]]  # A product, or its points.

# An adapter's settings do not say which constants file they came from, or what that was fitted on.
_BUILT_FROM_FILES: "WeakKeyDictionary[Adapter, Recipe]" = WeakKeyDictionary()


@dataclass(frozen=True)
class Recipe:
    """Makes fresh adapters of one method."""

    name: str
    kind: type[Adapter]
    settings: dict[str, Any]
    variant: str = ""  # What the user changed.
    pool: Mapping[str, list[str]] | None = None  # The classes that its constants were fitted on.
    changed: frozenset[str] = frozenset()  # The settings that the variant names.
    constants: str = ""  # The name of the user's constants file, if it has taken them from one.
    overrides: Mapping[str, Any] = field(default_factory=dict)  # All that the user gave.
    files: tuple[Path, ...] = ()  # The user's constants files.
    retired: Mapping[str, Any] = field(
        default_factory=dict
    )  # Settings that only hashes still hold.

    @classmethod
    def of(cls, adapter: Adapter) -> "Recipe":
        """The method and the changes by which `--methods` would name this adapter."""
        if adapter in _BUILT_FROM_FILES:
            return _BUILT_FROM_FILES[adapter]
        kind, settings = type(adapter), adapter.settings
        ending, names = f".{kind.__name__}", list_adapters() if kind.is_built_in() else []
        candidates = []
        for name in [name for name in names if method_entry(name)["class"].endswith(ending)]:
            (plain,) = method_recipes(name)
            usual = plain.identity["settings"]
            changes = {key: value for key, value in settings.items() if value != usual[key]}
            candidates += method_recipes(name, changes)
        if candidates:
            return min(candidates, key=lambda recipe: len(recipe.overrides))
        changes = {
            key: value
            for key, value in settings.items()
            if repr(value) != repr(default_setting(kind, key))
        }
        return cls(class_path(kind), kind, changes, describe(changes), overrides=changes)

    @property
    def is_trainable(self) -> bool:
        return issubclass(self.kind, TrainableAdapter)

    def build(self) -> Adapter:
        with self.kind.seeded(0):
            return self.kind(**self.settings)

    @property
    def identity(self) -> dict[str, Any]:
        """Everything about the method that changes a result. For a user's class, its code too."""
        identity: dict[str, Any] = {"method": self.name, "variant": self.variant}
        identity["settings"] = {**self.build().settings, **self.retired}
        if self.constants:
            identity["constants"] = self.constants
        if not self.kind.is_built_in():
            identity["code"] = code_digest(self.kind)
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

    def with_unlabelled(self) -> "Recipe":
        """The recipe to use when there are unlabelled images. For most methods it is this one."""
        if not (other := method_entry(self.name).get("with_unlabelled")):
            return self
        (recipe,) = method_recipes(other, self.overrides, constants=self.files)
        return replace(recipe, variant=self.variant, changed=self.changed)

    def on_adapted_features(self) -> "Recipe | None":
        """The same method with its image streams on the adapted features, if it can do that."""
        if "features" not in setting_fields(self.kind):
            return None
        return self.with_changes({"features": "adapted"})

    def with_changes(self, changes: dict[str, Any]) -> "Recipe":
        overrides = {**self.overrides, **changes}
        if self.variant == describe(self.overrides):  # A setting that changes again is named once.
            variant = describe(overrides)
        else:
            variant = ",".join(filter(None, [self.variant, describe(changes)]))
        return replace(self, settings=self.settings | changes, overrides=overrides, variant=variant)

    def require_features(self, has_adapted: bool) -> None:
        if self.build().needs_adapted and not has_adapted:
            raise LiraError(
                f"{self.name} needs adapted features. Give --encoder-adapter FILE, which "
                "`lira train-encoder` writes, or a bank that was embedded with one."
            )


def create_adapter(name: str, *, constants: ConstantsFiles = None, **settings: Any) -> Adapter:
    """Build a method by the name that `--methods` takes.

    It has the shipped constants, unless `constants` names files from `lira calibrate`. Keywords
    override either.
    """
    (recipe,) = method_recipes(name, settings, constants=constants)
    adapter = recipe.build()
    if recipe.files:
        _BUILT_FROM_FILES[adapter] = recipe
    return adapter


def method_recipes(
    name: str,
    settings: Mapping[str, Any] | None = None,
    sweep: Sweep | None = None,
    ablation: str | None = None,
    variant: str | None = None,
    constants: ConstantsFiles = None,
) -> list[Recipe]:
    """One recipe for each point of a sweep and each alternative of an ablation."""
    entry, kind, points = method_entry(name), adapter_class(name), _points(name, sweep or {})
    paths = [constants] if isinstance(constants, str | os.PathLike) else constants or ()
    files = tuple(Path(file).expanduser() for file in paths)
    starts: dict[str, Mapping[str, Any]] = {"": {}}
    pool, ablations, file_name = None, {}, ""
    if "constants" in entry:
        file_name, found = _constants_of(entry["constants"], files)
        fitted, pool = found.methods[entry["constants"]], found.pool
        starts, ablations = {"": fitted.settings}, fitted.ablations
    inherited: Mapping[str, Any] = {}
    if "builds_on" in entry:
        base_file_name, base = _constants_of(entry["builds_on"], files)
        inherited = base.methods[entry["builds_on"]].settings
        file_name = file_name or base_file_name
        pool = _merged(base.pool, pool or {})
    if ablation:
        if ablation not in ablations:
            raise LiraError(
                f"The constants of {name} have no ablation {ablation!r}. "
                f"They have: {listed(ablations) or 'none'}."
            )
        starts = {label: choice.settings for label, choice in ablations[ablation].items()}
    recipes = []
    for (label, start), point in product(starts.items(), points):
        changes = {**(settings or {}), **point}
        given = {**inherited, **start, **entry.get("settings", {}), **changes}
        version, given, retired = with_settings(kind, given)
        checked = checked_settings(version, given)
        # run.yaml gives every setting, changed or not, beside the variant.
        named = changes if variant is None else point
        label = ",".join(filter(None, [label, variant, describe(named)]))
        recipes.append(
            Recipe(
                name,
                version,
                checked,
                label,
                pool,
                frozenset(named),
                file_name,
                changes,
                files,
                retired,
            )
        )
    return recipes


def _points(name: str, sweep: Sweep) -> Sequence[Mapping[str, Any]]:
    count = math.prod(map(len, sweep.values())) if isinstance(sweep, Mapping) else len(sweep)
    if count > MAX_SWEEP_POINTS:
        raise LiraError(
            f"The sweep of {name} has {count:,} points, and the limit is {MAX_SWEEP_POINTS:,}. "
            "Give fewer values, or list the points that you want."
        )
    if not isinstance(sweep, Mapping):
        return sweep
    return [dict(zip(sweep, values, strict=True)) for values in product(*sweep.values())]


def _constants_of(method: str, files: Sequence[Path]) -> tuple[str, Constants]:
    """The first of the user's files that has the method, and its name, or else the shipped one."""
    for name, constants in [(path.stem, Constants.load(path)) for path in files]:
        if method in constants.methods:
            return name, constants
    return "", next(Constants(**c) for c in shipped_constants() if method in c["methods"])


def _merged(*pools: Mapping[str, list[str]]) -> dict[str, list[str]]:
    merged: dict[str, list[str]] = {}
    for dataset, classes in (item for pool in pools for item in pool.items()):
        merged[dataset] = [*dict.fromkeys([*merged.get(dataset, ()), *classes])]
    return merged


def _bare(class_name: str) -> str:
    return re.sub(r"^\d+\.|[\W_]", "", class_name.casefold())
