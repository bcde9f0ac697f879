"""`student_t.sum_of_logs` on the CPU, with one logarithm for each query and class.

A sum of logs is the log of a product. After every eight float32 factors, the product's binary
exponent is moved into an integer. If those eight overflow, the sum is infinite, and is redone.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lira_pl.kernels import kernel

_FACTORS = 8
_LANES = 64  # Queries that are worked on side by side, and stay in the cache for all the classes.
_MANTISSA, _BITS_OF_ONE, _EXPONENT_OF_ONE, _OVERFLOW = np.array(
    [2**23 - 1, 127 << 23, 127, 255], "i4"
)
_ONE = np.float32(1)


def sum_of_logs(z: Tensor, location: Tensor, inverse_width: Tensor) -> Tensor:
    points, padding = z.float().contiguous().numpy(), (0, -z.shape[1] % _FACTORS)
    # A padded dimension's factor is 1.
    centres, slopes = (
        F.pad(x.float(), padding).contiguous().numpy() for x in (location, inverse_width)
    )
    sums = np.empty((len(z), len(location)))

    def work(start: int) -> None:
        _block(points[start : start + _LANES], centres, slopes, sums[start : start + _LANES])

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(work, range(0, len(z), _LANES)))
    return torch.from_numpy(sums)


@kernel(fastmath={"contract"})
def _block(points: np.ndarray, centres: np.ndarray, slopes: np.ndarray, sums: np.ndarray) -> None:
    queries, width = points.shape
    z = np.zeros((centres.shape[1], _LANES), np.float32)
    for column in range(width):
        for q in range(queries):
            z[column, q] = points[q, column]
    product = np.empty(_LANES, np.float32)
    exponent, largest = np.empty(_LANES, np.int32), np.empty(_LANES, np.int32)
    for c in range(len(centres)):
        product[:], exponent[:], largest[:] = 1, 0, 0
        for first in range(0, width, _FACTORS):
            for q in range(_LANES):
                p = product[q]
                for step in range(_FACTORS):
                    d = np.uint64(first + step)  # Unsigned, or Numba checks for a negative index.
                    u = (z[d, q] - centres[c, d]) * slopes[c, d]
                    p *= _ONE + u * u
                bits = np.float32(p).view(np.int32)
                power = np.int32(bits >> 23)
                exponent[q] += power - _EXPONENT_OF_ONE
                largest[q] = max(largest[q], power)
                product[q] = np.int32(bits & _MANTISSA | _BITS_OF_ONE).view(np.float32)
        for q in range(queries):
            total = math.log(product[q]) + exponent[q] * math.log(2)
            sums[q, c] = total if largest[q] < _OVERFLOW else math.inf
