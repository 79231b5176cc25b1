"""Each node's parameters and remappings, for the launch files and the process harness alike."""

import hashlib
import os
import posixpath
import tempfile
import uuid
from collections.abc import Mapping
from pathlib import Path

from active_gaze.launching.arguments import DESCRIPTION_TOPIC, NONE, LaunchArguments, SimArguments
from active_gaze.launching.description import build_urdf
from gaze_common.messages.transports import strip_transport
from gaze_common.resources import get_config_path

HEAD_INPUTS = ("image", "camera_info", "head/joint_states", "odom")
PLANNER_INPUTS = ("sensor_pose", "view_refused", "candidates", "head/limits")  # a robot may have any, or none
RANGE_INPUTS = ("depth", "depth/camera_info", "points", *PLANNER_INPUTS)
TRANSFORMS = ("/tf", "/tf_static", "/robot_description")
HEAD_REQUESTS = ("head/look_at", "head/look_at_pixel", "head/recall_preset", "head/status")
POSE_OUTPUTS = ("estimate", "verdict", "corrected/joint_states", "corrected/pose", "corrected/verdict", "head/command")
PLANNER_OUTPUTS = ("models", "next_view", "improvement", "unmodelled_points", "grasps", "grasp_details")
VIEW_TOPICS = ("markers", DESCRIPTION_TOPIC)

type Parameters = dict[str, object]


def get_parameter_files(arguments: LaunchArguments) -> list[Path]:
    """Later files override earlier ones, and launch arguments override both."""
    defaults = get_config_path("sim.yaml" if isinstance(arguments, SimArguments) else "robot.yaml")
    return [defaults, Path(arguments.params)] if arguments.params else [defaults]


def make_head_parameters(arguments: LaunchArguments) -> Parameters:
    """Returns the joints, the frame and the description, for every node that reads or commands joint positions."""
    parameters: Parameters = {**arguments.joints, "head_frame": arguments.head_frame}
    if (urdf := build_urdf(arguments)) is None:  # a bag may lack the topic, so a replay does not wait for it
        return parameters if arguments.bag else parameters | {"description_topic": "/robot_description"}
    if arguments.run == "drivers" and not arguments.description:
        return parameters  # the driver then follows the other host's description
    return parameters | {"robot_description": urdf}


def make_head_driver_parameters(arguments: LaunchArguments) -> Parameters:
    if not (arguments.head == "ros" or arguments.params):
        arguments.require_value("port", "the head's serial device, such as /dev/ttyUSB0, or its URL; or give head:=ros")
    values = {"protocol": arguments.head, "port": arguments.port}
    values |= {"state_topic": arguments.joint_topic, "command_topic": arguments.command_topic}
    values |= {"camera_frame": arguments.camera_frame, "map": arguments.map}
    return make_head_parameters(arguments) | _drop_unset(values)


def make_publisher_parameters(arguments: LaunchArguments) -> Parameters:
    """Returns those of corrected_state_publisher."""
    return make_head_parameters(arguments) | _drop_unset(
        {"state_topic": arguments.joint_topic, "camera_frame": arguments.camera_frame}
    )


def make_camera_parameters(arguments: LaunchArguments) -> Parameters:
    values = {"source": arguments.camera, "calibration": arguments.calibration, "frame_id": arguments.camera_frame}
    return _drop_unset(values)


def make_collector_parameters(arguments: LaunchArguments) -> Parameters:
    arguments.require_value("dataset", "the output directory")
    step = arguments.parse_floats("step_deg", 1, "degrees")
    dataset = str(Path(arguments.dataset).expanduser().absolute())  # ROS would read a bare `n` as a boolean
    values: Parameters = {"dataset": dataset, "step_deg": step[0] if step else None}
    values["zooms"] = arguments.parse_floats("zooms", None, "zoom settings from 0 to 1")
    for name in ("pan_range_deg", "tilt_range_deg"):
        values[name] = arguments.parse_floats(name, 2, "the lowest and the highest angle")
    return make_head_parameters(arguments) | _drop_unset(values)


def make_network_parameters(arguments: LaunchArguments) -> Parameters:
    arguments.require_value("map", "a map from `active-gaze pose train`")
    return make_head_parameters(arguments) | _drop_unset({"map": arguments.map, "learn": arguments.learn})


def make_planner_parameters(arguments: LaunchArguments) -> Parameters:
    """In a replay, `follow` is off whatever a parameter file says."""
    follow = {"follow": False} if arguments.bag else _drop_unset({"follow": arguments.follow})
    return make_head_parameters(arguments) | {"fixed_frame": arguments.fixed_frame, **follow}


def make_recorder_parameters(arguments: LaunchArguments) -> Parameters:
    """Each input is recorded under the name that it has on the robot."""
    topics = [*HEAD_INPUTS, *RANGE_INPUTS, *TRANSFORMS, *HEAD_REQUESTS, *POSE_OUTPUTS, *PLANNER_OUTPUTS, "/diagnostics"]
    topics += [*VIEW_TOPICS, "corrected/camera_info"]
    topics += ["truth/joint_states"] if isinstance(arguments, SimArguments) else []
    remappings = make_pose_remappings(arguments) | make_range_remappings(arguments)
    return {"topics": [remappings.get(topic, topic) for topic in topics]}


def make_player_parameters(arguments: LaunchArguments) -> Parameters:
    """Plays the topics that were named, and those of the other inputs that the bag has."""
    arguments.require_value("bag", f"the bag to play, or {NONE} if you play it yourself")
    transforms = TRANSFORMS if arguments.description == NONE else ()  # otherwise they would conflict with the new ones
    consumers = ["edge_features", "pose_network", "consistency_gate"]
    consumers += ["gaze_planner"] * arguments.has_range_sensor + ["bag_recorder"] * arguments.record
    values = {
        "bag": arguments.bag,
        "head_inputs": True,
        "image_topic": arguments.image_topic,
        "joint_topic": arguments.joint_topic,
        "topics": [*make_pose_remappings(arguments).values(), *make_range_remappings(arguments).values()],
        "optional_topics": ["odom", *PLANNER_INPUTS, *transforms],
        "loop": arguments.loop,
        "wait_for": consumers,
    }
    return {**_drop_unset(values), **arguments.joints, "rate": arguments.rate}


def make_simulator_parameters(arguments: SimArguments) -> tuple[Parameters, Parameters]:
    """Returns those of simulated_world and simulated_camera. Sets `arguments.port` to a new path for the head."""
    arguments.port = str(Path(tempfile.gettempdir(), f"active_gaze_head_{uuid.uuid4().hex}"))
    scene = _drop_unset({"panorama": arguments.panorama, "object": arguments.object, **arguments.joints})
    frames = {"world_frame": arguments.fixed_frame, "range_frame": f"{arguments.prefix}range_optical_frame"}
    return {**scene, **frames, "port": arguments.port}, {**scene, "frame_id": arguments.camera_frame}


def get_cached_map_path(panorama: str) -> Path:
    suffix = f"_{hashlib.sha256(os.fsencode(panorama)).hexdigest()[:12]}" if panorama else ""
    return Path(os.environ.get("ROS_HOME") or "~/.ros").expanduser() / "active_gaze" / f"sim{suffix}.map"


def make_pose_remappings(arguments: LaunchArguments) -> dict[str, str]:
    """Returns remappings to the user's camera and odometry. Our own bag player renames images and joint states."""
    topics = {"odom": arguments.odometry_topic}
    if arguments.bag == NONE:
        topics |= {"image": arguments.image_topic, "head/joint_states": arguments.joint_topic}
    elif not arguments.bag:
        info_topic = arguments.info_topic or _derive_info_topic(arguments.image_topic)
        topics |= {"image": arguments.image_topic, "camera_info": info_topic}
    return {name: topic for name, topic in topics.items() if topic}


def make_range_remappings(arguments: LaunchArguments) -> dict[str, str]:
    """Returns remappings to the user's depth camera; none if there is none."""
    info_topic = arguments.depth_topic and (arguments.depth_info_topic or _derive_info_topic(arguments.depth_topic))
    topics = {"depth": arguments.depth_topic, "depth/camera_info": info_topic, "points": arguments.points_topic}
    topics["sensor_pose"] = arguments.pose_topic
    return {name: topic for name, topic in topics.items() if topic and arguments.has_range_sensor}


def _derive_info_topic(image_topic: str) -> str:
    """Returns a ROS camera's calibration topic. A stream named `depth` has it one level down."""
    stream = strip_transport(image_topic)
    namespace = stream if posixpath.basename(stream) == "depth" else posixpath.dirname(stream)
    return image_topic and posixpath.join(namespace, "camera_info")


def _drop_unset(values: Mapping[str, object]) -> Parameters:
    """An unset argument leaves the node's default or the parameter file's value in force."""
    return {name: value for name, value in values.items() if value}
