"""Corrects the head's target until the measured angles equal the commanded ones. Radians; pairs are (pan, tilt)."""

import math
from collections import deque

import numpy as np

from gaze_common.arrays import Array
from gaze_common.rotations import wrap_angle
from pan_tilt_pose.heads.mapping import JointMapping
from pan_tilt_pose.heads.monitor import SETTLE_TIME, START_TIMEOUT, STOP_WINDOW

TOLERANCE = math.radians(0.1)  # or one step. The loop converges to half of it, and restarts beyond it
MAX_SIGMA = math.radians(0.5)  # standard deviation above which an estimate is ignored
MAX_TRACKING_ERROR = math.radians(2.0)  # beyond it, a stationary head is jammed or under another client
MAX_HOLD_DRIFT = math.radians(0.2)  # or two steps; a head that leaves its target by more is under another client
MEASUREMENT_COUNT = 3  # consistent measurements before each correction
MAX_MEASUREMENT_AGE = 4.0  # seconds; enough for a camera of 1 Hz
MAX_CORRECTION_COUNT = 20  # consecutive; a correction within the backlash has no effect


class ClosedLoop:
    """Uses only new measurements of a stationary head, so a covered lens causes no motion."""

    def __init__(self, max_correction: float, camera_delay: float) -> None:
        """Targets stay within `max_correction` of the goal. Images may predate stamps by `camera_delay` seconds."""
        self.state = "idle"
        self.failure = ""  # why the current goal was aborted
        self._max_correction, self._camera_delay = max_correction, camera_delay
        self._measurements: deque[tuple[float, Array]] = deque(maxlen=MEASUREMENT_COUNT)
        self._goal: Array | None = None
        self._target = self.offset = np.zeros(2)  # offset: target minus goal, when they last agreed
        self._stationary_since: tuple[float, Array] | None = None  # stamp and angles
        self._correction_count = 0
        self._min_distance = self._rest_distance = np.full(2, np.inf)  # from the target: ever, and once at rest
        self.measured: Array | None = None  # the angles of a stationary head, if the camera has measured them

    def set_goal(self, goal: Array, mapping: JointMapping) -> Array:
        """Returns the first target, which compensates for the slip measured so far."""
        self._goal, self._correction_count, self.state, self.failure = goal, 0, "seeking", ""
        return self._set_target(goal + self.offset, mapping)

    def clear_goal(self) -> None:
        self._goal, self.state = None, "idle"

    def reset(self) -> None:
        """Also clears the slip offset, which a power cycle invalidates."""
        self.clear_goal()
        self.offset, self.measured, self._stationary_since = np.zeros(2), None, None

    def add_measurement(self, stamp: float, angles: Array, sigma: float) -> None:
        """Takes an accepted estimate."""
        if sigma <= MAX_SIGMA and np.isfinite(angles).all():
            self._measurements.append((stamp, angles))

    def compute_correction(self, stamp: float, reported: Array, mapping: JointMapping) -> Array | None:
        """Takes a joint state, and returns a new target if a correction is due."""
        rest_duration = self._update_rest_duration(stamp, reported, mapping)
        measured = self._get_measurements(stamp, rest_duration)
        self.measured = None if measured is None else np.median(measured, axis=0)
        if self._goal is None:
            if self.measured is not None:
                offset = wrap_angle(reported - self.measured)
                self.offset = offset if (abs(offset) <= self._max_correction).all() else np.zeros(2)
            return None
        if not self._check_arrival(abs(reported - self._target), rest_duration, mapping) or measured is None:
            return None

        error = wrap_angle(np.median(measured, axis=0) - self._goal)
        is_relaxed = self.state == "holding" or self._correction_count > MAX_CORRECTION_COUNT // 2
        tolerance = np.maximum(TOLERANCE if is_relaxed else TOLERANCE / 2, mapping.step)
        if (abs(error) <= tolerance).all():
            self.offset, self._correction_count, self.state = self._target - self._goal, 0, "holding"
            return None
        needs_correction = abs(error) > np.maximum(tolerance, np.ptp(measured, axis=0))
        if not needs_correction.any():
            return None

        target = self._target - error * needs_correction
        if (abs(target - self._goal) > self._max_correction).any():
            return self._abort("the correction would exceed max_correction_deg")
        if ((target < mapping.low - tolerance) | (target > mapping.high + tolerance)).any():
            return self._abort("the correction would exceed a joint limit")
        if self._correction_count == MAX_CORRECTION_COUNT:
            return self._abort(f"{MAX_CORRECTION_COUNT} corrections did not bring the view to the goal")
        self._correction_count, self.state = self._correction_count + 1, "seeking"
        return self._set_target(target, mapping)

    def _check_arrival(self, distance: Array, rest_duration: float, mapping: JointMapping) -> bool:
        """Whether the head rests at the target. Drops the goal if another client has moved the head, or it jams."""
        self._min_distance = np.minimum(self._min_distance, distance)
        is_settled = rest_duration > SETTLE_TIME
        has_left = (distance > self._rest_distance + np.maximum(MAX_HOLD_DRIFT, 2 * mapping.step)).any()
        if has_left or (is_settled and (distance > self._min_distance + MAX_TRACKING_ERROR / 2).any()):
            self.clear_goal()
        elif is_settled and (distance > MAX_TRACKING_ERROR).any():
            if rest_duration > START_TIMEOUT:
                self._abort("the head does not reach its target")
        elif is_settled or (
            rest_duration > STOP_WINDOW and (distance <= np.maximum(TOLERANCE / 2, mapping.step)).all()
        ):
            self._rest_distance = np.minimum(self._rest_distance, distance)
            return True
        return False

    def _update_rest_duration(self, stamp: float, reported: Array, mapping: JointMapping) -> float:
        jitter = np.maximum(1.5 * mapping.step, TOLERANCE / 4)
        if (
            self._stationary_since is None
            or stamp < self._stationary_since[0]
            or (abs(reported - self._stationary_since[1]) > jitter).any()
        ):
            self._stationary_since = stamp, reported
        return stamp - self._stationary_since[0]

    def _get_measurements(self, stamp: float, rest_duration: float) -> Array | None:
        """Returns the latest measurements, if all are recent and were taken since the head stopped."""
        earliest_stamp = stamp - min(rest_duration - self._camera_delay, MAX_MEASUREMENT_AGE)
        recent = [angles for measured_at, angles in self._measurements if measured_at > earliest_stamp]
        return np.unwrap(recent, axis=0) if len(recent) == MEASUREMENT_COUNT and stamp > earliest_stamp else None

    def _set_target(self, target: Array, mapping: JointMapping) -> Array:
        self._target, self._stationary_since = np.clip(target, mapping.low, mapping.high), None
        self._min_distance = self._rest_distance = np.full(2, np.inf)
        self.measured = None
        return self._target

    def _abort(self, reason: str) -> Array | None:
        self.reset()
        self.failure = f"the closed loop aborted: {reason}"
        return None
