"""Few-shot CLIP classification with probabilities that you can trust."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lira_pl.errors import LiraError

if TYPE_CHECKING:
    from lira_pl.adapters import create_adapter, list_adapters
    from lira_pl.classifier.estimator import FewShotClassifier
    from lira_pl.datamodules.few_shot import FewShotDataModule
    from lira_pl.labelling.labeller import Labeller
    from lira_pl.modules.few_shot import FewShotModule
    from lira_pl.sources.opening import open_dataset

__version__ = "0.3.0"
__all__ = [
    "FewShotClassifier",
    "FewShotDataModule",
    "FewShotModule",
    "Labeller",
    "LiraError",
    "create_adapter",
    "list_adapters",
    "open_dataset",
]

# Each is imported on first use, so that `lira --help` does not wait for torch.
_HOMES = {
    "FewShotClassifier": "classifier.estimator",
    "FewShotDataModule": "datamodules.few_shot",
    "FewShotModule": "modules.few_shot",
    "Labeller": "labelling.labeller",
    "create_adapter": "adapters",
    "list_adapters": "adapters",
    "open_dataset": "sources.opening",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
