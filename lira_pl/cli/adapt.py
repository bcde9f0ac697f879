"""`lira adapt`."""

from pathlib import Path

from lira_pl.classifier.fitting import FitResult
from lira_pl.classifier.from_arrays import FitArguments
from lira_pl.classifier.maker import ClassifierMaker
from lira_pl.classifier.model_file import check_model_path, save_model
from lira_pl.errors import LiraError, listed, printable
from lira_pl.settings.classifier import Adaptation
from lira_pl.sources.opening import locate

_CLASSES_SHOWN, _SUSPECTS_SHOWN = 30, 20


def run(settings: Adaptation) -> None:
    if bool(settings.data) == bool(settings.classes):
        raise LiraError("Give either --data for labelled images, or --classes for names alone.")
    if settings.classes and len(settings.classes) == 1:
        raise LiraError('--classes takes two names or more, with spaces between: cat "guinea pig".')
    data = locate(settings.data, settings.root) if settings.data else None
    check_model_path(settings.out, ".safetensors", inputs=[data, settings.encoder_adapter])
    maker, validation, pile = ClassifierMaker(settings), settings.validation, settings.unlabelled
    if settings.data:
        result = maker.from_dataset(settings.data, validation, pile)
    else:
        given = FitArguments(class_names=settings.classes, validation=validation, unlabelled=pile)
        result = maker.from_arrays(given)
    save_model(result.model, settings.out, settings.cache)
    _print_summary(result, settings.out)
    if settings.data:
        _print_cross_validation(result)
    print(f"Next: lira predict {printable(settings.out)} IMAGES_OR_FOLDERS")


def _print_summary(result: FitResult, out: Path) -> None:
    model, counts = result.model, result.task.counts.cpu().numpy()
    sizes = (f"{name} ({count})" for name, count in zip(model.classes, counts, strict=True))
    print(
        f"Wrote {printable(out)}: {model.method}, {len(counts)} classes, {counts.sum()} support "
        f"images.\nClasses: {listed(sizes if counts.any() else model.classes, _CLASSES_SHOWN)}"
    )
    if model.origin.pixels.value_range:
        print(f"Images are read with {model.origin.pixels}")
    print(model.promise)
    if validated := result.validated:
        print(f"Validated on {validated}\n{validated.details()}")


def _print_cross_validation(result: FitResult) -> None:
    if (scores := result.cross_validate()) is None:
        print(
            "No class has two separate images, so there is nothing to cross-validate. A second "
            "image of each class helps most."
        )
        return
    print(f"Cross-validated on {scores}")
    if not result.validated:
        print(scores.details())
    if scores.suspects:
        print(f"Support images that may be mislabelled, or just hard ({len(scores.suspects)}):")
    for item, label, looks_like, confidence in scores.suspects[:_SUSPECTS_SHOWN]:
        print(printable(f"  {item}: labelled {label}, looks like {looks_like} ({confidence:.2f})"))
