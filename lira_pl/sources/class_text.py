"""The sentences that stand for each class."""

import logging
import re
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.encoders.prompts import DEFAULT_TEMPLATES, class_prompts
from lira_pl.errors import LiraError, listed
from lira_pl.sources.names import classes_called
from lira_pl.storage.yaml_files import read_yaml

log = logging.getLogger(__name__)

NO_NAME = "thing"  # Classes that share this name are told apart by their images alone.
MAX_DESCRIPTIONS = 1000  # For one class. Published files have about 50.

_NUMBERED = re.compile(r"(class|label|category)?[ _-]?\d+(\.0)?", re.IGNORECASE)


def class_sentences(
    extractor: FeatureExtractor,
    names: Sequence[str],
    templates: Sequence[str],
    descriptions: Path | None = None,
    keep_underscores: bool = False,
    has_images: bool = True,
) -> list[list[str]]:
    """Equally many for each class: its prompts, and then its descriptions.

    Without `has_images`, the names are all that there is, so even numbers are used.
    """
    unnamed = _unreadable(extractor, names)
    if has_images and _are_only_numbers(names, templates):
        unnamed = set(names)
    spelled = [NO_NAME if name in unnamed else name for name in names]
    prompts = class_prompts(spelled, templates, keep_underscores)
    if descriptions is None:
        return prompts
    described = _read_descriptions(descriptions, names)
    most = max(map(len, described))
    return [[*row, *islice(cycle(own), most)] for row, own in zip(prompts, described, strict=True)]


def _unreadable(extractor: FeatureExtractor, names: Sequence[str]) -> set[str]:
    if unreadable := extractor.unreadable_names(names):
        log.warning(
            "%s reads only English, so it relies on the images alone for: %s. The backbone "
            "siglip2 reads other languages.",
            *(extractor.name, listed(unreadable)),
        )
    return set(unreadable)


def _are_only_numbers(names: Sequence[str], templates: Sequence[str]) -> bool:
    """Numbers usually stand for unnamed classes. A template of the user's says that they do not."""
    if tuple(templates) != DEFAULT_TEMPLATES or not all(map(_NUMBERED.fullmatch, names)):
        return False
    log.warning(
        "The classes are only numbered, so their names go into no prompt. If the images show "
        'these numbers, say so with a template, as in --template "a photo of the digit {}."'
    )
    return True


def _read_descriptions(file: Path, names: Sequence[str]) -> list[list[str]]:
    given = {str(name): sentences for name, sentences in read_yaml(file).items()}
    described, entries = list(given), list(given.values())
    places = (classes_called(name, described) for name in names)
    found = [entries[at[0]] if at else None for at in places]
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
