"""The global constants that `lira calibrate` writes, and the recipes that use them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ValidationError

from lira_pl import configs
from lira_pl.adapters.registry import Recipe, adapter_class, checked_settings, method_entry
from lira_pl.errors import LiraError, listed
from lira_pl.settings.common import Method
from lira_pl.storage.formats import require_format
from lira_pl.storage.yaml_files import read_yaml, write_yaml

FORMAT_VERSION = 1

Rounded = Annotated[float, AfterValidator(lambda value: round(value, 4))]


class Choice(BaseModel):
    """Settings, with their NLL and accuracy on the pool that they were fitted on."""

    settings: dict[str, Any]
    pool_nll: Rounded
    pool_accuracy: Rounded


class Entry(Choice):
    ablations: dict[str, dict[str, Choice]] = {}  # By group, then by label.


class Constants(BaseModel):
    format_version: int = FORMAT_VERSION
    methods: dict[str, Entry]
    calibration: dict[str, Any]  # How the pool's tasks were drawn.
    pool: dict[str, list[str]]  # Each dataset's classes.

    def save(self, path: Path) -> None:
        write_yaml(path, self.model_dump())

    @classmethod
    def load(cls, path: Path) -> "Constants":
        content = read_yaml(path)
        require_format(content.get("format_version", FORMAT_VERSION), FORMAT_VERSION, path)
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            raise LiraError(f"{path} is not a constants file from `lira calibrate`.") from error


def recipes(methods: Iterable[Method], files: Sequence[Path] | None = None) -> list[Recipe]:
    """One recipe for each method and each point of its sweep. Given files beat the shipped ones."""
    own = [(path.stem, path) for path in files or ()]
    shipped = [("", path) for path in sorted((configs.FOLDER / "constants").glob("*.yaml"))]
    known = [(name, Constants.load(path)) for name, path in own + shipped]
    return [recipe for method in methods for recipe in _recipes(method, known)]


def _recipes(method: Method, known: Sequence[tuple[str, Constants]]) -> Iterator[Recipe]:
    entry = method_entry(method.name)
    starts: dict[str, Mapping[str, Any]] = {"": {}}
    pool, ablations, file = None, {}, ""
    if "constants" in entry:
        file, constants = next((name, c) for name, c in known if entry["constants"] in c.methods)
        fitted, pool = constants.methods[entry["constants"]], constants.pool
        starts, ablations = {"": fitted.settings}, fitted.ablations
    if method.ablation:
        if method.ablation not in ablations:
            raise LiraError(
                f"The constants of {method.name} have no ablation {method.ablation!r}. "
                f"They have: {listed(ablations) or 'none'}."
            )
        starts = {label: choice.settings for label, choice in ablations[method.ablation].items()}
    points = method.sweep
    if isinstance(points, dict):
        points = [dict(zip(points, values, strict=True)) for values in product(*points.values())]
    for (label, start), point in product(starts.items(), points):
        changes = method.settings | point
        settings = checked_settings(method.name, {**start, **entry.get("settings", {}), **changes})
        named = describe(changes) if method.variant is None else method.variant
        swept = "" if method.variant is None else describe(point)
        variant = ",".join(filter(None, [label, named, swept]))
        # run.yaml gives every setting, changed or not, beside the variant.
        changed = frozenset(changes if method.variant is None else point)
        kind = adapter_class(method.name)
        yield Recipe(method.name, kind, settings, variant, pool, changed, file)


def describe(changes: Mapping[str, Any]) -> str:
    return ",".join(f"{key}={value}".replace(" ", "") for key, value in changes.items())
