"""Compares a head's motion with the commands that it was sent. Radians and seconds; pairs are (pan, tilt)."""

import math

import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.heads.mapping import AXES, JointMapping

TARGET_TOLERANCE = math.radians(1.0)  # a loaded servo stops short of its target
MAX_DRIFT = math.radians(0.5)  # after arrival; beyond it, something else has moved the axis
MIN_MOTION = math.radians(0.1)  # or 1.5 steps; less is encoder noise
PROGRESS_TIMEOUT = 0.5
START_TIMEOUT = 2.0
STOP_WINDOW = 0.2  # the head has stopped if it moves by less than MIN_MOTION in this time
STOP_TIMEOUT = 2.5
SETTLE_TIME = 1.0  # at rest near the target; a network camera can take this long to start a short move
ZOOM_TOLERANCE, MIN_ZOOM_MOTION = 0.01, 0.001  # of the zoom's range


class MotionMonitor:
    """Holds the state of one connection. Heads may drop a command without a reply, or follow another client."""

    def __init__(self, mapping: JointMapping) -> None:
        self.error = ""  # set when a move or a halt had no effect, until the head responds to one
        self._min_motion = np.maximum(MIN_MOTION, 1.5 * mapping.step)
        self._target = self._distance = self._min_distance = np.full(2, np.nan)
        self._progress_time = self._slack = np.zeros(2)
        self._end_time = 0.0
        self._start_angles, self._start_deadline = np.zeros(2), np.full(2, np.inf)
        self._stop_deadline: float | None = None
        self._stop_reference: tuple[float, Array] | None = None
        self._rest_angles, self._rest_times = np.full(2, np.nan), np.zeros(2)  # where and since when each axis rests
        self._zoom_target: float | None = None
        self._rest_zoom, self._zoom_rest_time = math.nan, 0.0

    @property
    def is_stopping(self) -> bool:
        return self._stop_deadline is not None

    def start_command(self, now: float) -> None:
        """Rest before `now` says nothing about the new command."""
        self._rest_times, self._zoom_rest_time, self._zoom_target = np.full(2, now), now, None
        self._distance = np.full(2, np.nan)

    def expect_zoom(self, now: float, zoom: float) -> None:
        if zoom != self._zoom_target:
            self._zoom_target, self._zoom_rest_time = zoom, now

    def expect_move(self, now: float, angles: Array, target: Array, speeds: Array) -> None:
        self._rest_times = np.where(self._distance > TARGET_TOLERANCE, self._rest_times, now)
        self._target, self._stop_deadline = target, None
        self._distance = self._min_distance = abs(target - angles)
        self._progress_time, self._end_time = np.full(2, now), now + float(np.max(self._distance / speeds))
        self._slack = 2 * self._min_motion / speeds  # a slow move takes this long to show
        # An unanswered deadline stands, or a stream of commands would postpone it forever.
        is_pending = np.isfinite(self._start_deadline)
        self._start_angles = np.where(is_pending, self._start_angles, angles)
        deadline = np.minimum(self._start_deadline, now + START_TIMEOUT + self._slack)
        self._start_deadline = np.where(self._distance > TARGET_TOLERANCE, deadline, np.inf)

    def expect_stop(self, now: float) -> None:
        self._target = self._distance = self._min_distance = np.full(2, np.nan)
        self._zoom_target = None
        self._start_deadline = np.full(2, np.inf)
        self._stop_deadline, self._stop_reference = now + STOP_TIMEOUT, None

    def add_zoom(self, now: float, zoom: float) -> None:
        if not abs(zoom - self._rest_zoom) <= MIN_ZOOM_MOTION:
            self._rest_zoom, self._zoom_rest_time = zoom, now

    def add_angles(self, now: float, angles: Array) -> None:
        is_resting = abs(angles - self._rest_angles) <= self._min_motion
        self._rest_angles = np.where(is_resting, self._rest_angles, angles)
        self._rest_times = np.where(is_resting, self._rest_times, now)
        self._distance = abs(self._target - angles)
        self._progress_time = np.where(self._distance < self._min_distance, now, self._progress_time)
        self._min_distance = np.minimum(self._min_distance, self._distance)

        has_started = np.isfinite(self._start_deadline) & (abs(angles - self._start_angles) > self._min_motion)
        self._start_deadline = np.where(has_started, np.inf, self._start_deadline)
        if (is_overdue := now > self._start_deadline).any():
            self.error = f"the command had no effect: {AXES[is_overdue.argmax()]} did not move in {START_TIMEOUT:g} s"
        elif has_started.any():
            self.error = ""
        if self._stop_deadline is not None:
            self._check_stop(now, angles, self._stop_deadline)

    def get_tracking_axes(self, now: float) -> Array:
        """Returns, for each axis, whether it is still at the last target or approaching it."""
        is_at_target = self._distance <= self._min_distance + MAX_DRIFT
        is_approaching = now < self._progress_time + PROGRESS_TIMEOUT + self._slack
        is_approaching &= np.isfinite(self._target)
        return np.where(self._min_distance <= TARGET_TOLERANCE, is_at_target, is_approaching)

    def get_rest_duration(self, now: float) -> float:
        """Returns the seconds since any joint moved or was commanded."""
        return now - max(*self._rest_times, self._zoom_rest_time)

    def is_zooming(self, now: float) -> bool:
        return now < self._zoom_rest_time + (START_TIMEOUT if self._zoom_error > ZOOM_TOLERANCE else STOP_WINDOW)

    def has_arrived(self, now: float) -> bool:
        """Whether the head rests at the last target. A head's own "moving" flag is not used, as it can stick."""
        rest_duration = self.get_rest_duration(now)
        if self._zoom_error > ZOOM_TOLERANCE or rest_duration < STOP_WINDOW:
            return False
        is_settled = rest_duration > SETTLE_TIME + self._slack
        return bool((self._distance <= np.where(is_settled, TARGET_TOLERANCE, self._min_motion)).all())

    def find_stall(self, now: float) -> str:
        """Returns which joint rests away from its target; empty if none does."""
        is_stalled = (self._distance > TARGET_TOLERANCE) & (now > self._rest_times + START_TIMEOUT + 3 * self._slack)
        if is_stalled.any():
            axis = is_stalled.argmax()
            return f"{AXES[axis]} rests {math.degrees(self._distance[axis]):.1f} degrees from its target"
        if self._zoom_error > ZOOM_TOLERANCE and now > self._zoom_rest_time + START_TIMEOUT:
            return f"the zoom rests at {self._rest_zoom:.3f}, not {self._zoom_target:.3f}"
        return ""

    @property
    def _zoom_error(self) -> float:
        return 0.0 if self._zoom_target is None else abs(self._rest_zoom - self._zoom_target)

    def is_move_active(self, now: float) -> bool:
        """Whether the head may still be executing the last move."""
        is_unfinished = self._min_distance > TARGET_TOLERANCE
        return bool((is_unfinished & (self.get_tracking_axes(now) | (now < self._end_time))).any())

    def _check_stop(self, now: float, angles: Array, deadline: float) -> None:
        if self._stop_reference is None or (abs(angles - self._stop_reference[1]) > self._min_motion).any():
            self._stop_reference = now, angles
        if now - self._stop_reference[0] >= STOP_WINDOW:
            self._stop_deadline, self.error = None, ""
        elif now > deadline:
            self._stop_deadline, self.error = None, f"the halt had no effect: the head moves after {STOP_TIMEOUT:g} s"
