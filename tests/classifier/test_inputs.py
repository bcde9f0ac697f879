"""What the estimator makes of each form of X, y and class names."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from sklearn.model_selection import cross_val_predict

from lira_pl import FewShotClassifier, LiraError
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.sources.opening import SourceReader
from tests.helpers import COLOURS, World, picture, rows, write_bank


@pytest.fixture
def prompts(monkeypatch):
    """Every prompt that reaches the text encoder."""
    seen, text = [], FeatureExtractor.text

    def spy(self, given):
        seen.extend(prompt for row in given for prompt in row)
        return text(self, given)

    monkeypatch.setattr(FeatureExtractor, "text", spy)
    return seen


def labelled(shapes):
    paths = sorted(shapes.glob("train/*/*"))
    return paths, [path.parent.name for path in paths]


def test_arrays_and_tensors_of_bytes_are_images(shapes, vit):
    paths, labels = labelled(shapes)
    pixels = np.stack([Image.open(path) for path in paths])
    tensors = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    expected = FewShotClassifier(backbone=str(vit)).fit_dataset(shapes).predict_proba(paths)
    for X in (pixels, list(pixels), tensors, list(tensors)):
        classifier = FewShotClassifier(backbone=str(vit)).fit(X, labels)
        np.testing.assert_allclose(classifier.predict_proba(X), expected, atol=1e-4)
    for one in (pixels[0], tensors[0], pixels[0, :, :, 0]):
        assert classifier.predict(one).shape == (1,)
    assert classifier.predict(pixels[..., 0]).shape == (12,)


def test_a_float_frame_is_not_a_table_of_features():
    world = World(width=1024)
    classifier = FewShotClassifier(backbone="RN50").fit(*world.draw(2), text_features=world.text)
    noise = np.random.RandomState(0).rand(768, 1024)
    for frame in (noise, (noise - 0.5).cumsum(1), [noise], np.ones((32, 32, 3))):
        with pytest.raises(LiraError, match="pixels"):
            classifier.predict(frame)
    assert len(classifier.predict(world.draw(3)[0])) == 12


@pytest.mark.parametrize("shaped", [lambda x: x.repeat_interleave(4, 1), lambda x: x.relu()])
def test_features_that_look_like_pixels_are_predicted_if_they_were_fitted(shaped):
    features, labels = World(width=256).draw(8)
    FewShotClassifier().fit(shaped(features), labels).save("spectra.safetensors")
    assert FewShotClassifier.load("spectra.safetensors").score(shaped(features), labels) > 0.9


def test_numbers_that_stand_for_classes_never_become_prompts(shapes, vit, prompts):
    paths, labels = labelled(shapes)
    classifier = FewShotClassifier(backbone=str(vit))
    chances = cross_val_predict(classifier, paths, labels, cv=2, method="predict_proba")
    assert set(prompts) == {"a photo of a thing."}
    assert chances.argmax(1).tolist() == [0] * 4 + [1] * 4 + [2] * 4
    names = {"class_names": {name: f"{name} block" for name in COLOURS}}
    cross_val_predict(classifier, paths, labels, cv=2, method="predict_proba", params=names)
    assert prompts[-3:] == [f"a photo of a {name} block." for name in COLOURS]


def test_bare_features_are_never_scored_against_a_guessed_backbone(prompts, caplog):
    world = World(width=1024)
    (features, labels), (queries, truth) = world.draw(4), world.draw(9)
    names = np.array(["ant", "bee", "cat", "dog"])
    classifier = FewShotClassifier().fit(features, names[labels])
    assert not prompts
    assert classifier.score(queries, names[truth]) > 0.9


def test_an_english_backbone_relies_on_the_images_for_other_scripts(lira, shapes, vit, prompts):
    (shapes / "train/red").rename(shapes / "train/红")
    assert "reads only English" in lira("adapt --data shapes --backbone", vit)
    assert prompts[-1] == "a photo of a thing."
    assert "cannot read 红" in lira("adapt --classes 红 blue --backbone", vit, status=1)


def test_descriptions_join_the_prompts(lira, shapes, vit, prompts):
    Path("about.json").write_text('{"Red": ["warm", "hot"], "green": "fresh", "blue": ["cold"]}')
    lira("adapt --data shapes --descriptions about.json --backbone", vit)
    assert prompts[:3] == ["a photo of a blue.", "cold", "cold"]
    assert prompts[-2:] == ["warm", "hot"]
    identities = [
        SourceReader(backbone=str(vit), descriptions=file).open("shapes").identity
        for file in (None, "about.json")
    ]
    assert identities[0] != identities[1]
    Path("about.json").write_text('{"red": ["warm"]}')
    command = "adapt --data shapes --descriptions about.json --backbone"
    assert "no descriptions of blue, green" in lira(command, vit, status=1)


def test_a_protocols_prototype_rule_reaches_the_classifier():
    text = np.random.RandomState(0).randn(4, 2, 48) * [[1], [9]]
    write_bank(Path("toy.npz"), text_features=text)
    classifier = FewShotClassifier("zero-shot", protocol="clap", views=0).fit_dataset("toy.npz")
    expected = text.mean(1) / np.linalg.norm(text.mean(1), axis=1, keepdims=True)
    np.testing.assert_allclose(classifier.model_.adapter.weights, expected, atol=1e-5)


def test_a_class_may_have_a_name_and_no_image(lira, shapes, vit):
    (shapes / "train/violet").mkdir()
    assert "violet (0)" in lira("adapt --data shapes --backbone", vit)
    assert "violet" in lira("adapt --data shapes --method lira --backbone", vit, status=1)
    classifier = FewShotClassifier(backbone=str(vit))
    classifier.fit(*labelled(shapes), class_names=[*COLOURS, "violet"])
    assert classifier.classes_.tolist() == [*COLOURS, "violet"]


def test_a_classifier_reads_new_images_by_its_own_range_and_bands(lira, vit):
    for split, indices in (("train", range(3)), ("new", [5])):
        for name, colour in COLOURS.items():
            Path(split, name).mkdir(parents=True)
            for index in indices:
                counts = 5000 + 4 * np.asarray(picture(colour, index), np.uint16)
                bands = np.moveaxis(np.dstack([counts[..., :2], counts]), 2, 0)
                tifffile.imwrite(Path(split, name, f"{index}.tif"), bands)
    assert "--bands" in lira("adapt --data train --backbone", vit, status=1)
    assert "--value-range 50" in lira("adapt --data train --bands 3 4 5 --backbone", vit)
    lira("predict model.safetensors new")
    assert [row["predicted"] for row in rows("predictions.csv")] == list(COLOURS)
    lira("embed --data new --ignore-labels --bands 1 --out new.npz --backbone", vit)
    assert "Embed it again with" in lira("predict model.safetensors new.npz", status=1)


def test_a_subject_at_the_end_of_a_wide_image_is_seen(vit):
    def wide(colour, index):
        image = Image.new("RGB", (240, 44), "white")
        image.paste(picture(colour, index))
        return image

    train, test = ([wide(c, i) for c in COLOURS.values() for i in some] for some in ((0, 9), (5,)))
    classifier = FewShotClassifier(backbone=str(vit)).fit(train, np.repeat([*COLOURS], 2))
    assert classifier.predict(test).tolist() == list(COLOURS)


def test_an_unlabelled_folder_is_embedded_and_predicted(lira, shapes, vit):
    lira("adapt --data shapes --backbone", vit)
    assert "3 images with no labels" in lira(
        "embed --data shapes/test/red --out p.npz --backbone", vit
    )
    lira("predict model.safetensors p.npz shapes/test/red")
    from_bank, from_files = np.split(np.array(rows("predictions.csv")), 2)
    for one, other in zip(from_bank, from_files, strict=True):
        assert one["path"] == other["path"]
        assert float(one["confidence"]) == pytest.approx(float(other["confidence"]), abs=0.02)
