import numba
import numpy as np
import pytest
from numba.core.caching import CacheImpl

from lira_pl.kernels import kernel


def total(values):
    return values.sum()


@pytest.mark.parametrize("signature", [None, "f8(f8[:])"])
def test_a_kernel_runs_where_no_folder_is_writable(signature, monkeypatch):
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])  # Each would be a place to write.
    with pytest.raises(RuntimeError, match="no locator"):
        numba.njit(cache=True)(total)
    assert kernel(signature)(total)(np.arange(4.0)) == 6
