"""The `LensModel` of a fisheye (Kannala-Brandt): radius is a polynomial in the ray's angle, even past 90 degrees."""

from typing import Any

import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera.lens import Coefficients

MAX_COEFFICIENT_COUNT = CALIBRATED_COEFFICIENT_COUNT = 4


def project_ray(x: Any, y: Any, z: Any, coefficients: Coefficients) -> tuple[Any, ...]:
    k1, k2, k3, k4 = coefficients[:4]
    r2 = x * x + y * y + 1e-30
    radius, squared_length = np.sqrt(r2), r2 + z * z
    angle = np.arctan2(radius, z)
    a2 = angle * angle
    gain = angle / radius * (1 + a2 * (k1 + a2 * (k2 + a2 * (k3 + a2 * k4))))
    by_angle = 1 + a2 * (3 * k1 + a2 * (5 * k2 + a2 * (7 * k3 + a2 * 9 * k4)))
    gain_derivative = (by_angle * z / squared_length - gain) / r2  # by the radius, divided by the radius
    return (
        gain * x,
        gain * y,
        (gain + gain_derivative * x * x, gain_derivative * x * y, -by_angle * x / squared_length),
        (gain_derivative * x * y, gain + gain_derivative * y * y, -by_angle * y / squared_length),
        np.minimum(by_angle, np.sqrt(squared_length) + z),  # still monotonic, and not directly behind
    )


def unproject_undistorted(u: Array, v: Array) -> Array:
    angle = np.hypot(u, v)
    gain = np.where(angle < np.pi, np.sinc(angle / np.pi), np.nan)
    return np.array([gain * u, gain * v, np.cos(angle)])


def compute_coefficient_jacobian(x: Array, y: Array, z: Array, coefficients: Coefficients) -> Array:
    radius = np.sqrt(x * x + y * y + 1e-30)
    angle, direction = np.arctan2(radius, z), np.array([x, y]) / radius
    return np.array([direction * angle**power for power in (3, 5, 7, 9)])
