"""The topics and services through which the head driver reaches another driver, with `protocol: ros`."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rcl_interfaces.srv import GetParameters
from rclpy.client import Client
from rclpy.duration import Duration
from rclpy.task import Future
from sensor_msgs.msg import JointState
from std_msgs.msg import String
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from gaze_common.arrays import Array
from gaze_common.description import find_joint, parse_urdf_with_joints, read_joint_limits
from gaze_common.messages.fields import convert_stamp_to_seconds
from gaze_common.nodes.node import GazeNode
from pan_tilt_pose.heads.ros import RosHead

DISCOVERY_PERIOD = 0.1  # seconds
QUERY_TIMEOUT = 1.0  # seconds; commands then go out without the subscriber's joint list, until that arrives


@dataclass
class _JointListQuery:
    """Asks one subscriber for the parameter `joints`, which joint_trajectory_controller has."""

    client: Client
    deadline: float
    future: Future | None = None

    def poll_joint_names(self) -> list[str] | None:
        """Returns the list, which is empty if the subscriber has none; None while the answer is awaited."""
        if self.future is None and self.client.service_is_ready():
            self.future = self.client.call_async(GetParameters.Request(names=["joints"]))
        if self.future and self.future.done():
            return [name for value in self.future.result().values for name in value.string_array_value]
        if time.monotonic() < self.deadline:
            return None
        if self.future and time.monotonic() > self.deadline + QUERY_TIMEOUT:  # a first request can be lost
            self.client.remove_pending_request(self.future)
            self.future, self.deadline = None, time.monotonic()
        return []


class ControllerClient:
    def __init__(
        self,
        node: GazeNode,
        joint_names: Sequence[str],
        state_topic: str,
        command_topic: str,
        timeout: float,
        on_limits_change: Callable[[], None],
    ) -> None:
        self.head = RosHead(self._publish_trajectory, joint_names, state_topic, timeout)
        self._node, self._command_topic, self._on_limits_change = node, command_topic, on_limits_change
        self._queries: dict[tuple[str, bytes], _JointListQuery] = {}  # by service and endpoint
        self.positions: dict[str, float] = {}  # the latest of every joint on the topic
        self._publisher = node.advertise(JointTrajectory, command_topic)
        node.subscribe(JointState, state_topic, self._on_joint_state)
        node.subscribe(String, "/robot_description", self._on_description, depth=1, latched=True)
        node.create_steady_timer(DISCOVERY_PERIOD, self._update_controller)
        self._update_controller()

    def flush(self) -> None:
        """Waits for delivery, as a halt could otherwise be lost at exit."""
        self._publisher.wait_for_all_acked(Duration(seconds=1))

    def _publish_trajectory(self, names: Sequence[str], positions: Array, times: Array) -> None:
        points = [
            JointTrajectoryPoint(positions=row.tolist(), time_from_start=Duration(nanoseconds=round(t * 1e9)).to_msg())
            for row, t in zip(positions, times, strict=True)
        ]
        self._publisher.publish(JointTrajectory(joint_names=list(names), points=points))

    def _on_joint_state(self, message: JointState) -> None:
        stamp = convert_stamp_to_seconds(message.header.stamp) or self._node.get_time()
        positions = list(zip(message.name, message.position, strict=False))
        self.positions.update(pair for pair in positions if math.isfinite(pair[1]))
        self.head.add_joint_state(stamp, positions)

    def _on_description(self, message: String) -> None:
        """The other driver's joints have these limits even where the head's description in force is another."""
        if (robot := parse_urdf_with_joints(message.data, self.head.joint_names)) is not None:
            pan, tilt = (read_joint_limits(find_joint(robot, name, "driver_joints")) for name in self.head.joint_names)
            if (pan, tilt) != self.head.limits:
                self.head.limits = pan, tilt
                self._on_limits_change()

    def _update_controller(self) -> None:
        head, topic, joint_lists = self.head, self._command_topic, self._poll_joint_lists()
        known_lists = [names for names in joint_lists if names]
        matching = next((names for names in known_lists if set(head.joint_names) <= set(names)), [])
        head.other_joint_names = [name for name in matching if name not in head.joint_names]
        if not (joint_lists and self._publisher.get_subscription_count()):
            head.delivery_error = f"nothing subscribes to {topic}; start the controller, or set command_topic"
        elif known_lists and not matching:
            head.delivery_error = f"the controller on {topic} has the joints {known_lists[0]}; set driver_joints"
        elif stale_names := head.find_stale_joints(head.other_joint_names):
            head.delivery_error = f"no state of {stale_names[0]}, which the controller requires in every command"
        elif None in joint_lists and head.delivery_error and not matching:  # a later subscriber interrupts nothing
            head.delivery_error = f"waiting for the joint list of the controller on {topic}"
        else:
            head.delivery_error = ""

    def _poll_joint_lists(self) -> list[list[str] | None]:
        """Returns one entry for each subscriber of the command topic."""
        subscribers = {
            (f"{info.node_namespace.rstrip('/')}/{info.node_name}/get_parameters", bytes(info.endpoint_gid))
            for info in self._node.get_subscriptions_info_by_topic(self._command_topic)
            if info.node_namespace.startswith("/")  # otherwise discovery has not yet named its node
        }
        for key in self._queries.keys() - subscribers:
            self._node.destroy_client(self._queries.pop(key).client)
        for key in subscribers - self._queries.keys():
            client = self._node.create_client(GetParameters, key[0])
            self._queries[key] = _JointListQuery(client, time.monotonic() + QUERY_TIMEOUT)
        return [query.poll_joint_names() for query in self._queries.values()]
