"""The towers against open_clip's and timm's own models."""

import shutil

import numpy as np
import open_clip
import pytest
import safetensors.torch
import timm
import torch
from open_clip.transform import PreprocessCfg, image_transform_v2
from PIL import Image
from sklearn.datasets import load_sample_images
from torchvision.transforms import Compose

from lira_pl import onednn
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.encoders.preprocessing import Preprocessing
from lira_pl.images.picture import Picture
from lira_pl.sources.digits import read_digits
from tests.helpers import CPU, PICTURES, encoder_adapter

CLOSE = {"atol": 5e-5, "rtol": 1e-4}
PROMPTS = ["a", "a much longer prompt", "two words"]


def ours(backbone, pictures=PICTURES, **options):
    features, _ = FeatureExtractor(str(backbone), device=CPU, **options).images(
        pictures, keep=False
    )
    return {name: views[:, 0] for name, views in features.items()}


def batch(transform, pictures):
    return torch.stack([transform(picture.open()) for picture in pictures])


def middle_layers(trunk, images, name, blocks):
    indices = [block - 1 for block in blocks]
    layers = trunk.forward_intermediates(images, indices, norm=True, intermediates_only=True)
    return {f"{name}_block{n}": layer.mean((2, 3)) for n, layer in zip(blocks, layers, strict=True)}


@torch.no_grad()
def open_clips(name, tag=None, pictures=PICTURES, blocks=()):
    model, transform = open_clip.create_model_from_pretrained(name, tag)
    images = batch(transform, pictures)
    features = {"original": model.eval().encode_image(images)}
    middle = middle_layers(model.visual.trunk, images, "original", blocks) if blocks else {}
    return model.requires_grad_(False), features | middle


def timms(name, pictures=PICTURES, side=None):
    size = {"img_size": side} if side else {}
    model = timm.create_model(name, pretrained=True, num_classes=0, **size)
    config = timm.data.resolve_data_config(size, model=model)
    return model.eval().requires_grad_(False), batch(timm.data.create_transform(**config), pictures)


@pytest.fixture(params=["oneDNN", "plain torch"])
def either_path(request, monkeypatch):
    monkeypatch.setenv(onednn.SWITCH, "1" if request.param == "oneDNN" else "0")


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("backbone", ["vit", "gelu_vit", "unusual_vit", "resnet"])
def test_openai_designs_equal_open_clip(backbone, request, tmp_path):
    folder = request.getfixturevalue(backbone)
    model, expected = open_clips(f"local-dir:{folder}")
    torch.testing.assert_close(ours(folder, cache=tmp_path), expected, **CLOSE)
    extractor = FeatureExtractor(str(folder), tmp_path, CPU)
    text = model.encode_text(open_clip.tokenize(PROMPTS))
    torch.testing.assert_close(extractor.text([PROMPTS])[0], text, **CLOSE)
    assert extractor.logit_scale == pytest.approx(float(model.logit_scale.exp()))
    assert (extractor._towers[0].layout is None) == (backbone == "unusual_vit")


@pytest.mark.usefixtures("either_path")
def test_siglip_equals_open_clip(siglip, tmp_path):
    model, expected = open_clips(f"local-dir:{siglip}", blocks=[2, 3, 4])
    torch.testing.assert_close(ours(siglip, cache=tmp_path), expected, **CLOSE)
    extractor = FeatureExtractor(str(siglip), tmp_path, CPU)
    tokens = torch.tensor([[3, 4, 5, 3, 6, 1] + [0] * 6, [12, 1] + [0] * 10])
    text = extractor.text([["A photo of a Cat.", "猫"]])[0]
    torch.testing.assert_close(text, model.encode_text(tokens), **CLOSE)
    assert extractor._towers[0].layout.stored_directly


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("backbone", ["dino", "registers", "unusual_timm_vit"])
def test_transformers_equal_timm(backbone, request, tmp_path):
    folder = request.getfixturevalue(backbone)
    model, images = timms(f"local-dir:{folder}", side=224 if backbone == "dino" else None)
    expected = {"original": model(images)} | middle_layers(model, images, "original", [2, 3, 4])
    torch.testing.assert_close(ours(folder, cache=tmp_path), expected, **CLOSE)
    is_tuned = FeatureExtractor(str(folder), tmp_path)._towers[0].is_tuned_transformer
    assert is_tuned == (backbone != "unusual_timm_vit")


def test_a_convolutional_model_gives_its_pooled_stages(convnet):
    model, images = timms(f"local-dir:{convnet}")
    second = model.layer2(model.layer1(model.maxpool(model.act1(model.bn1(model.conv1(images))))))
    expected = {
        "original": model(images),
        "original_stage3": second.mean((2, 3)),
        "original_stage4": model.layer3(second).mean((2, 3)),
    }
    torch.testing.assert_close(ours(convnet), expected, **CLOSE)


def test_weights_that_only_the_library_can_read(vit, tmp_path):
    folder = shutil.copytree(vit, tmp_path / "clip")
    original = folder / "open_clip_model.safetensors"
    state = {f"module.{name}": t for name, t in safetensors.torch.load_file(original).items()}
    torch.save({"state_dict": state}, folder / "open_clip_pytorch_model.bin")
    original.unlink()
    torch.testing.assert_close(ours(folder), ours(vit))
    pickled, plain = FeatureExtractor(str(folder)), FeatureExtractor(str(vit))
    torch.testing.assert_close(pickled.text([PROMPTS]), plain.text([PROMPTS]))
    assert pickled.logit_scale == plain.logit_scale


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("backbone", ["vit", "siglip", "registers", "resnet", "convnet"])
def test_bfloat16_rounds_only_a_little(backbone, request, tmp_path):
    folder = request.getfixturevalue(backbone)
    exact, rounded = (ours(folder, PICTURES[:2], precision=p) for p in ("float32", "bfloat16"))
    for name in exact:
        assert 0 < (rounded[name] - exact[name]).norm() / exact[name].norm() < 0.03


@pytest.mark.parametrize("mode", ["shortest", "longest", "squash"])
@pytest.mark.parametrize("size", [(32, 32), (24, 40)])
def test_resizing_equals_open_clip_to_the_bit(mode, size):
    config = PreprocessCfg(size=size, resize_mode=mode)
    theirs = Compose(image_transform_v2(config, is_train=False).transforms[:-2])
    own = Preprocessing(size[1], size[0], config.mean, config.std, resize_mode=mode)
    generator = np.random.default_rng(0)
    for height, width in generator.integers(9, 120, (60, 2)):
        image = Image.fromarray(generator.integers(0, 256, (height, width, 3), np.uint8))
        assert np.array_equal(own.resize_and_crop(image), theirs(image))


@pytest.mark.parametrize("backbone", ["siglip", "registers", "vit", "resnet"])
def test_the_plain_encoders_can_be_exported(backbone, request):
    folder = request.getfixturevalue(backbone)
    adapter = encoder_adapter(folder, "lora", trained=True) if backbone == "vit" else None
    encoder = FeatureExtractor(str(folder), adapter=adapter).plain_encoders()[-1]
    crops = [encoder.preprocessing.resize_and_crop(picture.open()) for picture in PICTURES[:3]]
    pixels, any_number = torch.from_numpy(np.stack(crops)), ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(encoder, (pixels[:2],), dynamic_shapes=any_number)
    assert "mkldnn" not in str(program.graph)
    expected = ours(folder, PICTURES[:3], adapter=adapter)
    expected = {"adapted": expected["adapted"]} if adapter else expected
    torch.testing.assert_close(program.module()(pixels), expected, **CLOSE)


def real_pictures():
    photographs = [Picture("photo", Image.fromarray(one)) for one in load_sample_images().images]
    return photographs + read_digits().splits["train"].pictures[:4]


def logits(images, text):
    return 100 * torch.cosine_similarity(images[:, None], text, 2)


@pytest.mark.weights
@pytest.mark.parametrize("backbone", ["RN50", "ViT-B-16"])
def test_real_logits_do_not_drift(backbone):
    pictures = real_pictures()
    prompts = [f"a photo of a {name}." for name in ("temple", "flower", *"0123")]
    extractor = FeatureExtractor(backbone)
    found = logits(ours(backbone, pictures)["original"], extractor.text([prompts])[0])
    model, features = open_clips(f"{backbone}-quickgelu", "openai", pictures)
    expected = logits(features["original"], model.encode_text(open_clip.tokenize(prompts)))
    assert (found - expected).square().mean().sqrt() < 0.01
    assert found[:2].argmax(1).tolist() == [0, 1]
    assert extractor.logit_scale == pytest.approx(100)
    if backbone == "RN50":  # As the first release's classifiers and results have it.
        assert extractor.fingerprint == extractor.identity["weights"] == "d104890db432cbcc"


@pytest.mark.weights
def test_the_real_siglip2_and_dinov2():
    pictures = real_pictures()[:2]
    model, expected = open_clips("ViT-B-16-SigLIP2", "webli", pictures, blocks=[6, 9, 12])
    dino, images = timms("vit_small_patch14_dinov2.lvd142m", pictures, side=224)
    expected |= {"dinov2": dino(images)} | middle_layers(dino, images, "dinov2", [6, 9, 12])
    found = ours("siglip2+dinov2", pictures)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)

    extractor = FeatureExtractor("siglip2+dinov2")
    text = extractor.text([["A photo of a temple.", "一朵花的照片"]])[0]
    assert logits(found["original"], text).argmax(1).tolist() == [0, 1]
    tokens = torch.tensor([[235250, 2686, 576, 476, 18464, 1] + [0] * 58])
    torch.testing.assert_close(text[:1], model.encode_text(tokens), atol=1e-4, rtol=1e-3)
    assert extractor.unreadable_names(["花"]) == []
