"""The classifier that a labelling saves, as an ONNX model."""

import pytest

from lira_pl import Labeller
from tests.classifier.export.test_export import bare_python, exports_alike  # noqa: F401
from tests.labelling.test_promise import run


@pytest.fixture
def files(truth, paint):
    strangers = [paint(f"pile/odd{at}.png", (250, 240, 10), 100 + at) for at in range(8)]
    return [*list(truth)[:6], *strangers, paint("new.png", (120, 35, 125), 999)]


def test_the_export_repeats_the_pile(start, truth, files, exports_alike):  # noqa: F811
    labeller = start(out=".")
    run(labeller, dict.fromkeys(files, Labeller.NONE_OF_THESE) | truth)
    labeller.finish()
    assert "estimate" in exports_alike("--check-on", "pile")["promise"]


def test_the_command_says_that_an_untested_classifier_accepts_nothing(start, lira):
    start().finish()
    assert "No image is accepted" in lira("export work/model.safetensors --out model.onnx")
