"""What lira-pl writes in a results folder, and how to recognise it in a folder with no marker."""

import re
from pathlib import Path

INDEX = ".lira-pl-index.json"  # In tables/ and figures/, it lists the files that are ours.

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
NAMES = (*_FILES, *_BESIDE_THE_PAGE, *_FOLDERS, "figures")
_LONGEST_START = 2**22  # Bytes. In run.yaml, every method's settings come before the record.


def is_ours(path: Path) -> bool:
    """Whether lira-pl wrote this entry of a results folder. An empty folder counts as ours."""
    if path.is_dir():
        entries = [entry.name for entry in path.iterdir() if not entry.name.startswith(".")]
        if path.name in _FOLDERS:
            return all(re.fullmatch(_FOLDERS[path.name], name) for name in entries)
        if path.name in ("tables", "figures") and (not entries or (path / INDEX).exists()):
            return True
    if path.name in _BESIDE_THE_PAGE:
        return is_ours(path.with_name("report.html"))
    if path.name not in _FILES or not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return bool(re.match(_FILES[path.name], file.read(_LONGEST_START), re.MULTILINE))
