"""The labelling loop without a browser: a CSV file with a column to fill in."""

import re
from pathlib import Path
from typing import NamedTuple

from lira_pl.errors import LiraError, listed, printable
from lira_pl.images.picture import Picture
from lira_pl.labelling.finishing import path_from
from lira_pl.labelling.journal import changes
from lira_pl.labelling.journal.record import Answer, WorkRecord
from lira_pl.labelling.labeller import Labeller
from lira_pl.labelling.opening import SHEET
from lira_pl.labelling.work_folder import WorkFolder
from lira_pl.sources.manifest_tables import read_table
from lira_pl.storage.hashing import fingerprint
from lira_pl.storage.spreadsheets import write_csv

COLUMNS = ("path", "guess", "confidence", "label", "note", "id")
AGREED = "ok"  # As a label, this stands for the guess, unless a class has the name.

_READ = set(COLUMNS) - {"note"}  # An answer in any other column is a slip.
_ID_DIGITS = 16  # Of the digest. The "id" before them keeps a spreadsheet from seeing a number.
_SEAL_DIGITS = 4
_ASKED_AGAIN, _MOVED = "You said", "You moved it"  # How these notes begin.
_SKIPPED = 'You skipped it. Name its class, with --classes if it is new, or write "none of these"'
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,2})?", re.IGNORECASE)
_DATE_OR_AMOUNT = re.compile(r"[\W\d]*\d[\W\d]*")

_Given = int | str  # The record's number for an answer, or a new class's name.


class _Id(NamedTuple):
    """A row's image, and seals that show whether its guess and path have been changed."""

    image: str = ""
    guess: str = ""
    path: str = ""

    @classmethod
    def of(cls, cell: str) -> "_Id":
        return cls(*cell.split("-", 2))


def write_sheet(labeller: Labeller, count: int) -> Path | None:
    """Write the next round, if there is anything to ask."""
    work = labeller.work
    snapshot, record = work.snapshot(), work.record
    status, pile = snapshot.status, snapshot.pile
    names = [*snapshot.evidence.classes, Answer.NONE_OF_THESE.word]
    asked: dict[int, tuple[str, object, str]] = {}  # The guess, its confidence and the note.
    for row in [] if status.done else work.offer(snapshot, count):
        guess, confidence = names[snapshot.guesses[row]], round(float(snapshot.confidence[row]), 2)
        asked[row] = guess, confidence if snapshot.estimate else "", ""
        if row in snapshot.doubted:  # Agreeing stands by the person's answer, as on the page.
            said = names[snapshot.labels[row]]
            question = "Is that right?" if guess == said else f"Or is it {guess}?"
            asked[row] = said, "", f"{_ASKED_AGAIN} {said}. {question}"
        if not snapshot.has_guesses:
            asked[row] = "", "", ""
        if snapshot.evidence.audit:  # A guess would sway the answer.
            asked[row] = "", "", "Drawn at random for the audit"
    if status.blocked_by_skips:
        asked |= dict.fromkeys(snapshot.skipped.nonzero()[:, 0].tolist(), ("", "", _SKIPPED))
    for picture, to in work.moves.offered().items():
        name = to if isinstance(to, str) else record.classes.get(to) or Answer(to).word
        asked[pile.firsts[picture.digest]] = name, "", f"{_MOVED} to this class's folder"
    if not asked:
        return None
    lines: list[list[object]] = [[*COLUMNS]]
    for row, (guess, sureness, note) in asked.items():
        path = path_from(work.path, pile.place(pile.pictures[row].name))
        row_id = _Id(_id(pile.digests[row]), _seal(guess), _seal(path))
        lines.append([path, guess, sureness, "", note, "-".join(row_id)])
    write_csv(work.path / SHEET, lines, encoding="utf-8-sig")
    return work.path / SHEET


def words(labeller: Labeller) -> str:
    """What the label column takes. A class that has one of these names comes first."""
    meanings = {AGREED: f'"{AGREED}" for the guess'} | {word: f'"{word}"' for word in changes.WORDS}
    taken = {name.casefold() for name in labeller.classes}
    if not labeller.status().has_guesses:
        del meanings[AGREED]
    first = "a class" if labeller.work.record.has_names else "a class or a new class's name"
    return " or ".join([first, *(text for word, text in meanings.items() if word not in taken)])


def take_sheet(labeller: Labeller) -> int | None:
    """Save the new answers in the work folder's sheet, if it has one, and remove it. Count them."""
    work = labeller.work
    if not (file := work.path / SHEET).exists():
        return None
    answers, notes = _read_sheet(work, file)
    # To give an answer twice stands by it, which a sheet that is merely read twice must not do.
    new = [
        picture
        for picture, answer in answers.items()
        if notes[picture].startswith((_ASKED_AGAIN, _MOVED))
        or answer != work.record.answer(picture.digest)
        or work.record.is_unchecked(picture.digest)
    ]
    for was_moved in (False, True):  # The person picked those that they moved.
        some = [one for one in new if notes[one].startswith(_MOVED) == was_moved]
        given = {one.name: _name(work.record, answers[one]) for one in some}
        labeller.label(given, unprompted=was_moved)
    file.unlink()
    return len(new)


def _name(record: WorkRecord, answer: _Given) -> str | Answer:
    return answer if isinstance(answer, str) else record.name(answer)


def _read_sheet(work: WorkFolder, file: Path) -> tuple[dict[Picture, _Given], dict[Picture, str]]:
    """Each image's answer and note."""
    encoding = work.pile.reader.encoding
    table = read_table(file, lambda cells: sum(one.lower() in COLUMNS for one in cells), encoding)
    header = [name.lower() for name in table.header]
    if header.count("label") != 1 or not {"path", "id"} & set(header):
        raise LiraError(f"{file} must keep its header: {', '.join(COLUMNS)}. Put it back.")
    lines = [dict.fromkeys(COLUMNS, "") | dict(zip(header, one, strict=True)) for one in table.rows]
    names = (cells[column] for cells in lines for column in ("guess", "label"))
    is_verbatim = any(
        _respelled(name) != name.replace(",", ".") for name in names if _NUMBER.fullmatch(name)
    )
    by_id = {_id(picture.digest): picture for picture in work.pile.pictures}
    answers, notes, faults = dict[Picture, _Given](), dict[Picture, str](), []
    for at, (cells, line) in enumerate(zip(lines, table.rows, strict=True)):
        others = [cell for name, cell in zip(header, line, strict=True) if name not in _READ]
        try:
            if (answer := _answer(work.record, cells, others, is_verbatim)) is None:
                continue
            picture = _image(work, cells, by_id)
            if answers.setdefault(picture, answer) != answer:
                raise LiraError(f"{cells['path']} has another label above. Keep one.")
            is_its_own = picture is by_id.get(_Id.of(cells["id"]).image, picture)
            notes[picture] = cells["note"] if is_its_own else ""
        except LiraError as error:
            faults.append(table.fault(at, str(error)))
    if faults:
        raise LiraError("\n".join(map(printable, faults)))
    return answers, notes


def _image(work: WorkFolder, cells: dict[str, str], by_id: dict[str, Picture]) -> Picture:
    """A path that the person has typed decides. Otherwise the id does, which survives a move."""
    path, row_id = cells["path"], _Id.of(cells["id"])
    named = work.pile.picture(work.path.resolve() / path)
    written = by_id.get(row_id.image)
    images = {one.digest for one in (named, written) if one}
    if len(images) > 1 and not row_id.path:  # A sheet of version 1 has no seal to settle it.
        raise LiraError(f"{path} is not the image of this row's id. Clear one of the two.")
    # A spreadsheet saves a letter that its encoding lacks as "?".
    is_typed = (
        path and row_id.path not in ("", _seal(path)) and (named is not None or "?" not in path)
    )
    if (picture := named if is_typed or written is None else written) is None:
        raise LiraError(f"{path} is not in the pile. Correct it, or remove the row.")
    return picture


def _answer(
    record: WorkRecord, cells: dict[str, str], others: list[str], is_verbatim: bool
) -> _Given | None:
    classes, label, guess = record.classes, cells["label"], cells["guess"]
    seal = _Id.of(cells["id"]).guess
    written = _guess_as_written(record, guess, seal)
    if guess and label.lower() == AGREED and changes.find(classes, label) is None:
        return _class(record, record.now_called(written or guess), is_verbatim or bool(written))
    if label or (guess and seal and not written):  # A class that is typed over the guess counts.
        return _class(record, label or guess, is_verbatim)
    for cell in filter(None, others):
        if cell.lower() == AGREED or changes.find(classes, cell) is not None:
            raise LiraError(f"{cell!r} is not in the label column. Move it there.")
    return None


def _class(record: WorkRecord, cell: str, is_verbatim: bool) -> _Given:
    """If the classes were listed, any other name is refused, since it is most often a slip.

    Unless the sheet has kept its spellings, 1.1 may have been typed as 1.10. [1.10] is safe.
    """
    classes = record.classes
    if _NUMBER.fullmatch(cell) and not is_verbatim:
        alike = [name for name in classes.values() if _respelled(name) == _respelled(cell)]
        if len(alike) > 1:
            raise LiraError(
                f"{cell} could be any of {listed(alike)}, since a spreadsheet respells numbers. "
                f"Write the class in brackets, as in [{alike[0]}]."
            )
        cell = alike[0] if alike else cell
    for name in filter(None, (cell, cell.removeprefix("[").removesuffix("]").strip())):
        if (number := changes.find(classes, name)) is not None:
            return number
    if not record.has_names:
        if cell.lower() == AGREED:
            raise LiraError("This row has no guess to agree with. Write its class's name.")
        return cell
    problem = changes.no_such_class(cell, classes.values())
    raise LiraError(f"{problem} Correct it, or add it with --classes.")


def _guess_as_written(record: WorkRecord, guess: str, seal: str) -> str | None:
    """None if it was typed over. A spreadsheet may respell it, as true to TRUE or 1-2 to 2-Jan."""
    if not guess or _seal(guess) == seal:
        return guess
    for name in (name for name in (*record.past_names, *changes.WORDS) if _seal(name) == seal):
        is_no_class = changes.find(record.classes, guess) is None
        if _respelled(name) == _respelled(guess) or (
            is_no_class and _DATE_OR_AMOUNT.fullmatch(name)
        ):
            return name
    return None


def _respelled(name: str) -> str:
    """As a spreadsheet may save it."""
    return f"{float(name.replace(',', '.')):.15g}" if _NUMBER.fullmatch(name) else name.casefold()


def _seal(guess: object) -> str:
    return fingerprint(guess)[:_SEAL_DIGITS]


def _id(digest: str) -> str:
    return f"id{digest[:_ID_DIGITS]}"
