"""Checks that an output destroys nothing, for commands to run before their long work."""

import os
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path

from gaze_common.errors import GazeError

SIGNATURE_BYTES = 2048
PANORAMA_DESCRIPTION = "active_gaze panorama"  # in its EXIF data


class FileType(Enum):
    """The files that this package writes: a description, and a pattern for the first bytes of every version."""

    MAP = "map", b".*" + "active_gaze map".encode("utf-32-le")  # of the archive's member format.npy
    PANORAMA = "panorama", rb"(\xff\xd8|\x89PNG).*" + PANORAMA_DESCRIPTION.encode()
    REPORT = "report", rb"<!doctype html>.*'unsafe-eval' data: blob:\">\s<link rel=\"icon\" href=\"data:,\">"
    FRAMES = "table of frames", rb"frame,(stamp,)?accepted,(\w+,)*(reason|sigma_pan_deg)\b"
    MODELS = "models file", rb'\{"version": \d+, "confidence": '
    EXPORT = "exported scene", rb".*active_gaze shape export"
    SWEEP = "sweep plan", rb'\{"version": \d+, "pan_deg": '

    def matches_file(self, path: Path) -> bool:
        try:
            source = zipfile.Path(path, "format.npy") if self is FileType.MAP else path
            with source.open("rb") as stream:
                return re.match(self.value[1], stream.read(SIGNATURE_BYTES), re.DOTALL) is not None
        except Exception:  # a damaged archive raises errors of many types; an unidentified file is never replaced
            return False


def check_output(path: str | Path, file_type: FileType | None = None, inputs: Iterable[str | Path] = ()) -> None:
    """Raises GazeError unless `path` is writable, is none of `inputs`, and is absent, empty or of `file_type`.

    Links are followed. Nothing is created.
    """
    with report_write_errors(path):
        target = Path(os.path.realpath(path))
        if os.path.lexists(target):
            if not target.is_file():
                raise GazeError(f"cannot write {path}: it is a directory, a device or a pipe")
            for source in inputs:
                if Path(source).exists() and target.samefile(source):
                    raise GazeError(f"cannot write {path}: it is the input {source}")
            if file_type and target.stat().st_size and not file_type.matches_file(target):
                raise GazeError(
                    f"cannot write {path}: the existing file is not an active_gaze {file_type.value[0]}; "
                    "move it, or choose another output"
                )
            if not os.access(target, os.W_OK):
                raise GazeError(f"cannot write {path}: the file is read-only")
        directory = next(parent for parent in target.parents if os.path.lexists(parent))
        with tempfile.TemporaryDirectory(prefix=".", dir=directory) as probe_directory:  # also tests the name and space
            Path(probe_directory, target.name).write_bytes(b"\0")


@contextmanager
def lock_output(path: str | Path) -> Iterator[None]:
    """Excludes other holders during a read-modify-write of `path`. The lock ends with the process, even if killed."""
    from filelock import FileLock, Timeout  # slow to import

    target = Path(path).resolve()
    lock = FileLock(target.with_name(f".{target.name}.lock"), blocking=False, thread_local=False)
    with report_write_errors(path):
        try:
            lock.acquire()
        except Timeout:
            raise GazeError(f"another process is updating {path}; wait for it to finish, or stop it") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def report_write_errors(path: str | Path) -> Iterator[None]:
    """Converts an OSError in the block to a GazeError that names `path`."""
    try:
        yield
    except OSError as error:
        raise GazeError(f"cannot write {path}: {error.strerror or error}") from error
