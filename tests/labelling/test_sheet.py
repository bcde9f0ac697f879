import csv
import shutil
from pathlib import Path

import pytest

from lira_pl import LiraError
from lira_pl.labelling.sheet import take_sheet, write_sheet

SHEET = Path("work/to_label.csv")


@pytest.fixture
def command(truth, vit):
    return f"label pile --classes blue green red --out work --backbone {vit} --csv --batch 10"


def read():
    with SHEET.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def fill(label_of, encoding="utf-8", delimiter=","):
    edit(lambda line: {"label": label_of(line)}, encoding, delimiter)


def edit(cells_of, encoding="utf-8", delimiter=","):
    lines = [line | cells_of(line) for line in read()]
    with SHEET.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, lines[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(lines)


def test_the_loop_and_its_audit_run_through_a_spreadsheet(command, truth, lira):
    def label_of(line):
        right = truth[Path(line["path"].removeprefix("../"))]
        return "OK" if line["guess"] == right else right.title()

    for flags, ending in (("--target-accuracy 0.9", "has been reached"), ("--audit", "Certified")):
        printed = lira(f"{command} {flags} --sort-into sorted")
        while SHEET.exists():
            assert all(bool(line["guess"]) != (flags == "--audit") for line in read())
            fill(label_of, "utf-16", ";")
            printed = lira(f"{command} {flags} --sort-into sorted")
        assert ending in printed
    assert "the audit" not in lira(f"{command} --no-audit")
    assert len(list(Path("sorted").glob("*/*"))) == 90
    assert all(truth[Path("pile", path.name)] == "red" for path in Path("sorted/red").iterdir())


def test_ok_stands_by_an_answer_that_is_doubted(start, truth):
    labeller = start()
    labeller.label({path: truth[path] for path in list(truth)[1:40]} | {"pile/00.png": "red"})
    write_sheet(labeller, 1)
    assert read()[0]["note"] == "You said red. Or is it blue?"
    fill(lambda _: "ok")
    assert take_sheet(labeller) == 1
    assert labeller.results()[0].predicted == "red"
    assert not labeller.work.snapshot().doubted


def test_an_answer_typed_over_the_guess_is_kept(start):
    labeller = start()
    sheet, guess = write_sheet(labeller, 3), read()[0]["guess"]
    other = next(name for name in labeller.classes if name != guess)
    sheet.write_text(sheet.read_text("utf-8").replace(f",{guess},", f",{other},", 1), "utf-8")
    assert take_sheet(labeller) == 1
    assert [row.predicted for row in labeller.results() if row.decision == "labelled"] == [other]


def test_a_slip_is_refused_and_no_filled_cell_is_lost(command, lira):
    lira(command)
    first, second, third = (line["id"] for line in read()[:3])
    fill(lambda line: {first: "gren", second: "none of these", third: "skip"}.get(line["id"], ""))
    filled = SHEET.read_bytes()
    assert "line 2: There is no class 'gren'. Did you mean 'green'?" in lira(command, status=1)
    assert SHEET.read_bytes() == filled
    Path("work", read()[0]["path"]).rename("pile/moved.png")
    assert "Saved 3 answers.\n2 of 90" in lira(f"{command} --classes gren")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"guess": "gren"}, "no class 'gren'"),
        ({"note": "green"}, "'green' is not in the label column"),
        ({"my answer": "ok"}, "'ok' is not in the label column"),
    ],
)
def test_an_answer_in_another_column_is_not_thrown_away(start, cells, message):
    write_sheet(labeller := start(), 1)
    edit(lambda _: cells)
    with pytest.raises(LiraError, match=message):
        take_sheet(labeller)
    assert cells.items() <= read()[0].items()


@pytest.mark.parametrize(
    ("cells_of", "answers"),
    [
        (lambda _: {"guess": "", "label": "red"}, 2),
        (lambda _: {"guess": "", "note": "ask a colleague"}, 0),
        (lambda line: {"guess": line["guess"].upper()}, 0),  # As Excel does to true and false.
    ],
)
def test_a_guess_that_was_cleared_or_respelled_is_no_answer(start, cells_of, answers):
    write_sheet(labeller := start(), 2)
    edit(cells_of)
    assert take_sheet(labeller) == answers == labeller.status().labels


def test_a_sheet_that_is_read_twice_does_not_stand_by_its_slips(start, truth):
    labeller = start()
    labeller.label({path: truth[path] for path in list(truth)[1:40]})
    for _ in range(2):  # As when it is saved again from a window that was left open.
        SHEET.write_text("path,label\n../pile/00.png,red\n")
        take_sheet(labeller)
    assert labeller.suggest(1) == [Path("pile/00.png")]


def test_every_faulty_line_is_named_at_once(start):
    write_sheet(labeller := start(), 2)
    fill(lambda _: "gren")
    with pytest.raises(LiraError, match=r"line 2: .*\n.*line 3: "):
        take_sheet(labeller)


@pytest.mark.parametrize("flag", ["", "--link"])
def test_the_sorted_folder_is_kept_up_to_date_until_it_is_deleted(command, lira, flag):
    lira(f"{command} --sort-into sorted {flag}")
    fill(lambda _: "none of these")
    lira(command)
    unknown = list(Path("sorted/unknown").iterdir())
    assert len(unknown) >= 10
    assert {path.is_symlink() for path in unknown} == {bool(flag)}
    shutil.rmtree("sorted")
    assert "Sorted" not in lira(command)


def test_a_class_called_ok_is_not_offered_as_the_word_for_the_guess(command, lira):
    assert '"ok" for the guess' in lira(command)
    printed = lira(f"{command} --classes OK")
    assert "Saved 0 answers" in printed
    assert "for the guess" not in printed


def saved(labeller):
    return {Path(r.path).name: r.predicted for r in labeller.results() if r.decision == "labelled"}


def test_a_row_with_a_new_path_labels_that_image(start):
    write_sheet(labeller := start(), 1)
    (line,) = read()
    other = next(f"0{at}.png" for at in range(2) if not line["path"].endswith(f"0{at}.png"))
    edit(lambda _: {"path": "../pile/typo.png", "label": "red"})
    with pytest.raises(LiraError, match="not in the pile"):
        take_sheet(labeller)
    edit(lambda _: {"path": f"../pile/{other}"})
    take_sheet(labeller)
    assert saved(labeller) == {other: "red"}


def test_a_file_that_has_taken_anothers_name_does_not_take_its_answer(start):
    write_sheet(start(), 2)
    first, second = (Path("work", line["path"]) for line in read())
    fill(lambda line: "red" if line["path"].endswith(first.name) else "")
    first.rename("pile/moved.png")
    second.rename(first)
    take_sheet(labeller := start())
    assert saved(labeller) == {"moved.png": "red"}


@pytest.mark.parametrize(
    "respelled",
    [{"1.10": "1.1", "1.1": "1.1", "1.100": "1,1"}, {"1-2": "2-Jan", "007": "7", "50%": "0.5"}],
)
@pytest.mark.parametrize("label", ["", "ok"])
def test_a_guess_that_a_spreadsheet_respells_is_still_the_guess(start, respelled, label):
    labeller = start(classes=list(respelled))
    labeller.label({f"pile/0{at}.png": name for at, name in enumerate(respelled)})
    write_sheet(labeller, 20)
    before, guesses = saved(labeller), {Path(line["path"]).name: line["guess"] for line in read()}
    assert set(guesses.values()) == set(respelled)
    assert not any(line["confidence"] for line in read())  # Nothing has tested it yet.
    edit(lambda line: {"guess": respelled[line["guess"]], "label": label})
    take_sheet(labeller)
    assert saved(labeller) == before | (guesses if label else {})


def test_a_label_that_a_spreadsheet_may_have_respelled(start):
    labeller = start(classes=["1.10", "1.1", "2.50"])
    for labels, expected in (
        (["2.5", "[1.10]", "[1.1]"], ["2.50", "1.10", "1.1"]),
        (["1.10", "1.1", "1.1"], ["1.10", "1.1", "1.1"]),  # Not saved by a spreadsheet.
    ):
        SHEET.write_text(
            "path,label\n" + "".join(f"../pile/0{at}.png,{one}\n" for at, one in enumerate(labels))
        )
        take_sheet(labeller)
        assert list(saved(labeller).values()) == expected
    SHEET.write_text("path,label\n../pile/05.png,1.1\n")
    with pytest.raises(LiraError, match="in brackets"):
        take_sheet(labeller)


def test_skips_that_block_the_target_come_back_with_a_note(start, truth):
    labeller = start()
    while not labeller.status().blocked_by_skips:
        labeller.label({p: "skip" if truth[p] == "red" else truth[p] for p in labeller.suggest()})
    write_sheet(labeller, 5)
    assert sum("You skipped" in line["note"] for line in read()) == labeller.status().skipped > 0


def test_a_dragged_image_is_offered_and_stays_until_it_is_answered(command, truth, lira):
    command += " --sort-into sorted --target-accuracy 0.9"
    lira(command)
    while SHEET.exists():
        fill(lambda line: truth[Path(line["path"].removeprefix("../"))])
        lira(command)
    for name in ("00.png", "03.png"):
        next(Path("sorted").glob(f"*/{name}")).rename(Path("sorted/red", name))
    lira(command)
    assert [(line["guess"], line["note"][:9]) for line in read()] == [("red", "You moved")] * 2
    assert [path.parent.name for path in Path("sorted").glob("*/0[03].png")] == ["red"] * 2
    fill(lambda line: "ok" if "00.png" in line["path"] else "green")
    assert "Saved 2 answers" in lira(command)
    assert sorted(Path("sorted").glob("*/0[03].png")) == [
        Path("sorted/green/03.png"),
        Path("sorted/red/00.png"),
    ]


def test_the_sheet_turns_down_the_move_of_a_labelled_image(command, start, lira):
    with start() as labeller:
        labeller.label({"pile/00.png": "blue", "pile/02.png": "red"})
        labeller.finish("sorted")
    Path("sorted/blue/00.png").rename("sorted/red/00.png")
    lira(command)
    fill(lambda line: "blue" if "00.png" in line["path"] else "")
    lira(command)
    assert not any("00.png" in line["path"] for line in read())
    assert list(Path("sorted").glob("*/00.png")) == [Path("sorted/blue/00.png")]
