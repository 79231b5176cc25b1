"""What real sensors add to a perfect rendering."""

import cv2
import numpy as np

from active_gaze.simulator.stage import RANGE_LIMITS
from gaze_common.arrays import Array


class PixelNoise:
    """Gaussian pixel noise, sliced at random from one buffer: sampling it anew would cost more than the rendering."""

    def __init__(self, sigma: float = 2.0, seed: int = 0) -> None:
        self._sigma, self._rng, self._buffer = sigma, np.random.default_rng(seed), np.empty(0, np.int8)

    def add_noise(self, image: Array) -> Array:
        if len(self._buffer) < 2 * image.size:
            self._buffer = np.rint(self._sigma * self._rng.standard_normal(2 * image.size, np.float32)).astype(np.int8)
        start = self._rng.integers(image.size)
        return cv2.add(image, self._buffer[start : start + image.size].reshape(image.shape), dtype=cv2.CV_8U)


def add_depth_noise(depth: Array, rng: np.random.Generator) -> Array:
    """As from a structured-light sensor: noise of 1.5 mm at 1 m, growing with the square of range; NaN if none."""
    noisy = depth + 1.5e-3 * depth**2 * rng.standard_normal(depth.shape, np.float32)
    return np.where((noisy > RANGE_LIMITS[0]) & (noisy < RANGE_LIMITS[1]), noisy, np.nan).astype(np.float32)
