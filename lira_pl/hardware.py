"""Choosing among the devices of this machine, and keeping float32 exact on them."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from lira_pl.errors import LiraError

_FIRST_GPU_WITH_BFLOAT16 = (8, 0)  # Ampere's compute capability.


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is a GPU that the installed torch can run, or else the CPU."""
    if name == "auto":
        has_gpu = torch.cuda.is_available() and _has_kernels_for(torch.device("cuda"))
        name = "cuda" if has_gpu else "mps" if torch.mps.is_available() else "cpu"
    is_present = {"cuda": torch.cuda.is_available, "mps": torch.mps.is_available}
    kind = name.partition(":")[0]
    if kind != "cpu" and not (kind in is_present and is_present[kind]()):
        raise LiraError(f"This machine has no {name!r} device. Use --accelerator auto or cpu.")
    if name == "cuda":  # To a new thread, the bare name always means the first GPU.
        name = f"cuda:{torch.cuda.current_device()}"
    device = torch.device(name)
    if kind == "cuda" and not _has_kernels_for(device):
        raise LiraError(
            f"The installed torch was not built for the {torch.cuda.get_device_name(device)}. "
            "Install a build of torch that supports this GPU, or use --accelerator cpu."
        )
    return device


def adapter_device(device: torch.device) -> torch.device:
    """Adapters and metrics need float64, which MPS lacks."""
    return torch.device("cpu") if device.type == "mps" else device


def has_native_bfloat16(device: torch.device) -> bool:
    """Without instructions of its own, bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= _FIRST_GPU_WITH_BFLOAT16
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _has_kernels_for(gpu: torch.device) -> bool:
    """Machine code runs on later GPUs of its own generation, and PTX runs on all later GPUs."""
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not builds:
        return True  # A ROCm build names its targets in another way.
    ours = torch.cuda.get_device_capability(gpu)
    return any(
        (int(major), int(minor)) <= ours and (kind == "compute" or int(major) == ours[0])
        for kind, major, minor in builds
    )


class _Float32Guard:
    """torch's switches are shared by all threads, so the last thread to leave puts them back."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._found: list[tuple[Any, str]] = []

    def enter(self, device: torch.device) -> None:
        backends: Any = torch.backends
        if device.type == "cuda":
            parents, switches = [backends, backends.cudnn], [backends.cuda.matmul]
            switches.append(backends.cudnn.conv)
        else:
            parents, switches = [backends], [backends.mkldnn.matmul, backends.mkldnn.conv]
        with self._lock:
            self._users += 1
            # A switch reads as its parent until it is set. Going from the top, we change only
            # those that hold a value of their own, so the others go on following their parent.
            for switch in (*parents, *switches):
                rounds = any(one.fp32_precision not in ("none", "ieee") for one in switches)
                if rounds and switch.fp32_precision != "ieee":
                    self._found.append((switch, switch.fp32_precision))
                    switch.fp32_precision = "ieee"

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            while self._found and not self._users:
                switch, value = self._found.pop()
                switch.fp32_precision = value


_guard = _Float32Guard()


@contextmanager
def exact_float32(device: torch.device) -> Iterator[None]:
    """Stop torch from rounding float32 products to TF32 or bfloat16, for the time of the block.

    cuDNN rounds by default, and `torch.set_float32_matmul_precision` makes CPUs round too.
    """
    _guard.enter(device)
    try:
        yield
    finally:
        _guard.leave()
