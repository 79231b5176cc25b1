"""The views that each kind of robot can take. The fixed frame has z up; angles are in radians."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.rotations import (
    OPTICAL_TO_BODY,
    compute_head_angles,
    compute_head_rotation,
    make_pose_matrix,
    wrap_angle,
)
from superellipsoid_gaze.planning.sensor import Sensor, build_facing_poses, compute_bounding_sphere
from superellipsoid_gaze.scene.scene import Scene
from superellipsoid_gaze.sensing.neighbours import query_neighbours
from superellipsoid_gaze.shapes.geometry import sample_sphere
from superellipsoid_gaze.shapes.vectors import compute_norms, thin_points

OBSTACLE_SPACING = 0.04  # metres
CANDIDATE_COUNT = 200  # shared among the objects
MIN_PER_OBJECT = 40
MAX_CANDIDATE_COUNT = 1200  # each is compared with every object
FLOOR_TOLERANCE = 0.1  # metres; lower points are taken for the floor, which is at z = 0
OPTICAL_POSE = make_pose_matrix(OPTICAL_TO_BODY, np.zeros(3))


class ViewProvider(Protocol):
    def candidates(self, scene: Scene, sensor: Sensor) -> Array:
        """Returns (M, 4, 4) optical poses that the robot expects to reach. It may still refuse one."""


@dataclass(frozen=True)
class HeadLimits:
    """Pan is positive left, tilt positive up."""

    pan: tuple[float, float] = (math.radians(-170), math.radians(170))
    tilt: tuple[float, float] = (math.radians(-60), math.radians(60))

    def intersect_limits(self, other: "HeadLimits") -> "HeadLimits":
        (pan_low, pan_high), (tilt_low, tilt_high) = np.clip(self.pan, *other.pan), np.clip(self.tilt, *other.tilt)
        return HeadLimits((float(pan_low), float(pan_high)), (float(tilt_low), float(tilt_high)))


@dataclass(frozen=True, eq=False)
class Arm:
    """A sensor that can face an object from anywhere within `reach` of `shoulder`."""

    shoulder: tuple[float, float, float] = (0.0, 0.0, 0.0)
    reach: float = math.inf
    standoff: float = 0.0  # from each object's centre; 0 for the minimum that keeps it in view
    clearance: float = 0.1  # minimum distance from measured points and models

    def candidates(self, scene: Scene, sensor: Sensor) -> Array:
        directions = sample_sphere(_count_views_per_object(scene) * (1 if scene.support is None else 2))
        rings = [np.empty((0, 4, 4))]
        for centre, radius in _bound_objects(scene):
            positions, support = (
                centre + (self.standoff or sensor.compute_standoff(radius)) * directions,
                scene.find_support(centre),
            )
            if support is not None:
                positions = positions[support.compute_heights(positions) >= self.clearance]
            rings.append(build_facing_poses(positions, centre))
        poses = np.concatenate(rings)
        poses = poses[compute_norms(poses[:, :3, 3] - self.shoulder) <= self.reach]
        return _thin_candidates(poses[_has_clearance(_sample_obstacles(scene), poses[:, :3, 3], self.clearance)])


@dataclass(frozen=True, eq=False)
class PoseList:
    """A sensor whose reachable poses are known, as from an arm's inverse kinematics."""

    poses: Array

    def candidates(self, scene: Scene, sensor: Sensor) -> Array:
        return self.poses


class Posture(NamedTuple):
    """A mobile base's position and heading, and its head's angles."""

    x: float
    y: float
    heading: float
    pan: float
    tilt: float


@dataclass(frozen=True, eq=False)
class MobileBase:
    """A base on the floor, with a head straight above its centre whose sensor is at `height`."""

    height: float
    limits: HeadLimits = field(default_factory=HeadLimits)
    standoff: float = 0.0  # minimum distance from each object's centre; 0 as for an `Arm`
    clearance: float = 0.35  # the base's radius and a margin

    def candidates(self, scene: Scene, sensor: Sensor) -> Array:
        """Returns, for each azimuth around each object, the nearest free pose from which the head can face it."""
        obstacles = _sample_obstacles(scene)
        heights = obstacles[:, 2]
        obstacles = obstacles[(heights > FLOOR_TOLERANCE) & (heights < self.height + self.clearance), :2]
        azimuths = np.linspace(0, math.tau, _count_views_per_object(scene) // 3, endpoint=False)
        outwards = np.column_stack([np.cos(azimuths), np.sin(azimuths), np.zeros_like(azimuths)])
        views = [np.empty((0, 4, 4))]
        for centre, radius in _bound_objects(scene):
            rise, remaining = centre[2] - self.height, outwards
            nearest = max(self.standoff or sensor.compute_standoff(radius), radius + self.clearance)
            for distance in np.arange(self.clearance, min(sensor.max_range, nearest + 3), 0.1):
                if math.hypot(distance, rise) < nearest or not self._can_frame(math.atan2(rise, distance), sensor):
                    continue
                positions = np.append(centre[:2], self.height) + distance * remaining
                free = _has_clearance(obstacles, positions[:, :2], self.clearance)
                tilt = float(np.clip(math.atan2(rise, distance), *self.limits.tilt))
                target = np.append(centre[:2], self.height + distance * math.tan(tilt))
                views.append(build_facing_poses(positions[free], target))
                remaining = remaining[~free]
        return _thin_candidates(np.concatenate(views))

    def posture(self, view: Array, start: Array) -> Posture:
        """Returns the posture for a 4x4 `view`. The heading is that of travel from `start`, if the pan limits allow."""
        azimuth, tilt, _ = compute_head_angles(view[:3, :3] @ OPTICAL_TO_BODY.T)
        x, y = view[:2, 3]
        pan = float(np.clip(wrap_angle(azimuth - math.atan2(y - start[1], x - start[0])), *self.limits.pan))
        return Posture(float(x), float(y), wrap_angle(azimuth - pan), pan, float(np.clip(tilt, *self.limits.tilt)))

    def _can_frame(self, tilt: float, sensor: Sensor) -> bool:
        return self.limits.tilt[0] - sensor.fov[1] / 4 <= tilt <= self.limits.tilt[1] + sensor.fov[1] / 4


@dataclass(frozen=True, eq=False)
class FixedHead:
    """A sensor that only turns. Its pose is `base`, then pan and tilt, then `mount`."""

    base: Array = field(default_factory=lambda: np.eye(4))  # x forward and z up at zero pan and tilt
    mount: Array = field(default_factory=OPTICAL_POSE.copy)
    limits: HeadLimits = field(default_factory=HeadLimits)

    @classmethod
    def from_sensor_pose(cls, pose: Array, angles: Array | None, base: Array | None, limits: HeadLimits) -> "FixedHead":
        """Builds a head from one sensor `pose`, and whichever of the head's `angles` and `base` pose are known.

        Unless both are, the sensor is assumed to look along the head's axis; with neither, the base to be level.
        """
        if base is None:
            base = (
                make_pose_matrix(np.eye(3), pose[:3, 3])
                if angles is None
                else pose @ np.linalg.inv(_build_head_pose(*angles) @ OPTICAL_POSE)
            )
        local = np.linalg.solve(base, pose)
        pan, tilt = compute_head_angles(local[:3, :3] @ OPTICAL_TO_BODY.T)[:2] if angles is None else angles
        return cls(base, _build_head_pose(pan, tilt).T @ local, limits)

    def candidates(self, scene: Scene, sensor: Sensor) -> Array:
        """Returns a grid over the limits, a quarter of the field of view apart."""
        if not all(0 <= high - low <= 2 * math.tau for low, high in (self.limits.pan, self.limits.tilt)):
            raise GazeError(f"a head's limits are radians, the lower first and within two turns, not {self.limits}")
        step = float(np.clip(min(sensor.fov) / 4, math.radians(3), math.radians(15)))
        pans, tilts = (
            np.linspace(low, high, math.ceil((high - low) / step) + 1)
            for low, high in (self.limits.pan, self.limits.tilt)
        )
        head_poses = np.array([_build_head_pose(pan, tilt) for pan in pans for tilt in tilts])
        return np.asarray(self.base @ head_poses @ self.mount)

    def angles(self, view: Array) -> tuple[float, float]:
        """Returns the pan and tilt of a 4x4 view, within the limits."""
        pan, tilt, _ = compute_head_angles(self.base[:3, :3].T @ view[:3, :3] @ self.mount[:3, :3].T)
        middle = sum(self.limits.pan) / 2
        return float(np.clip(middle + wrap_angle(pan - middle), *self.limits.pan)), float(
            np.clip(tilt, *self.limits.tilt)
        )


def _build_head_pose(pan: float, tilt: float) -> Array:
    return make_pose_matrix(compute_head_rotation(pan, tilt), np.zeros(3))


def _count_views_per_object(scene: Scene) -> int:
    return max(CANDIDATE_COUNT // max(len(scene.objects), 1), MIN_PER_OBJECT)


def _thin_candidates(poses: Array) -> Array:
    """Keeps at most MAX_CANDIDATE_COUNT, evenly. Each object's poses are consecutive, so each keeps its share."""
    return poses[np.linspace(0, len(poses), min(len(poses), MAX_CANDIDATE_COUNT), endpoint=False).astype(int)]


def _bound_objects(scene: Scene) -> list[tuple[Array, float]]:
    samples = (np.concatenate([part.surface(48).points for part in body.parts]) for body in scene.objects)
    return list(map(compute_bounding_sphere, samples))


def _sample_obstacles(scene: Scene) -> Array:
    """Returns a sparse (N, 3) sample of the models, the supports, the unmodelled points and the scans."""
    clouds = (scene.unmodelled_points, *(scan.points for scan in scene.scans))
    samples = [points[:: len(points) // 4000 + 1] for points in clouds]
    samples += [part.surface(48).points for part in scene.parts]
    samples += [support.sample_interior(OBSTACLE_SPACING) for support in scene.supports]
    return thin_points(np.concatenate(samples), OBSTACLE_SPACING)


def _has_clearance(obstacles: Array, positions: Array, clearance: float) -> Array:
    return np.asarray(query_neighbours(obstacles, positions, 1)[0][:, 0] >= clearance)
