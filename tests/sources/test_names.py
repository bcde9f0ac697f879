"""The one rule for when two names are one class."""

import pytest

from lira_pl.errors import LiraError
from lira_pl.sources.names import class_key, classes_called, match_classes, usual_spellings


@pytest.mark.parametrize(
    "names",
    [
        ("glass", "glass.", "ｇｌａｓｓ", " Glass ", "GLASS", "gla\u200bss"),
        ("1", "1.0", "1.00", "１"),
        ("guinea pig", "guinea_pig", "Guinea\u00a0 Pig"),
        ("th\u00e9", "the\u0301", "TH\u00c9"),
    ],
)
def test_spellings_of_one_class(names):
    assert len(set(map(class_key, names))) == 1


def test_names_of_different_classes():
    names = ["1", "001", "10", "1.1", "1.10", "-1", "A", "a", "A+", "A-", "C++", "C#", ".", "_", "..", "v1.0", "v1"]  # fmt: skip
    assert len(set(map(class_key, names))) == len(names)


def test_the_closest_spelling_wins():
    stored = ["glass", "glass.", "A", "b", "B"]
    found = {name: classes_called(name, stored) for name in ("glass.", "Glass", "a", "B.", "c")}
    assert found == {"glass.": [1], "Glass": [0, 1], "a": [2], "B.": [4], "c": []}
    assert match_classes(["glass.", "glass", "a"], stored, "It") == [1, 0, 2]
    with pytest.raises(LiraError, match="It has classes with no training images: Glass, c"):
        match_classes(["Glass", "c"], stored, "It")


def test_a_class_takes_its_commonest_spelling(caplog):
    assert usual_spellings({"1.0": 1, "1": 5, "2": 1}) == {"1": "1", "1.0": "1", "2": "2"}
    assert "1.0 as 1" in caplog.text
