"""The projection of landmarks, and camera resection from it."""

import math
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from gaze_common.least_squares import NormalEquations, compute_geman_mcclure_weights
from pan_tilt_pose.calibration.rig import Rig

INLIER_THRESHOLD = 2.0  # pixels of the reduced image
LOSS_SCALES = (20.0, 8.0, 3.0, 1.5, 1.0)  # pixels, by iteration
DAMPING = np.array([1.0, 1.0, 10.0, 10.0])  # keeps a step finite where the landmarks do not constrain the state


class Landmarks(NamedTuple):
    """Scene points in inverse-depth form."""

    directions: Array  # (N, 3) unit vectors in the map's frame
    inverse_depths: Array  # (N,) inverse metres
    origins: Array  # (N, 2) or (2,): the position of the keyframe that observed them


def project_landmarks(landmarks: Landmarks, state: Array, rig: Rig) -> tuple[Array, Array]:
    """Returns (N, 2) points on the plane z = 1, and their (N, 2, 5) Jacobians by the state and own inverse depth."""
    directions, inverse_depths, origins = landmarks
    baselines = state[2:] - origins
    rays = directions.astype(float)
    rays[:, :2] -= inverse_depths[:, None] * baselines
    x, y, z = rays.T
    cos, sin = math.cos(state[0]), math.sin(state[0])
    jacobians = np.zeros((len(rays), 5, 3))
    jacobians[:, 0, 0], jacobians[:, 0, 1] = y, -x
    jacobians[:, 1, 0], jacobians[:, 1, 1], jacobians[:, 1, 2] = cos * z, sin * z, -cos * x - sin * y
    jacobians[:, 2, 0] = jacobians[:, 3, 1] = -inverse_depths
    jacobians[:, 4, :2] = -baselines
    rotation = rig.compute_rotation(np.append(state[:2], rig.roll))
    rays, jacobians = rays @ rotation, (jacobians.reshape(-1, 3) @ rotation).reshape(-1, 5, 3).swapaxes(1, 2)
    depths = np.maximum(rays[:, 2:], 1e-3)  # a point behind the camera projects far outside the frame
    points = rays[:, :2] / depths
    return points, (jacobians[:, :2] - points[:, :, None] * jacobians[:, 2:]) / depths[:, :, None]


def resect_camera(landmarks: Landmarks, points: Array, initial_state: Array, rig: Rig) -> tuple[Array, Array, Array]:
    """Returns the state that projects landmarks to `points`, its covariance at 1 pixel of noise, and pixel errors."""
    state, focal_length = initial_state.copy(), rig.camera.fx
    state[:2] += np.median(np.arctan(points) - np.arctan(project_landmarks(landmarks, state, rig)[0]), axis=0)
    for scale in LOSS_SCALES:
        predicted, jacobians = project_landmarks(landmarks, state, rig)
        residuals = focal_length * (points - predicted)
        step, covariance = _solve_robust_step(focal_length * jacobians[..., :4], residuals, scale, DAMPING)
        state += step
    return state, covariance, np.linalg.norm(residuals, axis=1)


def estimate_zoom(landmarks: Landmarks, points: Array, state: Array, rig: Rig) -> tuple[float, float]:
    """Returns the frame's relative magnification, and its standard deviation at 1 pixel of noise.

    Zoom magnifies all depths equally, and a forward translation does not. Facing a flat wall, the two are degenerate.
    """
    predicted, jacobians = project_landmarks(landmarks, state, rig)
    jacobians[..., 4] = predicted
    residuals = rig.camera.fx * (points - predicted)
    step, covariance = _solve_robust_step(rig.camera.fx * jacobians, residuals, INLIER_THRESHOLD, np.ones(5))
    return float(step[4]), math.sqrt(covariance[4, 4])


def _solve_robust_step(jacobians: Array, residuals: Array, scale: float, damping: Array) -> tuple[Array, Array]:
    weights = compute_geman_mcclure_weights(residuals, scale)[:, None]
    return NormalEquations.from_residuals(jacobians, residuals, weights).add_prior(damping).solve()
