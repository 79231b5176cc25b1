"""Kernels run, and are cached if possible, when neither the installation nor the home directory is writable."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import gaze_common

PROGRAM = """
from gaze_common.kernels import compile_kernel

@compile_kernel()
def add_one(value):
    return value + 1

print(add_one(1), sum(add_one.stats.cache_hits.values()))
"""
CACHE_NAME = f"active_gaze_cache_{os.geteuid()}"


@pytest.fixture
def run_kernel(tmp_path):
    """Returns a function that runs PROGRAM in a new process, and returns whether the kernel came from a cache.

    A file named `__pycache__` blocks the installation and the home directory, because root ignores permissions.
    """
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "__pycache__").touch()
    environment = {key: value for key, value in os.environ.items() if key not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    environment |= {
        "HOME": str(tmp_path / "__pycache__"),
        "TMPDIR": str(tmp_path),
        "PYTHONPATH": str(Path(gaze_common.__file__).parents[1]),
    }

    def run_program(**variables):
        command = [sys.executable, tmp_path / "program.py"]
        result, hit_count = subprocess.check_output(command, env=environment | variables, timeout=120).split()
        assert int(result) == 2
        return int(hit_count) > 0

    return run_program


def test_the_cache_falls_back_to_a_private_temporary_directory(run_kernel, tmp_path):
    assert [run_kernel(), run_kernel()] == [False, True]
    assert stat.S_IMODE((tmp_path / CACHE_NAME).stat().st_mode) == 0o700


def test_a_writable_numba_cache_dir_takes_precedence(run_kernel, tmp_path):
    run_kernel(NUMBA_CACHE_DIR=str(tmp_path / "chosen"))
    assert list((tmp_path / "chosen").rglob("*.nbi"))
    assert not (tmp_path / CACHE_NAME).exists()


@pytest.mark.parametrize("kind", ["world-writable", "symbolic link"])
def test_kernels_run_uncached_if_the_temporary_directory_is_not_private(run_kernel, tmp_path, kind):
    directory = tmp_path / CACHE_NAME
    if kind == "symbolic link":
        (tmp_path / "target").mkdir(mode=0o700)
        directory.symlink_to("target")
    else:
        directory.mkdir()
        directory.chmod(0o777)
    assert not run_kernel()
    assert not list(directory.iterdir())
