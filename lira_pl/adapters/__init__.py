"""One file a method, in plain torch: fit on a support set, then score queries."""

from lira_pl.adapters.base import Adapter, learned
from lira_pl.adapters.recipes import create_adapter
from lira_pl.adapters.registry import list_adapters
from lira_pl.adapters.task import Features, Task
from lira_pl.adapters.through_towers import TowerAdapter
from lira_pl.adapters.trainable import TrainableAdapter

__all__ = [
    "Adapter",
    "Features",
    "Task",
    "TowerAdapter",
    "TrainableAdapter",
    "create_adapter",
    "learned",
    "list_adapters",
]
