import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from gaze_common.rotations import (
    compute_head_angles,
    compute_head_rotation,
    look_at,
    quaternion_from_rotation,
    rotation_from_quaternion,
    wrap_angle,
)

angles, tilts = st.floats(-3.14, 3.14), st.floats(-1.5, 1.5)
vectors = st.tuples(*3 * [st.floats(-math.pi, math.pi)]).map(np.array)


@given(angles, tilts, angles)
def test_head_rotation_is_yaw_then_pitch_up_then_roll(pan, tilt, roll):
    rotation = compute_head_rotation(pan, tilt, roll)
    assert rotation == pytest.approx(Rotation.from_euler("ZYX", [pan, -tilt, roll]).as_matrix())
    assert compute_head_angles(rotation) == pytest.approx((pan, tilt, roll), abs=1e-9)


@given(vectors)
def test_quaternions_agree_with_scipy(vector):
    rotation = Rotation.from_rotvec(vector)
    assert abs(quaternion_from_rotation(rotation.as_matrix()) @ rotation.as_quat()) == pytest.approx(1)
    assert rotation_from_quaternion(3 * rotation.as_quat()) == pytest.approx(rotation.as_matrix(), abs=1e-9)


@given(vectors)
def test_look_at_faces_the_target_upright(position):
    pose, target = look_at(position, np.array([5.0, 1.0, 2.0])), np.array([5.0, 1.0, 2.0, 1.0])
    seen = np.linalg.solve(pose, target)
    assert seen[:2] == pytest.approx((0, 0), abs=1e-9) and seen[2] > 0
    assert pose[2, 0] == pytest.approx(0) and pose[2, 1] < 0


@given(st.floats(-100, 100))
def test_wrap_keeps_the_direction(angle):
    assert -math.pi <= wrap_angle(angle) <= math.pi
    assert (math.cos(wrap_angle(angle)), math.sin(wrap_angle(angle))) == pytest.approx(
        (math.cos(angle), math.sin(angle)), abs=1e-9
    )
