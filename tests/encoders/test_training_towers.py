"""The towers with gradients, against open_clip's own model on prompts of full length."""

import pickle

import pytest
import torch
from torch.func import functional_call

from benchmarks.tower_steps import gradients, usual_loss
from lira_pl import FewShotDataModule, LiraError, create_adapter
from lira_pl.encoders.towers import Towers
from lira_pl.low_rank import LowRankUpdate
from tests.helpers import COLOURS, PICTURES, write_shapes

TEXTS = ["a photo of a cat", "a photo of two red cars", "a photo"]


def updates(count, width):
    torch.manual_seed(0)
    layers = [LowRankUpdate(width, 2, scale=0.7).eval() for _ in range(count)]
    for layer in layers:
        torch.nn.init.normal_(layer.b, std=0.3)
    return layers


@pytest.mark.parametrize(
    ("method", "backbone", "settings"),
    [
        ("coop", "resnet", {}),
        ("coop", "siglip", {"context_length": 3}),
        ("clip-lora", "vit", {}),
        ("clip-lora", "gelu_vit", {"frozen_blocks": 1}),
    ],
)
def test_gradients_equal_the_usual_loops(method, backbone, settings, request, tmp_path):
    colours = dict(zip(["blue", "two green cars", "red_cat"], COLOURS.values(), strict=True))
    folder = write_shapes(tmp_path / "shapes", colours=colours)
    task = FewShotDataModule(folder, backbone=request.getfixturevalue(backbone), shots=2).task()
    adapter = create_adapter(method, **settings)
    adapter.begin_training(task)
    for parameter in adapter.parameters():
        torch.nn.init.normal_(parameter, std=0.2, generator=task.generator)
    (queries,) = adapter.held_out_queries(task, torch.arange(6))
    expected = usual_loss(adapter, adapter.towers.pixels(task.raw.pictures), task.labels)
    adapter.training = True  # Its layers stay in evaluation mode, so there is no dropout.
    loss = adapter.loss((queries, task.labels))
    torch.testing.assert_close(loss, expected, rtol=1e-4, atol=1e-5)
    ours, theirs = gradients(adapter, loss), gradients(adapter, expected)
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()


def test_updates_in_siglip_equal_merged_weights(siglip):
    towers = Towers(str(siglip))
    image, text, model = updates(3, 32), updates(2, 16), towers.model
    names = [f"visual.trunk.blocks.{n}.attn.qkv.weight" for n in (1, 2, 3)]
    names += [f"text.transformer.resblocks.{n}.attn.in_proj_weight" for n in (0, 1)]
    merged = {
        name: model.get_parameter(name) + 0.7 * (layer.b @ layer.a).flatten(0, 1)
        for name, layer in zip(names, image + text, strict=True)
    }
    pixels = towers.pixels(PICTURES)
    given = (pixels.permute(0, 3, 1, 2) / 127.5 - 1, towers.tokenize(TEXTS))
    expected = functional_call(model, merged, given)[:2]
    for mode in (torch.enable_grad, torch.no_grad):
        with mode():
            found = towers.image(pixels, image), towers.text(TEXTS, inserts=text)
        for ours, theirs in zip(found, expected, strict=True):
            torch.testing.assert_close(
                torch.nn.functional.normalize(ours), theirs, atol=1e-4, rtol=0
            )


@pytest.mark.parametrize("backbone", ["vit", "siglip"])
def test_a_context_of_word_vectors_equals_the_words(backbone, request):
    towers = Towers(str(request.getfixturevalue(backbone)))
    names, starts = ["cat", "red cars", "cat"], ["a photo of", "two blue cars", "a red cat"]
    each = torch.stack([towers.word_vectors(start) for start in starts])
    for context, words in ((each[0], starts[:1] * 3), (each, starts)):
        tokens = towers.tokenize([f"{a} {b}" for a, b in zip(words, names, strict=True)])
        torch.testing.assert_close(towers.text(names, context), towers.model.encode_text(tokens))


@pytest.mark.parametrize("texts", [["a cat"], ["a cat", "a cat"], ["", "a cat"]])
def test_lone_equal_and_empty_prompts(vit, texts):
    towers = Towers(str(vit))
    torch.testing.assert_close(towers.text(texts), towers.model.encode_text(towers.tokenize(texts)))


@pytest.mark.parametrize("backbone", ["vit", "resnet", "unusual_vit"])
def test_gradients_reach_the_pixels(backbone, request):
    towers = Towers(str(request.getfixturevalue(backbone)))
    pixels = towers.pixels(PICTURES[:2]).float().requires_grad_()
    plain = towers.model.encode_image(towers._checkpoint.preprocessing.normalise(pixels))
    ours, theirs = (torch.autograd.grad(x.sum(), pixels)[0] for x in (towers.image(pixels), plain))
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()


def test_bfloat16_by_autocast_or_by_the_setting_is_near_float32(vit):
    def gradient(towers):
        layers = updates(2, 32)
        features = towers.image(towers.pixels(PICTURES), layers)
        return torch.autograd.grad(features.square().sum(), layers[0].a)[0]

    exact, rounded = gradient(Towers(str(vit))), gradient(Towers(str(vit), precision="bfloat16"))
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(gradient(Towers(str(vit))), rounded, rtol=0.02, atol=0.02)
    assert 0 < (rounded - exact).norm() < 0.05 * exact.norm()


def test_dropout_keeps_the_mean_update():
    (layer,), x = updates(1, 8), torch.ones(20_000, 8)
    expected, layer.dropout = layer(x[0]), 0.25
    dropped = layer.train()(x)
    assert dropped.std(0).min() > 0
    torch.testing.assert_close(dropped.mean(0), expected, atol=0.01, rtol=0)


def test_towers_that_a_test_loaded_can_be_trained_through_and_are_not_pickled(vit):
    towers = Towers(str(vit))
    with torch.inference_mode():
        towers.text(TEXTS)
    context = towers.word_vectors("a photo").requires_grad_()
    towers.text(TEXTS, context).sum().backward()
    assert context.grad.any()
    assert len(pickle.dumps(towers)) < 1000


def test_what_a_backbone_cannot_do_is_named(vit, resnet, dino):
    mistakes = {
        "plain vision transformer": lambda: Towers(str(resnet)).image_shape,
        "text tower, and .* has none": lambda: Towers(str(dino)).text_shape,
        "other weights": lambda: Towers(str(vit), ["0123"]).text(TEXTS),
        "longer than the 77 tokens": lambda: Towers(str(vit)).text(TEXTS, torch.zeros(75, 16)),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(LiraError, match=message):
            mistake()
