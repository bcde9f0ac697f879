"""`lira inspect`."""

import re
import sys
from pathlib import Path

from tests.helpers import picture, run


def test_it_counts_everything_and_gives_examples(lira, shapes):
    Path("d").mkdir()
    shapes.rename("d/north")
    for name in ("notes.txt", "Thumbs.db", "north/test/red/a_mask.png", "loose.png"):
        Path("d", name).write_text("")
    printed = lira("inspect d --layout {site}/{split}/{label} --exclude *_mask.png")
    for line in (
        r"d: 21 images",
        r"  red +4 train +3 test d/north/test/red/red4.png",
        r"  train +12  d/north/train/blue/blue0.png",
        r"Column site: 1\n  north +12 train +9 test",
        r"by --exclude: 1 .png, such as d/north/test/red/a_mask.png",
        r"as no image: 1 .txt",
        r"as system clutter: 1 .db",
        r"as not fitting --layout: 1 .png, such as d/loose.png",
    ):
        assert re.search(line, printed), printed


def test_a_pile_a_table_and_a_bank(lira, bank):
    Path("pile").mkdir()
    picture("red", 0).save("pile/a.png")
    assert "pile: 1 images" in lira("inspect pile")
    Path("list.csv").write_text("path,patient\npile/a.png,P\x1b1")
    printed = lira("inspect list.csv")
    assert all(text in printed for text in ("Column patient", r"P\x1b1", "--label-column"))
    assert "Classes" not in printed
    assert re.search(r"val +100", lira("inspect", bank))


def test_it_does_not_wait_for_torch(shapes):
    script = "import sys; from lira_pl.cli import main; main(['inspect', 'shapes']); assert not {'torch', 'pandas'} & sys.modules.keys()"
    assert "21 images" in run(sys.executable, "-c", script)
