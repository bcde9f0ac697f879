"""The entry that `FewShotModule` adds to Lightning's checkpoints."""

from collections.abc import Mapping
from typing import Any

from lira_pl.adapters import Adapter, TrainableAdapter
from lira_pl.adapters.settings import setting_fields
from lira_pl.errors import LiraError
from lira_pl.storage.formats import require_format
from lira_pl.storage.hashing import plain

CHECKPOINT_KEY, CHECKPOINT_VERSION = "lira_pl", 1

History = list[dict[str, float]]  # What training logged, by epoch.


def add_entry(
    checkpoint: dict[str, Any], adapter: Adapter, history: History, planned_epochs: int
) -> None:
    checkpoint[CHECKPOINT_KEY] = {
        "format_version": CHECKPOINT_VERSION,
        "history": history,
        "planned_epochs": planned_epochs,
        "method": _method(adapter),
    }


def checked_entry(checkpoint: Mapping[str, Any], adapter: Adapter) -> tuple[History, int]:
    """The history and the planned epochs, if the state can be loaded into this adapter."""
    if CHECKPOINT_KEY not in checkpoint:
        raise LiraError("This is not a checkpoint of a FewShotModule. Train it again.")
    entry, subject = checkpoint[CHECKPOINT_KEY], "This checkpoint"
    require_format(entry["format_version"], CHECKPOINT_VERSION, subject)  # type: ignore[arg-type]
    # One method's state under another's settings would give the results of neither.
    for name, ours in _method(adapter).items():
        if (saved := entry["method"].get(name, ours)) != ours:
            raise LiraError(
                f"In this checkpoint {name} is {saved}, and in the module it is {ours}. Give the "
                "module the same adapter, or use FewShotModule.load_from_checkpoint(PATH)."
            )
    return entry["history"], entry["planned_epochs"]


def _method(adapter: Adapter) -> dict[str, Any]:
    """The class and its plain settings. `epochs` and the like are left out, so they may change."""
    settings = {
        name: value
        for name, value in adapter.settings.items()
        if name not in setting_fields(TrainableAdapter)
        if isinstance(value, int | float | str | tuple | list | dict | None)
    }
    return plain({"the adapter": type(adapter).__name__, **settings})
