"""Lines of sight that supports, unmodelled points and the walls of vessels block."""

import math

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.shapes.compiled import kernel
from superellipsoid_gaze.shapes.hollow import HollowModel
from superellipsoid_gaze.shapes.support import Support, compute_overhang

GRID_SIDE = 64  # voxels
GRID_MARGIN = 0.6  # metres around the objects, within which unmodelled points occlude
MIN_VOXEL_POINTS = 8  # fewer are noise, or the mixed pixels of an outline
START_VOXELS = 2.5  # a line of sight starts this far from its patch, clear of the object's own residue


def apply_support(probability: Array, origins: Array, points: Array, support: Support) -> None:
    """Zeroes (M, P) `probability` where the line from one of M `origins` to one of P `points` crosses `support`."""
    heights = support.compute_heights(origins), support.compute_heights(points)
    _block_crossings(probability, origins, points, *heights, support.edges)


def find_open_lines(vessel: HollowModel, origins: Array, points: Array) -> Array:
    """Returns (M, P): whether the line from each origin to each of `points` in the cavity passes the opening."""
    starts, ends = vessel.to_body(points), vessel.to_body(origins)[:, None]
    rises = ends[..., 2] - starts[:, 2]
    fractions = (vessel.rim_height - starts[:, 2]) / np.where(rises > 0, rises, np.inf)
    crossings = vessel.to_world((starts + fractions[..., None] * (ends - starts)).reshape(-1, 3))
    return np.asarray((rises > 0) & (vessel.inner.gauge(crossings).reshape(rises.shape) < 1))


class OccupancyGrid:
    """The voxels, around a sphere, that unmodelled points occupy."""

    def __init__(self, points: Array, centre: Array, radius: float) -> None:
        self._corner, self._width = centre - radius - GRID_MARGIN, 2 * (radius + GRID_MARGIN) / GRID_SIDE
        cells = np.floor((points - self._corner) / self._width).astype(int)
        flat = cells[((cells >= 0) & (cells < GRID_SIDE)).all(axis=1)] @ (GRID_SIDE**2, GRID_SIDE, 1)
        self._is_occupied = (np.bincount(flat, minlength=GRID_SIDE**3) >= MIN_VOXEL_POINTS).reshape(3 * (GRID_SIDE,))
        self._occupied_cells = np.argwhere(self._is_occupied)

    def apply_voxels(self, probability: Array, origins: Array, points: Array) -> None:
        """Like `apply_support`, for the occupied voxels."""
        if len(self._occupied_cells):
            box = np.array([self._occupied_cells.min(axis=0), self._occupied_cells.max(axis=0) + 1], float)
            scaled = ((side - self._corner) / self._width for side in (origins, points))
            _march_lines(probability, *scaled, self._is_occupied, box)


@kernel
def _block_crossings(
    probability: Array, origins: Array, points: Array, origin_heights: Array, heights: Array, edges: Array
) -> None:
    for m in range(len(origins)):
        for p in range(len(points)):
            if probability[m, p] > 0 and origin_heights[m] * heights[p] <= 0:
                fraction = heights[p] / (heights[p] - origin_heights[m])
                x = points[p, 0] + fraction * (origins[m, 0] - points[p, 0])
                y = points[p, 1] + fraction * (origins[m, 1] - points[p, 1])
                z = points[p, 2] + fraction * (origins[m, 2] - points[p, 2])
                if compute_overhang(edges, x, y, z) < 0:
                    probability[m, p] = 0


@kernel
def _march_lines(probability: Array, origins: Array, points: Array, is_occupied: Array, box: Array) -> None:
    """Coordinates are in voxels. Each line is sampled once a voxel, within the (2, 3) `box` of the occupied ones."""
    for m in range(len(origins)):
        for p in range(len(points)):
            if probability[m, p] > 0:
                enter, leave = 0.0, 1.0
                for axis in range(3):
                    inverse_rate = 1 / (origins[m, axis] - points[p, axis] + 1e-30)
                    low, high = (
                        (box[0, axis] - points[p, axis]) * inverse_rate,
                        (box[1, axis] - points[p, axis]) * inverse_rate,
                    )
                    enter, leave = max(enter, min(low, high)), min(leave, max(low, high))
                if enter >= leave:
                    continue
                dx, dy, dz = origins[m, 0] - points[p, 0], origins[m, 1] - points[p, 1], origins[m, 2] - points[p, 2]
                length = math.sqrt(dx * dx + dy * dy + dz * dz)
                first = max(math.ceil(enter * length - START_VOXELS), 0)
                for step in range(first, min(math.ceil(leave * length - START_VOXELS), int(length - START_VOXELS))):
                    fraction = (START_VOXELS + step) / length
                    x, y, z = points[p, 0] + fraction * dx, points[p, 1] + fraction * dy, points[p, 2] + fraction * dz
                    if is_occupied[min(int(x), GRID_SIDE - 1), min(int(y), GRID_SIDE - 1), min(int(z), GRID_SIDE - 1)]:
                        probability[m, p] = 0
                        break
