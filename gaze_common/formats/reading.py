"""What every reader shares: errors that name the file, size limits and text decoding."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gaze_common.errors import GazeError
from gaze_common.limits import check_bytes

MAX_MESSAGE_LENGTH = 800  # characters; a message may quote a damaged file

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it warns of empty and binary files, which readers report


@contextmanager
def report_read_errors(source: str | Path, kind: str) -> Iterator[None]:
    """Converts any error in the block to a one-line GazeError that names `source` and its expected `kind`."""
    try:
        yield
    except GazeError as error:
        raise GazeError(f"{source}: {str(error)[:MAX_MESSAGE_LENGTH]}") from error
    except MemoryError as error:
        raise GazeError(f"{source}: this {kind} is damaged, or there is not enough memory to read it") from error
    except Exception as error:  # on a damaged file, format libraries raise errors of every type
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        problem = getattr(error, "strerror", None) or f"not a readable {kind} ({cause})"
        raise GazeError(f"{source}: {problem}") from error


def check_file_size(path: str | Path, max_bytes: int) -> None:
    if Path(path).is_char_device():  # has no size and no end
        raise GazeError("expected a file, not a device")
    check_bytes(Path(path).stat().st_size, max_bytes, "the file")


def read_lines(path: str | Path, max_bytes: int) -> list[str]:
    """Returns the lines of a file of at most `max_bytes`: UTF-8, Windows-1252, or as its byte order mark says."""
    from bs4 import UnicodeDammit  # slow to import

    check_file_size(path, max_bytes)
    return (
        UnicodeDammit(Path(path).read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    ).splitlines()
