"""Stamps, calibrations, poses and joint angles."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.messages.transports import strip_transport
from gaze_common.rotations import compute_head_angles, make_pose_matrix, rotation_from_quaternion

MODEL_ALIASES = {  # of older camera_calibration releases, Kalibr and the RealSense SDK
    **dict.fromkeys(("fisheye", "kannala brandt4"), "equidistant"),
    **dict.fromkeys(
        ("", "none", "radtan", "brown conrady", "modified brown conrady", "inverse brown conrady"), "plumb_bob"
    ),
}


def convert_stamp_to_seconds(stamp: Any) -> float:
    return float(stamp.sec + stamp.nanosec * 1e-9)


def normalise_model_name(name: str) -> str:
    """Returns the name that sensor_msgs gives to a distortion model."""
    name = name.strip().lower()
    return MODEL_ALIASES.get(name, name)


def decode_camera_info(info: Any, rectified: bool = False) -> Camera | None:
    """Returns the camera of a CameraInfo, after its cropping and binning, or None if uncalibrated."""
    fx, _, cx, _, fy, cy = map(float, [*info.p[:3], *info.p[4:7]] if rectified else info.k[:6])
    if fx == 0:
        return None
    roi, binning_x, binning_y = info.roi, info.binning_x or 1, info.binning_y or 1
    width = (roi.width or info.width) // binning_x * binning_x
    height = (roi.height or info.height) // binning_y * binning_y
    cropped = Camera(width, height, fx, fy, cx - roi.x_offset, cy - roi.y_offset)
    if not rectified:
        cropped = replace(
            cropped, distortion=tuple(map(float, info.d)), model=normalise_model_name(info.distortion_model)
        )
    return cropped if binning_x == binning_y == 1 else cropped.resized(width // binning_x, height // binning_y)


def decode_pose(pose: Any) -> Array:
    """Returns the 4x4 matrix of a Pose or a Transform."""
    p, q = (pose.position, pose.orientation) if hasattr(pose, "position") else (pose.translation, pose.rotation)
    position, quaternion = np.array([p.x, p.y, p.z]), np.array([q.x, q.y, q.z, q.w])
    if not (np.isfinite(position).all() and 0 < np.linalg.norm(quaternion) < np.inf):
        raise GazeError("a pose needs a finite position and a non-zero quaternion")
    return make_pose_matrix(rotation_from_quaternion(quaternion), position)


def decode_planar_pose(pose: Any) -> tuple[float, float, float]:
    """Returns the x, y and yaw of a Pose."""
    matrix = decode_pose(pose)
    return float(matrix[0, 3]), float(matrix[1, 3]), compute_head_angles(matrix[:3, :3])[0]


def get_joint_angles(joint_state: Any, names: Sequence[str]) -> Array | None:
    """Returns the positions of the named joints, or None unless the JointState holds a finite one for each."""
    if len(joint_state.name) != len(joint_state.position):
        return None
    positions = dict(zip(joint_state.name, joint_state.position, strict=True))
    angles = np.array([positions.get(name, np.nan) for name in names])
    return angles if np.isfinite(angles).all() else None


def is_rectified(image_topic: str) -> bool:
    """By ROS's convention, only the topic's name marks rectified images."""
    return "rect" in posixpath.basename(strip_transport(image_topic)).split("_")
