"""Sharing a command's encoding among several processes."""

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

from lira_pl.hardware import choose_device

_PROCESS_COUNTS = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS")  # As torchrun and srun set them.


class Share(NamedTuple):
    """This process's place among those of the command. The first has rank 0."""

    device: torch.device
    rank: int = 0
    ranks: int = 1
    wait: Callable[[], None] = lambda: None  # Returns once all the processes have called it.


def join_processes(accelerator: str, devices: int | None) -> Share:
    """One process does without Lightning, whose import takes longer than a small job."""
    if max(devices or 1, *(int(os.environ.get(name, 1)) for name in _PROCESS_COUNTS)) == 1:
        return Share(choose_device(accelerator))
    from lira_pl.cli.launching import start_processes
    from lira_pl.modules.processes import wait_for_all

    fabric = start_processes(accelerator, devices)
    wait = partial(wait_for_all, fabric)
    return Share(fabric.device, fabric.global_rank, fabric.world_size, wait)
