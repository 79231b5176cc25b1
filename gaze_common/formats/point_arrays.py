"""Points in files that hold only an array of numbers: NPY, and text tables."""

import re
from itertools import islice
from pathlib import Path

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.formats.headers import check_complete
from gaze_common.formats.reading import read_lines
from gaze_common.formats.tables import METRES_PER_UNIT, NUMBER, Table, find_table, parse_heading, split_line
from gaze_common.limits import MAX_GEOMETRY_BYTES, check_points


def read_npy(path: Path) -> Array:
    stored = np.lib.format.open_memmap(path, "r")  # reads no pickle, and compares the shape with the file's size
    if set("xyz") <= set(stored.dtype.names or ()):
        check_points(stored["x"].size)
        return np.stack([stored[axis] for axis in "xyz"], axis=-1)
    if stored.dtype.kind not in "fiu" or stored.ndim not in (2, 3) or not 3 <= stored.shape[-1] <= 10:
        raise GazeError(f"expected numbers of shape (N, 3) or (H, W, 3), not {stored.dtype} of shape {stored.shape}")
    check_points(stored.size // stored.shape[-1])
    return np.asarray(stored[..., :3])


def read_text_points(path: Path) -> tuple[Array, str | None]:
    """Returns the columns headed x, y and z, or else the first three, and the units that the header states."""
    with path.open("rb") as stream:  # before the lines are held in memory
        check_points(sum(block.count(b"\n") for block in iter(lambda: stream.read(2**20), b"")))
    lines = read_lines(path, MAX_GEOMETRY_BYTES)
    table = find_table(lines, lambda cells: set("xyz") <= {parse_heading(cell)[0] for cell in cells}, _is_point)
    if table is None:
        raise GazeError("found no line with three numbers, x, y and z")
    if table.header is None:
        previous_line = lines[table.start - 1].strip() if table.start else ""
        column_count = len(next(table.read_rows())[1])
        if len(split_line(previous_line, table.delimiter)) == column_count > 3 and not previous_line.startswith("#"):
            raise GazeError(f"line {table.start}: the columns are ambiguous; name three of them x, y and z")
        declared_count = 0
        if path.suffix.lower() == ".pts" and previous_line.isdecimal():  # each scan starts with its point count
            for index in range(table.start - 1, len(lines)):
                if lines[index].strip().isdecimal():
                    declared_count, lines[index] = declared_count + int(lines[index]), ""
        points = table.read_points([0, 1, 2], column_count)
        check_complete(len(points), declared_count, "points")
        if column_count > 3 and _has_index_column(table, points):
            raise GazeError("the first column may be an index; add a header line that names the columns x, y and z")
        return points, None
    headings = [parse_heading(cell) for cell in table.header]
    for unit in ("", *METRES_PER_UNIT):
        if all((axis, unit) in headings for axis in "xyz"):
            return table.read_points([headings.index((axis, unit)) for axis in "xyz"], len(headings)), unit or None
    raise GazeError(f"line {table.start}: name the columns x, y and z, all with no unit or all with m, cm or mm")


def _has_index_column(table: Table, points: Array) -> bool:
    """Whether whole numbers precede fractional ones, as in a scanner's `row column x y z` or a survey's `id x y z`."""
    is_whole = (points == points.round()).all(axis=0)
    if not is_whole[0] or is_whole[2] or not np.ptp(points[:, 0]):
        return False
    return any(re.search(r"\d[.,]0*[1-9]", "".join(cells[3:4])) for _, cells in islice(table.read_rows(), 100))


def _is_point(cells: list[str]) -> bool:
    """Two numbers suffice, so that a first point with a typing error is reported, not skipped as a title."""
    return len(cells) >= 3 and sum(NUMBER.fullmatch(cell) is not None for cell in cells[:3]) >= 2
