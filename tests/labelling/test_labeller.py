import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from lira_pl import FewShotClassifier, Labeller, LiraError
from tests.helpers import COLOURS, rows, run

JOURNAL = Path("work/journal.jsonl")
TOO_LONG = "many words " * 100


def answer(labeller, truth, count=10):
    paths = labeller.suggest(count)
    labeller.label({path: truth[path] for path in paths})
    return paths


def labelled(labeller):
    return {Path(r.path): r.predicted for r in labeller.results() if r.decision == "labelled"}


def test_the_loop_stops_at_a_sorted_pile_and_writes_what_other_commands_read(
    start, truth, lira, vit
):
    labeller = start(template="a {} patch.", target_accuracy=0.9)
    while not labeller.status().done:
        before = labeller.status()
        answer(labeller, truth)
    assert "not known yet, so no guess is accepted. Answer 10 more" in str(before)
    status, results = labeller.status(), labeller.results(top_k=2)
    assert status.labels == 50
    assert 0.9 <= status.low <= status.accuracy <= status.high <= 1
    assert [Path(row.path) for row in results] == list(truth)
    assert sum(row.predicted == truth[Path(row.path)] for row in results) >= 0.9 * len(truth)
    assert all(
        row.top[0] == (row.predicted, row.confidence) for row in results if row.decision == "accept"
    )

    written = labeller.finish("pile/sorted")
    assert sum(written.sorted.values()) == len(truth) == len(rows("work/predictions.csv"))
    assert start().status() == status  # The sorted folders are not read back into the pile.
    assert list(FewShotClassifier.load("work/model.safetensors").predict(list(truth)[:3])) == list(
        COLOURS
    )
    assert f"{status.labels} support images" in lira(
        f"adapt --data work/labels.csv --backbone {vit}"
    )


def test_answers_are_never_overruled_but_a_wrong_one_is_offered_once_more(start, truth):
    labeller, slip = start(), Path("pile/00.png")
    labeller.label({path: truth[path] for path in list(truth)[1:40]} | {slip: "red"})
    assert labelled(labeller)[slip] == "red"
    assert labeller.suggest(1) == [slip]
    labeller.label({slip: "red"})
    assert slip not in labeller.suggest(90)
    assert labelled(labeller)[slip] == "red"


def test_none_of_these_teaches_unknown_and_a_skipped_image_is_not_asked_again(start, truth, paint):
    strangers = [paint(f"pile/odd{at}.png", (250, 240, 10), 100 + at) for at in range(8)]
    labeller = start()
    assert set(labeller.suggest(10)) & set(strangers)
    labeller.label({path: truth[path] for path in list(truth)[:12]})
    labeller.label(
        {strangers[0]: Labeller.NONE_OF_THESE, strangers[1]: "None of these", "pile/50.png": "skip"}
    )
    results = {Path(row.path): row for row in labeller.results()}
    assert [results[path].decision for path in strangers] == ["labelled"] * 2 + ["unknown"] * 6
    assert results[strangers[0]].predicted is None
    guessed = [row for row in results.values() if row.decision != "labelled"]
    assert all((row.novelty > 0) == (row.decision == "unknown") for row in guessed)
    assert results[Path("pile/50.png")].predicted == truth[Path("pile/50.png")]
    assert len(labeller.suggest(1000)) == 98 - 15
    assert labeller.finish("sorted").sorted["unknown"] == 8


def test_skipping_everything_ends_the_loop_short_of_the_target(start):
    labeller = start()
    labeller.label(dict.fromkeys(labeller.suggest(90), Labeller.SKIP))
    assert (labeller.status().done, labeller.status().reached, labeller.suggest()) == (
        True,
        False,
        [],
    )


def test_classes_are_added_renamed_and_merged_and_every_step_can_be_undone(start):
    labeller, (a, b) = start(), (Path("pile/00.png"), Path("pile/01.png"))
    steps = [
        lambda: labeller.label({a: " BLUE", b: "lime"}),
        lambda: labeller.add_class("skip"),
        lambda: labeller.label({a: "skip"}),
        lambda: labeller.rename_class("green", "=verde"),
        lambda: labeller.merge_classes("lime", "=verde"),
    ]
    states = []
    for step in steps:
        states.append((labeller.classes, labelled(labeller)))
        step()
    labeller = start()  # The same arguments bring no old name back.
    assert labeller.classes == ["blue", "=verde", "red", "skip"]
    assert labelled(labeller) == {a: "skip", b: "=verde"}
    assert states[1][1] == {a: "blue", b: "lime"}
    for state in reversed(states):
        labeller.undo()
        assert (labeller.classes, labelled(labeller)) == state
    with pytest.raises(LiraError, match="nothing to undo"):
        labeller.undo()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (
            lambda one: one.label({"pile/00.png": "blue", "other.png": "red"}),
            "not a readable image of the pile",
        ),
        (lambda one: one.label({"pile/00.png": "blue", "pile/01.png": None}), "NONE_OF_THESE"),
        (lambda one: one.rename_class("blu", "navy"), "Did you mean 'blue'"),
        (lambda one: one.rename_class("blue", "red"), "already a class"),
        (lambda one: one.merge_classes("blue", "blue"), "two different"),
        (lambda one: one.add_class(" "), "not a class's name"),
        (lambda one: one.label(["blue"]), "with its path"),
        (lambda one: one.suggest(0), "one or more"),
        (lambda one: one.add_class(TOO_LONG), "Shorten"),
        (lambda one: one.rename_class("blue", TOO_LONG), "Shorten"),
        (lambda one: one.label({"pile/00.png": TOO_LONG}), "Shorten"),
    ],
)
def test_a_mistake_changes_nothing(start, mistake, message):
    labeller = start()
    before = JOURNAL.read_bytes()
    with pytest.raises(LiraError, match=message):
        mistake(labeller)
    assert JOURNAL.read_bytes() == before


def test_a_count_may_be_a_numpy_integer(start):
    assert len(start().suggest(np.int64(3))) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["cat,dog"]}, "no commas"),
        ({"classes": "cat dog"}, "Give a list"),
        ({"target_accuracy": 95}, "fraction"),
        ({"template": "a photo"}, "has no {}"),
        ({"pile": "missing"}, "no such file"),
        ({"framing": "round"}, "framing is 'round'"),
        ({"colour": "red"}, "colour"),
        ({"classes": ["cat", TOO_LONG]}, "Shorten"),
        ({"template": TOO_LONG + "{}"}, "Shorten"),
    ],
)
def test_a_bad_argument_leaves_no_trace(start, options, message):
    with pytest.raises(LiraError, match=message):
        start(**options)
    assert start().classes == list(COLOURS)


def test_answers_follow_their_images_when_the_pile_changes(start, truth, paint, caplog):
    labeller = start(target_accuracy=0.8)
    moved, removed, copied, *rest = answer(labeller, truth)
    Path("pile/sub").mkdir()
    moved.rename("pile/sub/new name.png")
    removed.rename("away.png")
    shutil.copy(copied, "pile/copy.png")
    paint("pile/added.png", COLOURS["red"], 500)
    Path("pile/broken.png").write_text("no image")
    Path("pile").rename("heap")
    labeller = Labeller("heap", out="work")
    expected = {Path("heap", path.name): truth[path] for path in [copied, *rest]}
    expected |= {Path("heap/sub/new name.png"): truth[moved], Path("heap/copy.png"): truth[copied]}
    assert labelled(labeller) == expected
    status = labeller.status()
    assert (status.images, status.unreadable, status.target) == (91, 1, 0.8)
    assert [row.path for row in labeller.results() if row.reason] == [str(Path("heap/broken.png"))]
    assert "1 answered images have been removed" in caplog.text
    labeller.finish()
    assert "support images" not in caplog.text  # The exact copy is no mistake.
    with pytest.raises(LiraError, match="answers for another pile"):
        Labeller(["heap/added.png"], out="work")


@pytest.mark.parametrize(
    ("added", "options", "is_still_reached"),
    [
        (5, {"target_accuracy": 0.9}, True),
        (40, {}, False),
        (0, {"template": "a painting of {}."}, False),
    ],
)
def test_answers_do_not_vouch_for_another_pile_or_model(
    start, truth, paint, added, options, is_still_reached
):
    labeller = start()
    while not labeller.status().done:
        labeller.label({path: truth[path] for path in labeller.suggest(10)})
    before = labeller.status()
    for at in range(added):
        paint(f"pile/new{at}.png", COLOURS["red"], 1000 + at)
    after = start(**options).status()
    assert before.reached
    assert (after.reached, after.labels) == (is_still_reached, before.labels)


def test_labels_that_a_user_brings_teach_but_neither_test_nor_pad_the_pile(start, truth, paint):
    for at, name in enumerate([*COLOURS] * 3):
        paint(f"known/{name}/{at}.png", COLOURS[name], 200 + at)
    shutil.copy("pile/00.png", "known/blue/00.png")
    labeller = start(classes=None, labels="known")
    status = labeller.status()
    assert (status.images, status.labels, status.done) == (90, 1, False)
    assert [row.predicted for row in labeller.results()] == list(truth.values())
    assert start(classes=None).status() == status

    labeller = start(labels="known")
    labeller.label({"pile/00.png": "red"})
    Path("more.csv").write_text("path,label\npile/00.png,blue\npile/01.png,green\npile/02.png,\n")
    assert labelled(start(labels="more.csv")) == {
        Path("pile/00.png"): "red",
        Path("pile/01.png"): "green",
    }


def test_brought_labels_overrule_no_answer_but_may_correct_themselves(start, caplog):
    a, b, c = (Path(f"pile/0{at}.png") for at in range(3))
    start(labels={b: "red"}).label({a: "blue", c: Labeller.SKIP})
    labeller = start(labels={a: "green", b: "green", c: "red"})
    assert labelled(labeller) == {a: "blue", b: "green", c: "red"}
    assert "Kept your answers" in caplog.text
    with pytest.raises(LiraError, match="copies of one image"):
        start(labels={b: "green", shutil.copy(b, "copy.png"): "red"})


def test_a_second_run_knows_its_classes_and_its_pile(start, paint):
    labeller = start()
    labeller.add_class("lime")
    labeller.undo()
    labeller.rename_class("red", "rust")
    junk, _ = labeller.suggest(2)
    labeller.label({junk: Labeller.NONE_OF_THESE})
    junk.unlink()
    labeller = start(
        classes=["Blue", "green", "GREEN", "Red", "lime"], labels={paint("r.png", 99, 1): "RED"}
    )
    assert labeller.classes == ["blue", "green", "rust", "GREEN", "lime"]

    start(out="unanswered").suggest()
    with pytest.raises(LiraError, match="another pile"):
        start(["r.png"], ["car", "bus"], out="unanswered")
    assert start(classes=["blue"], labels={"r.png": "Blue"}, out="other").classes == ["blue"]


def test_a_mistyped_class_goes_when_the_list_is_given_again_without_it(start):
    labeller = start(classes=["blue", "gren", "red", "grey"])
    labeller.add_class("lime")
    labeller.label({"pile/02.png": "red"})
    labeller.rename_class("grey", "ash")
    labeller.suggest()
    assert start(classes=["pink"]).classes == ["blue", "gren", "red", "ash", "lime", "pink"]
    labeller = start(classes=["Blue", "green", "grey"])
    assert labeller.classes == ["blue", "red", "ash", "lime", "green"]
    assert labelled(labeller) == {Path("pile/02.png"): "red"}
    assert start(classes=["gren"]).classes[-1] == "gren"


def test_the_working_directory_may_change(start, truth, monkeypatch):
    labeller, home = start(), Path.cwd()
    monkeypatch.chdir("pile")
    answer(labeller, truth)
    labeller.finish("../sorted")
    monkeypatch.chdir(home)
    assert not Path("pile/work").exists()
    assert [link.exists() for link in Path("sorted").glob("*/*")] == [True] * len(truth)
    lines = Path("work/labels.csv").read_text("utf-8-sig").splitlines()[1:]
    assert [Path("work", line.split(",")[0]).exists() for line in lines] == [True] * 10


@pytest.mark.parametrize("given", ["blue", Labeller.NONE_OF_THESE, Labeller.SKIP])
@pytest.mark.parametrize("count", [1, 3])
def test_one_answer_for_every_image_can_be_audited_and_finished(start, truth, count, given):
    labeller = start(list(truth)[:count])
    labeller.label(dict.fromkeys(labeller.suggest(), given))
    labeller.start_audit()
    assert labeller.status().done
    assert sum(labeller.finish("sorted").sorted.values()) == count


def test_brought_labels_follow_a_class_that_was_renamed(start):
    start(labels={"pile/00.png": "blue"}).rename_class("blue", "navy")
    labeller = start(labels={"pile/00.png": "blue", "pile/03.png": "blue"})
    assert labeller.classes == ["navy", "green", "red"]
    assert list(labelled(labeller).values()) == ["navy", "navy"]


def test_only_offered_images_that_were_not_picked_for_their_guess_test_the_model(start, truth):
    labeller = start()
    first, second = labeller.suggest(2)
    other = next(path for path in truth if path not in (first, second))
    labeller.label({first: truth[first], other: truth[other]})
    labeller.label({second: truth[second]}, unprompted=True)
    assert len(labeller.work.snapshot().evidence.trials.leads) == 1


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_tiny_pile_given_as_a_list(start, truth, count):
    paths = [str(path) for path in list(truth)[:count]]
    labeller = start(paths)
    labeller.finish()
    assert sorted(labeller.suggest()) == paths
    labeller.label({path: truth[Path(path)] for path in paths})
    assert (labeller.status().done, labeller.status().accuracy) == (True, 1)
    labeller.finish()


def test_an_audit_freezes_the_guesses_and_certifies_only_its_own_pile(start, truth, paint):
    labeller = start(target_accuracy=0.9)
    answer(labeller, truth)
    labeller.start_audit()
    guesses = [row.predicted for row in labeller.results()]
    drawn = answer(labeller, truth, 5)
    labeller = start()
    assert labeller.status().certificate.checked == 5
    assert not labeller.status().done
    assert not set(labeller.suggest(80)) & set(drawn)
    while not labeller.status().done:
        answer(labeller, truth, 5)
    assert labeller.status().certificate.at_least >= 0.9
    assert "Certified" in str(labeller.status())
    assert [row.predicted for row in labeller.results()] == guesses
    paint("pile/new.png", COLOURS["red"], 300)
    labeller = start()
    assert labeller.status().certificate is None
    labeller.start_audit()
    assert labeller.work.snapshot().evidence.audit.number == 2
    labeller.end_audit()
    assert labeller.status().certificate is None


def test_a_torn_last_line_is_dropped_and_other_damage_is_named(start, truth):
    labeller = start()
    answer(labeller, truth)
    whole, expected = JOURNAL.read_bytes(), labelled(labeller)
    JOURNAL.write_bytes(whole + b'{"event":"answ')
    start().add_class("grey")
    assert labelled(start()) == expected
    JOURNAL.write_bytes(whole.rstrip())  # As some editors save it.
    start().add_class("grey")
    assert labelled(start()) == expected
    JOURNAL.write_bytes(whole.replace(b'"offers"', b"offers", 1))
    with pytest.raises(LiraError, match="line 5, is damaged"):
        start()
    JOURNAL.write_text(json.dumps({"format_version": 3}) + "\n")
    with pytest.raises(LiraError, match="Upgrade"):
        start()


def test_an_answer_that_could_not_be_saved_is_not_taken(start, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    labeller = start()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_disk)
        with pytest.raises(LiraError, match="No space"):
            labeller.label({"pile/00.png": "blue"})
    assert labelled(labeller) == labelled(start()) == {}


def test_one_process_at_a_time_and_in_it_the_newest_labeller(start):
    code = "import pathlib, lira_pl.labelling.journal.file as j\ntry: j.Journal(pathlib.Path('work'))\nexcept ValueError as e: print(e)"
    older, newer = start(), start()
    assert "Another process" in run(sys.executable, "-c", code)
    with pytest.raises(LiraError, match="newer one"):
        older.label({"pile/00.png": "blue"})
    newer.close()
    assert run(sys.executable, "-c", code) == ""


def test_a_users_file_in_the_work_folder_is_not_replaced(start):
    Path("work").mkdir()
    Path("work/labels.csv").write_text("mine")
    with pytest.raises(LiraError, match="not written by lira-pl"):
        start()


def test_a_brought_label_that_a_person_stood_by_is_their_answer(start):
    image = Path("pile/00.png")
    start(labels={image: "blue"}).label({image: "blue"})
    assert labelled(start(labels={image: "red"})) == {image: "blue"}


@pytest.mark.parametrize("name", ["labels", "predictions"])
def test_finishing_again_keeps_a_table_that_a_person_has_edited(start, truth, name, caplog):
    table = Path(f"work/{name}.csv")
    for edit in ("", "first", "second", ""):
        labeller = start()
        answer(labeller, truth, 2)
        labeller.finish()
        table.write_bytes(table.read_bytes() + edit.encode())
    kept = sorted(Path("work").glob("*edited*"))
    assert [file.read_text("utf-8").splitlines()[-1] for file in kept] == ["first", "second"]
    assert f"{name}-edited-1.csv" in caplog.text


@pytest.mark.parametrize("name", ["caf\udce9", "{x} {} \0 %s"], ids=["bytes", "codes"])
def test_no_class_name_spoils_the_work_folder(start, name, caplog):
    start().label({"pile/00.png": name})
    assert all(message.isprintable() for message in caplog.messages)
    labeller = start()
    assert labelled(labeller) == {Path("pile/00.png"): name}
    assert sum(labeller.finish("sorted").sorted.values()) == 90
