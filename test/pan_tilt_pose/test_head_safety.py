"""The head driver against a trajectory controller, robot descriptions and faulty parameter files, over DDS."""

import math
import signal
import time
from contextlib import closing

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")

from sensor_msgs.msg import JointState
from std_msgs.msg import String
from std_srvs.srv import Trigger
from support.head_nodes import (
    JOINTS,
    URDF_NEGATIVE_PAN_POSITIVE_TILT,
    URDF_POSITIVE_TILT,
    start_driver,
    wait_for_angles,
    wait_for_status,
)
from support.heads import EmulatedPort
from trajectory_msgs.msg import JointTrajectory

from gaze_common.messages.fields import convert_stamp_to_seconds
from gaze_common.nodes.messages import make_header, make_joint_state_message, make_target_message
from gaze_common.nodes.node import ERROR, OK, WARN
from gaze_common.resources import get_config_path
from pan_tilt_pose.heads.emulation.flir import FlirEmulator

ROS = {"protocol": "ros", "timeout": 5.0}
COMMAND_TOPIC = "/head_controller/joint_trajectory"
LIMITED_URDF = URDF_POSITIVE_TILT.replace(
    '"head_pan_joint" type="continuous">',
    '"head_pan_joint" type="revolute"><limit lower="-1.24" upper="1.24" velocity="0.5" effort="1"/>',
)


def start_controller(graph, **parameters):
    """Returns a function that gives the controller's joint positions."""
    states = graph.probe.collect_messages(JointState, "/joint_states", keep=20)
    graph.start("support.head_nodes", parameters, name="head_controller")
    graph.wait_until(lambda: len(states) > 4, "the controller")
    return lambda: next(np.array(state.position) for state in reversed(list(states)) if len(state.name) > 1)


def test_moves_and_halts_a_controller_with_a_third_joint_without_crossing_the_limits(graph):
    joints = ["neck_roll", "neck_pan", "neck_tilt"]
    get_positions = start_controller(graph, joints=joints, start=[0.3, -2.8, 0.0])
    states = graph.probe.collect_messages(JointState, "/head/joint_states")
    node, commands = start_driver(graph, ROS | {"driver_joints": joints[1:], "speed_deg": 120})
    commands.publish(make_target_message(JOINTS, [2.8, 0.1]))
    wait_for_angles(graph, get_positions, [0.3, 2.8, 0.1])
    assert min(state.position[0] for state in list(states)) >= -2.8
    assert abs((states[-1].header.stamp.nanosec + 5e6) % 1e7 - 5e6) < 1e3  # the controller's own stamps

    commands.publish(make_target_message(JOINTS, [-2.8, 0.1]))
    graph.wait_until(lambda: get_positions()[1] < 2.7, "the move")
    assert graph.probe.call_service(Trigger, "head/halt").success
    halted = get_positions()
    time.sleep(0.3)
    assert get_positions() == pytest.approx(halted) and halted[1] > -2

    commands.publish(make_target_message(JOINTS, [-2.8, 0.1]))
    graph.wait_until(lambda: get_positions()[1] < halted[1] - 0.05, "the move")
    assert (node.stop(signal.SIGINT), "Traceback" in node.log) == (0, False)
    time.sleep(2.7)
    assert get_positions()[1] > -2.7


def test_leaves_another_clients_motion_alone(graph):
    get_positions = start_controller(graph)
    other_client = graph.probe.advertise(JointTrajectory, COMMAND_TOPIC)
    node, commands = start_driver(graph, ROS)
    states = graph.probe.collect_messages(JointState, "/head/joint_states")
    trajectories = graph.probe.collect_messages(JointTrajectory, COMMAND_TOPIC)
    commands.publish(make_target_message(JOINTS, [0.2, 0.0]))
    wait_for_angles(graph, lambda: states[-1].position if states else 9, [0.2, 0.0])
    other_client.publish(make_target_message(JOINTS, [-0.5, 0.0]))
    wait_for_angles(graph, lambda: states[-1].position, [-0.5, 0.0])
    commands.publish(make_target_message(JOINTS[1:], [0.1]))
    wait_for_angles(graph, lambda: states[-1].position, [-0.5, 0.1])
    trajectories.clear()
    assert node.stop() == 0
    time.sleep(0.2)
    assert not trajectories and get_positions() == pytest.approx([-0.5, 0.1])


def test_reports_a_move_and_a_halt_that_have_no_effect(graph):
    start_controller(graph, active=False, drift=0.05)
    node, commands = start_driver(graph, ROS)
    commands.publish(make_target_message(JOINTS, [0.0, 0.3]))
    wait_for_status(graph, node, ERROR, "the command had no effect: tilt")
    response = graph.probe.call_service(Trigger, "head/halt")
    assert not response.success and "halt" in response.message


def test_publishes_joint_states_but_fails_to_halt_without_a_subscriber(graph):
    publisher = graph.probe.advertise(JointState, "/joint_states")
    graph.probe.create_steady_timer(
        0.03, lambda: publisher.publish(make_joint_state_message(make_header(time.time()), JOINTS, [0, 0]))
    )
    states = graph.probe.collect_messages(JointState, "/head/joint_states")
    wait_for_status(graph, graph.start("head_driver", ROS), WARN, "nothing subscribes")
    response = graph.probe.call_service(Trigger, "head/halt")
    assert states and not response.success and "nothing subscribes" in response.message


@pytest.mark.parametrize(
    "parameters",
    [
        {"robot_description": LIMITED_URDF},
        {"description_topic": "/robot_description", "signs": [1, -1]},
        {"robot_description": get_config_path("head.urdf").read_text()},  # only the controller's description has limits
    ],
    ids=["file", "topic", "default"],
)
def test_urdf_limits_apply_and_the_controllers_joint_positions_pass_unchanged(graph, parameters):
    graph.probe.advertise(String, "/robot_description", latched=True).publish(String(data=LIMITED_URDF))
    get_positions = start_controller(graph)
    trajectories = graph.probe.collect_messages(JointTrajectory, COMMAND_TOPIC)
    states = graph.probe.collect_messages(JointState, "/head/joint_states")
    limits = graph.probe.collect_messages(JointTrajectory, "head/limits")
    node, commands = start_driver(graph, ROS | parameters)
    # A description that arrives late makes the driver reconnect, and it refuses commands meanwhile.
    graph.wait_until(lambda: limits and limits[-1].points[1].positions[0] < 1.3, "the URDF's pan limit")
    commands.publish(make_target_message(JOINTS, [math.radians(150), 0.0]))
    wait_for_status(graph, node, ERROR, "-1.24 to 1.24")
    assert not trajectories
    commands.publish(make_target_message(JOINTS, [0.2, 0.35]))
    wait_for_angles(graph, lambda: [get_positions(), states[-1].position], [0.2, 0.35])
    assert convert_stamp_to_seconds(trajectories[0].points[-1].time_from_start) == pytest.approx(0.2 / 0.5)


def test_serial_head_waits_for_the_description_and_follows_its_axes(graph):
    with closing(EmulatedPort(FlirEmulator())) as port:
        mechanism = port.emulator.mechanism
        commands = graph.probe.advertise(JointTrajectory, "head/command")
        states = graph.probe.collect_messages(JointState, "head/joint_states")
        limits = graph.probe.collect_messages(JointTrajectory, "head/limits")
        parameters = {"port": port.port, "tilt_limits_deg": [-10, 25], "home_deg": [4, 5]}
        node = graph.start("head_driver", parameters | {"description_topic": "/robot_description"})
        wait_for_status(graph, node, WARN, "waiting for the robot description")
        assert not graph.probe.call_service(Trigger, "head/home").success
        assert not (states or limits or port.received_bytes)

        description = String(data=URDF_NEGATIVE_PAN_POSITIVE_TILT)
        graph.probe.advertise(String, "/robot_description", latched=True).publish(description)
        wait_for_status(graph, node, OK, "connected")
        graph.wait_until(lambda: limits, "the limits")
        assert [math.degrees(point.positions[1]) for point in limits[-1].points] == pytest.approx([-25, 10])
        commands.publish(make_target_message(JOINTS, np.radians([10, -20])))
        wait_for_angles(graph, mechanism.get_true_angles, np.radians([-10, 20]))  # right and up
        wait_for_angles(graph, lambda: states[-1].position, np.radians([10, -20]))
        assert graph.probe.call_service(Trigger, "head/home").success
        wait_for_angles(graph, mechanism.get_true_angles, np.radians([4, 5]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("/**/head_driver: {ros__parameters: {max_velocity: 10.0}}", "max_velocity is unknown; the valid names are"),
        ("/**: {ros__parameters: {speed: 10.0}}", "did you mean speed_deg?"),
        ("/**: {ros__parameters: {pan_limit: [-9.0, 9.0]}}", "did you mean pan_limits_deg?"),
        ("/**: {ros__parameters: {max_velocity: 10.0}}", "max_velocity is unknown"),
        ("/**: {ros__parameters: {pan: {max: 9.0}}}", "pan.max is unknown"),
        ("head_driver: {ros__parameters: {speed_deg: 10.0}}", "matches no node; use /**/head_driver"),
        ("/**/ptu: {ros__parameters: {speed: 10.0}}", "matches no node"),
        ("{/**: {ros__parameters: {rate: 9}}, /**/ptu: {ros__parameters: {speed_deg: 9}}}", "matches no node"),
    ],
)
def test_an_ineffective_parameter_stops_the_driver(graph, tmp_path, content, message):
    (tmp_path / "head.yaml").write_text(content)
    node = graph.start("head_driver", ROS, files=[tmp_path / "head.yaml"], namespace="left", may_exit=True)
    assert node.process.wait(60) == 1
    (line,) = node.log.splitlines()
    assert message in line


def test_a_file_shared_with_other_nodes_and_heads_is_accepted(graph, tmp_path):
    (tmp_path / "robot.yaml").write_text(
        "/**: {ros__parameters: {wheel_radius: 0.1, use_sim_time: false}}\n"
        "left: {head_driver: {ros__parameters: {speed_deg: 10.0}}}\n"
        "/right/head_driver: {ros__parameters: {speed_deg: 20.0}}\n"
    )
    files = [get_config_path("robot.yaml"), tmp_path / "robot.yaml"]
    node = graph.start("head_driver", ROS, files=files, namespace="left")
    graph.wait_until_ready(node)
    assert node.process.poll() is None and "no effect here: wheel_radius" in node.log
