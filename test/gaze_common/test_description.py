import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from gaze_common.description import HeadDescription, JointDescription, parse_urdf, read_head
from gaze_common.errors import GazeError
from gaze_common.resources import get_config_path

JOINTS = "head_pan_joint", "head_tilt_joint"
URDF = get_config_path("head.urdf").read_text()
TILT_AXIS = '<axis xyz="0 -1 0"/>'


def read_urdf(text, head_frame="head_base"):
    return read_head(parse_urdf(text), JOINTS, head_frame)


def test_the_default_is_the_shipped_urdf():
    assert read_urdf(URDF) == read_urdf(URDF.encode("utf-16")) == HeadDescription()


@given(st.tuples(*[st.floats(-3, 3)] * 3), st.sampled_from([-1, 1]))
def test_the_sign_is_that_of_the_axis_in_the_head_frame(rpy, y):
    assume(any(rpy))
    axis = Rotation.from_euler("xyz", rpy).inv().apply([0, y, 0])
    tilt = f'<origin rpy="{" ".join(map(str, rpy))}"/><axis xyz="{" ".join(map(str, axis))}"/>'
    assert read_urdf(URDF.replace(TILT_AXIS, tilt)).signs == (1, -y)


@pytest.mark.parametrize(
    ("joint_type", "elements", "expected"),
    [
        ("revolute", '<limit lower="-1" upper="2" velocity="0.5"/>', (-1, 2, 0.5)),
        ("revolute", '<limit lower="-1" upper="2" velocity="0"/>', (-1, 2, math.inf)),
        ("revolute", '<limit lower="-1" upper="2" velocity="1"/><safety_controller soft_upper_limit="1"/>', (-1, 1, 1)),
        ("continuous", '<limit lower="0" upper="0" velocity="0.5"/>', (-math.inf, math.inf, 0.5)),
    ],
)
def test_limits_follow_the_joint_type(joint_type, elements, expected):
    urdf = URDF.replace('type="continuous">', f'type="{joint_type}">{elements}')
    assert read_urdf(urdf).pan == JointDescription(1, joint_type, *expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<!DOCTYPE robot [<!ENTITY a "aaaa">]><robot>&a;</robot>', "DOCTYPE"),
        ("<robot>" + "<a>" * 1000, "a depth of 100"),
        ("<robot>" + "<a/>" * 200_001, "200,000 elements"),
        (" " * 10_000_001, "10,000,000 bytes"),
        ("<sdf/>", "expected <robot>"),
        ('<robot xmlns:x="http://ros.org/wiki/xacro"><x:include/></robot>', "expand it first"),
        (URDF.replace("continuous", "prismatic"), "expected revolute or continuous"),
        (URDF.replace(TILT_AXIS, ""), "expected +y or -y"),
        (URDF.replace(TILT_AXIS, '<axis xyz="0 nan 0"/>'), "expected 3 number"),
    ],
    ids=lambda value: value[:25],
)
def test_an_unusable_description_is_refused_with_the_cause(text, message):
    with pytest.raises(GazeError) as error:
        read_urdf(text)
    assert message in str(error.value)


@pytest.mark.parametrize("signs", [(1, 1), (1, -1), (-1, 1), (-1, -1)])
@pytest.mark.parametrize("camera_sign", [1, -1])
def test_labels_are_recognised_as_head_angles_or_joint_positions(signs, camera_sign):
    urdf = URDF.replace('axis xyz="0 0 1"', f'axis xyz="0 0 {signs[0]}"').replace("0 -1 0", f"0 {-signs[1]} 0")
    if camera_sign < 0:
        urdf = urdf.replace('<child link="camera_link"/>', '<child link="camera_link"/><origin rpy="3.1416 0 0"/>')
    head = read_urdf(urdf)
    for label_signs in ((1, 1), signs):
        assert head.infer_label_signs(np.multiply(label_signs, camera_sign), "camera_optical_frame") == label_signs
