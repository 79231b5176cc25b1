"""The gate node: corrected joint states from estimates and dead reckoning."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from sensor_msgs.msg import CameraInfo, Image, JointState
from std_msgs.msg import Header
from visualization_msgs.msg import MarkerArray

from gaze_common.description import HeadDescription
from gaze_common.errors import GazeError
from gaze_common.messages.fields import convert_stamp_to_seconds, decode_planar_pose
from gaze_common.messages.images import decode_image
from gaze_common.messages.joints import ZOOM_JOINT, ConflictDetector, JointMerger, select_positions
from gaze_common.nodes.description import DescriptionSource
from gaze_common.nodes.messages import make_camera_info_message, make_header, make_joint_state_message
from gaze_common.nodes.node import ERROR, OK, STALE, WARN, GazeNode
from gaze_common.nodes.pairing import StampSynchronizer
from gaze_common.nodes.run import run_node
from gaze_common.nodes.settings import JointSettings, define_setting
from pan_tilt_pose.coding import Belief
from pan_tilt_pose.gate import GateConfig
from pan_tilt_pose.gate.parallax import admit_parallax
from pan_tilt_pose.nodes.direction_markers import make_direction_markers
from pan_tilt_pose.nodes.messages import (
    FrameSettings,
    estimate_of,
    fill_stamp,
    get_description,
    infer_label_signs,
    make_direction_message,
    make_verdict_message,
)
from pan_tilt_pose.pose import Fused
from pan_tilt_pose.stream import StreamGate

MARKER_PERIOD = 0.1  # seconds


@dataclass(frozen=True)
class GateSettings(JointSettings, FrameSettings):
    backlash_deg: float = define_setting(
        math.degrees(GateConfig.backlash),
        "Backlash of each joint; a smaller disagreement is no slip",
        low=0.01,
        high=20,
    )
    drift_deg: float = define_setting(
        math.degrees(GateConfig.drift), "Uncertainty that an unobserved head gains in a second", low=0.001, high=20
    )
    motion_error: float = define_setting(
        GateConfig.motion_error, "Error of reckoned motion, as a fraction of it", low=0, high=1
    )
    odometry_error: float = define_setting(GateConfig.odometry_error, "The same for a mobile base", low=0, high=1)
    max_delay: float = define_setting(GateConfig.max_delay, "Longest camera delay looked for, seconds", low=0, high=2)
    joint_timeout: float = define_setting(
        GateConfig.joint_timeout, "Seconds after which joint states count as stale", low=0.05, high=60
    )

    @property
    def config(self) -> GateConfig:
        return GateConfig(
            backlash=math.radians(self.backlash_deg),
            drift=math.radians(self.drift_deg),
            motion_error=self.motion_error,
            odometry_error=self.odometry_error,
            max_delay=self.max_delay,
            joint_timeout=self.joint_timeout,
        )


class _StampedBelief(NamedTuple):
    """Decoded on arrival, while the network node is still sending the verdict."""

    header: Header
    belief: Belief

    @classmethod
    def from_message(cls, image: Image) -> "_StampedBelief":
        return cls(image.header, Belief.from_rows(decode_image(image)))


class ConsistencyGate(GazeNode):
    """The gate and its verdicts use the map's labels, joint states the description's signs, and poses head angles."""

    def __init__(self) -> None:
        super().__init__("consistency_gate")
        self._settings = self.declare_settings(GateSettings)
        self._description = DescriptionSource(self, self._settings.joints, self._settings.head_frame)
        self._gate = StreamGate(self._settings.config)
        self._conflicts, self._merger = ConflictDetector(), JointMerger(self._settings.joints)
        self._label_signs = (1, 1)  # from labels to head angles
        self._joint_signs = np.ones(2)  # from joint positions to labels, and back
        self._latest: Fused | None = None  # since the last status
        self._pending_marker: Fused | None = None
        self._has_positions = False  # of the map; pan is then a heading in the map and no joint's angle
        self._joint_states = self.advertise(JointState, "corrected/joint_states")
        self._pose = self.advertise(PoseWithCovarianceStamped, "corrected/pose")
        self._camera_info = self.advertise(CameraInfo, "corrected/camera_info")
        self._verdict = self.advertise(DiagnosticArray, "corrected/verdict")
        self._markers = self.advertise(MarkerArray, "markers", depth=1, latched=True)
        self.subscribe(JointState, "head/joint_states", self._on_joint_state, depth=50)
        self.subscribe(Odometry, "odom", self._on_odometry, depth=50)
        pairs = StampSynchronizer(self._on_frame)
        self.subscribe(DiagnosticArray, "verdict", pairs.add_first)
        self.subscribe(Image, "belief", lambda image: pairs.add_second(_StampedBelief.from_message(image)))
        self.create_steady_timer(MARKER_PERIOD, self._publish_markers)

    def _update_signs(self, description: HeadDescription) -> None:
        joint_signs = np.multiply(description.signs, self._label_signs)
        if (joint_signs != self._joint_signs).any():
            self._gate, self._joint_signs = StreamGate(self._settings.config), joint_signs

    def _on_joint_state(self, message: JointState) -> None:
        names, head = self._settings.joints, fill_stamp(message.header, self.get_time)
        positions, stamp = select_positions(message, names), convert_stamp_to_seconds(head.stamp)
        for zoom in select_positions(message, [ZOOM_JOINT]).values():
            self._gate.add_zoom_state(stamp, zoom)
        self._conflicts.check_positions(stamp, positions)
        if (sample := self._merger.merge_positions(stamp, positions)) is None:
            return  # another publisher's joints on a shared topic, or one joint of the two
        head = head if sample[0] == stamp else make_header(sample[0], head.frame_id)
        stamp, angles = sample
        self._update_signs(self._description.require_head())
        self._gate.add_joint_state(stamp, angles * self._joint_signs)
        if not np.isfinite(angles).all():
            raise GazeError(f"invalid joint states: a position of {' or '.join(names)} is NaN or infinite")
        if self._has_positions:  # there is nothing to correct them by, but tf still needs them
            self._joint_states.publish(make_joint_state_message(head, names, angles))
        if self._gate.are_frames_overdue():
            self._publish_pose(head.stamp, self._gate.coast(stamp))

    def _on_odometry(self, message: Odometry) -> None:
        stamp = convert_stamp_to_seconds(fill_stamp(message.header, self.get_time).stamp)
        self._gate.add_odometry(stamp, *decode_planar_pose(message.pose.pose))

    def _on_frame(self, verdict: DiagnosticArray, belief: _StampedBelief) -> None:
        head = fill_stamp(verdict.header, self.get_time)
        estimate = estimate_of(verdict, belief.belief)
        description = get_description(self._description, estimate)
        if admit_parallax(estimate).accepted:  # a rejected frame may be of no region of an atlas
            self._label_signs = infer_label_signs(description, estimate)
        self._update_signs(description)
        slip_count = self._gate.slips
        fused = self._gate.update(estimate, convert_stamp_to_seconds(head.stamp))
        self._has_positions = fused.position is not None
        if fused.calibrated or not fused.fault:  # otherwise neither the camera nor the head has given an angle
            self._publish_pose(head.stamp, fused)
        if fused.camera and self._camera_info.get_subscription_count():
            self._camera_info.publish(
                make_camera_info_message(make_header(head.stamp, estimate.camera_frame), fused.camera)
            )
        self._latest = fused
        self._verdict.publish(make_verdict_message(head, self.get_name(), fused, delay=self._gate.delay))
        if self._gate.slips > slip_count:
            self.get_logger().warning(f"the head slipped by {self._format_last_slip()}")

    def _publish_pose(self, stamp: Time, fused: Fused) -> None:
        head = make_header(stamp, self._settings.get_frame(fused))
        if fused.calibrated and not self._has_positions:  # a JointState has no covariance to say it is uncorrected
            positions = dict(zip(self._settings.joints, self._joint_signs * (fused.pan, fused.tilt), strict=True))
            if fused.zoom is not None:
                positions[ZOOM_JOINT] = fused.zoom
            self._joint_states.publish(make_joint_state_message(head, positions, positions.values()))
        pan_offset = fused.base_yaw if fused.region else 0.0  # a region's frame does not turn with the base
        self._pose.publish(make_direction_message(head, fused, self._label_signs, pan_offset))
        self._latest = self._pending_marker = fused

    def _publish_markers(self) -> None:
        if (fused := self._pending_marker) is not None and self._markers.get_subscription_count():
            frame = self._settings.head_frame if fused.position is None else self._settings.map_frame
            self._markers.publish(make_direction_markers(frame, fused, self._label_signs))
            self._pending_marker = None

    def _format_last_slip(self) -> str:
        if self._gate.last_slip is None:
            return "none"
        pan, tilt = np.degrees(self._gate.last_slip)
        return f"{pan:+.2f} degrees of pan and {tilt:+.2f} of tilt"

    def update_status(self) -> None:
        fused, self._latest = self._latest, None
        if fused is None:
            self.set_status(STALE, f"no estimates, and no states of {' and '.join(self._settings.joints)}")
            return
        if fused.fault:
            level, message = ERROR, fused.fault
        elif fused.accepted:
            level, message = OK, f"tracking; {fused.notice}" if fused.notice else "tracking"
        else:
            level, message = WARN, f"{'coasting' if fused.calibrated else 'not yet located'}: {fused.reason}"
        self.set_status(
            level,
            message,
            sigma_deg=round(math.degrees(math.sqrt(fused.covariance.trace())), 4),
            offset_deg=np.degrees(fused.offset).round(3).tolist(),
            camera_delay=round(self._gate.delay, 3),
            slips=self._gate.slips,
            last_slip=self._format_last_slip(),
            region=fused.region,
        )


def main() -> None:
    run_node(ConsistencyGate)
