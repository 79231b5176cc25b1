"""A dense descriptor that survives changes of light and season."""

from functools import lru_cache

import cv2
import numpy as np

from gaze_common.arrays import Array
from gaze_common.kernels import compile_kernel

CHANNEL_COUNT = 3
GRADIENT_FLOOR = np.float32(0.4)  # grey levels per pixel; weaker gradients are mostly noise, and are not amplified
LOW_PASS = 3.0  # the whitened spectrum falls off as exp(-LOW_PASS * (cycles per pixel) ** 2)
SPECTRUM_BIN = 4  # frequencies, along each axis, that share one estimate of the power
CHANNEL_SIGMAS = np.array([1.0, 1.0, 1.2], np.float32) / np.float32(1.07)  # their mean square is 1
MIN_LOCAL_ENERGY = 0.3  # of the mean; flatter regions are not amplified to full strength

kernel = compile_kernel(fastmath=True, error_model="numpy")


def compute_descriptor(reduced: Array, level: int) -> Array:
    """Returns the (H, W, 3) float32 descriptor of a pyramid level. Its mean square is 1, unless the image is flat.

    Two channels hold the gradient's doubled angle, which ignores contrast and its sign; the third is the band-passed
    image over its local contrast. Each is then whitened, so that a long straight edge counts for little, and the
    correlation of unrelated images is close to Gaussian noise of known variance.
    """
    image: Array = reduced.astype(np.float32)
    for _ in range(level):
        image = cv2.pyrDown(image)
    orientation, contrast = _normalise_gradients(
        image, *(cv2.Scharr(image, -1, x, 1 - x, scale=1 / 32) for x in (1, 0))
    )
    orientation, contrast = _whiten_spectrum(orientation), _whiten_spectrum(contrast)
    sigmas = np.array([cv2.norm(orientation) / np.sqrt(2)] * 2 + [cv2.norm(contrast)]) / np.sqrt(image.size)
    return np.asarray(_equalise_energy(orientation, contrast, (CHANNEL_SIGMAS / (sigmas + 1e-9)).astype(np.float32)))


def flip_descriptor(descriptor: Array) -> Array:
    """Returns the descriptor of the image's vertical mirror image."""
    flipped = descriptor[::-1].copy()
    flipped[..., 1] *= -1
    return flipped


def _whiten_spectrum(field: Array) -> Array:
    """Divides an (H, W, 2) complex or (H, W) real field by its smoothed amplitude spectrum."""
    spectrum = cv2.dft(field, flags=cv2.DFT_COMPLEX_OUTPUT)
    spectrum[0, 0] = 0
    height, width = field.shape[:2]
    power = cv2.copyMakeBorder(_bin_power(spectrum), 2, 2, 2, 2, cv2.BORDER_WRAP)
    amplitude = cv2.resize(np.sqrt(cv2.GaussianBlur(power, (5, 5), 0)[2:-2, 2:-2] + 1e-6), (width, height))
    _scale_spectrum(spectrum, _get_low_pass(height, width), amplitude)
    return cv2.idft(spectrum, flags=cv2.DFT_REAL_OUTPUT if field.ndim == 2 else 0)


@lru_cache(maxsize=8)
def _get_low_pass(height: int, width: int) -> Array:
    return np.exp(-LOW_PASS * np.add.outer(np.fft.fftfreq(height) ** 2, np.fft.fftfreq(width) ** 2)).astype(np.float32)


@compile_kernel(fastmath=True, inline="always")
def _blur_row(image: Array, row: int, radius: int, sums: Array, means: Array) -> None:
    """Writes one row of a box filter, reflected at the borders, to `means`. `sums` is working memory of twice its size.

    Row by row, the result stays in the cache until it is used.
    """
    height, width = image.shape
    for x in range(width):
        total = np.float32(0)
        for y in range(2 * radius + 1):
            total += image[np.uint64(height - 1 - abs(height - 1 - abs(row + y - radius))), x]
        sums[x + radius] = total
    for x in range(1, radius + 1):
        sums[radius - x], sums[radius + width - 1 + x] = sums[radius + x], sums[radius + width - 1 - x]
    for x in range(width):
        total = np.float32(0)
        for offset in range(2 * radius + 1):
            total += sums[x + offset]
        means[x] = total * np.float32(1 / (2 * radius + 1) ** 2)


@kernel
def _normalise_gradients(image: Array, dx: Array, dy: Array) -> tuple[Array, Array]:
    (height, width), energy = dx.shape, dx * dx + dy * dy
    orientation, contrast = np.empty((height, width, 2), np.float32), np.empty((height, width), np.float32)
    sums, local_energy, local_mean = np.empty(2 * width, np.float32), np.empty_like(dx[0]), np.empty_like(dx[0])
    for row in range(height):
        _blur_row(energy, row, 3, sums, local_energy)
        _blur_row(image, row, 2, sums, local_mean)
        for column in range(width):
            x, y = dx[row, column], dy[row, column]
            local_scale = np.float32(1) / np.sqrt(local_energy[column] + GRADIENT_FLOOR * GRADIENT_FLOOR)
            scale = local_scale / np.sqrt(x * x + y * y + GRADIENT_FLOOR * GRADIENT_FLOOR)
            orientation[row, column, 0], orientation[row, column, 1] = (x * x - y * y) * scale, (x + x) * y * scale
            contrast[row, column] = (image[row, column] - local_mean[column]) * local_scale
    return orientation, contrast


@kernel
def _bin_power(spectrum: Array) -> Array:
    height, width = spectrum.shape[0] // SPECTRUM_BIN, spectrum.shape[1] // SPECTRUM_BIN
    power, run = np.zeros((height, width), np.float32), 2 * SPECTRUM_BIN
    for row in range(height * SPECTRUM_BIN):
        values = spectrum[row].reshape(-1)
        for column in range(width):
            for index in range(run * column, run * column + run):
                power[row // SPECTRUM_BIN, column] += values[index] * values[index]
    return power


@kernel
def _scale_spectrum(spectrum: Array, numerator: Array, denominator: Array) -> None:
    values, numerators, denominators = spectrum.reshape(-1), numerator.reshape(-1), denominator.reshape(-1)
    for i in range(len(numerators)):
        gain = numerators[i] / denominators[i]
        values[2 * i] *= gain
        values[2 * i + 1] *= gain


@kernel
def _equalise_energy(orientation: Array, contrast: Array, gains: Array) -> Array:
    """Stacks the scaled channels over their local root mean square, so that no single corner dominates.

    The result has a mean square of 1.
    """
    (height, width), pairs, contrasts = contrast.shape, orientation.reshape(-1), contrast.reshape(-1)
    energy, weights = np.empty_like(contrast), np.empty_like(contrast)
    energies, (a, b, c) = energy.reshape(-1), gains
    for i in range(len(contrasts)):
        squares = (a * pairs[2 * i]) ** 2 + (b * pairs[2 * i + 1]) ** 2 + (c * contrasts[i]) ** 2
        energies[i] = squares * np.float32(1 / CHANNEL_COUNT)
    sums, total = np.empty(2 * width, np.float32), np.float32(0)
    for row in range(height):
        _blur_row(energy, row, 4, sums, weights[row])
        for column in range(width):
            weights[row, column] = np.float32(1) / (weights[row, column] + np.float32(MIN_LOCAL_ENERGY))
            total += energy[row, column] * weights[row, column]
    descriptor, scale = (
        np.empty((height, width, CHANNEL_COUNT), np.float32),
        np.float32(1 / (total / contrast.size + 1e-9)),
    )
    values, flat_weights = descriptor.reshape(-1), weights.reshape(-1)
    for i in range(len(contrasts)):
        gain = np.sqrt(scale * flat_weights[i])
        values[3 * i], values[3 * i + 1] = gain * a * pairs[2 * i], gain * b * pairs[2 * i + 1]
        values[3 * i + 2] = gain * c * contrasts[i]
    return descriptor
