from pathlib import Path

import pytest

from lira_pl.cli.arguments import parse
from lira_pl.errors import LiraError


def test_a_sweep_agents_arguments():
    words = ["--max_test=4", "--shots=[1, 2]", "--methods=['lira', 'tip:alpha=2,beta=1']"]
    words += ["--save_predictions=True", "--download=False", "--backbone=None", "--seeds=7"]
    _, settings = parse(["eval", *words, "--template=[a] {}"])
    assert (settings.max_test, settings.shots, settings.seeds) == (4, [1, 2], [7])
    assert [method.settings for method in settings.methods] == [{}, {"alpha": 2, "beta": 1}]
    assert (settings.save_predictions, settings.download, settings.backbone) == (True, False, None)
    assert settings.template == ["[a] {}"]


def test_a_positional_argument_given_as_a_flag_is_refused(lira):
    assert "unrecognized arguments: --runs" in lira("report --runs first", status=2)


@pytest.mark.parametrize(
    ("command", "hint", "status"),
    [
        ("train --epochs 5", "lira-f:epochs=50", 2),
        ("adapt photos", "Write --data photos", 2),
        ("label --classes cat dog pile", "before any flag that takes a list", 1),
        ("label pile --classes cat dog --target-accuracy 95", "such as 0.95", 1),
        ("eval --seed 1", "nearest flag is --seeds", 2),
        ("eval --dataset=x", "nearest flag is --data", 2),
        ("eval --methods lira kappa0=0.1", "as in lira:kappa0=0.1", 1),
        ("eval --data gone --display-names lria=X", "no method called lria", 1),
    ],
)
def test_a_slip_gets_a_hint(lira, command, hint, status):
    assert hint in lira(command, status=status)


def configured(text, command="eval"):
    Path("c.yaml").write_text(text)
    return parse([command, "--config", "c.yaml"])[1]


def test_a_config_means_what_it_looks_like():
    assert configured("shots: [010]\ndownload: yes").shots == [10]
    names = configured("classes: [001, 010, yes, no, 1:30, 2024-01-02, 1_0]", "adapt").classes
    assert names == ["001", "010", "yes", "no", "1:30", "2024-01-02", "1_0"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shots: yes", "valid integer"),
        ("shot: 1", "unknown key 'shot'. Did you mean 'shots'"),
        ("layout: {label}", "Put it in quotes"),
        ("shots: [true]", "not true or false"),
        ("max_test: true", "not true or false"),
        ("shots: 1\nseeds: 1\nshots: 2", "line 3 repeats the key 'shots'"),
        ("max-test: 1\nmax_test: 2", "one key twice"),
        ("views: 1000000000", "less than or equal to 1000"),
        ("value_range: [9, 1]", "value of black"),
    ],
)
def test_a_config_that_is_unclear_is_refused(text, message):
    with pytest.raises(LiraError, match=message):
        configured(text)


def test_a_range_may_start_below_zero():
    _, settings = parse(["eval", "--value-range", "-1000", "400", "--bands", "4", "4", "2"])
    assert (settings.value_range, settings.bands) == ((-1000, 400), (4, 4, 2))


def test_escape_codes_never_reach_the_terminal(lira):
    assert r"\x1b[2J" in lira("eval --data", "\x1b[2Jgone", status=1)
