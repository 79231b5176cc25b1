"""Adds the correction to a robot that has its own joint states and robot_state_publisher, and changes neither."""

import time
from dataclasses import dataclass
from typing import Any

from geometry_msgs.msg import TransformStamped
from sensor_msgs.msg import JointState
from std_msgs.msg import Header

from gaze_common.arrays import Array
from gaze_common.kinematics import FrameTree
from gaze_common.messages.fields import get_joint_angles
from gaze_common.nodes.description import DescriptionSource
from gaze_common.nodes.frames import FrameTreeSource
from gaze_common.nodes.messages import make_header, make_pose_message
from gaze_common.nodes.node import OK, STALE, WARN, GazeNode
from gaze_common.nodes.run import run_node
from gaze_common.nodes.settings import JointSettings, define_setting
from gaze_common.nodes.transforms import CORRECTED_SUFFIX

STATE_TIMEOUT = 1.0  # seconds


@dataclass(frozen=True)
class PublisherSettings(JointSettings):
    state_topic: str = define_setting("/joint_states", "The robot's own JointState topic")
    head_frame: str = define_setting("head_base", "The link of the description in which pan is left and tilt up")
    camera_frame: str = define_setting("camera_optical_frame", "The camera's optical frame")


class CorrectedStatePublisher(GazeNode):
    """Publishes with each corrected state, and nothing without one."""

    def __init__(self) -> None:
        super().__init__("corrected_state_publisher")
        self._settings = settings = self.declare_settings(PublisherSettings)
        self._description = DescriptionSource(self, settings.joints, settings.head_frame)
        self._frames = FrameTreeSource(
            self, self._description, settings.joints, settings.head_frame, settings.camera_frame
        )
        self._positions: dict[str, float] = {}  # of the robot's joints, which may come in separate messages
        self._velocities: dict[str, float] = {}
        self._arrival_times: dict[str, float] = {}
        self._correction_time = -STATE_TIMEOUT
        self._copied_tree: FrameTree | None = None
        self._moving_frames: list[str] = []
        self._states = self.advertise(JointState, "corrected/robot_joint_states")
        try:
            from tf2_msgs.msg import TFMessage

            self._tf_type: Any = TFMessage
            self._tf = self.advertise(TFMessage, "/tf", depth=100)
            self._static_tf = self.advertise(TFMessage, "/tf_static", depth=1, latched=True)
        except ImportError:
            self._tf_type = None
        self.subscribe(JointState, settings.state_topic, self._on_robot_state, depth=50)
        self.subscribe(JointState, "corrected/joint_states", self._on_corrected_state)

    def update_status(self) -> None:
        camera_frame = self._settings.camera_frame
        if self._description.head is None:
            self.set_status(WARN, self._description.error)
        elif time.monotonic() > self._correction_time + STATE_TIMEOUT:
            self.set_status(STALE, "no corrected/joint_states")
        elif self._tf_type is None:
            self.set_status(WARN, "publishing joint states only: tf2_msgs is not installed")
        elif not set(self._moving_frames) & set(self._frames.get_tree().get_ancestors(camera_frame)):
            self.set_status(WARN, f"camera_frame {camera_frame} is not on the head, in the description or /tf_static")
        else:
            self.set_status(OK, f"publishing {camera_frame}{CORRECTED_SUFFIX}")

    def _on_robot_state(self, message: JointState) -> None:
        if len(message.name) == len(message.position):
            self._positions.update(zip(message.name, message.position, strict=True))
            self._velocities.update(zip(message.name, message.velocity, strict=False))
            self._arrival_times.update(dict.fromkeys(message.name, time.monotonic()))

    def _on_corrected_state(self, message: JointState) -> None:
        if (angles := get_joint_angles(message, self._settings.joints)) is None:
            return
        tree, self._correction_time = self._frames.get_tree(), time.monotonic()
        # A joint that is no longer published is left out, so that it cannot pass for current.
        oldest = self._correction_time - STATE_TIMEOUT
        positions = {name: value for name, value in self._positions.items() if self._arrival_times[name] > oldest}
        positions.update(zip(self._settings.joints, angles.tolist(), strict=True))
        state = JointState(header=make_header(message.header.stamp), name=[*positions], position=[*positions.values()])
        if positions.keys() <= self._velocities.keys():
            state.velocity = [self._velocities[name] for name in positions]
        self._states.publish(state)
        if self._tf_type:
            self._publish_transforms(tree, state.header, positions)

    def _publish_transforms(self, tree: FrameTree, header: Header, positions: dict[str, float]) -> None:
        """Copies every frame that the pan joint moves. The copies branch off at the link that carries that joint."""
        pan_link = tree.find_child(self._settings.pan_joint)

        def make_message(frames: list[str]) -> Any:
            transforms = []
            for frame in frames:
                joint = tree.joints[frame]
                parent = joint.parent if frame == pan_link else joint.parent + CORRECTED_SUFFIX
                pose = joint.compute_pose(positions)
                transforms.append(_make_transform(make_header(header.stamp, parent), frame + CORRECTED_SUFFIX, pose))
            return self._tf_type(transforms=transforms)

        if tree is not self._copied_tree:
            frames = [frame for frame in tree.joints if pan_link in tree.get_ancestors(frame)]
            self._copied_tree, self._moving_frames = tree, [frame for frame in frames if tree.joints[frame].name]
            self._static_tf.publish(make_message([frame for frame in frames if not tree.joints[frame].name]))
        self._tf.publish(make_message([frame for frame in self._moving_frames if tree.joints[frame].name in positions]))


def _make_transform(header: Header, child_frame: str, pose: Array) -> TransformStamped:
    message = TransformStamped(header=header, child_frame_id=child_frame)
    translation, message.transform.rotation = message.transform.translation, make_pose_message(pose).orientation
    translation.x, translation.y, translation.z = pose[:3, 3].tolist()
    return message


def main() -> None:
    run_node(CorrectedStatePublisher)
