"""Conditions of the camera and the scene that the estimates already allow for. They are named, but are no fault."""

from pan_tilt_pose.pose import Estimate

SMOOTHING_GAIN = 0.2  # the weight of the latest frame
MIN_SKEW = 0.005
MIN_DISPLACED_FRACTION = 0.08


class NoticeMonitor:
    def __init__(self) -> None:
        self._skew = self._displaced_fraction = 0.0

    @property
    def notice(self) -> str:
        if self._skew > MIN_SKEW:
            return f"rolling shutter: the frames are skewed by {self._skew:.1%}"
        if self._displaced_fraction > MIN_DISPLACED_FRACTION:
            return f"moved object: {self._displaced_fraction:.0%} of the view is displaced against the map"
        return ""

    def add_estimate(self, estimate: Estimate) -> None:
        skew = 0.0 if estimate.parallax_sigma else estimate.skew  # parallax also skews
        self._skew += SMOOTHING_GAIN * (skew - self._skew)
        self._displaced_fraction += SMOOTHING_GAIN * (estimate.displaced_fraction - self._displaced_fraction)
