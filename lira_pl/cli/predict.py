"""`lira predict`."""

import logging
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from lira_pl.classifier import outputs
from lira_pl.classifier.acceptance import Acceptance
from lira_pl.classifier.inputs import check_inputs, predictions, read_inputs
from lira_pl.classifier.model import Model, Prediction
from lira_pl.errors import LiraError, listed
from lira_pl.hardware import adapter_device, choose_device
from lira_pl.settings.classifier import Predicting
from lira_pl.storage.outputs import require_writable


def run(settings: Predicting) -> int:
    _check_paths(settings)
    device = choose_device(settings.accelerator)
    model = Model.load(settings.model, adapter_device(device))
    check_inputs(model, settings.inputs)
    if settings.target_accuracy:
        model.acceptance = Acceptance.estimate(settings.target_accuracy)
    sheet = outputs.ContactSheet(len(model.classes))
    counts: Counter[str] = Counter()

    def watched(rows: Iterable[Prediction]) -> Iterator[Prediction]:
        for one in tqdm(rows, "Predicting", unit=" images", delay=2, miniters=16, smoothing=0):
            counts[one.decision] += 1
            if one.reason:
                tqdm.write(f"unreadable: {one.path}: {one.reason}", sys.stderr)
            if settings.contact_sheet:
                sheet.add(one)
            yield one
        if not counts:
            raise LiraError(f"There are no images in {listed(settings.inputs)}.")

    top_k = min(settings.top_k or 0, len(model.classes))
    encoders = cache(lambda: model.vision.encoders(settings.backbone, settings.cache, device))
    rows = predictions(model, read_inputs(model, encoders, settings.inputs), settings.top_k)
    with logging_redirect_tqdm([logging.getLogger("lira_pl")]):
        outputs.write_predictions(settings.out, watched(rows), top_k)
    tally = ", ".join(f"{count} {decision}" for decision, count in sorted(counts.items()))
    print(f"Wrote {settings.out}: {tally}.\n{model.promise}")
    if settings.contact_sheet:
        sheet.write(settings.contact_sheet, model.promise)
        print(f"Wrote {settings.contact_sheet}")
    return 1 if counts["unreadable"] else 0


def _check_paths(settings: Predicting) -> None:
    if missing := [path for path in settings.inputs if not (path.exists() or path.is_symlink())]:
        raise LiraError(f"There is no such file or folder: {listed(missing)}.")
    require_writable(settings.out, *outputs.SUFFIXES, inputs=settings.inputs)
    if settings.contact_sheet:
        require_writable(settings.contact_sheet, ".html", ".htm")
