"""The magnification of a zoom lens as a function of the head's zoom setting."""

import math
from dataclasses import dataclass

import numpy as np

from gaze_common.arrays import Array


@dataclass(frozen=True, eq=False)
class ZoomCurve:
    """A table, interpolated and extrapolated linearly in the logarithm of the magnification."""

    settings: Array  # (N,) in the unit of the survey's `zoom` column; strictly monotonic
    magnifications: Array  # (N,) focal length over the keyframes'; strictly increasing

    def __post_init__(self) -> None:
        steps = np.diff(self.settings)
        is_monotonic = len(steps) > 0 and ((steps > 0).all() or (steps < 0).all())
        if not is_monotonic or not (np.diff(self.magnifications, prepend=0) > 0).all():
            raise ValueError("the zoom curve is not strictly monotonic")

    def to_setting(self, magnification: float) -> float:
        return _interpolate_linearly(math.log(magnification), np.log(self.magnifications), self.settings)

    def to_magnification(self, setting: float) -> float:
        sign = np.sign(self.settings[1] - self.settings[0])
        return math.exp(_interpolate_linearly(sign * setting, sign * self.settings, np.log(self.magnifications)))


def _interpolate_linearly(x: float, xs: Array, ys: Array) -> float:
    """Like `np.interp`, but it extends the first and the last segment."""
    n = min(max(int(xs.searchsorted(x)), 1), len(xs) - 1)
    return float(ys[n - 1] + (x - xs[n - 1]) * (ys[n] - ys[n - 1]) / (xs[n] - xs[n - 1]))
