"""The cost of a set of parts: unexplained points, unsupported model surface, and a penalty per part.

Costs are areas, counted in points of the surface.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.fitting.parts.coarse_fit import MIN_SEMI_AXIS, fit_shape
from superellipsoid_gaze.fitting.parts.convexity import OrientedPoints, split_at_creases
from superellipsoid_gaze.fitting.parts.kernels import (
    MAX_LOSS,
    compare_with_surface,
    compute_point_losses,
    discount_interior_samples,
)
from superellipsoid_gaze.sensing.free_space import FreeSpace
from superellipsoid_gaze.sensing.point_set import sample_indices
from superellipsoid_gaze.sensing.voxel_surface import VoxelSurface
from superellipsoid_gaze.shapes.compiled import kernel
from superellipsoid_gaze.shapes.gauge import CENTRE, EXPONENTS
from superellipsoid_gaze.shapes.geometry import Superellipsoid
from superellipsoid_gaze.shapes.plane import Plane

# The tolerance is the distance from a part at which a point's loss rises. It is derived from the data, in any unit.
TOLERANCE_BY_NOISE, MIN_TOLERANCE_BY_NOISE = 6.0, 2.5
TOLERANCE_BY_SIZE = (0.0125, 0.023)  # its bounds, over the root of the objects' area: 3 to 5 mm on a drill
TOLERANCE_BY_RANGE = 0.005  # at most, so that a crowded table is described as closely as a lone object
PART_PENALTY = 175.0  # squared tolerances, for a complete scan; less for a one-sided one

# The cost of a part's surface that has no measured points, by its location.
SPURIOUS_COST = 2.5  # in a complete scan
FREE_SPACE_COST = 1.0  # in observed free space
UNRETURNED_COST = 0.4  # unoccluded, yet without a return
INTERIOR_COST = 0.06  # inside another part
OCCLUDED_COST = 0.02  # unobserved
MAX_VIOLATION = 0.05  # the fraction of a part's surface in free space, from which that cost climbs steeply

PROBE_OFFSET, PLATE_PROBE_OFFSET = 0.3, 0.6  # tolerances; a plate seen edge-on is all silhouette
THIN_SEMI_AXIS = 1.5  # tolerances, of the least semi-axis
SAMPLE_COUNT = 192  # of each part's surface
FIT_POINTS = 128
COLD_FIT_COST = 3  # of a fit with no start, in warm fits


@dataclass(frozen=True, eq=False)
class Part:
    shape: Superellipsoid
    losses: Array  # at each point of the surface
    vector: Array  # the shape, in the kernels' frame
    samples: Array  # of its surface, as `discount_interior_samples` takes them
    normals: Array  # at the samples
    outside: Array  # points within it that should not be
    violation_fraction: float  # the fraction of its surface that is in free space

    @property
    def costs(self) -> Array:
        """The cost of each sample, unless it is inside another part."""
        return np.asarray(self.samples[3])

    def compute_cost(self, members: Array) -> float:
        """Returns the cost if this were the only part, and `members` the only points."""
        return float(self.losses[members].sum() + self.costs.sum())


class ShapeScorer[Surface: OrientedPoints]:
    """Fits and scores parts against one surface. `fit_count` measures its work, in warm-started fits."""

    def __init__(self, surface: Surface, support: Plane | None, free_space: FreeSpace) -> None:
        self.surface, self.support, self.free_space, self.fit_count = surface, support, free_space, 0
        self._mean_normal = surface.normals.mean(axis=0)
        one_sidedness = float(np.linalg.norm(self._mean_normal))  # 0 for a complete scan, 0.7 for one view
        seen_fraction = 1 - 0.75 * one_sidedness  # of the objects' surface, roughly
        self.is_complete = not free_space and support is None and one_sidedness < 0.06
        self.tolerance = self._choose_tolerance(seen_fraction)
        self.part_penalty = max(PART_PENALTY * seen_fraction**1.35 * (self.tolerance / surface.spacing) ** 2, 8.0)
        self._centroid = surface.points.mean(axis=0)
        columns = np.vstack([self._scale_points(surface.points).T, surface.normals.T])
        self._columns = columns.astype(np.float32, order="C")

    def fit_part(self, members: Array, start: Part | None = None) -> Part:
        """Returns the part fitted to the surface points `members`."""
        self.fit_count += 1 if start else COLD_FIT_COST
        chosen = members[sample_indices(len(members), FIT_POINTS)]
        evidence = self.surface.points[chosen], self.surface.normals[chosen], self.tolerance, self.support
        part = self.evaluate_shape(fit_shape(*evidence, start.shape, start.outside) if start else fit_shape(*evidence))
        is_poor_fit = start is None and part.losses[members].mean() > 0.7
        is_joint = self.is_complete and part.violation_fraction < MAX_VIOLATION  # other parts will cover its ends
        if is_poor_fit or is_joint or part.costs.sum() < max(0.15 * len(members), 0.5 * self.part_penalty):
            return part
        self.fit_count += 1  # such as an arc completed to a circle in free space
        tight = self.evaluate_shape(fit_shape(*evidence, part.shape, part.outside, tight=True))
        return min(part, tight, key=lambda option: option.compute_cost(members))

    def offset_faces(self, part: Part, costs: Array, steps: Sequence[float] = (-0.8,)) -> Iterator[Part]:
        """Yields `part` with one of its two highest-cost faces moved out by each of `steps`, in tolerances."""
        shape, facing = part.shape, part.normals @ part.shape.rotation
        self.fit_count += len(steps)
        for face, step in product(np.argsort(-costs @ np.maximum(np.hstack([facing, -facing]), 0) ** 2)[:2], steps):
            axis, size, pose = face % 3, shape.size.copy(), shape.pose.copy()
            size[axis] = max(size[axis] + step * self.tolerance / 2, 0.8 * size[axis], MIN_SEMI_AXIS * self.tolerance)
            pose[:3, 3] += (size - shape.size)[axis] * (1 if face < 3 else -1) * shape.rotation[:, axis]
            yield self.evaluate_shape(Superellipsoid(size, shape.exponents, pose))

    def evaluate_shape(self, shape: Superellipsoid) -> Part:
        vector = shape.vector.copy()
        vector[:EXPONENTS], vector[CENTRE:] = shape.size / self.tolerance, self._scale_points(shape.centre)
        losses = np.empty(len(self.surface.points), np.float32)
        compute_point_losses(vector, self._columns, losses)

        points, normals, areas = shape.surface(SAMPLE_COUNT)
        scaled, (unseen, in_free_space, excess) = self._scale_points(points), np.empty((3, SAMPLE_COUNT))
        spacing = self.surface.spacing / self.tolerance
        compare_with_surface(scaled, normals, self._columns, spacing, unseen, in_free_space, excess)
        if self.free_space:  # it does not resolve the edge of a silhouette, so probe slightly outside
            depth, width, _ = sorted(shape.size)
            offset = PLATE_PROBE_OFFSET if depth < min(2 * self.tolerance, width / 2) else PROBE_OFFSET
            clearance = self.free_space.compute_clearance(points + offset * self.tolerance * normals)
            in_free_space = clearance / self.tolerance - 2
        heights = (
            np.full(SAMPLE_COUNT, np.inf)
            if self.support is None
            else self.support.compute_heights(points) / self.tolerance
        )
        if self.support is not None:
            unseen *= OCCLUDED_COST
        elif self.is_complete:
            unseen *= SPURIOUS_COST
        else:  # an isolated object has no background to prove space free, but its front is unoccluded
            unseen *= np.where(normals @ self._mean_normal > 0.2, UNRETURNED_COST, OCCLUDED_COST)

        areas /= self.surface.spacing**2
        samples, violation = _compute_sample_costs(scaled, areas, heights, unseen, in_free_space)
        outside = _move_violations_inwards(points, normals, in_free_space, excess, self.tolerance)
        return Part(shape, losses, vector, samples, normals, outside, violation)

    def compute_losses(self, parts: Collection[Part]) -> Array:
        """Returns each point's minimum loss over `parts`."""
        minimum = np.full(len(self.surface.points), MAX_LOSS)
        for part in parts:
            np.minimum(minimum, part.losses, out=minimum)
        return minimum

    def compute_surface_cost(self, parts: Collection[Part]) -> float:
        return float(self.compute_sample_costs(parts).sum()) if parts else 0.0

    @staticmethod
    def compute_sample_costs(parts: Collection[Part]) -> Array:
        """Returns (K, SAMPLE_COUNT) costs, discounted where a sample is inside another part."""
        samples = np.array([part.samples for part in parts])
        discount_interior_samples(np.array([part.vector for part in parts]), samples)
        return samples[:, 3]

    def compute_cost(self, parts: Collection[Part]) -> float:
        penalty = self.part_penalty * len(parts)
        return float(self.compute_losses(parts).sum()) + self.compute_surface_cost(parts) + penalty

    def _scale_points(self, points: Array) -> Array:
        return np.asarray((points - self._centroid) / self.tolerance)

    def _choose_tolerance(self, seen_fraction: float) -> float:
        raise NotImplementedError


@kernel
def _compute_sample_costs(
    points: Array, areas: Array, heights: Array, unseen: Array, in_free_space: Array
) -> tuple[Array, float]:
    """Returns `Part.samples` and `Part.violation_fraction`. Clips `in_free_space`, and raises it under the support."""
    violation = total = 0.0
    for i in range(len(areas)):
        in_free_space[i] = min(max(in_free_space[i], -heights[i] - 0.5, 0.0), 1.0)
        violation, total = violation + in_free_space[i] * areas[i], total + areas[i]
    violation /= total
    samples, gain = (
        np.empty((5, len(areas)), np.float32),
        FREE_SPACE_COST * min(1 + (violation / MAX_VIOLATION) ** 3, 10),
    )
    for i in range(len(areas)):
        samples[0, i], samples[1, i], samples[2, i] = points[i, 0], points[i, 1], points[i, 2]
        samples[3, i] = max(gain * in_free_space[i], unseen[i] * (heights[i] > 1.5)) * areas[i]
        samples[4, i] = INTERIOR_COST * areas[i]
    return samples, violation


@kernel
def _move_violations_inwards(
    points: Array, normals: Array, in_free_space: Array, excess: Array, tolerance: float
) -> Array:
    """Returns `Part.outside`: each sample that is in free space, moved inwards by about its `excess`."""
    outside, count = np.empty(points.shape), 0
    for i in range(len(points)):
        for axis in range(3):
            outside[count, axis] = points[i, axis] - normals[i, axis] * tolerance * min(max(excess[i] - 0.5, 0.7), 4.0)
        count += in_free_space[i] > 0.3
    return outside[:count]


class PartScorer(ShapeScorer[VoxelSurface]):
    """The scorer of the full search, which also has the raw points."""

    def refine_part(self, members: Array, part: Part) -> Part:
        """Refits `part` to the raw points: voxel means lie inside thin objects."""
        raw = self.surface.find_raw_indices(members)
        raw = raw[sample_indices(len(raw), 3 * FIT_POINTS)]
        points, normals = self.surface.point_set.points[raw], self.surface.normals[self.surface.voxels[raw]]
        return self.evaluate_shape(fit_shape(points, normals, self.tolerance, self.support, part.shape, part.outside))

    def _choose_tolerance(self, seen_fraction: float) -> float:
        """Without a plane or a complete scan, the sensor's distortion is unknown: more is allowed."""
        surface, is_calibrated = self.surface, self.is_complete or self.support is not None
        minimum, maximum = surface.spacing * math.sqrt(len(surface) / seen_fraction) * np.array(TOLERANCE_BY_SIZE)
        by_range = TOLERANCE_BY_RANGE * float(np.median(surface.ranges)) or math.inf
        if by_range < minimum:  # a close view must not split a convex object
            largest = max(map(len, split_at_creases(surface, np.ones(len(surface), bool))), default=0)
            by_range = max(by_range, minimum * math.sqrt(largest / len(surface)))
        lower_bound = minimum if is_calibrated else 1.6 * minimum
        tolerance = min(max(TOLERANCE_BY_NOISE * surface.noise, lower_bound), maximum, by_range)
        return float(max(tolerance, MIN_TOLERANCE_BY_NOISE * surface.noise))
