"""Converts between a head's counts and joint positions, and holds the limits. Radians; pairs are (pan, tilt)."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from gaze_common.arrays import Array
from gaze_common.description import HeadDescription
from gaze_common.errors import GazeError
from pan_tilt_pose.heads.head import AxisSpec

AXES = ("pan", "tilt")
EPSILON = 1e-9
PACING_PERIOD = 0.1  # seconds of motion at the speed limit in each step of a paced move
MIN_PACING_STEP = math.radians(0.5)  # or two counts; a servo may ignore less


@dataclass(frozen=True)
class JointMapping:
    """angle = zero + scale * count."""

    scale: Array
    zero: Array
    step: Array
    low: Array
    high: Array
    max_speed: Array
    max_travel: Array
    pacing_speed: Array  # where finite, the head cannot move this slowly, so it gets short moves at this average speed

    def convert_to_angles(self, counts: Array) -> Array:
        return self.zero + self.scale * counts

    def convert_to_counts(self, angles: Array) -> Array:
        """Returns the nearest position that the head can take within the limits."""
        angles = np.clip(angles, self.low, self.high)
        step = np.maximum(self.step, EPSILON)
        step_counts = np.clip(
            np.round((angles - self.zero) / step),
            np.ceil((self.low - self.zero - EPSILON) / step),
            np.floor((self.high - self.zero + EPSILON) / step),
        )
        return np.where(self.step > 0, step_counts * step, angles - self.zero) / self.scale

    def check_limits(self, angles: Array) -> None:
        """Raises for a target that is NaN or outside the limits."""
        for axis, angle, low, high in zip(AXES, angles, self.low, self.high, strict=True):
            if not low - EPSILON <= angle <= high + EPSILON:
                raise GazeError(f"{axis} {angle:.4g} rad is not within the limits, {low:.4g} to {high:.4g}")


@dataclass(frozen=True)
class HeadConfig:
    """The user's limits and calibration, which complement the head's AxisSpec."""

    low: Array
    high: Array
    speed: float
    signs: Array  # -1 reverses the protocol's direction
    scales: Array  # radians per count; 0 selects the protocol's
    zero: Array  # the angles at count 0
    velocity_limits: Array = field(default_factory=lambda: np.full(2, np.inf))  # of the description
    is_speed_binding: bool = False  # whether `speed` also holds for a head that takes no speed

    def apply_description(self, description: HeadDescription) -> "HeadConfig":
        """Converts from head angles (left and up positive) to the description's joint positions, within its limits."""
        signs, joints = np.array(description.signs), (description.pan, description.tilt)
        low, high = np.sort(signs * [self.low, self.high], axis=0)
        return replace(
            self,
            low=np.maximum(low, [joint.lower for joint in joints]),
            high=np.minimum(high, [joint.upper for joint in joints]),
            signs=signs * self.signs,
            zero=signs * self.zero,
            velocity_limits=np.array([joint.velocity for joint in joints]),
        )

    def make_mapping(self, axes: tuple[AxisSpec, AxisSpec]) -> JointMapping:
        """The tightest of each limit applies."""
        default_scale = np.array([axis.scale for axis in axes])
        scale = np.copysign(np.where(self.scales, self.scales, default_scale), default_scale) * self.signs
        device_limits = np.sort(scale[:, None] * [(axis.low, axis.high) for axis in axes]).T + self.zero
        low, high = np.maximum(device_limits[0], self.low), np.minimum(device_limits[1], self.high)
        for name, lower, upper in zip(AXES, np.degrees(low), np.degrees(high), strict=True):
            if lower > upper:
                raise GazeError(
                    f"{name}_limits_deg, the description and the head have no common range: "
                    f"their lower limit {lower:.1f} exceeds their upper limit {upper:.1f} degrees"
                )
        specs = [(axis.step, axis.max_speed, axis.max_travel, axis.min_speed) for axis in axes]
        step, max_speed, max_travel, min_speed = abs(scale) * np.transpose(specs)
        max_speed = np.minimum(max_speed, np.minimum(self.velocity_limits, self.speed))
        limit = np.where(np.isfinite(min_speed) | self.is_speed_binding, max_speed, self.velocity_limits)
        pacing_speed = np.where(limit < min_speed, limit, np.inf)
        pacing_step = np.maximum(pacing_speed * PACING_PERIOD, np.maximum(MIN_PACING_STEP, 2 * step))
        return JointMapping(
            scale, self.zero, step, low, high, max_speed, np.minimum(max_travel, pacing_step), pacing_speed
        )
