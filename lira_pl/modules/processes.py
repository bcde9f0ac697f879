"""Starting the processes of a run with Lightning, and the one-device Trainers inside each."""

import os
import signal
import time
from datetime import timedelta
from typing import Any

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.fabric.strategies import DDPStrategy
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint

from lira_pl.errors import LiraError
from lira_pl.hardware import choose_device

PATIENCE = timedelta(days=7)  # A rank may wait for another through hours of encoding.
_SECONDS_PER_LOOK = 0.01  # While a rank waits. It is too short to notice, and costs no CPU.
# Under SLURM, a Trainer loads any hpc_ckpt_*.ckpt in its `default_root_dir`, unasked.
NO_ROOT_FOLDER = os.devnull


def cluster_layout(accelerator: str, devices: int | None) -> dict[str, Any]:
    """Lightning's `accelerator`, `devices`, `num_nodes` and `plugins` for this launch."""
    environment: ClusterEnvironment = LightningEnvironment()
    nodes = 1
    if TorchElasticEnvironment.detect():
        environment, devices = TorchElasticEnvironment(), int(os.environ["LOCAL_WORLD_SIZE"])
        nodes = environment.world_size() // devices
    elif SLURMEnvironment.detect() and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        # Only under srun: a batch script that starts one process must not wait for others.
        if "SLURM_NTASKS_PER_NODE" not in os.environ:
            raise LiraError("Lightning needs srun's --ntasks-per-node, in place of --ntasks.")
        environment, nodes = SLURMEnvironment(auto_requeue=False), int(os.environ["SLURM_NNODES"])
        devices = environment.world_size() // nodes
    elif not SLURMEnvironment.detect() and int(os.environ.get("SLURM_PROCID", 0)):
        raise LiraError(
            "Lightning does not join the tasks of a SLURM job named bash or interactive, so task 0 "
            "is running alone. Give the job another name, with --job-name."
        )
    kind = choose_device(accelerator).type
    present = {"cuda": torch.cuda.device_count(), "mps": 1}.get(kind)
    if present and (devices or 1) > present:
        raise LiraError(
            f"{devices} processes need as many {kind} devices, and this machine has {present}. "
            "Use fewer --devices. Under SLURM, ask for --gpus-per-node, not for each task."
        )
    return {
        "accelerator": kind,
        "devices": devices or 1,
        "num_nodes": nodes,
        "plugins": [environment],
    }


def launch(accelerator: str, devices: int | None) -> Fabric:
    """Start the run's processes, or join those that torchrun or SLURM started."""
    layout = cluster_layout(accelerator, devices)
    if layout["devices"] * layout["num_nodes"] == 1:
        return Fabric(**layout)
    strategy = DDPStrategy(process_group_backend="gloo", timeout=PATIENCE)
    fabric = Fabric(strategy=strategy, **layout)
    fabric.launch()
    return fabric


def pass_on_sigterm(strategy: Any, handler: Any) -> None:
    """Stop the ranks that this process has started, and then call `handler`."""

    def stop(number: int, frame: object) -> None:
        for child in getattr(strategy.launcher, "procs", ()):
            child.terminate()
        handler(number, frame)

    signal.signal(signal.SIGTERM, stop)


def wait_for_all(fabric: Fabric) -> None:
    if fabric.world_size == 1:
        return
    try:
        barrier: Any = torch.distributed.barrier(async_op=True)
        while not barrier.is_completed():  # A blocking wait would be deaf to SIGTERM.
            time.sleep(_SECONDS_PER_LOOK)
        barrier.wait()
    except RuntimeError as error:
        raise LiraError("Another process of this run has stopped. Its message says why.") from error


def episode_trainer(device: torch.device, callbacks: list[Callback], **options: Any) -> Trainer:
    """A silent Trainer on one device, which joins no cluster that it may be running in."""
    options.setdefault("limit_val_batches", 0)  # Training must not read those labels.
    return Trainer(
        accelerator=device.type,
        devices=[device.index or 0] if device.type == "cuda" else 1,
        plugins=[LightningEnvironment()],
        default_root_dir=NO_ROOT_FOLDER,
        callbacks=callbacks,
        logger=False,
        enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
