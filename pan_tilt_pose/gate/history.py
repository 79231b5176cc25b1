"""Recent dead reckoning, readable at any stamp."""

import math

import numpy as np

from gaze_common.arrays import Array
from gaze_common.limits import MAX_BACKWARD_TIME_STEP
from gaze_common.timeseries import MAX_REORDERING, TimeSeries

CAPACITY = 8192  # samples; the newer half is always kept, which is 4 s at 1 kHz
VELOCITY_PERIOD = 0.04  # minimum seconds over which a velocity is taken, to smooth out quantization
ACCELERATION_SIGMA = 2.0  # between samples, in radians or metres per second squared
STAMP_JITTER = 0.003  # seconds


class History(TimeSeries):
    """One stream of samples, whose first coordinates are angles. It stays continuous when the stream's clock steps."""

    def __init__(self, name: str, size: int, angle_count: int = 1) -> None:
        super().__init__(size, angle_count=angle_count, capacity=CAPACITY)
        self.name = name
        self.last_stamp = -math.inf
        self._is_last_finite = True

    def append_sample(self, stamp: float, value: Array) -> float:
        """Ignores a sample that is not finite or slightly out of order. Returns the seconds by which time went back."""
        self._is_last_finite = math.isfinite(stamp + value.sum())
        step = self.last_stamp - stamp
        if not self._is_last_finite or 0 < step <= MAX_REORDERING:
            return 0.0
        if step > MAX_BACKWARD_TIME_STEP:
            self.clear()
        elif step > 0:
            stamps = self.stamps
            stamps -= step + (np.median(np.diff(stamps[-9:])) if len(stamps) > 1 else VELOCITY_PERIOD)
        self.add_sample(stamp, value)
        self.last_stamp = stamp
        return max(step, 0.0)

    def find_fault(self, stamp: float, timeout: float) -> str:
        """Why there is no sample within `timeout` seconds of `stamp`; empty if there is one."""
        if stamp > self.last_stamp + timeout:
            if not self._is_last_finite:
                return f"invalid {self.name}: a value is NaN or infinite"
            return f"stale {self.name}: they have stopped, or lag the images' clock" if self else f"no {self.name}"
        if stamp < self.stamps[0] - timeout:
            return f"{self.name} on another clock: all are stamped after the images"
        return ""

    def predict_values(self, stamps: Array) -> tuple[Array, Array]:
        """(K, size) values and variances. Beyond the samples, values are extrapolated at the velocity of that end."""
        known, values = self.stamps, self.values
        first, last = known[0], known[-1]
        later = max(first + VELOCITY_PERIOD, known[min(1, len(known) - 1)])
        earlier = min(last - VELOCITY_PERIOD, known[max(0, len(known) - 2)])
        queries = np.concatenate([stamps, (later, earlier)])
        before, after = self.find_intervals(queries)
        result = self._interpolate_intervals(queries, before, after)
        for end, inner, excess in (
            (0, -2, (first - stamps) / (later - first)),
            (-1, -1, (stamps - last) / (last - earlier)),
        ):
            if max(excess[0], excess[-1]) > 0:  # `stamps` is sorted
                result[:-2] += np.maximum(excess, 0)[:, None] * self.subtract_values(values[end], result[inner])

        # The variance comes from unobserved acceleration about the nearest two samples, and from jitter.
        start, stop = known[before], known[after]
        jitter = self.subtract_values(values.take(after, 0), values.take(before, 0))
        jitter *= (STAMP_JITTER / np.maximum(stop - start, STAMP_JITTER))[:, None]
        curvature = ACCELERATION_SIGMA / 2 * (queries - start) * (queries - stop)
        return result[:-2], (curvature[:, None] ** 2 + jitter**2)[:-2]
