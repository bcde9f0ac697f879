"""The `lira label` command that `predict` prints for a batch which its classifier does not know."""

import os
import shlex
import subprocess
from pathlib import Path

import numpy as np

from lira_pl.errors import printable
from lira_pl.settings.classifier import Predicting
from lira_pl.settings.labelling import Labelling
from lira_pl.sources.bank_file import is_bank
from lira_pl.storage.atomic import unused_name

_NOT_PASSED_ON = ("model", "out", "sort_into", "link", "copy_files")


def labelling_advice(settings: Predicting) -> str:
    """The command reads the images as `predict` did, and names a work folder that is not in use."""
    fields, are_banks = Labelling.model_fields, any(map(is_bank, settings.inputs))
    out = fields["out"].default
    options = {"model": settings.model, "out": unused_name(out, "next") if out.exists() else out}
    options |= settings.model_dump(
        include=fields.keys() - _NOT_PASSED_ON, exclude_defaults=True, by_alias=True
    )
    words = ["lira", "label", *(["IMAGES"] if are_banks else map(_word, settings.inputs))]
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        words += [flag, *map(_word, value if isinstance(value, list | tuple) else [value])]
    command = (subprocess.list2cmdline if os.name == "nt" else shlex.join)(words)
    images = "the bank's images" if are_banks else "its images"
    return f"label a few of {images}, starting from this classifier:\n    {printable(command)}"


def _word(value: object) -> str:
    """A command line would take -photos or -1e-05 for a flag."""
    if isinstance(value, float):
        return np.format_float_positional(value, trim="-")
    return f"./{value}" if isinstance(value, Path) and str(value).startswith("-") else str(value)
