"""`lira adapt`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lira_pl.adapters import Features, Task
from lira_pl.classifier import fitting
from lira_pl.classifier.support import Expectation
from lira_pl.classifier.vision import Vision
from lira_pl.datamodules.bank import Bank
from lira_pl.datamodules.image_set import match_classes
from lira_pl.datamodules.opening import Opener
from lira_pl.datamodules.source import Source
from lira_pl.encoders.encoder import adapter_device
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.encoders.images import report_unreadable
from lira_pl.encoders.prompts import DEFAULT_TEMPLATES, class_prompts
from lira_pl.errors import LiraError
from lira_pl.files import require_writable
from lira_pl.settings import Adaptation, Method

_SUSPECTS_SHOWN = 20


def run(settings: Adaptation) -> None:
    if bool(settings.data) == bool(settings.classes):
        raise LiraError(
            "Give --data for labelled images, or --classes for names alone, and not both."
        )
    if (
        settings.classes
        and "method" in settings.model_fields_set
        and settings.method.name != "zero-shot"
    ):
        raise LiraError(
            f"{settings.method.name} needs labelled images. Give --data, or leave out --method."
        )
    require_writable(settings.out, ".safetensors")
    method = settings.method if settings.data else Method(name="zero-shot")
    recipe = fitting.choose_recipe(method, settings.constants, bool(settings.encoder_adapter))
    opener = Opener(settings)
    source = opener.open(settings.data, with_test=False) if settings.data else None
    checker = opener.open(settings.validation, with_test=False) if settings.validation else source
    classes = source.class_names if source else list(settings.classes or ())
    vision = _vision(source, opener)
    if isinstance(checker, Bank):
        vision.require_bank(checker)
    elif checker and isinstance(source, Bank):
        vision.encoders(opener.encoders["original"].backbone.name, settings.cache, opener.device)

    if source:
        source.require_every_class()
        text = source.text
        features, rows = source.read_support(
            settings.shots or len(source.labels["train"]), settings.seed
        )
        labels, items = (
            torch.from_numpy(source.labels["train"][rows]),
            [source.items["train"][row] for row in rows],
        )
        generator = torch.Generator().manual_seed(settings.seed)
        task = Task(
            features,
            labels,
            text,
            source.logit_scale,
            generator,
            None,
            source.protocol.raw_prototypes,
        )
    else:
        encoder = opener.encoders["original"]
        text = encoder.text(class_prompts(classes, settings.template or DEFAULT_TEMPLATES))
        task, items = fitting.zero_shot_task(text, encoder.logit_scale), []
    validation = _validation(checker, checker is not source, classes) if checker else None
    unreadable = {k: v for one in (source, checker) if one for k, v in one.unreadable_items.items()}
    report_unreadable(unreadable, settings.skip_unreadable)
    if source:
        source.require_every_class()
        source.report_short_classes(settings.shots or 1)

    task = task.to(adapter_device(opener.device))
    fitted = fitting.fit(
        recipe,
        task,
        classes,
        items,
        vision,
        validation,
        settings.target_accuracy,
        settings.certainty,
    )
    fitted.model.save(settings.out)
    print(
        f"Wrote {settings.out}: {recipe.name}, {len(classes)} classes, "
        f"{len(fitted.items)} support images."
    )
    if copies := len(items) - len(fitted.items):
        print(f"{copies} more were exact copies of those, and count once.")
    print(fitted.model.acceptance)
    if source:
        _print_expectation(fitted.expectation())
    print(f"Next: lira predict {settings.out} IMAGES_OR_FOLDERS")


def _vision(source: Source | None, opener: Opener) -> Vision:
    if not isinstance(source, Bank):
        return Vision.of(opener.encoders)
    file = opener.settings.encoder_adapter
    backbone = source.backbone_name or opener.settings.backbone
    return Vision(
        backbone, source.weights, source.precision, EncoderAdapter.load(file) if file else None
    )


def _validation(
    source: Source, given: bool, classes: Sequence[str]
) -> tuple[Features, Tensor] | None:
    """The val split of --data. Of --validation: the first of its val, test and train."""
    splits = [s for s in (("val", "test", "train") if given else ("val",)) if s in source.labels]
    if not splits:
        return None
    features, rows = source.read_all(splits[0])
    if splits[0] == "train":
        features = {name: views[:, 0] for name, views in features.items()}
    names = [source.class_names[label] for label in source.labels[splits[0]][rows]]
    labels = torch.tensor(match_classes(names, classes, "The validation set"))
    return (features, labels) if len(rows) else None


def _print_expectation(expected: Expectation | None) -> None:
    if expected is None:
        print(
            "With one image a class there is nothing to cross-validate on. A second one helps most."
        )
        return
    of_those = (
        f", and {expected.accepted_accuracy:.1%} of those are right" if expected.accepted else ""
    )
    print(
        f"Cross-validated on {expected.images} images: accuracy {expected.accuracy:.1%}; "
        f"{expected.accepted:.1%} are sure enough to be accepted{of_those}."
    )
    if expected.suspects:
        print(f"{len(expected.suspects)} support images may be mislabelled, or just hard:")
    for item, label, looks_like, confidence in expected.suspects[:_SUSPECTS_SHOWN]:
        print(f"  {item}: labelled {label}, looks like {looks_like} ({confidence:.2f})")
