"""The parameter vector of bundle adjustment, and the priors that labels and typical hardware give on it."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gaze_common.arrays import Array
from gaze_common.camera import equidistant, pinhole
from gaze_common.camera.lens import LensModel
from pan_tilt_pose.calibration.rig import Rig
from pan_tilt_pose.calibration.robust import MIN_SIGMA

# The parameter vector: the lens offset, these, the other intrinsics, then each view's orientation and inverse depth.
FORWARD_OFFSET, YAW, ROLL, PAN_GAIN, TILT_GAIN, TILT_ZERO, FX, FY = range(2, 10)
VIEW_PARAMETER_COUNT = 4

INVERSE_DEPTH_SIGMA = 0.4  # from view to view, and from cell to cell
# In scene distances. A forward offset is almost a change of focal length; under a wide prior they drift together.
LENS_OFFSET_SIGMA, FORWARD_OFFSET_SIGMA = 0.03, 0.006
INITIAL_LABEL_SIGMA = 0.1  # radians; wide, since a narrow prior would hold the views where their matches are outliers
UNLABELLED_SIGMA = 1.0  # radians, about an angle's initial value
UNLABELLED_ROLL_SIGMA = 0.05  # radians, of the mount from upright or sideways
MIN_GAIN_RANGE = 0.3  # view angles; over a smaller range of labels, their gain is not estimated
# The prior's standard deviation of each distortion coefficient, and its factor when a calibration was supplied.
# Under rotation, tangential distortion is almost a shift of the principal point, so a wide prior would lose that point.
DISTORTION_PRIORS: dict[LensModel, tuple[tuple[float, ...], tuple[float, ...]]] = {
    pinhole: ((0.3, 0.1, 1e-4, 1e-4, 0.02), (0.05, 0.1, 5.0, 5.0, 0.5)),
    equidistant: ((0.1, 0.02, 5e-3, 1e-3), (0.1, 0.1, 0.1, 0.1)),
}


class LensPrior(Enum):
    UNKNOWN = auto()
    SUPPLIED = auto()  # narrow
    FIXED = auto()


class Priors(NamedTuple):
    rig: Rig  # the mean
    labels: Array  # (K, 2)
    lens: LensPrior = LensPrior.UNKNOWN
    has_labels: bool = True  # if not, `labels` are initial values, and only the first view's pan is held


class LinearPriors(NamedTuple):
    """`matrix @ parameters = means`. Rows: the views' pans, tilts, rolls and inverse depths; the rig; the gauge."""

    matrix: sparse.csr_array
    means: Array
    sigmas: Array


def pack_rig(rig: Rig) -> Array:
    return np.array([*rig.lens_offset, rig.yaw, rig.roll, *rig.label_gains, rig.tilt_zero, *rig.camera.intrinsics])


def build_linear_priors(priors: Priors) -> LinearPriors:
    labels, camera, rig_means = priors.labels, priors.rig.camera, pack_rig(priors.rig)
    count, rig_size = len(labels), len(rig_means)
    if priors.lens is LensPrior.UNKNOWN:  # images hardly tell a forward offset from a longer lens; centre both on none
        rig_means[FX : FY + 1] *= 1 + rig_means[FORWARD_OFFSET]
        rig_means[:YAW] = 0
    view_size = VIEW_PARAMETER_COUNT * count
    rows, view_columns = np.arange(count), rig_size + VIEW_PARAMETER_COUNT * np.arange(count)
    matrix = sparse.lil_array((view_size + rig_size + 1, rig_size + view_size))
    for index in range(VIEW_PARAMETER_COUNT):
        matrix[index * count + rows, view_columns + index] = 1
    matrix[rows, np.full(count, PAN_GAIN)] = -labels[:, 0]
    matrix[count + rows, np.full(count, TILT_GAIN)] = -labels[:, 1]
    matrix[count + rows, TILT_ZERO] = matrix[2 * count + rows, ROLL] = -1
    matrix[view_size + np.arange(rig_size), np.arange(rig_size)] = 1
    matrix[view_size + FY, FX], rig_means[FY] = -camera.fy / camera.fx, 0  # the prior on fy is on its ratio to fx
    matrix[-1, view_columns + 3] = 1 / count  # inverse depth averages 1, which sets the lens offset's unit

    view_sigmas = np.repeat([INITIAL_LABEL_SIGMA] * 3 + [INVERSE_DEPTH_SIGMA], count)
    if not priors.has_labels:
        view_sigmas[0], view_sigmas[1 : 2 * count] = MIN_SIGMA, UNLABELLED_SIGMA
    sigmas = np.r_[view_sigmas, _compute_mount_sigmas(priors), _compute_lens_sigmas(priors), 1e-3]
    return LinearPriors(matrix.tocsr(), np.r_[np.zeros(3 * count), np.ones(count), rig_means, 1.0], sigmas)


def _compute_mount_sigmas(priors: Priors) -> Array:
    sigmas = np.full(FX, LENS_OFFSET_SIGMA)
    sigmas[FORWARD_OFFSET] = FORWARD_OFFSET_SIGMA
    if priors.has_labels:
        is_observable = np.ptp(priors.labels, axis=0) > MIN_GAIN_RANGE * priors.rig.view_angle
        gain_sigmas = np.where(is_observable, 0.3 if priors.lens is LensPrior.UNKNOWN else 0.02, MIN_SIGMA)
        sigmas[YAW:] = 0.02, 1.0, *gain_sigmas, 0.5
    else:
        sigmas[YAW:] = 0.02, UNLABELLED_ROLL_SIGMA, MIN_SIGMA, MIN_SIGMA, MIN_SIGMA
    return sigmas


def _compute_lens_sigmas(priors: Priors) -> Array:
    camera = priors.rig.camera
    distortion_sigmas, distortion_factors = map(np.array, DISTORTION_PRIORS[camera.lens])
    distortion_sigmas[:2] *= np.clip((camera.fx / camera.width / 0.85) ** 2, 1, 20)  # a long lens's have less effect
    sigmas = np.r_[0.2 * camera.fx, 0.005 * camera.fx, 0.02 * camera.width, 0.02 * camera.width, distortion_sigmas]
    if priors.lens is LensPrior.SUPPLIED:
        sigmas *= np.r_[0.03, 0.2, 0.2, 0.2, distortion_factors]
    return np.asarray(sigmas * (1e-8 if priors.lens is LensPrior.FIXED else 1))
