import sys

import numpy as np

from tests.helpers import LIRA, run


def test_a_pile_obeys_max_test(lira, shapes, vit):
    assert "5 images" in lira(
        "embed --data shapes --ignore-labels --max-test 5 --out a.npz --backbone", vit
    )
    assert np.load("a.npz")["test_features"].shape == (5, 32)


def test_two_processes_write_the_bank_that_one_does(lira, shapes, vit):
    command = f"embed --data shapes --accelerator cpu --backbone {vit}"
    lira(command, "--out", "one.npz")
    run(*LIRA, *command.split(), "--out", "two.npz", "--cache", "other", "--devices", 2)
    np.testing.assert_equal(dict(np.load("two.npz")), dict(np.load("one.npz")))


def test_one_process_does_not_import_lightning():
    run(
        sys.executable, "-c", "import sys, lira_pl.cli.embed; assert 'lightning' not in sys.modules"
    )
