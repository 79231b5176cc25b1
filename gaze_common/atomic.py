"""Writes that leave either the old file or the complete new one."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gaze_common.outputs import FileType, check_output, report_write_errors


@contextmanager
def atomic_write(path: str | Path, file_type: FileType | None = None) -> Iterator[BinaryIO]:
    """Yields a binary stream that replaces `path` only if the block succeeds. Creates missing directories.

    With `file_type`, an existing file of any other type is refused.
    """
    check_output(path, file_type)
    target = Path(path).resolve()
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.part")
    with report_write_errors(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary_path.open("xb") as stream:
                with suppress(OSError):  # a new file, or a file system without permissions
                    shutil.copymode(target, temporary_path)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
