"""What PCD, PLY and other formats with a header have in common."""

from collections.abc import Sequence
from pathlib import Path

from gaze_common.errors import GazeError

MAX_HEADER_BYTES = 100_000


def read_header(path: Path, last_keyword: str, format_name: str) -> tuple[list[list[str]], int]:
    """Returns the words of each line up to the one that starts with `last_keyword`, and the offset of the body."""
    with path.open("rb") as stream:
        lines = stream.read(MAX_HEADER_BYTES).splitlines(keepends=True)
    for line_count, line in enumerate(lines, 1):
        if line.lstrip().startswith(last_keyword.encode()):
            header = lines[:line_count]
            return [text.decode("utf-8-sig", "replace").split() or [""] for text in header], sum(map(len, header))
    raise GazeError(f"not a {format_name} file: its header has no {last_keyword} line")


def find_axes(field_names: Sequence[str]) -> list[int]:
    """Returns the indices of the fields x, y and z, in either case."""
    names = [name.lower() for name in field_names]
    if not set("xyz") <= set(names):
        raise GazeError(f"the fields are {' '.join(field_names)[:200]}, without x, y and z")
    return [names.index(axis) for axis in "xyz"]


def check_complete(actual_count: int, declared_count: int, items: str) -> None:
    if not 0 <= declared_count <= actual_count:
        raise GazeError(
            f"truncated: the header declares {declared_count:,} {items}, but the file holds {actual_count:,}"
        )
