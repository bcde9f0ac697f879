"""`lira predict`."""

import logging
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import chain

import numpy as np
import torch
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from lira_pl.classifier import contact_sheet
from lira_pl.classifier.batches import BatchSample, check_batch, promise_for
from lira_pl.classifier.decisions.acceptance import Acceptance
from lira_pl.classifier.inputs import (
    Chunk,
    check_bank,
    encode_share,
    read_inputs,
)
from lira_pl.classifier.model import Model, Prediction
from lira_pl.classifier.model_file import load_model
from lira_pl.classifier.outputs import check_predictions_path, write_predictions
from lira_pl.classifier.scorecard import Scorecard
from lira_pl.classifier.tallies import Tallies
from lira_pl.cli.advice import labelling_advice
from lira_pl.cli.memory import reuse_freed_memory
from lira_pl.cli.sharing import join_processes
from lira_pl.errors import LiraError, listed, printable
from lira_pl.hardware import adapter_device
from lira_pl.settings.classifier import Predicting
from lira_pl.sources.bank_file import is_bank
from lira_pl.sources.items import NO_LABEL, Items
from lira_pl.sources.listing import require_existing, with_columns
from lira_pl.sources.names import as_class
from lira_pl.sources.parts import require_column
from lira_pl.storage.sorting import claim_sorting, sort_into

_QUIET_SECONDS = 2
_MANY_UNSURE = 0.25  # The share of the images above which more labels are advised.


def run(settings: Predicting) -> int:
    _check_paths(settings)
    reuse_freed_memory()
    process = join_processes(settings.accelerator, settings.devices)
    device, is_first = process.device, process.rank == 0
    model = _load(settings, device)
    # A bank's or a manifest's fault shows now, and not after hours of the images before it.
    for path in filter(is_bank, settings.inputs[1:]):
        check_bank(model, path)
    inputs, columns = with_columns(settings.inputs, settings)
    require_column(settings.by, columns)
    watcher = _Watcher(settings, model)
    if settings.sort_into and is_first:
        claim_sorting(settings.sort_into, model.classes, settings.inputs, settings.copies)
    extractor = cache(
        lambda: model.extractor(settings.backbone, settings.cache, device, settings.precision)
    )
    if process.ranks > 1:
        share = slice(process.rank, None, process.ranks)
        encoded = encode_share(model, extractor, settings.inputs, settings, share)
        title = f"Encoding, in the first of {process.ranks} processes"
        for _ in _with_progress(encoded, title) if is_first else encoded:
            pass
        process.wait()
    if not is_first:  # The first process finds all the features in the cache.
        return 0

    top_k = min(settings.top_k or 0, len(model.classes))
    needed = max(top_k, contact_sheet.TOP_K if settings.contact_sheet else 0)
    chunks = _with_progress(read_inputs(model, extractor, inputs, settings), "Predicting")
    rows = chain.from_iterable(watcher.watch(chunks, needed))
    write_predictions(settings.out, rows, top_k, columns, with_sets=bool(settings.coverage))
    watcher.finish()
    return 1 if watcher.counts["unreadable"] else 0


def _check_paths(settings: Predicting) -> None:
    if not settings.model.is_file():
        raise LiraError(
            f"There is no classifier file at {settings.model}. Name the .safetensors file first, "
            "and then the images."
        )
    require_existing(settings.inputs)
    inputs = [*settings.inputs, settings.model, settings.config_file]
    check_predictions_path(settings.out, inputs)
    if settings.contact_sheet:
        contact_sheet.check_sheet_path(settings.contact_sheet, inputs)
    if settings.sort_into and any(map(is_bank, settings.inputs)):
        raise LiraError("--sort-into needs image files, and a bank has none. Give the images.")


def _load(settings: Predicting, device: torch.device) -> Model:
    model = load_model(settings.model, adapter_device(device), settings.import_ or ())
    # No target makes an untested classifier accept.
    if settings.target_accuracy and model.acceptance.accepts_any:
        model.acceptance = Acceptance.estimate(settings.target_accuracy)
    if changes := settings.model_dump(include={"value_range", "bands"}, exclude_none=True):
        pixels = replace(model.origin.pixels, pillow_only=False, **changes)
        model.origin = replace(model.origin, pixels=pixels)
    return model.with_sets(settings.coverage) if settings.coverage else model


def _with_progress(chunks: Iterator[Chunk], title: str) -> Iterator[Chunk]:
    """Only a long run gets a bar. With tqdm's own delay, any message would draw it early."""
    start, done = time.monotonic(), 0
    for first in chunks:
        if done and time.monotonic() - start > _QUIET_SECONDS:
            break
        yield first
        done += len(first.items)
    else:
        return
    with (
        tqdm(desc=title, initial=done, unit=" images", smoothing=0) as bar,
        logging_redirect_tqdm([logging.getLogger("lira_pl")]),
    ):
        for chunk in chain([first], chunks):
            yield chunk
            bar.update(len(chunk.items))


class _Watcher:
    """Gathers what the summary, the contact sheet and the sorting need, as the rows stream past."""

    def __init__(self, settings: Predicting, model: Model):
        self.settings, self.model = settings, model
        self.counts: Counter[str] = Counter()
        self.tallies = Tallies(settings.by)
        self.sheet = contact_sheet.ContactSheet(len(model.classes), model.origin.pixels)
        self.sample = BatchSample()
        self.outcomes: dict[str, list[tuple[object, object, bool]]] = defaultdict(list)  # By split.
        self.to_sort: list[tuple[str, object, str]] = []

    def watch(self, chunks: Iterable[Chunk], top_k: int) -> Iterator[list[Prediction]]:
        for chunk in chunks:
            batch = list(chunk.predictions(top_k))
            self.sample.add(chunk.features)
            self._note(batch)
            self._score(chunk.items, batch)
            yield batch
        if not self.counts:
            raise LiraError(f"There are no images in {listed(self.settings.inputs)}.")

    def _note(self, batch: list[Prediction]) -> None:
        self.counts.update([one.decision for one in batch])
        self.tallies.add(batch)
        for one in [one for one in batch if one.reason]:
            tqdm.write(printable(f"unreadable: {one.path}: {one.reason}"), sys.stderr)
        for one in batch if self.settings.contact_sheet else ():
            self.sheet.add(one)
        if self.settings.sort_into:
            self.to_sort += [(one.path, one.predicted, one.decision) for one in batch]

    def _score(self, items: Items, batch: list[Prediction]) -> None:
        labels = [as_class(name, self.model.classes) for name in items.class_names]
        for row in np.flatnonzero(items.labels != NO_LABEL):
            if not (one := batch[row]).reason:
                outcome = labels[items.labels[row]], one.predicted, one.decision == "accept"
                self.outcomes["" if items.split is None else items.split[row]].append(outcome)

    def _scored(self) -> list[tuple[object, object, bool]]:
        """Of several splits only one counts, since the model may have seen the training rows."""
        splits = [split for split in ("test", "val", "train") if split in self.outcomes]
        if len(splits) > 1:
            print(f"The labels have splits, so only the {splits[0]} rows are scored.")
        return [outcome for split in ("", *splits[:1]) for outcome in self.outcomes[split]]

    def finish(self) -> None:
        settings, model = self.settings, self.model
        tally = ", ".join(f"{count} {decision}" for decision, count in sorted(self.counts.items()))
        check = check_batch(model, self.sample)
        promise = promise_for(model, check, labelling_advice(settings))
        print(f"Wrote {printable(settings.out)}: {tally}.\n{promise}")
        if model.set_rule:
            print(model.set_rule.promise(check.reasons))
        print(self.tallies)
        is_of_files = not any(map(is_bank, settings.inputs))
        are_many_unsure = self.counts["unsure"] > _MANY_UNSURE * self.counts.total()
        if is_of_files and are_many_unsure and check.familiar:  # An alarm has said what to do.
            print("Many images are unsure. `lira label` asks for the labels that would help most.")
        if self.outcomes:
            scores = Scorecard.of(model.classes, self._scored())
            print(f"Against the manifest's labels, {scores}\n{scores.details()}")
        if settings.contact_sheet:
            self.sheet.write(settings.contact_sheet, promise, settings.out, not check.familiar)
            print(f"Wrote {printable(settings.contact_sheet)}")
        if settings.sort_into:
            placed = sort_into(settings.sort_into, model.classes, self.to_sort, settings.copies)
            sizes = listed(f"{name} ({count})" for name, count in placed.most_common())
            print(f"Sorted into {printable(settings.sort_into)}: {sizes or 'nothing'}")
