"""Surveys by a camera on any mount, and locating in their keyframes without a network."""

import cv2
import numpy as np
from support.views import SMALL_CAMERA, get_room

from active_gaze.simulator.noise import PixelNoise
from active_gaze.simulator.stage import HEAD_POSITION
from gaze_common.rotations import OPTICAL_TO_BODY, compute_head_rotation, make_pose_matrix
from pan_tilt_pose.calibration.alignment.pyramid import reduce_frame
from pan_tilt_pose.dataset import Dataset
from pan_tilt_pose.dataset.sequence import FrameSequence, NamedFrame
from pan_tilt_pose.methods.aligned.search import locate_frame
from pan_tilt_pose.methods.edge_features import build_observation


def build_sequence(frames, camera=None):
    return FrameSequence(lambda: (NamedFrame(f"frame {n}", frame) for n, frame in enumerate(frames)), None, camera)


def write_video(path, frames):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 10, frames[0].shape[::-1], isColor=False)
    for frame in frames:
        writer.write(frame)
    writer.release()
    return path


def build_dataset(frames, labels_deg, camera=None):
    return Dataset(tuple(f"{n}.png" for n in range(len(frames))), np.radians(labels_deg), lambda: iter(frames), camera)


def render_mounted_view(angles_deg, camera=SMALL_CAMERA, roll_deg=0.0, offset=(0.0, 0.0, 0.0)):
    rotation = compute_head_rotation(*np.radians([*angles_deg, roll_deg]))
    pose = make_pose_matrix(rotation @ OPTICAL_TO_BODY, HEAD_POSITION + rotation @ offset)
    return PixelNoise().add_noise(cv2.cvtColor(get_room().colour(camera, pose), cv2.COLOR_BGR2GRAY))


def locate_deg(keyframe_map, frame):
    result = locate_frame(keyframe_map, build_observation(reduce_frame(frame)), np.empty((0, 2)))
    assert result.rejection is None
    return np.degrees(keyframe_map.to_labels(result.orientation))


def find_line(findings, prefix):
    return next((line for line in findings if line.startswith(prefix)), "")
