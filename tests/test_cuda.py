from dataclasses import replace

import pytest
import torch

from lira_pl.adapters.lira import student_t
from lira_pl.adapters.registry import adapter_class
from lira_pl.adapters.task import moved
from lira_pl.encoders.extractor import FeatureExtractor
from tests.helpers import FEATURE_METHODS, PICTURES, World, both_sets, fitted, rows

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("backbone", ["vit", "resnet"])
def test_features_equal_the_cpus(backbone, request, tmp_path):
    folder = str(request.getfixturevalue(backbone))
    cpu, cuda = (
        FeatureExtractor(folder, tmp_path / kind, torch.device(kind)).images(PICTURES)[0]
        for kind in ("cpu", "cuda")
    )
    torch.testing.assert_close(cuda, cpu, atol=1e-4, rtol=1e-4)
    texts = [
        FeatureExtractor(folder, tmp_path / kind, torch.device(kind)).text([["a cat"]])
        for kind in ("cpu", "cuda")
    ]
    torch.testing.assert_close(*texts, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("method", FEATURE_METHODS)
def test_adapters_equal_the_cpus(method):
    world = World()
    task, queries = world.task(4, views=2), both_sets(world.draw(5)[0])
    if adapter_class(method).learns_from_unlabelled:
        task = replace(task, unlabelled=both_sets(world.draw(10)[0]))
    on_gpu = fitted(method, task.to("cuda"))(moved(queries, "cuda"))
    torch.testing.assert_close(
        on_gpu.cpu().softmax(1), fitted(method, task)(queries).softmax(1), atol=0.02, rtol=0
    )


def test_fused_student_t(monkeypatch):
    monkeypatch.setattr(student_t, "_TERMS_WORTH_TRITON", 0)
    arguments = (
        1e4 * torch.randn(300, 513),
        torch.randn(7, 513),
        torch.rand(7, 513) + 1e-6,
        torch.full((7,), 3.0),
    )
    on_gpu = student_t.log_density(*(values.cuda() for values in arguments))
    torch.testing.assert_close(on_gpu.cpu(), student_t.log_density(*arguments))


def test_commands(lira, shapes, vit):
    lira(
        "train-encoder --accelerator cuda --precision bfloat16 --batch-size 4 --data",
        shapes,
        "--backbone",
        vit,
    )
    lira("train --accelerator cuda --shots 2 --encoder-adapter adapter.safetensors --data", shapes)
    lira("adapt --accelerator cuda --encoder-adapter adapter.safetensors --data", shapes)
    lira("predict model.safetensors", shapes / "test")
    assert len(rows("predictions.csv")) == 9
