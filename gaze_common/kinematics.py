"""Forward kinematics of a URDF, with any further static transforms. Poses are 4x4; radians and metres."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from xml.etree.ElementTree import Element

import numpy as np

from gaze_common.arrays import Array
from gaze_common.description import get_link, read_floats
from gaze_common.rotations import compute_head_rotation, make_pose_matrix

IDENTITY = np.eye(4)


@dataclass(frozen=True)
class Joint:
    """What connects a frame to its parent."""

    parent: str
    origin: Array  # the frame's pose at position 0
    name: str = ""  # empty for a fixed joint
    axis: Array | None = None  # a unit vector, unless it is fixed
    is_prismatic: bool = False

    @cached_property
    def _generator(self) -> Array:
        """The 4x4 derivative of the motion by the position."""
        x, y, z = np.zeros(3) if self.axis is None else self.axis
        if self.is_prismatic:
            return np.outer([x, y, z, 0], [0, 0, 0, 1])
        return np.array([[0, -z, y, 0], [z, 0, -x, 0], [-y, x, 0, 0], [0, 0, 0, 0]])

    def compute_motion(self, position: float) -> Array:
        """Returns the frame's pose in itself at position 0."""
        generator = self._generator
        if self.is_prismatic:
            return IDENTITY + position * generator
        return IDENTITY + math.sin(position) * generator + (1 - math.cos(position)) * (generator @ generator)

    def compute_pose(self, positions: Mapping[str, float]) -> Array:
        return self.origin @ self.compute_motion(positions[self.name]) if self.name else self.origin


class FrameTree:
    def __init__(self, joints: dict[str, Joint]) -> None:
        """`joints` is keyed by child frame."""
        self.joints = joints

    @classmethod
    def from_urdf(cls, robot: Element) -> "FrameTree":
        joints = {}
        for element in robot.findall("joint"):
            roll, pitch, yaw = read_floats(element, "origin", "rpy", 0.0, 0.0, 0.0)
            position = np.array(read_floats(element, "origin", "xyz", 0.0, 0.0, 0.0))
            joint = Joint(
                get_link(element, "parent"), make_pose_matrix(compute_head_rotation(yaw, -pitch, roll), position)
            )
            if (joint_type := element.get("type")) != "fixed":
                axis = np.array(read_floats(element, "axis", "xyz", 1.0, 0.0, 0.0))
                axis /= math.hypot(*axis) or 1.0
                joint = Joint(joint.parent, joint.origin, element.get("name", ""), axis, joint_type == "prismatic")
            joints[get_link(element, "child")] = joint
        return cls(joints)

    def find_child(self, joint_name: str) -> str:
        """Returns the frame that this joint moves."""
        return next(child for child, joint in self.joints.items() if joint.name == joint_name)

    def get_ancestors(self, frame: str) -> list[str]:
        return list_ancestors(frame, lambda name: self.joints[name].parent if name in self.joints else None)

    def compute_pose(self, base_frame: str, frame: str, positions: Mapping[str, float]) -> Array | None:
        """Returns None if the frames are not connected, or `positions` lacks a joint between them."""
        chains = self.get_ancestors(base_frame), self.get_ancestors(frame)
        if chains[0][-1] != chains[1][-1]:
            return None
        poses = [IDENTITY, IDENTITY]
        for index, chain in enumerate(chains):
            for joint in (self.joints[child] for child in chain if child not in chains[1 - index]):
                if joint.name and joint.name not in positions:
                    return None
                poses[index] = joint.compute_pose(positions) @ poses[index]
        return np.linalg.solve(*poses)


def list_ancestors(frame: str, get_parent: Callable[[str], str | None]) -> list[str]:
    """Returns `frame`, its parent, and so on up to the root."""
    frames = [frame]
    while (parent := get_parent(frames[-1])) is not None and parent not in frames:
        frames.append(parent)
    return frames
