"""How a node's memory is allocated."""

import ctypes

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's names for its options
MAX_FRAME_BYTES = 32 * 2**20  # bytes; more than 4K in colour, and the most that glibc allows


def reuse_frame_buffers() -> None:
    """Keeps freed frames in this process. Fresh pages for each copy of each frame cost more than the work on it."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_MMAP_THRESHOLD, MAX_FRAME_BYTES)
    mallopt(_TRIM_THRESHOLD, 4 * MAX_FRAME_BYTES)


def release_free_memory() -> None:
    """Returns freed memory to the system, after work that needed much of it; glibc would keep it for good."""
    ctypes.CDLL(None).malloc_trim(0)
