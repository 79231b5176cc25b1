"""Where a scene and its labels are drawn. RViz and the reports both use it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.planning.sensor import compute_bounding_sphere
from superellipsoid_gaze.scene.scene import Scene
from superellipsoid_gaze.shapes.vectors import compute_norms


@dataclass(frozen=True, eq=False)
class SceneLayout:
    """The centre, scale and orientation with which a scene is drawn, in any coordinate frame."""

    centre: Array
    radius: float
    upright: Array  # 3x3; its columns are horizontal towards the first sensor position, sideways, and up
    object_tops: dict[int, Array]  # by id: the point over the object's centre, at its height

    @classmethod
    def from_scene(cls, scene: Scene) -> Self:
        """For a scene with parts."""
        surfaces = {b.id: np.concatenate([part.surface(96).points for part in b.parts]) for b in scene.objects}
        centre, radius = compute_bounding_sphere(np.concatenate(list(surfaces.values())))
        origin = scene.scans[0].origin if scene.scans else None
        up = np.array([0, -1.0, 0]) if origin is not None and not origin.any() else np.array([0, 0, 1.0])
        up = up if scene.support is None else scene.support.normal
        front = np.array([0.8, -0.5, 0.3]) if origin is None else origin - centre
        axes, signs = np.linalg.qr(np.column_stack([up, front, np.zeros(3)]))
        up, front = axes.T[:2] * np.where(signs.diagonal()[:2] < 0, -1, 1)[:, None]
        tops = {}
        for object_id, points in surfaces.items():
            middle = points.mean(axis=0)
            tops[object_id] = middle + ((points - middle) @ up).max() * up
        return cls(centre, radius, np.column_stack([front, np.cross(up, front), up]), tops)

    @property
    def up(self) -> Array:
        return self.upright[:, 2]

    def sample_points(self, scene: Scene, extent: float, max_count: int) -> Array:
        """Returns a sample of the scans' points within `extent` of the centre."""
        near, total = [np.empty((0, 3))], sum(len(scan.points) for scan in scene.scans)
        for scan in scene.scans:
            points = scan.points[:: total // 100_000 + 1]
            near.append(points[compute_norms(points - self.centre) < extent])
        points = np.concatenate(near)
        return points[np.random.default_rng(0).choice(len(points), min(max_count, len(points)), replace=False)]
