"""Delimited text, parsed by `csv` and numpy, and CSV files that spreadsheets open safely."""

import csv
import io
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from gaze_common.arrays import Array
from gaze_common.atomic import atomic_write
from gaze_common.errors import GazeError

DELIMITERS = ";\t|, "  # in the order tried; a space stands for any run of white space
COMMENT = r"#(\s|#|$)"  # #DIV/0! is none
MAX_PREAMBLE_LINES = 100  # titles and comments
METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001}
NUMBER = re.compile(r"[+-]?((\d+(\.\d*|,\d+)?|[.,]\d+)(e[+-]?\d+)?|nan|inf)", re.IGNORECASE)
MSVC_NAN = re.compile(r"1\.#(QNAN|IND)0*|nan\(ind\)")  # as programs built on Windows print it

type RowPredicate = Callable[[list[str]], bool]


@dataclass
class Table:
    """The lines of a file, of which those from index `start` on are rows. The header, if any, is line `start`."""

    lines: list[str]
    start: int
    delimiter: str
    header: list[str] | None = None
    _decimal_mark: str = ""

    def read_rows(self, is_data: RowPredicate | None = None) -> Iterator[tuple[int, list[str]]]:
        """Yields line numbers and cells. Skips blank rows, repeated headers, and `# ` comments that fail `is_data`."""
        reader, line = _create_reader(islice(self.lines, self.start, None), self.delimiter), self.start + 1
        for row in reader:
            if self.start + reader.line_num == len(self.lines) and row and row[-1].endswith("\n"):
                raise GazeError(f"line {line}: a quotation mark is never closed")
            if (cells := _strip_cells(row)) and cells != self.header:
                is_quoted_row = len(cells) > 1 and self.lines[line - 1].startswith('"')
                if not re.match(COMMENT, cells[0]) or is_quoted_row or (is_data and is_data(cells)):
                    yield line, cells
            line = self.start + reader.line_num + 1

    def parse_number(self, cell: str, line: int, column: str) -> float:
        """The decimal mark is a point or a comma, the same throughout the table: otherwise 1,234 is ambiguous."""
        text = cell.replace("\N{MINUS SIGN}", "-")
        if not NUMBER.fullmatch(text := MSVC_NAN.sub("nan", text)):
            raise GazeError(f"line {line}: {column} is {f'{cell[:40]!r}, not a number' if cell else 'empty'}")
        mark = "," if "," in text else "." if "." in text else self._decimal_mark
        if self._decimal_mark not in ("", mark):
            raise GazeError(f"line {line}: {column} is {cell!r}, but earlier decimals follow {self._decimal_mark!r}")
        self._decimal_mark = mark
        return float(text.replace(",", "."))

    def read_points(self, columns: list[int], column_count: int) -> Array:
        """Returns (N, 3) from the x, y and z `columns` of rows that have `column_count` cells."""
        if next(self.read_rows(), None) is None:
            return np.empty((0, 3))
        with suppress(ValueError):
            return self._load_regular_points(columns, column_count)
        min_count, points = column_count if self.delimiter == " " else max(columns) + 1, array("d")
        for line, cells in self.read_rows():
            if not min_count <= len(cells) <= column_count:
                raise GazeError(f"line {line}: expected {column_count} values, found {len(cells)}")
            points.extend(
                self.parse_number(cells[index], line, axis) for axis, index in zip("xyz", columns, strict=True)
            )
        return np.reshape(points, (-1, 3))

    def _load_regular_points(self, columns: list[int], column_count: int) -> Array:
        """15 times faster than `read_rows`. Raises ValueError, with no line number, unless all rows are alike."""
        delimiter, skipped = self.delimiter.strip(" ") or None, re.compile(rf"\s*{COMMENT}|[\s{self.delimiter}]*$")
        lines = [line for line in self.lines[self.start :] if line[:1] not in "#;|,\t " or not skipped.match(line)]
        if delimiter != "," and not any("." in line for line in lines):  # any comma is a decimal mark
            lines = [line.replace(",", ".") for line in lines]
        if (cell_count := len(next(_create_reader(lines, self.delimiter), ()))) < column_count:
            raise ValueError("the first row lacks cells")
        dtype = np.dtype([("", float if index in columns else "U1") for index in range(cell_count)])
        rows = np.loadtxt(lines, dtype, comments=None, delimiter=delimiter, quotechar='"', ndmin=1)
        if len(rows) < len(lines) or any((rows[f"f{index}"] != "").any() for index in range(column_count, cell_count)):
            raise ValueError("a quotation spans lines, or a row has extra cells")
        return np.stack([rows[f"f{index}"] for index in columns], axis=-1)


def find_table(lines: list[str], is_header: RowPredicate, is_row: RowPredicate | None = None) -> Table | None:
    """Returns the table at the first line whose cells, with any delimiter, pass `is_header` or `is_row`."""
    for index, line in enumerate(lines[:MAX_PREAMBLE_LINES]):
        uncommented = re.sub(r"^\s*(#+|%|//)(?=\s*\w)", "", line)
        next_line = next((later for later in islice(lines, index + 1, None) if later and later[0] != "#"), "")
        for delimiter in DELIMITERS:
            cells = split_line(uncommented, delimiter)
            # numpy writes its header as a comment, but a comment may also merely mention the columns.
            if is_header(cells) and (uncommented == line or len(cells) == len(split_line(next_line, delimiter))):
                return Table(lines, index + 1, delimiter, cells)
            if is_row and uncommented == line and is_row(cells):
                return Table(lines, index, delimiter)
    return None


def split_line(line: str, delimiter: str) -> list[str]:
    return _strip_cells(next(_create_reader([line[: csv.field_size_limit() - 1]], delimiter), []))


def _create_reader(lines: Iterable[str], delimiter: str) -> Any:
    normalised = (" ".join(line.split()) if delimiter == " " else line for line in lines)
    return csv.reader((f"{line}\n" for line in normalised), delimiter=delimiter, skipinitialspace=True)


def _strip_cells(row: list[str]) -> list[str]:
    """Removes the white space around each cell, and trailing empty cells."""
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def parse_heading(cell: str) -> tuple[str, str]:
    """Returns a column's name and unit: "Pan (deg)", "pan_deg" and "panDeg" all give ("pan", "deg")."""
    name, *rest = re.findall(r"[^\W_]+|°", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower()) or [""]
    return name, " ".join(rest)


def write_csv(path: str | Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Writes UTF-8. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    for row in rows:
        writer.writerow(f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+@-]", cell) else cell for cell in row)
    with atomic_write(path) as stream:
        stream.write(text.getvalue().encode(errors="replace"))
