"""From labelled views to a rig and its keyframes, or to an error that names why there is none."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from pan_tilt_pose.calibration.bootstrap import estimate_initial_rig
from pan_tilt_pose.calibration.bundle_adjustment import replace_gain_signs
from pan_tilt_pose.calibration.coverage import sample_farthest_points
from pan_tilt_pose.calibration.graph.features import View
from pan_tilt_pose.calibration.keyframe import Keyframe
from pan_tilt_pose.calibration.lens_checks import (
    MAX_LENS_DISCREPANCY,
    compute_lens_discrepancy,
    compute_pincushion,
    is_scale_observable,
)
from pan_tilt_pose.calibration.priors import LensPrior, Priors
from pan_tilt_pose.calibration.refinement import refine_calibration
from pan_tilt_pose.calibration.rig import Rig, compute_directions

MAX_KEYFRAME_COUNT = 600
KEYFRAME_SPACING = 0.2  # view angles
MAX_LOG_GAIN = 0.2
MAX_SCALE_SIGMA = 0.012
MAX_PINCUSHION = 0.08  # no real lens has more, but labels that are too small can imitate one that does
MIN_TILT_OFFSET = math.radians(30)  # a median tilt label nearer to zero cannot be the cause of a failure
MAX_TILT = math.radians(91)  # vertical, with a tolerance


def calibrate_survey(
    images: Sequence[Array], labels: Array, supplied: Camera | None
) -> tuple[Rig, tuple[Keyframe, ...]]:
    """`images` are reduced, and `supplied` is their camera: the lens's prior, unless the images contradict it.

    A tilt label of zero is assumed to be about level. If that fails, the median label is, as on a 0-180 degree servo.
    """
    views = [View(image) for image in images]
    offset = float(np.median(labels[:, 1]))
    try:
        return _calibrate_views(views, labels, supplied)
    except GazeError:
        if abs(offset) < MIN_TILT_OFFSET:
            raise
    rig, keyframes = _calibrate_views(views, labels - (0.0, offset), supplied)
    return replace(rig, tilt_zero=rig.tilt_zero - rig.label_gains[1] * offset), keyframes


def _calibrate_views(views: Sequence[View], labels: Array, supplied: Camera | None) -> tuple[Rig, tuple[Keyframe, ...]]:
    initial_rig = estimate_initial_rig(views, labels, supplied)
    _check_gains(initial_rig)
    if supplied is None or compute_lens_discrepancy(supplied, initial_rig) > MAX_LENS_DISCREPANCY / 2:
        rig, keyframes = _calibrate_keyframes(views, labels, initial_rig, LensPrior.UNKNOWN)
        if supplied is None or compute_lens_discrepancy(supplied, rig) > MAX_LENS_DISCREPANCY:
            return rig, keyframes
    return _calibrate_keyframes(views, labels, replace(initial_rig, camera=supplied), LensPrior.SUPPLIED)


def _calibrate_keyframes(
    views: Sequence[View], labels: Array, rig: Rig, lens_prior: LensPrior
) -> tuple[Rig, tuple[Keyframe, ...]]:
    orientations = rig.to_orientations(labels)
    _check_tilts(orientations[:, 1])
    spacing = KEYFRAME_SPACING * rig.view_angle
    indices = sample_farthest_points(compute_directions(orientations), spacing, MAX_KEYFRAME_COUNT)
    if len(indices) == 1:
        return rig, (Keyframe.from_image(views[indices[0]].image, orientations[indices[0]], np.zeros((2, 2))),)
    priors = Priors(replace_gain_signs(rig, np.array(rig.label_gains)), labels[indices], lens_prior)
    rig, keyframes = refine_calibration([views[index] for index in indices], rig, orientations[indices], priors)
    if not keyframes:
        raise GazeError(
            f"none of {len(indices)} views aligns with a neighbour; "
            "check the labels, and that scene and zoom were static"
        )
    _check_gains(rig)
    _check_tilts(np.array([keyframe.orientation[1] for keyframe in keyframes]))
    if is_scale_observable(keyframes, rig):
        _check_lens("scale error between views", rig.scale_sigma, MAX_SCALE_SIGMA)
    if lens_prior is LensPrior.UNKNOWN:
        _check_lens("pincushion distortion", compute_pincushion(rig.camera), MAX_PINCUSHION)
    return rig, keyframes


def _check_lens(quantity: str, value: float, limit: float) -> None:
    if value > limit:
        raise GazeError(
            f"lens calibration failed: {quantity} of {value:.1%} exceeds {limit:.1%}; "
            "check the labels' unit, and that zoom and base were static"
        )


def _check_tilts(tilts: Array) -> None:
    """A survey may cross the zenith or the nadir, but a panorama needs a view on this side of it."""
    if np.abs(tilts).min() > MAX_TILT:
        raise GazeError(
            f"the true tilts of {math.degrees(tilts.min()):.0f} to {math.degrees(tilts.max()):.0f} degrees lie beyond "
            "90 degrees from level; check the tilt labels"
        )


def _check_gains(rig: Rig) -> None:
    for axis, gain in zip(("pan", "tilt"), map(abs, rig.label_gains), strict=True):
        if abs(math.log(gain)) > MAX_LOG_GAIN:
            raise GazeError(
                f"the images rotate {gain:.2f} times as far as the {axis} labels, outside "
                f"{math.exp(-MAX_LOG_GAIN):.2f} to {math.exp(MAX_LOG_GAIN):.2f}; check the labels' unit"
            )
