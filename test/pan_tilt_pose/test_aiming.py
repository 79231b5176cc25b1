import math
from xml.etree.ElementTree import fromstring

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.urdf import ROBOT_JOINTS, ROBOT_URDF, compute_link_pose

from gaze_common.errors import GazeError
from gaze_common.kinematics import FrameTree
from pan_tilt_pose.heads.aiming import select_revolution, solve_look_at

TREE = FrameTree.from_urdf(fromstring(ROBOT_URDF))
OPTICAL_AXIS = np.array([0.0, 0.0, 1.0])


def compute_camera_pose(angles):
    return TREE.compute_pose("base_link", "eye", dict(zip(ROBOT_JOINTS, [*angles, 0.2], strict=True)))


@given(st.floats(-3.1, 3.1), st.floats(-1.3, 1.3), st.floats(0.3, 1e6))
def test_look_at_inverts_the_urdfs_forward_kinematics(pan, tilt, distance):
    pose = compute_link_pose(ROBOT_URDF, "eye", dict(zip(ROBOT_JOINTS, [pan, tilt, 0.2], strict=True)))
    assert compute_camera_pose([pan, tilt]) == pytest.approx(pose)
    angles = solve_look_at(compute_camera_pose, OPTICAL_AXIS, pose[:3, 3] + distance * pose[:3, 2])
    assert angles == pytest.approx([pan, tilt], abs=1e-3)


def test_a_point_inside_the_head_and_an_unknown_joint_have_no_solution():
    with pytest.raises(GazeError, match="too close"):
        solve_look_at(compute_camera_pose, OPTICAL_AXIS, np.array([0.0, 0.0, 1.3]))
    assert TREE.compute_pose("base_link", "eye", {"yaw": 0.0}) is TREE.compute_pose("base_link", "map", {}) is None


def test_pan_takes_the_nearest_revolution_within_the_limits():
    assert select_revolution(-3.0, 3.0, -7, 7) == pytest.approx(math.tau - 3)
    assert select_revolution(-3.0, 3.0, -3.1, 3.1) == select_revolution(-3.0, 0.0, -1, 1) == -3
