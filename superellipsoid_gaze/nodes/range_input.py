"""Selects the frames of a range sensor's stream whose pose is reliable."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from rclpy.time import Time
from sensor_msgs.msg import JointState, PointCloud2
from std_msgs.msg import Header

from gaze_common.arrays import Array
from gaze_common.bags.body_frames import is_body_frame
from gaze_common.bags.transforms import WORLD_FRAMES, normalize_frame_id
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.limits import MAX_BACKWARD_TIME_STEP
from gaze_common.messages.clouds import decode_field, decode_points
from gaze_common.messages.fields import convert_stamp_to_seconds, decode_pose, get_joint_angles
from gaze_common.messages.images import decode_depth
from gaze_common.nodes.node import IMAGES, GazeNode
from gaze_common.rotations import OPTICAL_TO_BODY, make_pose_matrix
from superellipsoid_gaze.nodes.planner_settings import PlannerSettings
from superellipsoid_gaze.nodes.pose_sources import TfPoses, TopicPoses
from superellipsoid_gaze.planning.frames import build_scan, scan_of_depth
from superellipsoid_gaze.planning.sensor import compute_separation
from superellipsoid_gaze.sensing.scan import Scan

POSE_TIMEOUT = 0.5  # seconds that a frame waits for its pose
SPEED_WINDOW = 0.2  # seconds before a frame over which its speed is measured
MAX_GATE_AGE = 1.0  # maximum seconds between a frame's stamp and that of the gate's pose or joint state


@dataclass(frozen=True, eq=False)
class RangeFrame:
    """An undecoded message, and the poses at its stamp: 4x4, in the fixed frame."""

    message: Any
    header: Header  # its stamp, and the fixed frame
    pose: Array  # of the sensor
    message_pose: Array  # of the message's own frame
    head_base: Array | None
    joint_positions: Array | None  # of pan and tilt, signed as in the URDF
    pose_covariance: Array | None


class RangeInput:
    """Buffers at most two frames: one that waits for its pose, and the newest."""

    def __init__(
        self,
        node: GazeNode,
        settings: PlannerSettings,
        on_frame: Callable[[RangeFrame], None],
        on_loop: Callable[[], None],
    ) -> None:
        self.rejection_reason = ""  # of the last frame; empty if it was accepted
        self.last_frame_time = self.last_motion_time = -math.inf  # on the monotonic clock
        self.frame_count = 0
        self._node, self._settings, self._on_frame, self._on_loop = node, settings, on_frame, on_loop
        self._topic, self._tf = TopicPoses(), TfPoses(settings.fixed_frame)
        self._camera: Camera | None = None
        self._gate: PoseWithCovarianceStamped | None = None
        self._joints: tuple[float, Array] | None = None
        self._frames: list[Any] = []
        self._waiting_since, self._stamp = 0.0, -math.inf
        self._last_pose: Array | None = None
        node.subscribe(PointCloud2, "points", self._on_range_message, depth=1)
        node.subscribe(IMAGES, "depth", self._on_range_message, depth=1)
        node.subscribe_calibration("depth/camera_info", "depth", self._on_camera)
        node.subscribe(PoseStamped, "sensor_pose", self._topic.add_pose, depth=100)
        node.subscribe(PoseWithCovarianceStamped, "corrected/pose", self._on_gate_pose, depth=1)
        if settings.robot == "fixed_head":
            node.subscribe(JointState, "corrected/joint_states", self._on_joint_state, depth=1)

    def poll_frames(self) -> None:
        """Forwards the pending frame once its pose is known. Call it often: frames and poses arrive in any order."""
        self._listen_to_tf()
        if not self._frames:
            return
        frame, is_timed_out = None, time.monotonic() > self._waiting_since + POSE_TIMEOUT
        try:
            frame = self._resolve_poses(self._frames[0], is_timed_out)
            self._forward_frame(frame)
        except GazeError as error:
            if frame is None and not is_timed_out:
                return
            self.rejection_reason = str(error)
        self._frames, self._waiting_since = self._frames[1:], time.monotonic()

    def decode_scan(self, frame: RangeFrame) -> Scan:
        sensor = self._settings.sensor
        if isinstance(frame.message, PointCloud2):
            to_sensor = np.linalg.solve(frame.pose, frame.message_pose)
            points, labels = _decode_labelled_points(frame.message, self._settings.label_field)
            scan = build_scan(points @ to_sensor[:3, :3].T + to_sensor[:3, 3], frame.pose, sensor, labels)
        elif self._camera is None:
            raise GazeError("depth images need a calibration on depth/camera_info")
        else:
            scan = scan_of_depth(decode_depth(frame.message), self._camera, frame.pose, sensor)
        if scan.is_blank:
            limits = f"min_range {sensor.min_range:g} m and max_range {sensor.max_range:g} m"
            raise GazeError(f"blank frame: {len(scan.points)} valid points between {limits}")
        if scan.orientation is None and self._settings.robot != "arm":
            raise GazeError("the points do not lie along the sensor's z axis; set sensor_frame to its optical frame")
        return replace(scan, pose_covariance=frame.pose_covariance)

    def _on_range_message(self, message: Any) -> None:
        stamp = convert_stamp_to_seconds(message.header.stamp)
        if stamp < self._stamp - MAX_BACKWARD_TIME_STEP:
            self._frames = []
            self._on_loop()
        self._stamp, self.last_frame_time, self.frame_count = stamp, time.monotonic(), self.frame_count + 1
        if not self._frames:
            self._waiting_since = self.last_frame_time
        self._frames[1:] = [message]
        self.poll_frames()

    def _resolve_poses(self, message: Any, is_timed_out: bool) -> RangeFrame:
        """Returns `message` with its poses. Raises a GazeError that names any missing one."""
        stamp, own_frame = convert_stamp_to_seconds(message.header.stamp), normalize_frame_id(message.header.frame_id)
        sensor_frame, head_base = self._settings.sensor_frame or own_frame, None
        if self._topic:
            fixed, pose = self._topic.fixed_frame, self._topic.get_pose(stamp)
            if pose is None or not (is_timed_out or self._topic.has_reached(stamp)):
                raise GazeError("sensor_pose has no pose near the frame's stamp")
            if own_frame != fixed and own_frame in WORLD_FRAMES:
                raise GazeError(f"the points are in {own_frame}, but sensor_pose is in {fixed}")
            message_pose = np.eye(4) if own_frame == fixed else pose
        elif sensor_frame in WORLD_FRAMES:
            raise GazeError(f"no sensor sits at the origin of {sensor_frame}; set sensor_frame, or publish sensor_pose")
        else:
            fixed, instant = normalize_frame_id(self._settings.fixed_frame), Time.from_msg(message.header.stamp)
            pose, message_pose = self._tf.get_pose(sensor_frame, instant), self._tf.get_pose(own_frame, instant)
            pose = self._to_optical_pose(message, pose)
            with contextlib.suppress(GazeError):
                head_base = self._tf.get_pose(self._settings.head_frame, instant)
        angles = self._joints[1] if self._joints and abs(self._joints[0] - stamp) < MAX_GATE_AGE else None
        header = Header(stamp=message.header.stamp, frame_id=fixed)
        covariance = self._get_pose_covariance(stamp, pose)
        return RangeFrame(message, header, pose, message_pose, head_base, angles, covariance)

    def _to_optical_pose(self, message: Any, pose: Array) -> Array:
        """Converts the pose from tf of a depth image that is stamped with the camera's body frame."""
        is_depth_frame = not (isinstance(message, PointCloud2) or self._settings.sensor_frame)
        frame = message.header.frame_id
        if is_depth_frame and (self._tf.has_optical_descendant(frame) or is_body_frame(frame, [pose])):
            return np.asarray(pose @ make_pose_matrix(OPTICAL_TO_BODY, np.zeros(3)))
        return pose

    def _forward_frame(self, frame: RangeFrame) -> None:
        if self._last_pose is None or self._is_too_fast(self._last_pose, frame.pose):
            self._last_pose, self.last_motion_time = frame.pose, time.monotonic()
        self.rejection_reason = self._find_rejection_reason(frame)
        if not self.rejection_reason:
            self._on_frame(frame)

    def _find_rejection_reason(self, frame: RangeFrame) -> str:
        """Returns why the pose may differ from that at the exposure; empty if it is reliable."""
        stamp, earlier = convert_stamp_to_seconds(frame.header.stamp), None
        if self._topic:  # a pose with the frame's own stamp is exact at any speed
            earlier = None if stamp in self._topic.series else self._topic.get_pose(stamp - SPEED_WINDOW)
        else:
            before = Time(seconds=max(stamp - SPEED_WINDOW, 0))
            with contextlib.suppress(GazeError):
                earlier = self._tf.get_pose(self._settings.sensor_frame or frame.message.header.frame_id, before)
                earlier = self._to_optical_pose(frame.message, earlier)
        if earlier is not None and self._is_too_fast(earlier, frame.pose):
            return "the sensor is moving"
        if frame.pose_covariance is not None:
            sigma = math.degrees(math.sqrt(frame.pose_covariance.diagonal()[3:].clip(0).max()))
            if not sigma <= self._settings.max_pose_sigma_deg:
                return f"the gate's sigma exceeds max_pose_sigma_deg ({self._settings.max_pose_sigma_deg:g})"
        return ""

    def _is_too_fast(self, start: Array, end: Array) -> bool:
        """Returns whether moving from `start` to `end` in SPEED_WINDOW exceeds `max_speed` or `max_turn_rate_deg`."""
        speed, rotation_rate = (value.item() / SPEED_WINDOW for value in compute_separation(start[None], end[None]))
        return bool(speed > self._settings.max_speed or math.degrees(rotation_rate) > self._settings.max_turn_rate_deg)

    def _get_pose_covariance(self, stamp: float, pose: Array) -> Array | None:
        """Returns the gate's covariance, rotated from the head's base into the fixed frame."""
        if self._gate is None or abs(convert_stamp_to_seconds(self._gate.header.stamp) - stamp) > MAX_GATE_AGE:
            return None
        rotation = np.kron(np.eye(2), pose[:3, :3] @ (decode_pose(self._gate.pose.pose)[:3, :3] @ OPTICAL_TO_BODY).T)
        return np.asarray(rotation @ np.reshape(self._gate.pose.covariance, (6, 6)) @ rotation.T)

    def _listen_to_tf(self) -> None:
        """tf2 is imported only once it is clear that it is needed."""

        def has_publisher(topic: str) -> bool:
            return bool(self._node.count_publishers(self._node.resolve_topic_name(topic)))

        has_source = self._tf.is_started or self._topic or has_publisher("sensor_pose")
        if not has_source and (has_publisher("/tf") or has_publisher("/tf_static")):
            self._tf.start_listener(self._node)

    def _on_camera(self, camera: Camera | None) -> None:
        self._camera = camera

    def _on_gate_pose(self, message: PoseWithCovarianceStamped) -> None:
        self._gate = message

    def _on_joint_state(self, message: JointState) -> None:
        if (angles := get_joint_angles(message, self._settings.joints)) is not None:
            self._joints = convert_stamp_to_seconds(message.header.stamp), angles


def _decode_labelled_points(cloud: PointCloud2, label_field: str) -> tuple[Array, Array | None]:
    """Returns the measured points, and their instance ids if `label_field` is set."""
    if not label_field:
        return decode_points(cloud), None
    columns = np.stack([decode_field(cloud, name).ravel() for name in (*"xyz", label_field)], axis=1, dtype=float)
    columns = columns[np.isfinite(columns).all(axis=1) & columns[:, :3].any(axis=1)]
    return columns[:, :3], columns[:, 3]
