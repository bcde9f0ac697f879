"""`lira adapt`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lira_pl.classifier.contact_sheet import check_sheet_path, write_suspects_sheet
from lira_pl.classifier.estimator import FewShotClassifier
from lira_pl.classifier.model_file import check_model_path
from lira_pl.classifier.scorecard import Suspect
from lira_pl.classifier.suspects import check_suspects_path, suspects_path, write_suspects
from lira_pl.cli.memory import reuse_freed_memory
from lira_pl.errors import LiraError, listed, printable
from lira_pl.images.rules import PixelRules
from lira_pl.settings.classifier import Adaptation
from lira_pl.sources.reading import locate

_CLASSES_SHOWN, _SUSPECTS_SHOWN = 30, 20
_DATASET_FLAGS = ("shots", "root", "download")


def run(settings: Adaptation) -> None:
    if bool(settings.data) == bool(settings.classes):
        raise LiraError("Give either --data for labelled images, or --classes for names alone.")
    if settings.classes and len(settings.classes) == 1:
        raise LiraError('--classes takes two names or more, with spaces between: cat "guinea pig".')
    data = locate(settings.data, settings.root) if settings.data else None
    _check_outputs(settings, [data, settings.encoder_adapter])
    reuse_freed_memory()
    given, classifier = dict(settings), FewShotClassifier()
    classifier.set_params(**{name: given[name] for name in classifier.get_params()})
    more = {name: given[name] for name in ("validation", "unlabelled")}
    if settings.data:
        classifier.fit_dataset(settings.data, **more, **{n: given[n] for n in _DATASET_FLAGS})
    else:
        classifier.fit(class_names=settings.classes, **more)
    classifier.save(settings.out)
    _print_summary(classifier, settings.out)
    suspects = _cross_validate(classifier) if settings.data else []
    _report_suspects(suspects, classifier.model_.origin.pixels, settings)
    print(f"Next: lira predict {printable(settings.out)} IMAGES_OR_FOLDERS")


def _check_outputs(settings: Adaptation, inputs: Sequence[Path | None]) -> None:
    check_model_path(settings.out, ".safetensors", inputs=inputs)
    check_suspects_path(suspects_path(settings.out), inputs)
    if settings.contact_sheet and not settings.data:
        raise LiraError("--contact-sheet shows labels that look wrong, so it needs --data.")
    if settings.contact_sheet:
        check_sheet_path(settings.contact_sheet, inputs)


def _print_summary(classifier: FewShotClassifier, out: Path) -> None:
    model, counts = classifier.model_, np.array(classifier.class_counts_)
    sizes = (f"{name} ({count})" for name, count in zip(model.classes, counts, strict=True))
    print(
        f"Wrote {printable(out)}: {model.method}, {len(counts)} classes, {counts.sum()} support "
        f"images.\nClasses: {listed(sizes if counts.any() else model.classes, _CLASSES_SHOWN)}"
    )
    if model.origin.pixels.value_range:
        print(f"Images are read with {model.origin.pixels}")
    print(model.promise)
    if validated := classifier.validation_:
        print(f"Validated on {validated}\n{validated.details()}")


def _cross_validate(classifier: FewShotClassifier) -> list[Suspect]:
    if (scores := classifier.cross_validate()) is None:
        print(
            "No class has two separate images, so there is nothing to cross-validate. A second "
            "image of each class helps most."
        )
        return []
    print(f"Cross-validated on {scores}")
    if not classifier.validation_:
        print(scores.details())
    return scores.suspects


def _report_suspects(suspects: Sequence[Suspect], rules: PixelRules, settings: Adaptation) -> None:
    write_suspects(table := suspects_path(settings.out), suspects)
    if suspects:
        print(f"Support images that may be mislabelled, or just hard ({len(suspects)}):")
        for item, label, other, confidence in suspects[:_SUSPECTS_SHOWN]:
            print(printable(f"  {item}: labelled {label}, looks like {other} ({confidence:.2f})"))
        advice = "" if settings.contact_sheet else " To see them, add --contact-sheet labels.html."
        print(f"Wrote {printable(table)}, which lists all {len(suspects)}.{advice}")
    if settings.contact_sheet:
        write_suspects_sheet(settings.contact_sheet, suspects, rules, table)
        print(f"Wrote {printable(settings.contact_sheet)}")
