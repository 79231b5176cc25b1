"""The launch arguments as typed values. The files in launch/ declare and describe them."""

import difflib
import math
import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from gaze_common.errors import GazeError

NONE = "none"
DESCRIPTION_TOPIC = "head/description"  # not robot_description, which the user's robot may own
SIMULATED_MOUNT = "0 0 1.3 0 0 0"  # the simulator's stage, which cannot be imported without numpy
MIN_NAME_SIMILARITY = 0.9
SIM_ARGUMENTS = (
    "namespace",
    "params",
    "rviz",
    "pan_joint",
    "tilt_joint",
    "map",
    "learn",
    "record",
    "panorama",
    "object",
)


@dataclass
class LaunchArguments:
    """Construction makes paths absolute, and fills in the default names of frames and joints."""

    namespace: str = ""
    params: str = ""
    rviz: bool = False
    pan_joint: str = ""
    tilt_joint: str = ""
    description: str = ""
    head_frame: str = ""
    camera_frame: str = ""
    parent_frame: str = ""
    head_mount: str = ""
    fixed_frame: str = ""

    head: str = ""
    port: str = ""
    command_topic: str = ""
    joint_topic: str = ""
    camera: str = ""
    calibration: str = ""
    image_topic: str = ""
    info_topic: str = ""

    map: str = ""
    learn: bool = False
    odometry_topic: str = ""
    depth_topic: str = ""
    depth_info_topic: str = ""
    points_topic: str = ""
    pose_topic: str = ""
    depth_frame: str = ""
    depth_mount: str = ""

    follow: bool = False
    record: bool = False
    run: str = "all"
    dataset: str = ""
    pan_range_deg: str = ""
    tilt_range_deg: str = ""
    step_deg: str = ""
    zooms: str = ""
    bag: str = ""
    rate: float = 1.0
    loop: bool = False
    panorama: str = ""
    object: str = ""

    @classmethod
    def parse(cls, texts: Mapping[str, str]) -> Self:
        """Converts a launch context's configurations. The namespace is relative to a pushed ROS namespace."""
        _check_spelling(texts)
        values = {
            field.name: _convert_text(field.name, texts[field.name], type(field.default))
            for field in fields(cls)
            if field.name in texts
        }
        values["namespace"] = posixpath.join(texts.get("ros_namespace", "/"), texts.get("namespace", ""))
        return cls(**values)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"/?([A-Za-z_]\w*(/|$))*", self.namespace, re.ASCII):
            raise GazeError(f"namespace:={self.namespace} must be names of letters, digits and _, joined by /")
        self.namespace = "/" + self.namespace.strip("/")
        for name in ("params", "description", "calibration", "map", "bag", "panorama", "object"):
            if (text := getattr(self, name)) and not (text == NONE and name in ("description", "bag")):
                if not (path := Path(text).expanduser().absolute()).exists():
                    raise GazeError(f"{name}:={text} does not exist")
                setattr(self, name, str(path))
        self.pan_joint = self.pan_joint or f"{self.prefix}head_pan_joint"
        self.tilt_joint = self.tilt_joint or f"{self.prefix}head_tilt_joint"
        self.head_frame = self.head_frame or f"{self.prefix}head_base"
        self.camera_frame = self.camera_frame or f"{self.prefix}camera_optical_frame"
        self.fixed_frame = self.fixed_frame or self.parent_frame or self.head_frame
        if self.depth_topic and self.points_topic:
            raise GazeError("give depth_topic:= or points_topic:=, not both")
        if self.follow and not self.has_range_sensor and self.run != "drivers":
            raise GazeError("follow:=true needs the planner, so give depth_topic:= or points_topic:=")

    @property
    def prefix(self) -> str:
        """Frames and joints are global, so those of two heads must differ."""
        return "".join(f"{name}_" for name in self.namespace.split("/") if name)

    @property
    def joints(self) -> dict[str, str]:
        return {"pan_joint": self.pan_joint, "tilt_joint": self.tilt_joint}

    @property
    def has_range_sensor(self) -> bool:
        return bool(self.depth_topic or self.points_topic)

    def require_value(self, name: str, hint: str) -> None:
        if not getattr(self, name):
            raise GazeError(f"{name}:= is missing: {hint}")

    def parse_floats(self, name: str, count: int | None, meaning: str) -> list[float]:
        """Returns the numbers in argument `name`, separated by commas or spaces; none if it is empty."""
        text = getattr(self, name)
        try:
            values = [float(word) for word in text.strip("[]").replace(",", " ").split()]
        except ValueError:
            values = []
        if text and (len(values) != (count or len(values) or 1) or not all(map(math.isfinite, values))):
            raise GazeError(f"{name}:={text} must be {count or 'a list of'} numbers: {meaning}")
        return values


class SimArguments(LaunchArguments):
    """The simulator fixes the mounting, the frames and the topics."""

    @classmethod
    def parse(cls, texts: Mapping[str, str]) -> Self:
        _check_spelling(texts)
        return super().parse({name: texts[name] for name in (*SIM_ARGUMENTS, "ros_namespace") if name in texts})

    def __post_init__(self) -> None:
        super().__post_init__()
        self.parent_frame = self.fixed_frame = f"{self.prefix}world"
        self.head_mount = SIMULATED_MOUNT


def _check_spelling(names: Iterable[str]) -> None:
    """ROS ignores an undeclared argument. Other names may be an including file's, such as `camera_name` or `port2`."""
    valid_names = [field.name for field in fields(LaunchArguments)]
    for name in names:
        if (text := name.lower().replace("-", "_")).rstrip("0123456789") != text or name in valid_names:
            continue
        matches = [valid for valid in valid_names if f"{text}_deg" == valid or _is_one_edit_apart(text, valid)]
        if matches := matches or difflib.get_close_matches(text, valid_names, cutoff=MIN_NAME_SIMILARITY):
            raise GazeError(f"{name}:= is not an argument; did you mean {matches[0]}:=?")


def _is_one_edit_apart(name: str, other: str) -> bool:
    """An inserted, deleted or replaced letter, or two that are swapped, leave a common deletion."""
    first, second = ({text[:index] + text[index + 1 :] for index in range(len(text) + 1)} for text in (name, other))
    return not first.isdisjoint(second)


def _convert_text(name: str, text: str, value_type: type) -> Any:
    if value_type is bool:
        if text.lower() not in ("true", "false", "1", "0"):
            raise GazeError(f"{name}:={text} must be true or false")
        return text.lower() in ("true", "1")
    try:
        return value_type(text)
    except ValueError as error:
        raise GazeError(f"{name}:={text} must be a number") from error
