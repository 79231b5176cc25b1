"""The text summary of a calibrated survey."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from pan_tilt_pose.calibration.backlash import NEGLIGIBLE_ANGLE
from pan_tilt_pose.calibration.coverage import find_coverage_gaps, find_pan_range
from pan_tilt_pose.calibration.keyframe import Keyframe
from pan_tilt_pose.calibration.lens_checks import MAX_LENS_DISCREPANCY, compute_lens_discrepancy
from pan_tilt_pose.calibration.rig import MIN_SIGN_RANGE, Rig
from pan_tilt_pose.calibration.robust import OUTLIER_THRESHOLD, estimate_sigma
from pan_tilt_pose.calibration.zoom_curve import ZoomCurve
from pan_tilt_pose.dataset import Dataset
from pan_tilt_pose.dataset.sequence import FrameSequence

MAX_LISTED_COUNT = 8  # views or directions named in one sentence
AXIS_DIRECTIONS = {"pan": ("left", "right"), "tilt": ("up", "down")}


def describe_survey(
    rig: Rig, orientations: Array, dataset: Dataset, label_errors: Array, backlash: Array, frame_width: int
) -> Iterator[str]:
    """`orientations` are the keyframes'. `label_errors` is each label minus the measured angle; NaN if unlocated."""
    count = len(dataset.names)
    extent = _format_range(dataset.angles)
    yield f"Survey: {count} view{'s' * (count > 1)}, {len(orientations)} kept as keyframes; {extent}."
    yield from _describe_rig(rig, frame_width)
    yield from _describe_conventions(rig, dataset.angles)
    yield from _describe_labels(dataset.names, label_errors)
    for axis, angle in zip(AXIS_DIRECTIONS, backlash, strict=True):
        if angle:
            yield f"Backlash: {math.degrees(angle):.2f} degrees in {axis}; the map's zero is its middle."
    yield from _describe_gaps(rig, orientations)


def describe_unlabelled_survey(
    rig: Rig,
    keyframes: Sequence[Keyframe],
    origin_name: str,
    unused_names: Sequence[str],
    sequence: FrameSequence,
    frame_width: int,
) -> Iterator[str]:
    """`origin_name` is the frame whose pan is zero."""
    orientations = np.array([keyframe.orientation for keyframe in keyframes])
    closure = ", a closed revolution" * (find_pan_range(orientations[:, 0], rig.view_angle)[1] == math.tau)
    yield f"Survey: {len(keyframes)} keyframes; {_format_range(orientations[:, :2])}{closure}."
    yield from _describe_rig(rig, frame_width)
    sigmas = np.degrees(np.sqrt(np.max([keyframe.covariance.diagonal() for keyframe in keyframes], axis=0)))
    yield (
        f"No labels: pan is zero at {origin_name}, and tilt is zero perpendicular to the pan axis. The images give "
        f"them with a sigma of up to {sigmas[0]:.2f} and {sigmas[1]:.2f} degrees."
    )
    yield from _describe_signs(rig, (True, True))
    yield from _describe_unused(unused_names)
    if sequence.skipped_names:
        yield f"Skipped images: {len(sequence.skipped_names)} of another size: {_format_list(sequence.skipped_names)}."
    yield from _describe_gaps(rig, orientations)


def describe_supplied_lens(supplied: Camera | None, rig: Rig, frame_width: int) -> Iterator[str]:
    """Yields nothing if the rig uses the supplied calibration unchanged."""
    if supplied and supplied != rig.camera:
        discrepancy = compute_lens_discrepancy(supplied, rig)
        if discrepancy > MAX_LENS_DISCREPANCY:
            yield f"Calibration not used: the images contradict it by {discrepancy * frame_width:.0f} pixels."
        else:
            yield f"Calibration refined: the images differ from it by {discrepancy * frame_width:.1f} pixels."


def describe_zoom(curve: ZoomCurve, unmeasured_settings: Sequence[float]) -> Iterator[str]:
    (first, last), (low, high) = curve.settings[[0, -1]], curve.magnifications[[0, -1]]
    yield (
        f"Zoom: from {first:g} to {last:g}, it magnifies by {low:.2f} to {high:.2f}; "
        f"the keyframes are at {round(curve.to_setting(1.0), 6):zg}."
    )
    if unmeasured_settings:
        settings = _format_list([f"{setting:g}" for setting in sorted(unmeasured_settings)])
        yield f"Unused zoom settings: their views match none at a known magnification: {settings}."


def _format_range(angles: Array) -> str:
    low, high = np.degrees([angles.min(axis=0), angles.max(axis=0)])
    return f"pan {low[0]:z.0f} to {high[0]:z.0f} and tilt {low[1]:z.0f} to {high[1]:z.0f} degrees"


def _describe_gaps(rig: Rig, orientations: Array) -> Iterator[str]:
    if gaps := [f"({pan:z.0f}, {tilt:z.0f})" for pan, tilt in np.degrees(find_coverage_gaps(rig, orientations))]:
        yield f"Thin coverage: add views near pan and tilt {_format_list(gaps)}."


def _describe_rig(rig: Rig, frame_width: int) -> Iterator[str]:
    camera, (horizontal, vertical) = rig.camera, np.degrees(rig.camera.fov)
    k1, k2 = camera.coefficients[:2]
    yield (
        f"Lens: focal length {camera.fx * frame_width / camera.width:.1f} pixels ({horizontal:.1f} by {vertical:.1f} "
        f"degrees), {camera.model} distortion k1 {k1:z.3f} and k2 {k2:z.3f}."
    )
    right, below, ahead = 100 * np.array(rig.lens_offset)
    yield (
        f"Mount: rolled {math.degrees(rig.roll):z.2f} degrees, and looking {math.degrees(rig.tilt_zero):z.1f} degrees "
        f"up at a tilt of zero. The lens is {ahead:z.1f} ahead of the axes, {-right:z.1f} left and {-below:z.1f} "
        "above, in cm per metre to the scene."
    )


def _describe_conventions(rig: Rig, labels: Array) -> Iterator[str]:
    yield from _describe_signs(rig, np.ptp(labels, axis=0) > MIN_SIGN_RANGE * rig.view_angle)
    for axis, gain in zip(AXIS_DIRECTIONS, rig.label_gains, strict=True):
        if abs(abs(gain) - 1) > 0.005:
            yield f"Scale of {axis}: the head rotates {abs(gain):.3f} degrees per labelled one; answers are in labels."


def _describe_signs(rig: Rig, has_moved: Iterable[bool]) -> Iterator[str]:
    """Rolling the camera by half a revolution and reversing both axes changes no image, so signs are conditional."""
    side = "right" if rig.roll > 0 else "left"
    mounting = (
        f"lies on its {side} side, which images cannot tell from the other"
        if abs(rig.roll) > math.pi / 4
        else "is not upside down"
    )
    for (axis, directions), gain, is_known in zip(AXIS_DIRECTIONS.items(), rig.label_gains, has_moved, strict=True):
        if is_known:
            yield f"Sign of {axis}: positive is {directions[gain < 0]}, if the camera {mounting}."
        else:
            yield f"Sign of {axis}: the survey never moved it, so positive is taken to be {directions[gain < 0]}."


def _describe_unused(names: Sequence[str]) -> Iterator[str]:
    if names:
        yield (
            f"Unused views: {len(names)} match no others, being blank, blurred or of another scene: "
            f"{_format_list(names)}."
        )


def _describe_labels(names: Sequence[str], errors: Array) -> Iterator[str]:
    unused = list(itertools.compress(names, np.isnan(errors[:, 0])))
    yield from _describe_unused(unused)
    if len(names) - len(unused) < 4:
        return
    sigmas = np.array([estimate_sigma(column) for column in errors.T])
    yield "Labels: they scatter by {:.3f} degrees in pan and {:.3f} in tilt about the images.".format(
        *np.degrees(sigmas)
    )
    magnitudes = np.degrees(np.linalg.norm(errors, axis=1))
    is_outlier = (np.abs(errors) > np.maximum(OUTLIER_THRESHOLD * sigmas, 2 * NEGLIGIBLE_ANGLE)).any(axis=1)
    if outliers := [f"{names[n]} ({magnitudes[n]:.1f} degrees)" for n in np.argsort(-magnitudes) if is_outlier[n]]:
        yield f"Outlier labels: {len(outliers)} overruled by the images: {_format_list(outliers)}."


def _format_list(items: Sequence[str]) -> str:
    omitted_count = len(items) - MAX_LISTED_COUNT
    return ", ".join(items[:MAX_LISTED_COUNT]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
