"""RViz markers."""

from typing import Any

import numpy as np
from geometry_msgs.msg import Vector3
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker

from gaze_common.nodes.messages import make_pose_message


def make_marker_message(
    header: Header, namespace: str, marker_id: int, marker_type: int, scale: float, **fields: Any
) -> Marker:
    """A marker whose points are in the header's frame. `fields` are Marker's own; the colour is white unless given."""
    fields.setdefault("color", ColorRGBA(r=1.0, g=1.0, b=1.0, a=1.0))
    size = Vector3(x=scale, y=scale, z=scale)
    return Marker(
        header=header,
        ns=namespace,
        id=marker_id,
        type=marker_type,
        pose=make_pose_message(np.eye(4)),
        scale=size,
        **fields,
    )
