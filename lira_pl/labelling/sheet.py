"""The labelling loop without a browser: a CSV file with a column to fill in."""

from pathlib import Path

from lira_pl.errors import LiraError, printable
from lira_pl.labelling.finishing import path_from, write_table
from lira_pl.labelling.journal import changes
from lira_pl.labelling.journal.record import Record
from lira_pl.labelling.labeller import SHEET, Labeller
from lira_pl.labelling.pile import absolute
from lira_pl.sources.manifest_tables import read_table
from lira_pl.storage.hashing import fingerprint

COLUMNS = ("path", "guess", "confidence", "label", "note", "id")
AGREED = "ok"  # As a label, this stands for the guess, unless a class has the name.

_READ = set(COLUMNS) - {"note"}  # An answer in any other column is a slip.
_ID_DIGITS = 16  # Of the digest. The "id" before them keeps a spreadsheet from seeing a number.
_SEAL_DIGITS = 4
_ASKED_AGAIN = "You said"  # How the note of a doubted answer begins.


def write_sheet(labeller: Labeller, count: int) -> Path:
    paths, snapshot = labeller.suggest(count), labeller.snapshot()
    names = [*snapshot.evidence.classes, "none of these"]
    lines: list[list[object]] = [[*COLUMNS]]
    for row in map(labeller.pile.row, paths):
        guess = [names[snapshot.guesses[row]], round(float(snapshot.confidence[row]), 2)]
        note = ""
        if row in snapshot.doubted:  # Agreeing stands by the person's answer, as on the page.
            said = names[snapshot.labels[row]]
            guess, note = [said, ""], f"{_ASKED_AGAIN} {said}. Or is it {guess[0]}?"
        if snapshot.evidence.audit:  # A guess would sway the answer.
            guess, note = ["", ""], "Drawn at random for the audit"
        path = path_from(labeller.out, labeller.pile.place(labeller.pile.pictures[row].name))
        lines.append(
            [path, *guess, "", note, f"{_id(labeller.pile.digests[row])}-{_seal(guess[0])}"]
        )
    write_table(labeller.out / SHEET, lines)
    return labeller.out / SHEET


def words(labeller: Labeller) -> str:
    """What the label column takes. A class that has one of these names comes first."""
    meanings = {AGREED: f'"{AGREED}" for the guess'} | {word: f'"{word}"' for word in changes.WORDS}
    taken = {name.casefold() for name in labeller.classes}
    return " or ".join(["a class", *(text for word, text in meanings.items() if word not in taken)])


def take_sheet(labeller: Labeller) -> int | None:
    """Save the new answers in the work folder's sheet, if it has one, and remove it. Count them."""
    if not (file := labeller.out / SHEET).exists():
        return None
    answers, asked_again = _read_sheet(labeller, file)
    # To give an answer twice stands by it, which a sheet that is merely read twice must not do.
    new = {
        labeller.path(row): labeller.record.name(answer)
        for row, answer in answers.items()
        if row in asked_again or answer != labeller.record.answer(labeller.pile.digests[row])
    }
    labeller.label(new)
    file.unlink()
    return len(new)


def _read_sheet(labeller: Labeller, file: Path) -> tuple[dict[int, int], set[int]]:
    """The answers by the pile's rows, and the rows whose earlier answer the sheet had doubted."""
    table = read_table(file, lambda cells: sum(cell.lower() in COLUMNS for cell in cells))
    header = [name.lower() for name in table.header]
    if header.count("label") != 1 or not {"path", "id"} & set(header):
        raise LiraError(f"{file} must keep its header: {', '.join(COLUMNS)}. Put it back.")
    by_id = {_id(image): row for row, image in enumerate(labeller.pile.digests)}
    answers, asked_again, faults = dict[int, int](), set[int](), []
    for at, line in enumerate(table.rows):
        cells = dict.fromkeys(COLUMNS, "") | dict(zip(header, line, strict=True))
        others = [cell for name, cell in zip(header, line, strict=True) if name not in _READ]
        try:
            answer = _answer(labeller.record, cells, others)
        except LiraError as error:
            faults.append(table.fault(at, str(error)))
            continue
        if answer is None:
            continue
        # By its id, an image is found even if it has been moved since the sheet was written.
        by_path = labeller.pile.rows.get(absolute(labeller.out.resolve() / cells["path"]))
        if (row := by_id.get(cells["id"].partition("-")[0], by_path)) is None:
            faults.append(table.fault(at, f"{cells['path']} is not in the pile. Remove the row."))
        elif answers.setdefault(row, answer) != answer:
            faults.append(table.fault(at, f"{cells['path']} has another label above. Keep one."))
        elif cells["note"].startswith(_ASKED_AGAIN):
            asked_again.add(row)
    if faults:
        raise LiraError("\n".join(map(printable, faults)))
    return answers, asked_again


def _answer(record: Record, cells: dict[str, str], others: list[str]) -> int | None:
    """A name that is no class is refused, since it is more often a slip than a new class."""
    classes, label, guess = record.classes, cells["label"], cells["guess"]
    if label.lower() == AGREED and changes.find(classes, label) is None:
        label = guess or label
    elif not label and guess and _was_typed_over(record, guess, cells["id"]):
        label = guess
    if not label:
        for cell in filter(None, others):
            if cell.lower() == AGREED or changes.find(classes, cell) is not None:
                raise LiraError(f"{cell!r} is not in the label column. Move it there.")
        return None
    if (number := changes.find(classes, label)) is None:
        problem = changes.no_such_class(label, classes.values())
        raise LiraError(f"{problem} Correct it, or add it with --classes.")
    return number


def _was_typed_over(record: Record, guess: str, row_id: str) -> bool:
    """A spreadsheet may respell a guess by itself, as "true" to "TRUE"."""
    number = changes.find(record.classes, guess)
    spelled = guess if number is None else record.classes.get(number, guess)
    return row_id.partition("-")[2] not in ("", _seal(guess), _seal(spelled))


def _seal(guess: object) -> str:
    return fingerprint(guess)[:_SEAL_DIGITS]


def _id(digest: str) -> str:
    return f"id{digest[:_ID_DIGITS]}"
