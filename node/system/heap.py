"""Returns the C allocator's free memory to the operating system."""

import ctypes


def trim() -> None:
    # Only the GNU C library has it.
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
