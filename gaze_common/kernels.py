"""Compilation of numba kernels, with an on-disk cache that also works for a read-only installation."""

import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba


def compile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Returns `numba.njit(nogil=True, **options)` as a decorator that caches wherever this user can write."""

    def decorate(function: Callable[..., Any]) -> Any:
        kernel = numba.njit(nogil=True, **options)(function)
        try:
            kernel.enable_caching()
        except RuntimeError:  # NUMBA_CACHE_DIR, the installation and the home directory are all unwritable
            with suppress(OSError, RuntimeError):  # without any cache, each process compiles the kernel again
                numba.config.CACHE_DIR = str(_make_private_cache_directory())  # type: ignore[attr-defined]
                kernel.enable_caching()
        return kernel

    return decorate


def _make_private_cache_directory() -> Path:
    """Returns a temporary directory that only this user can write to: numba executes what it finds there."""
    directory = Path(tempfile.gettempdir(), f"active_gaze_cache_{os.geteuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError(f"{directory} is not a private directory of user {os.geteuid()}")
    return directory
