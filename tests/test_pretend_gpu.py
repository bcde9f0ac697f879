"""Mixing the CPU's tensors with a GPU's, found without a GPU.

Every tensor really stays on the CPU. Its storage is marked if it would be on the GPU, and whatever
CUDA would refuse is refused.
"""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from lira_pl import FewShotClassifier, hardware
from lira_pl.adapters.registry import adapter_class
from lira_pl.adapters.task import moved
from tests.helpers import FEATURE_METHODS, World, both_sets, fitted

GPU = torch.device("cuda:0")
_FOLLOW_THE_FIRST = {"to", "cpu", "cuda", "copy_", "type_as", "new_tensor", "view_as", "expand_as"}
_FOLLOW_THE_FIRST |= {"_has_compatible_shallow_copy_type"}  # `Module.to` asks this.
_INDEXING = {"__getitem__", "__setitem__"}  # A GPU's tensor takes indices from the CPU too.


def storage_of(tensor):
    if tensor.layout != torch.strided:
        return tensor  # A sparse tensor carries the mark itself.
    return tensor.untyped_storage()


def on_gpu(tensor):
    return getattr(storage_of(tensor), "on_gpu", False)


def is_device(value):
    return isinstance(value, torch.device) or (
        isinstance(value, str) and value[:3] in ("cpu", "cud")
    )


class PretendGpu(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        is_property = func.__name__ in ("__get__", "__set__")
        name = func.__self__.__name__ if is_property else func.__name__
        tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)]
        there = any(map(on_gpu, tensors))
        if there and name in ("device", "is_cuda", "is_cpu"):
            return {"device": GPU, "is_cuda": True, "is_cpu": False}[name]
        if there and name in ("numpy", "__array__"):
            raise TypeError("A GPU's tensor cannot become a NumPy array.")
        if name in ("device", "_parse_to", "untyped_storage") or func.__name__ == "__set__":
            return func(*args, **kwargs)

        if name in _INDEXING:
            if there and not on_gpu(args[0]):
                raise RuntimeError("A tensor on the CPU was indexed or filled from the GPU.")
            # A slice is filled by a copy, which may cross. Rows that a tensor picks are not.
            is_picked = any(isinstance(one, Tensor) for one in tree_leaves(args[1]))
            tensors = [one for one in (args[0], *args[2:]) if isinstance(one, Tensor) and is_picked]
        if name not in _FOLLOW_THE_FIRST and len({on_gpu(t) for t in tensors if t.ndim}) > 1:
            raise RuntimeError(f"{name} was given tensors on both the CPU and the GPU.")

        asked = kwargs.get("device") or {"cpu": "cpu", "cuda": GPU}.get(name)
        if name == "to":
            asked = asked or next(filter(is_device, args[1:]), None)
        if name in ("to", "type_as") and len(tensors) > 1:
            asked = GPU if on_gpu(tensors[1]) else "cpu"
        wanted = torch.device(asked).type == "cuda" if asked else there
        if not asked and name in _FOLLOW_THE_FIRST:
            wanted = on_gpu(tensors[0])
        if wanted and kwargs.get("generator"):
            raise RuntimeError(f"{name} drew on the GPU from a generator of the CPU.")

        if kwargs.get("device"):
            kwargs = kwargs | {"device": "cpu"}
        if name == "to":
            args = [args[0], *("cpu" if is_device(one) else one for one in args[1:])]
        result = args[0] if name == "cuda" else func(*args, **kwargs)
        if asked and any(result is one and on_gpu(one) != wanted for one in tensors):
            result = result.clone()
        elif asked and name == "as_tensor" and wanted and not tensors:
            result = result.clone()  # It would share the array's memory.
        for one in tree_leaves(result):
            if isinstance(one, Tensor) and wanted:
                storage_of(one).on_gpu = True
        return result


@pytest.fixture
def gpu():
    with PretendGpu():
        yield


def test_the_pretence_refuses_what_cuda_does(gpu):
    here, there = torch.ones(3), torch.ones(3, device=GPU)
    assert ((there * here.sum())[here.long()].device, there.cpu().device) == (GPU, here.device)
    for mistake in (lambda: here + there, lambda: here[there.long()], (2 * there).numpy):
        with pytest.raises((RuntimeError, TypeError), match="GPU"):
            mistake()


@pytest.mark.parametrize("method", FEATURE_METHODS)
def test_every_method_keeps_to_the_gpu(method, gpu):
    world = World()
    task, queries = world.task(2, views=2, validation=2), both_sets(world.draw(2)[0])
    if adapter_class(method).learns_from_unlabelled:
        task = replace(task, unlabelled=both_sets(world.draw(10)[0]))
    brief = ":epochs=2" if hasattr(adapter_class(method), "epochs") else ""
    assert fitted(method + brief, task.to(GPU))(moved(queries, GPU)).device == GPU


@pytest.mark.parametrize("pile", ["", "--unlabelled toy.npz"])
def test_a_classifier_keeps_to_the_gpu_from_fitting_to_its_predictions(
    lira, bank, gpu, pile, monkeypatch
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(hardware, "_has_kernels_for", lambda _: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "pretence")
    lira(f"adapt --data toy.npz --accelerator cuda {pile}")
    lira("predict model.safetensors toy.npz --accelerator cuda --top-k 2")
    classifier = FewShotClassifier.load(Path("model.safetensors"), accelerator="cuda")
    assert {tensor.device for tensor in classifier.model_.novelty.buffers()} == {GPU}
