"""The log-density of a diagonal Student-t for every query and class (Eq. 6)."""

import math
import shutil
import sysconfig
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor

_TERMS_WORTH_NUMBA = 3_000_000  # On fewer, the plain formula ends before Numba has loaded.
_TERMS_WORTH_TRITON = 500_000_000  # Fewer take less time than Triton takes to compile.
_TERMS_AT_ONCE = {"cpu": 2**17, "cuda": 2**24}  # They stay in a CPU's cache, or keep a GPU busy.
_OLDEST_GPU_OF_TRITON = (8, 0)  # Ampere's compute capability.
_SHIFT = 16  # From here on, four terms of Stirling's series are as exact as float64.


def log_density(z: Tensor, location: Tensor, scale_squared: Tensor, nu: Tensor) -> Tensor:
    """Q × D points, C × D parameters and C degrees of freedom to Q × C."""
    location, nu = location.double(), nu.double()
    spread = nu[:, None] * scale_squared
    per_dimension = log_gamma_ratio(nu / 2) - math.log(math.pi) / 2
    constant = z.shape[1] * per_dimension - spread.log().sum(1) / 2
    return constant - (nu + 1) / 2 * _sum_of_logs(z, location, spread.rsqrt())


def log_gamma_ratio(x: Tensor) -> Tensor:
    """log Γ(x + ½) − log Γ(x), by Stirling's series, because ONNX has no log Γ."""
    y, below = x + _SHIFT, x[:, None] + torch.arange(_SHIFT, dtype=x.dtype, device=x.device)
    series = y.log() / 2 - 1 / (8 * y) + 1 / (192 * y**3) - 1 / (640 * y**5) + 17 / (14336 * y**7)
    return series - (0.5 / below).log1p().sum(1)  # Γ(x + 1) = x·Γ(x)


def sum_of_logs(z: Tensor, location: Tensor, inverse_width: Tensor) -> Tensor:
    """Σ_d log(1 + ((z_d − m_cd) / width_cd)²), which is nearly all the work."""
    return ((z[:, None] - location) * inverse_width).square().log1p().sum(2)


def _sum_of_logs(z: Tensor, location: Tensor, inverse_width: Tensor) -> Tensor:
    if torch.compiler.is_compiling() or z.requires_grad:  # A kernel has no graph and no gradient.
        return sum_of_logs(z, location, inverse_width)
    terms = len(z) * location.numel()
    if z.is_cpu and terms > _TERMS_WORTH_NUMBA:
        from lira_pl.adapters.lira import student_t_kernel

        sums = student_t_kernel.sum_of_logs(z, location, inverse_width)
        for row in sums.sum(1).isinf().nonzero():  # Too far from a class for float32.
            sums[row] = sum_of_logs(z[row], location, inverse_width)
        return sums
    if z.is_cuda and terms > _TERMS_WORTH_TRITON and (fused := _fused_on_gpu()):
        return fused(z, location, inverse_width)
    queries = max(1, _TERMS_AT_ONCE["cuda" if z.is_cuda else "cpu"] // location.numel())
    return torch.cat([sum_of_logs(part, location, inverse_width) for part in z.split(queries)])


@cache
def _fused_on_gpu() -> Callable[[Tensor, Tensor, Tensor], Tensor] | None:
    """One Triton kernel, which never stores the Q × C × D terms, if it can be compiled here."""
    has_compiler = shutil.which("gcc") or shutil.which("clang")
    has_headers = Path(sysconfig.get_path("include"), "Python.h").is_file()
    is_supported = torch.cuda.get_device_capability() >= _OLDEST_GPU_OF_TRITON
    can_compile = find_spec("triton") and has_compiler and has_headers and is_supported
    return torch.compile(sum_of_logs, dynamic=True) if can_compile else None
