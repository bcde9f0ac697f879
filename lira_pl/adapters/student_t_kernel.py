"""`student_t.sum_of_logs` on the CPU, with one logarithm for each query and class.

A sum of logs is the log of a product. After every eight factors the product's binary exponent is
moved into an integer, so it cannot overflow until a query is 10¹⁹ widths from a class.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_FACTORS = 8
_LANES = 64  # Queries that are worked on side by side, and stay in the cache for all the classes.
_MANTISSA, _EXPONENT_OF_ONE = (1 << 52) - 1, 1023


def sum_of_logs(z: Tensor, location: Tensor, inverse_width: Tensor) -> Tensor:
    padding = (0, -z.shape[1] % _FACTORS)  # A padded dimension's factor is 1.
    points, slope, offset = (
        F.pad(values, padding).contiguous().numpy()
        for values in (z, inverse_width, location * inverse_width)
    )
    sums = np.empty((len(z), len(location)))

    def work(start: int) -> None:
        _block(points[start : start + _LANES], slope, offset, sums[start : start + _LANES])

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(work, range(0, len(z), _LANES)))
    return torch.from_numpy(sums)


@numba.njit(nogil=True, cache=True, fastmath={"contract"})
def _block(points: np.ndarray, slope: np.ndarray, offset: np.ndarray, sums: np.ndarray) -> None:
    queries, width = points.shape
    z = np.zeros((width, _LANES))
    for q in range(queries):
        z[:, q] = points[q]
    product, exponent = np.empty(_LANES), np.empty(_LANES, np.int64)
    for c in range(len(slope)):
        product[:], exponent[:] = 1.0, 0
        for first in range(0, width, _FACTORS):
            for q in range(_LANES):
                p = product[q]
                for step in range(_FACTORS):
                    d = np.uint64(first + step)  # Unsigned, or Numba checks for a negative index.
                    u = z[d, q] * slope[c, d] - offset[c, d]
                    p *= 1.0 + u * u
                bits = np.float64(p).view(np.int64)
                exponent[q] += (bits >> 52) - _EXPONENT_OF_ONE
                product[q] = np.int64(bits & _MANTISSA | _EXPONENT_OF_ONE << 52).view(np.float64)
        for q in range(queries):
            sums[q, c] = math.log(product[q]) + exponent[q] * math.log(2)
