"""The conditions under which every frozen tower runs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from lira_pl.hardware import exact_float32

_GPU_TURN = threading.Lock()  # A GPU takes one batch at a time, while other threads decode.


@contextmanager
def inference(device: torch.device) -> Iterator[None]:
    """A feature is cached, so no setting of the caller's may change it."""
    turn = nullcontext() if device.type == "cpu" else _GPU_TURN
    unrounded = torch.autocast(device.type, enabled=False)
    with turn, torch.inference_mode(), exact_float32(device), unrounded:
        yield
