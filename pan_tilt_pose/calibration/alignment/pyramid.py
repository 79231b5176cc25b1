"""From a frame to the reduced image and its pyramid."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from gaze_common.arrays import Array
from gaze_common.kernels import compile_kernel

REDUCED_PIXEL_COUNT = 320 * 240
LEVEL_COUNT = 4
COARSEST_SCALE = 2 ** (LEVEL_COUNT - 1)  # reduced pixels per pixel of the coarsest level
NOISE_GAINS = (0.375, 0.273, 0.124, 0.06)  # by level: the fraction of the reduced image's white noise that remains
MIN_NOISE_SIGMA, MAX_NOISE_DIFFERENCE = 0.5, 32  # grey levels

kernel = compile_kernel(fastmath=True)


@dataclass(frozen=True, eq=False)
class Pyramid:
    image: Array  # reduced, uint8
    levels: tuple[Array, ...]  # float32, finest first; pixel x of level n lies at x * 2**n of `image`

    @classmethod
    def from_image(cls, image: Array) -> "Pyramid":
        if not image.flags.carray:  # a read-only or strided array would compile the kernels again
            image = image.copy()
        return cls(image, _build_levels(image))

    @cached_property
    def noise_sigma(self) -> float:
        """Of `image`, in grey levels, from the median of what smoothing removes."""
        return max(MIN_NOISE_SIGMA, float(_compute_median_difference(self.image, self.levels[0])) / 0.54)


@kernel
def _build_levels(image: Array) -> tuple[Array, ...]:
    """OpenCV gives the same in twice the time, since it needs the image as float32 first."""
    half = _halve_image(image)
    quarter = _halve_image(half)
    return _smooth_image(image), half, quarter, _halve_image(quarter)


@kernel
def _smooth_image(image: Array) -> Array:
    """Filters with (1, 2, 1) / 4 along each axis, reflected at the borders."""
    height, width = image.shape
    smoothed, sums = np.empty((height, width), np.float32), np.empty(width + 2, np.uint16)
    for row in range(height):
        a, b, c, output = image[abs(row - 1)], image[row], image[height - 1 - abs(height - 2 - row)], smoothed[row]
        for x in range(width):
            sums[x + 1] = np.uint16(a[x]) + 2 * np.uint16(b[x]) + np.uint16(c[x])
        sums[0], sums[width + 1] = sums[2], sums[width - 1]
        for x in range(width):
            output[x] = np.float32(np.int32(np.uint16(sums[x] + 2 * sums[x + 1] + sums[x + 2]))) * np.float32(1 / 16)
    return smoothed


@kernel
def _halve_image(image: Array) -> Array:
    """Filters with (1, 4, 6, 4, 1) / 16 along each axis, reflected at the borders, and keeps the even pixels."""
    (height, width), four, six = image.shape, np.float32(4), np.float32(6)
    halved, sums = np.empty(((height + 1) // 2, (width + 1) // 2), np.float32), np.empty(width + 4, np.float32)
    for row in range(0, height, 2):
        a, b, c, output = image[abs(row - 2)], image[abs(row - 1)], image[row], halved[row // 2]
        d, e = image[height - 1 - abs(height - 2 - row)], image[height - 1 - abs(height - 3 - row)]
        for x in range(width):
            outer, inner = np.float32(a[x]) + np.float32(e[x]), np.float32(b[x]) + np.float32(d[x])
            sums[x + 2] = outer + four * inner + six * np.float32(c[x])
        sums[0], sums[1], sums[width + 2], sums[width + 3] = sums[4], sums[3], sums[width], sums[width - 1]
        for x in range(len(output)):
            outer, inner = sums[2 * x] + sums[2 * x + 4], sums[2 * x + 1] + sums[2 * x + 3]
            output[x] = (outer + four * inner + six * sums[2 * x + 2]) * np.float32(1 / 256)
    return halved


@kernel
def _compute_median_difference(image: Array, smoothed: Array) -> float:
    """Of a sample of the pixels. The smoothing's weights make every difference a multiple of 1/16."""
    counts, remaining = np.zeros(16 * MAX_NOISE_DIFFERENCE, np.int32), 0
    for row in range(4, image.shape[0], 9):
        for column in range(4, image.shape[1], 9):
            counts[min(int(16 * abs(image[row, column] - smoothed[row, column]) + 0.5), len(counts) - 1)] += 2
            remaining += 1
    index = 0
    while remaining >= counts[index] and index < len(counts) - 1:
        remaining, index = remaining - counts[index], index + 1
    return index / 16


def reduce_frame(grey: Array) -> Array:
    """Resamples to about REDUCED_PIXEL_COUNT at the same aspect ratio, with sides that every level halves exactly."""
    scale = math.sqrt(REDUCED_PIXEL_COUNT / grey.size) / COARSEST_SCALE
    height, width = (COARSEST_SCALE * round(side * scale) for side in grey.shape)
    # Exact halving is many times faster than any other averaging.
    while grey.shape[1] >= 2 * width and grey.shape[0] % 2 == grey.shape[1] % 2 == 0:
        grey = cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    if grey.shape == (height, width):
        return grey
    return cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA if grey.shape[1] > width else cv2.INTER_CUBIC)
