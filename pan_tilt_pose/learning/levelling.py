"""Levels a map grown from one view. That view cannot show the camera's mount, but the keyframes added later do."""

import math
from dataclasses import replace

import cv2
import numpy as np

from gaze_common.arrays import Array
from gaze_common.least_squares import NormalEquations
from gaze_common.rotations import compute_head_angles, compute_head_rotation, wrap_angle
from pan_tilt_pose.calibration.rig import DEFORMATION_COUNT
from pan_tilt_pose.methods.aligned.keyframe_map import KeyframeMap

INCLINATION_SIGMA = math.radians(2)  # of the first view: its roll, and the error of its tilt
ROLL_SIGMA = math.radians(0.02)  # of a keyframe
SCALE_SIGMA = 0.01  # of angles: only the calibration gives the scale, and a lens ahead of the axes acts as a longer one


def level_map(keyframe_map: KeyframeMap) -> KeyframeMap:
    """Returns the map rotated upright. The anchor, the keyframe with the least covariance, keeps its labels.

    A camera on a pan-tilt head has the same roll in every view, so roll that varies with pan is the map's inclination.
    """
    rig, orientations = keyframe_map.rig, keyframe_map.orientations
    pans, tilts, rolls = orientations.T
    jacobian = np.column_stack([-np.cos(pans) / np.cos(tilts), -np.sin(pans) / np.cos(tilts), np.ones_like(pans)])
    equations = NormalEquations.from_residuals(jacobian, rolls, np.array(ROLL_SIGMA**-2))
    solution, covariance = equations.add_prior(np.array([1, 1, 0]) / INCLINATION_SIGMA**2).solve()
    *inclination, roll = solution.tolist()
    sigma = math.sqrt(covariance[:2, :2].trace()) + float(np.std(rolls - jacobian @ solution))

    rotation = cv2.Rodrigues(np.array([*inclination, 0.0]))[0]
    changes = wrap_angle(
        np.array([compute_head_angles(rotation @ compute_head_rotation(*each)) for each in orientations]) - orientations
    )
    anchor = int(np.argmin([keyframe.covariance.trace() for keyframe in keyframe_map.keyframes]))
    changes[:, 0] -= changes[anchor, 0]
    rig = replace(rig, roll=roll, tilt_zero=rig.tilt_zero + float(changes[anchor, 1]), roll_sigma=sigma)
    rig = replace(rig, deformation_sigmas=(SCALE_SIGMA / 2,) * DEFORMATION_COUNT)  # the lens offset is unknown
    keyframes = (
        replace(keyframe, orientation=each, covariance=_compute_covariance(each[:2] - orientations[anchor, :2], sigma))
        for keyframe, each in zip(keyframe_map.keyframes, orientations + changes, strict=True)
    )
    return KeyframeMap(rig, tuple(keyframes))


def _compute_covariance(offset: Array, inclination_sigma: float) -> Array:
    """Returns the covariance of a keyframe whose unwrapped pan and tilt are `offset` from the anchor's."""
    return np.diag((SCALE_SIGMA * offset) ** 2 + inclination_sigma**2 * min(float(offset @ offset), 1.0))
