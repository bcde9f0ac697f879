"""A work folder that is opened again: by a later release, with other classes, on another pile."""

import json
import shutil
from pathlib import Path

import pytest

from lira_pl import Labeller, LiraError
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.labelling.sheet import take_sheet
from tests.helpers import COLOURS, REPOSITORY
from tests.labelling.test_labeller import JOURNAL, TOO_LONG, answer, labelled


def results():
    return {file.name: file.read_bytes() for file in Path("work").glob("[!.]*.*")}


def test_a_folder_of_version_1_opens_whole(vit):
    shutil.copytree(REPOSITORY / "tests/stored/v1/labelling", ".", dirs_exist_ok=True)
    JOURNAL.write_text(JOURNAL.read_text().replace('"/tmp/vit"', json.dumps(str(vit))))
    before = results()
    labeller = Labeller("pile", list(COLOURS), out="work")
    status = labeller.status()
    assert labeller.classes == ["blue", "green", "rust"]
    assert (status.labels, status.target, len(labeller.work.record.trials)) == (19, 0.9, 20)
    assert (status.certificate.checked, status.certificate.errors) == (6, 1)
    assert labelled(labeller)[Path("pile/04.png")] is None
    assert not labeller.work.record.period.history  # None of its estimates had been tested.
    assert labeller.suggest(3) == [Path(f"pile/{at}.png") for at in (11, 18, 17)]
    labeller.finish()
    assert results()["labels.csv"] == before["labels.csv"]
    assert not any("edited" in name for name in results())

    sheet = Path("work/to_label.csv")
    sheet.write_bytes(before[sheet.name].replace(b"11.png,,,", b"11.png,,,rust"))
    assert take_sheet(labeller) == 1
    header, *events = JOURNAL.read_bytes().splitlines()
    assert json.loads(header)["format_version"] == 2
    assert b"\n".join(events).startswith(before[JOURNAL.name].partition(b"\n")[2])
    labeller = Labeller("pile", out="work")
    assert labeller.undo() == [Path("pile/11.png")]
    assert labeller.status().certificate == status.certificate


@pytest.mark.parametrize("shared", [1, 45])
def test_a_second_pile_is_refused_whatever_it_shares(start, truth, paint, shared):
    asked = answer(labeller := start(), truth)
    labeller.finish()
    before = results()
    others = [paint(f"other/{at}.png", COLOURS["red"], 500 + at) for at in range(30)]
    with pytest.raises(LiraError, match=f"another pile, which shares {shared} of its 90"):
        start([*others, *list(dict.fromkeys([*asked, *truth]))[:shared]])
    assert results() == before


def test_a_pile_may_change_step_by_step(start, truth, paint):
    answer(start(), truth, 30)
    half, new = list(truth)[:45], [paint(f"new/{at}.png", 99, 500 + at) for at in range(45)]
    assert start(half).status().images == 45
    assert start(half + new).status().images == 90


def test_a_pile_that_has_shrunk_keeps_its_earlier_results(start, truth):
    asked = answer(labeller := start(), truth, 20)
    labeller.finish()
    before = results()
    for _ in range(2):
        start(asked[:3]).finish()
    after = results()
    assert after["labels-earlier-1.csv"] == before["labels.csv"]
    assert after["model-earlier-1.safetensors"] == before["model.safetensors"]
    assert "labels-earlier-2.csv" not in after
    assert start().status().labels == 20


@pytest.mark.parametrize("other", [{"pile": ["pile", "more"]}, {"template": "a painting of {}."}])
def test_going_back_restores_the_tested_answers(start, truth, paint, other):
    answer(labeller := start(template="a {}."), truth, 20)
    before = labeller.status()
    for at in range(40):
        paint(f"more/{at}.png", COLOURS["red"], 500 + at)
    assert start(**other).status().untested > before.untested
    assert start(template="a {}.").status() == before


def test_the_same_command_drops_no_class_and_brings_none_back(start):
    classes = ["blue", "misc", "red", "grey"]
    labeller = start(classes=classes)
    labeller.rename_class("misc", "pear")
    labeller.add_class("misc")
    labeller.delete_class("grey")
    assert start(classes=classes).classes == ["blue", "pear", "red", "misc"]


def test_what_was_undone_can_be_redone_until_something_else_is_done(start):
    labeller, image = start(), Path("pile/00.png")
    labeller.label({image: "lime"})
    labeller.merge_classes("lime", "red")
    labeller.delete_class("green")
    for _ in range(3):
        labeller.undo()
    labeller = start()
    assert labeller.redo() == [image]
    assert labelled(labeller) == {image: "lime"}
    labeller.redo()
    assert (labeller.classes, labelled(labeller)) == (list(COLOURS), {image: "red"})
    labeller.add_class("grey")
    with pytest.raises(LiraError, match="nothing to redo"):
        labeller.redo()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda one: one.add_class("RED."), "already a class 'red'"),
        (lambda one: one.rename_class("blue", "Red"), "already a class 'red'"),
        (lambda one: one.add_class("None of these"), "an image of no class"),
        (lambda one: one.delete_class("blue"), "Merge it"),
    ],
)
def test_a_class_is_not_doubled_or_deleted_with_its_answers(start, mistake, message):
    (labeller := start()).label({"pile/00.png": "blue"})
    with pytest.raises(LiraError, match=message):
        mistake(labeller)


def test_blank_lines_in_the_journal_are_no_damage(start, truth):
    answer(start(), truth)
    JOURNAL.write_bytes(JOURNAL.read_bytes().replace(b"\n", b"\r\n") + b"\r\n \n")
    answer(start(), truth)
    assert start().status().labels == 20


@pytest.mark.parametrize(
    "given", [{"classes": ["a", TOO_LONG]}, {"labels": {"pile/00.png": TOO_LONG}}]
)
def test_a_long_class_name_is_refused_before_the_encoding(start, monkeypatch, given):
    monkeypatch.delattr(FeatureExtractor, "images")
    with pytest.raises(LiraError, match="Shorten"):
        start(**given)


def test_the_folder_remembers_what_to_pass_over(start):
    assert start(exclude=["0*.png"]).status().images == start().status().images == 80


def test_a_move_is_turned_down_by_the_answer_that_the_image_already_has(start, truth):
    labeller = start()
    labeller.label({"pile/00.png": "blue", "pile/02.png": "red"})
    labeller.finish("sorted")
    Path("sorted/blue/00.png").rename("sorted/red/00.png")
    labeller = start()
    assert len(labeller.work.moves.offered()) == 1
    labeller.label({"pile/00.png": "blue"})
    assert not labeller.work.moves.offered()
    labeller.undo()
    assert len(labeller.work.moves.offered()) == 1
    labeller.redo()
    labeller.finish("sorted")
    assert list(Path("sorted").glob("*/00.png")) == [Path("sorted/blue/00.png")]


def test_a_folder_that_a_person_made_for_a_sorted_copy_does_not_join_the_pile(start):
    start().finish("pile/sorted")
    Path("pile/sorted/navy").mkdir()
    Path("pile/sorted/unsure/00.png").rename("pile/sorted/navy/00.png")
    labeller = start()
    assert (labeller.status().images, [*labeller.work.moves.offered().values()]) == (90, ["navy"])
    labeller.finish("pile/sorted")
    assert list(Path("pile/sorted").glob("*/00.png")) == [Path("pile/sorted/navy/00.png")]
