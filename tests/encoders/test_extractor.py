import logging
import shutil
import sys
import weakref

import pytest
import torch

from lira_pl.encoders import image_features
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.errors import LiraError
from lira_pl.images.picture import Picture
from lira_pl.images.rules import PixelRules
from lira_pl.images.views import augmented_views
from tests.helpers import CPU, PICTURES, REPOSITORY, run

SIGLIP_SETS = ["original", "original_block2", "original_block3", "original_block4"]
DINO_SETS = [name.replace("original", "dinov2") for name in SIGLIP_SETS]


def test_joined_models_give_what_each_gives_alone(siglip, dino, resnet, tmp_path, monkeypatch):
    opened, original = [], Picture.open
    pictures = [Picture.at(tmp_path / f"{one.name}.png") for one in PICTURES[::3]]
    for picture, source in zip(pictures, PICTURES[::3], strict=True):
        source.open().save(picture.source)
    monkeypatch.setattr(Picture, "open", lambda self: opened.append(self) or original(self))
    joined = FeatureExtractor(f"{siglip}+{dino}+{resnet}", tmp_path / "joined", CPU)
    features, _ = joined.images(pictures, augmented_views(1, 0.5))
    assert len(opened) == len(pictures)
    assert list(features) == list(joined.sets) == [*SIGLIP_SETS, *DINO_SETS, "clip"]
    assert all(x.shape == (3, 2, joined.sets[name].width) for name, x in features.items())
    assert len({one.fingerprint for one in joined.sets.values()}) == len(features)
    for folder, label in ((siglip, "original"), (dino, "dinov2"), (resnet, "clip")):
        alone = FeatureExtractor(str(folder), tmp_path, CPU)
        for name, x in alone.images(pictures, augmented_views(1, 0.5))[0].items():
            assert torch.equal(x, features[name.replace("original", label)])


def test_only_the_encoders_that_are_needed_run(siglip, dino, tmp_path, encoded):
    joined = FeatureExtractor(f"{siglip}+{dino}", tmp_path, CPU)
    assert list(joined.images(PICTURES, sets=["dinov2_block3"])[0]) == ["dinov2_block3"]
    FeatureExtractor(str(dino), tmp_path, CPU).images(PICTURES)  # It shares the cache.
    assert len(encoded) == len(PICTURES)
    with pytest.raises(LiraError, match=r"no feature set adapted\. It has original"):
        joined.images(PICTURES, sets=["adapted"])


def test_unreadable_pictures_and_progress(vit, tmp_path):
    (tmp_path / "bad.png").write_bytes(b"not an image")
    bad, gone = Picture.at(tmp_path / "bad.png"), Picture.at(tmp_path / "gone.png")
    extractor, seen = FeatureExtractor(str(vit), tmp_path, CPU), []
    expected = extractor.images(PICTURES[:1])[0]["original"]
    pictures = [bad, PICTURES[0], gone, PICTURES[1], bad]
    features, unreadable = extractor.images(pictures, progress=lambda *step: seen.append(step))
    assert list(unreadable) == [0, 2, 4]
    assert len(features["original"]) == 2
    assert torch.equal(features["original"][:1], expected)
    assert seen == [(4, 5), (5, 5)]
    assert extractor.images([])[0]["original"].shape == (0, 1, 32)


@pytest.mark.parametrize("backbone", ["resnet", "siglip"])
def test_each_view_is_encoded_once_and_to_the_same_bits(backbone, request, tmp_path, encoded):
    def features(cache, pictures, *views):
        folder = request.getfixturevalue(backbone)
        return FeatureExtractor(str(folder), cache, CPU).images(pictures, *views)[0]["original"]

    features(tmp_path, [*PICTURES[:3], Picture("copy", PICTURES[0].source)])
    views = augmented_views(2, 0.5)
    in_two_runs = features(tmp_path, PICTURES[:5], views)
    assert len(encoded) == 5 * 3
    assert torch.equal(features(tmp_path / "other", PICTURES[4::-1], views).flip(0), in_two_runs)


def test_whatever_changes_a_feature_changes_its_key(vit, gelu_vit, tmp_path, encoded, monkeypatch):
    folder = shutil.copytree(vit, tmp_path / "model")

    def encodes(precision="float32", area=0.5, picture=PICTURES[0]):
        encoded.clear()
        extractor = FeatureExtractor(str(folder), tmp_path, CPU, precision)
        extractor.images([picture], augmented_views(1, area))
        return len(encoded)

    assert [encodes(), encodes(), encodes(area=0.08), encodes("bfloat16")] == [2, 0, 1, 2]
    assert encodes(picture=PICTURES[0].with_rules(PixelRules("pad"))) == 2
    for name in ("open_clip_model.safetensors", "open_clip_config.json"):
        shutil.copyfile(gelu_vit / name, folder / name)
        assert encodes() == 2
    monkeypatch.setattr(image_features, "DECODING_VERSION", -1)
    assert encodes() == 2


def test_features_that_are_not_kept_stay_in_memory(vit, tmp_path, encoded):
    extractor = FeatureExtractor(str(vit), tmp_path, CPU)
    for _ in range(2):
        extractor.images(PICTURES, keep=False)
    assert len(encoded) == len(PICTURES)
    assert not (tmp_path / "images").exists()


def test_automatic_precision(vit, siglip, dino, resnet, convnet, monkeypatch):
    def chosen(name):
        return FeatureExtractor(str(name), device=CPU, precision="auto").precision

    monkeypatch.setattr("lira_pl.encoders.extractor.has_native_bfloat16", lambda _: True)
    assert {chosen(vit), chosen(f"{siglip}+{dino}")} == {"bfloat16"}
    assert {chosen(resnet), chosen(f"{resnet}+{dino}"), chosen(convnet)} == {"float32"}
    monkeypatch.setattr("lira_pl.encoders.extractor.has_native_bfloat16", lambda _: False)
    assert chosen(vit) == "float32"


def test_the_callers_state_neither_changes_features_nor_is_changed(siglip, convnet, tmp_path):
    def state():
        levels = [logging.getLogger(name).level for name in ("open_clip", "timm")]
        return torch.get_rng_state().tolist(), levels, torch.get_num_threads()

    def features(cache):
        extractor = FeatureExtractor(f"{siglip}+{convnet}", cache, CPU)
        return extractor.images(PICTURES[:1], keep=False)[0], extractor.text([["a cat"]])

    before, expected = state(), features(tmp_path / "first")
    with torch.autocast("cpu"):
        torch.testing.assert_close(features(tmp_path / "second"), expected, rtol=0, atol=0)
    assert state() == before


def test_a_warm_start_imports_no_model_library_and_hashes_nothing(siglip, dino, tmp_path):
    name = f"{siglip}+{dino}"
    FeatureExtractor(name, tmp_path).text([["a cat"]])
    assert FeatureExtractor(name, tmp_path).sets
    script = f"""
import hashlib, sys
from PIL import Image
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.images.picture import Picture
del hashlib.file_digest
extractor = FeatureExtractor({name!r}, {str(tmp_path)!r}, precision="auto")
assert len(extractor.images([Picture("new", Image.new("RGB", (9, 9)))])[0]) == 8
assert not {{"open_clip", "timm", "torchvision", "tokenizers"}} & sys.modules.keys()
"""
    run(sys.executable, "-c", script, cwd=REPOSITORY)


def test_the_text_tower_is_let_go_before_images_are_encoded(vit, tmp_path):
    extractor = FeatureExtractor(str(vit), tmp_path, CPU)
    expected = extractor.text([["a cat"]])
    tower = weakref.ref(extractor._text._tower)
    extractor.images(PICTURES[:1])
    assert tower() is None
    assert torch.equal(extractor.text([["a cat"], ["a dog"]])[:1], expected)


def test_automatic_float32_caches_the_same_bits_as_float32(resnet, tmp_path):
    FeatureExtractor(str(resnet), tmp_path, CPU, "auto").images(PICTURES[:1])
    cached, fresh = (
        FeatureExtractor(str(resnet), cache, CPU).images(PICTURES)[0]["original"]
        for cache in (tmp_path, tmp_path / "fresh")
    )
    assert torch.equal(cached, fresh)
