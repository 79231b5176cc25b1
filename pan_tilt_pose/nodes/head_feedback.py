"""What the head and the camera said of the head's angles: for the closed loop now, and for look-at in the past."""

import math
import threading
import time
from collections import deque

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray

from gaze_common.arrays import Array
from gaze_common.messages.fields import convert_stamp_to_seconds
from gaze_common.nodes.description import DescriptionSource
from gaze_common.nodes.node import GazeNode
from gaze_common.timeseries import TimeSeries
from pan_tilt_pose.gate.parallax import ParallaxMonitor, admit_parallax
from pan_tilt_pose.heads.closed_loop import MAX_MEASUREMENT_AGE, MAX_SIGMA
from pan_tilt_pose.heads.driver import Driver
from pan_tilt_pose.nodes.head_commands import InputPendingError
from pan_tilt_pose.nodes.messages import estimate_of, fused_of, infer_label_signs
from pan_tilt_pose.pose import Estimate, Fused

HISTORY_LENGTH = 4000  # samples; half of them last 10 s at the highest rate
STAMP_TOLERANCE = 1e-3  # seconds


class HeadFeedback:
    """Angles are joint positions."""

    def __init__(self, node: GazeNode, driver: Driver, description: DescriptionSource) -> None:
        self.label_signs = np.full(2, np.nan)  # from the map's labels to joint positions; the loop ignores NaN
        self._driver, self._description = driver, description
        self._lock = threading.Lock()  # guards `_reported`, which the driver's thread writes
        self._reported = TimeSeries(2, max_gap=1.0, max_hold=0.05, capacity=HISTORY_LENGTH)
        self._measured = TimeSeries(2, max_gap=0.0, max_hold=STAMP_TOLERANCE, capacity=HISTORY_LENGTH)
        self._estimates: deque[tuple[float, Estimate]] = deque(maxlen=HISTORY_LENGTH // 4)
        self._verdict_time = -math.inf
        self._parallax = ParallaxMonitor()
        node.subscribe(DiagnosticArray, "verdict", self._on_verdict)
        node.subscribe(DiagnosticArray, "corrected/verdict", self._on_corrected_verdict)

    @property
    def is_locating(self) -> bool:
        """Whether the pose pipeline is running, whatever its verdicts."""
        return time.monotonic() < self._verdict_time + MAX_MEASUREMENT_AGE

    def add_reported_angles(self, stamp: float, angles: Array) -> None:
        with self._lock:
            self._reported.add_sample(stamp, angles)

    def get_angles(self, stamp: float) -> Array:
        """Returns the command that would restore the head's pose at `stamp`, or at present for 0."""
        if stamp and self._driver.is_closed_loop and (measured := self._measured.get_value(stamp)) is not None:
            return measured
        with self._lock:
            reported = self._reported.get_value(stamp) if stamp else self._driver.angles
        if reported is None:
            raise InputPendingError(f"the head's angles at the stamp {stamp:.3f} are unknown")
        return reported - self._driver.offset

    def find_estimate(self, stamp: float) -> tuple[float, Estimate] | None:
        """Returns the stamp and the estimate of the frame at `stamp`, or of the latest for 0."""
        if not self.is_locating:
            return None
        matches = (entry for entry in reversed(self._estimates) if not stamp or abs(entry[0] - stamp) < STAMP_TOLERANCE)
        if (entry := next(matches, None)) is None and self._estimates[-1][0] < stamp:
            raise InputPendingError(f"no frame with the stamp {stamp:.3f} has been located")
        return entry

    def _on_verdict(self, message: DiagnosticArray) -> None:
        if (description := self._description.head) is None:
            return
        estimate = self._parallax.screen_estimate(admit_parallax(estimate_of(message)))
        self._estimates.append((convert_stamp_to_seconds(message.header.stamp), estimate))
        self._verdict_time = time.monotonic()
        if estimate.accepted:
            self.label_signs = np.multiply(infer_label_signs(description, estimate), description.signs)
        # Parallax biases the angles, and with a base state pan includes the base's yaw, which only the gate can remove.
        if estimate.base_state is None and not estimate.parallax_sigma:
            self._add_measurement(message, estimate)

    def _on_corrected_verdict(self, message: DiagnosticArray) -> None:
        fused = fused_of(message)
        if fused.base_state is not None and fused.calibrated and not fused.fault:
            self._add_measurement(message, fused)

    def _add_measurement(self, message: DiagnosticArray, result: Estimate | Fused) -> None:
        if result.accepted and result.position is None:  # with positions, pan is a heading and no joint's angle
            angles, sigma = result.pose.angles * self.label_signs, math.sqrt(result.covariance.diagonal().max())
            self._driver.add_measurement(stamp := convert_stamp_to_seconds(message.header.stamp), angles, sigma)
            if sigma <= MAX_SIGMA and np.isfinite(angles).all():
                self._measured.add_sample(stamp, angles)
