"""Estimates with known errors, for tests of the gate. Arguments are in degrees."""

import numpy as np

from pan_tilt_pose.coding import Axis, Belief
from pan_tilt_pose.pose import Estimate

AXES = (
    Axis.from_interval("pan", *np.radians([-60, 60, 2, 2.5])),
    Axis.from_interval("tilt", *np.radians([-30, 30, 2, 2.5])),
)
COVERED = Estimate(False, "featureless view", 0.0, 0.0, np.eye(2))


def make_aligned_estimate(pose, **fields):
    """As the default method gives them."""
    return Estimate(True, "", *np.radians(pose), np.radians(0.003) ** 2 * np.eye(2), refined=True, **fields)


def make_coarse_estimate(pose):
    """As the paper method gives them."""
    pose = np.radians(pose)
    belief = Belief(AXES, tuple(axis.encode_values(value) for axis, value in zip(AXES, pose, strict=True)))
    return Estimate(True, "", *pose, np.radians(1.5) ** 2 * np.eye(2), belief)


def make_bimodal_estimate(pan, heavier_pan, tilt):
    """A view that the network finds at two poses."""
    pans = 0.3 * AXES[0].encode_values(np.radians(pan)) + 0.7 * AXES[0].encode_values(np.radians(heavier_pan))
    belief = Belief(AXES, (pans, AXES[1].encode_values(np.radians(tilt))))
    means, variances = belief.compute_moments()
    return Estimate(False, "not one Gaussian", *means, np.diag(variances), belief, ambiguous=True)


def compute_error_deg(fused, truth):
    return np.linalg.norm((np.degrees([fused.pan, fused.tilt]) - truth + 180) % 360 - 180)


def compute_sigma_deg(fused):
    return np.degrees(np.sqrt(np.trace(fused.covariance)))
