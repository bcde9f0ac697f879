"""What a run's rows stand for, and what it takes to repeat the run."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lira_pl import __version__
from lira_pl.adapters.registry import Recipe
from lira_pl.callbacks.base import Series
from lira_pl.encoders.backbone import canonical_name
from lira_pl.settings.experiments import Evaluation
from lira_pl.sources.opening import locate
from lira_pl.sources.source import Source
from lira_pl.storage.atomic import write_bytes
from lira_pl.storage.hashing import file_digest, fingerprint, plain


def is_tuned(settings: Evaluation, recipe: Recipe) -> bool:
    return settings.tuning == "validation" and recipe.kind.tunable


def series_of(settings: Evaluation, source: Source, recipe: Recipe) -> Series:
    naming = {
        "dataset": source.name,
        "backbone": source.backbone,
        "split": source.split_name,
    }
    tuning = "validation" if is_tuned(settings, recipe) else "none"
    setup = {
        **naming,
        **source.identity_for(recipe.build().needs_adapted),
        "protocol": asdict(source.protocol),
        "skip_unreadable": settings.skip_unreadable,
        "adapter": recipe.identity | {"tuning": tuning, "version": __version__},
    }
    columns = {
        **naming,
        "method": recipe.name,
        "variant": recipe.variant,
        "tuning": tuning,
        "config_hash": fingerprint(plain(setup)),
        "in_calibration_pool": recipe.was_fitted_on(source.name, source.class_names),
    }
    return Series(columns, plain(setup))


def resolved_config(settings: Evaluation, recipes: Sequence[Recipe]) -> dict[str, Any]:
    """The settings with nothing left to the constants or the working directory."""
    config = {k: str(v.resolve()) if isinstance(v, Path) else v for k, v in settings}
    paths = {data: locate(data, settings.root) for data in settings.data}
    config["data"] = [str(path.absolute()) if path else data for data, path in paths.items()]
    config["backbone"] = settings.backbone and canonical_name(settings.backbone)
    config["constants"] = settings.constants and [
        _kept(c, settings.out) for c in settings.constants
    ]
    config["devices"] = None  # The launch changes no result, and another machine may differ.
    config["methods"] = [
        {"name": recipe.name, "variant": recipe.variant, "settings": recipe.build().settings}
        for recipe in recipes
    ]
    return plain(config)


def _kept(constants: Path, out: Path) -> Path:
    """A copy among the results, since the next `lira calibrate` may replace the original."""
    copy = out.resolve() / "constants" / file_digest(constants)[:8] / constants.name
    write_bytes(copy, constants.read_bytes())
    return copy
