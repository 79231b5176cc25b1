"""A model with a cavity: a mug, a bowl or a bin."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.shapes.geometry import Superellipsoid, SurfaceSamples
from superellipsoid_gaze.shapes.model import Model
from superellipsoid_gaze.shapes.vectors import as_points, compute_norms

_RIM_LATITUDES = np.linspace(-math.pi / 2, math.pi / 2, 91)


@dataclass(frozen=True, eq=False)
class HollowModel(Model):
    """The solid `outer` less `cavity`, open towards the body's +z. The geometric methods describe that difference."""

    @cached_property
    def outer(self) -> Superellipsoid:
        return Superellipsoid(self.size, self.exponents, self.pose)

    @property
    def inner(self) -> Superellipsoid:
        assert self.cavity is not None
        return self.cavity

    @cached_property
    def rim_height(self) -> float:
        """The greatest z of the solid, in the body frame."""
        points = _sample_meridians(self.outer, _RIM_LATITUDES[:, None], np.array([0, math.pi / 2]))
        return float(self.to_body(points)[:, 2].max(where=self.inner.gauge(points) >= 1, initial=-self.size[2]))

    @property
    def volume(self) -> float:
        vertices, faces = self.mesh(24)
        return float(np.linalg.det(vertices[faces] - self.centre).sum() / 6)

    def build_envelope(self) -> Superellipsoid:
        """Returns a flat-ended solid of the same section, from the base to the rim."""
        half_height, pose = max(self.rim_height + self.size[2], 1e-3 * self.radius) / 2, self.pose.copy()
        pose[:3, 3] += (half_height - self.size[2]) * self.rotation[:, 2]
        return Superellipsoid(np.append(self.size[:2], half_height), np.array([0.3, self.exponents[1]]), pose)

    def gauge(self, points: Array) -> Array:
        """Returns a value below 1 inside the solid, and 1 on its surface."""
        return np.asarray(np.maximum(self.outer.gauge(points), 1 / self.inner.gauge(points)))

    def estimate_distances(self, points: Array) -> tuple[Array, Array]:
        (outer, outwards), (inner, inwards) = (
            self.outer.estimate_distances(points),
            self.inner.estimate_distances(points),
        )
        distances = np.maximum(np.maximum(outer, -inner), self.to_body(points)[:, 2] - self.rim_height)
        normals = np.where((distances == outer)[:, None], outwards, self.rotation[:, 2])
        return distances, np.where((distances == -inner)[:, None], -inwards, normals)

    def compute_extent(self, directions: Array) -> Array:
        return np.asarray((as_points(directions) @ (self.mesh()[0] - self.centre).T).max(axis=1))

    def surface(self, count: int = 400) -> SurfaceSamples:
        """Returns `count` deterministic samples of the outer and the inner wall."""
        outer, inner = self.outer.surface(4 * count), self.inner.surface(4 * count)
        is_kept = np.concatenate([self.inner.gauge(outer.points) >= 1, self.outer.gauge(inner.points) <= 1])
        kept = np.flatnonzero(is_kept)
        chosen = kept[np.arange(count) * len(kept) // count]
        points, areas = np.vstack([outer.points, inner.points]), np.concatenate([outer.areas, inner.areas])
        normals = np.vstack([outer.normals, -inner.normals])
        return SurfaceSamples(points[chosen], normals[chosen], areas[chosen] * areas[kept].sum() / areas[chosen].sum())

    def mesh(self, divisions: int = 12) -> tuple[Array, Array]:
        """Returns a closed mesh of meridians: up the outer wall to the rim, then down the cavity."""
        count, fractions = 4 * divisions, np.linspace(0, 1, divisions + 1)[:, None]
        azimuths = np.arange(count) * math.tau / count
        is_removed = self.inner.gauge(_sample_meridians(self.outer, _RIM_LATITUDES[:, None], azimuths)) < 1
        highest = len(_RIM_LATITUDES) - 1 - is_removed.reshape(-1, count)[::-1].argmin(axis=0)
        outside = _sample_meridians(
            self.outer, fractions * (_RIM_LATITUDES[highest] + math.pi / 2) - math.pi / 2, azimuths
        )
        x, y, z = (self.inner.to_body(outside[-count:]) / self.inner.size).T
        latitudes = fractions[::-1] * (np.arctan2(z, np.hypot(x, y)) + math.pi / 2) - math.pi / 2
        vertices = np.vstack([outside, _sample_meridians(self.inner, latitudes, np.arctan2(y, x))])
        lower = np.arange(len(vertices) - count).reshape(-1, count)
        ahead = np.roll(lower, -1, axis=1)
        faces = np.stack([lower, ahead, ahead + count, lower, ahead + count, lower + count], axis=-1)
        return vertices, faces.reshape(-1, 3)

    def project(self, points: Array) -> Array:
        """Returns the closest surface points: a hollow solid has no radial projection."""
        return self.nearest(points)

    def nearest(self, points: Array) -> Array:
        from scipy.spatial import KDTree

        points, vertices = as_points(points), self.mesh(32)[0]
        closest = vertices[KDTree(vertices).query(points)[1]]
        for wall in (self.outer, self.inner):
            feet = wall.nearest(points)
            is_closer = (self.gauge(feet) < 1.001) & (compute_norms(points - feet) < compute_norms(points - closest))
            closest[is_closer] = feet[is_closer]
        return np.asarray(closest)

    def cast(self, origin: Array, rays: Array) -> Array:
        rays = as_points(rays)
        ranges = self.outer.cast(origin, rays)
        entering = np.flatnonzero(np.isfinite(ranges))
        entering = entering[self.inner.gauge(origin + rays[entering] * ranges[entering, None]) < 1]
        # These rays enter through the opening. Bisect for where they leave the cavity, which is convex.
        near, far = ranges[entering], ranges[entering] + 2 * self.inner.radius
        for _ in range(20):
            middle = (near + far) / 2
            is_inside = self.inner.gauge(origin + rays[entering] * middle[:, None]) < 1
            near, far = np.where(is_inside, middle, near), np.where(is_inside, far, middle)
        ranges[entering] = np.where(self.outer.gauge(origin + rays[entering] * far[:, None]) <= 1, far, np.nan)
        return ranges


def _sample_meridians(shape: Superellipsoid, latitudes: Array, azimuths: Array) -> Array:
    """Returns the surface points in these directions, which broadcast and are in units of the semi-axes."""
    rings = np.cos(latitudes)
    directions = np.stack(
        np.broadcast_arrays(rings * np.cos(azimuths), rings * np.sin(azimuths), np.sin(latitudes)), -1
    )
    return shape.project(shape.to_world(directions.reshape(-1, 3) * shape.size))
