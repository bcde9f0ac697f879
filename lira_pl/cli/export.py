"""`lira export`."""

import logging
from typing import Any

import torch

from lira_pl.classifier.export.exporting import export_model
from lira_pl.classifier.export.onnx_file import check_export_path
from lira_pl.classifier.model_file import load_model
from lira_pl.errors import printable
from lira_pl.settings.export import Export

log = logging.getLogger(__name__)

_RESIZING = {"squash": "squashed", "pad": "padded", "crop": "cropped"}


def run(settings: Export) -> None:
    check_export_path(settings.out, [settings.model, settings.config_file])
    model = load_model(settings.model, torch.device("cpu"), settings.import_ or ())
    log.info("Exporting and checking the model, which can take a minute.")
    exported = export_model(
        model,
        settings.out,
        backbone=settings.backbone,
        cache=settings.cache,
        any_size=settings.any_size,
        first_stage=settings.first_stage,
        check_on=settings.check_on or (),
        options=settings,
    )
    megabytes = settings.out.stat().st_size / 1e6
    print(f"Wrote {printable(settings.out)} ({megabytes:,.1f} MB). {_input_of(exported.resize)}")
    print(f"{exported.agreement}\n{exported.promise}")
    print("Next: run it with the short script in the manual's page docs/export.md.")


def _input_of(resize: dict[str, Any]) -> str:
    size = "of any size"
    if resize["mode"] in _RESIZING:
        size = f"that are {_RESIZING[resize['mode']]} to {resize['width']} × {resize['height']}"
    if resize["value_range"] or resize["bands"]:
        size += ", once the `value_range` and `bands` in its metadata have been applied"
    return f"It takes 8-bit RGB images {size}."
