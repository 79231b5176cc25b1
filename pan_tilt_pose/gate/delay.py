"""How much later than the joint states the camera stamps the same moment."""

from collections import deque

import numpy as np

from pan_tilt_pose.coding import compute_softmax
from pan_tilt_pose.gate.config import GateConfig
from pan_tilt_pose.gate.consistency import Measurement
from pan_tilt_pose.pose import subtract_poses

DELAY_STEP = 0.005  # seconds between candidate delays
MAX_LEAD = 0.05  # seconds by which the images may instead be early
PAIR_INTERVAL = 0.25  # seconds between the two frames of a pair
MIN_SIGMA = 0.001  # radians of residual that quantization and timing leave under the right delay
ZERO_DELAY_LOG_ODDS = 2.0  # before any evidence, against any one other candidate
MAX_COST = 20.0  # bound on a candidate's negative log likelihood, so that a changed delay is found


class DelayEstimator:
    """A distribution over candidate delays. Each is scored by how consistent it makes pairs of estimates.

    Only acceleration distinguishes the candidates: at constant speed, a delay is equivalent to an offset.
    """

    def __init__(self, config: GateConfig) -> None:
        self._config = config
        step_counts = np.arange(-round(MAX_LEAD / DELAY_STEP), round(config.max_delay / DELAY_STEP) + 1)
        self.candidates = DELAY_STEP * step_counts
        self._prior = ZERO_DELAY_LOG_ODDS * (self.candidates == 0)
        self._costs = np.zeros(len(self.candidates))
        self._recent: deque[Measurement] = deque(maxlen=128)
        self.weights = compute_softmax(self._prior)

    @property
    def delay(self) -> float:
        """The most probable delay in seconds."""
        return float(self.candidates[self.weights.argmax()])

    @property
    def fault(self) -> str:
        if self._config.max_delay > 0 and self.weights[-1] > 0.5:
            return f"the camera's delay exceeds max_delay ({self.delay:.2f} s): fix its stamps or raise max_delay"
        return ""

    def discount_evidence(self) -> None:
        """Keeps the best delay as a prior, and makes the others plausible again."""
        self._costs = np.minimum(self._costs, ZERO_DELAY_LOG_ODDS) + np.minimum(self._costs, self._prior)
        self._recent.clear()
        self.weights = compute_softmax(self._prior - self._costs)

    def add_measurement(self, measurement: Measurement) -> None:
        """Scores an accepted estimate, whose reckoning has a row for each candidate."""
        stamp, recent = measurement.reckoning.stamp, self._recent
        if recent and (measurement.region, measurement.has_position) != (recent[-1].region, recent[-1].has_position):
            recent.clear()
        while len(recent) > 1 and stamp - recent[1].reckoning.stamp >= PAIR_INTERVAL:
            recent.popleft()
        if recent:
            weight = min(1.0, abs(stamp - recent[-1].reckoning.stamp) / PAIR_INTERVAL)  # pairs overlap in time
            self._score_pair(recent[0], measurement, weight)
        recent.append(measurement)

    def _score_pair(self, first: Measurement, second: Measurement, weight: float) -> None:
        motion = subtract_poses(second.mean, first.mean)[:2]
        residuals = motion - subtract_poses(second.reckoning.candidates, first.reckoning.candidates)[:, :2]
        noise = (first.covariance + second.covariance).diagonal()[:2]
        variance = noise + MIN_SIGMA**2 + (self._config.motion_error * motion) ** 2
        # Student's t with 3 degrees of freedom: an outlier or a slip costs nearly the same for every candidate.
        costs = self._costs + weight * 2 * np.log1p(residuals**2 / (3 * variance)).sum(axis=1)
        self._costs = np.minimum(costs - costs.min(), MAX_COST)
        self.weights = compute_softmax(self._prior - self._costs)
