"""Every method's head, from features. They share one graph, since each export has a fixed cost."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from lira_pl.classifier.decisions.acceptance import Acceptance
from lira_pl.classifier.decisions.decide import DECISIONS
from lira_pl.classifier.decisions.novelty import Novelty
from lira_pl.classifier.export.check import compare
from lira_pl.classifier.export.graph import OUTPUTS, Head
from lira_pl.classifier.export.onnx_file import serialised, to_onnx
from lira_pl.classifier.export.runtime import run_onnx
from lira_pl.classifier.model import Model
from lira_pl.classifier.model_file import load_model
from lira_pl.errors import LiraError
from lira_pl.sources.origin import FeatureOrigin
from tests.helpers import CPU, FEATURE_METHODS, REPOSITORY, World, both_sets, fitted

WIDTH = 8  # As in the stored classifiers.
STORED = {
    "version 1": "v1/classifiers/lira-plus.safetensors",
    "none of these": "v2/decisions/classifiers/none-of-these.safetensors",
    "a sorted pile": "v3/classifiers/sorted-pile.safetensors",
}
CASES = [*FEATURE_METHODS, "a class without images", *STORED]


class Heads(nn.Module):
    def __init__(self, models):
        super().__init__()
        self.heads = nn.ModuleList(map(Head, models))

    def forward(self, x):
        return [output for head in self.heads for output in head(both_sets(x))]


def model_of(method, task, novelty=None):
    adapter = fitted(method, task)
    widths, classes = dict.fromkeys(["original", "adapted"], WIDTH), list(range(task.classes))
    acceptance = Acceptance.estimate(0.7)
    return Model(method, adapter, novelty, acceptance, classes, widths, FeatureOrigin(), None, CPU)


def judged(model, x):
    rows = list(model.judge(both_sets(x), [""] * len(x)))
    return {
        "probabilities": np.concatenate(list(model.probabilities(both_sets(x)))),
        "novelty": np.array([row.novelty for row in rows], float),
        "decision": np.array([DECISIONS.index(row.decision) for row in rows]),
    }


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """For each case: the model, its export's outputs, and its own."""
    world = World(width=WIDTH, noise=0.4)
    pile = both_sets(world.draw(8)[0])
    task, sparse = replace(world.task(4), unlabelled=pile), world.task([4, 4, 1, 0])
    models = {method: model_of(method, task) for method in FEATURE_METHODS}
    models["lira-plus"].novelty = Novelty()
    models["lira-plus"].novelty.fit(task)
    models["a class without images"] = model_of("lira-plus", sparse, Novelty())
    models["a class without images"].novelty.fit(sparse)
    models |= {
        case: load_model(REPOSITORY / "tests/stored" / file, CPU) for case, file in STORED.items()
    }

    x = torch.cat([world.draw(6)[0], -world.draw(1)[0]])
    names = [f"{case}/{output}" for case in models for output in OUTPUTS]
    graph = to_onnx(Heads(models.values()).eval(), x[:2], {0: torch.export.Dim("N")}, names)
    assert "ScatterND" not in {node.op_type for node in graph.graph.node}  # Its threads race.
    file = Path(tmp_path_factory.mktemp("heads"), "heads.onnx")
    file.write_bytes(serialised(graph, {}))
    runs = run_onnx(file, [{"x": x[:1].numpy()}, {"x": x[1:].numpy()}])
    return {
        case: (
            model,
            {name: np.concatenate([run[f"{case}/{name}"] for run in runs]) for name in OUTPUTS},
            judged(model, x),
        )
        for case, model in models.items()
    }


@pytest.mark.parametrize("case", CASES)
def test_a_head_answers_as_its_classifier_does(answers, case):
    _, found, expected = answers[case]
    np.testing.assert_allclose(found["probabilities"], expected["probabilities"], atol=1e-4)
    np.testing.assert_allclose(found["novelty"], expected["novelty"], atol=1e-3, rtol=1e-4)
    np.testing.assert_array_equal(found["decision"], expected["decision"])


def test_all_three_decisions_are_made(answers):
    assert set(answers["lira-plus"][1]["decision"]) == {0, 1, 2}


@pytest.mark.parametrize(
    ("output", "fault", "named"),
    [
        ("probabilities", lambda p: 0.995 * p, "probabilities"),
        ("probabilities", lambda p: np.where(p == p.min(), p / 2, p), "probabilities"),
        ("probabilities", lambda p: p * np.nan, "probabilities"),
        ("novelty", lambda score: score + 0.01, "novelty scores"),
        ("decision", lambda decision: decision * 0, "decisions"),
    ],
)
def test_the_check_sees_a_small_fault(answers, output, fault, named):
    model, found, expected = answers["lira-plus"]
    assert compare(found, expected, model).probability < 1e-4
    with pytest.raises(LiraError, match=f"other {named} than"):
        compare(found | {output: fault(found[output])}, expected, model)
