"""The head driver's actions, over DDS."""

import math
from contextlib import closing

import numpy as np
import pytest

pytest.importorskip("control_msgs", reason="needs control_msgs, of a ROS 2 installation")

from action_msgs.msg import GoalStatus
from builtin_interfaces.msg import Duration
from control_msgs.action import FollowJointTrajectory, PointHead
from control_msgs.msg import JointTolerance
from geometry_msgs.msg import Vector3
from rclpy.action import ActionClient
from support.drop_in import make_point
from support.head_nodes import JOINTS, start_driver
from support.heads import EmulatedPort

from gaze_common.nodes.messages import make_target_message
from pan_tilt_pose.heads.emulation.flir import FlirEmulator

Result = FollowJointTrajectory.Result


@pytest.fixture
def mechanism(graph):
    with closing(EmulatedPort(FlirEmulator())) as port:
        start_driver(graph, {"port": port.port, "speed_deg": 40})
        yield port.emulator.mechanism


def wait_for_result(graph, future):
    graph.wait_until(future.done, "the action server")
    return future.result()


def send_goal(graph, client, goal, feedback=None):
    assert client.wait_for_server(20)
    return wait_for_result(graph, client.send_goal_async(goal, feedback))


def test_follow_joint_trajectory(graph, mechanism):
    client, feedback = ActionClient(graph.probe, FollowJointTrajectory, "head/follow_joint_trajectory"), []

    def start_goal(angles, names=JOINTS, seconds=0, **fields):
        goal = FollowJointTrajectory.Goal(trajectory=make_target_message(names, angles), **fields)
        goal.trajectory.points[0].time_from_start = Duration(sec=seconds)
        return send_goal(graph, client, goal, feedback.append)

    def get_outcome(handle):
        response = wait_for_result(graph, handle.get_result_async())
        return response.status, response.result.error_code

    replaced = start_goal([2.5, 0])
    assert get_outcome(start_goal([0.1, 0.2])) == (GoalStatus.STATUS_SUCCEEDED, Result.SUCCESSFUL)
    assert mechanism.get_true_angles() == pytest.approx([0.1, 0.2], abs=1e-3)
    assert get_outcome(replaced)[0] == GoalStatus.STATUS_ABORTED
    assert list(feedback[-1].feedback.actual.positions) == pytest.approx([0.1, 0.2], abs=1e-3)

    cancelled = start_goal([2.5, 0])
    graph.wait_until(lambda: mechanism.target[0] > 2, "the move")
    cancelled.cancel_goal_async()
    assert get_outcome(cancelled)[0] == GoalStatus.STATUS_CANCELED and mechanism.target[0] < 2

    path_tolerance = [JointTolerance(name=JOINTS[0], position=0.05)]
    for arguments, fields, code in [
        (([9.0, 0],), {}, Result.INVALID_GOAL),
        (([0.0], ["elbow"]), {}, Result.INVALID_JOINTS),
        (([-2.5, 0], JOINTS, 1), {"path_tolerance": path_tolerance}, Result.PATH_TOLERANCE_VIOLATED),
        (([-2.5, 0],), {"goal_time_tolerance": Duration(nanosec=10**8)}, Result.GOAL_TOLERANCE_VIOLATED),
    ]:
        assert get_outcome(start_goal(*arguments, **fields)) == (GoalStatus.STATUS_ABORTED, code)
        assert abs(mechanism.target[0]) < 2


def test_point_head(graph, mechanism):
    client = ActionClient(graph.probe, PointHead, "head/point_head")
    target = make_point("head_base", (1, math.tan(0.2), 0))
    for fields, pan in [
        ({}, 0.2),
        ({"pointing_frame": "camera_optical_frame", "pointing_axis": Vector3(x=math.tan(0.1), z=1.0)}, 0.3),
    ]:
        handle = send_goal(graph, client, PointHead.Goal(target=target, **fields))
        assert wait_for_result(graph, handle.get_result_async()).status == GoalStatus.STATUS_SUCCEEDED
        assert mechanism.get_true_angles() == pytest.approx([pan, 0], abs=1e-3)

    handle = send_goal(graph, client, PointHead.Goal(target=make_point("head_base", (1, 0, 0)), max_velocity=0.02))
    graph.wait_until(lambda: np.allclose(mechanism.target, 0), "the move")
    handle.cancel_goal_async()
    assert wait_for_result(graph, handle.get_result_async()).status == GoalStatus.STATUS_CANCELED
    assert mechanism.target[0] > 0.2
