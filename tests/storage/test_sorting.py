import json
from contextlib import nullcontext
from pathlib import Path

import pytest

from lira_pl import LiraError
from lira_pl.storage.outputs import is_output
from lira_pl.storage.sorting import LEDGER, sort_into

SORTED = Path("sorted")
both_ways = pytest.mark.parametrize("copy", [False, True], ids=["links", "copies"])


def files(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)
    return names


def contents():
    found = (path for path in SORTED.glob("*/*"))
    return {path.relative_to(SORTED).as_posix(): path.read_text() for path in found}


@both_ways
def test_each_decision_has_its_folder_and_equal_names_are_numbered(copy):
    a, b, c, d, e, f = files("p/1/x.png", "p/2/x.png", "p/3/X.png", "p/d.png", "p/e.png", "p/f.png")
    rows = [
        (a, "cat", "accept"),
        (b, "cat", "labelled"),
        (c, "cat", "accept"),
        (d, "cat", "unsure"),
    ]
    rows += [(e, "cat", "unknown"), (f, None, "labelled"), ("p/broken.png", None, "unreadable")]
    assert sort_into(SORTED, ["cat"], rows, copy) == {"cat": 3, "unsure": 1, "unknown": 2}
    assert contents() == {
        "cat/x.png": a,
        "cat/x (2).png": b,
        "cat/X (3).png": c,
        "unsure/d.png": d,
        "unknown/e.png": e,
        "unknown/f.png": f,
    }
    assert (SORTED / "cat/x.png").is_symlink() != copy
    assert is_output(SORTED)


def test_any_class_name_gets_a_folder_of_its_own_inside_the_destination():
    classes = ["../up", "a/b", "a_b", "..", "unknown", "Cat", "cat", "NUL", "é" * 300, "a\nb", 7]
    paths = files(*(f"pile/{at}.png" for at in range(len(classes))))
    counts = sort_into(SORTED, classes, zip(paths, classes, ["accept"] * 11, strict=True))
    assert len({name.casefold() for name in counts} - {"unknown"}) == len(classes)
    assert sorted(contents().values()) == sorted(paths)
    assert contents()["a_b/2.png"] == paths[2]
    assert sorted(path.name for path in Path().iterdir()) == ["pile", "sorted"]


@both_ways
def test_sorting_again_leaves_nothing_stale_and_keeps_what_the_user_did(copy):
    a, b, c = files("p/a.png", "p/b.png", "p/c.png")
    classes = ["cat", "dog", "fox"]
    sort_into(
        SORTED, classes, [(a, "cat", "accept"), (b, "fox", "accept"), (c, "cat", "accept")], copy
    )
    (SORTED / "cat/c.png").unlink()
    mine, edited = files("sorted/dog/a.png", "sorted/cat/c.png")
    for _ in range(2):
        sort_into(SORTED, classes, [(path, "dog", "accept") for path in (a, b, c)], copy)
        ours = {"dog/a (2).png": a, "dog/b.png": b, "dog/c.png": c}
        assert contents() == ours | {"dog/a.png": mine, "cat/c.png": edited}
    assert not (SORTED / "fox").exists()
    assert [Path(path).read_text() for path in (a, b, c)] == [a, b, c]


@both_ways
def test_a_dead_link_goes_but_the_last_copy_of_an_image_stays(copy):
    a, b = files("p/a.png", "p/b.png")
    sort_into(SORTED, ["cat"], [(a, "cat", "accept"), (b, "cat", "accept")], copy)
    Path(a).unlink()
    sort_into(SORTED, ["cat"], [(Path(b).rename("p/c.png"), "cat", "accept")], copy)
    assert contents() == {"cat/c.png": b} | ({"cat/a.png": a} if copy else {})


def test_a_users_own_class_folder_is_refused():
    a, mine = files("p/a.png", "sorted/cat/mine.png")
    with pytest.raises(LiraError, match="not written by lira-pl"):
        sort_into(SORTED, ["cat"], [(a, "cat", "accept")])
    assert contents() == {"cat/mine.png": mine}


def test_a_ledger_cannot_reach_outside_its_folder_and_has_a_version():
    (a,) = files("p/a.png")
    sort_into(SORTED, ["cat"], [(a, "cat", "accept")], copy=True)
    ledger = json.loads((SORTED / LEDGER).read_text())
    ledger["entries"]["../p/a.png"] = ledger["entries"]["cat/a.png"]
    (SORTED / LEDGER).write_text(json.dumps(ledger))
    sort_into(SORTED, ["cat"], [])
    assert Path(a).exists()
    (SORTED / LEDGER).write_text(json.dumps({"format_version": 2}))
    with pytest.raises(LiraError, match="Upgrade"):
        sort_into(SORTED, ["cat"], [])


@pytest.mark.parametrize("still_in_the_pile", [False, True])
def test_a_copy_stays_when_its_original_has_become_a_link_to_it(still_in_the_pile):
    (a,) = files("p/a.png")
    sort_into(SORTED, ["cat"], [(a, "cat", "accept")], copy=True)
    Path(a).unlink()  # As a program that removes duplicate files does.
    Path(a).symlink_to((SORTED / "cat/a.png").absolute())
    with pytest.raises(LiraError, match="inputs") if still_in_the_pile else nullcontext():
        sort_into(SORTED, ["cat"], [(a, "cat", "accept")] * still_in_the_pile, copy=True)
    assert Path(a).read_text() == a
