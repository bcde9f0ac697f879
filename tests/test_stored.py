"""Files as each release wrote them. They must open in every later one, so they never change."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lira_pl import FewShotClassifier
from lira_pl.adapters.recipes import method_recipes
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.images.picture import Picture
from lira_pl.images.views import View
from lira_pl.report.study import Study
from tests.helpers import rows

STORED = Path(__file__).parent / "stored"
V1 = STORED / "v1"
CLASSIFIERS = sorted(STORED.glob("**/classifiers/*"))


@pytest.mark.parametrize("file", CLASSIFIERS, ids=lambda file: f"{file.parts[-3]}-{file.stem}")
def test_a_classifier_predicts_as_it_did(lira, file):
    release = file.parents[1]
    lira("predict", file, release / "bank.npz")
    for table in release.glob("*.csv"):  # Between them, they hold every column below.
        expected = [row for row in rows(table) if row["classifier"] == file.stem]
        for now, then in zip(rows("predictions.csv"), expected, strict=True):
            if then.get("decision") == "accept" and float(then.get("confidence", 1)) < 0.5:
                then["decision"] = "unsure"  # The one deliberate change, for a low threshold.
            for column in then.keys() & {"predicted", "decision"}:
                assert now[column] == then[column]
            for column in then.keys() & {"confidence", "novelty"}:
                found, stored = (float(row[column] or "nan") for row in (now, then))
                assert found == pytest.approx(stored, abs=1e-3, rel=1e-3, nan_ok=True)


def test_a_classifier_of_version_1_reads_pixels_as_it_did():
    rules = FewShotClassifier.load(V1 / "classifiers/lira.safetensors").model_.origin.pixels
    deep = np.arange(4096, dtype=np.uint16).reshape(32, 128)
    Image.fromarray(deep).save("deep.png")
    picture = Picture("deep", Path("deep.png"), rules)
    assert np.array_equal(np.asarray(picture.open())[..., 0], (deep / 257).round())
    assert View().pixels(picture, picture.open(), (8, 8), lambda _: "its crop") == "its crop"


def test_constants_and_an_encoder_adapter():
    assert method_recipes("gda", constants=V1 / "constants.yaml")[0].pool == {
        "bank": ["a", "b", "c"]
    }
    assert EncoderAdapter.load(V1 / "adapter.safetensors").fingerprint == "3fb11a9f68ecd1ad"


def test_results_are_read_and_added_to(lira):
    out = shutil.copytree(V1 / "results", Path("results"))
    lira("eval --methods zero-shot --shots 1 --seeds 1 --out results --data", V1 / "bank.npz")
    assert rows(out / "results.csv")[0].items() >= rows(V1 / "results/results.csv")[0].items()
    assert len(Study.read([out]).results) == 2
