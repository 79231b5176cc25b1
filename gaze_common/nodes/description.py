"""Gives a node the head's description."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from std_msgs.msg import String

from gaze_common.description import (
    HeadDescription,
    find_joint,
    get_link,
    get_names,
    parse_urdf,
    parse_urdf_with_joints,
    read_head,
)
from gaze_common.errors import GazeError
from gaze_common.nodes.node import GazeNode
from gaze_common.nodes.settings import define_setting

OPTIONAL_TOPICS = ("head/description", "/robot_description")


@dataclass(frozen=True)
class DescriptionSettings:
    robot_description: str = define_setting("", "URDF text with the head's joints; the launch files set it")
    description_topic: str = define_setting("", "Without robot_description: a latched URDF topic to wait for")


class DescriptionSource:
    """The description in force: the parameter `robot_description`, or else the last on `description_topic`.

    With neither parameter it is the default, until one of OPTIONAL_TOPICS carries a URDF with the head's joints.
    `head` is None while a description is expected or invalid. The node must then send no command and publish no angle.
    """

    def __init__(
        self,
        node: GazeNode,
        joint_names: Sequence[str],
        head_frame: str,
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_change` is called after a message changed `head`, and never from this constructor."""
        settings = node.declare_settings(DescriptionSettings)
        self._joint_names, self._head_frame, self._on_change = joint_names, head_frame, on_change
        self._is_required = bool(settings.description_topic)
        self.head: HeadDescription | None = None
        self.robot: Element | None = None  # the URDF of `head`; None for the default
        self.error = f"waiting for the robot description on {settings.description_topic}"  # why `head` is None
        if settings.robot_description:
            try:
                self.robot = parse_urdf(settings.robot_description)
                self.head = read_head(self.robot, joint_names, head_frame)
            except GazeError as error:
                raise GazeError(f"parameter robot_description: {error}") from error
            return
        if not self._is_required:
            self.head = HeadDescription()
        for topic in [settings.description_topic] if self._is_required else OPTIONAL_TOPICS:
            node.subscribe(String, topic, self._on_message, depth=1, latched=True)

    def require_head(self) -> HeadDescription:
        """Returns `head`. In a subscription's callback, the GazeError drops the message and becomes the status."""
        if self.head is None:
            raise GazeError(self.error)
        return self.head

    def _on_message(self, message: String) -> None:
        previous = self.head
        try:
            if self._is_required:
                self.robot = parse_urdf(message.data)
                self.head = read_head(self.robot, self._joint_names, self._head_frame)
            elif (robot := parse_urdf_with_joints(message.data, self._joint_names)) is not None:
                pan_parent = get_link(find_joint(robot, self._joint_names[0], "pan_joint"), "parent")
                head_frame = self._head_frame if self._head_frame in get_names(robot, "link") else pan_parent
                self.robot, self.head = robot, read_head(robot, self._joint_names, head_frame)
        except GazeError as error:
            self.head, self.error = None, f"robot description: {error}"
        if self.head != previous:
            self._on_change()
