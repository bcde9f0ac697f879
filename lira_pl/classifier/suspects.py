"""The table of support images whose labels look wrong, which lies beside the classifier."""

from collections.abc import Sequence
from pathlib import Path

from lira_pl.classifier.scorecard import Suspect
from lira_pl.storage.outputs import Inputs, check_output_file
from lira_pl.storage.spreadsheets import is_formula, write_csv

_COLUMNS = ("path", "label", "looks_like", "confidence")


def suspects_path(model: Path) -> Path:
    return model.with_name(f"{model.stem}-suspects.csv")


def check_suspects_path(path: Path, inputs: Inputs = ()) -> None:
    check_output_file(path, is_ours=_holds_suspects, inputs=inputs)


def write_suspects(path: Path, suspects: Sequence[Suspect]) -> None:
    """An earlier classifier's table is replaced even by an empty one, or it would pass for new."""
    if suspects or path.exists():
        rows = [(f"./{item}" if is_formula(item) else item, *rest) for item, *rest in suspects]
        write_csv(path, [_COLUMNS, *rows], errors="surrogateescape", keep_edits=True)


def _holds_suspects(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(len(header := ",".join(_COLUMNS))) == header
