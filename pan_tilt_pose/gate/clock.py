"""Keeps the images' stamps comparable with those of dead reckoning when a clock is set back."""

import math

from gaze_common.limits import MAX_BACKWARD_TIME_STEP

MAX_LAG_JITTER = 0.1  # seconds by which the lag of frames behind dead reckoning varies in normal operation
MAX_REPEAT_COUNT = 3  # consecutive frames with the stamp of the one before


class ClockMonitor:
    """Compares the stamps of the two streams in order of arrival.

    A step reaches one stream before the other, and only one if they have separate clocks. `skew` bridges that.
    """

    def __init__(self) -> None:
        self.skew = 0.0  # seconds to add to an image's stamp
        self.frame_stamp = -math.inf
        self.has_stepped = False  # either stream went back since the last frame
        self._usual_lag = math.nan
        self._repeat_count = 0

    @property
    def fault(self) -> str:
        if self._repeat_count < MAX_REPEAT_COUNT:
            return ""
        return f"the images' stamps stay at {self.frame_stamp:.3f} s: stamp each with its time of exposure"

    def add_frame(self, stamp: float, reckoning_stamp: float) -> bool:
        """`reckoning_stamp` is that of the latest dead reckoning. Returns whether a clock stepped."""
        has_stepped, self.has_stepped = self.has_stepped or stamp < self.frame_stamp, False
        self._repeat_count = self._repeat_count + 1 if stamp == self.frame_stamp else 0
        self.frame_stamp, lag = stamp, reckoning_stamp - stamp
        change = lag - self._usual_lag
        if has_stepped or self.skew:
            if not MAX_LAG_JITTER < abs(change) < MAX_BACKWARD_TIME_STEP + MAX_LAG_JITTER:
                self.skew = 0.0
            elif has_stepped:
                self.skew = change
        if not self.skew:
            self._usual_lag = lag
        return has_stepped
