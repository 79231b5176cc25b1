"""PCL's PCD format: ascii, binary and binary_compressed."""

import math
import struct
from itertools import accumulate
from pathlib import Path

import lzf
import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.formats.headers import check_complete, find_axes, read_header
from gaze_common.formats.reading import read_lines
from gaze_common.formats.tables import Table
from gaze_common.limits import MAX_CHUNK_BYTES, MAX_GEOMETRY_BYTES, check_bytes, check_points

FIELD_DEFAULTS = {"SIZE": "4", "TYPE": "F", "COUNT": "1"}
MAX_LZF_RATIO = 88  # a back reference of 3 bytes copies at most 264


def read_pcd(path: Path) -> tuple[Array, Array | None]:
    """Returns the (N, 3) points, and the position in VIEWPOINT if there is one. Other fields are skipped."""
    lines, body_offset = read_header(path, "DATA", "PCD")
    header = {words[0]: words[1:] for words in lines}
    names = header.setdefault("FIELDS", header.get("COLUMNS", []))  # older versions have fewer or other keys
    header = {key: [value] * len(names) for key, value in FIELD_DEFAULTS.items()} | header
    if "POINTS" not in header and header.get("WIDTH"):
        header["POINTS"] = [str(math.prod(map(int, header["WIDTH"][:1] + header.get("HEIGHT", [])[:1])))]
    for key in ("FIELDS", "POINTS", "DATA"):
        if not header.get(key):
            raise GazeError(f"the header has no {key} value")
    point_count = int(header["POINTS"][0])
    sizes, counts = (list(map(int, header[key])) for key in ("SIZE", "COUNT"))
    if not len(names) == len(sizes) == len(counts) == len(header["TYPE"]) or min(sizes + counts) < 1:
        raise GazeError(f"SIZE, TYPE and COUNT each need one positive value for each of the {len(names)} FIELDS")
    check_points(point_count)
    axes, encoding = find_axes(names), header["DATA"][0]
    if encoding == "ascii":
        columns = [0, *accumulate(counts)]
        table = Table(read_lines(path, MAX_GEOMETRY_BYTES), len(lines), " ")
        points = table.read_points([columns[axis] for axis in axes], columns[-1])
        check_complete(len(points), point_count, "points")
    else:
        widths = [size * count for size, count in zip(sizes, counts, strict=True)]
        data = np.fromfile(path, np.uint8, offset=body_offset).data
        if encoding == "binary_compressed" and int.from_bytes(data[4:8], "little") != point_count * sum(widths):
            widths = [width * (name != "_") for name, width in zip(names, widths, strict=True)]  # PCL omits padding
        *offsets, point_size = 0, *accumulate(widths)
        body = _read_body(data, encoding, point_count * point_size)
        check_complete(len(body) // point_size, point_count, "points")
        points = np.empty((point_count, 3), np.float32 if {sizes[axis] for axis in axes} == {4} else float)
        for column, axis in enumerate(axes):  # `binary` stores point by point, `binary_compressed` field by field
            offset = offsets[axis] * (min(point_count, 1) if encoding == "binary" else point_count)
            stride = point_size if encoding == "binary" else widths[axis]
            dtype = f"<{header['TYPE'][axis].lower()}{sizes[axis]}"
            points[:, column] = np.ndarray(point_count, dtype, body, offset, (stride,))
    return points, np.array(header["VIEWPOINT"][:3], float).reshape(3) if "VIEWPOINT" in header else None


def _read_body(data: memoryview, encoding: str, expected_size: int) -> memoryview:
    if encoding == "binary" or not expected_size:
        return data
    if encoding != "binary_compressed":
        raise GazeError(f"DATA is {encoding[:40]!r}, not ascii, binary or binary_compressed")
    check_bytes(expected_size, MAX_CHUNK_BYTES, "the decompressed cloud")
    check_complete(len(data), 8, "bytes")
    compressed_size, size = struct.unpack_from("<II", data)
    check_complete(len(data) - 8, compressed_size, "compressed bytes")
    if size != expected_size or size > MAX_LZF_RATIO * compressed_size:
        raise GazeError(f"the compressed data does not hold the {expected_size:,} bytes that the header declares")
    return memoryview(lzf.decompress(bytes(data[8 : 8 + compressed_size]), size) or b"")
