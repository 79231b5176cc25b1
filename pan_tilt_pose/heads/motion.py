"""Motion at constant speed."""

from dataclasses import dataclass

import numpy as np

from gaze_common.arrays import Array


@dataclass(frozen=True)
class LinearMotion:
    """Each axis leaves `start` at `start_time` and moves at its own speed until it reaches `target`."""

    start: Array
    target: Array
    speeds: Array
    start_time: float

    def compute_position(self, time: float) -> Array:
        travel = self.speeds * max(time - self.start_time, 0.0)
        return np.clip(self.target, self.start - travel, self.start + travel)
