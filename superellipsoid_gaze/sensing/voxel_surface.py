"""The observed surface of objects, downsampled to a few thousand evenly spaced, oriented points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.sensing.neighbours import (
    MAD_TO_SIGMA,
    NEIGHBOUR_COUNT,
    count_obstacles,
    find_neighbours,
    fit_local_planes,
    label_components,
)
from superellipsoid_gaze.sensing.point_set import PointSet
from superellipsoid_gaze.sensing.scan import MIN_POINTS
from superellipsoid_gaze.shapes.vectors import compute_norms, compute_principal_axes, dot_rows

MIN_ROD_ROUGHNESS = 0.1  # roughness over radius of a neighbourhood that is not planar
MAX_ROUGHNESS = 0.22  # and of one that fills a volume


@dataclass(frozen=True, eq=False)
class VoxelSurface:
    """Each point is the mean of the raw points of `point_set` in one voxel."""

    point_set: PointSet
    voxels: Array  # (len(point_set),) each raw point's voxel
    points: Array  # (N, 3)
    to_sensor: Array  # (N, 3) the mean offset to the sensors that saw it; zero if unknown
    neighbours: Array  # (N, NEIGHBOUR_COUNT)
    distances: Array  # to them
    support_noise: float  # a plane also shows the errors that neighbouring points share; 0 if there is none

    @classmethod
    def from_points(cls, point_set: PointSet, budget: int, noise: float = 0.0) -> "VoxelSurface | None":
        """Downsamples to about `budget` points, or fewer if they are sparse or noisy. None if they form no surface."""
        min_cell = 2.5 * noise
        for retries in range(4, -1, -1):
            sample = point_set.subsample(1000).drop_duplicates()
            if len(sample) < MIN_POINTS:
                break
            cell = max(math.sqrt(1.3 * _estimate_area(sample.points) / min(budget, len(point_set))), min_cell)
            surface = cls._from_voxels(point_set, _assign_voxels(point_set, cell, budget), noise)
            if surface is None:
                break
            inliers = ~surface._find_outliers()
            if inliers.mean() < 0.9 and retries > 2:  # outliers distorted the grid: retry without them
                point_set = point_set[np.flatnonzero(inliers[surface.voxels])]
            elif (retries or not noise) and np.median(surface.roughness / surface.distances[:, -1]) > MAX_ROUGHNESS:
                min_cell = 1.6 * cell  # noise filled several layers of voxels
            else:
                return surface if inliers.mean() > 0.99 else surface.select_points(inliers)
        return None

    @classmethod
    def _from_voxels(cls, point_set: PointSet, voxels: Array, noise: float) -> "VoxelSurface | None":
        counts = np.bincount(voxels)
        if len(counts) < MIN_POINTS:
            return None
        points, to_sensor = (
            np.stack([np.bincount(voxels, column) / counts for column in values.T], axis=1)
            for values in (point_set.points, point_set.to_sensor)
        )
        return cls(point_set, voxels, points, to_sensor, *find_neighbours(points, NEIGHBOUR_COUNT), noise)

    def select_points(self, mask: Array) -> "VoxelSurface | None":
        if mask.all():
            return self
        if np.count_nonzero(mask) < MIN_POINTS:
            return None
        kept, new_indices = np.flatnonzero(mask[self.voxels]), np.cumsum(mask) - 1
        points, neighbours, distances = self.points[mask], new_indices[self.neighbours[mask]], self.distances[mask]
        incomplete = np.asarray(~mask[self.neighbours[mask]].all(axis=1))
        neighbours[incomplete], distances[incomplete] = find_neighbours(points, NEIGHBOUR_COUNT, incomplete)
        point_set, voxels = self.point_set[kept], new_indices[self.voxels[kept]]
        return VoxelSurface(point_set, voxels, points, self.to_sensor[mask], neighbours, distances, self.support_noise)

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def spacing(self) -> float:
        """The square root of the surface area per point."""
        return float(np.median(self.distances[:, -1])) * math.sqrt(math.pi / (NEIGHBOUR_COUNT + 0.5))

    @cached_property
    def ranges(self) -> Array:
        return np.asarray(np.bincount(self.voxels, self.point_set.ranges) / np.bincount(self.voxels))

    @cached_property
    def _planes(self) -> tuple[Array, Array]:
        return fit_local_planes(self.points, self.neighbours)

    @property
    def roughness(self) -> Array:
        return self._planes[1]

    @cached_property
    def noise(self) -> float:
        """The raw points' sigma along the normal: from the scatter within voxels, or else between them."""
        counts = np.bincount(self.voxels)[self.voxels]
        shared = np.flatnonzero(counts > 1)[:: 1 + len(counts) // 4000]
        sigma = float(np.median(self.roughness))
        if len(shared) > 5 * MIN_POINTS:
            voxels = self.voxels[shared]
            offsets = dot_rows(self.point_set.points[shared] - self.points[voxels], self._planes[0][voxels])
            sigma = MAD_TO_SIGMA * float(np.median(np.abs(offsets) / np.sqrt(1 - 1 / counts[shared])))
        return max(sigma, self.support_noise)

    @cached_property
    def normals(self) -> Array:
        """Unit and outward: towards the sensor, or else towards the side with no other surface."""
        normals, known = self._planes[0], self.ranges > 0
        votes = dot_rows(normals, self.to_sensor) / np.where(known, self.ranges, 1)
        if known.all():
            return self._orient_normals(votes, 1)
        unblocked = np.zeros(len(self), bool)
        for component in self.find_components(~known, NEIGHBOUR_COUNT):
            centred = (self.points[component] - self.points[component].mean(axis=0)) / self.spacing
            ahead, behind = np.zeros((2, len(component)), np.int64)
            columns = centred.T.astype(np.float32, order="C")
            count_obstacles(columns, normals[component].astype(np.float32), ahead, behind)
            outward = dot_rows(normals[component], centred) / (compute_norms(centred) + 1)
            votes[component] = np.sign(behind) - np.sign(ahead) + 0.3 * outward
            unblocked[component] = ahead + behind == 0
        oriented = self._orient_normals(votes, 8)
        front = oriented.mean(axis=0)
        if np.linalg.norm(front) > 0.2:  # one view, probably, in which all normals face one way
            return self._orient_normals(votes + 2 * normals @ front / np.linalg.norm(front), 8)
        rods = np.flatnonzero(unblocked & (self.roughness > MIN_ROD_ROUGHNESS * self.distances[:, -1]))
        radial = self.points[rods] - self.points[self.neighbours[rods]].mean(axis=1)
        oriented[rods] = radial / (compute_norms(radial)[:, None] + 1e-300)  # neighbourhoods wrap around a thin rod
        return oriented

    def _orient_normals(self, votes: Array, rounds: int) -> Array:
        """Returns the normals, signed by the `votes` for each and for its parallel neighbours."""
        normals, beliefs = self._planes[0], votes
        cosines = dot_rows(normals[:, None], normals.take(self.neighbours, axis=0))
        agreement = cosines * cosines * cosines / NEIGHBOUR_COUNT
        for _ in range(rounds):
            beliefs = votes + dot_rows(agreement, beliefs[self.neighbours])
        return np.asarray(normals * np.where(beliefs < 0, -1, 1)[:, None])

    def _find_outliers(self) -> Array:
        """Returns a mask of the sparse points that lie on no plane or line."""
        counts, radii = np.bincount(self.voxels), self.distances[:, -1]
        density = (counts + counts[self.neighbours].sum(axis=1)) / radii**2
        density = np.minimum(density, counts * 3.0 / self.distances[:, 2] ** 2)  # or one near a surface would pass
        if self.ranges.all():
            density *= self.ranges**2
        relative = density / np.quantile(density[self.voxels[:: 1 + len(self.voxels) // 2000]], 0.65)
        return np.asarray(relative < np.interp(self.roughness / radii, (0.05, 0.15), (0.01, 0.25)))

    @cached_property
    def links(self) -> Array:
        """Which neighbours are on the same surface; where that is seen edge-on, its points lie farther apart."""
        local = np.minimum(self.distances[:, 3, None], self.distances[self.neighbours, 3])
        return np.asarray(self.distances < np.maximum(2.2 * self.spacing, 1.6 * local))

    def to_mask(self, indices: Array) -> Array:
        mask = np.zeros(len(self), bool)
        mask[indices] = True
        return mask

    def find_raw_indices(self, members: Array) -> Array:
        """Returns the indices in `point_set` of the raw points in the voxels `members`."""
        return np.flatnonzero(self.to_mask(members)[self.voxels])

    def find_components(self, members: Array, min_size: int = MIN_POINTS) -> list[Array]:
        """Returns the indices of each component of `members` (a mask) of `min_size` or more points, largest first."""
        labels = label_components(self.neighbours, self.links, members)
        count = np.count_nonzero(np.bincount(labels[members]) >= min_size)
        return [np.flatnonzero(labels == label) for label in range(count)]

    def label_groups(self, groups: Sequence[Array]) -> Array:
        """Returns the index of each point's group; len(groups) if it is in none."""
        labels = np.full(len(self), len(groups))
        for label, group in enumerate(groups):
            labels[group] = label
        return labels

    def count_contacts(self, groups: Sequence[Array], within: Array | None = None) -> Array:
        """Returns (K, K) counts of the links between groups; only those from the mask `within`, if it is given."""
        count, labels = len(groups) + 1, self.label_groups(groups)
        counted = self.links if within is None else self.links & within[:, None]
        pairs = (labels[:, None] * count + labels[self.neighbours])[counted]
        links = np.bincount(pairs, minlength=count**2).reshape(count, count)[:-1, :-1]
        return np.asarray(links + links.T)

    @cached_property
    def _normal_convergence(self) -> Array:
        """The angle by which each linked neighbour's normal leans back towards the point's; negative where convex."""
        offsets = self.points.take(self.neighbours, axis=0) - self.points[:, None]
        convergence = dot_rows(self.normals[:, None] - self.normals.take(self.neighbours, axis=0), offsets)
        return np.asarray(convergence * self.links / (self.distances + 1e-300))

    @cached_property
    def concavity(self) -> Array:
        """Radians; high in creases and at steps."""
        return compute_norms(np.maximum(self._normal_convergence, 0)) / math.sqrt(NEIGHBOUR_COUNT)

    @cached_property
    def curvature(self) -> Array:
        """The mean curvature, in radians from one point to the next: positive in a hollow."""
        return np.asarray(self._normal_convergence.sum(axis=1) / self.distances.sum(axis=1) * self.spacing)


def _assign_voxels(point_set: PointSet, cell: float, budget: int) -> Array:
    """Returns each point's voxel index, in a grid along the principal axes. Cells grow if too many are occupied."""
    mean, axes = compute_principal_axes(point_set.subsample(2000).points)
    while True:
        cells = np.clip(np.floor((point_set.points - mean) @ (axes / cell) + 0.5), -(2**19), 2**19).astype(np.int64)
        keys, voxels = np.unique(cells @ (1, 2**21, 2**42), return_inverse=True)
        if len(keys) < 1.5 * budget:
            return np.asarray(voxels)
        cell *= math.sqrt(len(keys) / budget)


def _estimate_area(points: Array) -> float:
    """Returns a rough surface area that is robust to outliers."""
    radii = find_neighbours(points, NEIGHBOUR_COUNT)[1][:, -1]
    return float(math.pi / NEIGHBOUR_COUNT * np.sum(np.minimum(radii, 1.5 * np.median(radii)) ** 2))
