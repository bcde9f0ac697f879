"""A large pile: the first questions come from a sample, and what is said holds for all of it."""

import asyncio
import gc
import os
import shutil
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from lira_pl import Labeller, LiraError
from lira_pl.cli import label
from lira_pl.encoders import image_features
from lira_pl.labelling import finishing
from lira_pl.labelling.intake import FIRST_SAMPLE, Intake
from lira_pl.labelling.web.page import Page, Tab
from lira_pl.labelling.web.server import _SMALL, Server, _jpeg
from tests.helpers import COLOURS, rows
from tests.labelling import test_page
from tests.labelling.conftest import paint
from tests.labelling.test_page import browser  # noqa: F401
from tests.labelling.test_server import api, tab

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
    """Counts what is encoded, and holds the background until it is let go.

    It holds the threads that work for the page too, while `page_may_go_on` is clear.
    """

    def __init__(self):
        self.times, self.may_go_on = Counter(), threading.Event()
        self.page_may_go_on, self.holds_the_page = threading.Event(), threading.Event()


@pytest.fixture
def encoders(monkeypatch):
    seen, encode = Encoders(), image_features.encode_pictures

    def counted(requests, *arguments, **keywords):
        while threading.current_thread().name == "lira-pl intake" and not seen.may_go_on.wait(0.01):
            seen.intake._give_way()
        for answer in encode(requests, *arguments, **keywords):
            seen.times[answer.picture.name] += 1
            yield answer
            while (
                threading.current_thread().name.startswith("asyncio") and seen.intake._is_wanted()
            ):
                if seen.page_may_go_on.wait(0.01):
                    break
                seen.holds_the_page.set()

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
            snapshot = labeller.work.snapshot(wait=False)
            offered = [
                snapshot.pile.pictures[row].name for row in labeller.work.offer(snapshot, 10)
            ]
            labeller.label({name: truth(name) for name in offered})
        status = labeller.work.snapshot(wait=False).status
        assert (status.labels, status.accuracy, status.done) == (70, None, False)
        assert "more of the pile is read" in str(status)
        encoders.may_go_on.set()
        labeller.work.intake.join()
        assert labeller.work.snapshot(wait=False).status.studied == SAMPLE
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
            return list(labeller.work.record.replies)

    held_back = asked("held")
    encoders.may_go_on.set()
    assert asked("free") == held_back


@pytest.mark.parametrize("rounds", [2, 5])
def test_a_stopped_run_keeps_its_features_and_its_trials(start, encoders, rounds, caplog):
    with start() as labeller:
        answer(labeller, rounds)
    with start() as labeller:
        assert len(labeller.work.record.trials) == labeller.status().labels == 10 * rounds
        assert len(labeller.work.record.pile) == IMAGES
    assert set(encoders.times.values()) == {1}
    assert not caplog.records


def test_a_pile_that_changed_before_it_was_read_is_tested_again(start, encoders):
    with start() as labeller:
        answer(labeller, 2)
    paint("pile/new-red.png", COLOURS["red"], IMAGES)
    with start() as labeller:
        assert (labeller.status().labels, len(labeller.work.record.trials)) == (20, 0)


def test_an_image_outside_the_sample_can_be_answered_moved_or_brought(start, encoders):
    with start() as labeller:
        answer(labeller)
        typed, moved, brought = map(Path, labeller.work.pile.rest.paths[:3])
        before = labeller.status().labels
        labeller.label({typed: "red"}, unprompted=True)
        labeller.finish("sorted")
    Path("sorted/blue", moved.name).rename(Path("sorted/green", moved.name))
    shutil.rmtree("cache")
    with start(labels={brought: "red"}) as labeller:
        assert [Path(one.name) for one in labeller.work.moves.offered()] == [moved]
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
    assert (status.labels, decisions["labelled"], decisions["unreadable"]) == (21, 21, 20)
    assert (status.images, status.unreadable) == (IMAGES + 20, 20)
    assert caplog.text.count("broken") == 20


def test_a_labelled_copy_from_outside_counts_for_its_image_beyond_the_sample(start, encoders):
    Path("checked").mkdir()
    copies = [Path(shutil.copy(path, "checked")) for path in sorted(Path("pile").iterdir())[::21]]
    with start(labels={path: truth(path) for path in copies}) as labeller:
        assert labeller.finish().status.labels == len(copies)
    assert Path("work/labels.csv").read_text("utf-8").count("../pile/") == len(copies)


def test_a_skipped_image_beyond_the_sample_is_counted_and_not_accepted(start, encoders):
    with start() as labeller:
        answer(labeller)
        skipped = labeller.work.pile.rest.paths[0]
        labeller.label({skipped: Labeller.SKIP}, unprompted=True)
        assert [row.decision for row in labeller.results() if row.path == skipped] == ["unsure"]
        assert labeller.status().skipped == 1


def test_beyond_the_sample_too_nothing_is_unknown_until_a_person_says_so(start, encoders):
    greys = {paint(f"pile/{at}-grey.png", (128, 128, 128), at) for at in range(IMAGES, IMAGES + 30)}
    with start() as labeller:
        labeller.label({path: truth(path) for path in set(Path("pile").glob("*0-*")) - greys})
        assert "unknown" not in {row.decision for row in labeller.results()}
        studied = greys.difference(map(Path, labeller.work.pile.rest.paths))
        labeller.label(dict.fromkeys(sorted(studied)[:10], Labeller.NONE_OF_THESE))
        unknown = {Path(row.path) for row in labeller.results() if row.decision == "unknown"}
    assert greys - studied <= unknown
    assert len(unknown - greys) <= 2


def test_beyond_the_sample_too_images_like_skipped_ones_are_not_accepted(
    start, encoders, vit, gelu_vit
):
    greys = {paint(f"pile/{at}-grey.png", (128, 128, 128), at) for at in range(IMAGES, IMAGES + 60)}
    with start(backbone=f"{vit}+{gelu_vit}") as labeller:
        while not labeller.status().done:
            asked = labeller.suggest()
            labeller.label({one: Labeller.SKIP if one in greys else truth(one) for one in asked})
        accepted = {Path(row.path) for row in labeller.results() if row.decision == "accept"}
        assert greys & set(map(Path, labeller.work.pile.rest.paths))
    assert not accepted & greys
    assert len(accepted) > 0.9 * IMAGES - labeller.status().labels


def test_an_audit_draws_from_the_whole_pile_also_after_a_restart(start, encoders):
    with start() as labeller:
        answer(labeller)
        labeller.start_audit()
        assert len(labeller.work.record.audit["guesses"]) == IMAGES
    shutil.rmtree("cache")
    with start() as labeller:
        answer(labeller)
        assert labeller.status().certificate.passed


def test_the_sample_grows_with_the_answers(start, encoders):
    with start() as labeller:
        answer(labeller, 3)
        labeller.label({one.name: truth(one.name) for one in labeller.work.pile.pictures[:100]})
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
    replaced, forgotten = start().work.intake, start().work.intake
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
        labeller.work.intake.join()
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
        example = Path(labeller.work.pile.rest.paths[0])
        hits = labeller.search(example, IMAGES)
        assert (hits[0], len(hits)) == (example, IMAGES)


def answer_a_round(link):
    found = api(link, "round", tab())["found"]
    given = {card["id"]: truth(card["name"]) for card in found}
    return api(link, "answers", {"answers": given, **tab()})


def finish_and_hold(link, encoders):
    revision = answer_a_round(link)["revision"]
    api(link, "finish", {"sort_into": "sorted", "copy": True, **tab(revision)})
    assert encoders.holds_the_page.wait(60)


def test_the_page_goes_on_while_finish_waits_for_the_pile(start, encoders):
    with Server() as server, start(progress=server.progress) as labeller:
        server.serve(labeller)
        finish_and_hold(link := server.link, encoders)
        for _ in range(4):  # More than it has ready.
            answer_a_round(link)
        assert api(link, "counts")["status"]["labels"] == 50
        assert api(link, "search", {"query": "red", "more": False, **tab()})["found"]
        progress = api(link, "progress")
        assert (progress["ready"], progress["reading"][0]) == (True, "Encoding images")
        encoders.page_may_go_on.set()
        while "outcome" not in api(link, "screen", {"refit": False, **tab()})["finishing"]:
            pass
    assert len(rows("work/labels.csv")) == 50


def test_closing_ends_a_finish_that_is_still_reading(start, encoders, caplog):
    with Server() as server, start() as labeller:
        server.serve(labeller)
        finish_and_hold(server.link, encoders)
    assert len(encoders.times) < SAMPLE
    assert "stopped before the whole pile had been read" in caplog.text
    assert not Path("work/predictions.csv").exists()


def test_closing_waits_for_a_finish_that_is_writing(start, encoders, monkeypatch):
    is_writing, may_write, write = threading.Event(), threading.Event(), finishing._write_counts

    def held(*arguments):
        is_writing.set()
        assert may_write.wait(60)
        write(*arguments)

    monkeypatch.setattr(finishing, "_write_counts", held)
    with ThreadPoolExecutor() as threads, start() as labeller:
        written = threads.submit(labeller.finish, "sorted")
        assert is_writing.wait(60)
        threading.Timer(0.1, may_write.set).start()
    assert written.result().sorted.total() == IMAGES
    assert labeller.work.record.sorting


@pytest.mark.usefixtures("start")
def test_ctrl_c_does_not_wait_for_the_sample(lira, vit, encoders, monkeypatch):
    served = []

    def answer_and_stop(_):
        for _ in range(4):
            answer_a_round(served[0].link)
        raise KeyboardInterrupt

    monkeypatch.setattr(label, "_show_page", lambda server, _: served.append(server))
    monkeypatch.setattr(label, "time", SimpleNamespace(sleep=answer_and_stop))
    command = f"label pile --classes blue green red --sample-size {SAMPLE} --cache cache"
    assert f"40 of {IMAGES} images are labelled" in lira(command, "--backbone", vit)
    assert len(encoders.times) == FIRST_SAMPLE


def test_the_background_goes_on_after_an_interrupted_wait_for_it(start, encoders, monkeypatch):
    with start() as labeller:
        with monkeypatch.context() as patch:  # Its batch takes long, and the person loses patience.
            patch.setattr(labeller.work.intake, "_give_way", lambda *_: None)
            threading.Timer(
                0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]
            ).start()
            with pytest.raises(KeyboardInterrupt):
                labeller.results()
        encoders.may_go_on.set()
        labeller.work.intake.join()
        assert len(encoders.times) == IMAGES


def test_a_tab_follows_the_pile_as_it_is_read(start, encoders, browser):  # noqa: F811
    faults = []
    with (
        Server() as server,
        start(progress=server.progress) as labeller,
        browser.new_context(viewport={"width": 1366, "height": 650}) as context,
    ):
        server.serve(labeller)
        (page := context.new_page()).on("pageerror", faults.append)
        page.goto(server.link)
        person = test_page.Tab(page, labeller, {one: truth(one) for one in Path("pile").iterdir()})
        person.expect("#tally", f"0 labels for {IMAGES} images")
        person.expect("#reading", "Encoding images")

        # The sample grows under the round, and the rows change. Each answer must keep its image.
        asked = person.paths()
        encoders.may_go_on.set()
        labeller.work.intake.join()
        expect(page.locator("#reading")).to_be_hidden()
        person.label_round()
        person.expect("#tally", f"a random {SAMPLE}")
        assert person.answers() == {path: truth(path) for path in asked}
        for card in page.locator(".card").all():
            sent = page.request.get(server.link + card.locator("img").get_attribute("src")).body()
            assert sent == _jpeg(labeller.work.pile.picture(card.get_attribute("title")), _SMALL)

        with labeller.work.intake.turn() as progress:  # Finish must wait for this.
            page.click("#finish")
            page.click("#write")
            progress("Encoding images", 500, IMAGES)
            person.expect("#finish-reading", f"Encoding images: 500 of {IMAGES}")
            person.expect("#written", "Writing")
            labeller.label({path: truth(path) for path in person.paths()[:1]})
        person.expect("#sorted", f"unsure ({IMAGES - 11})")
        expect(page.locator("#finish-reading")).to_be_hidden()
        page.reload()
        expect(person.cards).to_have_count(10)
    assert not faults
