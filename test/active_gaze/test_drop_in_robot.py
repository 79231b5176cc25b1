"""End to end on a user's robot: a controller with three joints, tilt about +y, and its own description and tf."""

import json
import math
import time
from contextlib import closing

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")

from rclpy.time import Time
from sensor_msgs.msg import JointState
from std_srvs.srv import Trigger
from support.drop_in import (
    HAS_TF,
    ROBOT_ARGUMENTS,
    ROLL,
    HeadClient,
    SlippingRobot,
    compute_eye_pose,
    make_point,
    make_transform,
    set_parameter,
    train_robot_map,
    wait_for_frames,
)
from support.urdf import ROBOT_JOINTS, ROBOT_URDF, compute_link_pose
from support.views import SMALL_CAMERA, get_room
from trajectory_msgs.msg import JointTrajectory

from active_gaze.launching import stages
from active_gaze.launching.arguments import LaunchArguments
from gaze_common.messages.fields import decode_pose
from gaze_common.nodes.messages import make_target_message
from gaze_common.rotations import make_pose_matrix

REACHED = ("reached", "")
POINT = np.array([0.9, 0.2, 1.15])  # so near that the lens's offset makes 2 degrees


@pytest.fixture(scope="module")
def robot_map(tmp_path_factory):
    return train_robot_map(tmp_path_factory.mktemp("robot") / "room.map")


@pytest.fixture
def robot(graph):
    with closing(SlippingRobot(graph)) as robot:
        yield robot


def start_nodes(graph, map_path):
    """As robot.launch.py does with head:=ros description:=none."""
    arguments = LaunchArguments(head="ros", description="none", map=map_path, **ROBOT_ARGUMENTS)
    options = {"closed_loop": True, "camera_delay": 0.1, "timeout": 5.0, "presets": graph.directory / "presets.json"}
    graph.start("head_driver", stages.make_head_driver_parameters(arguments) | options)
    graph.start("edge_features", {"map": map_path})
    graph.start("pose_network", stages.make_network_parameters(arguments))
    graph.start("consistency_gate", stages.make_head_parameters(arguments))
    graph.start("pan_tilt_pose.nodes.corrected_state_publisher", stages.make_publisher_parameters(arguments))
    states = graph.probe.collect_messages(JointState, "corrected/robot_joint_states", keep=1)
    graph.wait_until(lambda: states, "corrected joint states", timeout=240)
    return states


def test_look_at_presets_and_joint_states_through_a_slip(graph, robot, robot_map):
    states, client = start_nodes(graph, robot_map), HeadClient(graph)
    robot.slip = np.radians([3, -2])
    assert client.send_request("look_at", make_point("base_link", POINT)) == REACHED
    assert robot.measure_aim_error(POINT) < 0.1 and robot.angles[1] > 0.1  # down is positive

    def has_corrected_state():
        positions = dict(zip(states[-1].name, states[-1].position, strict=True))
        expected = {"wheel": 7, **dict(zip(ROBOT_JOINTS, [*robot.angles, ROLL], strict=True))}
        return positions == pytest.approx(expected, abs=math.radians(0.1))

    graph.wait_until(has_corrected_state, "the robot's complete, corrected state")
    assert graph.probe.count_publishers("/joint_states") == 1
    client.save_preset("near")
    saved_angles = robot.angles
    listed = json.loads(graph.probe.call_service(Trigger, "head/list_presets").message)
    assert listed["near"]["tilt_deg"] == pytest.approx(-math.degrees(saved_angles[1]), abs=0.05)

    # A point in the camera's frame, and a pixel, each of a frame from before the head last moved.
    stamp, angles = robot.frames[-3]
    pose = compute_eye_pose(angles)
    depth = get_room().depth(SMALL_CAMERA, pose)
    point = pose[:3, :3] @ SMALL_CAMERA.unproject_depth(depth)[60, 260] + pose[:3, 3]
    assert client.send_request("look_at_pixel", make_point("", (260, 60, 0), stamp)) == REACHED
    assert robot.measure_aim_error(point) < 0.1
    stamp, angles = robot.frames[-3]
    assert client.send_request("look_at", make_point("eye", (-0.1, 0.1, 0.8), stamp)) == REACHED
    assert robot.measure_aim_error((compute_eye_pose(angles) @ (-0.1, 0.1, 0.8, 1))[:3]) < 0.1

    for name, message, cause in [
        ("look_at", make_point("base_link", (-1, 0.5, 1.3)), "not within the limits, -1.24 to 1.24"),
        ("look_at", make_point("nowhere", POINT), "nowhere"),
        ("look_at", make_point("base_link", (math.nan, 0, 0)), "finite"),
        ("look_at", make_point("base_link", POINT, time.time() - 60), "clock"),
        ("look_at_pixel", make_point("", (400, 60, 0)), "320x240"),
        ("recall_preset", "far", "the names are ['near']"),
    ]:
        state, reported_cause = client.send_request(name, message)
        assert state == "rejected" and cause in reported_cause

    # The robot's own client takes the head, and the loop leaves it there.
    trajectories = graph.probe.collect_messages(JointTrajectory, "head_controller/joint_trajectory")
    other_client = graph.probe.advertise(JointTrajectory, "head_controller/joint_trajectory")
    graph.wait_until(lambda: other_client.get_subscription_count() == 2, "the controller")
    other_client.publish(make_target_message(ROBOT_JOINTS, [-0.2, 0.0, ROLL]))
    wait_for_frames(graph, robot, 30)
    assert len(trajectories) == 1

    assert set_parameter(graph, "head_driver", "closed_loop", False).successful
    robot.slip = np.radians([-2, 1.5])
    assert client.send_request("recall_preset", "near") == REACHED
    assert math.degrees(math.dist(robot.angles, saved_angles)) < 0.1
    assert client.send_request("delete_preset", "near") == REACHED
    assert graph.probe.call_service(Trigger, "head/list_presets").message == "{}"


@pytest.mark.skipif(not HAS_TF, reason="needs tf2_ros, of a ROS 2 installation")
def test_corrected_frames_and_look_at_in_tf(graph, robot, robot_map):
    from tf2_msgs.msg import TFMessage
    from tf2_ros import Buffer, TransformListener

    base_pose, depth_pose = make_pose_matrix(np.eye(3), (5, 1, 0)), make_pose_matrix(np.eye(3), (0.05, 0, 0))
    transforms, buffer = graph.probe.advertise(TFMessage, "/tf"), Buffer()
    graph.probe.create_steady_timer(
        0.2,
        lambda: transforms.publish(TFMessage(transforms=[make_transform(time.time(), "odom", "base_link", base_pose)])),
    )
    mount = make_transform(0.0, "base_link", "neck", compute_link_pose(ROBOT_URDF, "neck", {}))
    static = TFMessage(transforms=[mount, make_transform(0.0, "eye", "depth", depth_pose)])
    graph.probe.advertise(TFMessage, "/tf_static", latched=True).publish(static)
    _listener = TransformListener(buffer, graph.probe)
    start_nodes(graph, robot_map)
    robot.slip = np.radians([3, -2])
    client = HeadClient(graph)
    request = make_point("odom", POINT + base_pose[:3, 3], time.time())  # as RViz stamps it, ahead of tf
    assert client.send_request("look_at", request) == REACHED
    assert robot.measure_aim_error(POINT) < 0.1
    wait_for_frames(graph, robot)
    for frame, offset in (("eye", np.eye(4)), ("depth", depth_pose)):
        pose = decode_pose(buffer.lookup_transform("odom", f"{frame}_corrected", Time()).transform)
        assert pose == pytest.approx(base_pose @ compute_eye_pose(robot.angles) @ offset, abs=2e-3)
    assert not buffer.can_transform("neck", "eye", Time())  # the robot's own frames are not ours to publish
