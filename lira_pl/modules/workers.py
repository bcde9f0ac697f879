"""Bringing results back from the workers of `ddp_notebook`, `ddp_fork` and `ddp_spawn`.

Lightning runs a copy of the module in each worker, and returns only its logged metrics and, after
`fit`, its weights. It has no hook for more, and its pipe blocks on anything large. So the first
worker's report is extended here, with files.
"""

import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer

ATTRIBUTES_KEY = "lira_pl_attributes"  # In the weights that Lightning loads into the module.


def is_worker(trainer: Trainer) -> bool:
    return hasattr(trainer.strategy.launcher, "_collect_rank_zero_results")


def report_back(
    trainer: Trainer,
    state: Callable[[], Mapping[str, Any]],
    predictions: Mapping[int, list[Any]] | None,
) -> None:
    """Once the worker has finished, send these to the process that started it."""
    launcher: Any = trainer.strategy.launcher
    collect = launcher._collect_rank_zero_results

    def collect_more(*arguments: Any) -> Any:
        if (report := collect(*arguments)) is None:  # Only the first worker reports.
            return None
        if report.weights_path:
            Path(report.weights_path).unlink()
        report = report._replace(weights_path=_put(state()))
        if predictions is None:
            return report
        each = [*predictions.values()]  # As in one process, a single dataloader's is not nested.
        return report._replace(trainer_results=_InFile(each[0] if len(each) == 1 else each))

    launcher._collect_rank_zero_results = collect_more


class _InFile:
    """It is pickled as the name of a file, and unpickled as that file's content."""

    def __init__(self, content: object):
        self.path = _put(content)

    def __reduce__(self) -> tuple[Any, ...]:
        return _take, (self.path,)


def _put(content: object) -> str:
    descriptor, path = tempfile.mkstemp(".pt")
    with os.fdopen(descriptor, "wb") as file:
        torch.save(content, file)
    return path


def _take(path: str) -> Any:
    content = torch.load(path, "cpu", weights_only=True)
    Path(path).unlink()
    return content
