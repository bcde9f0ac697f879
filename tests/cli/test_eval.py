"""What `eval.py` and `train.py` say to a user."""

import re
import sys
from pathlib import Path

import pytest

from tests.helpers import REPOSITORY, run


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("eval --data nowhere", "not a file or a folder"),
        ("eval --data eurosat", "2750/"),
        ("eval --data toy.npz --methods lyra", "Unknown method"),
        ("eval --data toy.npz --methods lira:kappa=1", "kappa0"),
        ("eval --data toy.npz --methods lira:kappa0=-1", "greater than 0"),
        ("eval --data toy.npz --methods no.Such", "Could not import"),
        ("eval --data toy.npz --methods tip++", "--encoder-adapter"),
        (
            "eval --data toy.npz --methods tip:alpha=1 --tuning validation",
            "would replace tip's alpha",
        ),
        ("eval --data toy.npz --precision float16", "encoded in float32"),
        ("eval --data toy.npz --shots 0", "--shots is '0'"),
        ("eval --data toy.npz --shots 1,2", "valid integer"),
        ("eval --data toy.npz --out toy.npz", "Cannot write"),
        ("eval --data toy.npz --out .", "not written by lira-pl"),
        ("eval --data shapes --cache shapes/cache", "inside the dataset"),
        ("eval --config typo.yaml", "Did you mean 'shots'"),
        ("eval --config missing.yaml", "experiments/paper.yaml"),
        ("embed --data shapes", "--out is required"),
        ("report shapes", "holds no results"),
        ("calibrate --data toy.npz --methods clap", "no constants"),
    ],
)
def test_a_mistake_gets_one_message(lira, bank, shapes, command, message):
    Path("typo.yaml").write_text("shot: 1")
    Path("results.csv").write_text("my,own\n1,2\n")
    printed = lira(command, status=1)
    assert message in printed
    assert printed.count("error:") == 1
    assert Path("results.csv").read_text() == "my,own\n1,2\n"


@pytest.mark.parametrize("script", ["eval.py", "train.py"])
def test_help_does_not_import_torch(script):
    printed = run(sys.executable, "-X", "importtime", REPOSITORY / script, "--help")
    assert "--shots" in printed
    assert not re.search(r"^import time:.* torch$", printed, re.MULTILINE)
    assert re.search(r"^import time:.* lira_pl$", printed, re.MULTILINE)
