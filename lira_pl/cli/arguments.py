"""From the command line and a config file to one command's settings."""

import argparse
import difflib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

import yaml
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from lira_pl import __version__, configs
from lira_pl.errors import LiraError, listed, printable
from lira_pl.settings import classifier, embedding, encoders, experiments, export, labelling, search
from lira_pl.settings.common import Settings
from lira_pl.settings.validation import explain
from lira_pl.storage.yaml_files import read_yaml

COMMANDS: dict[str, tuple[type[Settings], str]] = {
    "eval": (experiments.Evaluation, "Compare few-shot methods on accuracy and calibration."),
    "train": (experiments.TrainingRun, "Train LiRA-CLIP-F, and compare it with LiRA-CLIP."),
    "inspect": (embedding.Inspection, "Show how a folder or a table would be read."),
    "embed": (embedding.Embedding, "Encode a dataset into a feature bank."),
    "calibrate": (
        experiments.CalibrationRun,
        "Fit a method's global constants on a pool of tasks.",
    ),
    "report": (experiments.Reporting, "Merge runs into tables, paired tests and figures."),
    "label": (labelling.Labelling, "Sort a pile of images at a known accuracy, from few labels."),
    "search": (search.Searching, "Find the images that fit some words, or are like an example."),
    "adapt": (classifier.Adaptation, "Make a classifier from a few labelled images."),
    "predict": (classifier.Predicting, "Label images, and set the doubtful ones aside."),
    "export": (export.Export, "Write a classifier as one ONNX model that runs without torch."),
    "overlap": (experiments.Overlap, "Measure how well image similarities part the classes."),
    "train-encoder": (encoders.EncoderTraining, "Train an adapter inside the image encoder."),
    "cache": (encoders.Cache, "Show the size of the feature cache, or clear it."),
}
_POSITIONAL = ("dataset", "model", "query", "inputs", "pile", "runs")  # Where they are required.
_TRAINING_FLAGS = ("--epochs", "--max-epochs", "--lr", "--learning-rate", "--batch-size")
_FLAG_LIKENESS = 0.75  # Above difflib's default, since all flags share their two dashes.
_METAVARS = {Path: "PATH", int: "N", float: "X"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {printable(message)}. See `{self.prog} --help`.\n")


def parse(arguments: Sequence[str]) -> tuple[str, Settings]:
    """A flag beats the config, wherever it stands."""
    parser, commands = _parsers()
    if not arguments or (command := arguments[0]) not in commands:
        if misplaced := [word for word in arguments if word in commands]:
            parser.error(f"the command comes first, as in `lira {misplaced[0]} ...`")
        parser.parse_args(arguments[:1])  # Shows the help or the mistake, and exits.
    model = COMMANDS[command][0]
    words = [plain for word in arguments[1:] for plain in _from_sweep_form(word, model)]
    known, unknown = commands[command].parse_known_intermixed_args(words)
    if unknown:
        hint = _hint(unknown[0], model)
        commands[command].error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
    given = vars(known)
    file = given.pop("config")
    path = _find_config(file) if file else None
    stored = read_yaml(path) if path else {}
    record = stored.pop("record", None)  # What run.yaml says about the run that wrote it.
    if record and given.get("constants") and not given.get("methods"):
        raise LiraError(f"{file} fixes its methods' constants. With --constants, add --methods.")
    values = {str(key).replace("-", "_"): value for key, value in stored.items()}
    if len(values) < len(stored):
        raise LiraError(f"{file} has one key twice, with - and with _. Keep only one.")
    values |= {key: value for key, value in given.items() if value not in (None, [])}
    try:
        return command, model.model_validate(values).read_from(path)
    except ValidationError as error:
        message = explain(error, model.model_fields, partial(_spelled, model))
        if message.removesuffix(" is required.").lower() in _POSITIONAL:
            message += " Put it before any flag that takes a list."
        where = f"With {file}: " if file else ""
        raise LiraError(f"{where}{message} See `lira {command} --help`.") from error


def _from_sweep_form(word: str, model: type[Settings]) -> list[str]:
    """A W&B agent writes Python's values: --max_test=4, --shots=[1, 2] and --download=True."""
    flag, equals, text = word.partition("=")
    name = flag.removeprefix("--").replace("-", "_")
    if not flag.startswith("--") or name not in model.model_fields or name in _POSITIONAL:
        return [word]
    parts, flag = list(_unfold(model.model_fields[name].annotation)), _flag(name)
    if bool in parts and text.lower() in ("true", "false"):
        return [flag if text.lower() == "true" else flag.replace("--", "--no-", 1)]
    if text == "None" and type(None) in parts:
        return []
    if _takes_several(parts) and text.startswith("["):
        with suppress(yaml.YAMLError):
            return [flag, *map(str, yaml.load(text, yaml.BaseLoader))]
    return [flag + equals + text]


def _hint(word: str, model: type[Settings]) -> str:
    """What the user may have meant by a word that the command does not take."""
    if not word.startswith("-"):
        return f". Write --data {word} if that is the data" if "data" in model.model_fields else ""
    flag = word.partition("=")[0].replace("_", "-")
    if flag in _TRAINING_FLAGS and issubclass(model, experiments.Evaluation):
        return ". That is a method's setting, as in --methods lira-f:epochs=50,learning_rate=0.01"
    close = difflib.get_close_matches(
        flag, map(partial(_spelled, model), model.model_fields), 1, _FLAG_LIKENESS
    )
    return "".join(f". The nearest flag is {one}" for one in close)


def _takes_several(parts: Sequence[Any]) -> bool:
    return any(get_origin(part) in (list, tuple) for part in parts)


def _parsers() -> tuple[argparse.ArgumentParser, Mapping[str, argparse.ArgumentParser]]:
    about = "Few-shot CLIP classification with probabilities that you can trust."
    parser = _Parser(prog="lira", description=about)
    parser.add_argument("--version", action="version", version=f"lira-pl {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    methods = ", ".join(configs.shipped("methods"))
    for name, (model, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if {"method", "methods"} & set(model.model_fields) and name != "calibrate":
            command.epilog = f"The methods: {methods}."
        command.add_argument("--config", metavar="YAML", help="Any of these settings, by name.")
        # A command's own settings matter most, so they come before those that it inherits.
        kinds = (kind for kind in model.__mro__ if issubclass(kind, Settings))
        names = [name for kind in kinds for name in inspect.get_annotations(kind)]
        for field in dict.fromkeys(["data", *names]):
            if field in model.model_fields:
                info = model.model_fields[field]
                _add(command, info.alias or field, info)
    return parser, commands.choices


def _add(parser: argparse.ArgumentParser, name: str, field: FieldInfo) -> None:
    """Values stay text here. The settings convert and check them, as they do a config's."""
    parts = list(_unfold(field.annotation))
    several = _takes_several(parts)
    default = None if field.is_required() else field.default
    shown = " ".join(map(str, default)) if isinstance(default, list) else default
    about = f"{field.description} Default: {shown}" if shown else field.description
    if _is_positional(name, field):
        parser.add_argument(name, nargs="*" if several else "?", help=about)
    elif bool in parts:
        parser.add_argument(_flag(name), action=argparse.BooleanOptionalAction, help=about)
    else:
        choices = [
            value for part in parts if get_origin(part) is Literal for value in get_args(part)
        ]
        metavar = next((text for kind, text in _METAVARS.items() if kind in parts), None)
        count: dict[str, Any] = {"nargs": "+", "action": "extend"} if several else {}
        parser.add_argument(
            _flag(name), choices=choices or None, metavar=metavar, help=about, **count
        )


def _unfold(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _unfold(argument)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _is_positional(name: str, field: FieldInfo | None) -> bool:
    return name in _POSITIONAL and field is not None and field.is_required()


def _spelled(model: type[Settings], name: str) -> str:
    return name.upper() if _is_positional(name, model.model_fields.get(name)) else _flag(name)


def _find_config(name: str) -> Path:
    """A path, or one of the configs that ship with the package, such as experiments/paper.yaml."""
    shipped = configs.FOLDER / name.removeprefix("configs/")
    for path in (Path(name), shipped):
        if path.exists():
            return path
    examples = sorted(configs.FOLDER.glob("experiments/*.yaml"))
    names = listed(f"configs/experiments/{path.name}" for path in examples)
    raise LiraError(f"The config {name} does not exist. These come with the package: {names}.")
