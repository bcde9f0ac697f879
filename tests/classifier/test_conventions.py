import pytest
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

from lira_pl import FewShotClassifier
from tests.helpers import World


def test_parameters():
    classifier = clone(FewShotClassifier("lira", bands=[3, 2, 1]).set_params(seed=2))
    assert repr(classifier) == "FewShotClassifier(method='lira', bands=[3, 2, 1], seed=2)"
    assert is_classifier(classifier)
    with pytest.raises(ValueError, match="no parameter sead"):
        classifier.set_params(sead=2)
    with pytest.raises(NotFittedError):
        classifier.predict([])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda one: GridSearchCV(one, {"method": ["lira-plus", "gda"]}, cv=2),
        lambda one: CalibratedClassifierCV(one, cv=2),
        lambda one: CalibratedClassifierCV(one, cv=2, ensemble=False),
        lambda one: make_pipeline(Normalizer(), one),
    ],
    ids=["search", "calibrated", "calibrated once", "pipeline"],
)
def test_scikit_learns_wrappers_take_it(wrap):
    world = World(noise=0.7)
    train, test = ([values.numpy() for values in world.draw(count)] for count in (8, 10))
    assert wrap(FewShotClassifier()).fit(*train).score(*test) > 0.85
