"""Dead reckoning for a head that cannot report its position."""

import math
import time
from collections.abc import Callable

import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.heads.head import AxisSample, AxisSpec, HeadProtocol
from pan_tilt_pose.heads.link import SerialHead
from pan_tilt_pose.heads.motion import LinearMotion


class OpenLoopHead(HeadProtocol):
    """Reports the motion that was commanded. Reports nothing until the first move's worst-case duration has passed."""

    def __init__(self, head: SerialHead, clock: Callable[[], float] = time.time) -> None:
        self.timeout_message = head.timeout_message
        self._head, self._clock = head, clock
        self._half_revolution = np.zeros(2)  # counts
        self._motion: LinearMotion | None = None
        self._valid_after = math.inf

    def open(self) -> tuple[AxisSpec, AxisSpec]:
        axes = self._head.open()
        self._half_revolution = np.array([math.pi / abs(axis.scale) for axis in axes])
        self._motion, self._valid_after = None, math.inf
        return axes

    def read(self) -> tuple[AxisSample, AxisSample] | None:
        self._head.link.drain()
        counts, stamp = self._compute_counts(), self._clock()
        if counts is None:
            self.warning = "the head's position is unknown until it has made a move: call head/home"
            return None
        self.warning = ""
        return AxisSample(counts[0], stamp), AxisSample(counts[1], stamp)

    def move(self, counts: Array, speeds: Array) -> None:
        self._head.move(counts, speeds)
        start, now = self._compute_counts(), time.monotonic()
        if start is None:
            start, self._valid_after = counts, now + float(np.max((self._half_revolution + abs(counts)) / speeds))
        self._motion = LinearMotion(start, counts, speeds, now)

    def halt(self) -> None:
        self._head.halt()
        if (counts := self._compute_counts()) is None:
            self._valid_after = math.inf
        else:
            self._motion = LinearMotion(counts, counts, np.zeros(2), time.monotonic())

    def close(self) -> None:
        self._head.close()

    def _compute_counts(self) -> Array | None:
        now = time.monotonic()
        return self._motion.compute_position(now) if self._motion and now >= self._valid_after else None
