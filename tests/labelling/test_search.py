"""Searching the pile, and answers to the hits, which must not flatter the estimate or an audit."""

from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

from benchmarks.labelling_habits import figures
from lira_pl.labelling.sheet import take_sheet, write_sheet
from lira_pl.storage.spreadsheets import write_csv
from tests.helpers import COLOURS, rows
from tests.labelling.test_labeller import answer, labelled
from tests.labelling.test_promise import known, run

RED = Path("pile/02.png")


def asked(sheet):
    return [Path(next(iter(row.values()))) for row in rows(sheet)]


def test_an_example_may_be_in_the_pile_outside_it_or_in_memory(start, truth, paint, monkeypatch):
    labeller, outside = start(), paint("other.png", COLOURS["red"], 1000).absolute()
    assert labeller.search(RED, 1) == labeller.search(str(RED.absolute()), 1) == [RED]
    for example in (RED, outside, Image.open(outside)):
        assert {truth[path] for path in labeller.search(example, 10)} == {truth[RED]}
    assert sorted(labeller.search("a red boat", 1000)) == [*truth]
    monkeypatch.chdir("pile")
    assert labeller.search(RED, 1) == [RED]


@pytest.mark.parametrize("order", ["offer search", "search offer", "offer search restart"])
def test_hits_do_not_test_the_model_even_if_they_were_offered(start, truth, order):
    labeller = start()
    for step in order.split():
        if step == "offer":
            labeller.suggest(len(truth))
        elif step == "search":
            hits = labeller.search(RED, 20)
        else:
            labeller = start()
    for path in hits[:10]:
        labeller.label({path: truth[path]})
    assert labeller.status().untested == 50
    while not set(hits) <= labelled(labeller).keys():
        answer(labeller, truth, 40)
    assert (
        len(labeller.work.record.trials) == len(labelled(labeller)) - 10
    )  # Once suggested, they do.


def test_an_answer_in_bulk_neither_rewrites_a_test_nor_confirms_itself(start, truth):
    labeller = start()
    answer(labeller, truth, 20)
    before = labeller.work.snapshot().evidence.trials.right.tolist()
    for _ in range(2):
        labeller.label(dict.fromkeys(labeller.search(RED, 90), "red"))
    assert labeller.work.snapshot().evidence.trials.right.tolist() == before
    assert not labeller.work.snapshot().evidence.confirmed
    assert not labeller.status().done
    run(labeller, truth)
    assert sum(truth[path] == name for path, name in labelled(labeller).items()) >= 0.95 * 90


@pytest.mark.parametrize("habit", ["agreeing hits", "all hits"])
def test_picking_among_hits_or_taking_them_all_leaves_the_estimate_true(habit):
    found = figures(known([20, 25, 90, 90, 90], noise=1.6), habit, seed=0)
    assert found["met"]
    assert found["estimate"] < found["accuracy"] + 0.02


@pytest.mark.parametrize("bulk_comes_first", [True, False])
def test_an_audit_does_not_take_answers_in_bulk_to_be_right(start, truth, bulk_comes_first):
    labeller = start(target_accuracy=0.8)
    answer(labeller, truth, 12)
    if not bulk_comes_first:
        labeller.start_audit()
    labeller.label(dict.fromkeys(labeller.search(RED, 70), "red"))
    labeller.start_audit()
    assert not labeller.status().certificate.checked
    while sheet := write_sheet(labeller, 20):
        lines = [[path, truth[Path("pile", path.name)]] for path in asked(sheet)]
        write_csv(sheet, [["path", "label"], *lines])
        take_sheet(labeller)
        right = sum(row.predicted == truth[Path(row.path)] for row in labeller.results())
        assert labeller.status().certificate.at_least <= right / len(truth)
    assert labeller.status().reached


def test_counts_do_not_trust_answers_in_bulk_before_those_have_been_tested(start, truth):
    labeller = start()
    answer(labeller, truth, 60)
    true = Counter(truth.values())
    labeller.label(dict.fromkeys(labeller.search(RED, true["red"] + 20), "red"))
    assert labeller.status().accuracy is not None
    assert all(row.low <= true[row.label] <= row.high for row in labeller.counts())
