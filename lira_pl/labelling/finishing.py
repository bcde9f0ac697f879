"""What a labelling leaves behind."""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lira_pl.classifier.model import Prediction
from lira_pl.classifier.model_file import save_model
from lira_pl.classifier.outputs import write_predictions
from lira_pl.errors import LiraError, listed, printable
from lira_pl.labelling.counts import LIKELIEST, as_table, count_classes
from lira_pl.labelling.display import ShownAsText
from lira_pl.labelling.periods import SLIGHT_CHANGE
from lira_pl.labelling.pile import absolute
from lira_pl.labelling.snapshot import Snapshot
from lira_pl.labelling.status import Status
from lira_pl.labelling.work_folder import WorkFolder
from lira_pl.storage import sorting
from lira_pl.storage.atomic import unused_name, write_text
from lira_pl.storage.hashing import file_digest
from lira_pl.storage.outputs import record_digest, recorded_digest
from lira_pl.storage.spreadsheets import write_csv

log = logging.getLogger(__name__)

PREDICTIONS, LABELS, MODEL = "predictions.csv", "labels.csv", "model.safetensors"
COUNTS, SUMMARY = "counts.csv", "summary.txt"
FILES = (PREDICTIONS, LABELS, COUNTS, MODEL, SUMMARY)
_DOUBTFUL = (sorting.UNSURE, sorting.UNKNOWN)


@dataclass(frozen=True)
class Written(ShownAsText):
    status: Status  # Of the pile that the files describe.
    files: list[Path]
    sorted_into: Path | None
    sorted: Counter[str]  # The images in each of its folders.
    revision: int  # Of the record that they describe. Answers may have come since.

    def __str__(self) -> str:
        wrote = f"Wrote {listed(self.files)}."
        unsure_first = sorted(self.sorted.most_common(), key=lambda one: one[0] not in _DOUBTFUL)
        sizes = listed(f"{name} ({images})" for name, images in unsure_first)
        return wrote + (f"\nSorted into {printable(self.sorted_into)}: {sizes}" if sizes else "")


def finish(work: WorkFolder, sort_into: Path | None, copy: bool) -> Written:
    work.journal.require_open()
    snapshot, results = work.sort(LIKELIEST)
    record, out = work.record, work.path
    with work.journal.kept_open():
        with work.unchanging():
            answered = set(record.replies)
        absent = len(answered - set(work.pile.digests))
        if absent - record.absent > SLIGHT_CHANGE * len(answered):
            _keep_earlier(out, absent)
        digests = _write_tables(snapshot, results, out, record.tables)
        _write_counts(snapshot, results, work.by, out)
        work.commit({"event": "tables", "digests": digests, "absent": absent})
        if work.sorted_folder:
            work.moves.settle(work.sorted_folder)
        _save_classifier(work, snapshot)  # First, since the sorting may fail.
        written = _sort(snapshot, results, out, sort_into, copy)
        if sort_into:  # Relative, so that a copy of the project sorts into its own folder.
            place = path_from(out, absolute(sort_into))
            work.commit({"event": "sorting", "folder": place, "copy": bool(copy)})
    work.moves.look_in(work.sorted_folder)
    return written


def _keep_earlier(out: Path, absent: int) -> None:
    """The results of a pile that has shrunk hold less than those that they would replace."""
    files = filter(Path.exists, (out / name for name in FILES))
    if kept := [one.rename(unused_name(one, "earlier")) for one in files]:
        log.warning(
            "%d answered images have left the pile, so the earlier results are kept as %s.",
            *(absent, listed(kept)),
        )


def _write_tables(
    snapshot: Snapshot, results: Sequence[Prediction], out: Path, earlier: Mapping[str, str]
) -> dict[str, str]:
    """Return their digests for the journal, whose `earlier` ones stand in for the ledger's.

    The ledger is a hidden file, so a copy of the folder may lack it. The release had none.
    """
    tables = [out / PREDICTIONS, out / LABELS]
    for table in tables:
        if table.name in earlier and not recorded_digest(table):
            record_digest(table, earlier[table.name])
    write_predictions(out / PREDICTIONS, results, columns=list(snapshot.pile.table.columns))
    _write_labels(out / LABELS, snapshot)
    write_text(out / SUMMARY, f"{snapshot.status}\n")
    return {table.name: file_digest(table) for table in tables}


def _write_counts(
    snapshot: Snapshot, results: Sequence[Prediction], by: str | None, out: Path
) -> None:
    parts = count_classes(snapshot, by, results) if by else []
    table = as_table([*count_classes(snapshot, None, results), *parts])
    write_csv(out / COUNTS, table, keep_edits=True)


def _save_classifier(work: WorkFolder, snapshot: Snapshot) -> None:
    model = snapshot.classifier
    if work.start:
        model = replace(model, classes=work.start.labels_of(model.classes))
    save_model(model, work.path / MODEL, snapshot.pile.reader.cache)


def _sort(
    snapshot: Snapshot, results: Sequence[Prediction], out: Path, sort_into: Path | None, copy: bool
) -> Written:
    placed: Counter[str] = Counter()
    if sort_into and not all(isinstance(one.source, Path) for one in snapshot.pile.table.pictures):
        raise LiraError(
            "The results are written, but not sorted, because the images are in memory. Give the "
            "pile as paths."
        )
    if sort_into:
        to_sort = ((snapshot.pile.place(row.path), row.predicted, row.decision) for row in results)
        try:
            placed = sorting.sort_into(sort_into, snapshot.evidence.classes, to_sort, copy)
        except FileNotFoundError as error:
            raise LiraError(
                f"The results are written, but not sorted, because {printable(error.filename)} has "
                "been moved or deleted since the pile was read. Put it back, or start again with "
                "the same work folder, which keeps your answers."
            ) from error
    files = [out / name for name in FILES]
    return Written(snapshot.status, files, sort_into, placed, snapshot.evidence.revision)


def path_from(folder: Path, image: str) -> str:
    """Relative, as a manifest's paths are, so that the two folders can be moved together."""
    place = Path(image).parent.resolve() / Path(image).name
    if place.anchor != folder.resolve().anchor:  # No path leads to another Windows drive.
        return str(place)
    relative = Path(os.path.relpath(place, folder.resolve())).as_posix()
    return relative if relative.startswith("../") else f"./{relative}"


def _write_labels(path: Path, snapshot: Snapshot) -> None:
    """A manifest for `lira adapt`, which would take "none of these" for a class."""
    classes, pictures = snapshot.evidence.classes, snapshot.pile.pictures
    rows: list[list[object]] = [
        [path_from(path.parent, snapshot.pile.place(picture.name)), classes[label]]
        for picture, label in zip(pictures, snapshot.labels.tolist(), strict=True)
        if 0 <= label < len(classes)
    ]
    write_csv(
        path, [["path", "label"], *sorted(rows, key=str)], encoding="utf-8-sig", keep_edits=True
    )
