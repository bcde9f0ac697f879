"""The value types, and the settings that several commands share."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from lira_pl.errors import LiraError
from lira_pl.settings.validation import explain
from lira_pl.storage.yaml_files import parse_yaml

MAX_VIEWS = 1000  # Published protocols use up to 20.

Item = TypeVar("Item")


def _distinct(items: list[Item]) -> list[Item]:
    return list({repr(item): item for item in items}.values())


def _between_0_and_1(number: float) -> float:
    if not 0 < number < 1:
        raise ValueError("give a fraction between 0 and 1, such as 0.95 for 95%")
    return number


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError as error:
        raise ValueError("give an encoding that Python knows, such as cp1252") from error
    return name


Several = Annotated[
    list[Item],
    Field(min_length=1),
    BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given]),
    AfterValidator(_distinct),
]
Location = Annotated[Path, AfterValidator(Path.expanduser)]
# A name that may also be a path, as a backbone's is.
Name = Annotated[str, BeforeValidator(lambda x: os.fspath(x) if isinstance(x, os.PathLike) else x)]
Fraction = Annotated[float, AfterValidator(_between_0_and_1)]
Share = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Views = Annotated[int, Field(ge=0, le=MAX_VIEWS)]
Area = Annotated[float, Field(gt=0, le=1)]
Precision = Literal["float32", "bfloat16", "float16"]


def _rising(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] >= pair[1]:
        raise ValueError("give the value of black, and then the higher value of white")
    return pair


ValueRange = Annotated[tuple[FiniteFloat, FiniteFloat], AfterValidator(_rising)]
BandNumbers = Annotated[
    tuple[PositiveInt, ...],
    Field(min_length=1, max_length=3),
    BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given]),
]

DEFAULT_BACKBONE = "RN50"
DEFAULT_SHOTS = (1, 2, 4, 8, 16, 32)


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        use_attribute_docstrings=True,
        validate_default=True,
        defer_build=True,
    )
    _config: Path | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_not_one(cls, given: Any, info: ValidationInfo) -> Any:
        values = given if isinstance(given, list | tuple) else [given]
        is_switch = cls.model_fields[str(info.field_name)].annotation in (bool, bool | None)
        if not is_switch and any(isinstance(value, bool) for value in values):
            raise ValueError("it takes a value, not true or false. Put text in quotes")
        return given

    @classmethod
    def checked(cls, values: Mapping[str, Any], where: object = None) -> Self:
        """From a caller's keywords, or from the keys of the file `where`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            message = explain(error, cls.model_fields)
            raise LiraError(f"{where}: {message}" if where else message) from error

    @classmethod
    def of(cls, settings: "Settings", **changes: Any) -> Self:
        """From the fields that it shares with other settings."""
        shared = cls.model_fields.keys() & type(settings).model_fields.keys()
        return cls.checked({name: getattr(settings, name) for name in shared} | changes)

    def read_from(self, config: Path | None) -> Self:
        self._config = config
        return self

    @property
    def config_file(self) -> Path | None:
        """The --config that these settings came from, which no output may replace."""
        return self._config


class Method(Settings):
    """A method as a config gives it. The short form is NAME or NAME:SETTING=VALUE,SETTING=VALUE."""

    name: str
    settings: dict[str, Any] = {}
    sweep: dict[str, Several[Any]] | list[dict[str, Any]] = {}  # A product, or its points.
    ablation: str | None = None  # A group of alternatives in the constants file.
    variant: str | None = None  # The label in results; by default, what was changed.

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        name, _, changes = given.partition(":")
        if "=" in name:
            raise ValueError(f"put a setting after its method and a colon, as in lira:{given}")
        pairs = [change.partition("=") for change in re.split(r",(?=\w+=)", changes) if change]
        try:
            return {"name": name, "settings": {key: parse_yaml(text) for key, _, text in pairs}}
        except yaml.YAMLError as error:
            raise ValueError("write it as NAME:SETTING=VALUE,SETTING=VALUE") from error


class Machine(Settings):
    cache: Location | None = None
    """Where features are kept. By default, lira-pl in your user cache folder."""
    accelerator: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """The kind of device."""


class Tracking(Settings):
    wandb: Literal["auto", "online", "offline", "disabled"] = "auto"
    """auto goes online only if you are logged in, and otherwise stays offline."""
    wandb_project: str | None = None
    """The W&B project. By default WANDB_PROJECT, or else lira-pl."""
    wandb_entity: str | None = None
    """The W&B team or user. By default WANDB_ENTITY, or else your account's."""

    @field_validator("wandb_project")
    @classmethod
    def _project_is_allowed(cls, name: str | None) -> str | None:
        if name and (len(name) > 128 or set(name) & set("/\\#?%:")):
            raise ValueError("use at most 128 characters, and none of / \\ # ? % :")
        return name


class Distributed(Settings):
    devices: PositiveInt | None = None
    """Processes on this machine. By default 1, or as many as torchrun or SLURM started."""


class Pixels(Settings):
    framing: Literal["squash", "pad", "native"] | None = None
    """How an image becomes square. Your own images are squashed, and benchmarks are cropped."""
    value_range: ValueRange | None = None
    """The values of black and white in 16-bit or float files. By default they are measured."""
    bands: BandNumbers | None = None
    """The bands to show as red, green and blue, or one to show as grey. The first band is 1."""


class ReadOptions(Settings):
    """What a folder or a table leaves open. Every command that reads images has these."""

    exclude: Several[str] | None = None
    """Files or folders to pass over, as in "*_mask.png" "*/masks/*"."""
    layout: str | None = None
    """What the folders mean, as in "{split}/{site}/{label}". Any other name becomes a column."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    """Of a table's text, such as cp1252, if it is not Unicode."""
    path_column: str | None = None
    """The manifest's column of file names, if its header does not make that clear."""
    label_column: str | None = None
    """The manifest's column of classes."""
    split_column: str | None = None
    """The manifest's column that says train, val or test."""
    group_column: str | None = None
    """The manifest's column that names each image's patient, video or other group."""


class Locating(ReadOptions):
    root: Location = Path("data")
    """The folder that holds the benchmarks. A --data path is looked for here too."""
    download: bool = False
    """Download a missing benchmark and its official split."""


class Images(Pixels, Locating, Machine):
    backbone: Name | None = None
    """RN50 (the default), ViT-B-16, siglip2, A+B, MODEL:TAG, hf-hub:REPOSITORY or a folder."""
    precision: Precision = "float32"
    """Of the image encoder. Anything below float32 changes some predictions."""
    skip_unreadable: bool = False
    """Leave out unreadable images and count them, where the default is to stop."""


class Encoding(Images):
    encoder_adapter: Location | None = None
    """A file from `lira train-encoder`, which adds the adapted features."""
    template: Several[str] | None = None
    """Prompt templates, with {} for the class name. By default, the dataset's own."""
    descriptions: Location | None = None
    """A YAML or JSON file with several sentences for each class, which join its prompts."""
    protocol: Literal["clap", "tip"] | None = None
    """Use the views, crop area, text prototypes and spelling of a published protocol."""
    views: Views | None = None
    """Augmented views of each support image. By default 0, or all that a bank has."""
    crop_area: Area | None = None
    """The least share of the image that a view keeps. By default 0.5."""
