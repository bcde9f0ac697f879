"""An adapter's settings: their defaults, and the check of each value against its field's type."""

from collections.abc import Mapping
from dataclasses import Field, dataclass, fields
from functools import cache
from inspect import Parameter, signature
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from lira_pl import configs
from lira_pl.errors import LiraError, listed
from lira_pl.settings.validation import explain
from lira_pl.storage.yaml_files import read_yaml

_MOST_LISTED = 30  # A message lists every setting of any built-in method.


@dataclass(frozen=True)
class _Calibrated:
    method: str


def calibrated(method: str) -> Any:
    """Declare a setting whose default is the shipped constant of that name for `method`."""
    return _Calibrated(method)


@cache
def shipped_constants() -> list[dict[str, Any]]:
    """The content of each file in configs/constants. Callers must not change it."""
    return [read_yaml(path) for path in sorted((configs.FOLDER / "constants").glob("*.yaml"))]


@cache
def setting_fields(kind: type) -> dict[str, Field]:
    return {field.name: field for field in fields(kind) if field.init}


@cache
def _parameters(kind: Any) -> dict[str, Parameter]:
    return dict([*signature(kind.__init__).parameters.items()][1:])


@cache
def extra_parameters(kind: type) -> dict[str, Parameter]:
    """The settings that only a hand-written `__init__` declares."""
    named = Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY
    return {
        name: parameter
        for name, parameter in _parameters(kind).items()
        if parameter.kind in named and name not in setting_fields(kind)
    }


def takes(kind: type, keyword: str) -> bool:
    """Whether the constructor accepts this keyword."""
    parameters = _parameters(kind)
    return keyword in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def default_setting(kind: type, name: str) -> Any:
    if name in extra_parameters(kind):
        return extra_parameters(kind)[name].default
    field = setting_fields(kind)[name]
    if isinstance(field.default, _Calibrated):
        return checked_setting(kind, name, field.default)
    return field.default_factory() if callable(field.default_factory) else field.default


def require_setting(kind: type, name: str) -> None:
    if name in (known := [*setting_fields(kind), *extra_parameters(kind)]):
        return
    remedy = f"It has: {listed(known, _MOST_LISTED) or 'none'}."
    if not known or name in vars(kind):
        remedy += " A setting is a field of a @dataclass, with a type, as in `share: float = 0.5`."
    raise LiraError(f"{kind.__name__} has no setting {name!r}. {remedy}")


def checked_settings(kind: type, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: checked_setting(kind, name, value) for name, value in settings.items()}


def checked_setting(kind: type, name: str, value: Any) -> Any:
    """The value, converted to the type of its field."""
    require_setting(kind, name)
    if name in extra_parameters(kind):
        return value
    if isinstance(value, _Calibrated):
        files = (file["methods"] for file in shipped_constants())
        value = next(f[value.method] for f in files if value.method in f)["settings"][name]
    elif value is setting_fields(kind)[name].default:
        return value
    try:
        (checked,) = _validator(kind, name).validate_python((value,))
    except ValidationError as error:
        raise LiraError(f"{kind.__name__}: {explain(error, (), lambda _: name)}") from error
    if isinstance(value, bool) and not isinstance(checked, bool):
        raise LiraError(f"{kind.__name__}: {name} is {value!r}. Give a number.")
    return checked


@cache
def _validator(kind: type, name: str) -> TypeAdapter:
    # Inside a tuple, because pydantic takes no config for a type that has one of its own.
    wrapped: Any = tuple[_type_hints(kind)[name]]  # type: ignore[misc]
    return TypeAdapter(wrapped, config=ConfigDict(arbitrary_types_allowed=True))


@cache
def _type_hints(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)
