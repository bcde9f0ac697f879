"""Loops that Numba compiles. Importing Numba is slow, so import this module only where needed."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(signature: str | None = None, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` without the GIL. The machine code is kept on disk if a folder is writable."""

    def compile_function(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(signature, nogil=True, cache=True, **options)(function)
        except (RuntimeError, OSError):  # Neither the installation nor the home folder is.
            return numba.njit(signature, nogil=True, **options)(function)

    return compile_function
