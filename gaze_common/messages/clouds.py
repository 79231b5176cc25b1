"""PointCloud2 messages."""

from typing import Any

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.limits import check_points

FIELD_TYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"), 1))  # PointField's datatypes
MAX_COORDINATE = 1e15  # in any unit; beyond it are only sentinels such as FLT_MAX


def decode_field(cloud: Any, name: str) -> Array:
    """Returns one field of every point, as an (H, W) view of the message's data."""
    field = next((field for field in cloud.fields if field.name == name), None)
    if field is None or field.datatype not in FIELD_TYPES:
        raise GazeError(f"the cloud has no numeric field {name}, only: {', '.join(f.name for f in cloud.fields)}")
    dtype = np.dtype((">" if cloud.is_bigendian else "<") + FIELD_TYPES[field.datatype])
    height, width, point_step = cloud.height, cloud.width, cloud.point_step
    check_points(height * width)
    if height * width == 0:
        return np.empty((height, width), dtype)
    row_step = max(cloud.row_step, width * point_step)  # some publishers leave row_step zero
    if field.offset + dtype.itemsize > point_step or len(cloud.data) < (height - 1) * row_step + width * point_step:
        raise GazeError(f"the cloud's {len(cloud.data)} bytes do not hold its {width}x{height} points and their fields")
    return np.ndarray((height, width), dtype, cloud.data, field.offset, (row_step, point_step))


def decode_points(cloud: Any) -> Array:
    """Returns the (N, 3) float64 points that the sensor measured, in the cloud's frame."""
    return select_valid_points(np.stack([decode_field(cloud, axis) for axis in "xyz"], axis=-1))


def select_valid_points(points: Array) -> Array:
    """Returns (N, 3) float64 from (..., 3), without the values that mean no return: NaN, huge or all zeros."""
    points = points.reshape(-1, 3)
    x, y, z = points.T
    is_valid = (abs(x) < MAX_COORDINATE) & (abs(y) < MAX_COORDINATE) & (abs(z) < MAX_COORDINATE)
    is_valid &= (x != 0) | (y != 0) | (z != 0)
    return np.compress(is_valid, points, axis=0).astype(float, copy=False)
