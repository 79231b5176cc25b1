"""The launch files under the launch and launch_ros packages, wherever those and this package's executables exist."""

import os
import re
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("launch_ros", reason="needs the launch_ros package of a ROS 2 installation")

from ament_index_python import get_packages_with_prefixes
from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.time import Time
from sensor_msgs.msg import JointState
from support.drop_in import (
    HAS_TF,
    ROBOT_ARGUMENTS,
    HeadClient,
    SlippingRobot,
    compute_eye_pose,
    make_point,
    train_robot_map,
)
from support.head_nodes import JOINTS, URDF_POSITIVE_TILT
from trajectory_msgs.msg import JointTrajectory

from active_gaze.launching import graphs
from active_gaze.launching.arguments import SimArguments
from gaze_common.messages.fields import decode_pose
from gaze_common.nodes.graph import NodeProcess
from gaze_common.nodes.messages import make_target_message
from pan_tilt_pose.dataset import load_dataset

if "active_gaze" not in get_packages_with_prefixes():
    pytest.skip("needs a sourced workspace with active_gaze", allow_module_level=True)

DIRECTORY = Path(__file__).resolve().parents[2] / "launch"
PROGRAM = """
import sys
from launch import LaunchDescription, LaunchService
from launch.actions import IncludeLaunchDescription

service = LaunchService(noninteractive=True)
arguments = [argument.split(":=", 1) for argument in sys.argv[2:]]
include = IncludeLaunchDescription(sys.argv[1], launch_arguments=arguments)
service.include_launch_description(LaunchDescription([include]))
sys.exit(service.run())
"""
VISION_NODES = {"edge_features", "pose_network", "consistency_gate", "robot_state_publisher"}


@pytest.fixture
def launch(graph):
    def start_launch(name, *arguments):
        log = graph.directory / f"launch_{len(graph.nodes)}.log"
        with log.open("w") as output:
            command = [sys.executable, "-u", "-c", PROGRAM, DIRECTORY / f"{name}.launch.py", *arguments]
            process = subprocess.Popen(command, cwd=graph.directory, stdout=output, stderr=output, env=os.environ)
        graph.nodes.append(NodeProcess(name, process, log, may_exit=False))
        return graph.nodes[-1]

    return start_launch


def get_executables(process):
    return set(re.findall(r"\[(\w+)-\d+\]: process started", process.log))


def start_simulator(graph, room_map):
    simulator = graphs.build_simulation_graph(SimArguments(map=room_map, namespace="rig"))
    simulator.start(graph, "simulated_world", "simulated_camera")
    return f"port:={simulator.arguments.port}", "image_topic:=/rig/image/compressed"


def test_sim_tracks_and_respawns_a_killed_node(graph, launch, room_map):
    states = graph.probe.collect_messages(JointState, "/left/corrected/joint_states")
    sim = launch("sim", f"map:={room_map}", "namespace:=left")
    graph.wait_until(lambda: states, "corrected joint states", timeout=240)
    assert get_executables(sim) == {
        *graphs.build_simulation_graph(SimArguments(map=room_map)).parameters,
        "robot_state_publisher",
    }
    os.kill(int(re.search(r"head_driver-\d+\]: process started with pid \[(\d+)", sim.log)[1]), signal.SIGKILL)
    graph.wait_until(lambda: len(re.findall(r"head_driver-\d+\]: process started", sim.log)) == 2, "the respawn")
    reported = graph.probe.collect_messages(JointState, "/left/head/joint_states")
    graph.wait_until(lambda: reported, "the new driver's joint states")
    assert sim.stop() == 0 and "Traceback" not in sim.log


def test_collect_writes_a_data_set_and_ends(graph, launch, room_map):
    sweep = "dataset:=2027", "pan_range_deg:=0,4", "tilt_range_deg:=0,0", "step_deg:=4"  # the name must stay text
    collect = launch("collect", *start_simulator(graph, room_map), *sweep)
    assert collect.process.wait(120) == 0, collect.log
    assert np.allclose(np.degrees(load_dataset(graph.directory / "2027").angles), [(0, 0), (4, 0)], atol=0.05)


def test_robot_follows_a_positive_tilt_axis_and_its_record_replays(graph, launch, room_map):
    (graph.directory / "mine.urdf").write_text(URDF_POSITIVE_TILT)
    shared = f"map:={room_map}", "description:=mine.urdf"
    commands = graph.probe.advertise(JointTrajectory, "head/command")
    truth = graph.probe.collect_messages(JointState, "/rig/truth/joint_states")
    states = graph.probe.collect_messages(JointState, "corrected/joint_states")
    poses = graph.probe.collect_messages(PoseWithCovarianceStamped, "corrected/pose")
    robot = launch("robot", *start_simulator(graph, room_map), *shared, "record:=true")
    graph.wait_until(lambda: states and commands.get_subscription_count() > 1, "the gate and the recorder", 240)
    commands.publish(make_target_message(JOINTS, [0.0, 0.1]))

    def is_looking_down():
        """A rotation of 0.1 about +y, as a joint position and as a quaternion."""
        angles = states and poses and [states[-1].position[1], 2 * poses[-1].pose.pose.orientation.y]
        return angles and np.allclose(angles, 0.1, atol=0.01)

    graph.wait_until(lambda: is_looking_down() and truth[-1].position[1] < -0.09, "the tilt")
    state_count = len(states)
    graph.wait_until(lambda: len(states) > state_count + 30 and is_looking_down(), "frames at rest")
    assert get_executables(robot) == {*VISION_NODES, "head_driver", "bag_recorder"}
    assert robot.stop() == 0
    graph.stop()

    states.clear()
    replay = launch("replay", f"bag:={next(graph.directory.glob('active_gaze_*'))}", *shared)
    assert replay.process.wait(120) == 0, replay.log
    assert get_executables(replay) == {*VISION_NODES, "bag_player"} and is_looking_down()


@pytest.mark.skipif(not HAS_TF, reason="needs tf2_ros, of a ROS 2 installation")
def test_robot_runs_beside_the_users_own_state_publisher(graph, launch):
    from tf2_ros import Buffer, TransformListener

    _listener = TransformListener(buffer := Buffer(), graph.probe)
    (graph.directory / "head.yaml").write_text("/**/head_driver: {ros__parameters: {closed_loop: true, timeout: 5.0}}")
    arguments = {**ROBOT_ARGUMENTS, "head": "ros", "description": "none", "image_topic": "image", "params": "head.yaml"}
    arguments["map"] = train_robot_map(graph.directory / "room.map")
    with closing(SlippingRobot(graph)) as robot:
        process = launch("robot", *(f"{name}:={value}" for name, value in arguments.items()))
        graph.wait_until(lambda: buffer.can_transform("neck", "eye_corrected", Time()), "the corrected frame", 240)
        robot.slip, point = np.radians([3, -2]), (0.9, 0.2, 1.15)
        assert HeadClient(graph).send_request("look_at", make_point("base_link", point)) == ("reached", "")
        assert robot.measure_aim_error(point) < 0.1
        pose = decode_pose(buffer.lookup_transform("neck", "eye_corrected", Time()).transform)
        assert pose[:3, :3] == pytest.approx(compute_eye_pose(robot.angles)[:3, :3], abs=3e-3)
    assert "robot_state_publisher" not in get_executables(process)


@pytest.mark.parametrize(("run", "expected"), [("drivers", {"head_driver"}), ("vision", VISION_NODES)])
def test_two_hosts_run_each_node_once(graph, launch, room_map, run, expected):
    robot = launch("robot", f"run:={run}", f"map:={room_map}", "head:=ros", "image_topic:=eye")
    graph.wait_until(lambda: get_executables(robot) >= expected, "the nodes")
    robot.stop()
    assert get_executables(robot) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["robot", "head:=ros"], "map:= is missing"),
        (["robot", "run:=half"], "half"),
        (["robot", "head:=ros", f"map:={__file__}", "parms:=head.yaml"], "did you mean params:=?"),
        (["collect", "dataset:=room"], "port:= is missing"),
        (["replay", f"map:={__file__}"], "bag:= is missing"),
    ],
)
def test_an_invalid_argument_starts_nothing(launch, arguments, message):
    process = launch(*arguments)
    assert process.process.wait(60) == 1
    assert message in process.log and not get_executables(process)


def test_an_unknown_parameter_ends_the_launch(graph, launch):
    (graph.directory / "head.yaml").write_text("/**/head_driver: {ros__parameters: {speed: 10.0}}")
    robot = launch("robot", "run:=drivers", "head:=ros", "image_topic:=eye", "params:=head.yaml")
    assert robot.process.wait(60) == 1 and "did you mean speed_deg?" in robot.log
