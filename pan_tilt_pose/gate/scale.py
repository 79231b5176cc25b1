"""The ratio of measured to reckoned motion, which shows scale errors, reversed joints and stalled motors."""

from collections import deque
from itertools import compress
from statistics import median

import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.gate.config import GateConfig
from pan_tilt_pose.gate.consistency import Innovation, Measurement

JOINT_NAMES = ("pan", "tilt")
MIN_MOTION = 0.05  # radians that a joint must rotate to give a ratio, beyond the noise of the estimates
MIN_RATIO_COUNT, MAX_RATIO_COUNT = 3, 7
MAX_SCALE_ERROR = 0.05  # a ratio further from 1 is lost motion, which does not predict the next move
MAX_STALL_RATIO, MIN_STALL_COUNT = 0.1, 2  # so many consecutive ratios this near 0 are a stall


class ScaleEstimator:
    """The median of the latest ratios, for pan and for tilt."""

    def __init__(self, config: GateConfig) -> None:
        self._config = config
        self._medians, self._stall_counts = [1.0, 1.0], [0, 0]
        self._starts: list[Measurement | None] = [None, None]
        self._ratios: list[deque[float]] = [deque(maxlen=MAX_RATIO_COUNT) for _ in JOINT_NAMES]

    @property
    def scale_errors(self) -> Array:
        """(2,) the fraction by which each joint moves further than it reports."""
        return np.array([ratio - 1 if abs(ratio - 1) < MAX_SCALE_ERROR else 0.0 for ratio in self._medians])

    @property
    def reversal_remedy(self) -> str:
        """Names the joints that run against the map's sign convention; empty if none do."""
        joints = " and ".join(compress(JOINT_NAMES, (ratio < -0.5 for ratio in self._medians)))
        return joints and f"reverse the sign of {joints} in the driver or in the labels"

    @property
    def stall_fault(self) -> str:
        joints = " and ".join(compress(JOINT_NAMES, (count >= MIN_STALL_COUNT for count in self._stall_counts)))
        return joints and f"stalled motor: the joint states report motion in {joints}, but the images show none"

    def add_measurement(self, measurement: Measurement) -> None:
        for joint, (start, ratios) in enumerate(zip(self._starts, self._ratios, strict=True)):
            if start is not None and start.region == measurement.region:
                # Over less time than the camera's delay, a head that changes direction would seem reversed.
                if measurement.reckoning.stamp - start.reckoning.stamp < self._config.max_delay:
                    continue
                innovation = Innovation.from_measurements(start, measurement, self._config)
                if abs(innovation.motion[joint]) < MIN_MOTION + 4 * innovation.sigma[joint]:
                    continue
                ratio = 1 + innovation.residual[joint] / innovation.motion[joint]
                self._stall_counts[joint] = self._stall_counts[joint] + 1 if abs(ratio) < MAX_STALL_RATIO else 0
                if 0.5 < abs(ratio) < 1.5:  # any other comes from a slip or an outlier
                    ratios.append(ratio)
                if len(ratios) >= MIN_RATIO_COUNT:
                    self._medians[joint] = median(ratios)
            self._starts[joint] = measurement
