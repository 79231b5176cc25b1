"""Where things stand in the simulated world, and its two sensors. Metres and radians, in the world frame."""

import math

import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.rotations import OPTICAL_TO_BODY, compute_head_rotation, look_at, make_pose_matrix

HEAD_POSITION = np.array([0.0, 0.0, 1.3])  # where the axes cross; the lens is there too
TABLE_TOP = np.array([1.3, 0.0, 0.7])  # its middle
TABLE_SIDE = 0.9
ARM_REACH = 1.15  # from TABLE_TOP

COLOUR_CAMERA = Camera.from_fov(640, 480, math.radians(60))
RANGE_CAMERA = Camera.from_fov(320, 240, math.radians(60))
RANGE_LIMITS = (0.2, 1.5)
FIRST_RANGE_POSE = look_at(TABLE_TOP + np.array([-0.62, -0.15, 0.5]), TABLE_TOP + np.array([0, 0, 0.17]))


def head_pose(pan: float, tilt: float, position: Array = HEAD_POSITION) -> Array:
    """The 4x4 pose of the camera's optical frame."""
    return make_pose_matrix(compute_head_rotation(pan, tilt) @ OPTICAL_TO_BODY, position)


def within_reach(position: Array) -> bool:
    """Whether the arm can hold the range sensor there: above the table's level, and not far from it."""
    offset = position - TABLE_TOP
    return bool(offset[2] > 0.03 and np.linalg.norm(offset) < ARM_REACH)
