"""`lira predict`."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, groupby
from pathlib import Path

from tqdm import tqdm

from lira_pl.classifier import outputs
from lira_pl.classifier.acceptance import Acceptance
from lira_pl.classifier.model import Model, Prediction
from lira_pl.classifier.streaming import predict_pictures
from lira_pl.datamodules import manifest
from lira_pl.datamodules.folder import walk_inputs
from lira_pl.datamodules.opening import Opener, is_bank
from lira_pl.encoders.encoder import Encoder, adapter_device, choose_device
from lira_pl.encoders.images import Picture
from lira_pl.errors import LiraError, listed
from lira_pl.files import require_writable
from lira_pl.settings import Encoding, Predicting


def run(settings: Predicting) -> int:
    _check_paths(settings)
    model = Model.load(settings.model, adapter_device(choose_device(settings.accelerator)))
    if settings.target_accuracy:
        model.acceptance = Acceptance.estimate(settings.target_accuracy)
    sheet = outputs.ContactSheet(len(model.classes))
    counts: Counter[str] = Counter()

    def watched(predictions: Iterable[Prediction]) -> Iterator[Prediction]:
        for one in tqdm(predictions, "Predicting", unit=" images", delay=2, mininterval=1):
            counts[one.decision] += 1
            if one.reason:
                tqdm.write(f"unreadable: {one.path}: {one.reason}", sys.stderr)
            if settings.contact_sheet:
                sheet.add(one)
            yield one
        if not counts:
            raise LiraError(f"There are no images in {listed(settings.inputs)}.")

    top_k = min(settings.top_k or 0, len(model.classes))
    outputs.write_predictions(settings.out, watched(_predictions(model, settings)), top_k)
    tally = ", ".join(f"{count} {decision}" for decision, count in sorted(counts.items()))
    print(f"Wrote {settings.out}: {tally}.\n{model.acceptance}")
    if settings.contact_sheet:
        sheet.write(settings.contact_sheet, str(model.acceptance).replace("`", ""))
        print(f"Wrote {settings.contact_sheet}")
    return 1 if counts["unreadable"] else 0


def _check_paths(settings: Predicting) -> None:
    if missing := [path for path in settings.inputs if not (path.exists() or path.is_symlink())]:
        raise LiraError(f"There is no such file or folder: {listed(missing)}.")
    require_writable(settings.out, *outputs.SUFFIXES)
    if settings.out.exists() and any(
        path.exists() and settings.out.samefile(path) for path in settings.inputs
    ):
        raise LiraError(f"--out {settings.out} is one of the inputs. Choose another name.")
    if settings.contact_sheet:
        require_writable(settings.contact_sheet, ".html", ".htm")


def _predictions(model: Model, settings: Predicting) -> Iterator[Prediction]:
    @cache
    def encoders() -> dict[str, Encoder]:
        return model.vision.encoders(
            settings.backbone, settings.cache, choose_device(settings.accelerator)
        )

    for are_banks, paths in groupby(settings.inputs, is_bank):
        if are_banks:
            for path in paths:
                yield from _from_bank(model, path, settings.top_k)
        else:
            pictures = map(Picture.at, chain.from_iterable(map(_image_paths, paths)))
            yield from predict_pictures(model, encoders(), pictures, settings.top_k)


def _image_paths(path: Path) -> Iterable[Path]:
    if path.suffix.lower() in manifest.SUFFIXES and path.is_file():
        return (image for _, image, _ in manifest.manifest_rows(path, ["path"]))
    return walk_inputs(path)


def _from_bank(model: Model, path: Path, top_k: int | None) -> Iterator[Prediction]:
    bank = Opener(Encoding(accelerator="cpu")).open_bank(path)
    model.vision.require_bank(bank)
    if "test" not in bank.labels:
        raise LiraError(f"{path} has no test_features to predict.")
    judged = model.judge(bank.read_all("test")[0], top_k)
    return (one._replace(path=item) for item, one in zip(bank.items["test"], judged, strict=True))
