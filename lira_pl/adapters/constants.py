"""The global constants that `lira calibrate` writes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ValidationError

from lira_pl.errors import LiraError
from lira_pl.storage.formats import require_format
from lira_pl.storage.yaml_files import read_yaml, write_yaml

FORMAT_VERSION = 2  # Version 1 is the same, but lira-plus had other streams.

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


def is_constants_file(path: Path) -> bool:
    try:
        Constants.load(path)
    except LiraError:
        return False
    return True


def describe(changes: Mapping[str, Any]) -> str:
    return ",".join(f"{key}={value}".replace(" ", "") for key, value in changes.items())
