"""The `LensModel` of plumb_bob and rational_polynomial. The coefficients are k1, k2, p1, p2, k3, k4, k5, k6."""

from typing import Any

import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera.lens import Coefficients

MAX_COEFFICIENT_COUNT = 8  # some drivers call the eight rational coefficients plumb_bob
CALIBRATED_COEFFICIENT_COUNT = 5


def project_ray(x: Any, y: Any, z: Any, coefficients: Coefficients) -> tuple[Any, ...]:
    k1, k2, p1, p2, k3, k4, k5, k6 = coefficients
    inverse_z = 1 / np.maximum(z, 1e-9)
    x, y = x * inverse_z, y * inverse_z
    r2 = x * x + y * y
    inverse_denominator = 1 / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
    gain = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) * inverse_denominator
    gain_derivative = k1 + r2 * (2 * k2 + r2 * 3 * k3) - gain * (k4 + r2 * (2 * k5 + r2 * 3 * k6))
    gain_derivative = 2 * gain_derivative * inverse_denominator  # by the radius, divided by the radius
    ux = (gain + gain_derivative * x * x + 2 * p1 * y + 6 * p2 * x) * inverse_z
    vy = (gain + gain_derivative * y * y + 6 * p1 * y + 2 * p2 * x) * inverse_z
    uy = (gain_derivative * x * y + 2 * p1 * x + 2 * p2 * y) * inverse_z
    return (
        gain * x + 2 * p1 * x * y + p2 * (r2 + 2 * x * x),
        gain * y + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y,
        (ux, uy, -ux * x - uy * y),
        (uy, vy, -uy * x - vy * y),
        np.minimum(z, np.minimum(gain, gain + gain_derivative * r2)),  # in front, and the polynomial still monotonic
    )


def unproject_undistorted(u: Array, v: Array) -> Array:
    return np.asarray(np.array([u, v, np.ones_like(u)]) / np.sqrt(u * u + v * v + 1))


def compute_coefficient_jacobian(x: Array, y: Array, z: Array, coefficients: Coefficients) -> Array:
    x, y = plane = np.array([x, y]) / z
    r2 = x * x + y * y
    radial = plane * r2 / np.polyval((*coefficients[:4:-1], 1.0), r2)
    return np.array([radial, radial * r2, [2 * x * y, r2 + 2 * y * y], [r2 + 2 * x * x, 2 * x * y], radial * r2**2])
