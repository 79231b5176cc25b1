"""Which appearance layer a located frame belongs in, when a survey or a learner adds it to the map."""

from gaze_common.arrays import Array
from pan_tilt_pose.calibration.alignment.pyramid import Pyramid
from pan_tilt_pose.calibration.alignment.scoring import score_alignment
from pan_tilt_pose.calibration.keyframe import Keyframe
from pan_tilt_pose.calibration.rig import Rig
from pan_tilt_pose.methods.aligned.hypotheses import align_to_keyframe
from pan_tilt_pose.methods.aligned.keyframe_map import KeyframeMap

MAX_LAYER_COUNT = 4
MIN_INLIER_FRACTION = 0.8  # with less, two views differ in appearance


def select_layer(keyframe_map: KeyframeMap, frame: Pyramid, orientation: Array, spacing: float) -> int | None:
    """Returns the first layer with no keyframe within `spacing` view angles, or MAX_LAYER_COUNT if all have one.

    Returns None if one of the keyframes within `spacing` already shows what the frame does.
    """
    nearest = [layer.find_nearest(orientation) for layer in keyframe_map.layers]
    occupants = [keyframe for keyframe, distance in nearest if distance < spacing]
    if any(is_consistent(frame, orientation, keyframe, keyframe_map.rig) for keyframe in occupants):
        return None
    return min(set(range(MAX_LAYER_COUNT)) - {keyframe.layer for keyframe in occupants}, default=MAX_LAYER_COUNT)


def is_consistent(frame: Pyramid, orientation: Array, keyframe: Keyframe, rig: Rig) -> bool:
    alignment = align_to_keyframe(frame, keyframe, rig, orientation)
    return alignment is not None and score_alignment(alignment, frame).inlier_fraction >= MIN_INLIER_FRACTION
