"""What a command that uses Lightning changes about its own process, and the library never does."""

import logging
import signal
import warnings

from lightning.fabric import Fabric
from lightning.fabric.utilities.warnings import PossibleUserWarning

from lira_pl.modules.processes import launch, pass_on_sigterm


def start_processes(accelerator: str, devices: int | None) -> Fabric:
    """Start or join the command's processes. Only the first speaks, and SIGTERM stops them all."""
    quiet_lightning()
    fabric = launch(accelerator, devices)
    if fabric.world_size > 1:
        pass_on_sigterm(fabric.strategy, signal.getsignal(signal.SIGTERM))
    if not fabric.is_global_zero:
        logging.getLogger("lira_pl").setLevel(logging.ERROR)
    return fabric


def quiet_lightning() -> None:
    """Its advice on workers, devices and folders would be repeated for every episode."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's own use of torch.
    warnings.filterwarnings("ignore", "Checkpoint directory .* exists|.PU available but not used")
