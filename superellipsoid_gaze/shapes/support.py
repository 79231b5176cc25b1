"""A bounded plane: a table, a shelf, a wall or the floor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.shapes.compiled import kernel, routine
from superellipsoid_gaze.shapes.plane import Plane
from superellipsoid_gaze.shapes.vectors import as_points, compute_norms

MIN_LEVEL_COSINE = 0.8  # between the up direction and the normal of a support that objects can rest on
_OUTLINE_ANGLES = np.arange(48) * math.tau / 48
_OUTLINE_DIRECTIONS = np.column_stack([np.cos(_OUTLINE_ANGLES), np.sin(_OUTLINE_ANGLES)])


@dataclass(frozen=True, eq=False)
class Support(Plane):
    """The part of a plane inside a convex outline. The normal faces the side that was seen."""

    outline: Array  # (K, 3) vertices, anticlockwise about the normal; empty for an unbounded plane
    sigma: float = 0.0  # standard deviation of the measured surface about the plane

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "outline", as_points(self.outline))

    @classmethod
    def from_points(cls, plane: Plane, points: Array, sigma: float) -> "Support":
        """Bounds `plane` by the projections of those `points` that are extreme in some direction: nearly their hull."""
        axes, anchor = compute_plane_axes(plane.normal), points[0] - plane.compute_heights(points[0]) * plane.normal
        planar = (points - anchor) @ axes.T
        extremes = planar[(_OUTLINE_DIRECTIONS @ planar.T).argmax(axis=1)]
        lengths = compute_norms(extremes - np.roll(extremes, 1, axis=0))
        vertices = extremes[lengths >= 1e-6 * lengths.max()]  # an edge of rounding errors would have any direction
        return cls(plane.normal, plane.offset, anchor + vertices @ axes, sigma)

    @cached_property
    def diameter(self) -> float:
        if not len(self.outline):
            return math.inf
        return float(compute_norms((self.outline[:, None] - self.outline).reshape(-1, 3)).max())

    @cached_property
    def area(self) -> float:
        if not len(self.outline):
            return math.inf
        spokes = self.outline - self.outline[0]
        return float(np.cross(spokes[:-1], spokes[1:]).sum(axis=0) @ self.normal / 2)

    @cached_property
    def edges(self) -> Array:
        """(K, 4): the outward unit normal and the offset of each edge, in the plane."""
        outwards = np.cross(np.roll(self.outline, -1, axis=0) - self.outline, self.normal)
        outwards /= compute_norms(outwards)[:, None] + 1e-300
        return np.column_stack([outwards, np.einsum("ij,ij->i", outwards, self.outline)])

    def sample_interior(self, spacing: float) -> Array:
        """Returns a grid of at most 100 by 100 points inside the outline; none if there is no outline."""
        if not len(self.outline):
            return self.outline
        axes = compute_plane_axes(self.normal)
        planar, spacing = (self.outline - self.outline[0]) @ axes.T, max(spacing, self.diameter / 100)
        u, v = np.meshgrid(*(np.arange(column.min(), column.max(), spacing) for column in planar.T))
        points = self.outline[0] + np.column_stack([u.ravel(), v.ravel()]) @ axes
        return np.asarray(points[self.compute_overhangs(points) <= 0])

    def compute_overhangs(self, points: Array) -> Array:
        """Returns how far each point's projection lies outside the outline; negative inside."""
        return np.asarray(_compute_overhangs(self.edges, as_points(points)))


def find_support_beneath(points: Array, supports: Sequence[Support], tolerance: float) -> Support | None:
    """Returns the highest support that is parallel to the first, and has `points` over it within `tolerance`."""
    best, min_height = None, math.inf
    for support in supports:
        if support.normal @ supports[0].normal > MIN_LEVEL_COSINE:
            height = support.compute_heights(points).min()
            if -tolerance < height < min_height and support.compute_overhangs(points).min() < 0.25 * support.diameter:
                best, min_height = support, height
    return best


def compute_plane_axes(normal: Array) -> Array:
    """Returns (2, 3) orthonormal axes whose cross product is the unit vector `normal`."""
    x, y, z = normal.tolist()
    sign = math.copysign(1, z)
    a = -1 / (sign + z)
    return np.array([(1 + sign * x * x * a, sign * x * y * a, -sign * x), (x * y * a, sign + y * y * a, -y)])


@routine
def compute_overhang(edges: Array, x: float, y: float, z: float) -> float:
    """Returns the greatest distance beyond an edge's line; beside a vertex, that is less than the true distance."""
    overhang = -math.inf
    for k in range(len(edges)):
        overhang = max(overhang, edges[k, 0] * x + edges[k, 1] * y + edges[k, 2] * z - edges[k, 3])
    return overhang


@kernel
def _compute_overhangs(edges: Array, points: Array) -> Array:
    overhangs, columns = np.full(len(points), -math.inf), np.empty((3, len(points)))
    for i in range(len(points)):
        columns[0, i], columns[1, i], columns[2, i] = points[i, 0], points[i, 1], points[i, 2]
    xs, ys, zs = columns[0], columns[1], columns[2]
    for k in range(len(edges)):  # in this order, the loops vectorise
        a, b, c, offset = edges[k, 0], edges[k, 1], edges[k, 2], edges[k, 3]
        for i in range(len(xs)):
            overhangs[i] = max(overhangs[i], a * xs[i] + b * ys[i] + c * zs[i] - offset)
    return overhangs
