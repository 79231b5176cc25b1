"""Joint positions that are polled slowly and republished with new stamps, so that they repeat while the head moves."""

import math
from dataclasses import replace

import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.gate.config import UNOBSERVED_SPEED, GateConfig
from pan_tilt_pose.gate.consistency import Reckoning
from pan_tilt_pose.gate.history import History
from pan_tilt_pose.pose import Estimate, subtract_poses

MAX_POLL_PERIOD = 2.5  # seconds; motion that stays unreported for longer is a slip
MAX_ACCELERATION = 5.0  # radians per second squared; a sharper change in the images is a jump, not motion
MAX_FRAME_INTERVAL = 0.1  # seconds of acceleration that are allowed for between two frames


class PollMonitor:
    """Sums the continuous motion that the images show while the joint values repeat.

    If the values then catch up, they are polled slowly. If they do not, the head was displaced: a slip.
    """

    def __init__(self, config: GateConfig, joints: History) -> None:
        self._config, self._joints = config, joints
        self._period = 0.0  # seconds between polls; 0 while the values are current
        self._values: list[float] = []
        self._change_stamp = -math.inf
        self._is_repeating = False
        self._last_frame: tuple[float, Array, Array] | None = None  # stamp, angles and velocity
        self._unreported = np.zeros(2)
        self._suspect_stamp: float | None = None  # when `_unreported` became significant
        self._slip: Array | None = None

    @property
    def max_age(self) -> float:
        """Seconds by which the joint values may lag their stamps."""
        return self._period if self._suspect_stamp is None else MAX_POLL_PERIOD

    @property
    def fault(self) -> str:
        if self._period <= self._config.joint_timeout:
            return ""
        return "slowly polled joint states: their values repeat for over joint_timeout while the head moves"

    def widen_reckoning(self, reckoning: Reckoning) -> Reckoning:
        """Adds the uncertainty of the joint values' age."""
        if not (max_age := self.max_age):
            return reckoning
        return replace(reckoning, variances=reckoning.variances + (UNOBSERVED_SPEED * max_age) ** 2, max_age=max_age)

    def add_joint_state(self, stamp: float, angles: Array) -> None:
        previous, was_repeating, self._values = self._values, self._is_repeating, angles.tolist()
        self._is_repeating = self._values == previous
        if self._is_repeating or not previous:
            return
        interval = min(abs(stamp - self._change_stamp), MAX_POLL_PERIOD)
        self._period = min(self._period, interval) if was_repeating else 0.0
        if self._suspect_stamp is not None:
            if subtract_poses(angles, np.array(previous)) @ self._unreported > self._unreported @ self._unreported / 2:
                self._period = interval
            else:
                self._slip = self._unreported
        self._change_stamp, self._unreported, self._suspect_stamp = stamp, np.zeros(2), None

    def add_estimate(self, estimate: Estimate, stamp: float) -> Array | None:
        """Returns the unreported motion once it has proved to be a slip."""
        if self._is_repeating and not self._period and estimate.accepted and estimate.refined:
            self._add_motion(estimate.pose.angles, stamp)
        else:
            self._last_frame = None
        if self._suspect_stamp is not None and abs(stamp - self._suspect_stamp) > MAX_POLL_PERIOD:
            self._slip, self._unreported, self._suspect_stamp = self._unreported, np.zeros(2), None
        slip, self._slip = self._slip, None
        return slip if slip is not None and math.hypot(*slip) > self._config.backlash else None

    def _add_motion(self, angles: Array, stamp: float) -> None:
        last_stamp, last_angles, velocity = self._last_frame or (stamp, angles, np.zeros(2))
        step, interval = subtract_poses(angles, last_angles), max(stamp - last_stamp, 1e-3)
        self._last_frame = stamp, angles, step / interval
        tolerance = self._config.backlash + MAX_ACCELERATION / 2 * min(interval, MAX_FRAME_INTERVAL) ** 2
        if math.dist(step, velocity * interval) > tolerance:
            return
        self._unreported = self._unreported + step
        excess = math.hypot(*self._unreported) - self._config.backlash
        if self._suspect_stamp is None and excess > 0:
            # A late camera still shows the motion that was reported just before the values began to repeat.
            stamps = max(self._change_stamp, self._joints.stamps[0]) - np.linspace(0, self._config.max_delay, 8)
            reported = subtract_poses(self._joints.interpolate_values(stamps), np.array(self._values))
            if excess > np.linalg.norm(reported, axis=1).max():
                self._suspect_stamp = stamp
