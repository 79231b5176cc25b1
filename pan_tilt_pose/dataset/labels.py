"""poses.csv: the pose at which each image of a data set was taken."""

import math
import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.formats.reading import read_lines, report_read_errors
from gaze_common.formats.tables import METRES_PER_UNIT, Table, find_table, parse_heading
from gaze_common.limits import MAX_LABELS_BYTES

LABELS_FILE = "poses.csv"
CAMERA_FILE = "camera.yaml"
SWEEP_FILE = "sweep.json"  # the collector's plan
DEGREE = math.radians(1)
RADIANS_PER_UNIT = {"": DEGREE, "deg": DEGREE, "degrees": DEGREE, "°": DEGREE, "rad": 1.0, "radians": 1.0}
UNITS = {
    "pan": RADIANS_PER_UNIT,
    "tilt": RADIANS_PER_UNIT,
    "x": METRES_PER_UNIT,
    "y": METRES_PER_UNIT,
    "zoom": {"": 1.0},
}
FILE_HEADINGS = {("file", ""), ("file", "name"), ("filename", ""), ("image", "")}
MAX_MAGNITUDE = {"pan": math.radians(1080), "tilt": math.radians(360), "x": 1e8, "y": 1e8, "zoom": 1e8}


@dataclass(frozen=True)
class Labels:
    files: tuple[str, ...]  # relative to the table's directory
    angles: Array  # (N, 2) pan and tilt, radians
    positions: Array | None  # (N, 2) x and y, metres
    zooms: Array | None  # (N,) the head's zoom settings
    look_like_radians: bool  # though the columns say degrees


def read_labels(path: Path) -> Labels:
    """Reads the table, and checks that each image it names exists and is named once."""
    with report_read_errors(path, "table"):
        table = find_table(read_lines(path, MAX_LABELS_BYTES), _is_header)
        if table is None or table.header is None:
            raise GazeError("found no header line with the columns file, pan_deg and tilt_deg")
        header, rows = table.header, list(table.read_rows(lambda cells: bool(_find_image(path.parent, cells[0]))))
        columns = _find_columns(header, table.start)
        lines: dict[str, int] = {}
        values = []
        for line, cells in rows:
            if len(cells) > len(header):
                raise GazeError(f"line {line}: {len(cells)} cells under {len(header)} headings; is a comma unquoted?")
            cells += [""] * (len(header) - len(cells))
            file = _find_image(path.parent, cells[columns["file"]])
            values.append(
                [_parse_value(table, line, cells[columns[n]], header[columns[n]]) for n in UNITS if n in columns]
            )
            if file is None:
                raise GazeError(f"line {line}: there is no image {cells[columns['file']][:200]!r} in {path.parent}")
            if lines.setdefault(file, line) != line:
                raise GazeError(f"line {line}: {file} is already on line {lines[file]}")
    poses = np.array(values).reshape(-1, len(columns) - 1)
    says_radians = parse_heading(header[columns["pan"]])[1].startswith("rad")
    has_degree_signs = any("°" in cell for _, cells in rows for cell in cells)
    look_like_radians = not says_radians and not has_degree_signs and _look_like_radians(np.degrees(poses[:, :2]))
    positions, zooms = poses[:, 2:4] if "x" in columns else None, poses[:, -1] if "zoom" in columns else None
    return Labels(tuple(lines), poses[:, :2], positions, zooms, look_like_radians)


def _find_image(directory: Path, cell: str) -> str | None:
    """Returns the relative path of an existing file. Windows writes backslashes, and macOS decomposed accents."""
    name = cell.replace("\\", "/")
    spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    # Before Python 3.14, Path.is_file raises for a long comment.
    return next((spelling for spelling in spellings if os.path.isfile(directory / spelling)), None)  # noqa: PTH113


def _identify_column(cell: str) -> str | None:
    name, unit = parse_heading(cell)
    if (name, unit) in FILE_HEADINGS:
        return "file"
    return name if unit in UNITS.get(name, ()) else None


def _is_header(cells: list[str]) -> bool:
    return {"file", "pan", "tilt"} <= set(map(_identify_column, cells))


def _find_columns(header: list[str], line: int) -> dict[str, int]:
    """Returns the index of each known column."""
    columns: dict[str, int] = {}
    for index, name in enumerate(map(_identify_column, header)):
        if name and columns.setdefault(name, index) != index:
            raise GazeError(f"line {line}: both {header[columns[name]]!r} and {header[index]!r} give the {name}")
    if ("x" in columns) != ("y" in columns):
        raise GazeError(f"line {line}: positions need both columns, x_m and y_m")
    return columns


def _parse_value(table: Table, line: int, cell: str, column: str) -> float:
    """Returns a cell in SI units."""
    name, unit = parse_heading(column)
    scale = UNITS[name][unit]
    value = scale * table.parse_number(cell.rstrip("° ") if scale == DEGREE else cell, line, column)
    if not abs(value) <= MAX_MAGNITUDE[name]:
        raise GazeError(
            f"line {line}: {column} is {cell}, which is out of range (at most {MAX_MAGNITUDE[name] / scale:g})"
        )
    return value


def _look_like_radians(angles: Array) -> bool:
    """Whether (N, 2) labels vary, stay within a head's range in radians, and are not round as small degrees are."""
    is_small = (np.abs(angles) <= (math.tau + 0.1, math.pi)).all()
    return bool(
        len(angles) > 1 and is_small and np.ptp(angles, axis=0).any() and not np.allclose(angles, angles.round())
    )
