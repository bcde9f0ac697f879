"""Few-shot CLIP classification with probabilities that you can trust."""

from typing import TYPE_CHECKING, Any

from lira_pl.errors import LiraError

if TYPE_CHECKING:
    from lira_pl.classifier.estimator import FewShotClassifier

__version__ = "0.1.0"
__all__ = ["FewShotClassifier", "LiraError"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `lira --help` does not wait for torch.
    if name == "FewShotClassifier":
        from lira_pl.classifier.estimator import FewShotClassifier

        return FewShotClassifier
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
