"""From frames with no labels to calibrated keyframes."""

from dataclasses import replace

import numpy as np

from gaze_common.camera import Camera
from gaze_common.rotations import wrap_angle
from pan_tilt_pose.calibration.alignment.pyramid import reduce_frame
from pan_tilt_pose.calibration.findings import describe_unlabelled_survey
from pan_tilt_pose.calibration.graph.features import View
from pan_tilt_pose.calibration.transients import remove_transients
from pan_tilt_pose.calibration.unlabelled import calibrate_unlabelled
from pan_tilt_pose.calibration.view_selection import drop_blurred_keyframes, select_views
from pan_tilt_pose.dataset.sequence import FrameSequence
from pan_tilt_pose.methods.aligned.keyframe_map import KeyframeMap
from pan_tilt_pose.methods.aligned.search import locate_frame
from pan_tilt_pose.methods.edge_features import build_observation


def map_sequence(sequence: FrameSequence, supplied: Camera | None, frame_width: int) -> tuple[KeyframeMap, list[str]]:
    """Returns calibrated keyframes and a text summary. `supplied` is the reduced image's camera."""
    frames = sequence.read_frames("selecting keyframes")
    views = select_views(View(reduce_frame(frame.image).copy(), frame.name) for frame in frames)
    rig, keyframes = calibrate_unlabelled(views, supplied)
    used = {id(keyframe.image) for keyframe in keyframes}
    origin, origin_name = keyframes[0].orientation[0], next(view.name for view in views if id(view.image) in used)
    unused_names = [view.name for view in views if id(view.image) not in used]
    keyframes = remove_transients(drop_blurred_keyframes(keyframes, rig), rig)

    # Pan's zero is the first frame's or, if that one is blank or blurred, the first usable view's.
    first = next(sequence.frames())
    result = locate_frame(KeyframeMap(rig, keyframes), build_observation(reduce_frame(first.image)), np.zeros((1, 2)))
    if not result.rejection and result.orientation is not None:
        origin, origin_name = wrap_angle(result.orientation[0]), first.name
    keyframes = tuple(replace(keyframe, orientation=keyframe.orientation - (origin, 0, 0)) for keyframe in keyframes)

    findings = describe_unlabelled_survey(rig, keyframes, origin_name, unused_names, sequence, frame_width)
    return KeyframeMap(rig, keyframes), list(findings)
