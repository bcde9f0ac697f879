"""Tiny random models of each design, saved as their libraries save them."""

import json

import open_clip
import pytest
import safetensors.torch
import timm
import torch

from lira_pl.encoders import batches

WORDS = ["<pad>", "<eos>", "<unk>", "a", "photo", "of", "cat", "two", "red", "cars", "blue", "green", "猫"]  # fmt: skip
TINY_VIT = {"embed_dim": 32, "depth": 4, "num_heads": 2, "patch_size": 8}


def _save(model, file):
    state = model.state_dict()
    for name, values in state.items():  # Untrained norms, gains and biases would hide mistakes.
        if values.is_floating_point() and values.ndim != 0:
            noise = torch.rand(values.shape) if values.ndim == 1 else torch.randn(values.shape) / 8
            values += 0.3 * noise - 0.15 * name.endswith("bias")
    safetensors.torch.save_file(state, file)


def _timm_folder(folder, architecture, side, changes, **preprocessing):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = timm.create_model(architecture, **changes)
        _save(model, folder / "model.safetensors")
    settings = model.pretrained_cfg | {"input_size": [3, side, side]} | preprocessing
    config = {"architecture": architecture, "model_args": changes, "pretrained_cfg": settings}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="session")
def dino(tmp_path_factory):
    """Saved for 336 pixels, so its positions must be resampled for 224."""
    changes = TINY_VIT | {"patch_size": 28, "img_size": 336}
    return _timm_folder(tmp_path_factory.mktemp("dino"), "vit_small_patch14_dinov2", 336, changes)


@pytest.fixture(scope="session")
def registers(tmp_path_factory):
    folder, changes = tmp_path_factory.mktemp("reg"), TINY_VIT | {"img_size": 32, "num_heads": 1}
    return _timm_folder(folder, "vit_small_patch14_reg4_dinov2", 32, changes, crop_pct=0.9)


@pytest.fixture(scope="session")
def unusual_timm_vit(tmp_path_factory):
    folder, changes = tmp_path_factory.mktemp("qk"), TINY_VIT | {"img_size": 32, "qk_norm": True}
    return _timm_folder(folder, "vit_tiny_patch16_224", 32, changes, crop_mode="border")


@pytest.fixture(scope="session")
def convnet(tmp_path_factory):
    return _timm_folder(tmp_path_factory.mktemp("convnet"), "test_resnet", 64, {})


@pytest.fixture(scope="session")
def siglip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("siglip")
    vision = {
        "image_size": 32,
        "timm_model_name": "vit_base_patch16_siglip_224",
        "timm_pool": "map",
        "timm_proj": "none",
        "timm_model_kwargs": TINY_VIT | {"img_size": 32},
    }
    text = {
        **{"context_length": 12, "vocab_size": len(WORDS), "width": 16, "heads": 2, "layers": 2},
        **{"no_causal_mask": True, "proj_bias": True, "pool_type": "last"},
        "hf_tokenizer_name": "timm/ViT-B-16-SigLIP2",
        "tokenizer_kwargs": {"clean": "canonicalize"},
        "norm_kwargs": {"eps": 1e-6},
        "act_kwargs": {"approximate": "tanh"},
    }
    model = {"embed_dim": 32, "vision_cfg": vision, "text_cfg": text}
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        _save(open_clip.CustomTextCLIP(**model), folder / "open_clip_model.safetensors")
    preprocessing = {"mean": [0.5] * 3, "std": [0.5] * 3, "resize_mode": "squash"}
    config = {"model_cfg": model | {"custom_text": True}, "preprocess_cfg": preprocessing}
    (folder / "open_clip_config.json").write_text(json.dumps(config))

    words = {"Sequence": {"id": "A", "type_id": 0}}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {
            "type": "WordLevel",
            "vocab": {word: number for number, word in enumerate(WORDS)},
            "unk_token": "<unk>",
        },
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [words, {"SpecialToken": {"id": "<eos>", "type_id": 0}}],
            "pair": [words, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {"<eos>": {"id": "<eos>", "ids": [1], "tokens": ["<eos>"]}},
        },
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"pad_token": "<pad>"}))
    return folder


@pytest.fixture
def encoded(monkeypatch):
    """The (picture, view) pairs that reach a model, once for each model."""
    pairs, original = [], batches._answer

    def spy(job, **options):
        for picture, wanted in job:
            pairs.extend((picture.name, view.index) for views in wanted.values() for view in views)
        return original(job, **options)

    monkeypatch.setattr(batches, "_answer", spy)
    return pairs
