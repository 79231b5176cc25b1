"""The gate on streams of stamped messages. The gate node and the evaluation of bags both run this."""

import math
from dataclasses import replace

import numpy as np

from gaze_common.arrays import Array
from gaze_common.limits import MAX_BACKWARD_TIME_STEP
from pan_tilt_pose.gate import Gate, GateConfig
from pan_tilt_pose.gate.base import BaseTracker
from pan_tilt_pose.gate.clock import ClockMonitor
from pan_tilt_pose.gate.consistency import Measurement, Reckoning
from pan_tilt_pose.gate.delay import DelayEstimator
from pan_tilt_pose.gate.history import History
from pan_tilt_pose.gate.parallax import admit_parallax
from pan_tilt_pose.gate.polling import PollMonitor
from pan_tilt_pose.gate.zoom import ZoomTracker
from pan_tilt_pose.pose import Estimate, Fused, Rejection

FRAME_TIMEOUT = 0.5  # seconds without a frame, beyond the usual gap between joint states and frames
CAMERA_RESTART_GAP = 1.0  # seconds without frames, after which the camera may have another delay
SLIP_GAP = 1.5  # seconds; slips closer together than this are one slip


class StreamGate:
    """Pairs each frame with dead reckoning at its exposure, and gates it. All times are header stamps in seconds."""

    def __init__(self, config: GateConfig | None = None) -> None:
        self._gate = Gate(config)
        self._config = self._gate.config
        self._timing, self._clock = DelayEstimator(self._config), ClockMonitor()
        self._joints = History("joint states", 2)  # pan, tilt
        self._odometry = History("odometry", 3)  # yaw, x, y
        self._zoom = ZoomTracker(self._config.joint_timeout)
        self._has_positions = False  # of the map
        self._joint_stamp_at_frame = self._slip_stamp = -math.inf
        self.slips = 0
        self.last_slip: Array | None = None  # (2,) the total change of the offset
        self._reset_tracking()

    @property
    def delay(self) -> float:
        """Seconds by which images are stamped later than the joint states of the same moment."""
        return self._timing.delay

    def add_joint_state(self, stamp: float, angles: Array) -> None:
        """Dead-reckoned pan and tilt."""
        angles = np.asarray(angles, float)
        self._add_sample(self._joints, stamp, angles)
        if self._joints.last_stamp == stamp:
            self._polling.add_joint_state(stamp, angles)

    def add_zoom_state(self, stamp: float, setting: float) -> None:
        """The zoom setting that the head reports."""
        self._zoom.add_setting(stamp, setting)

    def add_odometry(self, stamp: float, x: float, y: float, yaw: float) -> None:
        """The base's pose in its odometry frame."""
        self._add_sample(self._odometry, stamp, np.array([yaw, x, y]))

    def update(self, estimate: Estimate, image_stamp: float) -> Fused:
        """The pose at which the frame was exposed."""
        estimate = admit_parallax(estimate)
        stamp, is_repeated = self._start_frame(estimate, image_stamp), self._gate.freeze_detector.is_repeated(estimate)
        fused = self._fuse_angles(estimate, image_stamp, stamp)
        return self._zoom.add_lens(fused, stamp - self.delay, estimate, is_repeated)

    def are_frames_overdue(self) -> bool:
        """As of the last joint state."""
        return abs(self._joints.last_stamp - self._joint_stamp_at_frame) > FRAME_TIMEOUT

    def coast(self, stamp: float) -> Fused:
        """The pose at the stamp of a joint state that was added, by dead reckoning from the last frame used."""
        stamps = np.full(len(self._timing.candidates), stamp)
        reckoning = self._read_reckoning(stamp, stamps, self._has_positions and not self._find_source_fault(stamp))
        fused = self._gate.coast(self._polling.widen_reckoning(reckoning), Rejection.NO_FRAMES)
        return self._zoom.add_lens(self._add_base_pose(fused), stamp, None)

    def _fuse_angles(self, estimate: Estimate, image_stamp: float, stamp: float) -> Fused:
        """`stamp` is the frame's on the clock of dead reckoning."""
        if estimate.accepted and estimate.base_state is not None and not (self._odometry or self._has_positions):
            # After a restart of the gate, pan includes a yaw of the base that only odometry can remove.
            estimate = estimate.reject(Rejection.BASE_AWAY, "unconfirmed, until odom resumes or pose_network restarts")

        # 1. Find the dead reckoning at the exposure, under each candidate delay.
        if fault := self._find_source_fault(stamp - self.delay):
            fused = self._gate.fuse_estimate(estimate.shift_pan(-self._base.yaw), None, image_stamp)
            return self._add_base_pose(replace(fused, fault=f"{fault}; estimates are not gated"))
        stamps = stamp - self._timing.candidates
        reckoning = self._read_reckoning(image_stamp, stamps, self._has_positions)

        # 2. Account for motion that the joint values do not report: the base's, and the head's between polls.
        slip = None
        if not self._has_positions:
            if self._odometry:
                estimate = self._remove_base_motion(estimate, reckoning, stamps)
            slip = self._polling.add_estimate(estimate, image_stamp)
            reckoning = self._polling.widen_reckoning(reckoning)

        # 3. Refine the delay, then gate.
        if self._is_timing_evidence(estimate, reckoning, stamp):
            self._timing.add_measurement(Measurement.from_estimate(estimate, reckoning))
        fused = self._gate.fuse_estimate(estimate, replace(reckoning, weights=self._timing.weights), image_stamp)
        fault = fused.fault or self._clock.fault or self._polling.fault or self._timing.fault
        if fault or slip is not None:
            fused = replace(fused, fault=fault, slip=fused.slip if slip is None else slip)
        if fused.slip is not None:
            self._count_slip(fused.slip, image_stamp)
        return self._add_base_pose(fused)

    @property
    def _sources(self) -> list[History]:
        """What dead reckoning needs. A camera that is fixed to a mobile base has no joints."""
        if not self._has_positions:
            return [self._joints]
        return [self._odometry, self._joints] if self._joints else [self._odometry]

    def _reset_tracking(self) -> None:
        self._gate.reset()
        self._base, self._polling = BaseTracker(self._config), PollMonitor(self._config, self._joints)

    def _add_sample(self, history: History, stamp: float, value: Array) -> None:
        if (step := history.append_sample(stamp, value)) and history in self._sources:
            self._clock.has_stepped = True
            self._joint_stamp_at_frame -= step * (history is self._joints)
            if step > MAX_BACKWARD_TIME_STEP:
                self._joint_stamp_at_frame = -math.inf
                self._reset_tracking()

    def _start_frame(self, estimate: Estimate, image_stamp: float) -> float:
        """Returns the frame's stamp on the clock of dead reckoning."""
        has_positions = estimate.position is not None
        if has_positions != self._has_positions and (has_positions or estimate.accepted):  # another kind of map
            self._has_positions = has_positions
            self._reset_tracking()
        has_restarted = CAMERA_RESTART_GAP < image_stamp - self._clock.frame_stamp < math.inf
        if self._clock.add_frame(image_stamp, self._sources[0].last_stamp) or has_restarted:
            self._timing.discount_evidence()
        self._joint_stamp_at_frame = self._joints.last_stamp
        return image_stamp + self._clock.skew

    def _find_source_fault(self, stamp: float) -> str:
        faults = (history.find_fault(stamp, self._config.joint_timeout) for history in self._sources)
        return next(filter(None, faults), "")

    def _read_reckoning(self, stamp: float, stamps: Array, has_position: bool) -> Reckoning:
        """Dead reckoning at one of `stamps` for each candidate delay. It includes odometry if `has_position`."""
        poses, variances = np.zeros((2, len(stamps), 4 if has_position else 2))
        if self._joints:
            poses[:, :2], variances[:, :2] = self._joints.predict_values(stamps)
        if has_position:
            odometry, odometry_variances = self._odometry.predict_values(stamps)
            poses[:, [0, 2, 3]] += odometry
            variances[:, [0, 2, 3]] += odometry_variances
        return Reckoning(stamp, poses, variances, self._timing.weights, has_position)

    def _remove_base_motion(self, estimate: Estimate, reckoning: Reckoning, stamps: Array) -> Estimate:
        if self._odometry.find_fault(stamps[reckoning.weights.argmax()], self._config.joint_timeout):
            stamps = np.full(len(stamps), self._odometry.last_stamp)  # stopped, or on another clock
        poses = self._odometry.predict_values(stamps)[0]
        odometry = Reckoning(reckoning.stamp, poses, np.zeros_like(poses), reckoning.weights, has_position=True)
        if estimate.accepted and estimate.base_state is not None and self._base.state is None:
            self._base.restore_state(estimate.base_state, estimate.region, odometry)
        innovation = self._gate.compute_innovation(estimate, reckoning) if estimate.accepted else None
        return self._base.remove_base_motion(estimate, odometry, innovation)

    def _add_base_pose(self, fused: Fused) -> Fused:
        if not self._odometry or self._has_positions:
            return fused
        covariance = fused.covariance + np.diag([self._base.pan_variance, 0.0])
        return replace(fused, covariance=covariance, base_yaw=self._base.yaw, base_state=self._base.state)

    def _is_timing_evidence(self, estimate: Estimate, reckoning: Reckoning, stamp: float) -> bool:
        if not estimate.accepted or reckoning.max_age:
            return False
        if self._gate.freeze_detector.is_repeated(estimate) and (reckoning.candidates[0] != reckoning.mean).any():
            return False  # the head has begun to move, and a frozen camera would pass for a late one
        return all(history.stamps[0] <= stamp - self._config.max_delay for history in self._sources)

    def _count_slip(self, slip: Array, stamp: float) -> None:
        if self.last_slip is not None and abs(stamp - self._slip_stamp) < SLIP_GAP:
            self.last_slip = self.last_slip + slip
        else:
            self.slips, self.last_slip = self.slips + 1, slip
        self._slip_stamp = stamp
