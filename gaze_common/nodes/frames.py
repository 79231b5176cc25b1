"""Gives a node the frames of the robot's description and of /tf_static."""

import contextlib
from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from gaze_common.bags.transforms import normalize_frame_id
from gaze_common.kinematics import FrameTree, Joint
from gaze_common.messages.fields import decode_pose
from gaze_common.nodes.description import DescriptionSource
from gaze_common.nodes.node import GazeNode
from gaze_common.nodes.transforms import CORRECTED_SUFFIX
from gaze_common.rotations import OPTICAL_TO_BODY, make_pose_matrix


class FrameTreeSource:
    """Camera drivers publish their optical frames on /tf_static, so a URDF often lacks them."""

    def __init__(
        self,
        node: GazeNode,
        description: DescriptionSource,
        joint_names: Sequence[str],
        head_frame: str,
        camera_frame: str,
    ) -> None:
        """The names are those of the default head, whose axes cross at the lens."""
        self._description = description
        self._robot: Element | None = None
        self._static_joints: dict[str, Joint] = {}
        self._tree: FrameTree | None = None
        pan_link, tilt_link = (f"{name}_link" for name in joint_names)
        self._default_joints = {
            pan_link: Joint(head_frame, np.eye(4), joint_names[0], np.array([0.0, 0.0, 1.0])),
            tilt_link: Joint(pan_link, np.eye(4), joint_names[1], np.array([0.0, -1.0, 0.0])),
            camera_frame: Joint(tilt_link, make_pose_matrix(OPTICAL_TO_BODY, np.zeros(3))),
        }
        with contextlib.suppress(ImportError):
            from tf2_msgs.msg import TFMessage

            node.subscribe(TFMessage, "/tf_static", self._on_static_transforms, depth=100, latched=True)

    def get_tree(self) -> FrameTree:
        """Returns the same object until something changes. Raises while there is no description."""
        self._description.require_head()
        if self._tree is None or self._robot is not self._description.robot:
            self._robot = self._description.robot
            joints = self._default_joints if self._robot is None else FrameTree.from_urdf(self._robot).joints
            self._tree = FrameTree(self._static_joints | joints)
        return self._tree

    def _on_static_transforms(self, message: Any) -> None:
        for transform in message.transforms:
            if not (child := normalize_frame_id(transform.child_frame_id)).endswith(CORRECTED_SUFFIX):
                parent = normalize_frame_id(transform.header.frame_id)
                self._static_joints[child], self._tree = Joint(parent, decode_pose(transform.transform)), None
