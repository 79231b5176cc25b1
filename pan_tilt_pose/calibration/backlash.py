"""Backlash of an axis: the camera stops short of its label, on the side that it came from."""

import math

import numpy as np

from gaze_common.arrays import Array
from gaze_common.rotations import wrap_angle
from pan_tilt_pose.calibration.robust import OUTLIER_THRESHOLD, estimate_sigma

MIN_MOVE = math.radians(0.2)
MIN_SAMPLE_COUNT = 4  # of each direction; fewer give no usable standard deviation
NEGLIGIBLE_ANGLE = math.radians(0.03)  # of a label's error, or of backlash


def estimate_backlash_offsets(labels: Array, errors: Array) -> Array:
    """Returns each label's offset on one axis: plus or minus half the backlash, or zero if none is significant.

    Views are in capture order. `errors` is each label minus the angle measured from the images, or NaN.
    """
    label_steps = wrap_angle(np.diff(labels, prepend=labels[0]))
    measured_steps = label_steps - np.nan_to_num(np.diff(errors, prepend=errors[0]))
    # Labels and images must agree on a move, or label noise would be mistaken for backlash.
    has_moved = np.minimum(np.abs(label_steps), measured_steps * np.sign(label_steps)) > MIN_MOVE
    signs = np.sign(label_steps * has_moved)[np.maximum.accumulate(has_moved * np.arange(len(labels)))]
    rising, falling = (errors[(signs == sign) & np.isfinite(errors)] for sign in (1, -1))
    if min(len(rising), len(falling)) < MIN_SAMPLE_COUNT:
        return np.zeros(len(labels))
    high, low = np.median(rising), np.median(falling)
    sigma = estimate_sigma(np.r_[rising - high, falling - low]) * math.sqrt(1 / len(rising) + 1 / len(falling))
    if high - low < max(NEGLIGIBLE_ANGLE, 1.25 * OUTLIER_THRESHOLD * sigma):
        return np.zeros(len(labels))
    # Before the axis's first move, only the images give the side that it rested on.
    signs[signs == 0] = np.where(errors[signs == 0] < (high + low) / 2, -1, 1)
    return np.asarray(signs * (high - low) / 2)
