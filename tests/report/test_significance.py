import numpy as np
import pandas as pd
import pytest

from lira_pl.configs import shipped
from lira_pl.report.significance import compare, holm, paired_test


def published_cells(method):
    cells = [
        {
            "source": dataset,
            "split": "",
            "shots": 2**index,
            "seed": 0,
            "metric": metric,
            "value": value or 0,
        }
        for dataset, metrics in shipped("published")["RN50"]["none"].items()
        for metric, methods in metrics.items()
        for index, value in enumerate(methods[method])
    ]
    return (
        pd.DataFrame(cells)
        .pivot(index=["source", "split", "shots", "seed"], columns="metric", values="value")
        .reset_index()
    )


@pytest.mark.parametrize(
    ("metric", "record", "mean", "median", "interval", "p"),
    [
        ("accuracy", (24, 12, 0), 0.5044, 0.455, (-0.2297, 1.2495), 0.1939),
        ("ece", (25, 11, 0), 1.8431, 0.52, (0.7522, 3.0664), 0.00095),
        ("sel99", (17, 1, 0), 6.8061, 3.105, (3.43, 10.3662), 0.00019),
    ],
)
def test_the_papers_cells_give_its_table_a6(metric, record, mean, median, interval, p):
    test = compare(published_cells("lira"), published_cells("bayes-adapter"))[metric]
    assert (test.wins, test.losses, test.ties) == record
    assert (test.mean, test.median) == pytest.approx((mean, median), abs=5e-5)
    assert test.interval == pytest.approx(interval, abs=0.12)
    assert test.p_permutation == pytest.approx(p, rel=0.06, abs=0.001)


def test_holm_gives_the_papers_adjustment():
    assert holm([0.1939, 0.00095, 0.000125, 0.00019]) == pytest.approx(
        [0.1939, 0.0019, 0.0005, 0.00057]
    )


def test_small_samples_are_exact():
    test = paired_test(np.array([1.0, 2, 3, 4, 5]), "greater")
    assert (test.p_sign, test.p_wilcoxon, test.p_permutation) == pytest.approx([1 / 32] * 3)
    assert paired_test(np.zeros(4), "greater").p_permutation == 1
