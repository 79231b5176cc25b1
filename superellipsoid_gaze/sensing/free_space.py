"""Observed free space: what rays passed through before they returned."""

import math
from collections.abc import Sequence

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.sensing.projection import Projection, project_points
from superellipsoid_gaze.sensing.scan import Scan
from superellipsoid_gaze.shapes.compiled import kernel
from superellipsoid_gaze.shapes.vectors import as_points

_POINTS_PER_CELL = 2.0


@kernel
def _build_range_image(coordinates: Array, bounds: Array, stride: int) -> tuple[Array, float, float, float]:
    """Returns each cell's minimum range (0 if empty), the first cell's corner and the cell size."""
    (left, right, top, bottom), count = bounds, (coordinates.shape[1] + stride - 1) // stride
    width, height = right - left, bottom - top
    side = max(math.sqrt(width * height * _POINTS_PER_CELL / count), (width + height) / count, 1e-9)
    image = np.zeros((int(height / side) + 2, int(width / side) + 2), np.float32)
    for i in range(0, coordinates.shape[1], stride):
        row, column = np.uint32((coordinates[1, i] - top) / side), np.uint32((coordinates[0, i] - left) / side)
        distance = coordinates[2, i]
        old = image[row, column]
        image[row, column] = distance if (old == 0) | ((distance > 0) & (distance < old)) else old
    return image, left, top, side


@kernel
def _query_image(coordinates: Array, image: Array, left: float, top: float, side: float, clearance: Array) -> int:
    """Updates `clearance` with each point's maximum. Returns how many lie in a direction with no return.

    Rays must have passed on all sides of a point, so one outlier return behind a surface clears nothing.
    """
    (rows, columns), unreturned = image.shape, 0
    for i in range(len(clearance)):
        u, v, distance = coordinates[0, i], coordinates[1, i], coordinates[2, i]
        row, column = math.floor((v - top) / side), math.floor((u - left) / side)
        nearest, farthest = math.inf, 0.0
        for r in range(row - 1, row + 2):
            for c in range(column - 1, column + 2):
                measured = image[r, c] if 0 <= r < rows and 0 <= c < columns else 0.0
                nearest, farthest = min(nearest, measured), max(farthest, measured)
        clearance[i] = max(clearance[i], nearest - distance)
        unreturned += farthest == 0
    return unreturned


class FreeSpace:
    """A coarse range image of each scan that has an origin. A missing return is no evidence: glass gives none."""

    def __init__(self, scans: Sequence[Scan], max_points: int = 80_000) -> None:
        """Uses up to `max_points` points of each scan. More points resolve space nearer to a silhouette."""
        self._images: list[tuple[Array, tuple[Array, float, float, float]]] = []
        for scan in scans:
            if scan.origin is not None and not scan.is_blank:
                points = as_points(scan.points[:: 1 + len(scan.points) // max_points])
                self.add_projection(Projection.from_points(scan.origin, points), max_points)

    def add_projection(self, projection: Projection, max_points: int) -> None:
        """Adds a scan whose points have been projected already."""
        view, coordinates, bounds = projection
        self._images.append(
            (view, _build_range_image(coordinates, bounds, 1 + (coordinates.shape[1] - 1) // max_points))
        )

    @classmethod
    def from_union(cls, spaces: Sequence["FreeSpace"]) -> "FreeSpace":
        union = cls(())
        union._images = [image for space in spaces for image in space._images]
        return union

    def __bool__(self) -> bool:
        return bool(self._images)

    def compute_clearance(self, points: Array) -> Array:
        """Returns how far each point lies in front of a measured surface; 0 if it does not, or is unobserved."""
        return self.query_points(points)[0]

    def query_points(self, points: Array) -> tuple[Array, float]:
        """Returns the clearance, and the fraction of the points in whose direction a scan has no return.

        Each scan is weighted by the fraction of the points that it covers.
        """
        points = as_points(points)
        clearance = np.zeros(len(points))
        fractions = [
            _query_image(project_points(view, points), *image, clearance) / max(len(points), 1)
            for view, image in self._images
        ]
        covered = sum(1 - fraction for fraction in fractions)
        weighted = sum(fraction * (1 - fraction) for fraction in fractions)
        return clearance, weighted / covered if covered else float(bool(fractions))
