"""Choosing among the devices of this machine, and keeping float32 exact on them."""

import logging
import os
import re
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch

from lira_pl.errors import LiraError

log = logging.getLogger(__name__)

_FIRST_GPU_WITH_BFLOAT16 = (8, 0)  # Ampere's compute capability.
_DRIVER_PATIENCE = 5  # Seconds.
_GPU_TURN = threading.Lock()  # A GPU takes one batch at a time, while other threads decode.


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is a GPU that the installed torch can run, or else the CPU."""
    if name == "auto":
        has_gpu = torch.cuda.is_available() and _has_kernels_for(torch.device("cuda"))
        name = "cuda" if has_gpu else "mps" if torch.mps.is_available() else "cpu"
    is_present = {"cuda": torch.cuda.is_available, "mps": torch.mps.is_available}
    kind = name.partition(":")[0]
    if kind != "cpu" and not (kind in is_present and is_present[kind]()):
        reason = _why_no_gpu() if kind == "cuda" else None
        raise LiraError(
            reason or f"This machine has no {name!r} device. Use --accelerator auto or cpu."
        )
    if name == "cuda":  # To a new thread, the bare name always means the first GPU.
        name = f"cuda:{torch.cuda.current_device()}"
    device = torch.device(name)
    if kind == "cuda" and not _has_kernels_for(device):
        raise LiraError(_not_built_for(device))
    return device


def announce_device(name: str = "auto") -> None:
    """Say where the work will run, and why if that is not on this machine's GPU."""
    device = choose_device(name)
    if device.type == "cuda":
        log.info("Using the GPU: %s.", torch.cuda.get_device_name(device))
    else:
        log.info("Using the GPU, through MPS." if device.type == "mps" else "Using the CPU.")
    if name == "auto" and device.type == "cpu" and (reason := _why_no_gpu()):
        log.warning("%s", reason)


def adapter_device(device: torch.device) -> torch.device:
    """Adapters and metrics need float64, which MPS lacks."""
    return torch.device("cpu") if device.type == "mps" else device


def has_native_bfloat16(device: torch.device) -> bool:
    """Without instructions of its own, bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= _FIRST_GPU_WITH_BFLOAT16
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _why_no_gpu() -> str | None:
    """None if there is no GPU, or if the user has hidden it."""
    if torch.cuda.is_available():
        return _not_built_for(torch.device("cuda"))
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (gpu := _nvidia_gpu()):
        return None
    if torch.version.cuda is None:  # As is the one that pip installs on Windows.
        cause = "the installed torch is a CPU build. Install a CUDA build of torch"
    else:
        cause = (
            f"torch cannot start CUDA {torch.version.cuda} on it. Update its driver, or install "
            "a build of torch for an earlier CUDA"
        )
    return f"The {gpu} cannot be used: {cause}, or use --accelerator cpu."


def _nvidia_gpu() -> str | None:
    """The driver's own program sees a GPU that torch cannot."""
    with suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.check_output(
            ["nvidia-smi", "-L"], stderr=subprocess.DEVNULL, timeout=_DRIVER_PATIENCE
        )
        if found := re.match(r"GPU \d+: ([^(\n]+)", listing.decode(errors="replace")):
            return found[1].strip()
    return None


def _not_built_for(gpu: torch.device) -> str:
    return (
        f"The installed torch was not built for the {torch.cuda.get_device_name(gpu)}. "
        "Install a build of torch that supports this GPU, or use --accelerator cpu."
    )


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


@contextmanager
def inference(device: torch.device) -> Iterator[None]:
    """For a frozen tower. Its features are cached, so no setting of the caller's may alter them."""
    turn = nullcontext() if device.type == "cpu" else _GPU_TURN
    unrounded = torch.autocast(device.type, enabled=False)
    with turn, torch.inference_mode(), exact_float32(device), unrounded:
        yield
