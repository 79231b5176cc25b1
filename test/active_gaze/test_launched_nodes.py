"""The launch files' parameters and the RViz view, checked against running nodes, without the launch package."""

import csv
import math

import numpy as np
import pytest
import yaml

pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")

from click.testing import CliRunner
from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy
from rclpy.serialization import serialize_message
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import String
from std_srvs.srv import Trigger
from support.urdf import get_link_names
from support.views import render_view
from visualization_msgs.msg import Marker, MarkerArray

from active_gaze.cli.pose import pose
from active_gaze.launching import graphs, stages
from active_gaze.launching.arguments import DESCRIPTION_TOPIC, LaunchArguments, SimArguments
from active_gaze.launching.description import build_urdf
from active_gaze.simulator.stage import COLOUR_CAMERA
from gaze_common.bags.reader import Bag
from gaze_common.bags.writer import BagWriter
from gaze_common.messages.fields import convert_stamp_to_seconds, decode_pose
from gaze_common.nodes.messages import make_header, make_image_message, make_joint_state_message
from gaze_common.resources import get_config_path
from gaze_common.rotations import compute_head_angles
from pan_tilt_pose.dataset import load_dataset

DISPLAY_TYPES = {"RobotModel": String, "MarkerArray": MarkerArray, "Pose": PoseStamped, "Image": Image}
FRAMES, PERIOD, SLIP = 30, 0.1, math.radians(6)


@pytest.fixture(scope="module")
def foreign_bag(tmp_path_factory):
    """A slow pan under another robot's topic names, whose joint states are off by SLIP."""
    path = tmp_path_factory.mktemp("launch") / "bag"
    with BagWriter(path) as bag:
        for index in range(FRAMES):
            head, pan_deg = make_header(100 + index * PERIOD), index / 3 - 5
            joints = make_joint_state_message(
                head, LaunchArguments().joints.values(), (math.radians(pan_deg) + SLIP, 0)
            )
            joints.velocity = joints.effort = [0.0, 0.0]
            frame = make_image_message(head, render_view(pan_deg, 0, camera=COLOUR_CAMERA))
            for topic, message in (("/joint_states", joints), ("/usb/image_raw", frame)):
                message_type = f"sensor_msgs/msg/{type(message).__name__}"
                bag.write(topic, message_type, round((100 + index * PERIOD) * 1e9), serialize_message(message))
    return str(path)


def assert_parameters_are_set(graph, arguments, parameters_by_node):
    """ROS ignores a parameter that a node does not declare, so a misspelt one would go unnoticed."""
    files = [yaml.safe_load(file.read_text()) for file in stages.get_parameter_files(arguments)]
    for node, parameters in parameters_by_node.items():
        shared = [file.get(f"/**/{node}", {}).get("ros__parameters", {}) for file in files]
        expected = {name: value for values in (*shared, parameters) for name, value in values.items()}
        service = f"{arguments.namespace.rstrip('/')}/{node}/get_parameters"
        response = graph.probe.call_service(GetParameters, service, GetParameters.Request(names=list(expected)))
        assert dict(zip(expected, map(parameter_value_to_python, response.values), strict=False)) == expected, node


def start_nodes(graph, arguments, **parameters_by_node):
    """Starts nodes as the launch files do, and checks that they declare their parameters."""
    files, nodes = stages.get_parameter_files(arguments), []
    for name, parameters in parameters_by_node.items():
        remap = (stages.make_range_remappings if name == "gaze_planner" else stages.make_pose_remappings)(arguments)
        nodes.append(graph.start(name, parameters, files=files, remap=remap, may_exit=name == "dataset_collector"))
    graph.wait_until_ready(*nodes)
    assert_parameters_are_set(graph, arguments, parameters_by_node)
    return nodes


def start_pose_nodes(graph, arguments, **shared):
    start_nodes(
        graph,
        arguments,
        edge_features={"map": arguments.map, **shared},
        pose_network=stages.make_network_parameters(arguments) | shared,
        consistency_gate=stages.make_head_parameters(arguments) | shared,
    )


def get_subscriber_names(graph, topic):
    return {info.node_name for info in graph.probe.get_subscriptions_info_by_topic(topic)}


def test_sim_runs_in_a_namespace_and_feeds_every_display_of_the_rviz_view(graph, room_map, monkeypatch):
    monkeypatch.chdir(graph.directory)
    launched = graphs.build_simulation_graph(SimArguments(map=room_map, namespace="left", rviz=True, record=True))
    processes = launched.start(graph)
    graph.wait_until_ready()
    assert "ERROR" not in processes["head_driver"].log  # its port was there before it started
    assert_parameters_are_set(graph, launched.arguments, launched.parameters)
    assert {key[4:] for key in yaml.safe_load(get_config_path("sim.yaml").read_text())} <= set(processes)

    urdf = build_urdf(launched.arguments)
    frames = get_link_names(urdf)
    assert launched.arguments.fixed_frame in frames
    states = graph.probe.collect_messages(JointState, "/left/corrected/joint_states")
    for joint in graph.wait_until(lambda: states and states[0].name, "corrected joint states"):
        assert f'<joint name="{joint}"' in urdf

    for display in yaml.safe_load(get_config_path("view.rviz").read_text())["Visualization Manager"]["Displays"][1:]:
        message_type = DISPLAY_TYPES[display["Class"].removeprefix("rviz_default_plugins/")]
        if message_type is String:
            assert display["Description Topic"]["Value"] == DESCRIPTION_TOPIC
        else:
            assert_display_is_fed(graph, message_type, display["Topic"], frames)

    assert not graph.probe.count_publishers("/joint_states") + graph.probe.count_publishers("/left/joint_states")
    assert {name: process.stop() for name, process in processes.items()} == dict.fromkeys(processes, 0)
    assert not [process.log for process in processes.values() if "Traceback" in process.log]
    with Bag(next(graph.directory.glob("active_gaze_left_*"))) as bag:
        assert {"/left/image", "/left/depth", "/left/corrected/joint_states", "/left/models"} <= set(bag.topics)
        drawn = {marker.ns for *_, array in bag.read_messages(["/left/markers"]) for marker in array.markers}
        assert {"seen", "models"} <= drawn


def assert_display_is_fed(graph, message_type, settings, frames):
    topic, messages = f"/left/{settings['Value']}", []
    offers = graph.wait_until(lambda: graph.probe.get_publishers_info_by_topic(topic), f"a publisher of {topic}")
    latched = settings["Durability Policy"] == "Transient Local"
    for offer in offers:
        assert offer.topic_type.endswith(f"/{message_type.__name__}")
        assert offer.qos_profile.reliability == ReliabilityPolicy.RELIABLE
        assert (offer.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL) == latched, topic
    graph.probe.subscribe(message_type, topic, messages.append, latched=latched)
    if message_type is PoseStamped:  # the exploration may be over, and its last proposal withdrawn
        graph.probe.call_service(Trigger, "/left/planner/reset")
    graph.wait_until(lambda: messages, topic)
    if message_type is PoseStamped:
        assert messages[0].header.frame_id in frames
    if message_type is MarkerArray:

        def get_markers():
            return [marker for array in list(messages) for marker in array.markers if marker.action == Marker.ADD]

        graph.wait_until(
            lambda: {"left_head_base", "left_world"} <= {m.header.frame_id for m in get_markers()}, "both halves"
        )
        assert {marker.header.frame_id for marker in get_markers()} <= frames


def test_robot_and_collect_drive_a_head_and_take_any_camera(graph, room_map):
    rig = graphs.build_simulation_graph(SimArguments(map=room_map, namespace="rig"))
    rig.start(graph, "simulated_world")
    devices = {"port": rig.arguments.port, "head": "flir", "image_topic": "/rig/image/compressed"}

    directory = graph.directory / "views"
    collect = LaunchArguments(
        **devices, dataset=str(directory), pan_range_deg="0,8", tilt_range_deg="0,0", step_deg="4"
    )
    parameters = {"head_driver": stages.make_head_driver_parameters(collect)}
    _, collector = start_nodes(
        graph, collect, **parameters, dataset_collector=stages.make_collector_parameters(collect)
    )
    rig.start(graph, "simulated_camera")  # only now, or the sweep could end before the collector is asked
    graph.wait_until(lambda: collector.process.poll() is not None, "the sweep")
    assert collector.process.returncode == 0, collector.log
    views = load_dataset(directory)
    assert np.allclose(np.degrees(views.angles), [(0, 0), (4, 0), (8, 0)], atol=0.05) and views.camera is not None

    sensors = {"depth_topic": "/rig/depth", "pose_topic": "/rig/sensor_pose", "odometry_topic": "/base/odom"}
    unplugged = str(graph.directory / "no_camera.avi")
    robot = LaunchArguments(**devices, **sensors, map=room_map, camera=unplugged)
    camera, planner = stages.make_camera_parameters(robot), stages.make_planner_parameters(robot)
    graph.wait_until_ready(graph.start("camera_driver", camera))
    assert_parameters_are_set(graph, robot, {"camera_driver": camera})
    start_nodes(graph, robot, gaze_planner=planner)
    start_pose_nodes(graph, robot)
    for topic, node in {
        "/rig/image/compressed": "edge_features",
        "/base/odom": "consistency_gate",
        **dict.fromkeys(("/rig/depth", "/rig/depth/camera_info", "/rig/sensor_pose"), "gaze_planner"),
    }.items():
        graph.wait_until(
            lambda topic=topic, node=node: node in get_subscriber_names(graph, topic), f"{node} on {topic}"
        )
    states = graph.probe.collect_messages(JointState, "corrected/joint_states")
    graph.wait_until(lambda: states and abs(math.degrees(states[-1].position[0]) - 8) < 0.5, "the corrected pan")


def evaluate_angles(map_path, bag, directory):
    """By frame, the angles that `pose evaluate` accepts, in degrees."""
    assert CliRunner().invoke(pose, ["evaluate", map_path, bag, "--out", str(directory)]).exit_code == 0
    with (directory / "frames.csv").open(encoding="utf-8-sig") as stream:
        rows = [row for row in csv.DictReader(stream) if row["accepted"] == "1"]
    return {get_frame_index(float(row["stamp"])): (float(row["pan_deg"]), float(row["tilt_deg"])) for row in rows}


def get_frame_index(stamp):
    return round((stamp - 100) / PERIOD)


def wait_for_a_corrected_second_pass(graph, states):
    def compute_errors_after_loop():
        indices = [get_frame_index(convert_stamp_to_seconds(state.header.stamp)) for state in list(states)]
        start = next((i + 1 for i, step in enumerate(np.diff(indices)) if step < -FRAMES / 2), len(indices))
        late = [(index, states[i]) for i, index in enumerate(indices) if i >= start and index > FRAMES / 2]
        return [abs(math.degrees(state.position[0]) - (index / 3 - 5)) for index, state in late]

    assert graph.wait_until(compute_errors_after_loop, "joint states after the loop")[0] < 0.2


def test_replay_gives_the_estimates_of_pose_evaluate_and_survives_a_loop(graph, room_map, foreign_bag):
    estimates = graph.probe.collect_messages(PoseWithCovarianceStamped, "estimate")
    states = graph.probe.collect_messages(JointState, "corrected/joint_states")
    replay = LaunchArguments(map=room_map, bag=foreign_bag, loop=True)
    start_pose_nodes(graph, replay, use_sim_time=True)
    start_nodes(graph, replay, bag_player=stages.make_player_parameters(replay))
    offline = evaluate_angles(room_map, foreign_bag, graph.directory)
    wait_for_a_corrected_second_pass(graph, states)
    assert not graph.probe.count_publishers("/joint_states")

    live = [
        (get_frame_index(convert_stamp_to_seconds(e.header.stamp)), decode_pose(e.pose.pose)) for e in list(estimates)
    ]
    assert len(offline) == FRAMES and len(dict(live)) > 0.9 * FRAMES  # a loaded machine may drop a frame
    for index, direction in live:
        assert np.allclose(np.degrees(compute_head_angles(direction[:3, :3])[:2]), offline[index], atol=2e-3)


def test_replay_follows_an_outside_player_through_a_loop(graph, room_map, foreign_bag):
    states = graph.probe.collect_messages(JointState, "corrected/joint_states")
    topics = {"image_topic": "/usb/image_raw", "joint_topic": "/joint_states"}
    start_pose_nodes(graph, LaunchArguments(map=room_map, bag="none", **topics), use_sim_time=True)
    names = ["edge_features", "pose_network", "consistency_gate"]
    graph.start("bag_player", {"bag": foreign_bag, "topics": list(topics.values()), "loop": True, "wait_for": names})
    wait_for_a_corrected_second_pass(graph, states)


def test_the_collector_sweeps_the_zoom_of_the_simulated_camera_and_resumes(graph, room_map):
    rig = graphs.build_simulation_graph(SimArguments(map=room_map, params=str(get_config_path("sim_zoom.yaml"))))
    rig.parameters["simulated_world"]["frame_rate"] = 15
    rig.start(graph, "simulated_world", "simulated_camera", "head_driver")
    directory = graph.directory / "views"
    arguments = LaunchArguments(dataset=str(directory), pan_range_deg="0,8", tilt_range_deg="0,0", zooms="0,1")
    first = graph.start("dataset_collector", stages.make_collector_parameters(arguments))
    graph.wait_until((directory / "00002.png").exists, "a zoomed view", timeout=240)
    first.stop()
    second = graph.start("dataset_collector", stages.make_collector_parameters(arguments), may_exit=True)
    assert second.process.wait(60) == 0, second.log
    views = load_dataset(directory)
    assert np.allclose(np.degrees(views.angles[:, 0]), [0, 8, 0, 8], atol=0.05) and list(views.zooms) == [0, 0, 1, 1]
    wide, _, zoomed, _ = (image.astype(float) for image in views.images())
    assert np.corrcoef(wide[120:360, 160:480].ravel(), zoomed[::2, ::2].ravel())[0, 1] > 0.9
    assert views.camera.fx == pytest.approx(COLOUR_CAMERA.fx)
