"""An evaluation's results as a bag for RViz and Foxglove, on the topics of the live nodes."""

import os
from pathlib import Path

import numpy as np

from gaze_common.arrays import Array
from gaze_common.bags.messages import Fields, make_header_fields, make_point_fields, make_pose_fields, serialise_message
from gaze_common.bags.writer import BagWriter
from gaze_common.description import HeadDescription
from gaze_common.errors import GazeError
from gaze_common.messages.joints import ZOOM_JOINT
from gaze_common.outputs import check_output
from pan_tilt_pose.directions import compute_direction, compute_direction_shapes
from pan_tilt_pose.pose import Estimate, Fused

JOINT_NAMES = ("head_pan_joint", "head_tilt_joint", ZOOM_JOINT)
OK, WARN, ERROR = 0, 1, 2  # of DiagnosticStatus
LATCHED_TOPICS = ("markers",)
MIN_MARKER_INTERVAL = 0.09  # seconds; about the gate node's 10 Hz


class ResultsBag:
    """The directory is created with the first frame, so an evaluation that is refused leaves nothing."""

    def __init__(self, path: Path) -> None:
        if os.path.lexists(path):
            raise GazeError(f"cannot write the bag {path}: it exists; choose a new directory")
        check_output(path)
        self._path = path
        self._writer: BagWriter | None = None
        self._time_ns, self._marker_stamp = 0, -np.inf
        self._label_signs = (1, 1)

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def add_frame(self, stamp: float, reduced: Array, estimate: Estimate, fused: Fused | None) -> None:
        """`stamp` is in seconds. Log times never decrease, even where the stamps start again."""
        self._time_ns = max(self._time_ns, round(stamp * 1e9))
        if estimate.accepted and estimate.image_signs is not None:
            self._label_signs = HeadDescription().infer_label_signs(estimate.image_signs.tolist())
        header = make_header_fields(stamp, "head_base" if estimate.position is None else "map")
        height, width = reduced.shape
        image = {"header": header, "height": height, "width": width, "step": width, "encoding": "mono8"}
        self._write("reduced", "sensor_msgs/msg/Image", image | {"data": reduced})
        if estimate.accepted:
            self._write_pose("estimate", header, estimate)
        if fused and fused.calibrated:
            self._write_pose("corrected/pose", header, fused)
            positions = [fused.pan, fused.tilt, *([] if fused.zoom is None else [fused.zoom])]
            joint_state = {"header": header, "name": JOINT_NAMES[: len(positions)], "position": positions}
            self._write("corrected/joint_states", "sensor_msgs/msg/JointState", joint_state)
        result, is_marker_due = fused or estimate, not 0 <= stamp - self._marker_stamp < MIN_MARKER_INTERVAL
        if is_marker_due and (result.accepted or (fused and fused.calibrated)):
            self._marker_stamp = stamp
            self._write_markers(header["frame_id"], result)
        fault = fused.fault if fused else ""
        level = ERROR if fault else OK if result.accepted else WARN
        status = {"level": level, "name": "evaluation", "message": fault or result.reason or "accepted"}
        self._write("diagnostics", "diagnostic_msgs/msg/DiagnosticArray", {"header": header, "status": [status]})

    def _write_pose(self, topic: str, header: Fields, result: Estimate | Fused) -> None:
        pose, covariance = compute_direction(result, self._label_signs, 0.0)
        fields = {"header": header, "pose": {"pose": make_pose_fields(pose), "covariance": covariance}}
        self._write(topic, "geometry_msgs/msg/PoseWithCovarianceStamped", fields)

    def _write_markers(self, frame: str, result: Estimate | Fused) -> None:
        shared = {"header": make_header_fields(0.0, frame), "pose": make_pose_fields(np.eye(4))}
        markers = [
            shared
            | {"ns": shape.namespace, "type": shape.marker_type, "scale": dict.fromkeys("xyz", shape.scale)}
            | {"points": list(map(make_point_fields, shape.points)), "color": shape.colour}
            for shape in compute_direction_shapes(result, self._label_signs)
        ]
        self._write("markers", "visualization_msgs/msg/MarkerArray", {"markers": markers})

    def _write(self, topic: str, type_name: str, fields: Fields) -> None:
        self._writer = self._writer or BagWriter(self._path)
        self._writer.write(
            topic, type_name, self._time_ns, serialise_message(type_name, fields), topic in LATCHED_TOPICS
        )
