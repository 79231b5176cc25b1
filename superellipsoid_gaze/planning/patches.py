"""Samples a scene's exposed surface as patches, and computes their visibility."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.planning.occlusion import OccupancyGrid, apply_support, find_open_lines
from superellipsoid_gaze.planning.sensor import Sensor, compute_bounding_sphere
from superellipsoid_gaze.planning.visibility_kernel import SLABS, compute_detection_probability
from superellipsoid_gaze.scene.scene import Scene
from superellipsoid_gaze.shapes.hollow import HollowModel
from superellipsoid_gaze.shapes.vectors import compute_norms, dot_rows

PATCH_COUNT = 600  # in a scene, unless its many parts need more
MIN_PER_PART = 24
MIN_HEIGHT = 0.005  # metres; lower surface cannot be told from the support
OCCLUDER_SCALE = 0.97  # a part's tangent polytope is slightly larger than the part


@dataclass(frozen=True, eq=False)
class SurfacePatches:
    """Surface that is neither inside another part nor on the support. Each array has a row per patch."""

    scene: Scene
    points: Array
    normals: Array
    areas: Array
    part_indices: Array  # index into scene.parts

    @classmethod
    def from_scene(cls, scene: Scene) -> "SurfacePatches | None":
        """Returns None if the scene has no exposed surface."""
        if not scene.parts:
            return None
        rough_areas = np.array([part.box_area for part in scene.parts])
        multiples = np.round(PATCH_COUNT / MIN_PER_PART * rough_areas / rough_areas.sum())
        counts = MIN_PER_PART * np.maximum(multiples, 1).astype(int)
        surfaces = [part.surface(int(count)) for part, count in zip(scene.parts, counts, strict=True)]
        points, normals, areas = (np.concatenate(column) for column in zip(*surfaces, strict=True))
        part_indices = np.repeat(np.arange(len(counts)), counts)
        exposed = np.ones(len(points), bool)
        for index, part in enumerate(scene.parts):
            own = part_indices == index
            near = np.flatnonzero(~own & (compute_norms(points - part.centre) < part.radius))
            exposed[near] &= part.gauge(points[near]) > 1
            if (support := scene.find_support(part.centre)) is not None:
                exposed[own] &= support.compute_heights(points[own]) > MIN_HEIGHT
        columns = (column[exposed] for column in (points, normals, areas, part_indices))
        return cls(scene, *columns) if exposed.any() else None

    @cached_property
    def object_indices(self) -> Array:
        """Each patch's index into scene.objects."""
        counts = [len(body.parts) for body in self.scene.objects]
        return np.asarray(np.repeat(np.arange(len(counts)), counts)[self.part_indices])

    @cached_property
    def fractions(self) -> Array:
        """Each patch's fraction of the total, by area within each object; all objects have equal weight."""
        fractions = self.areas / np.bincount(self.object_indices, self.areas)[self.object_indices]
        return np.asarray(fractions / fractions.sum())

    @cached_property
    def uncertainty(self) -> Array:
        """U, metres."""
        parts = enumerate(self.scene.parts)
        return np.concatenate([part.uncertainty(self.points[self.part_indices == index]) for index, part in parts])

    @property
    def mean_uncertainty(self) -> float:
        return float(np.average(self.uncertainty, weights=self.areas))

    def compute_mean_shell(self, confidence: float) -> float:
        """Returns the area-weighted mean half thickness, metres."""
        parts = enumerate(self.scene.parts)
        shells = [part.shell(self.points[self.part_indices == index], confidence) for index, part in parts]
        return float(np.average(np.concatenate(shells), weights=self.areas))

    @cached_property
    def bounding_sphere(self) -> tuple[Array, float]:
        """The centre and radius of a sphere that contains all patches."""
        return compute_bounding_sphere(self.points)

    def compute_visibility(
        self, poses: Array, sensor: Sensor, incidence_sigma: float = 0.05, self_occlusion: float = 0.0
    ) -> Array:
        """Returns (M, P) float32: the probability that a sensor at each of (M, 4, 4) poses measures each patch.

        It accounts for the angle of incidence, the field of view, the range limits, and other parts, supports and
        unmodelled points being in the way. `compute_detection_probability` explains the last two arguments.
        """
        poses = np.array(poses, float, order="C")
        surface = self.points, self.normals, self.part_indices, incidence_sigma, self_occlusion
        probability = compute_detection_probability(*surface, poses, sensor.limits, *self._occluders)
        origins = np.ascontiguousarray(poses[:, :3, 3])
        for support in self.scene.supports:
            apply_support(probability, origins, self.points, support)
        for vessel, inside in self._cavities:
            probability[:, inside] *= find_open_lines(vessel, origins, self.points[inside])
        self._occupancy.apply_voxels(probability, origins, self.points)
        return np.asarray(probability)

    @cached_property
    def _occupancy(self) -> OccupancyGrid:
        return OccupancyGrid(self.scene.unmodelled_points, *self.bounding_sphere)

    @cached_property
    def _cavities(self) -> list[tuple[HollowModel, Array]]:
        """Each vessel, with the indices of the patches on its inner wall."""
        return [
            (
                part,
                np.flatnonzero(
                    (self.part_indices == index) & (dot_rows(self.normals, part.outer.normals(self.points)) < 0)
                ),
            )
            for index, part in enumerate(self.scene.parts)
            if isinstance(part, HollowModel)
        ]

    @cached_property
    def _occluders(self) -> tuple[Array, Array, Array]:
        """Each part's map to its unit frame, half widths across SLABS and bounding sphere. A vessel ends at its rim."""
        solids = [part.build_envelope() if isinstance(part, HollowModel) else part for part in self.scene.parts]
        to_unit = np.array([np.linalg.inv(solid.pose)[:3] / solid.size[:, None] for solid in solids])
        extents = [solid.compute_extent(SLABS @ rows[:, :3]) for solid, rows in zip(solids, to_unit, strict=True)]
        spheres = np.column_stack([[*solid.centre, solid.radius] for solid in solids])
        return to_unit, OCCLUDER_SCALE * np.array(extents), np.ascontiguousarray(spheres)
