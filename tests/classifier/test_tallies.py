from collections import Counter
from pathlib import Path

from lira_pl.classifier.model import Prediction
from lira_pl.classifier.tallies import Tallies
from tests.helpers import rows


def test_tallies_keep_the_unsure_the_unknown_and_the_parts_apart():
    tallies = Tallies("site")
    tallies.add(
        Prediction("", label, None, None, decision, columns={"site": site} if site else {})
        for site, label, decision in [
            ("10", "fox", "accept"),
            ("10", "fox", "unsure"),
            ("10", "fox", "unknown"),
            ("9\x1b", "unknown", "accept"),
            ("", None, "unreadable"),
        ]
    )
    assert str(tallies).split("\n") == [
        "Tallies of the predictions, errors included: "
        "fox: 2 (1 unsure), unknown: 1; 1 unknown; 1 unreadable",
        "  no site: 1 unreadable",
        r"  site 9\x1b: unknown: 1",
        "  site 10: fox: 2 (1 unsure); 1 unknown",
    ]


def test_predict_tallies_its_own_rows_by_a_column(lira, shapes, vit):
    lira("adapt --data", shapes, "--backbone", vit)
    predict = "predict model.safetensors shapes --layout {batch}/{colour} --by"
    assert "Choose one of: batch, colour" in lira(predict, "site", status=1)
    assert not Path("predictions.csv").exists()
    lines = lira(predict, "batch").split("\n")
    known = [row for row in rows("predictions.csv") if row["decision"] != "unknown"]
    tally = Counter((row["batch"], row["predicted"]) for row in known)
    assert tally
    for (batch, label), images in tally.items():
        assert f"{label}: {images}" in next(one for one in lines if f"batch {batch}:" in one)
