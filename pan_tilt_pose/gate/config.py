"""The error model of dead reckoning."""

import math
from dataclasses import dataclass

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError

ODOMETRY_TOLERANCE = 0.02  # metres, as `backlash`
ODOMETRY_DRIFT = 0.002  # metres per root second, as `drift`
# Motion errors accumulate as a random walk over distances shorter than these, and in proportion over longer ones.
RANDOM_WALK_DISTANCES = np.array([0.35, 0.35, 1.0, 1.0])  # pan, tilt, x, y
MAX_ALIGNED_RESIDUAL = 4.0  # sigmas by which an aligned frame may differ from its prediction
UNOBSERVED_SPEED = 1.0  # radians, and metres, a second: standard deviation of motion that is not reported


@dataclass(frozen=True)
class GateConfig:
    """Radians and seconds."""

    backlash: float = math.radians(0.4)  # of each joint: a residual this small is always allowed
    drift: float = math.radians(0.05)  # standard deviation that an unobserved head gains per root second
    motion_error: float = 0.02  # standard deviation of a joint's reckoned motion, as a fraction of it
    odometry_error: float = 0.05  # the same for a mobile base
    max_delay: float = 0.35  # the longest delay of images behind joint states that is searched for
    joint_timeout: float = 0.5  # how long dead reckoning is extrapolated before it counts as stale

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 <= value < math.inf:
                raise GazeError(f"the gate's {name} must be finite and at least 0, but is {value}")

    def get_tolerances(self, has_position: bool) -> Array:
        """The residual that is always allowed, for each coordinate of a pose."""
        return np.array([self.backlash] * 2 + [ODOMETRY_TOLERANCE] * 2 * has_position)

    def compute_variance(self, motion: Array, duration: float, has_position: bool) -> Array:
        """The variance that each coordinate gains over a reckoned `motion` of `duration` seconds."""
        distances = np.abs(motion)
        if not has_position:
            growth = distances * (distances + RANDOM_WALK_DISTANCES[:2])
            return np.asarray(self.drift**2 * abs(duration) + self.motion_error**2 * growth)
        distances[2:] = math.hypot(*motion[2:])
        drifts = np.array([self.drift, self.drift, ODOMETRY_DRIFT, ODOMETRY_DRIFT])
        errors = np.array([self.odometry_error, self.motion_error, self.odometry_error, self.odometry_error])
        return np.asarray(drifts**2 * abs(duration) + errors**2 * distances * (distances + RANDOM_WALK_DISTANCES))
