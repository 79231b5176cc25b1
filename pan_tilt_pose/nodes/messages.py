"""Estimates as standard messages, and back."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import PoseWithCovarianceStamped
from std_msgs.msg import Header

from gaze_common.camera import Camera
from gaze_common.description import HeadDescription
from gaze_common.errors import GazeError
from gaze_common.nodes.description import DescriptionSource
from gaze_common.nodes.messages import make_diagnostic_message, make_header, make_pose_message
from gaze_common.nodes.settings import define_setting
from pan_tilt_pose.coding import Belief
from pan_tilt_pose.directions import compute_direction
from pan_tilt_pose.pose import Estimate, Fused, Rejection


@dataclass(frozen=True)
class FrameSettings:
    head_frame: str = define_setting("head_base", "The frame in which pan and tilt are zero")
    map_frame: str = define_setting("map", "The frame of a map's x and y labels, if it has them")

    def get_frame(self, result: Estimate | Fused) -> str:
        """The frame that a pose is given in. A region of an atlas is a frame of its own."""
        return result.region or (self.head_frame if result.position is None else self.map_frame)


def fill_stamp(head: Header, get_time: Callable[[], float]) -> Header:
    """A stamp of zero means that the driver sets none. The time of arrival then replaces it."""
    return head if head.stamp.sec or head.stamp.nanosec else make_header(get_time(), head.frame_id)


def get_description(source: DescriptionSource, estimate: Estimate) -> HeadDescription:
    """A map with positions needs none: its camera may be fixed to the base, in a robot that has no head."""
    return source.require_head() if estimate.position is None else source.head or HeadDescription()


def infer_label_signs(description: HeadDescription, estimate: Estimate) -> tuple[int, int]:
    """The signs that turn the estimate's angles into pan left and tilt up."""
    image_signs = None if estimate.image_signs is None else estimate.image_signs.tolist()
    return description.infer_label_signs(image_signs, estimate.camera_frame)


def make_direction_message(
    head: Header, result: Estimate | Fused, label_signs: Sequence[int] = (1, 1), pan_offset: float = 0.0
) -> PoseWithCovarianceStamped:
    """The arguments are those of `compute_direction`."""
    pose, covariance = compute_direction(result, label_signs, pan_offset)
    message = PoseWithCovarianceStamped(header=head)
    message.pose.pose = make_pose_message(pose)
    message.pose.covariance = covariance.ravel()
    return message


def make_verdict_message(head: Header, name: str, result: Estimate | Fused, **extras: object) -> DiagnosticArray:
    """Every field but the belief, as JSON, so that nothing is rounded or wrapped on the way to the next node."""
    values = {field.name: getattr(result, field.name) for field in fields(result) if field.name != "belief"} | extras
    texts = {key: _ENCODER.encode(value) for key, value in values.items()}
    level = DiagnosticStatus.OK if result.accepted else DiagnosticStatus.WARN
    return make_diagnostic_message(head, name, level, result.reason or "accepted", texts)


def _encode_value(value: Any) -> object:
    if isinstance(value, Camera):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return value.tolist()


_ENCODER = json.JSONEncoder(default=_encode_value)


def estimate_of(verdict: DiagnosticArray, belief: Belief | None = None) -> Estimate:
    """From a message on `verdict`."""
    return _decode_verdict(verdict, Estimate, belief=belief)


def fused_of(verdict: DiagnosticArray) -> Fused:
    """From a message on `corrected/verdict`."""
    return _decode_verdict(verdict, Fused)


def _decode_verdict[Result: (Estimate, Fused)](verdict: DiagnosticArray, kind: type[Result], **values: Any) -> Result:
    """A key that an older version lacks takes its default. Unknown keys are ignored."""
    try:
        for pair in verdict.status[0].values:
            if pair.key in kind.__dataclass_fields__:
                value = json.loads(pair.value)
                values[pair.key] = np.array(value) if isinstance(value, list) else value
        if values.get("rejection"):
            values["rejection"] = Rejection(values["rejection"])
        if camera := values.get("camera"):
            values["camera"] = Camera(**camera | {"distortion": tuple(camera["distortion"])})
        return kind(**values)
    except (LookupError, TypeError, ValueError) as error:
        raise GazeError(f"the message is not a verdict ({type(error).__name__}: {error})") from error
