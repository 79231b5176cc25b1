"""Two motors that drive a camera through gears with backlash and slip. Radians; pairs are (pan, tilt)."""

import threading
import time
from collections import deque
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from gaze_common.arrays import Array
from pan_tilt_pose.heads.motion import LinearMotion

HISTORY_LENGTH = 1000  # moves and slips
LOST_STEP_FRACTION = 0.05  # of the steps of a motor that is driven too fast


@dataclass(frozen=True)
class _MotionSegment:
    motors: LinearMotion
    gears: Array  # the driven gears' angles at the start
    slip: Array


class Mechanism:
    """Safe to use from several threads. Times are those of `time.time()`, which ROS stamps use; None means now."""

    def __init__(self, backlash: float = 0.0, step_loss_speed: float = np.inf) -> None:
        self._half_backlash, self._step_loss_speed = backlash / 2, step_loss_speed
        zeros = np.zeros(2)
        self._history = deque([_MotionSegment(LinearMotion(zeros, zeros, zeros, 0.0), zeros, zeros)], HISTORY_LENGTH)
        self._lock = threading.RLock()

    def get_true_angles(self, stamp: float | None = None) -> Array:
        """Returns the camera's true angles, now or at a recent `stamp`."""
        state = self._compute_state(stamp)
        return state.gears + state.slip

    def get_motor_angles(self, stamp: float | None = None) -> Array:
        """Returns the angles that the head reports."""
        return self._compute_state(stamp).motors.start

    @property
    def target(self) -> Array:
        return self._compute_state(None).motors.target

    def move(self, target: ArrayLike, speeds: ArrayLike) -> None:
        with self._lock:
            state = self._compute_state(None)
            motors = replace(state.motors, target=np.array(target, float), speeds=np.array(speeds, float))
            self._history.append(replace(state, motors=motors))

    def halt(self) -> None:
        with self._lock:
            state = self._compute_state(None)
            self._history.append(replace(state, motors=replace(state.motors, target=state.motors.start)))

    def apply_slip(self, offset: ArrayLike) -> None:
        """Rotates the camera instantly, without changing the motor angles."""
        with self._lock:
            state = self._compute_state(None)
            self._history.append(replace(state, slip=state.slip + np.asarray(offset)))

    def _compute_state(self, stamp: float | None) -> _MotionSegment:
        """Returns the remainder of the segment that was active at `stamp`."""
        with self._lock:
            stamp = time.time() if stamp is None else stamp
            segment = next(
                (past for past in reversed(self._history) if past.motors.start_time <= stamp), self._history[0]
            )
        motors, position = segment.motors, segment.motors.compute_position(stamp)
        lost_motion = LOST_STEP_FRACTION * (motors.speeds > self._step_loss_speed) * (position - motors.start)
        gears = np.clip(segment.gears, position - self._half_backlash, position + self._half_backlash)
        return _MotionSegment(
            LinearMotion(position, motors.target, motors.speeds, stamp), gears, segment.slip - lost_motion
        )
