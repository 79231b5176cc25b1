"""The robot description: config/head.urdf or the user's URDF, with the names and mounts that the arguments give."""

import posixpath
import subprocess
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from active_gaze.launching.arguments import DESCRIPTION_TOPIC, NONE, LaunchArguments
from gaze_common.description import MAX_URDF_BYTES, find_joint, get_link, get_names, parse_urdf, read_head
from gaze_common.errors import GazeError
from gaze_common.resources import get_config_path

ORIGIN = "x y z roll pitch yaw, in metres and radians"


def build_urdf(arguments: LaunchArguments) -> str | None:
    """Returns None if the user's robot publishes the description and the transforms."""
    has_depth_mount = arguments.depth_frame or arguments.depth_mount
    has_head_mount = arguments.parent_frame or arguments.head_mount
    if arguments.description == NONE:
        if has_depth_mount or has_head_mount:
            raise GazeError(f"with description:={NONE}, the head and depth camera are mounted in your own description")
        return None
    robot = _load_user_urdf(arguments) if arguments.description else _load_default_urdf(arguments)
    if has_head_mount:
        arguments.require_value("parent_frame", "the frame in which head_mount is given")
        origin = arguments.parse_floats("head_mount", 6, ORIGIN) or [0.0] * 6
        _attach_link(robot, arguments.parent_frame, arguments.head_frame, origin)
    if has_depth_mount:
        if not (arguments.depth_frame and arguments.depth_mount):
            raise GazeError(f"depth_frame:= and depth_mount:= go together: a frame, and its {ORIGIN}")
        tilt_link = get_link(find_joint(robot, arguments.tilt_joint, "tilt_joint"), "child")
        _attach_link(robot, tilt_link, arguments.depth_frame, arguments.parse_floats("depth_mount", 6, ORIGIN))
    roots = sorted({*get_names(robot, "link")} - {get_link(joint, "child") for joint in robot.findall("joint")})
    if len(roots) != 1:
        raise GazeError(
            f"the frames must form one tree, but its roots are: {', '.join(roots) or 'none'}; "
            "check description:=, parent_frame:= and depth_frame:="
        )
    return tostring(robot, encoding="unicode")


def save_recorded_urdf(arguments: LaunchArguments, executable: str, directory: Path) -> str:
    """Saves the description that `record:=true` put in the bag, and returns the file; "" if there is none to use.

    `executable` is the active-gaze command, since the Python of `ros2 launch` lacks the libraries that read bags.
    """
    if arguments.description or arguments.bag in ("", NONE):
        return ""
    topic = posixpath.join(arguments.namespace, DESCRIPTION_TOPIC)
    result = subprocess.run([executable, "head", "description", arguments.bag, "--topic", topic], capture_output=True)
    if result.returncode:
        raise GazeError(f"bag:= cannot be read: {result.stderr.decode(errors='replace').strip()}")
    if not result.stdout:
        return ""
    (path := directory / "recorded.urdf").write_bytes(result.stdout)
    return str(path)


def _load_default_urdf(arguments: LaunchArguments) -> Element:
    names = {f"head_{role}": name for role, name in arguments.joints.items()}
    names |= {"head_base": arguments.head_frame, "camera_optical_frame": arguments.camera_frame}
    robot = parse_urdf(get_config_path("head.urdf").read_bytes())
    for path, key in (("link", "name"), ("joint", "name"), ("joint/parent", "link"), ("joint/child", "link")):
        for element in robot.findall(path):
            name = element.attrib[key]
            element.set(key, names.get(name, arguments.prefix + name))
    return robot


def _load_user_urdf(arguments: LaunchArguments) -> Element:
    try:
        with Path(arguments.description).open("rb") as stream:
            robot = parse_urdf(stream.read(MAX_URDF_BYTES + 1))
        read_head(robot, list(arguments.joints.values()), arguments.head_frame)  # fails before any node starts
    except (OSError, GazeError) as error:
        raise GazeError(f"description:={arguments.description}: {error}") from error
    return robot


def _attach_link(robot: Element, parent: str, child: str, origin: list[float]) -> None:
    """Adds a fixed joint. A link has one parent, so any other joint to `child` is removed."""
    for joint in robot.findall("joint"):
        if get_link(joint, "child") == child:
            robot.remove(joint)
    for link in (parent, child):
        if link not in get_names(robot, "link"):
            SubElement(robot, "link", name=link)
    joint = SubElement(robot, "joint", name=f"{child}_mount", type="fixed")
    SubElement(joint, "parent", link=parent)
    SubElement(joint, "child", link=child)
    SubElement(joint, "origin", xyz=" ".join(map(str, origin[:3])), rpy=" ".join(map(str, origin[3:])))
