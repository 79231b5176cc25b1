"""Fusion of the network's estimates with a predicted pose."""

from dataclasses import replace

import numpy as np

from gaze_common.arrays import Array
from gaze_common.rotations import wrap_angle
from pan_tilt_pose.coding import Belief
from pan_tilt_pose.gate.consistency import Measurement
from pan_tilt_pose.pose import Estimate, subtract_poses

MIN_MODE_MASS = 0.05  # a smaller mode of the network's output is noise


def get_correlation_lengths(estimate: Estimate) -> Array | None:
    """How far each coordinate must move before the network's error is independent. None for an aligned frame."""
    if estimate.refined or estimate.belief is None:
        return None
    return np.array([axis.width for axis in estimate.belief.axes])


def select_mode(belief: Belief, predicted: Measurement) -> Measurement:
    """On each axis, the mode with the largest posterior mass, given the predicted distribution as prior."""
    means, variances = [], []
    priors = zip(predicted.mean, predicted.covariance.diagonal(), strict=True)
    for axis, probabilities, (mean, variance) in zip(belief.axes, belief.probabilities, priors, strict=True):
        masses, modes = np.array(axis.find_modes(probabilities, MIN_MODE_MASS)).T
        count = max(1, np.count_nonzero(masses >= MIN_MODE_MASS))
        offsets = wrap_angle(modes[:count] - mean) if axis.name == "pan" else modes[:count] - mean
        best = np.argmax(np.log(masses[:count]) - 0.5 * offsets**2 / (variance + axis.width**2))
        means.append(modes[best])
        variances.append(axis.width**2 / masses[best])
    return replace(predicted, mean=np.array(means), covariance=np.diag(variances))


def apply_kalman_update(predicted: Measurement, measured: Measurement, independence: float) -> Measurement:
    """`measured` counts as the fraction `independence` of an independent measurement.

    A head at rest repeats the same error, so its covariance shrinks no further than one frame's.
    """
    weighted = independence * predicted.covariance
    gain = np.linalg.solve(weighted + measured.covariance, weighted).T
    covariance = predicted.covariance - gain @ predicted.covariance
    if (covariance.diagonal() > measured.covariance.diagonal()).all():
        return measured
    mean = predicted.mean + gain @ subtract_poses(measured.mean, predicted.mean)
    return replace(measured, mean=mean, covariance=(covariance + covariance.T) / 2)
