"""A classifier on a transformer uses bfloat16 where the hardware has it, unless it is told not to."""

import numpy as np
import pytest

from lira_pl import FewShotClassifier


@pytest.fixture(autouse=True)
def native_bfloat16(monkeypatch):
    monkeypatch.setattr("lira_pl.encoders.extractor.has_native_bfloat16", lambda _: True)


@pytest.mark.parametrize(("backbone", "is_rounded"), [("vit", True), ("resnet", False)])
def test_only_a_transformer_is_rounded_and_loading_may_undo_that(
    backbone, is_rounded, request, shapes
):
    folder, images = str(request.getfixturevalue(backbone)), sorted(shapes.glob("test/*/*"))
    fitted = FewShotClassifier("zero-shot", backbone=folder).fit_dataset(shapes)
    exact = FewShotClassifier("zero-shot", backbone=folder, precision="float32").fit_dataset(shapes)
    fitted.save("model.safetensors")

    def loaded(**options):
        classifier = FewShotClassifier.load("model.safetensors", backbone=folder, **options)
        return classifier.predict_proba(images)

    expected = exact.predict_proba(images)
    np.testing.assert_allclose(loaded(), fitted.predict_proba(images), atol=1e-6)
    np.testing.assert_allclose(loaded(precision="float32"), expected, atol=1e-6)
    assert (np.abs(loaded() - expected).max() > 1e-5) == is_rounded
