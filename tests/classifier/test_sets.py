"""Prediction sets keep their promise, or say that they cannot."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from lira_pl import FewShotClassifier, LiraError
from lira_pl.adapters.zero_shot import ZeroShot
from lira_pl.classifier.decisions.acceptance import Acceptance
from lira_pl.classifier.model_file import save_model
from tests.helpers import World, rows, write_bank

STORED = Path(__file__).parents[1] / "stored"


def fit(world, shots, validation=0, method="lira", **more):
    return FewShotClassifier(method).fit(
        *world.draw(shots),
        class_names=list("abcd"),
        text_features=world.text,
        validation=world.draw(validation) if validation else None,
        **more,
    )


@pytest.mark.parametrize(("shots", "validation"), [(8, 0), (2, 15), ([60, 6, 6, 6], 0)])
def test_sets_cover_and_are_not_full(shots, validation):
    world, covered, sizes = World(noise=1.6), [], []
    for _ in range(10):
        classifier, (X, y) = fit(world, shots, validation), world.draw(50)
        sets = classifier.predict_set(X, coverage=0.9)
        assert sets[np.arange(len(y)), classifier.predict_proba(X).argmax(1)].all()
        covered.append(sets[np.arange(len(y)), y].mean())
        sizes.append(sets.sum(1).mean())
    assert np.mean(covered) >= 0.9
    assert 1 < np.mean(sizes) < 3.3


def test_fit_waits_for_no_folds_and_the_file_carries_them(tmp_path):
    world = World(noise=1.6)
    classifier, (X, _) = fit(world, 8), world.draw(20)
    assert classifier.model_.set_evidence is None
    classifier.save(tmp_path / "model.safetensors")
    loaded = FewShotClassifier.load(tmp_path / "model.safetensors")
    assert np.array_equal(loaded.predict_set(X, 0.9), classifier.predict_set(X, 0.9))
    assert loaded.predict_set(X[:0].tolist()).shape == (0, 4)


@pytest.mark.parametrize(
    ("shots", "groups", "held_out"), [(1, None, 0), (4, None, 16), (8, np.arange(32) // 4, 8)]
)
def test_too_few_labels_give_full_sets_and_say_so(shots, groups, held_out, caplog):
    world = World()
    assert fit(world, shots, groups=groups).predict_set(world.draw(3)[0], 0.95).all()
    assert (
        f"at least 19 separate images that can be held out, and there are {held_out}."
        in caplog.text
    )


def test_a_class_with_one_image_is_in_every_set(caplog):
    world = World(noise=0.6)
    sets = fit(world, [12, 12, 12, 1]).predict_set(world.draw(2)[0], 0.9)
    assert sets[:, 3].all()
    assert not sets[:, :3].all()
    assert "in every set: 3." in caplog.text


def test_an_unfamiliar_batch_loses_the_promise(caplog):
    world = World(noise=0.6)
    classifier = fit(world, 12)
    classifier.predict_set(world.draw(25)[0], 0.9)
    assert not caplog.text
    classifier.predict_set(World(noise=0.6, seed=5).draw(25)[0], 0.9)
    assert "promise of 90% does not hold" in caplog.text


@pytest.mark.parametrize("file", ["v2/classifiers/transclip", "v3/classifiers/sorted-pile"])
def test_older_files_and_sorted_piles_promise_nothing(file, caplog):
    classifier = FewShotClassifier.load(STORED / f"{file}.safetensors")
    generator = torch.Generator().manual_seed(0)
    X = {n: torch.randn(9, w, generator=generator) for n, w in classifier.model_.widths.items()}
    assert ((classifier.predict_proba(X) * classifier.predict_set(X, 0.9)).sum(1) >= 0.9).all()
    assert "no guarantee of 90%" in caplog.text


def test_a_stored_file_keeps_its_thresholds_and_its_reach():
    model = FewShotClassifier.load(STORED / "v3/sets.safetensors").model_
    thresholds = model.with_sets(0.9).set_rule.thresholds
    assert thresholds.tolist() == pytest.approx([0.661014] * 3, abs=1e-6)
    assert model.adapter.reach.limit == pytest.approx(4.4028, abs=1e-4)


class NeedsEveryShot(ZeroShot):
    def fit(self, task):
        assert len(task.labels) == 16
        super().fit(task)


def test_a_method_that_fails_on_a_fold_is_still_saved(tmp_path, caplog):
    fit(World(), 4, method=f"{__name__}.NeedsEveryShot").save(tmp_path / "model.safetensors")
    assert "no guarantee" in caplog.text
    assert FewShotClassifier.load(tmp_path / "model.safetensors").model_.set_evidence is None


@pytest.mark.parametrize("coverage", [95, 0.0, 1.0, "0.9", float("nan")])
def test_a_coverage_is_a_fraction(coverage):
    with pytest.raises(LiraError, match="fraction"):
        fit(World(), 2).predict_set(World().draw(1)[0], coverage)


def test_the_command_lists_the_names(lira):
    bank = np.load(write_bank(Path("bank.npz")))
    lira("adapt --data bank.npz --method lira")
    classifier = FewShotClassifier.load("model.safetensors")
    names = ["a|b", *classifier.classes_[1:].tolist()]
    save_model(replace(classifier.model_, classes=names), Path("model.safetensors"))
    expected = classifier.predict_set(bank["test_features"], 0.99)
    command = "predict model.safetensors bank.npz --coverage 0.99"
    assert "guaranteed for images drawn like the 100 validation images" in lira(command)
    lira(f"{command} --out sets.jsonl")
    lines = [*map(json.loads, Path("sets.jsonl").read_text().splitlines())]
    assert [[name in one["prediction_set"] for name in names] for one in lines] == expected.tolist()
    assert all(one["prediction_set"][0] == one["predicted"] for one in lines)
    cells = ["|".join(one["prediction_set"]).replace("a|b", '"a|b"') for one in lines]
    assert [row["prediction_set"] for row in rows("predictions.csv")] == cells
    lira("predict model.safetensors bank.npz")
    assert "prediction_set" not in rows("predictions.csv")[0]


def test_no_target_makes_an_untested_classifier_accept(lira):
    model = FewShotClassifier.load(STORED / "v3/classifiers/sorted-pile.safetensors").model_
    save_model(replace(model, acceptance=Acceptance(0.95, 2.0)), Path("model.safetensors"))
    lira("predict model.safetensors", STORED / "v3/bank.npz", "--target-accuracy", 0.6)
    assert "accept" not in {row["decision"] for row in rows("predictions.csv")}
