"""Helpers for tests that run the head driver as a process."""

import math
import time

import numpy as np
from sensor_msgs.msg import JointState
from trajectory_msgs.msg import JointTrajectory

from gaze_common.messages.fields import convert_stamp_to_seconds
from gaze_common.nodes.messages import make_header, make_joint_state_message
from gaze_common.nodes.node import GazeNode
from gaze_common.nodes.run import run_node
from gaze_common.resources import get_config_path

JOINTS = ("head_pan_joint", "head_tilt_joint")
URDF_POSITIVE_TILT = get_config_path("head.urdf").read_text().replace('axis xyz="0 -1 0"', 'axis xyz="0 1 0"')
URDF_NEGATIVE_PAN_POSITIVE_TILT = URDF_POSITIVE_TILT.replace('axis xyz="0 0 1"', 'axis xyz="0 0 -1"')


def wait_for_status(graph, node, level, message):
    def has_status():
        status = graph.get_status(node)
        return status and status.level == level and message in status.message

    graph.wait_until(has_status, f"the status {message!r}")


def start_driver(graph, parameters, namespace=""):
    commands = graph.probe.advertise(JointTrajectory, f"{namespace}/head/command")
    node = graph.start("head_driver", parameters, namespace=namespace)
    limits = graph.probe.collect_messages(JointTrajectory, f"{namespace}/head/limits")
    graph.wait_until(lambda: limits and commands.get_subscription_count(), "the driver to connect")
    return node, commands


def wait_for_angles(graph, read, expected, tolerance=1e-3):
    graph.wait_until(lambda: np.allclose(read(), expected, rtol=0, atol=tolerance), f"the angles {expected}")


class TrajectoryControllerEmulator(GazeNode):
    """Behaves as joint_trajectory_controller does with its defaults, on continuous joints.

    It drops a trajectory that is empty or omits a joint, takes the shortest path to the first point, and interpolates
    linearly. With `active` false it ignores all trajectories while its first joint turns at `drift` rad/s.
    """

    def __init__(self):
        super().__init__("head_controller")
        self.joints = self.declare_parameter("joints", list(JOINTS)).value
        self.is_active = self.declare_parameter("active", True).value
        start = np.array(self.declare_parameter("start", [0.0] * len(self.joints)).value)
        end = start + 1000 * self.declare_parameter("drift", 0.0).value * np.eye(len(start))[0]
        self.times, self.points = time.time() + np.array([0, 1000]), np.array([start, end])
        self.publisher = self.advertise(JointState, "/joint_states")
        self.create_subscription(JointTrajectory, "~/joint_trajectory", self.on_trajectory, 10)
        self.create_steady_timer(0.02, self.publish_state)

    def compute_positions(self, stamp):
        return np.array([np.interp(stamp, self.times, column) for column in self.points.T])

    def publish_state(self):
        stamp = round(time.time(), 2)
        self.publisher.publish(make_joint_state_message(make_header(stamp), ["wheel"], [7.0]))
        self.publisher.publish(make_joint_state_message(make_header(stamp), self.joints, self.compute_positions(stamp)))

    def on_trajectory(self, message):
        if self.is_active and message.points and sorted(message.joint_names) == sorted(self.joints):
            now, order = time.time(), [message.joint_names.index(name) for name in self.joints]
            start, points = self.compute_positions(now), np.array([point.positions for point in message.points])
            points = points[:, order] - math.tau * np.round((points[0, order] - start) / math.tau)
            self.times = now + np.array(
                [0, *(convert_stamp_to_seconds(point.time_from_start) for point in message.points)]
            )
            self.points = np.array([start, *points])


def main():
    run_node(TrajectoryControllerEmulator)
