"""Estimates from a stream's stamps how many frames are missing."""

import math
from collections import deque
from statistics import fmean

INTERVAL_COUNT = 32  # of recent intervals between frames
JITTER_QUANTILE = 0.9  # longer intervals are outliers, such as earlier losses


class StampGapEstimator:
    def __init__(self) -> None:
        self._stamp: float | None = None
        self._intervals: deque[float] = deque(maxlen=INTERVAL_COUNT)

    def estimate_lost_count(self, stamp: float) -> int:
        """Takes each stamp in seconds. Returns the frame periods skipped beyond the usual jitter, or 0 if unknown."""
        previous, self._stamp = self._stamp, stamp
        if previous is None or stamp == previous:
            return 0
        interval, history = abs(stamp - previous), sorted(self._intervals)  # a replayed bag steps backwards
        self._intervals.append(interval)
        if not history:
            return 0
        inliers = history[: 1 + math.ceil(JITTER_QUANTILE * (len(history) - 1))]
        return max(round((interval - inliers[-1]) / fmean(inliers)), 0)
