"""X, y, groups and class names as pandas and NumPy hold them."""

import numpy as np
import pandas as pd
import pytest
import torch

from lira_pl import FewShotClassifier, LiraError
from lira_pl.classifier.labels import group_names, label_list, named_classes
from tests.helpers import World


@pytest.mark.parametrize(
    "wrap",
    [
        pd.DataFrame,
        lambda X: pd.DataFrame(X).convert_dtypes(),
        lambda X: pd.Series(list(X), index=range(len(X), 0, -1)),
        lambda X: pd.DataFrame({"embedding": list(X)}),
        lambda X: list(torch.tensor(X, requires_grad=True)),
    ],
)
def test_features_in_a_table_give_the_arrays_result(wrap):
    X, y = (values.numpy() for values in World().draw(3))
    expected = FewShotClassifier().fit(X, y).predict_proba(X)
    classifier = FewShotClassifier().fit(wrap(X), pd.DataFrame({"label": y}))
    np.testing.assert_allclose(classifier.predict_proba(wrap(X)), expected, atol=1e-5)


def test_a_whole_table_is_read_as_a_manifest(shapes, vit):
    paths = sorted(shapes.glob("train/*/*"))
    table = pd.DataFrame({"path": map(str, paths), "label": [path.parent.name for path in paths]})
    classifier = FewShotClassifier(backbone=str(vit)).fit(table[["path"]], table.label)
    assert classifier.score(table.path, table.label) == 1
    assert [row.path for row in classifier.decide(table)] == table.path.tolist()


def test_labels_are_plain_values_and_none_is_missing():
    for y in (pd.Series([2, 1], dtype=object), torch.tensor([2, 1]), iter(np.array([2, 1]))):
        assert repr(label_list(y)) == "[2, 1]"
    for y in (["a", None], ["a", " "], [1, "a"], [1.5, 1], pd.Series([1, None], dtype="Int64")):
        with pytest.raises(LiraError, match="none missing"):
            label_list(y)


def test_a_missing_group_is_no_group():
    assert group_names(pd.Series([7, None], dtype="Int64")) == ["7", ""]
    assert group_names(["nan", None, float("nan")]) == ["nan", "", ""]


def test_names_that_are_the_labels_are_never_swapped():
    assert named_classes(["dog", "cat"], ["dog", "cat"], True) == {"cat": "cat", "dog": "dog"}
    assert named_classes([5, 3], ["dog", "cat"], True) == {3: "dog", 5: "cat"}
    world = World(classes=2)
    X, y = world.draw(2)
    names = np.array(["dog", "cat"])
    with pytest.raises(LiraError, match="in this order: cat, dog"):
        FewShotClassifier().fit(X, names[y], class_names=names, text_features=world.text)
    with pytest.raises(LiraError, match="empty"):
        named_classes(None, ["cat", ""], True)


def test_features_that_are_never_negative_are_not_taken_for_pixels():
    world = World(width=512)
    X, y = world.draw(3)
    classifier = FewShotClassifier(backbone="timm:resnet18")
    classifier.fit(X.relu(), y, text_features=world.text).save("relu.safetensors")
    assert FewShotClassifier.load("relu.safetensors").score(X.relu(), y) == 1
