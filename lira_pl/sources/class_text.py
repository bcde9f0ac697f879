"""The sentences that stand for each class."""

import logging
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.encoders.prompts import class_prompts
from lira_pl.errors import LiraError, listed
from lira_pl.sources.names import tidy
from lira_pl.storage.yaml_files import read_yaml

log = logging.getLogger(__name__)

NO_NAME = "thing"  # Classes that share this name are told apart by their images alone.
MAX_DESCRIPTIONS = 1000  # For one class. Published files have about 50.


def class_sentences(
    extractor: FeatureExtractor,
    names: Sequence[str],
    templates: Sequence[str],
    descriptions: Path | None = None,
    keep_underscores: bool = False,
) -> list[list[str]]:
    """Equally many for each class: its prompts, and then its descriptions."""
    if unreadable := set(extractor.unreadable_names(names)):
        log.warning(
            "%s reads only English, so it relies on the images alone for: %s. The backbone "
            "siglip2 reads other languages.",
            *(extractor.name, listed(name for name in names if name in unreadable)),
        )
    spelled = [NO_NAME if name in unreadable else name for name in names]
    prompts = class_prompts(spelled, templates, keep_underscores)
    if descriptions is None:
        return prompts
    described = _read_descriptions(descriptions, names)
    most = max(map(len, described))
    return [[*row, *islice(cycle(own), most)] for row, own in zip(prompts, described, strict=True)]


def _read_descriptions(file: Path, names: Sequence[str]) -> list[list[str]]:
    given = {str(name): sentences for name, sentences in read_yaml(file).items()}
    loosely = {_loose(name): sentences for name, sentences in given.items()}
    found = [given.get(name) or loosely.get(_loose(name)) for name in names]
    if missing := [name for name, sentences in zip(names, found, strict=True) if not sentences]:
        raise LiraError(f"{file} has no descriptions of {listed(missing)}. Add at least one each.")
    rows: list[Any] = [one if isinstance(one, list) else [one] for one in found]
    for name, row in zip(names, rows, strict=True):
        if len(row) > MAX_DESCRIPTIONS or not all(isinstance(sentence, str) for sentence in row):
            raise LiraError(
                f"{file}: {name} must have a list of up to {MAX_DESCRIPTIONS} sentences. Put a "
                "sentence in quotes if it holds a colon."
            )
    return rows


def _loose(name: str) -> str:
    return tidy(name).casefold().replace("_", " ")
