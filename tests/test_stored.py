"""Files as each release wrote them. They must open in every later one, so they never change."""

import shutil
from pathlib import Path

import pytest

from lira_pl.adapters.constants import recipes
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.report.study import Study
from lira_pl.settings.common import Method
from tests.helpers import rows

V1 = Path(__file__).parent / "stored/v1"


@pytest.mark.parametrize("file", sorted(V1.glob("classifiers/*")), ids=lambda file: file.stem)
def test_a_classifier_predicts_as_it_did(lira, file):
    lira("predict", file, V1 / "bank.npz")
    expected = [row for row in rows(V1 / "predictions.csv") if row["classifier"] == file.stem]
    for now, then in zip(rows("predictions.csv"), expected, strict=True):
        for column in ("confidence", "novelty"):
            assert float(now[column]) == pytest.approx(float(then[column]), abs=1e-3, rel=1e-3)


def test_constants_and_an_encoder_adapter():
    assert recipes([Method(name="gda")], [V1 / "constants.yaml"])[0].pool == {
        "bank": ["a", "b", "c"]
    }
    assert EncoderAdapter.load(V1 / "adapter.safetensors").fingerprint == "3fb11a9f68ecd1ad"


def test_results_are_read_and_added_to(lira):
    out = shutil.copytree(V1 / "results", Path("results"))
    lira("eval --methods zero-shot --shots 1 --seeds 1 --out results --data", V1 / "bank.npz")
    assert rows(out / "results.csv")[0].items() >= rows(V1 / "results/results.csv")[0].items()
    assert len(Study.read([out]).records) == 2
