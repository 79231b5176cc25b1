"""The superellipsoid as a solid: inside and outside, normals, samples, a mesh, nearest points and ray casts.

Points are (N, 3) in the world frame. Results are good to about a millionth of the shape's size.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from superellipsoid_gaze.shapes.gauge import CENTRE, EXPONENTS, ROTATION, cast_rays, evaluate_gauge, sample_surface
from superellipsoid_gaze.shapes.vectors import as_points, compute_norms, dot_rows, validate_array

_BATCH_SIZE = 1024  # points that are compared with all of a mesh at once
_IDENTITY = np.eye(4)
_POSE_INDICES = np.column_stack([np.arange(ROTATION, CENTRE).reshape(3, 3), CENTRE + np.arange(3)])  # in `vector`


class SurfaceSamples(NamedTuple):
    """Samples of a surface. A sum weighted by `areas` is an integral over it."""

    points: Array
    normals: Array
    areas: Array


@lru_cache(maxsize=32)
def sample_sphere(count: int) -> Array:
    """Returns (count, 3) unit vectors on a Fibonacci spiral. The array is cached: do not modify it."""
    z = np.linspace(1 - 1 / count, 1 / count - 1, count)
    phase, ring = np.arange(count) * math.pi * (math.sqrt(5) - 1), np.sqrt(1 - z * z)
    return np.column_stack([ring * np.cos(phase), ring * np.sin(phase), z])


@lru_cache(maxsize=8)
def _build_cube_mesh(divisions: int) -> tuple[Array, Array]:
    """Returns a closed triangle mesh of the cube [-1, 1]^3, wound outwards."""
    u, v = np.meshgrid(*2 * [np.arange(-divisions, divisions + 1, 2)], indexing="ij")
    top = np.stack([u, v, np.full_like(u, divisions)], axis=-1)
    sides = np.array([np.roll(side, phase, axis=-1) for side in (top, -top[::-1]) for phase in range(3)])
    vertices, index = np.unique(sides.reshape(-1, 3), axis=0, return_inverse=True)
    grid = index.reshape(sides.shape[:3])
    a, b, c, d = grid[:, :-1, :-1], grid[:, 1:, :-1], grid[:, 1:, 1:], grid[:, :-1, 1:]
    return vertices / divisions, np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)


@dataclass(frozen=True, eq=False)
class Superellipsoid:
    """(|x/ax|^(2/e2) + |y/ay|^(2/e2))^(e2/e1) + |z/az|^(2/e1) = 1 in the body frame."""

    size: Array  # semi-axes (3,)
    exponents: Array  # (e1, e2), each in (0, 2]: near 0 is square, 1 round, 2 a diamond
    pose: Array  # 4x4, body to world

    def __post_init__(self) -> None:
        for name, shape in (("size", (3,)), ("exponents", (2,)), ("pose", (4, 4))):
            object.__setattr__(self, name, validate_array(getattr(self, name), shape, f"a superellipsoid's {name}"))
        if min(self.size.tolist() + self.exponents.tolist()) <= 0 or max(self.exponents.tolist()) > 2:
            raise GazeError(f"a superellipsoid needs size > 0 and exponents in (0, 2]: {self.size}, {self.exponents}")

    @staticmethod
    def from_vector(vector: Array) -> "Superellipsoid":
        """For the kernels' results, which are valid: validation would take longer than some fits."""
        shape, vector = object.__new__(Superellipsoid), vector.copy()
        pose = _IDENTITY.copy()
        pose[:3] = vector[_POSE_INDICES]
        vars(shape).update(size=vector[:EXPONENTS], exponents=vector[EXPONENTS:ROTATION], pose=pose, vector=vector)
        return shape

    @cached_property
    def vector(self) -> Array:
        """The parameter vector that kernels take: 17 float64."""
        return np.concatenate([self.size, self.exponents, self.rotation.ravel(), self.centre])

    @property
    def rotation(self) -> Array:
        return self.pose[:3, :3]

    @property
    def centre(self) -> Array:
        return self.pose[:3, 3]

    @property
    def box_area(self) -> float:
        """The surface area of the bounding box."""
        return float(8 * self.size @ np.roll(self.size, 1))

    @property
    def radius(self) -> float:
        """The radius of a bounding sphere about the centre."""
        return math.hypot(*self.size)

    @property
    def volume(self) -> float:
        e1, e2 = self.exponents / 2
        section = math.gamma(1 + e2) ** 2 / math.gamma(1 + 2 * e2)
        profile = math.gamma(1 + e1) * math.gamma(1 + 2 * e1) / math.gamma(1 + 3 * e1)
        return float(8 * self.size.prod() * section * profile)

    def to_body(self, points: Array) -> Array:
        return np.asarray((points - self.centre) @ self.rotation)

    def to_world(self, points: Array) -> Array:
        return np.asarray(points @ self.rotation.T + self.centre)

    def gauge(self, points: Array) -> Array:
        """Returns f^(e1/2): below 1 inside, 1 on the surface, and proportional to the distance from the centre."""
        return np.asarray(evaluate_gauge(self.vector, as_points(points))[0], float)

    def normals(self, points: Array) -> Array:
        """Returns outward unit normals where each point's radius meets the surface."""
        return self.estimate_distances(points)[1]

    def estimate_distances(self, points: Array) -> tuple[Array, Array]:
        """Returns the signed distance to, and normal of, the tangent plane at each point's radial projection.

        It is positive outside, exact to first order near the surface, and never above the true signed distance.
        """
        values = evaluate_gauge(self.vector, as_points(points))
        gradient = values[-3:].T @ -self.rotation.T
        gradient_norm = compute_norms(gradient)
        return (values[0].astype(float) - 1) / gradient_norm, gradient / gradient_norm[:, None]

    def compute_extent(self, directions: Array) -> Array:
        """Returns the extent from the centre along each unit vector: the support function."""
        dual = self.vector.copy()
        dual[:EXPONENTS], dual[EXPONENTS:ROTATION], dual[CENTRE:] = 1 / self.size, 2.001 - self.exponents, 0
        return np.asarray(evaluate_gauge(dual, as_points(directions))[0], float)

    def surface(self, count: int = 400) -> SurfaceSamples:
        """Returns `count` deterministic surface samples, each with its normal and area."""
        return SurfaceSamples(*sample_surface(self.vector, sample_sphere(count)))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Returns random surface points, uniform by area."""
        points, _, areas = self.surface(max(8 * count, 2048))
        return np.asarray(points[rng.choice(len(points), count, replace=False, p=areas / areas.sum())])

    def mesh(self, divisions: int = 12) -> tuple[Array, Array]:
        """Returns vertices and 12 `divisions`^2 outward-wound triangles. An even number keeps every edge sharp."""
        vertices, faces = _build_cube_mesh(divisions)
        return sample_surface(self.vector, vertices)[0], faces.copy()

    def project(self, points: Array) -> Array:
        """Returns each point's radial projection onto the surface."""
        return np.asarray((points - self.centre) / self.gauge(points)[:, None] + self.centre)

    def nearest(self, points: Array) -> Array:
        """Returns the closest surface points; beside a sharp ridge, perhaps a few percent too far.

        It takes a few milliseconds a call: `estimate_distances` is the quick estimate.
        """
        points = as_points(points)
        if len(points) > _BATCH_SIZE:
            return np.vstack([self.nearest(batch) for batch in np.array_split(points, len(points) // _BATCH_SIZE + 1)])
        # Inside or out, the signed distance is the greatest over all tangent planes. Start from the best of some.
        directions = np.vstack([np.eye(3), -np.eye(3), sample_sphere(250)]) @ self.rotation.T
        heights = (points - self.centre) @ directions.T - self.compute_extent(directions)
        closest_points = self.project(points - directions[heights.argmax(axis=1)] * heights.max(axis=1)[:, None])
        vertices = self.mesh(16)[0] - self.centre  # they lie along the ridges, where descent stalls
        closest = np.argmin(compute_norms(vertices) ** 2 - 2 * (points - self.centre) @ vertices.T, axis=1)
        for other in (self.project(points + 1e-9 * self.size), vertices[closest] + self.centre):
            is_closer = compute_norms(points - other) < compute_norms(points - closest_points)
            closest_points = np.where(is_closer[:, None], other, closest_points)
        step = np.ones((len(points), 1))
        for _ in range(24):  # projected gradient descent
            offset, normals = points - closest_points, self.normals(closest_points)
            trial = self.project(closest_points + step * (offset - normals * dot_rows(offset, normals)[:, None]))
            closer = (compute_norms(points - trial) < compute_norms(offset))[:, None]
            closest_points, step = np.where(closer, trial, closest_points), step * np.where(closer, 1.3, 0.4)
        return np.asarray(closest_points)

    def distance(self, points: Array) -> Array:
        """Returns the unsigned distance from each point to the surface."""
        return compute_norms(points - self.nearest(points))

    def cast(self, origin: Array, rays: Array) -> Array:
        """Returns the range at which each unit ray from `origin` first hits the solid: NaN for none, 0 from inside."""
        return np.asarray(cast_rays(self.vector, self.to_body(origin), as_points(rays) @ self.rotation))
