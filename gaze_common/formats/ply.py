"""The PLY format, with any extra elements. trimesh accepts truncated text, and no binary lists of varying length."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.formats.headers import check_complete, find_axes, read_header
from gaze_common.formats.reading import read_lines
from gaze_common.formats.tables import Table
from gaze_common.limits import MAX_GEOMETRY_BYTES, check_points

BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
TYPE_CODES = {  # of both struct and numpy
    **dict(zip(("char", "uchar", "short", "ushort", "int", "uint", "float", "double"), "bBhHiIfd", strict=True)),
    **dict(zip(("int8", "uint8", "int16", "uint16", "int32", "uint32", "float32", "float64"), "bBhHiIfd", strict=True)),
    **{"int64": "q", "uint64": "Q"},
}
FACE_PROPERTIES = ("vertex_indices", "vertex_index")


@dataclass
class PlyElement:
    name: str
    count: int
    properties: dict[str, str] = field(default_factory=dict)  # type codes: of a list's length, if any, then the value


def has_faces(path: Path) -> bool:
    return any(element.name == "face" for element in _parse_header(path)[0])


def read_ply(path: Path) -> tuple[Array, Any]:
    """Returns the (N, 3) vertices, and a sequence with the vertex indices of each polygon."""
    elements, byte_order, start = _parse_header(path)
    body: Any = np.fromfile(path, np.uint8, offset=start).data if byte_order else read_lines(path, MAX_GEOMETRY_BYTES)
    position = 0 if byte_order else start
    vertices, polygons = np.empty((0, 3)), list[Any]()
    for element in elements:
        names = list(element.properties)
        if byte_order:
            columns, position = _read_binary_element(element, body, position, byte_order)
        else:
            rows, position = _find_text_rows(element, body, position)
            if element.name == "vertex" and max(map(len, element.properties.values())) == 1:
                vertices = Table(body[:position], rows[0], " ").read_points(find_axes(names), len(names))
                check_complete(len(vertices), element.count, "vertex elements")
                continue
            columns = _read_text_element(element, body, rows)
        if element.name == "vertex":
            vertices = np.stack([columns[axis] for axis in find_axes(names)], axis=-1)
        elif element.name == "face":
            polygons = next((columns[names.index(name)] for name in FACE_PROPERTIES if name in names), [])
    return vertices, polygons


def _parse_header(path: Path) -> tuple[list[PlyElement], str, int]:
    """Returns the non-empty elements, the byte order, and the body's byte offset or, for text, its line index."""
    lines, body_offset = read_header(path, "end_header", "PLY")
    elements, byte_order = [], ""
    for line, words in enumerate(lines, 1):
        match words:
            case ["format", name, *_] if name in BYTE_ORDERS:
                byte_order = BYTE_ORDERS[name]
            case ["element", name, count] if count.isdecimal():
                elements.append(PlyElement(name, int(count)))
                check_points(int(count))
            case ["property", "list", length, value, *name] if elements and {length, value} <= TYPE_CODES.keys():
                elements[-1].properties[" ".join(name)] = TYPE_CODES[length] + TYPE_CODES[value]
            case ["property", value, *name] if elements and value in TYPE_CODES:
                properties = elements[-1].properties  # a repeated name, as of padding, still takes up its bytes
                properties[f"_{line}" if " ".join(name) in properties else " ".join(name)] = TYPE_CODES[value]
            case ["format" | "element" | "property", *_]:
                raise GazeError(f"line {line}: {' '.join(words)[:80]!r} is not a valid PLY declaration")
    elements = [element for element in elements if element.count and element.properties]
    return elements, byte_order, body_offset if byte_order else len(lines)


def _find_text_rows(element: PlyElement, lines: list[str], start: int) -> tuple[range | list[int], int]:
    """Returns the indices of the element's lines, and the index after them."""
    rows: range | list[int] = range(start, min(start + element.count, len(lines)))
    if not all(map(str.strip, lines[start : start + element.count])):
        rows = [row for row in range(start, len(lines)) if lines[row].strip()][: element.count]
    check_complete(len(rows), element.count, f"{element.name} elements")
    return rows, rows[-1] + 1


def _read_text_element(element: PlyElement, lines: list[str], rows: Sequence[int]) -> list[Any]:
    """Returns a column for each property."""
    if [len(codes) for codes in element.properties.values()] == [2]:  # the usual faces, which numpy reads faster
        with suppress(ValueError):
            values = np.loadtxt([lines[row] for row in rows], np.int64, comments=None, ndmin=2)
            if (values[:, 0] == values.shape[1] - 1).all():
                return [values[:, 1:]]
    return list(zip(*(_parse_text_row(element, lines[row], row + 1) for row in rows), strict=True))


def _parse_text_row(element: PlyElement, text: str, line: int) -> list[Any]:
    words, values, index = text.split(), list[Any](), 0
    try:
        for codes in element.properties.values():
            length = int(words[index]) if len(codes) == 2 else 0
            float(words[index + length])  # the last value is present
            values.append(list(map(float, words[index + 1 : index + 1 + length])) if codes[1:] else float(words[index]))
            index += 1 + length
    except (IndexError, ValueError):
        raise GazeError(f"line {line}: the {element.name} element {text[:60]!r} is truncated or malformed") from None
    return values


def _read_binary_element(element: PlyElement, data: memoryview, offset: int, byte_order: str) -> tuple[list[Any], int]:
    """Returns a column for each property, and the offset after the element."""
    properties, items = list(element.properties.values()), f"{element.name} elements"
    min_row_size = struct.calcsize(byte_order + "".join(codes[0] for codes in properties))
    check_complete((len(data) - offset) // min_row_size, element.count, items)
    rows: list[list[Any]] = []
    try:
        first_row, row_end = _unpack_row(properties, data, offset, byte_order)
        end = offset + element.count * (row_end - offset)
        if end <= len(data) and (columns := _view_uniform_rows(properties, first_row, data[offset:end], byte_order)):
            return columns, end
        while len(rows) < element.count:
            row, offset = _unpack_row(properties, data, offset, byte_order)
            rows.append(row)
    except struct.error:
        check_complete(len(rows), element.count, items)
    return list(zip(*rows, strict=True)), offset


def _unpack_row(properties: list[str], data: memoryview, offset: int, byte_order: str) -> tuple[list[Any], int]:
    row = []
    for codes in properties:
        (value,) = struct.unpack_from(byte_order + codes[0], data, offset)
        offset += struct.calcsize(byte_order + codes[0])
        if len(codes) == 2:
            layout = f"{byte_order}{value}{codes[1]}"
            value, offset = struct.unpack_from(layout, data, offset), offset + struct.calcsize(layout)
        row.append(value)
    return row, offset


def _view_uniform_rows(properties: list[str], first_row: list[Any], data: memoryview, byte_order: str) -> list[Array]:
    """Returns the columns without a loop over rows, or none unless all lists are as long as in `first_row`."""
    fields: list[Any] = []
    lengths = {}
    for index, (codes, value) in enumerate(zip(properties, first_row, strict=True)):
        if len(codes) == 2:
            fields.append((f"length{index}", byte_order + codes[0]))
            lengths[f"length{index}"] = len(value)
        fields.append((str(index), byte_order + codes[-1], np.shape(value)))
    records = np.frombuffer(data, np.dtype(fields))
    is_uniform = all((records[name] == length).all() for name, length in lengths.items())
    return [records[str(index)] for index in range(len(properties))] if is_uniform else []
