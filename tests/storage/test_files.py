import csv
import io
import math
import random
import stat
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from lira_pl.errors import LiraError
from lira_pl.storage.atomic import write_text
from lira_pl.storage.outputs import check_output_file, claim_output_folder, is_output
from lira_pl.storage.spreadsheets import csv_text, from_text
from lira_pl.storage.yaml_files import read_yaml, write_yaml


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_permissions_and_its_links(mode):
    write_text(file := Path("a.txt"), "old")
    file.chmod(mode)
    Path("link.txt").symlink_to(file)
    write_text(Path("link.txt"), "new")
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("new", mode)


def test_only_our_own_file_is_replaced_and_never_an_input():
    write_text(file := Path("a.csv"), "ours")
    Path("other name.csv").hardlink_to(file)
    check_output_file(file, ".csv", is_ours=lambda _: True)
    with pytest.raises(LiraError, match="did not write it"):
        check_output_file(file, is_ours=lambda _: False)
    with pytest.raises(LiraError, match="one of the inputs"):
        check_output_file(file, is_ours=lambda _: True, inputs=[Path("other name.csv")])


@pytest.mark.parametrize("out", ["loop", "loop/inner"])
def test_a_loop_of_links_is_refused(out):
    Path("loop").symlink_to("loop")
    with pytest.raises(LiraError, match="loop of links"):
        claim_output_folder(Path(out), ["a.csv"])
    with pytest.raises(LiraError, match="loop of links"):
        check_output_file(Path(out), is_ours=lambda _: True)


def test_a_claimed_folder_is_an_output_until_it_holds_a_users_file():
    claim_output_folder(out := Path("runs/eval"), ["a.csv"])
    write_text(out / "a.csv", "ours")
    claim_output_folder(out, ["a.csv"])
    assert [is_output(path) for path in (out / "a.csv", out, out.parent)] == [True] * 3
    write_text(out / "b.csv", "theirs")
    assert [is_output(path) for path in (out / "a.csv", out / "b.csv", out)] == [True, False, False]
    with pytest.raises(LiraError, match=r"b\.csv would be replaced"):
        claim_output_folder(out, ["a.csv", "b.csv"])
    with pytest.raises(LiraError, match="one of the inputs"):
        claim_output_folder(out, ["a.csv"], inputs=[out / "a.csv"])


def test_no_name_splits_a_row_or_starts_a_formula():
    names = ["a\r=1+1", "\r=1", "\n=1", "b\r\n", '"', "=x"]
    (row,) = csv.reader(io.StringIO(csv_text([names]), newline=""))
    assert [from_text(cell) for cell in row] == names
    assert not any(cell.lstrip().startswith("=") for cell in row)


def test_yaml_round_trips_for_us_and_for_other_readers():
    content = {"a": ["1e5", "010", "yes", "", "null", "1:30", 1e-6, 1e20, -3, True, None]}
    write_yaml(file := Path("a.yaml"), content)
    assert read_yaml(file) == yaml.safe_load(file.read_text()) == content


def test_yaml_anchors_and_merges_still_work():
    Path("a.yaml").write_text("a: &x {p: 1, q: 2}\nb: {<<: *x, q: 3}")
    assert read_yaml(Path("a.yaml"))["b"] == {"p": 1, "q": 3}


def test_csv_by_columns_is_what_the_library_writes_by_rows():
    generator = random.Random(0)
    plain = [["a", "b c", ""], [1, -2.5, 1e-9, math.inf], [0.5, math.nan, None], [True, Path("p")]]
    kinds = [*plain, ["a", 'say "b"', "c,d", "e\rf", "g\nh", None, 3]]
    for width in [0, 1, 1, 1, 1, 2, 3, 5, 8]:
        columns = generator.choices(kinds, k=width)
        table = [["title"], *([*map(generator.choice, columns)] for _ in range(300))]
        write = csv.writer(SimpleNamespace(write=str)).writerow
        lines = (write([None if cell != cell else cell for cell in row]) for row in table)
        assert csv_text(table) == "".join(line[:-2] + "\n" for line in lines)
