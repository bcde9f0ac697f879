"""The labelling loop without a browser: a CSV file with a column to fill in."""

from pathlib import Path

from lira_pl.errors import LiraError
from lira_pl.labelling import changes
from lira_pl.labelling.finishing import path_from, write_table
from lira_pl.labelling.labeller import SHEET, Labeller
from lira_pl.labelling.pile import absolute
from lira_pl.labelling.record import Answer
from lira_pl.sources.manifest_tables import Table, read_table
from lira_pl.storage.hashing import fingerprint

COLUMNS = ("path", "guess", "confidence", "label", "note", "id")
AGREED = "ok"  # As a label, this stands for the guess, unless a class has the name.

_ID_DIGITS = 16  # Of the digest. The "id" before them keeps a spreadsheet from seeing a number.
_SEAL_DIGITS = 4


def write_sheet(labeller: Labeller, count: int) -> Path:
    paths, snapshot = labeller.suggest(count), labeller.snapshot()
    names = [*snapshot.evidence.classes, "none of these"]
    lines: list[list[object]] = [[*COLUMNS]]
    for row in map(labeller.pile.row, paths):
        guess = [names[snapshot.guesses[row]], round(float(snapshot.confidence[row]), 2)]
        note = ""
        if row in snapshot.doubted:  # Agreeing stands by the person's answer, as on the page.
            said = names[snapshot.labels[row]]
            guess, note = [said, ""], f"You said {said}. Or is it {guess[0]}?"
        if snapshot.evidence.audit:  # A guess would sway the answer.
            guess, note = ["", ""], "Drawn at random for the audit"
        path = path_from(labeller.out, labeller.pile.place(labeller.pile.pictures[row].name))
        lines.append(
            [path, *guess, "", note, f"{_id(labeller.pile.digests[row])}-{_seal(guess[0])}"]
        )
    write_table(labeller.out / SHEET, lines)
    return labeller.out / SHEET


def take_sheet(labeller: Labeller) -> int:
    """Save the answers in the work folder's sheet, and remove it. Return their number."""
    if not (file := labeller.out / SHEET).exists():
        return 0
    table = read_table(file, lambda cells: sum(cell.lower() in COLUMNS for cell in cells))
    header = [name.lower() for name in table.header]
    if header.count("label") != 1 or not {"path", "id"} & set(header):
        raise LiraError(f"{file} must keep its header: {', '.join(COLUMNS)}. Put it back.")
    by_id = {_id(image): row for row, image in enumerate(labeller.pile.digests)}
    answers: dict[object, str | Answer] = {}
    for at, line in enumerate(table.rows):
        cells = dict.fromkeys(COLUMNS, "") | dict(zip(header, line, strict=True))
        image, _, seal = cells["id"].partition("-")
        was_corrected = seal and seal != _seal(cells["guess"])
        if was_corrected and changes.find(labeller.record.classes, cells["guess"]) is not None:
            cells["label"] = cells["label"] or cells["guess"]
        if not cells["label"]:
            continue
        # By its id, an image is found even if it has been moved since the sheet was written.
        row = by_id.get(
            image, labeller.pile.rows.get(absolute(labeller.out.resolve() / cells["path"]))
        )
        if row is None:
            raise table.fault(at, f"{cells['path']} is not in the pile. Remove the row.")
        answer = _answer(labeller, table, at, cells)
        if answers.setdefault(labeller.path(row), answer) != answer:
            raise table.fault(at, f"{cells['path']} has another label above. Keep one.")
    labeller.label(answers)
    file.unlink()
    return len(answers)


def _answer(labeller: Labeller, table: Table, at: int, cells: dict[str, str]) -> str | Answer:
    """A name that is no class is refused, since it is more often a slip than a new class."""
    classes, label = labeller.record.classes, cells["label"]
    if label.lower() == AGREED and changes.find(classes, label) is None:
        label = cells["guess"] or label
    if (number := changes.find(classes, label)) is None:
        problem = changes.no_such_class(label, classes.values())
        raise table.fault(at, f"{problem} Correct it, or add it with --classes.")
    return labeller.record.name(number)


def _seal(guess: object) -> str:
    """Shows whether a person has typed their answer over the guess."""
    return fingerprint(guess)[:_SEAL_DIGITS]


def _id(digest: str) -> str:
    return f"id{digest[:_ID_DIGITS]}"
