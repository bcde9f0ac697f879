import errno
import shutil
from pathlib import Path

import numpy as np
import open_clip
import pytest
import safetensors.torch
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

from lira_pl.encoders import encoder as encoder_module
from lira_pl.encoders.encoder import Encoder
from lira_pl.encoders.prompts import class_prompts
from lira_pl.encoders.towers import Towers
from lira_pl.errors import LiraError
from lira_pl.images.picture import Picture
from lira_pl.images.views import augmented_views
from lira_pl.sources.digits import read_digits
from tests.helpers import CPU, PICTURES


def eager(name, tag, pictures, prompts):
    model, transform = open_clip.create_model_from_pretrained(name, tag)
    with torch.no_grad():
        images = model.eval().encode_image(torch.stack([transform(p.open()) for p in pictures]))
        return images, model.encode_text(open_clip.get_tokenizer(name)(prompts))


@pytest.fixture
def encoded(monkeypatch):
    """The (picture, view) pairs that reach the model."""
    pairs, original = [], Towers._answer

    def spy(self, tower, job, pad):
        pairs.extend((one.name, view.index) for one, views in job for view in views)
        return original(self, tower, job, pad)

    monkeypatch.setattr(Towers, "_answer", spy)
    return pairs


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("backbone", ["vit", "gelu_vit", "unusual_vit", "resnet"])
def test_tuned_towers_equal_open_clip(backbone, fused, request, tmp_path, monkeypatch):
    if not fused:
        monkeypatch.setattr("lira_pl.encoders.towers.can_fuse", lambda *_: False)
    folder, prompts = request.getfixturevalue(backbone), ["a", "a much longer prompt", "two words"]
    encoder = Encoder(str(folder), tmp_path, CPU)
    ours = encoder.images(PICTURES).features[:, 0], encoder.text([prompts])[0]
    torch.testing.assert_close(
        ours, eager(f"local-dir:{folder}", None, PICTURES, prompts), atol=2e-5, rtol=1e-4
    )


@pytest.mark.weights
@pytest.mark.parametrize("backbone", ["RN50", "ViT-B-16"])
def test_real_logits_do_not_drift(backbone):
    photographs = [
        Picture("photo", Image.fromarray(pixels)) for pixels in load_sample_images().images
    ]
    pictures = photographs + read_digits().splits["train"].pictures[:10]
    prompts = [f"a photo of a {name}." for name in ("temple", "flower", *"0123456789")]
    encoder = Encoder(backbone)

    def logits(images, text):
        return 100 * torch.cosine_similarity(images[:, None], text, 2)

    ours = logits(encoder.images(pictures).features[:, 0], encoder.text([prompts])[0])
    theirs = logits(*eager(f"{backbone}-quickgelu", "openai", pictures, prompts))
    assert (ours - theirs).square().mean().sqrt() < 0.01
    assert ours[:2].argmax(1).tolist() == [0, 1]
    assert encoder.logit_scale == pytest.approx(100)


def test_each_view_is_encoded_once_and_to_the_same_bits(resnet, tmp_path, encoded):
    Encoder(str(resnet), tmp_path, CPU).images([*PICTURES[:3], Picture("copy", PICTURES[0].source)])
    views = augmented_views(2, 0.5)
    in_two_runs = Encoder(str(resnet), tmp_path, CPU).images(PICTURES[:5], views).features
    assert len(encoded) == 5 * 3
    at_once = Encoder(str(resnet), tmp_path / "other", CPU).images(PICTURES[4::-1], views).features
    assert torch.equal(at_once.flip(0), in_two_runs)


def test_whatever_changes_a_feature_changes_its_key(vit, gelu_vit, tmp_path, encoded, monkeypatch):
    folder, one = shutil.copytree(vit, tmp_path / "model"), PICTURES[:1]

    def encodes(precision="float32", area=0.5):
        encoded.clear()
        Encoder(str(folder), tmp_path, CPU, precision).images(one, augmented_views(1, area))
        return len(encoded)

    assert [encodes(), encodes(), encodes(area=0.08), encodes("bfloat16")] == [2, 0, 1, 2]
    for name in ("open_clip_model.safetensors", "open_clip_config.json"):
        shutil.copyfile(gelu_vit / name, folder / name)
        assert encodes() == 2
    monkeypatch.setattr(encoder_module, "DECODING_VERSION", -1)
    assert encodes() == 2


def test_a_hub_repository_is_followed_through_its_revisions(vit, gelu_vit, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository = tmp_path / "hub/models--me--clip"
    (repository / "refs").mkdir(parents=True)

    def publish(revision, weights, config):
        folder = shutil.copytree(weights, repository / "snapshots" / (revision * 40))
        shutil.copy(config / "open_clip_config.json", folder)
        (repository / "refs/main").write_text(revision * 40)
        encoder = Encoder("hf-hub:me/clip", tmp_path, CPU)
        ours = encoder.images(PICTURES).features[:, 0], encoder.text([["a"]])[0]
        expected = eager("hf-hub:me/clip", None, PICTURES, ["a"])
        torch.testing.assert_close(ours, expected, atol=2e-5, rtol=1e-4)
        shutil.copy(vit / "open_clip_model.safetensors", folder / "model.safetensors")  # Unread.
        assert Encoder("hf-hub:me/clip", tmp_path, CPU).identity == encoder.identity
        return encoder.backbone.fingerprint

    revisions = [("a", vit, vit), ("b", gelu_vit, vit), ("c", vit, gelu_vit), ("d", vit, vit)]
    first, *changed, reverted = [publish(*revision) for revision in revisions]
    assert first == reverted
    assert len({first, *changed}) == 3


def test_weights_that_open_clip_does_not_read_leave_the_fingerprint_alone(vit, tmp_path):
    folder = shutil.copytree(vit, tmp_path / "clip")
    original = folder / "open_clip_model.safetensors"
    torch.save(safetensors.torch.load_file(original), folder / "open_clip_pytorch_model.bin")
    original.unlink()
    before = Encoder(str(folder), tmp_path, CPU).identity
    (folder / "pytorch_model.bin").write_bytes(b"for another library")
    assert (after := Encoder(str(folder), tmp_path, CPU)).identity == before
    assert after.text([["a"]]).isfinite().all()


@pytest.mark.parametrize("damage", ["flipped bit", "cut short", "empty"])
def test_a_damaged_cache_is_rebuilt(vit, tmp_path, damage):
    def everything():
        encoder = Encoder(str(vit), tmp_path, CPU)
        return encoder.images(PICTURES).features, encoder.text([["a"]]), encoder.logit_scale

    before = everything()
    for file in [*tmp_path.rglob("*.npz"), *tmp_path.rglob("*.json")]:
        content = bytearray(file.read_bytes())
        content[-len(content) // 2] ^= 1
        file.write_bytes({"flipped bit": content, "cut short": content[:90], "empty": b""}[damage])
    torch.testing.assert_close(everything(), before, rtol=0, atol=0)


def test_a_full_disk_is_a_clear_error_and_leaves_nothing_behind(vit, tmp_path, monkeypatch):
    def fill(file, **_):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", fill)
    with pytest.raises(LiraError, match=r"No space left.*free some space"):
        Encoder(str(vit), tmp_path, CPU).images(PICTURES)
    assert not list((tmp_path / "images").glob("*/*"))


def test_random_weights_are_never_used(vit, resnet, tmp_path):
    folder = Path(shutil.copytree(vit, tmp_path / "model"))
    shutil.copy(resnet / "open_clip_model.safetensors", folder)
    with pytest.raises(LiraError, match="Could not load"):
        Encoder(str(folder), tmp_path).images(PICTURES)
    (folder / "open_clip_model.safetensors").unlink()
    for name, message in (
        (str(folder), "must hold"),
        ("ViT-B-32", "pretrained tag"),
        ("RN5", "Unknown backbone"),
        (
            ":".join(next(pair for pair in open_clip.list_pretrained() if "CLAP" in pair[0])),
            "sound",
        ),
    ):
        with pytest.raises(LiraError, match=message):
            Encoder(name, tmp_path)


def test_prompts(vit, tmp_path):
    assert class_prompts(["sea_lion {x}"], ["a {}.", "{}"]) == [["a sea lion {x}.", "sea lion {x}"]]
    assert class_prompts(["sea_lion"], ["{}"], keep_underscores=True) == [["sea_lion"]]
    with pytest.raises(LiraError, match="has no"):
        class_prompts(["cat"], ["a photo"])
    encoder = Encoder(str(vit), tmp_path)
    assert encoder.text([["a " * 75]]).shape == (1, 1, 32)
    with pytest.raises(LiraError, match="longer than the 77 tokens"):
        encoder.text([["a " * 76]])


def test_a_tokenizer_may_put_a_class_token_after_the_padding(vit, tmp_path, monkeypatch):
    def tokenizer(texts, context_length=77):
        tokens = open_clip.tokenize(texts, context_length - 1)
        return torch.nn.functional.pad(tokens, (0, 1), value=101)

    monkeypatch.setattr(open_clip, "get_tokenizer", lambda _: tokenizer)
    encoder = Encoder(str(vit), tmp_path)
    assert encoder.text([["a " * 74]]).shape == (1, 1, 32)
    with pytest.raises(LiraError, match="longer than"):
        encoder.text([["a " * 75]])
