"""The latest estimates, which override the tracked pose when they agree with each other and not with it."""

from collections import deque
from dataclasses import replace

import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.gate.config import MAX_ALIGNED_RESIDUAL, GateConfig
from pan_tilt_pose.gate.consistency import Innovation, Measurement
from pan_tilt_pose.pose import subtract_poses

ALIGNED_LENGTH = 3  # aligned frames in a series
COARSE_LENGTH = 7  # network estimates in a series
MAX_MEAN_RESIDUAL = 1.2  # sigmas between consecutive network estimates, on average over a series
RESTING_PERIOD = 0.1  # seconds between the entries of a head that was displaced at rest


class Series:
    """All aligned frames count. Network estimates count only a correlation length apart."""

    def __init__(self, config: GateConfig, refined: bool) -> None:
        self.refined = refined
        self._config = config
        length = ALIGNED_LENGTH if refined else COARSE_LENGTH
        self._measurements: deque[Measurement] = deque(maxlen=length)
        self._innovations: deque[Innovation] = deque(maxlen=length - 1)
        self._last_independent: Measurement | None = None

    @property
    def inconsistency(self) -> float:
        """The sum of c over consecutive estimates. When it is high, at least one of them is wrong."""
        return sum(innovation.consistency for innovation in self._innovations)

    def add_measurement(self, measurement: Measurement, correlation_lengths: Array | None) -> bool:
        """Adds a measurement if it carries new information, and returns whether it did."""
        if self._measurements and measurement.region != self._measurements[-1].region:
            self.clear()
        if correlation_lengths is not None and not self._is_informative(measurement, correlation_lengths):
            return False
        if self._measurements:
            self._innovations.append(Innovation.from_measurements(self._measurements[-1], measurement, self._config))
        self._measurements.append(measurement)
        return True

    def clear(self) -> None:
        self._measurements.clear()
        self._innovations.clear()
        self._last_independent = None

    def find_consensus(self) -> Measurement | None:
        """The pose at the last entry, if the series is full and consistent."""
        if len(self._innovations) != self._innovations.maxlen:
            return None
        last, measurements = self._measurements[-1], self._measurements
        residuals = [innovation.normalize_residual(allow_stall=self.refined) for innovation in self._innovations]
        if self.refined:
            return last if max(residuals) < MAX_ALIGNED_RESIDUAL else None
        if np.mean(residuals) > MAX_MEAN_RESIDUAL:
            return None
        motions, variances = zip(*(entry.compute_motion(last.reckoning) for entry in measurements), strict=True)
        offsets = subtract_poses(np.array([entry.mean for entry in measurements]) + motions, last.mean)
        covariance = np.mean([entry.covariance for entry in measurements], axis=0) + np.diag(variances[0])
        return replace(last, mean=last.mean + np.median(offsets, axis=0), covariance=covariance)

    def _is_informative(self, measurement: Measurement, correlation_lengths: Array) -> bool:
        if self._last_independent is not None:
            innovation = Innovation.from_measurements(self._last_independent, measurement, self._config)
            if np.linalg.norm(innovation.motion / correlation_lengths) < 1:
                elapsed = measurement.reckoning.stamp - self._measurements[-1].reckoning.stamp
                return elapsed >= RESTING_PERIOD and innovation.normalize_residual() > MAX_MEAN_RESIDUAL
        self._last_independent = measurement
        return True
