"""The methods and files that a run's settings name, and what it takes to repeat the run."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lira_pl.adapters.recipes import Recipe, method_recipes
from lira_pl.encoders.names import canonical_name
from lira_pl.errors import LiraError, listed
from lira_pl.settings.common import DEFAULT_SHOTS
from lira_pl.settings.experiments import Evaluation, TrainingRun
from lira_pl.sources.reading import locate
from lira_pl.storage.atomic import write_bytes
from lira_pl.storage.hashing import file_digest, plain

log = logging.getLogger(__name__)

MAX_EPISODES = 1_000_000  # For one dataset. At a tenth of a second each, they take a day.


def chosen_recipes(settings: Evaluation) -> list[Recipe]:
    chosen: list[Recipe] = []
    for method in settings.methods:
        chosen += method_recipes(**dict(method), constants=settings.constants)
        episodes = len(chosen) * len(settings.seeds) * len(settings.shots or DEFAULT_SHOTS)
        if episodes > MAX_EPISODES:
            raise LiraError(
                f"The methods, shots and seeds make at least {episodes:,} episodes a dataset, and "
                f"the limit is {MAX_EPISODES:,}. Ask for fewer."
            )
    for recipe in chosen:
        recipe.kind.require_unlabelled(settings.unlabelled != "none")
    if isinstance(settings, TrainingRun) and not any(recipe.is_trainable for recipe in chosen):
        chosen += method_recipes("lira-f", constants=settings.constants)
    if settings.constants:
        takers = dict.fromkeys(recipe.name for recipe in chosen if recipe.constants)
        log.warning("--constants applies to: %s.", listed(takers) or "none of these methods")
    for recipe in chosen if settings.tuning == "validation" else ():
        if searched := recipe.changed & set(getattr(recipe.kind, "validation_grid", ())):
            raise LiraError(
                f"--tuning validation would replace {recipe.name}'s {listed(sorted(searched))}. "
                "Leave out the one or the other."
            )
    if settings.encoder_adapter and not any(_may_read_adapted(recipe) for recipe in chosen):
        # It was given to be used, so each method that can use it runs both ways.
        if not (adapted := [one for recipe in chosen if (one := recipe.on_adapted_features())]):
            raise LiraError("None of these methods can use --encoder-adapter. Add tip++ or lira.")
        chosen += adapted
    return chosen


def _may_read_adapted(recipe: Recipe) -> bool:
    adapter = recipe.build()
    return adapter.needs_adapted or not (adapter.is_built_in() or "features" in adapter.settings)


def input_paths(settings: Evaluation) -> list[Path | None]:
    """The files and folders that the run reads, which its results must not replace."""
    named = [value for name, value in settings if isinstance(value, Path) and name != "out"]
    datasets = [
        locate(data, settings.root) for data in [*settings.data, *(settings.test_data or ())]
    ]
    return [*named, *datasets, *(settings.constants or ()), settings.config_file]


def resolved_config(settings: Evaluation, recipes: Sequence[Recipe]) -> dict[str, Any]:
    """The settings with nothing left to the constants or the working directory."""
    config = {k: str(v.resolve()) if isinstance(v, Path) else v for k, v in settings}
    for key in ("data", "test_data"):
        paths = {data: locate(data, settings.root) for data in config[key] or ()}
        config[key] = [
            str(path.absolute()) if path else data for data, path in paths.items()
        ] or None
    config["backbone"] = settings.backbone and canonical_name(settings.backbone)
    config["constants"] = settings.constants and [
        _copy_of(constants, settings.out) for constants in settings.constants
    ]
    config["devices"] = None  # The launch changes no result, and another machine may differ.
    config["force"] = False  # Repeating a run from this file should resume it.
    config["methods"] = [
        {"name": recipe.name, "variant": recipe.variant, "settings": recipe.build().settings}
        for recipe in recipes
    ]
    return plain(config)


def _copy_of(constants: Path, out: Path) -> Path:
    """A copy among the results, since the next `lira calibrate` may replace the original."""
    copy = out.resolve() / "constants" / file_digest(constants)[:8] / constants.name
    write_bytes(copy, constants.read_bytes())
    return copy
