"""What a person has edited, what another program has open, and what a killed run has left."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from lira_pl.classifier.model import Prediction
from lira_pl.classifier.outputs import check_predictions_path, write_predictions
from lira_pl.errors import LiraError
from lira_pl.storage.atomic import replacing
from lira_pl.storage.cache_limit import trim
from lira_pl.storage.outputs import claim_output_folder, is_output
from tests.helpers import REPOSITORY

TABLE = Path("predictions.csv")


def predict(label, path=TABLE):
    check_predictions_path(path)
    write_predictions(path, [Prediction("a.png", label, 0.9, None, "accept")])


def visible():
    return {path.name: path.read_bytes() for path in Path().glob("[!.]*")}


@pytest.mark.parametrize("path", [TABLE, Path("lines.jsonl")])
def test_only_a_table_that_was_edited_is_kept_aside(path, caplog):
    predict("cat", path)
    predict("dog", path)
    assert list(visible()) == [path.name]
    path.write_bytes(edited := path.read_bytes().replace(b"dog", b"fox"))
    predict("dog", path)
    predict("cat", path)
    assert list(visible().values()).count(edited) == 1
    assert len(visible()) == 2
    assert f"{path.stem}-edited-1{path.suffix}" in caplog.text
    assert not is_output(path)  # It may be given to `adapt`, once it is corrected.


def test_a_table_that_excel_has_saved_is_kept_aside():
    predict("cat")
    saved = TABLE.read_text().replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig")
    TABLE.write_bytes(saved)
    predict("cat")
    assert visible()["predictions-edited-1.csv"] == saved


@pytest.mark.parametrize(("label", "files"), [("cat", 1), ("dog", 2)])
def test_a_table_that_no_ledger_describes_is_kept_if_it_would_change(label, files):
    predict("cat")
    Path(".lira-pl").unlink()
    predict(label)
    assert len(visible()) == files


def test_a_table_that_is_open_in_excel_is_refused_before_the_work(monkeypatch):
    predict("cat")
    opening = Path.open

    def as_on_windows(path, mode="r", *arguments, **keywords):
        if path.name == TABLE.name and "+" in mode:
            raise PermissionError(13, "Permission denied")
        return opening(path, mode, *arguments, **keywords)

    monkeypatch.setattr(Path, "open", as_on_windows)
    with pytest.raises(LiraError, match="open in another program"):
        check_predictions_path(TABLE)
    with pytest.raises(LiraError, match="open in another program"):
        claim_output_folder(Path(), [TABLE.name], is_ours=Path.is_file)


def test_a_table_that_is_opened_during_the_work_costs_no_result(monkeypatch):
    def as_on_windows(*_):
        raise PermissionError(13, "Access is denied")

    predict("cat")
    monkeypatch.setattr(Path, "replace", as_on_windows)
    with pytest.raises(LiraError, match=r"predictions-new-1\.csv\. Close"):
        predict("dog")
    assert b"cat" in visible()[TABLE.name]
    assert b"dog" in visible()["predictions-new-1.csv"]


@pytest.mark.skipif(os.name != "posix", reason="Elsewhere a draft goes once it is an hour old.")
def test_the_drafts_of_a_killed_run_go_and_those_of_a_live_one_stay():
    claim_output_folder(Path("out"), ["cat"])
    code = """
import os, signal, sys
from contextlib import ExitStack
from pathlib import Path
from lira_pl.storage.atomic import replacing
with ExitStack() as stack:
    for name in sys.argv[1:]:
        stack.enter_context(replacing(Path(name))).write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)
"""
    names = [TABLE, "out/cat/a.png", f"cache/images/{'0' * 16}/a.npz"]
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY)}
    subprocess.run([sys.executable, "-c", code, *names], env=environment, check=False)
    assert len(list(Path().rglob("*.part"))) == 3
    with replacing(Path("other.csv")) as live:
        live.touch()
        check_predictions_path(TABLE)
        claim_output_folder(Path("out"), ["cat"])
        trim(Path("cache"), limit=10**9, in_use_since=0)
        assert [path.name for path in Path().rglob("*.part")] == [live.name]
