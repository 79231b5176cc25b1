"""Whether a frame should become a keyframe, and in which appearance layer."""

from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.calibration.alignment import Alignment
from pan_tilt_pose.calibration.alignment.deformation import estimate_orientation, fit_deformation
from pan_tilt_pose.calibration.alignment.pyramid import Pyramid
from pan_tilt_pose.calibration.keyframe import Keyframe, compute_angular_distance
from pan_tilt_pose.methods.aligned.hypotheses import HypothesisSet
from pan_tilt_pose.methods.aligned.keyframe_map import KeyframeMap
from pan_tilt_pose.methods.aligned.layers import MAX_LAYER_COUNT, is_consistent, select_layer

KEYFRAME_SPACING = 0.2  # view angles; a frame this far from every keyframe of its appearance extends the map
MAX_SEED_ERROR = 0.02  # view angles, between the gate's pose and the descriptor's
MAX_ZOOM_CHANGE = 0.005  # relative; a keyframe must have the rig's focal length
MIN_SHARPNESS_RATIO = 0.8  # fine contrast over coarse, relative to a keyframe's
MIN_SNR_RATIO = 0.5  # contrast over noise, relative to a keyframe's
MAX_KEYFRAME_COUNT = 800


class KeyframeCandidate(NamedTuple):
    image: Array  # reduced
    orientation: Array  # approximate


def update_keyframes(
    keyframe_map: KeyframeMap, candidate: KeyframeCandidate, previous: KeyframeCandidate
) -> KeyframeMap | None:
    """Returns the map with `candidate`, or None to leave it unchanged. Only the last layer ever loses a keyframe.

    What differs from `previous`, a frame of a moment before, is moving and must not be learnt.
    """
    rig, frame = keyframe_map.rig, Pyramid.from_image(candidate.image)
    layer = select_layer(keyframe_map, frame, candidate.orientation, KEYFRAME_SPACING)
    if layer is None or (layer < MAX_LAYER_COUNT and len(keyframe_map.keyframes) >= MAX_KEYFRAME_COUNT):
        return None
    if not is_consistent(frame, candidate.orientation, Keyframe.from_image(*previous, np.zeros((2, 2))), rig):
        return None
    if (measurement := _measure_orientation(keyframe_map, frame, candidate.orientation, layer)) is None:
        return None
    replaced = keyframe_map.layers[-1].find_nearest(candidate.orientation)[0] if layer == MAX_LAYER_COUNT else None
    added = Keyframe.from_image(candidate.image.copy(), *measurement, min(layer, MAX_LAYER_COUNT - 1))
    return keyframe_map.add_keyframe(added, replaced)


def _measure_orientation(
    keyframe_map: KeyframeMap, frame: Pyramid, seed: Array, layer: int
) -> tuple[Array, Array] | None:
    """Returns a frame's orientation and covariance from the images alone, or None if it would make a poor keyframe."""
    rig, hypotheses = keyframe_map.rig, HypothesisSet(keyframe_map, frame)
    hypotheses.add_seeds(seed[None])
    measurement = None
    if (best := hypotheses.best) and best.score.is_verified:
        is_zoomed = abs(fit_deformation(best.alignment, rig).magnification - 1) > MAX_ZOOM_CHANGE
        if is_zoomed or not _has_keyframe_quality(frame, best.alignment):
            return None
        orientation, covariance = estimate_orientation(best.alignment, rig)
        measurement = orientation, covariance + best.keyframe.covariance
    if (
        (layer or measurement is None)
        and (match := keyframe_map.appearance_index.match_frame(frame.image))
        and match.is_rigid
    ):
        # The first layer has this view elsewhere at the seam of a grown revolution; it must not be stored twice.
        if compute_angular_distance(match.orientation, seed, rig) > MAX_SEED_ERROR:
            return None
        measurement = measurement or (match.orientation, match.covariance)
    return measurement


def _has_keyframe_quality(frame: Pyramid, alignment: Alignment) -> bool:
    """Whether the frame's inlier patches are nearly as sharp, and as far above the noise, as the keyframe's."""
    template, (correlations, contrasts) = alignment.template, alignment.patch_matches.T[:2]
    gains = []
    for level in (0, 2):
        inliers = np.arange(*template.level_starts[level : level + 2])
        inliers = inliers[correlations[inliers] > 0.6]
        if not len(inliers):
            return False
        gains.append(np.median(contrasts[inliers] * correlations[inliers] / template.contrasts[inliers]))
    fine, coarse = gains
    return bool(
        fine > MIN_SHARPNESS_RATIO * coarse and coarse * template.noise_sigma > MIN_SNR_RATIO * frame.noise_sigma
    )
