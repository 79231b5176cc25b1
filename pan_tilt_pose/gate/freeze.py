"""A frozen camera: the same pixels while the joints move. A stalled motor differs by its new sensor noise."""

from dataclasses import replace

import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.gate.config import GateConfig
from pan_tilt_pose.gate.consistency import Reckoning
from pan_tilt_pose.pose import Estimate, Rejection, subtract_poses

FAULT_DURATION = 0.5  # seconds of rejected frames; a camera may repeat a few to fill its frame rate
DETAIL = "the frames are identical while the joints move"


class FreezeDetector:
    """Recognises a repeated frame by the network's output, which depends on the pixels alone."""

    def __init__(self, config: GateConfig) -> None:
        self._config = config
        self._first: tuple[Array, Reckoning] | None = None  # of the latest run of identical frames
        self._is_frozen = False
        self._last_valid_stamp = 0.0
        self.fault = ""

    def is_repeated(self, estimate: Estimate) -> bool:
        if self._first is None or estimate.belief is None:
            return False
        return np.array_equal(estimate.belief.probabilities[0], self._first[0])

    def screen_estimate(self, estimate: Estimate, reckoning: Reckoning) -> Estimate:
        """Rejects a repeated frame once dead reckoning has moved by more than the backlash since its first copy."""
        if self._first is None or not self.is_repeated(estimate):
            self._first = (estimate.belief.probabilities[0], reckoning) if estimate.belief else None
            self._is_frozen, self._last_valid_stamp, self.fault = False, reckoning.stamp, ""
            return estimate
        if not estimate.is_usable:  # a covered lens also repeats
            return estimate
        if self._last_valid_stamp - self._first[1].stamp < reckoning.max_age:  # the joint values are catching up
            self._first = self._first[0], replace(reckoning, stamp=self._first[1].stamp)
        motion = subtract_poses(reckoning.mean, self._first[1].mean)
        self._is_frozen |= bool((np.abs(motion) > self._config.get_tolerances(reckoning.has_position)).any())
        if not self._is_frozen:
            self._last_valid_stamp = reckoning.stamp
            return estimate
        if reckoning.stamp - self._last_valid_stamp > FAULT_DURATION:
            self.fault = Rejection.FROZEN_CAMERA.format_reason(DETAIL)
        return estimate.reject(Rejection.FROZEN_CAMERA, DETAIL)
