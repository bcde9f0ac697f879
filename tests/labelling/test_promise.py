"""Whatever a labelling says of its own accuracy is true, for careless people and awkward piles."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from benchmarks.labelling import measure
from benchmarks.labelling_runs import KnownPile, Person, label
from lira_pl import FewShotClassifier, Labeller
from lira_pl.adapters.algebra import unit
from lira_pl.classifier import memory
from lira_pl.classifier.batches import BatchSample, check_batch
from lira_pl.classifier.decisions.acceptance import Acceptance
from lira_pl.classifier.training_data import TrainingData
from lira_pl.labelling import review
from lira_pl.labelling.learning.learner import SKIPPED, Learner
from lira_pl.labelling.teaching import Lesson
from tests.helpers import COLOURS, World, rows

TARGET = 0.95


def known(counts, noise=1.0, seed=0):
    world = World(len(counts), width=96, noise=noise, seed=seed)
    features, truth = world.draw(counts)
    groups = torch.arange(len(truth))
    return KnownPile("toy", {"original": features}, truth, groups, 100 * unit(world.text))


def rounds(pile, person=None):
    learner = Learner(pile.features, pile.groups)
    generator = torch.Generator().manual_seed(0)
    return label(pile, learner, person or Person(), TARGET, generator)


def stop(pile, person=None):
    return measure(pile, rounds(pile, person), TARGET)


def run(labeller, answers):
    while not labeller.status().done:
        labeller.label({path: answers[path] for path in labeller.suggest(10)})
    return labeller.status()


def test_a_small_pile_stops_after_as_many_labels_as_it_did():
    found = stop(known([80] * 5, noise=1.6))
    assert found["labels"] == pytest.approx(104, abs=10)  # Rounding may move it by a round.
    assert found["met"]


@pytest.mark.parametrize("unnamed", [1, 5])
def test_skipped_classes_block_the_target(unnamed):
    pile = whole = known([60] * 7)
    for _ in range(unnamed):
        pile = pile.without_the_name_of(0)
    found = stop(pile, Person(skipped=whole.truth < unnamed))
    assert not found["reached"]
    assert found["estimate"] == pytest.approx(found["accuracy"], abs=0.04)
    assert found["labels"] < 150


def test_skipping_the_hardest_tenth_gives_no_false_verdict():
    pile = known([80] * 5, noise=2.2)
    found = stop(pile, Person(skipped=pile.hardest(0.1)))
    assert found["estimate"] < found["accuracy"] + 0.02
    assert not found["reached"] or found["met"]


def test_a_few_skips_do_not_block_the_target():
    pile = known([80] * 5)
    first = next(now for now in rounds(pile) if now.answers).assessment.labels >= 0
    assert stop(pile, Person(skipped=first & (first.cumsum(0) <= 3)))["met"]


def test_a_tight_cluster_that_the_model_is_sure_of_is_seen_before_there_is_an_estimate():
    pile = known([100] * 4, noise=1.6)
    features, cluster = pile.features["original"], torch.arange(400) < 40
    typical = 2 * features[:100].mean(0) - features.mean(0)  # Plainer than any image of class 0.
    features[cluster] = typical + 0.1 * features[cluster]
    tested = next(now.assessment for now in rounds(pile) if not now.assessment.trials_needed)
    assert tested.taught < 60
    assert (tested.labels[cluster] >= 0).any()


def test_guesses_that_were_confirmed_unseen_are_noticed_and_asked_again():
    found = [stop(known([80] * 5, noise=1.8, seed=seed), Person(unseen=0.3)) for seed in range(3)]
    assert all(one["stop"] > one["labels"] + 10 for one in found)
    assert all(one["accuracy"] > 0.93 for one in found)
    assert sum(one["estimate"] - one["accuracy"] for one in found) / 3 < 0.02


def test_an_agreement_that_is_overturned_lowers_the_estimate(start, truth):
    labeller = start()
    before = run(labeller, truth)
    rows = labeller.work.snapshot().evidence.agreements.unchecked[:5]
    paths = [labeller.work.pile.pictures[row].name for row in rows]
    labeller.label(dict.fromkeys(paths, Labeller.NONE_OF_THESE), unprompted=True)
    assert labeller.work.snapshot().evidence.agreements.overturned == 5
    assert labeller.status().accuracy < before.accuracy - 0.03


def test_related_frames_that_hide_another_class_are_not_vouched_for():
    """The features cannot tell a fifth of the frames from the others, so all must be looked at."""
    pile = known([200, 0], noise=0.05)
    pile = replace(pile, truth=(torch.arange(200) % 5 == 0).long(), groups=torch.arange(200) // 100)
    found = stop(pile)
    assert found["labels"] > 150
    assert found["accuracy"] >= TARGET


@pytest.mark.parametrize("seed", [0, 1])
def test_a_rare_class_is_searched_for_before_the_stop(seed):
    found = stop(known([150, 150, 150, 150, 9], noise=1.3, seed=seed))
    assert found["before search"] < found["stop"] < 200
    assert found["recall"] > 0.85


def test_skips_are_shown_never_accepted_and_can_be_named(start, truth):
    labeller = start(classes=["blue", "green"])
    status = run(labeller, {p: Labeller.SKIP if c == "red" else c for p, c in truth.items()})
    assert (status.reached, status.blocked_by_skips) == (False, True)
    assert status.skipped + status.like_skipped == 30
    assert status.accuracy < 0.7
    assert "blocked by skips" in status.verdict
    red = {row.decision for row in labeller.results() if truth[Path(row.path)] == "red"}
    assert red == {"unsure"}
    labeller.finish()
    again = FewShotClassifier.load("work/model.safetensors").decide("pile")
    assert {row.decision for row in again if truth[Path(row.path)] == "red"} == {"unsure"}

    skipped = review.browse(labeller.work.snapshot(), Labeller.SKIP)
    assert len(skipped) == status.skipped
    labeller.label(
        {labeller.work.pile.pictures[row].name: "red" for row in skipped}, unprompted=True
    )
    assert run(labeller, truth).reached


@pytest.mark.parametrize("answers", [0, 49])
def test_an_untested_estimate_gives_no_figure_and_accepts_nothing(start, truth, answers):
    labeller = start()
    labeller.label({path: truth[path] for path in labeller.suggest(50)[:answers]})
    status, snapshot = labeller.status(), labeller.work.snapshot()
    assert (status.accuracy, status.low, status.high) == (None, None, None)
    assert status.untested == 50 - answers
    assert {one for tally in review.tallies(snapshot) for one in tally[3:]} == {None}
    assert not review.confusions(snapshot)
    labeller.finish()
    assert "%" not in Path("work/summary.txt").read_text()
    assert {row["decision"] for row in rows("work/predictions.csv")} <= {"unsure", "labelled"}
    classifier = FewShotClassifier.load("work/model.safetensors")
    assert "accept" not in {row.decision for row in classifier.decide("pile")}


def test_a_few_images_of_a_new_kind_must_be_seen_before_there_is_an_estimate_again(
    start, truth, paint
):
    assert run(start(), truth).reached
    strangers = {paint(f"pile/odd{at}.png", (250, 240, 10), 100 + at) for at in range(15)}
    labeller = start()
    assert labeller.status().accuracy is None
    assert 0 < labeller.status().untested < 5
    assert labeller.suggest(1)[0] in strangers


def test_answers_from_before_a_class_was_split_are_asked_again(start, truth):
    labeller = start(classes=["blue", "green"])
    run(labeller, {path: "green" if name == "red" else name for path, name in truth.items()})
    unanswered = (Path(row.path) for row in labeller.results() if row.decision != "labelled")
    labeller.label({next(one for one in unanswered if truth[one] == "red"): "red"}, unprompted=True)
    assert not labeller.status().reached
    assert run(labeller, truth).reached
    assert [row.predicted for row in labeller.results()] == list(truth.values())
    assert not labeller.work.snapshot().evidence.agreements.overturned  # Nobody was careless.


def test_copies_are_one_image_to_ask_about_and_to_test_with(start, truth):
    originals = list(truth)[:12]
    copies = [shutil.copy(path, f"{path.stem}-{n}.png") for path in originals for n in range(5)]
    labeller = start([*originals, *copies])
    assert labeller.status().untested == len(labeller.suggest(72)) == 12


def test_a_small_pile_asks_for_no_more_answers_than_are_left(start, truth):
    labeller = start(list(truth)[:24])
    labeller.label({path: truth[path] for path in labeller.suggest(20)})
    assert "Answer 4 more" in labeller.status().verdict


def test_an_empty_class_is_searched_for_and_has_no_recall(start, truth):
    labeller = start(classes=[*COLOURS, "pink"])
    verdicts = []
    while not labeller.status().done:
        verdicts.append(labeller.status().verdict)
        assert not labeller.status().reached
        labeller.label({path: truth[path] for path in labeller.suggest(5)})
    assert "missed images of: pink" in verdicts[-1]
    blue, _, _, pink, *_ = review.tallies(labeller.work.snapshot())
    assert min(blue.precision, blue.recall) > 0.95
    assert (pink.precision, pink.recall) == (None, None)


def test_the_saved_classifier_repeats_the_pile_and_the_answers(start, truth, paint):
    strangers = {paint(f"pile/odd{at}.png", (250, 240, 10), 100 + at) for at in range(8)}
    answers = truth | dict.fromkeys(strangers, Labeller.NONE_OF_THESE)
    answers[Path("pile/00.png")] = "red"  # It is blue, and the person stands by this answer.
    labeller = start()
    labeller.label({"pile/00.png": "red"})
    run(labeller, answers)
    labeller.finish()
    classifier = FewShotClassifier.load("work/model.safetensors")
    for sorted_, again in zip(labeller.results(), classifier.decide("pile"), strict=True):
        assert again.novelty == pytest.approx(sorted_.novelty, abs=0.05)
        assert (again.decision == "unknown") == (Path(again.path) in strangers)
        assert sorted_.predicted in (again.predicted, None) or again.decision == "unknown"
        assert sorted_.decision in (again.decision, "labelled")
    [new] = classifier.decide([paint("new.png", (250, 240, 10), 999)])
    assert new.decision == "unknown"


def test_a_pile_larger_than_the_memory_is_repeated_too(monkeypatch):
    monkeypatch.setattr(memory, "_ANCHORS_A_ROUND", 100)
    pile = known([300] * 4, noise=2.0)
    last = next(now for now in rounds(pile) if now.answers >= 100)
    data = TrainingData([0, 1, 2, 3], unit(pile.text)[:, None], 100.0)
    lesson = Lesson(data, pile.features, last.assessment, last.assessment.labels, last.outcomes)
    model = lesson.classifier(Acceptance.estimate(TARGET))
    assert len(model.memory.anchors) <= 400
    assert (model.scores(pile.features)[0].argmax(1) == last.outcomes).float().mean() >= 0.99


def test_the_classifier_of_a_large_pile_accepts_no_skipped_image(monkeypatch):
    monkeypatch.setattr(memory, "_ANCHORS_A_ROUND", 100)
    pile = known([300] * 4)
    skipped = torch.arange(1200) % 10 == 0
    last = next(now for now in rounds(pile, Person(skipped=skipped)) if now.answers >= 60)
    data, seen = TrainingData([0, 1, 2, 3], unit(pile.text)[:, None], 100.0), last.assessment
    lesson = Lesson(data, pile.features, seen, seen.labels, last.outcomes)
    logits, _ = lesson.classifier(Acceptance.estimate(TARGET)).scores(pile.features)
    assert logits.softmax(1)[seen.labels == SKIPPED].max() < 0.55


@pytest.fixture
def certified(start, truth):
    labeller = start(target_accuracy=0.8)
    before = labeller.suggest(20)
    labeller.label({path: truth[path] for path in before})
    labeller.start_audit()
    assert re.search(r"takes at least \d+ more", labeller.status().verdict)
    assert run(labeller, truth).certificate.passed
    return labeller, before


def test_a_passed_audit_asks_no_more_and_accepts_its_guesses(certified):
    labeller, _ = certified
    assert labeller.suggest() == []
    assert "accept" in {row.decision for row in labeller.results()}


@pytest.mark.parametrize("answer", [Labeller.SKIP, Labeller.NONE_OF_THESE])
def test_a_certificate_does_not_outlive_the_answers_that_it_relied_on(certified, answer):
    labeller, before = certified
    labeller.label(dict.fromkeys(before, answer), unprompted=True)
    status = labeller.status()
    assert not status.reached
    assert "20 answers that the audit relied on" in str(status)
    labeller.undo()
    assert labeller.status().reached


def test_a_certificate_does_not_vanish_without_a_word(certified, start, paint):
    labeller, _ = certified
    labeller.merge_classes("red", "blue")
    assert "because a class has been merged" in str(labeller.status())
    labeller.undo()
    paint("pile/new.png", COLOURS["red"], 300)
    assert "because images have been added" in str(start().status())


def test_an_audit_that_replaces_a_lapsed_one_says_so(certified, caplog):
    labeller, _ = certified
    labeller.merge_classes("red", "blue")
    labeller.start_audit()
    assert "no longer hold, because a class has been merged" in caplog.text


def test_a_certificate_does_not_cover_a_class_that_came_after_it(certified):
    labeller, _ = certified
    labeller.add_class("navy")
    assert not labeller.status().certificate
    assert "because a class has been added" in str(labeller.status())
    labeller.undo()
    assert labeller.status().certificate.passed


def test_a_class_that_a_draw_brings_to_light_is_an_error_of_the_audit(start):
    labeller = start()
    labeller.start_audit()
    first, second = labeller.suggest(2)
    labeller.label({second: "navy"})
    assert labeller.status().certificate
    labeller.add_class("pink")
    labeller.label({first: "pink"})
    assert labeller.status().certificate.errors == 2


@pytest.mark.parametrize("answer", [Labeller.SKIP, Labeller.NONE_OF_THESE])
def test_a_certificate_does_not_outlive_more_errors_than_it_allowed_for(certified, answer):
    labeller, _ = certified
    audit, answers = (
        labeller.work.snapshot().evidence.audit,
        labeller.work.snapshot().evidence.answers,
    )
    undrawn = [labeller.work.pile.pictures[row].name for row in audit.order if row not in answers]
    labeller.label(dict.fromkeys(undrawn[-2:], answer), unprompted=True)
    assert labeller.status().certificate.passed
    labeller.label(dict.fromkeys(undrawn[-27:], answer), unprompted=True)
    assert not labeller.status().certificate
    assert "corrected or skipped more guesses" in str(labeller.status())


def saved_classifier(pile):
    last = next(now for now in rounds(pile) if now.answers >= 50)
    data = TrainingData([*range(len(pile.text))], unit(pile.text)[:, None], 100.0)
    seen, groups = last.assessment, pile.groups.numpy()
    lesson = Lesson(data, pile.features, seen, seen.labels, last.outcomes, groups)
    return lesson.classifier(Acceptance.estimate(TARGET))


def test_the_saved_classifier_finds_its_own_pile_familiar_with_many_frames_alike():
    pile = known([260, 60])
    features = pile.features["original"]
    features[:240] = features[:260].mean(0) + 0.1 * (features[:240] - features[:260].mean(0))
    assert check_batch(saved_classifier(pile), BatchSample(pile.features)).familiar


def test_bursts_in_the_pile_do_not_make_new_images_unknown():
    world = World(4, width=96, noise=1.0, seed=0)
    (scenes, truth), (new, _) = world.draw([8] * 4), world.draw([50] * 4)
    groups = torch.arange(len(truth)).repeat_interleave(10)
    noise = torch.randn(len(groups), 96, generator=torch.Generator().manual_seed(0))
    features = {"original": unit(unit(scenes)[groups] + 0.005 * noise)}
    pile = KnownPile("bursts", features, truth[groups], groups, 100 * unit(world.text))
    assert (saved_classifier(pile).scores({"original": new})[1] > 0).float().mean() < 0.1
