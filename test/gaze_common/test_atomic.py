import os

import pytest

from gaze_common.atomic import atomic_write
from gaze_common.errors import GazeError


@pytest.mark.parametrize(
    ("error", "expected_type"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "full"), GazeError)]
)
def test_an_interrupted_or_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, error, expected_type):
    (tmp_path / "room.map").write_bytes(b"old")
    with pytest.raises(expected_type), atomic_write(tmp_path / "room.map") as stream:
        stream.write(b"half")
        raise error
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("room.map", b"old")]


def test_a_write_follows_a_link_and_creates_directories(tmp_path):
    (tmp_path / "current").symlink_to(tmp_path / "maps" / "room.map")
    with atomic_write(tmp_path / "current") as stream:
        stream.write(b"new")
    assert (tmp_path / "current").is_symlink() and (tmp_path / "maps" / "room.map").read_bytes() == b"new"


def test_a_private_file_stays_private(tmp_path):
    (path := tmp_path / "room.map").touch(0o600)
    with atomic_write(path) as stream:
        stream.write(b"new")
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(GazeError, match="a device or a pipe"), atomic_write(tmp_path / "pipe"):
        pass
    assert (tmp_path / "pipe").is_fifo()


def test_directory_as_output_is_reported(tmp_path):
    with pytest.raises(GazeError, match=r"cannot write .*: it is a directory"), atomic_write(tmp_path):
        pass
