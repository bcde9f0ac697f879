import logging
import shutil
import warnings
from pathlib import Path

import open_clip
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from lira_pl.datamodules.encoder_training import plain_view
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.encoders.preprocessing import Preprocessing
from lira_pl.experiments.encoder_training import train_encoder
from lira_pl.images.picture import Picture
from lira_pl.images.rules import PixelRules
from lira_pl.modules.dino import dino_loss
from lira_pl.modules.encoder_training import EncoderModule
from lira_pl.settings.encoders import EncoderTraining
from tests.helpers import CPU, LIRA, PICTURES, encoder_adapter, rows, run, wandb_runs

TRAIN = "train-encoder --accelerator cpu --data shapes --batch-size 6 --micro-batch 3 --size 4 --prototypes 32 --local-crops 2"


def features(vit, adapter):
    sets, _ = FeatureExtractor(str(vit), device=CPU, adapter=adapter).images(PICTURES)
    return sets["adapted" if adapter else "original"][:, 0]


@pytest.mark.parametrize("kind", ["bottleneck", "lora"])
def test_an_untrained_adapter_gives_exactly_clips_features(vit, kind):
    assert torch.equal(
        features(vit, encoder_adapter(vit, kind, trained=False)), features(vit, None)
    )


@pytest.mark.parametrize("kind", ["bottleneck", "lora"])
def test_the_tuned_path_equals_open_clip_with_the_layers_added(vit, kind):
    adapter = encoder_adapter(vit, kind, trained=True)
    model, transform = open_clip.create_model_from_pretrained(f"local-dir:{vit}")
    model.eval().requires_grad_(False)
    x = model.visual._embeds(torch.stack([transform(picture.open()) for picture in PICTURES]))
    for block, layer in zip(model.visual.transformer.resblocks, adapter.layers, strict=True):
        if kind == "lora":
            block.attn.in_proj_weight += torch.cat(
                [b @ a for a, b in zip(layer.a, layer.b, strict=True)]
            )
            x = block(x)
        else:
            h = x + block.attention(block.ln_1(x))
            x = h + block.mlp(block.ln_2(h)) + 0.03 * layer.up(layer.down(h).relu())
    expected = model.visual.ln_post(x[:, 0]) @ model.visual.proj
    torch.testing.assert_close(features(vit, adapter), expected, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(expected, features(vit, None), atol=1e-3)


def test_dino_loss():
    student, teacher = torch.randn(6, 3, 8, generator=torch.Generator().manual_seed(0)).split(
        [4, 2]
    )
    pairs = [
        F.cross_entropy(student[s] / 0.1, teacher[t].softmax(1))
        for t in range(2)
        for s in range(4)
        if s != t
    ]
    torch.testing.assert_close(dino_loss(student, teacher.softmax(2)), torch.stack(pairs).mean())


@pytest.mark.parametrize("variant", ["bottleneck", "lora", "dino"])
def test_training_resumes_to_the_same_adapter(lira, shapes, vit, variant, monkeypatch):
    command = f"{TRAIN} --variant {variant} --epochs 5 --checkpoint-steps 3 --teacher-momentum 0.5 --backbone {vit} --out"
    lira(command, "whole.safetensors")
    batches, original = [], EncoderModule.on_train_batch_start

    def stop_twice(module, batch, index):
        batches.append(index)
        if len(batches) in (10, 14):
            raise OSError("stopped")
        original(module, batch, index)

    monkeypatch.setattr(EncoderModule, "on_train_batch_start", stop_twice)
    lira(command, "broken.safetensors", status=1)
    lira(command, "broken.safetensors", status=1)  # Before it has reached another checkpoint.
    lira(command, "broken.safetensors")
    assert batches == [*range(10), *range(6, 10), *range(6, 20)]
    lira(command, "broken.safetensors")  # Once more, after the last checkpoint.
    whole, broken = (
        EncoderAdapter.load(Path(f"{name}.safetensors")) for name in ("whole", "broken")
    )
    torch.testing.assert_close(broken.state_dict(), whole.state_dict())
    assert not torch.equal(features(vit, whole), features(vit, None))
    curves = [
        rows(next(Path(f"{name}-training").glob("*/loss.csv"))) for name in ("whole", "broken")
    ]
    assert curves[0] == curves[1]
    assert len(curves[0]) == 10


def test_two_devices_in_mixed_precision(shapes, vit):
    run(
        *LIRA,
        *TRAIN.split(),
        "--backbone",
        vit,
        "--devices",
        2,
        "--precision",
        "bfloat16",
        "--epochs",
        20,
    )
    losses = [float(row["loss"]) for row in rows(next(Path("adapter-training").glob("*/loss.csv")))]
    assert len(losses) == 40
    assert losses[-1] < 0.7 * losses[0]
    (logged,) = wandb_runs("adapter-training")
    assert [row["loss"] for row in logged["history"]] == pytest.approx(losses)


def test_every_command_takes_the_adapter(lira, shapes, vit, gelu_vit, resnet):
    encoder_adapter(vit, "bottleneck", trained=True).save(Path("a.safetensors"))
    given = "--data shapes --encoder-adapter a.safetensors"
    lira(f"eval {given} --methods tip tip++ --shots 2 --out study")
    lira(f"embed {given} --out shapes.npz")
    lira("eval --data shapes.npz --methods tip tip++ --shots 2 --out from-bank")
    assert [row["nll"] for row in rows("from-bank/results.csv")] == [
        row["nll"] for row in rows("study/results.csv")
    ]
    lira(f"overlap {given} --out study --wandb offline")
    assert [row["features"] for row in rows("study/overlap.csv")] == [
        "original",
        "pruned",
        "adapted",
    ]
    assert "overlap/adapted" in next(wandb_runs("study"))["history"][0]
    lira("report study")
    assert "Overlap reduction against accuracy gain" in Path("runs/report/report.html").read_text(
        "utf-8"
    )

    lira(f"eval {given} --methods lira --shots 1 --seeds 1")
    assert [row["variant"] for row in rows("runs/eval/results.csv")] == ["", "features=adapted"]
    assert "other weights" in lira(f"eval {given} --backbone", gelu_vit, status=1)
    assert "is not one" in lira(TRAIN, "--backbone", resnet, status=1)

    lira(f"adapt {given}")
    Path("a.safetensors").unlink()  # The classifier has its own copy.
    lira("predict model.safetensors shapes/test shapes.npz")
    confidences = [float(row["confidence"]) for row in rows("predictions.csv")]
    assert confidences[:9] == pytest.approx(confidences[9:], abs=1e-3)


def test_a_small_folder_trains_with_the_defaults_and_changes_no_process_state(shapes, vit):
    def state():
        level = logging.getLogger("lightning.pytorch").level
        return torch.get_rng_state().tolist(), level, list(warnings.filters)

    shutil.copytree(shapes / "train/red", "flat")
    small = {"backbone": str(vit), "accelerator": "cpu", "wandb": "disabled", "epochs": 1}
    before = state()
    train_encoder(EncoderTraining(data=["shapes"], **small))
    train_encoder(EncoderTraining(data=["flat"], variant="dino", prototypes=8, **small))
    assert state() == before
    assert len(list(Path("adapter-training").glob("*/loss.csv"))) == 2
    assert str(vit.parent).encode() not in Path("adapter.safetensors").read_bytes()
    assert EncoderAdapter.load(Path("adapter.safetensors")).locate_backbone() == str(vit)


def test_training_replaces_only_its_own_kind_of_file(lira, shapes, vit):
    folder = shutil.copytree(vit, Path("clip"))
    weights = folder / "open_clip_model.safetensors"
    shutil.copy(weights, "other.safetensors")
    command = f"{TRAIN} --backbone clip --out"
    assert "is one of the inputs" in lira(command, weights, status=1)
    assert "did not write it" in lira(command, "other.safetensors", status=1)
    assert weights.read_bytes() == Path("other.safetensors").read_bytes()
    lira(command, "shapes/train/a.safetensors")
    assert "3 classes" in lira("adapt --data shapes --backbone clip")


def test_training_refuses_what_it_cannot_learn_from(lira, shapes, vit):
    dino = f"train-encoder --variant dino --micro-batch 3 --backbone {vit} --data"
    assert "at least two images at once" in lira(dino, shapes, "--batch-size", 7, status=1)
    Path("damaged").mkdir()
    Path("damaged/a.jpg").write_text("not an image")
    assert "None of the" in lira(dino, "damaged", "--skip-unreadable", status=1)


def test_a_stray_slurm_checkpoint_is_not_loaded(lira, shapes, vit, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "1")
    monkeypatch.setenv("SLURM_JOB_NAME", "job")
    for name in ("PROCID", "LOCALID", "NODEID"):
        monkeypatch.setenv(f"SLURM_{name}", "0")
    Path("hpc_ckpt_1.ckpt").write_text("of another project")
    lira(TRAIN, "--backbone", vit)


@pytest.mark.parametrize(("framing", "sees_the_end"), [("squash", True), ("native", False)])
def test_training_sees_an_image_by_its_rules(framing, sees_the_end):
    wide = Image.new("RGB", (400, 40))
    wide.paste("white", (0, 0, 100, 40))
    picture = Picture("wide", wide, PixelRules(framing))
    (view,) = plain_view(Preprocessing(32, 32, [0] * 3, [1] * 3), picture)
    assert (view.getpixel((2, 16)) == (255, 255, 255)) == sees_the_end
