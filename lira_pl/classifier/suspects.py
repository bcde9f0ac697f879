"""The table of support images whose labels look wrong, which lies beside the classifier."""

from collections.abc import Sequence
from pathlib import Path

from lira_pl.classifier.scorecard import Suspect
from lira_pl.storage.atomic import write_bytes
from lira_pl.storage.outputs import Inputs, check_output_file
from lira_pl.storage.spreadsheets import csv_text, is_formula

_COLUMNS = ("path", "label", "looks_like", "confidence")


def suspects_path(model: Path) -> Path:
    return model.with_name(f"{model.stem}-suspects.csv")


def check_suspects_path(path: Path, inputs: Inputs = ()) -> None:
    check_output_file(path, is_ours=_holds_suspects, inputs=inputs)


def write_suspects(path: Path, suspects: Sequence[Suspect]) -> None:
    """With none, an earlier classifier's table goes, since it would pass for this one's."""
    if suspects:
        rows = [(f"./{item}" if is_formula(item) else item, *rest) for item, *rest in suspects]
        write_bytes(path, csv_text([_COLUMNS, *rows]).encode(errors="surrogateescape"))
    else:
        path.unlink(missing_ok=True)


def _holds_suspects(path: Path) -> bool:
    header = csv_text([_COLUMNS]).encode()
    with path.open("rb") as file:
        return file.read(len(header)) == header
