"""How a command's process treats the memory that it frees. The library leaves this alone."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # The numbers of two settings in glibc's malloc.h.
_MOST_KEPT = 2**30  # Bytes.


def reuse_freed_memory() -> None:
    """glibc hands each large tensor's memory back to the system, which must clear it again.

    With many classes, that takes up to a quarter of a command's time.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT)
