"""The contact sheets of `predict` and `adapt`, and the table of suspected labels."""

import re
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from lira_pl.classifier.contact_sheet import ContactSheet
from lira_pl.classifier.model import Prediction
from lira_pl.images.rules import PixelRules
from tests.helpers import World, picture, rows, write_bank, write_shapes


def sheet_of(predictions, path="sheet.html"):
    sheet = ContactSheet(2, PixelRules())
    for one in predictions:
        sheet.add(Prediction(*one))
    sheet.write(Path(path), "A promise.", Path("predictions.csv"))
    return Path(path).read_text("utf-8")


def test_every_doubtful_image_of_a_thousand_is_shown_and_the_top_links_to_it():
    decisions = ["unsure"] * 493 + ["accept"] * 507
    page = sheet_of((f"{n}.png", "cat", 0.9, -1, one) for n, one in enumerate(decisions))
    assert all(f">{n}.png<" in page for n in range(493))
    top = page.partition("<h3")[0]
    assert "1000 in all:</b> 493 unsure, 507 accept." in top
    assert re.findall(r'href="#(\w+)"', top) == re.findall(r'<h3 id="(\w+)"', page)
    assert 'The 60 least confident are shown, and <a href="predictions.csv">' in page


def test_an_unknown_image_shows_no_confidence():
    page = sheet_of([("a.png", "avocado", 1.0, 0.4, "unknown", [("avocado", 1.0), ("kiwi", 0.0)])])
    assert "Nearest: avocado" in page
    assert "1.00" not in page


def test_equal_file_names_get_captions_that_differ():
    paths = ["a/may/1.png", "a/june/1.png", "b/june/1.png", "b/june/2.png"]
    page = sheet_of((path, "cat", 0.6, -1, "unsure") for path in paths)
    captions = [Path(one).as_posix() for one in re.findall(r'<span class="note">(.*?)<', page)]
    assert captions == ["may/1.png", "a/june/1.png", "b/june/1.png", "2.png"]


def test_an_enlarged_image_is_its_own_file_whatever_its_name():
    name = "a (1); b's #2.png"
    picture("red", 0).save(name)
    Path("out").mkdir()
    page = sheet_of([(name, "cat", 0.6, -1, "unsure")], "out/sheet.html")
    (link,) = re.findall(r'"--original: url\(([\w%./]+)\)"', page)
    assert Path("out", unquote(link)).samefile(name)


def test_adapt_writes_every_suspect_and_leaves_no_stale_list(lira):
    features, labels = World(noise=0.3).draw(80)
    wrong = np.arange(0, 320, 10)
    labels[wrong] = (labels[wrong] + 1) % 4
    write_bank(Path("noisy.npz"), train_features=features, train_labels=labels)
    printed = lira("adapt --data noisy.npz")
    listed = rows("model-suspects.csv")
    assert printed.count("looks like") == 20 < len(listed)
    assert f"model-suspects.csv, which lists all {len(listed)}" in printed
    assert {int(row["path"].split()[-1]) for row in listed} <= set(wrong)
    with Path("model-suspects.csv").open("a") as file:
        file.write("my note\n")
    lira("adapt --data", write_bank(Path("clean.npz"), train=1))
    assert not rows("model-suspects.csv")
    assert "my note" in Path("model-suspects-edited-1.csv").read_text()


def test_adapt_spares_another_file_of_the_lists_name(lira, bank):
    Path("model-suspects.csv").write_text("mine")
    assert "did not write it" in lira("adapt --data", bank, status=1)
    assert Path("model-suspects.csv").read_text() == "mine"


def test_adapt_shows_the_suspects_on_a_sheet(lira, tmp_path, vit):
    shapes = write_shapes(tmp_path / "shapes", train=10)
    picture((220, 30, 30), 40).save(shapes / "train/blue/oops.png")
    for _ in range(2):  # It knows its own files again.
        lira("adapt --data shapes --contact-sheet labels.html --backbone", vit)
    page = Path("labels.html").read_text("utf-8")
    assert "Looks like red" in page
    assert "oops.png" in page
    assert page.count("data:image/jpeg") == len(rows("model-suspects.csv"))
