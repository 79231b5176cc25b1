"""A mobile base under a map without positions: its motion, known from odometry, is no slip of the head."""

import math
from dataclasses import replace

import numpy as np

from gaze_common.arrays import Array
from gaze_common.rotations import wrap_angle
from pan_tilt_pose.gate.config import MAX_ALIGNED_RESIDUAL, ODOMETRY_TOLERANCE, RANDOM_WALK_DISTANCES, GateConfig
from pan_tilt_pose.gate.consistency import Innovation, Reckoning
from pan_tilt_pose.pose import Estimate, Rejection

SCENE_DISTANCE = 1.0  # metres at which a translation of the base is taken to cause parallax
SIGN_PRIOR = math.radians(0.5) ** 2  # evidence, in squared radians, that positive yaw is positive pan


class BaseTracker:
    """Tracks the base's yaw from the mapped pose, and removes it from estimates. Odometry is (yaw, x, y).

    The base is taken to be at the mapped pose when the first frame is accepted, or earlier if it has only rotated.
    """

    def __init__(self, config: GateConfig) -> None:
        self._config = config
        self.yaw = 0.0  # in the sign of the map's pan
        self.pan_variance = 0.0  # from errors that either the base or the head may have made
        self._odometry: Reckoning | None = None  # at the last frame that corrected `_corrected_yaw`
        self._corrected_yaw = self._yaw_variance = self._max_distance = 0.0
        self._mapped_position = np.zeros(2)  # in the odometry's frame
        self._region: str | None = None
        self._correlation = SIGN_PRIOR  # of odometry with the images; negative for a reversed pan or an inverted head

    @property
    def state(self) -> Array | None:
        """The odometry's yaw, x and y at the mapped pose, and the sign of yaw in pan."""
        if self._odometry is None or self._region is None:
            return None
        sign = math.copysign(1, self._correlation)
        return np.array([self._odometry.mean[0] - sign * self._corrected_yaw, *self._mapped_position, sign])

    def restore_state(self, state: Array, region: str, odometry: Reckoning) -> None:
        """Continues from the `state` of a gate that has ended."""
        self._odometry, self._region, self._mapped_position = odometry, region, state[1:3]
        self._corrected_yaw, self._correlation = (
            state[3] * wrap_angle(odometry.mean[0] - state[0]),
            state[3] * SIGN_PRIOR,
        )

    def remove_base_motion(self, estimate: Estimate, odometry: Reckoning, innovation: Innovation | None) -> Estimate:
        """The estimate relative to the base. `innovation` compares it with the head's track, if there is one."""
        distance = math.dist(odometry.mean[1:], self._mapped_position)
        is_new_region = estimate.accepted and self._region not in (None, estimate.region)
        if self._odometry is None or (self._region is None and distance > ODOMETRY_TOLERANCE):
            self._odometry, self._mapped_position, distance = odometry, odometry.mean[1:], 0.0
        elif is_new_region:
            self._mapped_position, self._max_distance, distance = odometry.mean[1:], 0.0, 0.0
            self._yaw_variance = math.pi**2
        motion, timing_variance = odometry.compute_motion(self._odometry)
        self.yaw = self._corrected_yaw + math.copysign(1, self._correlation) * motion[0]

        # After a round trip, the odometry has drifted in proportion to its length.
        self._max_distance = max(self._max_distance, distance)
        if distance > ODOMETRY_TOLERANCE + 4 * self._config.odometry_error * self._max_distance:
            return estimate.reject(Rejection.BASE_AWAY, f"it is {distance:.2f} m away by odometry")

        variance = self._yaw_variance + timing_variance[0] + (math.hypot(*motion[1:]) / SCENE_DISTANCE) ** 2
        variance += self._config.odometry_error**2 * abs(motion[0]) * (abs(motion[0]) + RANDOM_WALK_DISTANCES[0])
        if estimate.accepted:
            self._region = estimate.region
            if innovation is None:
                self._odometry, self._corrected_yaw, self._yaw_variance = odometry, self.yaw, 0.0
                self.pan_variance += variance - timing_variance[0]
            else:
                variance = self._correct_yaw(estimate, innovation, odometry, motion[0], variance)
        covariance = estimate.covariance + np.diag([variance, 0.0])
        return replace(estimate.shift_pan(-self.yaw), covariance=covariance)

    def _correct_yaw(
        self, estimate: Estimate, innovation: Innovation, odometry: Reckoning, rotation: float, variance: float
    ) -> float:
        """Divides the pan residual between base and head by their variances. Returns the yaw's remaining variance."""
        measured = wrap_angle(innovation.residual[0] - self._corrected_yaw)  # the base's rotation, if the head is right
        self._correlation += rotation * min(max(measured, -abs(rotation)), abs(rotation))
        rotation *= math.copysign(1, self._correlation)
        self.yaw, residual = self._corrected_yaw + rotation, wrap_angle(measured - rotation)
        # Spinning wheels, and odometry that restarts, report a rotation that did not happen.
        excess = abs(residual - min(max(residual, min(-rotation, 0)), max(-rotation, 0))) - self._config.backlash
        if excess > MAX_ALIGNED_RESIDUAL * math.sqrt(variance + innovation.sigma[0] ** 2):
            return variance  # an outlier or a slip, which the gate decides
        head_variance = innovation.sigma[0] ** 2
        if estimate.refined:  # its noise does not accumulate, so a head at rest explains nothing
            head_variance = self._config.compute_variance(innovation.motion, 0.0, has_position=False)[0]
        gain = variance / (variance + head_variance) if variance else 0.0
        self.yaw += gain * residual
        self._odometry, self._corrected_yaw, self._yaw_variance = odometry, self.yaw, (1 - gain) * variance
        if estimate.refined:  # the sum of yaw and pan is now known, so later frames cannot reduce this error
            self.pan_variance, self._yaw_variance = self.pan_variance + self._yaw_variance, 0.0
        return self._yaw_variance
