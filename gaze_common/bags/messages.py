"""Standard messages for bags, made without ROS."""

from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype

from gaze_common.arrays import Array
from gaze_common.bags.reader import load_typestore
from gaze_common.rotations import quaternion_from_rotation

type Fields = dict[str, Any]  # by name; a nested message is a dictionary too


def serialise_message(type_name: str, fields: Fields) -> bytes:
    """Returns the CDR bytes of a message such as sensor_msgs/msg/Image. An omitted field is zero or empty."""
    return bytes(load_typestore().serialize_cdr(_build_message(type_name, fields), type_name))


def make_header_fields(stamp: float, frame: str = "") -> Fields:
    seconds, nanoseconds = divmod(round(stamp * 1e9), 10**9)
    return {"stamp": {"sec": seconds, "nanosec": nanoseconds}, "frame_id": frame}


def make_point_fields(position: Array) -> Fields:
    return dict(zip("xyz", position.tolist(), strict=True))


def make_pose_fields(pose: Array) -> Fields:
    """From a 4x4 transform."""
    orientation = dict(zip("xyzw", quaternion_from_rotation(pose[:3, :3]), strict=True))
    return {"position": make_point_fields(pose[:3, 3]), "orientation": orientation}


def _build_message(type_name: str, fields: Fields) -> Any:
    store = load_typestore()
    definitions = store.fielddefs[type_name][1]
    values = {name: _build_field(node_type, details, fields.get(name)) for name, (node_type, details) in definitions}
    return store.types[type_name](**fields | values)  # so an unknown name raises


def _build_field(node_type: Nodetype, details: Any, value: Any) -> Any:
    if node_type == Nodetype.NAME:
        return _build_message(details, value or {})
    if node_type == Nodetype.BASE:
        return value if value is not None else "" if details[0] == "string" else 0
    (item_type, item_details), length = details
    if item_type == Nodetype.NAME or item_details[0] == "string":
        return [_build_field(item_type, item_details, item) for item in value or ()]
    return np.asarray(np.zeros(length) if value is None else value, item_details[0]).ravel()
