"""`lira adapt`."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from lira_pl.adapters import Features
from lira_pl.classifier import fitting
from lira_pl.classifier.fitting import Fitting, Labelled
from lira_pl.classifier.vision import Vision
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.encoders.prompts import DEFAULT_TEMPLATES, class_prompts
from lira_pl.errors import LiraError, listed
from lira_pl.hardware import adapter_device
from lira_pl.images.picture import report_unreadable
from lira_pl.settings.classifier import Adaptation
from lira_pl.sources.bank import Bank
from lira_pl.sources.image_set import DEFAULT_SHARES, match_classes, seeded_name
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.source import Source
from lira_pl.storage.outputs import require_writable

log = logging.getLogger(__name__)

_SUSPECTS_SHOWN = 20


def run(settings: Adaptation) -> None:
    if bool(settings.data) == bool(settings.classes):
        raise LiraError("Give either --data for labelled images, or --classes for names alone.")
    if settings.classes and len(settings.classes) == 1:
        raise LiraError('--classes takes two names or more, with spaces between: cat "guinea pig".')
    require_writable(settings.out, ".safetensors", inputs=[settings.encoder_adapter])
    fitting.choose_recipe(settings, bool(settings.data))  # A mistake shows before the encoding.
    reader = SourceReader(**settings.reader_arguments(), centre_crop=True)
    source = reader.open(settings.data, splits=("train", "val")) if settings.data else None
    vision, support, validation = _vision(source, reader), None, None

    if source:
        source.require_every_class()
        classes, text, logit_scale = source.class_names, source.text, source.logit_scale
        most = settings.shots or len(source.labels["train"])
        support = _labelled(source, "train", *source.read_support(most, settings.seed), classes)
    else:
        encoder, classes = reader.encoders["original"], list(settings.classes or ())
        text = encoder.text(class_prompts(classes, settings.template or DEFAULT_TEMPLATES))
        logit_scale = encoder.logit_scale
    checker, split = _validation_split(settings, source, vision)
    for bank in {one for one in (source, checker) if isinstance(one, Bank)}:
        if bank.split_name.startswith(seeded_name(DEFAULT_SHARES)):
            log.warning(
                "%s was cut into splits for `eval`, so only some of its images are used. To use "
                "all, give its folder, whose features `embed` left in the cache.",
                bank.path,
            )
    if checker:
        validation = _labelled(checker, split, *checker.read_all(split), classes)
    unreadable = {k: v for one in (source, checker) if one for k, v in one.unreadable_items.items()}
    report_unreadable(unreadable, settings.skip_unreadable)
    if source:
        source.require_every_class()
        source.report_short_classes(settings.shots or 1)

    device = adapter_device(reader.device)
    fitted = fitting.fit(settings, classes, text, logit_scale, support, validation, vision, device)
    fitted.model.save(settings.out)
    sizes = (f"{name} ({n})" for name, n in zip(classes, fitted.task.counts.tolist(), strict=True))
    print(
        f"Wrote {settings.out}: {fitted.recipe.name}, {len(classes)} classes, "
        f"{len(fitted.items)} support images.\nClasses: {listed(sizes if source else classes, 30)}"
    )
    print(fitted.model.promise)
    if checker and fitted.validated:
        part = "" if list(checker.labels) == ["train"] else f"'s {split} split"
        print(f"Validated on {checker.name}{part}, {fitted.validated}")
    if source:
        _print_expectation(fitted)
    print(f"Next: lira predict {settings.out} IMAGES_OR_FOLDERS")


def _vision(source: Source | None, reader: SourceReader) -> Vision:
    if not isinstance(source, Bank):
        return Vision.of(reader.encoders)
    file = reader.encoder_adapter
    return replace(
        Vision.of_bank(source),
        backbone=source.origin.backbone or reader.backbone,
        encoder_adapter=EncoderAdapter.load(file) if file else None,
    )


def _validation_split(
    settings: Adaptation, source: Source | None, vision: Vision
) -> tuple[Source | None, str]:
    """The val split of --data. Of --validation, the first of its val, test and train."""
    if not settings.validation:
        return source if source and "val" in source.labels else None, "val"
    same_eyes = {"backbone": vision.backbone, "precision": vision.precision}
    changes = same_eyes | {"views": 0, "template": None}
    reader = SourceReader(
        **settings.model_copy(update=changes).reader_arguments(), centre_crop=True
    )
    checker = reader.open(settings.validation, splits=("train", "val", "test"))
    replace(vision, adapter_fingerprint=None).require_same(checker.name, _vision(checker, reader))
    return checker, next(split for split in ("val", "test", "train") if split in checker.labels)


def _labelled(
    source: Source, split: str, features: Features, rows: np.ndarray, classes: Sequence[str]
) -> Labelled | None:
    labels = source.labels[split][rows].tolist()
    if source.class_names != classes:
        names = [source.class_names[label] for label in labels]
        labels = match_classes(names, classes, "The validation set")
    views = {name: f if split == "train" else f[:, None] for name, f in features.items()}
    items = [source.items[split][row] for row in rows]
    return Labelled(views, torch.tensor(labels), items) if items else None


def _print_expectation(fitted: Fitting) -> None:
    if (expected := fitted.expectation()) is None:
        print("With one image a class there is nothing to cross-validate. A second one helps most.")
        return
    print(f"Cross-validated on {expected}")
    if expected.suspects:
        print(f"Support images that may be mislabelled, or just hard ({len(expected.suspects)}):")
    for item, label, looks_like, confidence in expected.suspects[:_SUSPECTS_SHOWN]:
        print(f"  {item}: labelled {label}, looks like {looks_like} ({confidence:.2f})")
