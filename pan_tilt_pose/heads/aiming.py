"""Inverse kinematics: the pan and tilt that put a point on a line of sight. Joint positions in radians, and metres."""

import math
from collections.abc import Callable

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError

MAX_ITERATION_COUNT = 30
MAX_STEP = 0.7  # radians
TOLERANCE = 1e-5
DIFFERENCE_STEP = 1e-6


def solve_look_at(compute_pose: Callable[[Array], Array], axis: Array, point: Array) -> Array:
    """Returns the angles, each within half a turn of 0, at which `point` lies along the unit vector `axis`.

    `compute_pose(angles)` is the 4x4 pose of the frame of `axis`, in the frame of `point`.
    """

    def compute_residual(angles: Array) -> Array:
        pose = compute_pose(angles)
        offset = (point - pose[:3, 3]) @ pose[:3, :3]
        return np.asarray(offset / (math.hypot(*offset) or 1.0) - axis)

    # Pan starts on the target's side, so that the solution does not tilt over the top.
    starts = [np.array([pan, 0.0]) for pan in np.arange(-2, 2) * math.pi / 2]
    angles = min(starts, key=lambda start: math.hypot(*compute_residual(start)))
    for _ in range(MAX_ITERATION_COUNT):
        residual = compute_residual(angles)
        if math.hypot(*residual) < TOLERANCE:
            return np.array([math.remainder(angle, math.tau) for angle in angles])
        jacobian = np.transpose([compute_residual(angles + step) - residual for step in DIFFERENCE_STEP * np.eye(2)])
        angles = angles - np.clip(np.linalg.lstsq(jacobian / DIFFERENCE_STEP, residual, None)[0], -MAX_STEP, MAX_STEP)
    raise GazeError("no pan and tilt aim the camera at the point: it is too close to the head or to its pan axis")


def select_revolution(pan: float, current_pan: float, low: float, high: float) -> float:
    """Returns the equivalent of `pan` within the limits that is nearest to `current_pan`; `pan` if there is none."""
    candidates = (pan + math.tau * count for count in range(-3, 4))
    return min((value for value in candidates if low <= value <= high), key=lambda v: abs(v - current_pan), default=pan)
