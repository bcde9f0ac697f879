import numpy as np
import pytest

from lira_pl.encoders import image_features
from lira_pl.images.picture import Picture
from lira_pl.images.views import CENTRE


@pytest.mark.parametrize("unreadable", [[], [0], [9], [2, 3, 7], list(range(10))])
def test_unreadable_rows_are_dropped_without_a_copy(unreadable, monkeypatch):
    monkeypatch.setattr(image_features, "_MOVED_AT_ONCE", 3)
    pictures = [Picture(str(row), np.full((2, 2), row, np.uint8)) for row in range(10)]
    features = image_features.ImageFeatures(pictures, CENTRE, [], [])
    whole = np.arange(20, dtype=np.float32).reshape(10, 1, 2)
    expected = np.delete(whole, unreadable, 0)
    features._arrays, features.unreadable = {"original": whole}, dict.fromkeys(unreadable, "bad")
    found = features.of_readable()["original"].numpy()
    assert np.array_equal(found, expected)
    assert not found.size or np.shares_memory(found, whole)
