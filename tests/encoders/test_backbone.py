import json
import shutil
from pathlib import Path

import open_clip
import pytest
import torch

from lira_pl.encoders import open_clip_models
from lira_pl.encoders.backbone import locate_backbone
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.encoders.names import canonical_name, display_name
from lira_pl.errors import LiraError
from lira_pl.storage.hashing import file_digest, fingerprint
from tests.helpers import CPU, PICTURES


def test_names(vit, dino, tmp_path):
    odd = shutil.copytree(vit, tmp_path / "c++ model")
    assert canonical_name("c++ model+dinov2") == f"{odd}+dinov2"
    assert display_name(f"{odd}+{dino}") == f"c++ model+{dino.name}"
    assert display_name("siglip2+timm:resnet18.a1_in1k") == "siglip2+timm:resnet18.a1_in1k"
    Path("RN50").mkdir()
    assert (canonical_name("RN50"), canonical_name("./RN50")) == ("RN50", str(tmp_path / "RN50"))


def test_a_folder_keeps_the_fingerprint_that_the_first_release_gave_it(vit):
    digests = [
        file_digest(vit / f"open_clip_{end}") for end in ("config.json", "model.safetensors")
    ]
    extractor, released = FeatureExtractor(str(vit)), fingerprint([digests, {}])
    assert extractor.identity == {"weights": released, "precision": "float32", "decoding": 1}
    assert released in extractor.fingerprints


def test_a_preset_and_a_folder_with_its_weights_are_one_backbone(vit, tmp_path, monkeypatch):
    """Identifying reads no tensor, so any file can stand for the published weights."""
    folder = shutil.copytree(vit, tmp_path / "offline")
    weights = folder / "open_clip_model.safetensors"
    monkeypatch.setattr(open_clip_models.open_clip, "download_pretrained", lambda _: str(weights))
    config = {"model_cfg": open_clip.get_model_config("RN50") | {"quick_gelu": True}}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    preset, local = FeatureExtractor("RN50", tmp_path), FeatureExtractor(str(folder), tmp_path)
    assert preset.fingerprint == local.fingerprint == preset.identity["weights"]
    assert local.identity["weights"] in local.fingerprints
    assert local.backbone.checkpoints[0].label == "RN50"

    config["model_cfg"]["quick_gelu"] = False  # The same file, and other features.
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    assert preset.fingerprint not in FeatureExtractor(str(folder), tmp_path).fingerprints


def test_a_stored_name_hides_the_folders_and_the_cache_finds_them(vit, dino, tmp_path, monkeypatch):
    shutil.copytree(vit, "models/a+b")
    shutil.copytree(dino, "models/second")
    made = FeatureExtractor("models/a+b+models/second", tmp_path / "cache")
    assert made.name == "a+b+second"
    monkeypatch.chdir(vit)
    assert locate_backbone(made.name, made.fingerprint, tmp_path / "cache") == made.backbone.name
    assert locate_backbone(made.name, made.fingerprint, tmp_path / "elsewhere") == made.name

    moved = FeatureExtractor(f"{vit}+{dino}", tmp_path / "cache")
    assert made.fingerprint in moved.fingerprints
    assert moved.sets == made.sets
    assert made.fingerprint not in FeatureExtractor(str(vit)).fingerprints
    shutil.rmtree(tmp_path / "models")
    assert locate_backbone(made.name, made.fingerprint, tmp_path / "cache") == f"{vit}+{dino}"


def test_a_hub_repository_is_followed_through_its_revisions(vit, gelu_vit, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository = tmp_path / "hub/models--me--clip"
    (repository / "refs").mkdir(parents=True)

    def publish(revision, weights, config):
        folder = shutil.copytree(weights, repository / "snapshots" / (revision * 40))
        shutil.copy(config / "open_clip_config.json", folder)
        (repository / "refs/main").write_text(revision * 40)
        hub = FeatureExtractor("hf-hub:me/clip", tmp_path, CPU)
        local = FeatureExtractor(str(folder), tmp_path / revision, CPU)
        torch.testing.assert_close(hub.images(PICTURES)[0], local.images(PICTURES)[0])
        shutil.copy(vit / "open_clip_model.safetensors", folder / "model.safetensors")  # Unread.
        assert FeatureExtractor(str(folder), tmp_path / revision).identity == hub.identity
        return hub.fingerprint

    revisions = [("a", vit, vit), ("b", gelu_vit, vit), ("c", vit, gelu_vit), ("d", vit, vit)]
    first, *changed, reverted = [publish(*revision) for revision in revisions]
    assert first == reverted
    assert len({first, *changed}) == 3


def test_random_weights_are_never_used(vit, resnet, dino, convnet, tmp_path):
    for good, other in ((vit, resnet), (dino, convnet)):
        folder = shutil.copytree(good, tmp_path / good.name)
        weights = Path(shutil.copy(next(other.glob("*.safetensors")), folder))
        with pytest.raises(LiraError, match="Could not load"):
            FeatureExtractor(str(folder), tmp_path).images(PICTURES)
        weights.write_bytes(weights.read_bytes()[:1000])
        with pytest.raises(LiraError, match="Could not load"):
            FeatureExtractor(str(folder), tmp_path).images(PICTURES)
        weights.unlink()
        with pytest.raises(LiraError, match="must hold"):
            FeatureExtractor(str(folder), tmp_path)


def test_mistaken_names(vit, dino, tmp_path):
    foreign = shutil.copytree(dino, tmp_path / "foreign")
    (foreign / "config.json").write_text('{"model_type": "dinov2"}')
    sound = ":".join(next(pair for pair in open_clip.list_pretrained() if "CLAP" in pair[0]))
    for name, message in {
        "ViT-B-32": "pretrained tag",
        "RN5": "Unknown backbone",
        f"{vit}+": "Unknown backbone",
        "timm:resnet19": "timm has no pretrained model",
        "timm:resnet18.nothing": "timm has no pretrained model",
        sound: "sound",
        str(foreign): "does not describe an open_clip or a timm model",
        f"{dino}+{vit}": "has no text tower",
        f"{vit}+{vit}": "twice",
    }.items():
        with pytest.raises(LiraError, match=message):
            FeatureExtractor(name, tmp_path)


def test_the_files_of_a_backbone(siglip, dino):
    assert set(FeatureExtractor(f"{siglip}+{dino}").files) == {*siglip.iterdir(), *dino.iterdir()}


def test_the_papers_spelling_of_a_preset_is_the_same_backbone():
    assert display_name("ViT-B/16+dinov2") == "ViT-B-16+dinov2"
