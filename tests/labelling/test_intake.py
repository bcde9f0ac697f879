"""A large pile: the first questions come from a sample, and what is said holds for all of it."""

import asyncio
import gc
import os
import shutil
import threading
from collections import Counter
from pathlib import Path

import pytest

from lira_pl import Labeller, LiraError
from lira_pl.encoders import image_features
from lira_pl.labelling.intake import FIRST_SAMPLE, Intake
from lira_pl.labelling.web.page import Page, Tab
from tests.helpers import COLOURS, rows
from tests.labelling.conftest import paint

IMAGES, SAMPLE = 630, 400


@pytest.fixture(scope="module")
def painted(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("large"), list(COLOURS)
    for at in range(IMAGES):  # Each class has a stretch of names, so a prefix is no fair sample.
        name = names[at * len(names) // IMAGES]
        paint(folder / f"{at:03}-{name}.png", COLOURS[name], at)
    return folder


@pytest.fixture
def start(painted, vit):
    shutil.copytree(painted, "pile")

    def start(pile="pile", **options):
        defaults = {"out": "work", "backbone": vit, "sample_size": SAMPLE, "cache": "cache"}
        return Labeller(pile, list(COLOURS), **defaults | options)

    return start


class Encoders:
    """Counts what is encoded, and holds the background until it is let go."""

    def __init__(self):
        self.times, self.may_go_on = Counter(), threading.Event()


@pytest.fixture
def encoders(monkeypatch):
    seen, encode = Encoders(), image_features.encode_pictures

    def counted(requests, *arguments, **keywords):
        while threading.current_thread().name == "lira-pl intake" and not seen.may_go_on.wait(0.01):
            seen.intake._give_way()
        for answer in encode(requests, *arguments, **keywords):
            seen.times[answer.picture.name] += 1
            yield answer

    def remembered(intake, start=Intake.start):
        seen.intake = intake
        return start.__get__(intake)

    monkeypatch.setattr(image_features, "encode_pictures", counted)
    monkeypatch.setattr(Intake, "start", property(remembered))
    return seen


def truth(path):
    return Path(path).stem.split("-")[1]


def answer(labeller, rounds=None):
    while rounds != 0 and not labeller.status().done:
        labeller.label({path: truth(path) for path in labeller.suggest()})
        rounds = rounds and rounds - 1


def test_the_first_questions_come_from_a_fair_sample(start, encoders):
    with start() as labeller:
        asked, status = labeller.suggest(), labeller.status()
        assert len(encoders.times) == FIRST_SAMPLE
        assert set(map(str, asked)) <= encoders.times.keys()
        assert (status.images, status.studied, status.accuracy) == (IMAGES, FIRST_SAMPLE, None)
        assert min(Counter(map(truth, encoders.times)).values()) > 60


def test_a_first_look_gives_no_estimate_however_many_answers_it_has(start, encoders):
    with start() as labeller:
        for _ in range(7):
            snapshot = labeller.snapshot(wait=False)
            offered = [snapshot.pile.pictures[row].name for row in labeller.offer(snapshot, 10)]
            labeller.label({name: truth(name) for name in offered})
        status = labeller.snapshot(wait=False).status
        assert (status.labels, status.accuracy, status.done) == (70, None, False)
        assert "more of the pile is read" in str(status)
        encoders.may_go_on.set()
        labeller.intake.join()
        assert labeller.snapshot(wait=False).status.studied == SAMPLE
        answer(labeller)
        assert labeller.status().reached


def test_the_whole_pile_is_sorted_and_each_image_encoded_once(start, encoders):
    encoders.may_go_on.set()
    with start() as labeller:
        answer(labeller)
        written, results = labeller.finish("sorted"), labeller.results()
    assert (written.status.images, written.status.studied) == (IMAGES, SAMPLE)
    assert [Path(row.path) for row in results] == sorted(Path("pile").iterdir())
    assert sum(row.predicted == truth(row.path) for row in results) >= written.status.low * IMAGES
    assert sum(written.sorted.values()) == len(rows("work/predictions.csv")) == IMAGES
    assert set(encoders.times.values()) == {1}


def test_the_questions_do_not_depend_on_how_far_the_background_has_got(start, encoders):
    def asked(out):
        with start(out=out, cache=f"{out}-cache") as labeller:
            answer(labeller, 6)
            return list(labeller.record.replies)

    held_back = asked("held")
    encoders.may_go_on.set()
    assert asked("free") == held_back


@pytest.mark.parametrize("rounds", [2, 5])
def test_a_stopped_run_keeps_its_features_and_its_trials(start, encoders, rounds, caplog):
    with start() as labeller:
        answer(labeller, rounds)
    with start() as labeller:
        assert len(labeller.record.trials) == labeller.status().labels == 10 * rounds
        assert len(labeller.record.pile) == IMAGES
    assert set(encoders.times.values()) == {1}
    assert not caplog.records


def test_a_pile_that_changed_before_it_was_read_is_tested_again(start, encoders):
    with start() as labeller:
        answer(labeller, 2)
    paint("pile/new-red.png", COLOURS["red"], IMAGES)
    with start() as labeller:
        assert (labeller.status().labels, len(labeller.record.trials)) == (20, 0)


def test_an_image_outside_the_sample_can_be_answered_moved_or_brought(start, encoders):
    with start() as labeller:
        answer(labeller)
        typed, moved, brought = map(Path, labeller.pile.rest.paths[:3])
        before = labeller.status().labels
        labeller.label({typed: "red"}, unprompted=True)
        labeller.finish("sorted")
    Path("sorted/blue", moved.name).rename(Path("sorted/green", moved.name))
    shutil.rmtree("cache")
    with start(labels={brought: "red"}) as labeller:
        assert [Path(one.name) for one in labeller.moves.offered()] == [moved]
        assert labeller.status().labels == before + 2
        found = {Path(row.path): (row.predicted, row.decision) for row in labeller.results()}
        assert found[typed] == found[brought] == ("red", "labelled")


def test_copies_share_an_answer_and_unreadable_files_are_named_once(start, encoders, caplog):
    for at in range(20):
        Path(f"pile/broken{at}.png").write_bytes(b"no image %d" % at)
        shutil.copy("pile/000-blue.png", f"pile/copy{at}-blue.png")
    with start() as labeller:
        labeller.label({"pile/000-blue.png": "blue"})
        decisions = Counter(row.decision for row in labeller.results())
        status = labeller.status()
    assert (decisions["labelled"], decisions["unreadable"]) == (21, 20)
    assert (status.images, status.unreadable) == (IMAGES + 20, 20)
    assert caplog.text.count("broken") == 20


def test_beyond_the_sample_too_nothing_is_unknown_until_a_person_says_so(start, encoders):
    greys = {paint(f"pile/{at}-grey.png", (128, 128, 128), at) for at in range(IMAGES, IMAGES + 30)}
    with start() as labeller:
        labeller.label({path: truth(path) for path in set(Path("pile").glob("*0-*")) - greys})
        assert "unknown" not in {row.decision for row in labeller.results()}
        studied = greys.difference(map(Path, labeller.pile.rest.paths))
        labeller.label(dict.fromkeys(sorted(studied)[:10], Labeller.NONE_OF_THESE))
        unknown = {Path(row.path) for row in labeller.results() if row.decision == "unknown"}
    assert greys - studied <= unknown
    assert len(unknown - greys) <= 2


def test_an_audit_draws_from_the_whole_pile_also_after_a_restart(start, encoders):
    with start() as labeller:
        answer(labeller)
        labeller.start_audit()
        assert len(labeller.record.audit["guesses"]) == IMAGES
    shutil.rmtree("cache")
    with start() as labeller:
        answer(labeller)
        assert labeller.status().certificate.passed


def test_the_sample_grows_with_the_answers(start, encoders):
    with start() as labeller:
        answer(labeller, 3)
        labeller.label({one.name: truth(one.name) for one in labeller.pile.pictures[:100]})
        assert labeller.status().studied == IMAGES


def test_a_cached_pile_is_studied_whole(start):
    with start(sample_size=IMAGES) as labeller:
        labeller.results()
    with start(out="again") as labeller:
        assert labeller.status().studied == IMAGES


def test_the_working_directory_may_change_meanwhile(start, encoders):
    with start() as labeller:
        Path("elsewhere").mkdir()
        os.chdir("elsewhere")
        assert {row.decision for row in labeller.results()} == {"unsure"}


def test_the_background_ends_with_its_labeller(start, encoders):
    replaced, forgotten = start().intake, start().intake
    gc.collect()
    for intake in (replaced, forgotten):
        intake.join()
        assert intake.pile.size == FIRST_SAMPLE


def test_a_failure_in_the_background_reaches_the_person(start, encoders, monkeypatch):
    def refuse(*_):
        raise LiraError("not finite")

    with start() as labeller:
        monkeypatch.setattr(image_features, "_require_finite", refuse)
        encoders.may_go_on.set()
        labeller.intake.join()
        with pytest.raises(LiraError, match="not finite"):
            labeller.status()


def test_a_sample_that_is_too_small_is_refused(start):
    with pytest.raises(LiraError, match="200 images or more"):
        start(sample_size=20)


def test_the_page_searches_what_is_encoded_and_python_the_whole_pile(start, encoders):
    with start() as labeller:
        reply = asyncio.run(Page(labeller, "", True).search(Tab(id="a", revision=0), "red", False))
        assert len(reply["found"]) == 30
        assert f"Searched {FIRST_SAMPLE} of {IMAGES} images" in reply["notice"]
        example = Path(labeller.pile.rest.paths[0])
        hits = labeller.search(example, IMAGES)
        assert (hits[0], len(hits)) == (example, IMAGES)
