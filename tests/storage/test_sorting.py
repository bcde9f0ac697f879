import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from lira_pl import LiraError
from lira_pl.storage.outputs import is_output
from lira_pl.storage.sorting import LEDGER, moved_images, settle_moves, sort_into
from tests.helpers import REPOSITORY

SORTED, PETS = Path("sorted"), ["cat", "dog"]
both_ways = pytest.mark.parametrize("copy", [False, True], ids=["links", "copies"])


def files(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)
    return names


def sort(copy=True, classes=PETS, **paths):
    rows = [(path, label, "accept") for label, given in paths.items() for path in given]
    return sort_into(SORTED, classes, rows, copy)


def drag(name, to):
    (SORTED / to).parent.mkdir(parents=True, exist_ok=True)
    (SORTED / name).replace(SORTED / to)


def contents():
    found = (path for path in SORTED.glob("*/**/*") if not path.is_dir())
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
def test_a_batch_adds_to_the_folder(copy):
    a, b, c = files("january/a.png", "january/b.png", "february/a.png")
    sort(copy, cat=[a], dog=[b])
    assert sort(copy, ["cat"], cat=[c]) == {"cat": 1}
    assert contents() == {"cat/a.png": a, "dog/b.png": b, "cat/a (2).png": c}


@both_ways
def test_a_card_that_reuses_a_path_keeps_the_earlier_copy_but_no_false_link(copy):
    (path,) = files("card/1.png")
    sort(copy, cat=[path])
    Path(path).write_text("february")
    for _ in range(2):
        sort(copy, dog=[path])
        assert contents() == {"dog/1.png": "february"} | ({"cat/1.png": path} if copy else {})


def test_copies_are_the_default_and_outlive_the_card():
    (a,) = files("card/a.png")
    taken = Path(a).stat().st_mtime
    sort_into(SORTED, PETS, [(a, "cat", "accept")])
    shutil.rmtree("card")
    assert contents() == {"cat/a.png": a}
    assert (SORTED / "cat/a.png").stat().st_mtime == pytest.approx(taken, abs=1e-3)


@both_ways
def test_a_renamed_project_or_image_is_not_sorted_twice(copy):
    a, b = files("old/a.png", "old/b.png")
    sort(copy, cat=[a, b])
    Path("old").rename("new")
    sort(copy, dog=["new/a.png"], cat=[Path("new/b.png").rename("new/c.png")])
    assert contents() == {"dog/a.png": a, "cat/b.png": b}


def test_equal_files_each_keep_their_place():
    (a,) = files("p/a.png")
    twin = shutil.copy(a, "p/twin.png")
    for batch in ([a], [twin], [a, twin], [a]):
        sort(cat=batch)
    assert contents() == {"cat/a.png": a, "cat/twin.png": a}


def test_links_and_copies_take_each_others_place():
    (a,) = files("p/a.png")
    for copy in (False, True, False):
        sort(copy, cat=[a])
        assert (contents(), (SORTED / "cat/a.png").is_symlink()) == ({"cat/a.png": a}, not copy)


def test_nothing_changes_without_the_space_for_the_copies(monkeypatch):
    a, b = files("p/a.png", "p/b.png")
    sort(cat=[a])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=len(b) - 1))
    with pytest.raises(LiraError, match="--link"):
        sort(dog=[a, b])
    assert contents() == {"cat/a.png": a}
    assert sort(dog=[a]) == {"dog": 1}  # It needs only the space that it frees.
    assert sort(False, dog=[a, b]) == {"dog": 2}


def test_an_account_that_cannot_make_links_keeps_its_copies(monkeypatch):
    def refuse(*_):
        raise OSError(22, "A required privilege is not held by the client")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    (a,) = files("p/a.png")
    sort(cat=[a])
    with pytest.raises(LiraError, match="Leave out --link"):
        sort(False, cat=[a])
    assert contents() == {"cat/a.png": a}


def test_our_links_are_recognised_behind_the_prefix_of_windows(monkeypatch):
    (a,) = files("p/a.png")
    sort(False, cat=[a])
    readlink = Path.readlink
    monkeypatch.setattr(Path, "readlink", lambda path: Path(f"\\\\?\\{readlink(path)}"))
    sort(False, dog=[a])
    assert contents() == {"dog/a.png": a}


@both_ways
@pytest.mark.parametrize(
    ("to", "label"),
    [
        ("dog/a.png", "dog"),
        ("dog/puppies/rex.png", "dog"),
        ("unknown/a.png", None),
        ("fox/a.png", None),
    ],
)
def test_a_persons_move_stands_and_is_listed_until_it_is_settled(copy, to, label):
    a, b = files("p/a.png", "p/b.png")
    sort(copy, cat=[a, b])
    drag("cat/a.png", to)
    folder = to.partition("/")[0]
    for batch in ([b], [a, b], [a, b]):
        (move,) = moved_images(SORTED, PETS)
        assert move[1:] == (SORTED / to, folder, label)
        counts = sort(copy, cat=batch)
        assert contents() == {to: a, "cat/b.png": b}
    assert counts == {"cat": 1, folder: 1}
    settle_moves(SORTED, [move.digest])
    assert moved_images(SORTED, PETS) == []
    sort(copy, cat=[a, b])
    assert contents() == {"cat/a.png": a, "cat/b.png": b}


def test_a_folder_that_a_person_made_for_our_images_can_become_a_class():
    (a,) = files("p/a.png")
    sort(cat=[a])
    drag("cat/a.png", "fox/a.png")
    assert sort(classes=["cat", "fox"], fox=[a]) == {"fox": 1}
    assert contents() == {"fox/a.png": a}


def test_a_move_over_a_file_of_the_same_name_stands_and_that_image_comes_back():
    a, b = files("one/x.png", "two/x.png")
    sort(cat=[a], dog=[b])
    drag("cat/x.png", "dog/x.png")
    sort(cat=[a], dog=[b])
    assert contents() == {"dog/x.png": a, "dog/x (2).png": b}


def test_a_file_that_is_renamed_in_its_folder_has_not_moved():
    (a,) = files("p/a.png")
    sort(cat=[a])
    drag("cat/a.png", "cat/tom.png")
    assert (moved_images(SORTED, PETS), sort(cat=[a])) == ([], {"cat": 1})
    assert contents() == {"cat/tom.png": a}


def test_an_original_beside_the_class_folders_is_never_taken_for_a_moved_copy():
    (a,) = files("sorted/raw/a.png")
    sort(cat=[a])
    (SORTED / "cat/a.png").unlink()
    assert moved_images(SORTED, PETS) == []
    (SORTED / "raw").rename(SORTED / "originals")
    sort(False, dog=["sorted/originals/a.png"])
    assert contents() == {"originals/a.png": a, "dog/a.png": a}


def test_a_sorted_image_is_not_sorted_onto_itself():
    (a,) = files("p/a.png")
    sort(cat=[a])
    with pytest.raises(LiraError, match="inputs"):
        sort(False, ["kitten"], kitten=["sorted/cat/a.png"])


def test_batches_that_run_at_once_lose_nothing():
    batches = [files(*(f"{card}/{n}.png" for n in range(5))) for card in range(4)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda batch: sort(cat=batch), batches))
    sort(dog=[path for batch in batches for path in batch])
    assert sorted(contents().values()) == sorted(path for batch in batches for path in batch)


@pytest.mark.parametrize("seed", range(5))
def test_each_image_is_there_once_whatever_the_order_of_batches_and_moves(seed):
    draw, card = random.Random(seed), files(*(f"card/{n}.png" for n in range(4)))
    expected, moved = {}, set()
    for step in range(25):
        if draw.random() < 0.3:
            Path(draw.choice(card)).write_text(f"image {step}")
        elif draw.random() < 0.4 and expected:
            name, image = draw.choice(sorted(contents().items()))
            expected[image] = "dog" if name.startswith("cat") else "cat"
            drag(name, f"{expected[image]}/moved {step}.png")
            moved.add(image)
            sort()
        else:
            rows = [(path, draw.choice(PETS), "accept") for path in draw.sample(card, 3)]
            sort_into(SORTED, PETS, rows)
            given = {Path(path).read_text(): label for path, label, _ in rows}
            expected |= {image: given[image] for image in given.keys() - moved}
        found = [(image, name.partition("/")[0]) for name, image in contents().items()]
        assert sorted(found) == sorted(expected.items())


@both_ways
def test_a_folder_of_version_1_opens_whole(copy):
    stored = REPOSITORY / "tests/stored/v2/sorted" / ("copies" if copy else "links")
    shutil.copytree(stored, SORTED)
    entries = json.loads((stored / ".lira-pl-sorted.json").read_text())["entries"]
    for name, (source, _) in () if copy else entries.items():  # The sample leaves out its links.
        (SORTED / name).parent.mkdir()
        (SORTED / name).symlink_to(source)
    Path("a.png").write_text("image a")
    drag("dog/b.png", "cat/b.png")
    assert is_output(SORTED)
    assert [move.label for move in moved_images(SORTED, PETS)] == ["cat"] * copy
    sort(dog=["a.png"])
    found = {path.relative_to(SORTED).as_posix() for path in SORTED.glob("*/*")}
    assert found == {"dog/a.png", "cat/b.png", "unsure/c.png"}
    assert not (SORTED / ".lira-pl-sorted.json").exists()


def test_a_users_own_class_folder_is_refused():
    a, mine = files("p/a.png", "sorted/cat/mine.png")
    with pytest.raises(LiraError, match="not written by lira-pl"):
        sort_into(SORTED, ["cat"], [(a, "cat", "accept")])
    assert contents() == {"cat/mine.png": mine}


def test_a_ledger_cannot_reach_outside_its_folder_and_has_a_version():
    (a,) = files("p/a.png")
    sort_into(SORTED, ["cat"], [(a, "cat", "accept")], copy=True)
    theirs = Path(shutil.copy(a, "a.png"))
    (SORTED / LEDGER).write_text((SORTED / LEDGER).read_text().replace("cat/a.png", "../a.png"))
    sort(dog=[a])
    assert theirs.exists()
    (SORTED / LEDGER).write_text(json.dumps({"format_version": 3}))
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


@both_ways
def test_an_image_inside_an_archive_is_copied(copy):
    (a,) = files("p/a.png")
    shutil.make_archive("photos", "zip", "p")
    for label in PETS:
        sort(copy, **{label: ["photos.zip/a.png"]})
        assert contents() == {f"{label}/a.png": a}
