"""Starting with no class names."""

from pathlib import Path

import pytest

from benchmarks.labelling_habits import figures
from lira_pl import LiraError
from lira_pl.storage.spreadsheets import write_csv
from tests.helpers import COLOURS, rows
from tests.labelling.test_labeller import answer
from tests.labelling.test_promise import known, run
from tests.labelling.test_search import asked


@pytest.mark.usefixtures("_two_threads")
def test_the_first_round_shows_the_variety_and_the_loop_sorts_the_pile(start, truth):
    labeller = start(classes=None, target_accuracy=0.9)
    assert {truth[path] for path in answer(labeller, truth, 5)} == {*COLOURS}
    assert labeller.status().untested == 50  # There was no guess to test.
    assert run(labeller, truth).reached
    assert sum(row.predicted == truth[Path(row.path)] for row in labeller.results()) >= 81
    assert labeller.finish().status == start(classes=None).status()


@pytest.mark.parametrize("answers", [[], ["cat"], ["skip", "none of these"], ["cat", "skip"] * 45])
def test_fewer_than_two_classes_work_or_are_explained(start, truth, answers):
    start(classes=None).label(dict(zip(truth, answers, strict=False)))
    labeller = start(classes=None)
    status, is_all = labeller.status(), len(answers) == len(truth)
    assert not status.reached
    assert status.done == is_all
    assert "until there are two classes" in str(status)
    assert len(labeller.suggest(10)) == (0 if is_all else 10)
    assert labeller.search("a cat", 3)
    for action in (labeller.results, labeller.finish, labeller.start_audit):
        with pytest.raises(LiraError, match="until there are two classes"):
            action()
    if answers:
        labeller.undo()
    assert not labeller.classes
    assert labeller.status().labels == 0


def test_merging_down_to_one_class_takes_the_verdict_back(start, truth):
    labeller = start(target_accuracy=0.9)
    run(labeller, truth)
    labeller.start_audit()
    for name in labeller.classes[1:]:
        labeller.merge_classes(name, labeller.classes[0])
    assert not labeller.status().reached
    assert labeller.status().accuracy is None


def test_classes_are_named_in_the_sheet(lira, truth, vit):
    command, sheet = f"label pile --out work --csv --backbone {vit}", Path("work/to_label.csv")

    def fill(label_of):
        write_csv(
            sheet, [["path", "label"], *([path, label_of(path.name)] for path in asked(sheet))]
        )

    assert "Classes: none yet" in lira(command)
    assert not any(row["guess"] for row in rows(sheet))
    fill(lambda _: "ok")
    assert "no guess to agree with" in lira(command, status=1)
    fill(lambda name: truth[Path("pile", name)])
    assert "Saved 20 answers" in lira(command)
    assert {row["predicted"] for row in rows("work/predictions.csv")} == {*COLOURS}


@pytest.mark.parametrize("counts", [[60] * 6, [300, 20, 20], [150, 150, *[10] * 10]])
def test_the_target_is_not_reached_before_each_sizeable_class_is_met(counts):
    found = figures(known(counts, noise=1.3), "no names", seed=0)
    assert found["met"]
    assert not found["unmet"]


def test_a_new_class_tests_no_guess_and_calls_for_further_tests(start, truth):
    labeller = start(classes=None, target_accuracy=0.9)
    run(labeller, truth)
    trials = len(labeller.work.snapshot().evidence.trials.leads)
    labeller.label({labeller.suggest(1)[0]: "lime"})
    assert len(labeller.work.snapshot().evidence.trials.leads) == trials
    assert labeller.status().untested == 20
    assert not labeller.status().reached


def test_many_classes_take_few_more_answers_than_with_their_names():
    pile = known([25] * 20, noise=1.0)
    named, met = (figures(pile, habit, seed=0) for habit in ("plain", "no names"))
    assert met["met"]
    assert met["stop"] <= named["stop"] + 40
