"""Input past a limit is refused before the memory is spent."""

import os
import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pan_tilt_pose.maps.map_file import write_arrays

MEMORY_LIMIT = 2**29  # bytes of data; reading any of these files would take more


def write_huge_image(path):
    Image.new("1", (24_000, 24_000)).save(path)


def write_huge_cloud(path):
    np.lib.format.open_memmap(path, "w+", np.float32, (40_000_000, 3))  # a sparse file


def write_huge_map(path):
    write_arrays(path, {})
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("a.npy", "w") as member,
    ):
        np.lib.format.write_array_header_1_0(member, {"descr": "u1", "fortran_order": False, "shape": (40 * 2**24,)})
        for _ in range(40):
            member.write(bytes(2**24))


@pytest.mark.parametrize(
    ("name", "write", "module", "reader", "cause"),
    [
        ("a.png", write_huge_image, "gaze_common.formats.images", "read_grey", "pixels"),
        ("a.npy", write_huge_cloud, "gaze_common.formats.clouds", "read_cloud", "limit"),
        ("a.map", write_huge_map, "pan_tilt_pose.maps.map_file", "read_arrays", "limit"),
    ],
)
def test_huge_files_are_refused_under_a_memory_limit(tmp_path, name, write, module, reader, cause):
    write(tmp_path / name)
    process = subprocess.run(
        [sys.executable, "-c", f"import sys, {module}; {module}.{reader}(sys.argv[1])", tmp_path / name],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT)),
        capture_output=True,
        text=True,
    )
    last_line = process.stderr.splitlines()[-1]
    assert "GazeError" in last_line and cause in last_line
