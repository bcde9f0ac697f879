"""What scikit-learn asks of a classifier.

Its own base classes would give this too, but importing them takes longer than a small job does.
"""

import inspect
from typing import Any, Self

import numpy as np

from lira_pl.errors import LiraError, listed
from lira_pl.sources.names import as_class


class ScikitLearnClassifier:
    """A subclass keeps each argument of its constructor, unchanged, under the same name."""

    predict: Any
    _predict_labelled: Any
    classes_: np.ndarray

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        if unknown := params.keys() - self.get_params().keys():
            raise LiraError(f"{type(self).__name__} has no parameter {listed(sorted(unknown))}.")
        vars(self).update(params)
        return self

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The share of the images that are right.

        A dataset that has its own labels needs no `y`. Of splits, test or else val is scored.
        """
        from sklearn.metrics import accuracy_score

        predicted, y = self._predict_labelled(X) if y is None else (self.predict(X), y)
        labels = np.ravel(y).tolist()
        spelt = {label: as_class(label, self.classes_.tolist()) for label in set(labels)}
        return accuracy_score(
            [spelt[label] for label in labels], predicted, sample_weight=sample_weight
        )

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = (
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if not np.array_equal(value, defaults[name].default)
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())

    def _require_fitted(self) -> None:
        if not hasattr(self, "classes_"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")
