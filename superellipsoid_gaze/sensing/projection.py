"""An equal-area projection of the directions from a sensor, which needs no camera model."""

import math
from typing import NamedTuple

import numpy as np
from numba import float32

from gaze_common.arrays import Array
from superellipsoid_gaze.shapes.compiled import ONE, inlined, kernel

RADIANS_PER_UNIT = math.sqrt(2)  # of the projection's coordinates
_MAX_OFFSET = 1e12  # keeps the squares of outliers finite in single precision


class Projection(NamedTuple):
    view: Array  # 4x3: the map's right, down and centre directions, and the sensor's position
    coordinates: Array  # (3, N) float32: rows of each point's two map coordinates and its range
    bounds: Array  # the minimum and maximum of the first coordinate, then of the second

    @classmethod
    def from_points(cls, origin: Array, points: Array) -> "Projection":
        view = _build_view(origin, points)
        u, v, _ = coordinates = project_points(view, points)
        return cls(view, coordinates, np.array([u.min(), u.max(), v.min(), v.max()], float))


@inlined
def clip_offset(offset: float) -> float:
    return min(max(offset, -_MAX_OFFSET), _MAX_OFFSET)


@kernel
def project_points(view: Array, points: Array) -> Array:
    """Returns `Projection.coordinates`. The projection has equal areas, which suits cameras and lidars."""
    coordinates, flat = np.empty((3, len(points)), np.float32), points.reshape(-1)
    us, vs, ranges = coordinates[0], coordinates[1], coordinates[2]
    ox, oy, oz = view[3, 0], view[3, 1], view[3, 2]
    for i in range(len(us)):
        x, y, z = flat[np.uint64(3 * i)] - ox, flat[np.uint64(3 * i + 1)] - oy, flat[np.uint64(3 * i + 2)] - oz
        us[i], vs[i], ranges[i] = clip_offset(x), clip_offset(y), clip_offset(z)
    (rx, ry, rz), (dx, dy, dz), (cx, cy, cz) = view[:3].astype(np.float32)
    for i in range(len(us)):
        x, y, z = us[i], vs[i], ranges[i]
        distance = np.sqrt(x * x + y * y + z * z)
        square = distance * (distance + x * cx + y * cy + z * cz)
        scale = ONE / np.sqrt(max(square, float32(1e-6) * distance * distance, float32(1e-30)))
        us[i], vs[i], ranges[i] = (x * rx + y * ry + z * rz) * scale, (x * dx + y * dy + z * dz) * scale, distance
    return coordinates


@kernel
def _build_view(origin: Array, points: Array) -> Array:
    """Returns projection axes derived from the points, so that the cells do not depend on the coordinate frame."""
    view = np.zeros((4, 3))
    for i in range(0, len(points), 1 + len(points) // 64):
        x, y, z = points[i, 0] - origin[0], points[i, 1] - origin[1], points[i, 2] - origin[2]
        distance = math.sqrt(x * x + y * y + z * z)
        if distance > 0:
            view[2, 0] = view[2, 0] + x / distance
            view[2, 1] = view[2, 1] + y / distance
            view[2, 2] = view[2, 2] + z / distance
            view[0, 0], view[0, 1], view[0, 2] = x, y, z
    view[3, 0], view[3, 1], view[3, 2] = origin[0], origin[1], origin[2]
    for row in (1, 0):  # down is ahead x the last of those rays; then right is down x ahead
        first, second = (row + 1) % 3, (row + 2) % 3
        for axis in range(3):
            p, q = (axis + 1) % 3, (axis + 2) % 3
            view[row, axis] = view[first, p] * view[second, q] - view[first, q] * view[second, p]
    for row in range(3):
        length = math.sqrt(view[row, 0] ** 2 + view[row, 1] ** 2 + view[row, 2] ** 2)
        for axis in range(3):
            view[row, axis] = view[row, axis] / length if length > 0 else 0.0
    return view
