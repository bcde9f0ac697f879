"""Counts, from the `Labeller` and from the command."""

from collections import Counter
from pathlib import Path

import pytest

from lira_pl import Labeller, LiraError
from lira_pl.labelling.counts import count_classes
from tests.helpers import COLOURS, rows
from tests.labelling.test_labeller import answer

SITES = ("=north", "site 10", "site 9")


@pytest.fixture
def site_of(truth):
    """`pile.csv` has a site for each image, and an image that cannot be read."""
    sites = {path: SITES[at * at % 7 % 3] for at, path in enumerate(truth)}
    Path("pile/broken.png").write_text("no image")
    lines = [f"{path},{site},May" for path, site in sites.items()]
    Path("pile.csv").write_text("\n".join(["path,site,month", *lines, "pile/broken.png,=north,"]))
    return sites


def settle(labeller, truth):
    while not labeller.status().done:
        answer(labeller, truth)


def test_counts_hold_the_truth_from_the_first_round_to_the_certificate(start, truth, site_of):
    labeller = start("pile.csv", target_accuracy=0.9)
    true = Counter((part, truth[path]) for path in truth for part in (site_of[path], None))

    def checked():
        found = [*labeller.counts(), *labeller.counts(by="site")]
        assert all(row.low <= true[row.part, row.label] <= row.high for row in found)
        assert sum(row.count for row in found) == 2 * len(truth)
        return found

    assert {(row.low, row.high) for row in checked()[:3]} == {(0, len(truth))}
    answer(labeller, truth)
    assert {row.high - row.low for row in checked()[:3]} == {len(truth) - 10}
    settle(labeller, truth)
    found = checked()
    assert [row.part for row in found[::3]] == [None, "=north", "site 9", "site 10"]
    assert all(row.high - row.low <= 15 and row.at_least is None for row in found)
    sorted_into = Counter(row.predicted for row in labeller.results() if not row.reason)
    assert {row.label: row.count for row in labeller.counts()} == sorted_into

    labeller.start_audit()
    settle(labeller, truth)
    wrong = round((1 - labeller.status().certificate.at_least) * len(truth))
    for row in checked():
        assert row.count - wrong <= row.at_least <= row.low
        assert row.high <= row.at_most <= row.count + wrong


def test_skipped_images_may_be_of_any_class_and_none_of_these_has_a_row(start, truth):
    labeller = start(classes=["red", "green"], target_accuracy=0.9)
    blue = [path for path in truth if truth[path] == "blue"]
    settle(labeller, truth | dict.fromkeys(blue, Labeller.SKIP))
    assert [(row.low <= 30, row.high >= 60) for row in labeller.counts()] == [(True, True)] * 2
    labeller.label(dict.fromkeys(blue, Labeller.NONE_OF_THESE), unprompted=True)
    found = labeller.counts()
    assert [row.label for row in found] == ["red", "green", None]
    assert all(20 <= row.low <= 30 <= row.high <= 40 for row in found)


@pytest.mark.usefixtures("site_of")
def test_the_command_writes_counts_by_a_column(lira, vit):
    command = "label pile.csv --csv --out work --classes " + " ".join(COLOURS), "--backbone", vit
    assert "Choose one of: site, month" in lira(*command, "--by", "Site", status=1)
    assert "counts.csv" in lira(*command, "--by", "site")
    table = rows("work/counts.csv")
    assert list(table[0]) == ["part", "label", "count", "low", "high", "at_least", "at_most"]
    assert [row["part"] for row in table[::3]] == ["", "'=north", "site 9", "site 10"]
    lira(*command)
    assert rows("work/counts.csv") == table
    lira(*command, "--by", "month")
    assert [row["part"] for row in rows("work/counts.csv")[::3]] == ["", "(empty)", "May"]
    lira("label pile --csv --out work")  # The folder has no such column.
    assert [(row["part"], row["high"]) for row in rows("work/counts.csv")] == [("", "90")] * 3


@pytest.mark.usefixtures("site_of")
def test_a_column_that_cannot_serve_is_refused(start, monkeypatch):
    with pytest.raises(LiraError, match=r"no columns.*--layout"):
        start(by="site")
    monkeypatch.setattr("lira_pl.labelling.counts.MOST_PARTS", 2)
    with pytest.raises(LiraError, match="3 different values"):
        start("pile.csv").counts("site")


@pytest.mark.parametrize("blue", ["blue", Labeller.NONE_OF_THESE])
def test_a_large_pile_is_counted_from_its_sample_and_its_classifier(start, truth, paint, blue):
    names = [name for _ in range(140) for name in COLOURS]
    truth = truth | {
        paint(f"pile/more{at}.png", COLOURS[name], 100 + at): name for at, name in enumerate(names)
    }
    truth = {path: blue if name == "blue" else name for path, name in truth.items()}
    classes = [name for name in COLOURS if name in truth.values()]
    with start(classes=classes, sample_size=330, cache="empty") as labeller:
        while labeller.status().untested:
            answer(labeller, truth)
        assert labeller.work.pile.rest
        from_sample, found = count_classes(labeller.work.snapshot()), labeller.counts()
        for counts in (from_sample, found):
            assert sum(row.count for row in counts) == len(truth)
            assert all(row.low <= 170 <= row.high < row.low + 80 for row in counts)
        widths = [sum(row.high - row.low for row in counts) for counts in (found, from_sample)]
        assert (widths[0] < widths[1]) == (blue == "blue")
        results = labeller.results()
        sorted_into = Counter(
            None if row.decision == "unknown" else row.predicted for row in results
        )
        assert {row.label: row.count for row in found} == sorted_into
        labeller.finish()
    assert [int(row["high"]) for row in rows("work/counts.csv")] == [row.high for row in found]
