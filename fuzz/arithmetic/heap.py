"""Keeping the memory of the reference's temporary arrays, which halves its time on large cases."""

import ctypes
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """By default glibc hands each large array back to the system, and faults it in again."""
    with suppress(AttributeError, OSError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 1 << 24)
        mallopt(_M_TRIM_THRESHOLD, 1 << 27)
