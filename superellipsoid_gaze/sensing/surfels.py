"""One scan as surfels: oriented surface elements, linked to their neighbours. Segmentation works on this graph."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.sensing import range_grid
from superellipsoid_gaze.sensing.neighbours import NEIGHBOUR_COUNT, find_neighbours, fit_local_planes
from superellipsoid_gaze.sensing.point_set import PointSet
from superellipsoid_gaze.sensing.projection import Projection
from superellipsoid_gaze.sensing.scan import Scan
from superellipsoid_gaze.sensing.voxel_surface import VoxelSurface
from superellipsoid_gaze.shapes.compiled import kernel
from superellipsoid_gaze.shapes.vectors import subtract_rows

MAX_HIDDEN_FRACTION = 0.15  # of the points off their cell's depth layer; with more, the scan is no single view
SAMPLE_POINTS = VOXEL_COUNT = 4000
RANGE_BY_SPACING = 140.0  # the nominal range of a scan with no origin: that of a depth camera with such surfels


@dataclass(frozen=True, eq=False)
class Surfels:
    scan: Scan
    owners: Array  # (len(scan.points),) each point's surfel; -1 for outliers and the minority side of an outline
    points: Array  # (N, 3)
    normals: Array  # (N, 3) unit, or zero if unknown
    neighbours: Array  # (N, K) uint32; a missing neighbour is the surfel itself
    ranges: Array  # (N,) from the sensor; nominal if that is unknown
    widths: Array  # (N,) the spacing of the surfels, across the line of sight
    cosines: Array  # (N,) of the angle of incidence; 1 if that is unknown
    is_oriented: bool  # whether the normals are known to face outwards

    @classmethod
    def from_view(cls, scan: Scan, projection: Projection) -> "Surfels | None":
        """Resamples on an angular grid. Returns None unless `scan`, which has an origin, is a single view."""
        assert scan.origin is not None
        cells, point_ranges, counts, angle = range_grid.bin_points(projection)
        grid, owners, points, ranges = range_grid.average_cells(scan.points, cells, point_ranges, counts, angle)
        if np.count_nonzero(owners < 0) > MAX_HIDDEN_FRACTION * len(owners):
            return None
        neighbours = range_grid.link_cells(grid, points, ranges, angle)
        normals = range_grid.estimate_normals(scan.origin, points, neighbours)
        for _ in range(2):
            normals = range_grid.smooth_normals(normals, neighbours)
        cosines = np.einsum("ij,ij->i", normals, scan.origin - points) / ranges
        return cls(scan, owners, points, normals, neighbours, ranges, angle * ranges, cosines, True)

    @classmethod
    def from_sample(cls, point_set: PointSet) -> "Surfels | None":
        """Takes raw points of one scan, so that the resolution follows the density. Enough to find planes."""
        sample = point_set.subsample(SAMPLE_POINTS).drop_duplicates()
        if len(sample) < 4 * NEIGHBOUR_COUNT:
            return None
        (scan,), (neighbours, distances) = sample.scans, find_neighbours(sample.points, NEIGHBOUR_COUNT)
        owners = np.full(len(scan.points), -1, np.int32)
        owners[sample.rows] = np.arange(len(sample))
        widths = np.median(distances[neighbours, -1], axis=1) * math.sqrt(math.pi / NEIGHBOUR_COUNT)
        normals, ranges = fit_local_planes(sample.points, neighbours)[0], widths * math.sqrt(len(sample))
        return cls(
            scan,
            owners,
            sample.points,
            normals,
            neighbours.astype(np.uint32),
            ranges,
            widths,
            np.ones(len(sample)),
            False,
        )

    @classmethod
    def from_cloud(cls, point_set: PointSet) -> "Surfels | None":
        """Resamples some points of one scan on voxels. Returns None if they form no surface."""
        surface = VoxelSurface.from_points(point_set, VOXEL_COUNT) if len(point_set) else None
        if surface is None:
            return None
        (scan,), ones = point_set.scans, np.ones(len(surface))
        owners = np.full(len(scan.points), -1, np.int32)
        owners[surface.point_set.rows] = surface.voxels
        neighbours = np.where(surface.links, surface.neighbours, np.arange(len(surface))[:, None]).astype(np.uint32)
        ranges = RANGE_BY_SPACING * surface.spacing * ones if scan.origin is None else surface.ranges
        normals = np.ascontiguousarray(surface.normals)
        return cls(scan, owners, surface.points, normals, neighbours, ranges, surface.spacing * ones, ones, True)

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def areas(self) -> Array:
        return np.asarray(self.widths**2 / np.maximum(self.cosines, 0.2))

    @cached_property
    def bending(self) -> tuple[Array, Array]:
        """The greatest rotation of the normal towards a neighbour, in radians per width: of any sign, and concave."""
        return tuple(_measure_bending(self.points, self.normals, self.neighbours, self.widths))

    def spread_labels(self, labels: Array) -> Array:
        """Returns, for each point of the scan, its surfel's entry in `labels`; -1 if it is in no surfel."""
        return np.asarray(_gather_labels(np.append(labels, -1).astype(np.int32), self.owners))


@kernel
def _gather_labels(labels: Array, indices: Array) -> Array:
    """Returns `labels[indices]`. NumPy would first copy the indices to 64 bits."""
    gathered = np.empty(len(indices), np.int32)
    for i in range(len(indices)):
        gathered[i] = labels[indices[i]]
    return gathered


@kernel
def _measure_bending(points: Array, normals: Array, neighbours: Array, widths: Array) -> tuple[Array, Array]:
    bending, concavity = np.empty(len(points)), np.empty(len(points))
    for i in range(len(points)):
        max_square = max_convergence = 0.0
        for slot in range(neighbours.shape[1]):
            j = neighbours[i, slot]
            (x, y, z), (u, v, w) = subtract_rows(points, j, i), subtract_rows(normals, i, j)
            inverse_square = 1 / (x * x + y * y + z * z + 0.25 * widths[i] ** 2)
            max_square = max(max_square, (u * u + v * v + w * w) * inverse_square)
            max_convergence = max(max_convergence, (x * u + y * v + z * w) * inverse_square)
        bending[i], concavity[i] = math.sqrt(max_square) * widths[i], max_convergence * widths[i]
    return bending, concavity
