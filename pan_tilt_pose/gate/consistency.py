"""Whether estimates agree with the dead-reckoned motion between them. Vectors are ordered as `Pose.to_vector`."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.gate.config import GateConfig
from pan_tilt_pose.pose import Estimate, Pose, subtract_poses

# The variance of the change in a parallax bias, over the bias's own: between frames of one view, and of unrelated ones.
MIN_BIAS_CHANGE, MAX_BIAS_CHANGE = 0.05, 2.0
BIAS_CORRELATION_LENGTH = 0.7  # radians


@dataclass(frozen=True)
class Reckoning:
    """Dead reckoning at a frame's exposure, under each candidate for the camera's delay."""

    stamp: float
    candidates: Array  # (K, n) poses
    variances: Array  # (K, n) from interpolating between joint states
    weights: Array  # (K,) the probability of each delay
    has_position: bool
    max_age: float = 0.0  # seconds by which slowly polled joint values may lag their stamps

    @classmethod
    def from_pose(cls, stamp: float, pose: Pose) -> Self:
        """Dead reckoning that was read at the moment of exposure."""
        candidates = pose.to_vector()[None]
        return cls(stamp, candidates, np.zeros_like(candidates), np.ones(1), pose.position is not None)

    @property
    def mean(self) -> Array:
        """Under the most probable delay."""
        return np.asarray(self.candidates[self.weights.argmax()])

    def compute_motion(self, earlier: "Reckoning") -> tuple[Array, Array]:
        """The motion since `earlier`, and the variance that uncertain timing adds to it."""
        best = self.weights.argmax()
        motions = subtract_poses(self.candidates, earlier.candidates)
        variance = self.weights @ (motions - motions[best]) ** 2 + self.variances[best] + earlier.variances[best]
        return motions[best], variance


@dataclass(frozen=True)
class Measurement:
    """A pose in the map, and the dead reckoning at that time."""

    mean: Array
    covariance: Array
    reckoning: Reckoning
    region: str
    bias_sigma: float = 0.0  # the part of `covariance` in pan and tilt that frames of one view share

    @classmethod
    def from_estimate(cls, estimate: Estimate, reckoning: Reckoning) -> Self:
        mean, covariance = estimate.pose.to_vector(), estimate.pose_covariance
        return cls(mean, covariance, reckoning, estimate.region, estimate.parallax_sigma)

    @property
    def has_position(self) -> bool:
        return self.reckoning.has_position

    def compute_motion(self, later: Reckoning) -> tuple[Array, Array]:
        """The reckoned motion D from here to `later`, in the map's frame, and the variance that timing adds to it."""
        motion, variance = later.compute_motion(self.reckoning)
        if self.has_position:
            odometry_yaw = self.mean[0] - self.reckoning.candidates[later.weights.argmax(), 0]  # in the map
            cos, sin = math.cos(odometry_yaw), math.sin(odometry_yaw)
            motion[2:] = cos * motion[2] - sin * motion[3], sin * motion[2] + cos * motion[3]
            variance[2:] = variance[2:].sum()
        return motion, variance


@dataclass(frozen=True)
class Innovation:
    """Two estimates N1 and N2, compared with the reckoned motion D between them."""

    motion: Array  # D
    residual: Array  # N2 - (N1 + D)
    sigma: Array  # of each coordinate of `residual`, if both estimates are right and nothing slipped
    tolerance: Array  # the residual that is always allowed

    @classmethod
    def from_measurements(cls, first: Measurement, second: Measurement, config: GateConfig) -> Self:
        motion, variance = first.compute_motion(second.reckoning)
        variance += config.compute_variance(motion, second.reckoning.stamp - first.reckoning.stamp, first.has_position)
        variance += first.covariance.diagonal() + second.covariance.diagonal()
        if shared_variance := 2 * first.bias_sigma * second.bias_sigma:
            change = MIN_BIAS_CHANGE + (math.hypot(*motion[:2]) / BIAS_CORRELATION_LENGTH) ** 2
            variance[:2] -= shared_variance * max(1 - change / MAX_BIAS_CHANGE, 0.0)
        residual = subtract_poses(second.mean, first.mean + motion)
        return cls(motion, residual, np.sqrt(variance), config.get_tolerances(first.has_position))

    @property
    def angular(self) -> "Innovation":
        """In pan and tilt alone."""
        return Innovation(self.motion[:2], self.residual[:2], self.sigma[:2], self.tolerance[:2])

    @property
    def consistency(self) -> float:
        """c = |N1 + D - N2| over pan and tilt; 0 is perfect."""
        return math.hypot(self.residual[0], self.residual[1])

    def normalize_residual(self, tolerance_factor: float = 1.0, allow_stall: bool = False) -> float:
        """The largest residual beyond the tolerance, in sigmas. With `allow_stall`, any part of D may be missing."""
        residual = self.residual
        if allow_stall:
            residual = residual - np.clip(residual, np.minimum(-self.motion, 0), np.maximum(-self.motion, 0))
        excess = np.abs(residual) - tolerance_factor * self.tolerance
        return max(0.0, float((excess / np.maximum(self.sigma, 1e-9)).max()))
