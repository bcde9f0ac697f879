"""What is ours in a folder that an earlier release wrote, in the terms of today's ledger.

Release 0.1 kept no list, so its results are known by their content. Release 0.2 kept three lists:
a marker with one name a line, a list of sorted files, and an index in tables/ and figures/.
"""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

_SORTED, _INDEX = ".lira-pl-sorted.json", ".lira-pl-index.json"
LISTS = (_SORTED, _INDEX)

_FILES = {  # A pattern that matches the start of each file.
    "results.csv": r"dataset,backbone,method,shots,seed,n_support,n_test,",
    "summary.csv": r"dataset,backbone,method,variant,tuning,config_hash,",
    "per_class.csv": r"dataset,backbone,method,shots,seed,.*config_hash.*,label,n_test,accuracy",
    "predictions.csv": r"dataset,backbone,method,shots,seed,item,label,predicted,confidence",
    "overlap.csv": r"dataset,backbone,features,overlap,published,",
    "run.yaml": r"(?s).*^record:\s+format_version: \d",
    "report.html": r"(?s)<!doctype html>.*?<title>lira-pl report</title>",
}
_BESIDE_THE_PAGE = ("tables.md", "tables.tex", "tables")  # Nothing in them says who wrote them.
_FOLDERS = {  # A pattern that matches the name of each entry.
    "episodes": r"[0-9a-f]{16}",
    "constants": r"[0-9a-f]{8}",
    "histograms": r"[0-9a-f]{16}\.json",
    "wandb": r".*",  # Runs are only ever added, so ours can stand beside the user's own.
}
_TABLE_NAME = (
    r"overall-.*|paired-tests-of-.*|intra-modal-overlap|.*-(accuracy|a?ece|nll|sel-9.|cost)"
)
_TABLE_START = r"Method,(K = \d|Accuracy \(%\),|Datasets,)|Against,Metric,|Dataset,Backb"
_LONGEST_START = 2**22  # Characters. In run.yaml, every method's settings come before the record.


def listed_files(folder: Path) -> dict[str, tuple[Any, ...]]:
    """Each file of ours, with its digest and its source if the release recorded them."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        if (folder / _SORTED).exists():
            entries = json.loads((folder / _SORTED).read_bytes())["entries"]
            return {name: (digest or "", source) for name, (source, digest) in entries.items()}
        if (folder / _INDEX).exists():
            return dict.fromkeys(json.loads((folder / _INDEX).read_bytes())["files"], ())
        if folder.name == "tables":
            tables = [one for one in folder.glob("*.csv") if re.fullmatch(_TABLE_NAME, one.stem)]
            return {table.name: () for table in tables if _starts_with(table, _TABLE_START)}
    return {}


def is_result(path: Path) -> bool:
    """Whether lira-pl wrote this entry of a results folder. An empty folder counts as ours."""
    if path.is_dir():
        entries = [entry.name for entry in path.iterdir() if not entry.name.startswith(".")]
        if path.name in _FOLDERS:
            return all(re.fullmatch(_FOLDERS[path.name], name) for name in entries)
        is_listed = any(path.glob(".lira-pl*"))
        if path.name in ("tables", "figures") and (is_listed or not entries):
            return True
    if path.name in _BESIDE_THE_PAGE:
        return is_result(path.with_name("report.html"))
    return path.name in _FILES and _starts_with(path, _FILES[path.name])


def _starts_with(path: Path, pattern: str) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return bool(re.match(pattern, file.read(_LONGEST_START), re.MULTILINE))
