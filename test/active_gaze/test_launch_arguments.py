"""The parameters that the launch arguments give each node, without ROS."""

import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from support.bags import make_message, write_bag
from support.urdf import compute_link_pose, get_link_names
from support.views import SMALL_CAMERA, render_view

from active_gaze.launching import graphs, stages
from active_gaze.launching.arguments import LaunchArguments, SimArguments
from active_gaze.launching.description import build_urdf, save_recorded_urdf
from active_gaze.simulator.stage import head_pose
from gaze_common.errors import GazeError
from gaze_common.resources import PROFILE_VARIABLES, get_config_path, make_node_environment

ROOT = Path(__file__).resolve().parents[2]
FILE = __file__  # the arguments only check that a map or a bag exists
ROBOT = f"map:={FILE} port:=/dev/ttyUSB0"
OURS, FOLLOW = f"description:={get_config_path('head.urdf')}", "points_topic:=/cloud follow:=true"
OWN_ROBOT = """<robot name="mine"><link name="torso"/><link name="neck"/><link name="face"/>
<joint name="yaw" type="continuous"><parent link="torso"/><child link="neck"/><axis xyz="0 0 1"/></joint>
<joint name="pitch" type="continuous"><parent link="neck"/><child link="face"/><axis xyz="0 -1 0"/></joint></robot>"""


def parse_arguments(command_line):
    return LaunchArguments.parse(dict(re.findall(r"(\w+):=(.*?)(?= \w+:=|$)", command_line)))


def get_urdf(command_line):
    return stages.make_head_parameters(parse_arguments(command_line))["robot_description"]


@pytest.mark.parametrize(
    ("node", "command_line", "message"),
    [
        ("network", "port:=/dev/ttyUSB0", "map:= is missing"),
        ("head_driver", f"map:={FILE}", "port:= is missing"),
        ("head_driver", "map:=absent.map", "map:=absent.map does not exist"),
        ("head_driver", f"{ROBOT} params:=absent.yaml", "params:=absent.yaml does not exist"),
        ("head_driver", f"{ROBOT} rviz:=maybe", "must be true or false"),
        ("head_driver", f"{ROBOT} namespace:=left-head", "letters, digits"),
        ("head_driver", f"{ROBOT} follow:=true", "needs the planner"),
        ("head_driver", f"{ROBOT} depth_topic:=a points_topic:=b", "not both"),
        ("head_driver", f"{ROBOT} depth_frame:=d435", "go together"),
        ("head_driver", f"{ROBOT} depth_frame:=d435 depth_mount:=0 0 nan 0 0 0", "must be 6 numbers"),
        ("head_driver", f"{ROBOT} head_mount:=0 0 1 0 0 0", "parent_frame:= is missing"),
        ("head_driver", f"{ROBOT} description:=none parent_frame:=base_link", "your own description"),
        ("head_driver", f"{ROBOT} description:={FILE}", "not a readable URDF"),
        ("head_driver", f"{ROBOT} {OURS} pan_joint:=yaw", "set pan_joint to one of"),
        ("head_driver", f"{ROBOT} depth_frame:=head_base depth_mount:=0 0 0 0 0 0", "its roots are: none"),
        ("head_driver", f"{ROBOT} {OURS} head_frame:=head_pan_link parent_frame:=map", "must be a link that carries"),
        (
            "head_driver",
            f"{ROBOT} {OURS} {FOLLOW} head_frame:=camera_link",
            "must be a link that carries joint head_pan_joint",
        ),
        ("collector", "port:=/dev/ttyUSB0", "dataset:= is missing"),
        ("collector", "port:=/dev/ttyUSB0 dataset:=room pan_range_deg:=40", "must be 2 numbers"),
        ("player", f"map:={FILE}", "bag:= is missing"),
        ("player", f"map:={FILE} bag:={FILE} rate:=fast", "must be a number"),
        ("head", "panorama:=absent.jpg", "does not exist"),
    ],
)
def test_an_invalid_argument_gives_one_line_that_names_it(node, command_line, message):
    with pytest.raises(GazeError, match=re.escape(message)) as error:
        getattr(stages, f"make_{node}_parameters")(parse_arguments(command_line))
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(("pan", "tilt"), [(0.6, 0.0), (0.0, 0.3), (-0.4, -0.2)])
def test_the_model_rotation_matches_the_image_motion(pan, tilt):
    """The pose that tf would give the camera must carry one rendered frame onto another."""
    urdf = get_urdf(ROBOT)
    ahead, turned = (
        compute_link_pose(urdf, "camera_optical_frame", {"head_pan_joint": p, "head_tilt_joint": t})[:3, :3]
        for p, t in ((0, 0), (pan, tilt))
    )
    homography = SMALL_CAMERA.matrix @ turned.T @ ahead @ np.linalg.inv(SMALL_CAMERA.matrix)
    first, second = render_view(0, 0), render_view(*np.degrees([pan, tilt]))
    overlap = cv2.warpPerspective(np.full_like(first, 255), homography, first.shape[::-1]) == 255
    predicted = cv2.warpPerspective(first, homography, first.shape[::-1])
    assert overlap.mean() > 0.3 and np.corrcoef(predicted[overlap], second[overlap])[0, 1] > 0.95
    assert np.sign(turned[1:, 2].round(9)).tolist() == np.sign([pan, tilt]).tolist()  # left is +y, up is +z


def test_the_simulated_head_is_mounted_at_the_simulators_viewpoint():
    urdf = graphs.build_simulation_graph(SimArguments(map=FILE)).parameters["consistency_gate"]["robot_description"]
    pose = compute_link_pose(urdf, "camera_optical_frame", {"head_pan_joint": 1, "head_tilt_joint": 0.3})
    assert np.allclose(pose, head_pose(1, 0.3))


def test_two_heads_share_no_frame_and_no_joint():
    lines = [f"{ROBOT} namespace:={name} parent_frame:=base_link" for name in ("l", "/a/r")]
    assert get_link_names(get_urdf(lines[0])) & get_link_names(get_urdf(lines[1])) == {"base_link"}
    for line, prefix in zip(lines, ("l_", "a_r_"), strict=True):
        arguments = parse_arguments(line)
        assert stages.make_head_driver_parameters(arguments)["pan_joint"] == f"{prefix}head_pan_joint"
        angles, frame = (
            dict.fromkeys(arguments.joints.values(), 0.5),
            stages.make_camera_parameters(arguments)["frame_id"],
        )
        assert np.allclose(compute_link_pose(get_urdf(line), frame, angles), head_pose(0.5, 0.5, np.zeros(3)))


@pytest.mark.parametrize("frame", ["d435_link", "camera_link"])  # the second is a name that our URDF has too
def test_a_depth_camera_is_mounted_on_the_tilt_link(frame):
    mount = f"depth_frame:={frame} depth_mount:=0.1 0 0.05 0 0 0"
    line = f"{ROBOT} depth_topic:=/d435/depth/image_rect_raw/compressedDepth {mount} follow:=true"
    pose = compute_link_pose(get_urdf(line), frame, {"head_pan_joint": np.pi / 2, "head_tilt_joint": 0})
    assert np.allclose(pose[:3, 3], (0, 0.1, 0.05))
    assert stages.make_range_remappings(parse_arguments(line))["depth/camera_info"] == "/d435/depth/camera_info"
    assert stages.make_planner_parameters(parse_arguments(line))["follow"] is True


@pytest.mark.parametrize("tilt_sign", [1, -1])
def test_the_users_description_reaches_the_nodes_with_its_own_axes(tmp_path, tilt_sign):
    (tmp_path / "robot.urdf").write_text(OWN_ROBOT.replace("0 -1 0", f"0 {-tilt_sign} 0"))
    names = "pan_joint:=yaw tilt_joint:=pitch head_frame:=torso depth_frame:=tof depth_mount:=1,0,0,0,0,0"
    urdf = get_urdf(f"{ROBOT} description:={tmp_path / 'robot.urdf'} {names} {FOLLOW}")
    assert np.allclose(compute_link_pose(urdf, "tof", {"yaw": 0, "pitch": np.pi / 2})[:3, 3], (0, 0, tilt_sign))


def test_the_robots_own_description_is_awaited_recorded_and_replayed():
    live, replay = (parse_arguments(f"{line} description:=none") for line in (ROBOT, f"bag:={FILE}"))
    assert stages.make_head_driver_parameters(live)["description_topic"] == "/robot_description"
    recorded, played = stages.make_recorder_parameters(live), stages.make_player_parameters(replay)
    assert {"/tf", "/tf_static", "/robot_description"} <= set(recorded["topics"]) & set(played["optional_topics"])


def test_a_replay_uses_the_recorded_description_unless_another_is_given(tmp_path):
    live, executable = parse_arguments(f"{ROBOT} namespace:=left"), str(Path(sys.executable).with_name("active-gaze"))
    assert {"markers", "head/description"} <= set(stages.make_recorder_parameters(live)["topics"])
    urdf = build_urdf(live).replace('xyz="0 -1 0"', 'xyz="0 1 0"')
    assert urdf != build_urdf(live)
    bag = write_bag(tmp_path / "bag", [("/left/head/description", make_message("std_msgs/String", data=urdf))])
    replay = parse_arguments(f"bag:={bag} namespace:=left record:=true")
    replay.description = save_recorded_urdf(replay, executable, tmp_path)
    assert build_urdf(replay) == urdf
    assert "bag_recorder" in stages.make_player_parameters(replay)["wait_for"]
    for line in ("namespace:=right", "namespace:=left description:=none"):
        assert save_recorded_urdf(parse_arguments(f"bag:={bag} {line}"), executable, tmp_path) == ""


@pytest.mark.parametrize("transport", ["", "/compressed", "/zstd"])
def test_camera_info_is_beside_the_raw_topic(transport):
    arguments = parse_arguments(f"{ROBOT} image_topic:=/usb/image_raw{transport}")
    assert stages.make_pose_remappings(arguments)["camera_info"] == "/usb/camera_info"


def test_another_camera_drivers_topics_are_remapped_and_recorded():
    arguments = parse_arguments(f"{ROBOT} image_topic:=/usb/image_raw/compressed")
    assert stages.make_pose_remappings(arguments)["image"] == "/usb/image_raw/compressed"
    assert {"/usb/image_raw/compressed", "/usb/camera_info"} <= set(
        stages.make_recorder_parameters(arguments)["topics"]
    )


@pytest.mark.parametrize("bag", [FILE, "none"])
def test_a_replay_never_follows(bag):
    assert stages.make_planner_parameters(parse_arguments(f"bag:={bag} {FOLLOW}"))["follow"] is False


def test_the_launch_files_and_the_manual_have_every_argument_with_its_default():
    sources = "".join(file.read_text() for file in ROOT.glob("launch/*.py"))
    declared = set(re.findall(r'DeclareLaunchArgument\(\s*"(\w+)",\s*default_value="(.*?)"', sources))
    assert declared == {(field.name, str(field.default).lower()) for field in fields(LaunchArguments)}
    table = (ROOT / "docs/commands.md").read_text().partition("## Launch arguments")[2]
    assert all(f"`{name}`" in table for name, _ in declared)


@pytest.mark.parametrize("choice", [*PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS", "ROS_LOCALHOST_ONLY"])
def test_our_dds_profile_yields_to_the_users_configuration(monkeypatch, choice):
    monkeypatch.setattr("os.environ", {choice: "1"})
    assert not set(PROFILE_VARIABLES) & set(make_node_environment())


@pytest.mark.parametrize(("distribution", "prefix"), [("jazzy", "RTPS"), ("lyrical", "DDS")])
def test_our_dds_profile_is_set_by_the_name_that_the_distribution_expects(monkeypatch, distribution, prefix):
    monkeypatch.setattr("os.environ", {"ROS_DISTRO": distribution})
    profiles = {name: path for name, path in make_node_environment().items() if name in PROFILE_VARIABLES}
    assert profiles == {f"FAST{prefix}_DEFAULT_PROFILES_FILE": str(get_config_path("fastdds.xml"))}


def test_the_graphs_need_only_the_standard_library():
    program = "from active_gaze.launching import arguments, graphs\n"
    program += "graphs.build_simulation_graph(arguments.SimArguments(map='.'))"
    subprocess.run([sys.executable, "-S", "-E", "-c", program], cwd=ROOT, check=True)


def test_the_manifest_names_every_ros_package_that_is_used():
    sources = "".join(file.read_text() for file in ROOT.glob("[agps]*/**/*.py"))
    used = set(re.findall(r"(?:from|import) (\w+_msgs|\w+_srvs|\w+_interfaces|rclpy|ament_\w+|launch\w*)\b", sources))
    used |= set(re.findall(r'package="(\w+)"', (ROOT / "launch/model.launch.py").read_text()))
    declared = {entry.text for entry in ElementTree.parse(ROOT / "package.xml").findall("exec_depend")}
    optional = {"control_msgs", "moveit_msgs", "shape_msgs", "vision_msgs"}  # imported only where they are installed
    assert {"rclpy", "rviz2"} <= used <= declared | optional


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("prot", "port"),
        ("parms", "params"),
        ("RViz", "rviz"),
        ("pan_range", "pan_range_deg"),
        ("image-topic", "image_topic"),
    ],
)
def test_a_misspelt_argument_is_an_error(name, expected):
    for arguments_type in (LaunchArguments, SimArguments):
        with pytest.raises(GazeError, match=f"{name}:= is not an argument; did you mean {expected}:="):
            arguments_type.parse({name: "1"})


def test_the_arguments_of_an_including_file_are_accepted():
    names = "use_sim_time", "use_rviz", "params_file", "camera_name", "port2", "robot_description", "ros_namespace"
    assert LaunchArguments.parse(dict.fromkeys(names, "/")) == LaunchArguments()
