"""Whaite and Ferrie's improvement map, and the peak and ascent strategies on it."""

import math
from dataclasses import dataclass

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.planning.patches import SurfacePatches
from superellipsoid_gaze.planning.sensor import Sensor, build_facing_poses, compute_distances

MAP_STEP = math.radians(10)
BATCH_POSES = 128  # bounds the memory of the (poses, patches) arrays
ASCENT_STEP = math.radians(45)  # maximum rotation of the line of sight per step


def compute_improvement(patches: SurfacePatches, poses: Array, sensor: Sensor) -> Array:
    """Returns (M,): the sum of U over the pixels that would see the surface from each pose, in metre steradians."""
    if len(poses) > BATCH_POSES:
        batches = np.array_split(poses, math.ceil(len(poses) / BATCH_POSES))
        return np.concatenate([compute_improvement(patches, batch, sensor) for batch in batches])
    positions = poses[:, :3, 3] - patches.bounding_sphere[0]
    points = patches.points - patches.bounding_sphere[0]
    values = positions @ patches.normals.T - np.einsum("ij,ij->i", points, patches.normals)
    solid_angles = patches.areas * values.clip(0) / compute_distances(positions, points).clip(1e-9) ** 3
    return np.asarray((patches.compute_visibility(poses, sensor) * solid_angles) @ patches.uncertainty)


def select_steepest_ascent(values: Array, steps: Array, current_value: float) -> int:
    """Returns the index of the view one step away with the steepest gradient; `steps` are distances in radians.

    A step is at least half ASCENT_STEP, if there is such a view: a shorter one would see nothing new, and end the run.
    """
    step_errors = np.abs(steps - 0.75 * ASCENT_STEP)
    near = step_errors <= max(0.25 * ASCENT_STEP, step_errors.min())
    return int(np.argmax(np.where(near, (values - current_value) / steps.clip(1e-9), -np.inf)))


@dataclass(frozen=True, eq=False)
class ImprovementMap:
    """The improvement from each direction around the scene, less its minimum. North is +z; longitude 0 is +x."""

    values: Array  # (latitudes, longitudes), north first
    sees_surface: Array  # the same shape; false below the support, where `values` is 0
    centre: Array
    radius: float  # the distance of the views from `centre`

    latitudes = np.linspace(math.pi / 2, -math.pi / 2, round(math.pi / MAP_STEP) + 1)
    longitudes = np.linspace(-math.pi, math.pi, round(math.tau / MAP_STEP), endpoint=False)

    @classmethod
    def from_patches(cls, patches: SurfacePatches, sensor: Sensor) -> "ImprovementMap":
        centre, radius = patches.bounding_sphere[0], sensor.compute_standoff(patches.bounding_sphere[1])
        poses = build_facing_poses(centre + radius * cls.compute_directions().reshape(-1, 3), centre)
        values = compute_improvement(patches, poses, sensor)
        values = values.reshape(len(cls.latitudes), -1)
        return cls((values - values.min(where=values > 0, initial=np.inf)).clip(0), values > 0, centre, radius)

    @classmethod
    def compute_directions(cls) -> Array:
        """Returns (latitudes, longitudes, 3) unit vectors from the centre to each view."""
        longitude, latitude = np.meshgrid(cls.longitudes, cls.latitudes)
        ring = np.cos(latitude)
        return np.stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], axis=-1)
