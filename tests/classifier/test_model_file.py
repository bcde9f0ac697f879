"""What a classifier keeps through its file, beside its answers."""

from pathlib import Path

import numpy as np
import pytest
import torch

from lira_pl import FewShotClassifier
from lira_pl.adapters.lira_plus.pile.projection import Projection
from lira_pl.classifier.decisions.acceptance import Acceptance
from lira_pl.classifier.decisions.decide import DECISIONS
from lira_pl.classifier.export.graph import Head
from lira_pl.classifier.memory import PileMemory
from tests.helpers import World


def reloaded(classifier):
    classifier.save("model.safetensors")
    return FewShotClassifier.load("model.safetensors")


def test_the_counts_and_the_validation_results_are_kept():
    world = World()
    classifier = FewShotClassifier().fit(
        *world.draw([2, 3, 4, 5]), text_features=world.text, validation=world.draw(30)
    )
    loaded = reloaded(classifier)
    assert loaded.class_counts_.tolist() == [2, 3, 4, 5]
    assert loaded.validation_ == classifier.validation_
    assert "taken for" in loaded.validation_.details()


def test_an_older_file_has_neither():
    old = FewShotClassifier.load(
        Path(__file__).parents[1] / "stored/v2/classifiers/timo.safetensors"
    )
    assert old.class_counts_ is old.validation_ is None


def test_an_older_file_saved_again_stays_whole():
    folder = Path(__file__).parents[1] / "stored/v2/decisions"
    old = FewShotClassifier.load(folder / "classifiers/none-of-these.safetensors")
    queries = np.load(folder / "bank.npz")["test_features"]
    assert list(reloaded(old).decide(queries)) == list(old.decide(queries))


def test_a_classifier_that_accepts_nothing_promises_nothing():
    world = World(noise=0.1)
    classifier = FewShotClassifier().fit(*world.draw(4), text_features=world.text)
    classifier.model_.acceptance = Acceptance(0.95, 2.0, remark="It was never tested.")
    loaded = reloaded(classifier)
    assert loaded.model_.promise == "No image is accepted.\nIt was never tested."
    assert "accept" not in {row.decision for row in loaded.decide(world.draw(5)[0])}


def test_a_memory_is_kept_and_reaches_every_answer():
    world = World()
    features, labels = world.draw(10)
    classifier = FewShotClassifier().fit(*world.draw(4), text_features=world.text)
    model, pile, moved = classifier.model_, {"original": features}, (labels + 1) % 4
    wanted = 10.0 * torch.eye(4)[moved], torch.where(labels == 0, 1.0, -1.0)
    memory, projection = PileMemory(), Projection()
    projection.fit(pile)
    memory.fit(projection, pile, model.scores(pile), wanted, torch.arange(40))
    model.memory = memory
    loaded = reloaded(classifier)
    decisions = np.where(labels == 0, "unknown", "accept").tolist()
    assert loaded.predict(features).tolist() == moved.tolist()
    assert [row.decision for row in loaded.decide(features)] == decisions
    probabilities, _, decided = Head(loaded.model_)(pile)
    assert [DECISIONS[index] for index in decided] == decisions
    assert probabilities.numpy() == pytest.approx(loaded.predict_proba(features), abs=1e-6)
