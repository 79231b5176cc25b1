"""LAS and LAZ files of lidar scanners, in the length units that their coordinate system states."""

import struct
from pathlib import Path
from typing import Any

import laspy
import numpy as np
from pyproj.database import get_units_map

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.formats.headers import check_complete
from gaze_common.limits import check_points

HORIZONTAL_UNIT_KEY, VERTICAL_UNIT_KEY = 3076, 4099  # GeoTIFF keys, whose values are EPSG codes
CHUNK_BYTES = 20_000_000  # of decompressed records
HEADER_COUNTS = struct.Struct("<96xII")  # the offset of the points, and the number of variable-length records before it
RECORD_HEADER_BYTES = 54


def read_las(path: Path) -> tuple[Array, Array | None]:
    """Returns (N, 3) points without the withheld ones, and the metres per unit of each axis if the file states them."""
    with path.open("rb") as stream:
        if not (start := stream.read(HEADER_COUNTS.size)).startswith(b"LASF"):
            raise GazeError("not a LAS file: it does not start with LASF")
        offset, record_count = HEADER_COUNTS.unpack(start)  # laspy would allocate for both unchecked
        check_complete(path.stat().st_size, offset, "bytes before the points")
        check_complete(offset // RECORD_HEADER_BYTES, record_count, "variable-length records")
    with laspy.open(path, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False) as reader:
        header, chunks = reader.header, [np.empty((0, 3))]
        check_points(header.point_count)
        if header.are_points_compressed:
            _check_chunk_table(path, offset)
        else:
            check_complete((path.stat().st_size - offset) // header.point_format.size, header.point_count, "points")
        for chunk in reader.chunk_iterator(CHUNK_BYTES // header.point_format.size):
            chunks.append(np.stack([chunk.x, chunk.y, chunk.z], axis=-1)[np.asarray(chunk.withheld) == 0])
        if header.number_of_evlrs:  # they may hold the coordinate system
            check_complete(path.stat().st_size // RECORD_HEADER_BYTES, header.number_of_evlrs, "records")
            reader.read_evlrs()
        return np.concatenate(chunks), _find_axis_scales(header)


def _check_chunk_table(path: Path, point_offset: int) -> None:
    """lazrs aborts the process if it cannot allocate the declared number of chunks."""
    data = np.memmap(path, mode="r").data
    (offset,) = struct.unpack_from("<q", data, point_offset)
    if offset <= point_offset:  # the writer could not seek, and appended the offset
        (offset,) = struct.unpack_from("<q", data, -8)
    check_complete(len(data), offset + 8, "bytes")
    check_complete(len(data), struct.unpack_from("<I", data, offset + 4)[0], "chunks of one byte or more")


def _find_axis_scales(header: Any) -> Array | None:
    """Heights have the horizontal unit unless they state their own. laspy's `parse_crs` omits GeoTIFF's units."""
    crs = header.parse_crs()
    if crs and crs.is_geographic:
        raise GazeError("the coordinates are longitude and latitude; reproject them to metres, such as UTM")
    scales = {unit.code: unit.conv_factor for unit in get_units_map("EPSG", "linear").values()}
    keys = {key.id: key.value_offset for record in header.vlrs.get("GeoKeyDirectoryVlr") for key in record.geo_keys}
    crs_scales = [axis.unit_conversion_factor for axis in crs.axis_info] if crs else [None]
    if (horizontal := scales.get(str(keys.get(HORIZONTAL_UNIT_KEY)), crs_scales[0])) is None:
        return None
    vertical = scales.get(str(keys.get(VERTICAL_UNIT_KEY)), crs_scales[2] if len(crs_scales) > 2 else horizontal)
    return np.array([horizontal, horizontal, vertical])
