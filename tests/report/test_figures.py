from pathlib import Path

import matplotlib
import numpy as np
import pypdfium2
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from PIL import Image, ImageColor
from sklearn.metrics import confusion_matrix

from lira_pl.report import figures
from lira_pl.report.charts import Axis, Curve, LineChart
from lira_pl.report.drawing import draw
from lira_pl.report.looks import Look
from lira_pl.report.study import Study
from tests.helpers import World, rows, write_bank

FIGURES = Path("runs/report/figures")


def chart(label, y=(1.0, 2.0), doubling=False):
    curve = Curve(label, Look("#0072b2"), [1, 4], list(y), [0.1, 0.2])
    return LineChart(label, "title", Axis("x", "X", doubling=doubling), Axis("y", "Y"), [curve])


def text_of(pdf):
    (page,) = pypdfium2.PdfDocument(pdf)
    return page.get_textpage().get_text_bounded()


def files(folder):
    return {path.name for path in Path(folder).iterdir() if not path.name.startswith(".")}


def test_each_panel_is_a_pdf_a_png_and_its_data(lira, write_run):
    written = write_run("run", shots=[4], classes=["$a$", "_b", "c" * 80])
    before = dict(matplotlib.rcParams)
    lira("report run")
    assert dict(matplotlib.rcParams) == before
    stems = {Path(name).stem for name in files(FIGURES)}
    assert len(stems) == 15
    assert files(FIGURES) == {f"{stem}.{kind}" for stem in stems for kind in ("pdf", "png", "csv")}
    colours = {colour for _, colour in Image.open(FIGURES / "toy-rn50-ece.png").getcolors(2**16)}
    assert ImageColor.getcolor("#0072b2", "RGBA") in colours
    assert "ECE (%)" in text_of(FIGURES / "toy-rn50-ece.pdf")
    assert b"Type3" not in (FIGURES / "toy-rn50-ece.pdf").read_bytes()
    assert "$a$" in text_of(FIGURES / "toy-rn50-confusion.pdf")

    (point,), (summary,) = rows(FIGURES / "toy-rn50-ece.csv"), rows("run/summary.csv")
    assert float(point["standard_error"]) == pytest.approx(float(summary["ece_se"]), abs=1e-6)
    matrix = sum(confusion_matrix(seen.label, seen.predicted) for _, seen in written)
    assert [int(row["images"]) for row in rows(FIGURES / "toy-rn50-confusion.csv")] == matrix[
        matrix > 0
    ].tolist()


def test_a_panel_does_not_depend_on_the_users_style():
    plain = draw(chart("_b κ"))
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert draw(chart("_b κ")).png == plain.png
    assert "_b κ" in text_of(plain.pdf)
    assert b"Type3" not in plain.pdf


def test_a_name_in_another_script_takes_an_installed_font(monkeypatch):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((400, 700))
    pen.lineTo((800, 0))
    pen.closePath()
    glyphs, font = dict.fromkeys([".notdef", "cat"], pen.glyph()), FontBuilder(1000)
    font.setupGlyphOrder(list(glyphs))
    font.setupCharacterMap({ord("猫"): "cat"})
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (900, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "One Cat", "styleName": "Regular", "psName": "OneCat"})
    font.setupOS2()
    font.setupPost()
    font.save("cat.ttf")
    manager = font_manager.fontManager
    monkeypatch.setattr(manager, "ttflist", list(manager.ttflist))
    manager.addfont(Path("cat.ttf").absolute())
    assert b"OneCat" in draw(chart("猫")).pdf
    assert b"OneCat" not in draw(chart("plain")).pdf
    with pytest.warns(UserWarning, match="missing from font"):
        draw(chart("\U0003134a"))


def test_a_method_looks_the_same_in_every_report(write_run):
    for folder, methods in [("a", ["my.Own", "lira", "tip"]), ("b", ["gda", "lira", "my.Own"])]:
        for method in methods:
            write_run(folder, method, shots=[1], seeds=[1])
    looks = [
        {
            curve.label: curve.look
            for curve in figures.against_shots(study, study.summary)["ece"].curves
        }
        for study in (Study.read([Path("a")]), Study.read([Path("b")], {"my.Own": "Ours"}))
    ]
    assert (looks[0]["my.Own"], looks[0]["lira"]) == (looks[1]["Ours"], looks[1]["lira"])
    assert len({look.colour for look in looks[0].values()}) == 3


def test_methods_with_a_colour_from_a_hash_never_share_a_marker(write_run):
    for number in range(9):
        write_run("run", variant=f"alpha={number}", shots=[1], seeds=[1])
    study = Study.read([Path("run")])
    curves = figures.against_shots(study, study.summary)["ece"].curves
    assert len({curve.look.marker for curve in curves}) == 9


def test_a_reused_folder_has_nothing_stale_and_keeps_the_users_files(lira, write_run, no_drawing):
    write_run("a", dataset="old")
    write_run("b", dataset="new")
    lira("report a")
    theirs = [
        FIGURES / "old-mine.png",
        FIGURES / "new-rn50-ece.pdf",
        Path("runs/report/tables/old.csv"),
    ]
    for file in theirs:
        file.write_text("mine")
    assert "left as it is" in lira("report b")
    lira("report b --out fresh")
    assert files(FIGURES) == files("fresh/figures") | {"old-mine.png"}
    assert files("runs/report/tables") == files("fresh/tables") | {"old.csv"}
    assert all(file.read_text() == "mine" for file in theirs)


def test_stale_tables_of_a_report_without_an_index_are_removed(lira, write_run, no_drawing):
    write_run("a", dataset="old")
    write_run("b", dataset="new")
    Path("runs/report/tables").mkdir(parents=True)
    Path("runs/report/report.html").write_text("<!doctype html>\n<title>lira-pl report</title>")
    for name in ("old-rn50-ece", "new-rn50-ece", "my-copy"):
        Path(f"runs/report/tables/{name}.csv").write_text("Method,K = 1,Mean\n")
    lira("report b")
    assert {"old-rn50-ece.csv", "my-copy.csv"} & files("runs/report/tables") == {"my-copy.csv"}
    assert len(rows("runs/report/tables/new-rn50-ece.csv")) == 1


def test_only_changed_or_damaged_panels_are_drawn_again(lira, write_run, no_drawing):
    write_run("run", shots=[1])
    lira("report run")
    no_drawing.clear()
    (FIGURES / "toy-rn50-nll.png").write_text("damaged")
    lira("report run")
    assert no_drawing == ["toy, RN50 NLL"]
    write_run("run", shots=[2])
    lira("report run")
    assert [name for name in no_drawing if "reliability" in name] == ["toy, RN50 reliability k2"]


def test_overlap_is_plotted_against_the_gain_of_the_adapted_features(lira, no_drawing):
    write_bank(Path("toy.npz"), adapted=True)
    lira("overlap --data toy.npz --bins 20 --out run")
    lira("eval --data toy.npz --shots 1 2 --seeds 1 --methods tip tip++ zero-shot --out run")
    (gain,) = Path("run/figures").glob("gain*.csv")
    (point,) = rows(gain)
    overlap = {row["features"]: float(row["overlap"]) for row in rows("run/overlap.csv")}
    accuracy = [float(row["accuracy"]) for row in rows("run/summary.csv")]
    assert float(point["overlap_reduction"]) == pytest.approx(
        overlap["original"] - overlap["adapted"], abs=1e-6
    )
    assert float(point["accuracy_gain"]) == pytest.approx(
        np.mean(accuracy[2:4]) - np.mean(accuracy[:2])
    )
    assert len(list(Path("run/figures").glob("*-overlap-*.png"))) == len(overlap)


def test_datasets_that_share_a_name_keep_their_own_overlap(lira, no_drawing):
    for seed, folder in enumerate("ab"):
        Path(folder).mkdir()
        sharper = {
            f"{split}_adapted": World(noise=0.3 + seed / 2, seed=seed).draw(count)[0]
            for split, count in [("train", 8), ("val", 25), ("test", 25)]
        }
        write_bank(Path(folder, "toy.npz"), seed=seed, **sharper)
    lira("overlap --data a/toy.npz b/toy.npz --bins 20 --out run")
    lira("eval --data a/toy.npz b/toy.npz --shots 1 --seeds 1 --methods tip tip++ --out run")
    measured = rows("run/overlap.csv")
    before, after = (
        np.array([float(row["overlap"]) for row in measured if row["features"] == name])
        for name in ("original", "adapted")
    )
    (gain,) = Path("run/figures").glob("gain*.csv")
    found = [float(point["overlap_reduction"]) for point in rows(gain)]
    assert found == pytest.approx(before - after, abs=1e-6)


def test_names_that_are_not_valid_unicode_stop_nothing(lira, write_run):
    write_run("run", shots=[1], seeds=[1], dataset="caf\udce9", classes=["\udce9", "a\nb"])
    lira("report run")
    (confusion,) = FIGURES.glob("*confusion.pdf")
    assert r"\udce9" in text_of(confusion)
