"""One file a method, in plain torch: fit on a support set, then score queries."""

from lira_pl.adapters.base import Adapter
from lira_pl.adapters.task import Features, Task

__all__ = ["Adapter", "Features", "Task"]
