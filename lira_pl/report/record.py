"""What is kept of one method on one episode."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, Field, FiniteFloat, NonNegativeInt, PositiveInt
from pydantic.dataclasses import dataclass
from typing_extensions import TypedDict

from lira_pl.report.rows import typed_row

if TYPE_CHECKING:
    from lira_pl.metrics.functional import Outcomes

BINS = 10  # Of the reliability diagram.
COVERAGES = 100  # The risk curve is kept at every whole percent.
MISTAKES = 8  # Enough to see a pattern in, and few enough to look at.

Bin = tuple[FiniteFloat, FiniteFloat, FiniteFloat]  # Images, summed confidence, right answers.
Cell = tuple[NonNegativeInt, NonNegativeInt, PositiveInt]  # True class, predicted class, images.


class WrongImage(TypedDict):
    row: NonNegativeInt  # In the test split.
    label: str
    predicted: str
    confidence: float


@dataclass(config={"defer_build": True})
class Record:
    """The fields are checked when a record is made, and a bad one raises `ValueError`."""

    row: Annotated[dict[str, Any], AfterValidator(typed_row)]  # Of results.csv.
    reliability: Annotated[list[Bin], Field(min_length=BINS, max_length=BINS)]
    risk: Annotated[list[FiniteFloat], Field(min_length=COVERAGES, max_length=COVERAGES)]
    mistakes: list[WrongImage]  # The most confident ones.
    settings: dict[str, Any]  # After any tuning.
    history: list[dict[str, float]] = Field(default_factory=list)  # Of training, by epoch.
    # Records of format 1 have neither of these.
    class_names: list[str] = Field(default_factory=list)
    confusion: list[Cell] = Field(default_factory=list)  # Only the cells that are not zero.

    def __post_init__(self) -> None:
        if not self.confusion:
            return
        cells = np.array(self.confusion)
        if cells[:, :2].max() >= len(self.class_names) or cells[:, 2].sum() != self.row["n_test"]:
            raise ValueError("The confusion matrix does not match the classes and test images.")

    @classmethod
    def of(
        cls,
        row: Mapping[str, Any],
        seen: "Outcomes",
        class_names: Sequence[str],
        *,
        test_rows: np.ndarray | None = None,
        settings: Mapping[str, Any] | None = None,
        history: Sequence[dict[str, float]] = (),
    ) -> Self:
        """`test_rows` says where each image is in the test split, if some were left out."""
        from lira_pl.metrics import functional  # Reading records must not wait for torch.

        wrong = (~seen.correct).nonzero()[:, 0]
        worst = wrong[seen.confidence[wrong].argsort(descending=True, stable=True)[:MISTAKES]]
        mistakes = [
            WrongImage(
                row=image if test_rows is None else int(test_rows[image]),
                label=class_names[int(seen.label[image])],
                predicted=class_names[int(seen.predicted[image])],
                confidence=float(seen.confidence[image]),
            )
            for image in worst.tolist()
        ]
        risk = functional.risk_curve(seen.confidence, seen.correct)
        covered = (np.arange(1, COVERAGES + 1) * len(risk) - 1) // COVERAGES
        return cls(
            row={**row, "n_test": len(seen.correct)},
            reliability=functional.reliability(seen.confidence, seen.correct, BINS).tolist(),
            risk=risk[covered].round(decimals=6).tolist(),
            mistakes=mistakes,
            settings=dict(settings or {}),
            history=list(history),
            class_names=list(class_names),
            confusion=functional.confusion(seen.label, seen.predicted).tolist(),
        )

    def per_class(self) -> tuple[np.ndarray, np.ndarray]:
        """Each class's number of test images, and its accuracy in percent (NaN without images)."""
        true, predicted, images = np.array(self.confusion).T
        sizes = np.bincount(true, images, len(self.class_names))
        right = np.bincount(true, images * (true == predicted), len(self.class_names))
        return sizes.astype(int), 100 * right / np.where(sizes, sizes, np.nan)
