"""The Student-t density's fast path and its constant."""

import pytest
import torch

from lira_pl.adapters.lira import student_t
from lira_pl.adapters.lira.student_t import log_gamma_ratio


@pytest.mark.parametrize("width", [1, 7, 8, 513, 1024])
@pytest.mark.parametrize(
    ("distance", "tightness"), [(1, 1), (1, 100), (1e6, 1), (1, 1e8), (1e8, 1e8)]
)
def test_fast_path_agrees_with_float64(width, distance, tightness, monkeypatch):
    monkeypatch.setattr(student_t, "_TERMS_WORTH_NUMBA", 0)
    generator = torch.Generator().manual_seed(width)
    z, location, inverse = (torch.randn(n, width, generator=generator).double() for n in (70, 5, 5))
    arguments = z * distance, location, inverse.abs() * tightness
    expected = student_t.sum_of_logs(*arguments)
    torch.testing.assert_close(student_t._sum_of_logs(*arguments), expected, rtol=1e-6, atol=1e-6)


def test_the_gamma_ratio_is_that_of_lgamma():
    x = torch.tensor([0.5, 1.5, 2, 7.3, 900], dtype=torch.float64)
    expected = (x + 0.5).lgamma() - x.lgamma()
    torch.testing.assert_close(log_gamma_ratio(x), expected, atol=1e-11, rtol=0)
