"""A range sensor's limits, and distances between its poses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.rotations import make_pose_matrix
from superellipsoid_gaze.sensing.scan import Scan

SAME_POSITION = 0.08  # metres
SAME_DIRECTION = math.radians(7)


@dataclass(frozen=True)
class Sensor:
    """The limits of a range sensor."""

    fov: tuple[float, float] = (math.radians(60), math.radians(45))  # across and down, unless scans have a camera
    min_range: float = 0.2  # metres
    max_range: float = 3.0

    def __post_init__(self) -> None:
        if not 0 <= self.min_range < self.max_range:
            raise GazeError(f"min_range ({self.min_range:g} m) must lie between 0 and max_range ({self.max_range:g} m)")
        if not all(0 < angle <= math.pi for angle in self.fov):
            raise GazeError(f"fov must be two angles in (0, pi] radians, not {self.fov}")

    @property
    def limits(self) -> Array:
        """The tangents of the half fields of view, then `min_range` and `max_range`."""
        return np.array([*np.tan(np.divide(self.fov, 2)), self.min_range, self.max_range])

    def with_camera_fov(self, scans: Sequence[Scan]) -> "Sensor":
        """Returns this sensor with the field of view of the last scan's camera, if that has one."""
        return replace(self, fov=scans[-1].camera.fov) if scans and scans[-1].camera else self

    def compute_standoff(self, radius: float) -> float:
        """Returns the minimum distance from a sphere's centre at which all of it is in view and in range."""
        in_view = max(1.2 * radius / math.sin(min(self.fov) / 2), 1.2 * self.min_range + radius)
        return min(in_view, max(self.max_range - radius, 1.2 * radius + self.min_range))


UNLIMITED = Sensor((math.pi, math.pi), 0.0, math.inf)


def compute_bounding_sphere(points: Array) -> tuple[Array, float]:
    """Returns the centre and radius of a sphere that contains (N, 3) points."""
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    return centre, float(np.linalg.norm(points - centre, axis=1).max())


def compute_distances(first: Array, second: Array) -> Array:
    """Returns (M, N) distances between (M, D) and (N, D) positions."""
    if len(first) == 0:
        return np.zeros((0, len(second)))
    first, second = first - first[0], second - first[0]  # keeps the precision of frames whose origin is far away
    squares = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
    return np.asarray(np.sqrt(np.maximum(squares, 0)))


def compute_separation(first: Array, second: Array) -> tuple[Array, Array]:
    """Returns distances in metres and angles between lines of sight, each (M, N), of (M, 4, 4) and (N, 4, 4) poses."""
    angles = np.arccos(np.clip(first[:, :3, 2] @ second[:, :3, 2].T, -1, 1))
    return compute_distances(first[:, :3, 3], second[:, :3, 3]), angles


def compute_view_distances(first: Array, second: Array) -> Array:
    """Returns (M, N) normalised distances between poses. Below 1, two poses are the same view."""
    distance, angle = compute_separation(first, second)
    return np.asarray(np.maximum(distance / SAME_POSITION, angle / SAME_DIRECTION))


def compute_view_distance(first: Array | None, second: Array | None) -> float:
    """Returns `compute_view_distances` for two 4x4 poses; 0 if either is unknown."""
    return 0.0 if first is None or second is None else float(compute_view_distances(first[None], second[None])[0, 0])


def is_same_view(first: Array, second: Array) -> bool:
    return compute_view_distance(first, second) < 1


def build_facing_poses(positions: Array, target: Array) -> Array:
    """Returns (M, 4, 4) upright optical poses at (M, 3) `positions` that face `target`: a vectorised `look_at`."""
    x, y, z = (target - positions).T
    pan, tilt = np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
    right = np.column_stack([np.sin(pan), -np.cos(pan), np.zeros_like(pan)])
    forward = np.column_stack([np.cos(pan) * np.cos(tilt), np.sin(pan) * np.cos(tilt), np.sin(tilt)])
    poses = np.tile(np.eye(4), (len(positions), 1, 1))
    poses[:, :3] = np.stack([right, np.cross(forward, right), forward, positions], axis=2)
    return poses


def get_scan_pose(scan: Scan, target: Array) -> Array | None:
    """Returns the 4x4 pose of `scan`, or None without an origin. Without an orientation, it faces `target`."""
    if scan.origin is None:
        return None
    if scan.orientation is None:
        return np.asarray(build_facing_poses(scan.origin[None], target)[0])
    return make_pose_matrix(scan.orientation, scan.origin)


def compute_frustum_edges(pose: Array, sensor: Sensor, depth: float) -> Array:
    """Returns (8, 2, 3) end points of the edges of the view frustum at a 4x4 `pose`, out to `depth`."""
    across, down = np.minimum(sensor.limits[:2], 2.0)
    corners = depth * np.array([[across, down, 1], [-across, down, 1], [-across, -down, 1], [across, -down, 1]])
    edges = np.stack([np.tile(corners, (2, 1)), np.vstack([np.zeros((4, 3)), np.roll(corners, 1, axis=0)])], axis=1)
    return np.asarray(edges @ pose[:3, :3].T + pose[:3, 3])
