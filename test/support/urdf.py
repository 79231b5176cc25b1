"""Forward kinematics of a URDF, by the letter of its specification."""

from xml.etree import ElementTree

import numpy as np
from scipy.spatial.transform import Rotation

from gaze_common.rotations import make_pose_matrix

ROBOT_JOINTS = ("yaw", "pitch", "roll")
# A user's robot: its own names, tilt about +y, a third joint, and a lens off the axes.
ROBOT_URDF = """<robot name="mine">
  <link name="base_link"/><link name="neck"/><link name="pan"/><link name="tilt"/><link name="face"/><link name="eye"/>
  <joint name="mount" type="fixed"><parent link="base_link"/><child link="neck"/><origin xyz="0 0 1.28"/></joint>
  <joint name="yaw" type="revolute"><parent link="neck"/><child link="pan"/><axis xyz="0 0 1"/>
    <limit lower="-1.24" upper="1.24" velocity="2" effort="1"/></joint>
  <joint name="pitch" type="revolute"><parent link="pan"/><child link="tilt"/><origin xyz="0 0 0.02"/>
    <axis xyz="0 1 0"/><limit lower="-1" upper="1" velocity="2" effort="1"/></joint>
  <joint name="roll" type="continuous"><parent link="tilt"/><child link="face"/><axis xyz="1 0 0"/></joint>
  <joint name="lens" type="fixed"><parent link="face"/><child link="eye"/>
    <origin xyz="0.03 0.02 0.03" rpy="-1.5707963267948966 0 -1.5707963267948966"/></joint>
</robot>"""


def get_link_names(urdf):
    return {link.get("name") for link in ElementTree.fromstring(urdf).findall("link")}


def compute_link_pose(urdf, link, angles):
    """The 4x4 pose of `link` in the root link, given each moving joint's angle by name."""
    joints = [j for j in ElementTree.fromstring(urdf).findall("joint") if j.find("child").get("link") == link]
    if not joints:
        return np.eye(4)
    (joint,) = joints
    rotation = Rotation.from_euler("xyz", _read_vector(joint, "origin", "rpy"))
    if joint.get("type") != "fixed":
        rotation *= Rotation.from_rotvec(angles[joint.get("name")] * _read_vector(joint, "axis", "xyz"))
    own = make_pose_matrix(rotation.as_matrix(), _read_vector(joint, "origin", "xyz"))
    return compute_link_pose(urdf, joint.find("parent").get("link"), angles) @ own


def _read_vector(joint, tag, key):
    element = joint.find(tag)
    return np.array(("0 0 0" if element is None else element.get(key, "0 0 0")).split(), float)
