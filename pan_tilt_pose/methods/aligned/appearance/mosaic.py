"""The keyframes' descriptors on a sphere, searched exhaustively by FFT."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from gaze_common.arrays import Array
from gaze_common.kernels import compile_kernel
from pan_tilt_pose.calibration.alignment.pyramid import LEVEL_COUNT
from pan_tilt_pose.calibration.keyframe import Keyframe
from pan_tilt_pose.calibration.rig import Rig
from pan_tilt_pose.methods.aligned.appearance.descriptor import CHANNEL_COUNT
from pan_tilt_pose.methods.equirectangular import Grid, blend_keyframes, compute_view_angles

SEARCH_MARGIN = 0.2  # view angles beyond the outermost keyframes
MAX_WINDOW = math.radians(30)  # from the optical axis, along each axis: the part of a frame that is searched for
MAX_WARP_ERROR = 4.0  # pixels, at a frame's corner, from warping it at its band's tilt instead of its own
MAX_FFT_PIXELS = {1: 330_000, 2: 2_000_000, 3: math.inf}  # by level, over all bands; a larger map takes the next level
MIN_RELATIVE_SCORE = 0.3  # of the best peak; a weaker one can neither win nor explain the winner's tiles
PEAK_RADIUS = 3  # cells, within which a peak is the highest

Cell = tuple[int, int | np.uint64]  # row, column
kernel = compile_kernel(fastmath=True)


class _Band(NamedTuple):
    """A range of tilts over which a frame's equirectangular warp hardly changes, so a rotation is a translation."""

    warp: Array  # (rows, columns, 2) float32: the frame's pixel in each cell of its footprint
    tilts: Array  # at each row of the correlation
    grid: Grid  # the footprint at the first pan and tilt starts at cell (0, 0)


class DescriptorMosaic:
    """Its descriptors are of level 1, and are pooled to its own level."""

    def __init__(
        self, keyframes: Sequence[Keyframe], descriptors: Sequence[Array], rig: Rig, finest_level: int
    ) -> None:
        self._roll = rig.roll
        angles, margin = np.array([each.orientation[:2] for each in keyframes]), SEARCH_MARGIN * rig.view_angle
        low, high = angles.min(axis=0) - margin, angles.max(axis=0) + margin
        high[0] = min(high[0], low[0] + math.tau)
        for self.level in range(finest_level, LEVEL_COUNT):
            self._pans = np.arange(low[0], high[0], 2**self.level / rig.camera.fx)
            self._bands = _divide_into_bands(rig, self.level, self._pans, low[1], high[1])
            if sum(math.prod(band.grid.shape) for band in self._bands) <= MAX_FFT_PIXELS[self.level]:
                break
        self._tilts = np.concatenate([band.tilts for band in self._bands])
        union = Grid.from_union([band.grid for band in self._bands])
        mosaic, is_covered = blend_keyframes(union, keyframes, map(self._pool_descriptor, descriptors), rig)
        self._spectra = [
            _compute_spectra(
                union.crop(mosaic, band.grid),
                union.crop(is_covered, band.grid),
                np.maximum(band.warp.shape[:2], (len(band.tilts), len(self._pans))),
            )
            for band in self._bands
        ]

    def find_peaks(self, descriptor: Array, max_count: int) -> Array:
        """Returns the (N, 3) orientations of the correlation's highest local maxima, best first. N is at least 1."""
        pooled = self._pool_descriptor(descriptor)
        scores = np.concatenate([self._correlate_band(pooled, index) for index in range(len(self._bands))])
        rows, columns = _find_maxima(scores, float(scores.max()), max_count)
        return np.column_stack([self._pans[columns], self._tilts[rows], np.full(len(rows), self._roll)])

    def _pool_descriptor(self, descriptor: Array) -> Array:
        for _ in range(1, self.level):
            descriptor = cv2.pyrDown(descriptor)
        return descriptor

    def _correlate_band(self, descriptor: Array, index: int) -> Array:
        band, spectra = self._bands[index], self._spectra[index]
        planes = np.zeros_like(spectra)
        norm = _warp_channels(descriptor, band.warp, planes)
        for plane in planes:
            cv2.dft(plane, plane, nonzeroRows=len(band.warp))
        product = _multiply_spectra(spectra, planes)
        cv2.idft(product, product, cv2.DFT_REAL_OUTPUT, len(band.tilts))
        return np.asarray(product[: len(band.tilts), : len(self._pans)] * (1 / (product.size * norm + 1e-9)))


@kernel
def _warp_channels(descriptor: Array, warp: Array, planes: Array) -> float:
    """Writes each channel's bilinear samples to the corner of its plane, and returns their norm."""
    (height, width, _), values, energy = descriptor.shape, descriptor.reshape(-1), np.float32(0)
    right, below = np.uint64(CHANNEL_COUNT), np.uint64(CHANNEL_COUNT * width)
    for row in range(warp.shape[0]):
        for column in range(warp.shape[1]):
            x, y = warp[row, column, 0], warp[row, column, 1]
            if not (0 <= x < width - 1 and 0 <= y < height - 1):
                continue
            left, top = np.int32(x), np.int32(y)
            x, y = x - np.float32(left), y - np.float32(top)
            for channel in range(CHANNEL_COUNT):
                i = np.uint64(CHANNEL_COUNT * (top * width + left) + channel)
                upper = values[i] + x * (values[i + right] - values[i])
                lower = values[i + below] + x * (values[i + below + right] - values[i + below])
                value = planes[channel, row, column] = upper + y * (lower - upper)
                energy += value * value
    return math.sqrt(energy)


@kernel
def _multiply_spectra(spectra: Array, conjugated: Array) -> Array:
    """Returns the sum over the channels of one spectrum times the other's conjugate, all in OpenCV's packed layout.

    Both sides are even. The first and last columns are packed downwards, between two real values.
    """
    _, height, width = spectra.shape
    product = np.empty((height, width), np.float32)
    for row in range(height):
        for pair in range(width // 2 - 1):
            _multiply_pair(spectra, conjugated, product, (row, np.uint64(2 * pair + 1)), (row, np.uint64(2 * pair + 2)))
    for column in (0, width - 1):
        for row in range(1, height - 1, 2):
            _multiply_pair(spectra, conjugated, product, (row, column), (row + 1, column))
        for row in (0, height - 1):
            product[row, column] = (spectra[:, row, column] * conjugated[:, row, column]).sum()
    return product


@compile_kernel(fastmath=True, inline="always")
def _multiply_pair(spectra: Array, conjugated: Array, product: Array, first: Cell, second: Cell) -> None:
    """`first` holds a frequency's real part, and `second` its imaginary part."""
    real = imaginary = np.float32(0)
    for channel in range(CHANNEL_COUNT):
        a, b = spectra[channel, first[0], first[1]], spectra[channel, second[0], second[1]]
        c, d = conjugated[channel, first[0], first[1]], conjugated[channel, second[0], second[1]]
        real, imaginary = real + a * c + b * d, imaginary + b * c - a * d
    product[first], product[second] = real, imaginary


@kernel
def _find_maxima(scores: Array, highest: float, max_count: int) -> tuple[Array, Array]:
    """Returns the rows and the columns of the highest local maxima, best first."""
    (height, width), min_score = scores.shape, min(MIN_RELATIVE_SCORE * highest, highest)
    peaks, rows, columns, count = np.empty(max_count), np.empty(max_count, np.int64), np.empty(max_count, np.int64), 0
    for row in range(height):
        for column in range(width):
            score = scores[row, column]
            if score < min_score or (count == max_count and score <= peaks[-1]):
                continue
            top, left = max(row - PEAK_RADIUS, 0), max(column - PEAK_RADIUS, 0)
            if score < scores[top : row + PEAK_RADIUS + 1, left : column + PEAK_RADIUS + 1].max():
                continue
            count = min(count + 1, max_count)
            i = count - 1
            while i and peaks[i - 1] < score:
                peaks[i], rows[i], columns[i], i = peaks[i - 1], rows[i - 1], columns[i - 1], i - 1
            peaks[i], rows[i], columns[i] = score, row, column
    return rows[:count], columns[:count]


def _divide_into_bands(rig: Rig, level: int, pans: Array, min_tilt: float, max_tilt: float) -> list[_Band]:
    cell, half_width = 2**level / rig.camera.fx, min(rig.camera.fov[0] / 2, MAX_WINDOW)
    steepness = math.tan(min(max(abs(min_tilt), abs(max_tilt)), 1.0)) / 2  # the mean over the bands, roughly
    band_height = 2 * MAX_WARP_ERROR * cell / (half_width * (half_width + steepness))
    tilts = np.arange(max(min_tilt, -math.pi / 2), min(max_tilt, math.pi / 2), cell)
    count = min(math.ceil(np.ptp(tilts) / band_height), len(tilts)) or 1
    return [_build_band(rig, level, pans, part) for part in np.array_split(tilts, count)]


def _compute_spectra(mosaic: Array, is_covered: Array, min_shape: Array) -> Array:
    """Returns each channel's spectrum, at the smallest size that holds the covered cells and `min_shape`.

    A frame that overhangs the map then wraps round to its far side, which adds no more noise than any other pose has.
    """
    left, top, width, height = cv2.boundingRect(is_covered.astype(np.uint8))
    shape = [_get_dft_size(length) for length in np.maximum((height, width), min_shape).tolist()]
    padded = np.zeros((*shape, mosaic.shape[2]), np.float32)
    padded[:height, :width] = mosaic[top : top + height, left : left + width]
    return np.array([cv2.dft(channel) for channel in cv2.split(np.roll(padded, (top, left), axis=(0, 1)))])


def _get_dft_size(length: int) -> int:
    """Of the sizes that OpenCV recommends, the odd ones take twice as long."""
    return 8 * cv2.getOptimalDFTSize(math.ceil(length / 8))


def _build_band(rig: Rig, level: int, pans: Array, tilts: Array) -> _Band:
    camera, cell, tilt = rig.camera, 2**level / rig.camera.fx, float(tilts[len(tilts) // 2])
    rotation = rig.compute_rotation(np.array([0.0, tilt, rig.roll]))
    rays = camera.compute_unit_rays(np.mgrid[: camera.width : 17j, : camera.height : 17j].reshape(2, -1).T)
    rays = rays[(np.abs(rays[:, :2]) <= 1.05 * math.tan(MAX_WINDOW) * rays[:, 2:]).all(axis=1)]
    offsets = (compute_view_angles(rays @ rotation.T) - (0.0, tilt)).clip(-2 * MAX_WINDOW, 2 * MAX_WINDOW)
    (left, bottom), (right, top) = (np.rint(bound / cell).astype(int) for bound in (offsets.min(0), offsets.max(0)))
    footprint = Grid(left * cell, tilt + bottom * cell, cell, (top - bottom, right - left))
    warp = np.nan_to_num(camera.project_points(footprint.compute_directions() @ rotation) / 2**level, nan=-1)
    shape = top - bottom + len(tilts), right - left + len(pans)
    grid = Grid(pans[0] + left * cell, tilts[0] + bottom * cell, cell, shape)
    return _Band(warp.astype(np.float32), tilts, grid)
