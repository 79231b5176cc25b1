"""The correlation of a frame's descriptor with the map's, tile by tile, around a candidate orientation."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.calibration.alignment.matching import (
    STATE_SIZE,
    compute_axes,
    compute_pinhole,
    dot,
    fill_jacobian_row,
    kernel,
    project_patch,
)
from pan_tilt_pose.calibration.keyframe import Keyframe, compute_cell_indices, compute_ownership_mask
from pan_tilt_pose.calibration.rig import KernelRig, Rig
from pan_tilt_pose.methods.aligned.appearance.block_product import (
    BLOCK_HEIGHT,
    BLOCK_ROW_SIZE,
    BLOCK_WIDTH,
    multiply_block,
)
from pan_tilt_pose.methods.aligned.appearance.descriptor import CHANNEL_COUNT

QUANTISATION_SCALE = 24  # the int8 value of 1
TILE_SIZES = ((24, 32), (40, 40))  # by level: height and width in pixels of the reduced image
# In pixels of a level.
SEARCH_RADII = (1, 2)  # by level: of the diamond around a seed, which then follows the peak
MAX_SHIFT = 4  # from a seed
MIN_PEAK_DISTANCE = 3.0  # closer peaks are the same one
PADDING = BLOCK_WIDTH // 2 + MAX_SHIFT + 1


class Peaks(NamedTuple):
    """Distinct local maxima of the correlation, highest first."""

    orientations: Array  # (N, 3)
    tile_scores: Array  # (N, rows, columns): standard normal, roughly, where the images are unrelated


class Surfaces(NamedTuple):
    """The correlation around one orientation."""

    scores: Array  # (tile count, rows, columns) by whole-pixel shift
    jacobians: Array  # (tile count, 2, STATE_SIZE) of each tile's shift by the state


class _Blocks(NamedTuple):
    level: int
    samples: Array  # (N, BLOCK_HEIGHT, BLOCK_ROW_SIZE) int8
    points: Array  # (N, 3, 3) as a template's; only the centres are used
    inverse_depths: Array  # (N,)
    min_cosine: float  # between the optical axis and a block in view


class DescriptorBlocks:
    """One level's descriptor of the whole map, as blocks. Each direction comes from the keyframe nearest to it."""

    def __init__(self, keyframes: Sequence[Keyframe], descriptors: Iterable[Array], rig: Rig, level: int) -> None:
        self._rig, camera = rig, rig.camera
        rows, columns = (camera.height >> level) // BLOCK_HEIGHT, (camera.width >> level) // BLOCK_WIDTH
        indices = np.mgrid[:rows, :columns].reshape(2, -1)[::-1].T
        pixels = ((indices + 0.5) * (BLOCK_WIDTH, BLOCK_HEIGHT) - 0.5) * 2**level
        rays, cells = camera.compute_unit_rays(pixels), compute_cell_indices(keyframes[0].image, pixels)
        rotations = np.array([rig.compute_rotation(keyframe.orientation) for keyframe in keyframes])
        samples, points, inverse_depths = [], [], []
        for index, (keyframe, descriptor, rotation) in enumerate(zip(keyframes, descriptors, rotations, strict=True)):
            is_own = compute_ownership_mask(rays, rotations, index)
            quantised = quantise_descriptor(descriptor)[PADDING:, PADDING:][
                : rows * BLOCK_HEIGHT, : columns * BLOCK_WIDTH
            ]
            blocks = quantised.reshape(rows, BLOCK_HEIGHT, columns, BLOCK_ROW_SIZE).swapaxes(1, 2)
            samples.append(blocks[is_own.reshape(rows, columns)])
            inverse_depths.append(keyframe.inverse_depth.ravel()[cells[is_own]].astype(float))
            points.append((rays[is_own] + inverse_depths[-1][:, None] * rig.lens_offset) @ rotation.T)
        centres = np.broadcast_to(np.concatenate(points)[:, None], (sum(map(len, points)), 3, 3))
        min_cosine = float(np.nanmin(rays[:, 2])) - math.hypot(*rig.lens_offset)
        self._blocks = _Blocks(level, np.concatenate(samples), centres, np.concatenate(inverse_depths), min_cosine)
        self._tile_shape = np.maximum((camera.height, camera.width) // np.array(TILE_SIZES[level]), 1).tolist()

    def find_peaks(self, quantised: Array, seeds: Array) -> Peaks:
        """Returns the peaks that the (N, 3) seed orientations converge to."""
        orientations = seeds.copy()
        tile_scores = self.climb_peaks(quantised, orientations)
        min_cosine = math.cos(MIN_PEAK_DISTANCE * 2**self._blocks.level / self._rig.camera.fx)
        kept = _select_distinct(orientations, np.argsort(-tile_scores.sum(axis=(1, 2))), min_cosine)
        return Peaks(orientations[kept], tile_scores[kept])

    def search_axes(self, quantised: Array, peaks: Peaks, max_count: int) -> Peaks:
        """Returns the highest of `peaks` and of those within one frame of the first, along pan and along tilt.

        At a coarse level, upright or level structure correlates as a ridge, whose maximum need not be the true pose.
        """
        camera, level, best = self._rig.camera, self._blocks.level, peaks.orientations[0]
        spacing = (2 * SEARCH_RADII[level] + 1) * 2**level  # reduced pixels: the seeds' search areas touch
        pans, tilts = (np.arange(-size, size + 1, spacing) / camera.fx for size in (camera.width, camera.height))
        along_pan = best + np.outer(pans / max(math.cos(best[1]), 0.1), (1, 0, 0))
        along_tilt = best + np.outer(tilts[abs(best[1] + tilts) <= math.pi / 2], (0, 1, 0))
        orientations, tile_scores = self.find_peaks(quantised, np.vstack([peaks.orientations, along_pan, along_tilt]))
        return Peaks(orientations[:max_count], tile_scores[:max_count])

    def climb_peaks(self, quantised: Array, states: Array) -> Array:
        """Moves the pan and tilt of each orientation or state to the nearest peak. Returns `Peaks.tile_scores`."""
        tile_scores = np.empty((len(states), *self._tile_shape))
        _climb_peaks(quantised, self._blocks, self._rig.kernel_rig, states, tile_scores)
        return tile_scores

    def measure_surfaces(self, quantised: Array, orientation: Array, x_radius: int = 1, y_radius: int = 1) -> Surfaces:
        """The radii are at most MAX_SHIFT."""
        blocks, rig = self._blocks, self._rig.kernel_rig
        table, jacobians, *_ = _place_blocks(quantised, blocks, rig, orientation, *self._tile_shape)
        shifts = np.mgrid[-y_radius : y_radius + 1, -x_radius : x_radius + 1].reshape(2, -1).T.copy()
        scores = _correlate_blocks(quantised, blocks.samples, table, shifts, len(jacobians))
        return Surfaces(scores.reshape(len(jacobians), 2 * y_radius + 1, 2 * x_radius + 1), jacobians)


def quantise_descriptor(descriptor: Array) -> Array:
    """Returns it as int8, with PADDING zeros on each side."""
    quantised = cv2.addWeighted(descriptor, QUANTISATION_SCALE, descriptor, 0, 0, dtype=cv2.CV_8S)
    return cv2.copyMakeBorder(quantised, PADDING, PADDING, PADDING, PADDING, cv2.BORDER_CONSTANT)


class _Placement(NamedTuple):
    """Where the blocks in view lie in a frame."""

    table: Array  # (N, 3) each one's index, the offset of its first value in the quantised descriptor, and its tile
    jacobians: Array  # as in `Surfaces`
    jacobian: Array  # (2, STATE_SIZE) their mean
    rounding: Array  # (2,) the mean shift that rounding to whole pixels added


@kernel
def _climb_peaks(quantised: Array, blocks: _Blocks, rig: KernelRig, orientations: Array, tile_scores: Array) -> None:
    """Moves each orientation to the nearest peak, to a fraction of a pixel, and fills its `tile_scores`."""
    (seed_count, tile_rows, tile_columns), side = tile_scores.shape, 2 * MAX_SHIFT + 1
    shifts = np.empty((side * side, 2), np.int64)
    for index in range(seed_count):
        table, _, jacobian, shift = _place_blocks(quantised, blocks, rig, orientations[index], tile_rows, tile_columns)
        totals = np.full((side, side), -1e9)
        row = column = peak_row = peak_column = MAX_SHIFT
        radius, peak = SEARCH_RADII[blocks.level], -1e9
        while True:
            count = 0
            for y in range(row - radius, row + radius + 1):
                for x in range(column - radius + abs(y - row), column + radius - abs(y - row) + 1):
                    if totals[y, x] == -1e9:
                        shifts[count, 0], shifts[count, 1], count = y - MAX_SHIFT, x - MAX_SHIFT, count + 1
            scores = _correlate_blocks(quantised, blocks.samples, table, shifts[:count], tile_rows * tile_columns)
            for i in range(count):
                y, x = shifts[i, 0] + MAX_SHIFT, shifts[i, 1] + MAX_SHIFT
                totals[y, x] = scores[:, i].sum()
                if totals[y, x] > peak:
                    peak, peak_row, peak_column = totals[y, x], y, x
                    for tile in range(len(scores)):
                        tile_scores[index, tile // tile_columns, tile % tile_columns] = scores[tile, i]
            inner_row, inner_column = min(max(peak_row, 1), side - 2), min(max(peak_column, 1), side - 2)
            if (inner_row, inner_column) == (row, column):
                break
            row, column, radius = inner_row, inner_column, 1

        peak = totals[row, column]
        x_shift = shift[0] + column - MAX_SHIFT + _find_vertex(totals[row, column - 1], peak, totals[row, column + 1])
        y_shift = shift[1] + row - MAX_SHIFT + _find_vertex(totals[row - 1, column], peak, totals[row + 1, column])
        determinant = jacobian[0, 0] * jacobian[1, 1] - jacobian[0, 1] * jacobian[1, 0]
        if determinant != 0:  # a block is in view
            orientations[index, 0] += (jacobian[1, 1] * x_shift - jacobian[0, 1] * y_shift) / determinant
            orientations[index, 1] += (jacobian[0, 0] * y_shift - jacobian[1, 0] * x_shift) / determinant


@kernel
def _select_distinct(orientations: Array, order: Array, min_cosine: float) -> Array:
    """Returns the indices in `order` whose direction is not within `min_cosine` of an earlier one's."""
    kept, count = np.empty_like(order), 0
    for i in range(len(order)):
        forward = compute_axes(orientations[order[i]], 0.0)[2]
        for earlier in order[:i]:
            if dot(forward, compute_axes(orientations[earlier], 0.0)[2]) > min_cosine:
                break
        else:
            kept[count], count = order[i], count + 1
    return kept[:count]


@kernel
def _find_vertex(before: float, middle: float, after: float) -> float:
    """Returns the offset, of at most 1, from the middle sample to the vertex of the parabola through all three."""
    gradient = (after - before) / 2
    return gradient / max(2 * middle - before - after, abs(gradient) + 1e-6)


@kernel
def _place_blocks(
    quantised: Array, blocks: _Blocks, rig: KernelRig, orientation: Array, tile_rows: int, tile_columns: int
) -> _Placement:
    (level, _, points, inverse_depths, min_cosine), state = blocks, np.zeros(STATE_SIZE)
    for i in range(len(orientation)):
        state[i] = orientation[i]
    height, width = quantised.shape[0] - 2 * PADDING, quantised.shape[1] - 2 * PADDING
    right, down, forward, tilt_axis = axes = compute_axes(state, rig.yaw)
    pan, tilt = (right[2], down[2], forward[2]), (dot(right, tilt_axis), dot(down, tilt_axis), dot(forward, tilt_axis))
    _, _, cx, cy = intrinsics = compute_pinhole(rig, state, level)
    table, count, rounding = np.empty((len(points), 3), np.uint32), 0, np.zeros(2)
    rows, jacobian = np.empty((2, STATE_SIZE)), np.zeros((2, STATE_SIZE))
    jacobians, counts = np.zeros((tile_rows * tile_columns, 2, STATE_SIZE)), np.zeros(tile_rows * tile_columns)
    for n in range(len(points)):
        if dot(forward, (points[n, 0, 0], points[n, 0, 1], points[n, 0, 2])) < min_cosine:
            continue
        warp, ray, by_column, by_row = project_patch(points, n, inverse_depths[n], axes, state, rig, intrinsics)
        if not (0 <= warp[0] < width and 0 <= warp[1] < height):
            continue
        x, y = warp[0] + PADDING - (BLOCK_WIDTH - 1) / 2, warp[1] + PADDING - (BLOCK_HEIGHT - 1) / 2
        left, top = int(x + 0.5), int(y + 0.5)
        tile = int(warp[1] * tile_rows / height) * tile_columns + int(warp[0] * tile_columns / width)
        table[count, 0], table[count, 1], table[count, 2] = n, CHANNEL_COUNT * (top * quantised.shape[1] + left), tile
        rounding[0], rounding[1], count = rounding[0] + left - x, rounding[1] + top - y, count + 1
        fill_jacobian_row(rows, 0, by_column, warp[0] - cx, ray, pan, tilt)
        fill_jacobian_row(rows, 1, by_row, warp[1] - cy, ray, pan, tilt)
        counts[tile] += 1
        for axis in range(2):
            for i in range(STATE_SIZE):
                jacobians[tile, axis, i] += rows[axis, i]
    for tile in range(len(counts)):
        for axis in range(2):
            for i in range(STATE_SIZE):
                jacobian[axis, i] += jacobians[tile, axis, i] / max(count, 1)
                jacobians[tile, axis, i] /= max(counts[tile], 1)
    rounding[0], rounding[1] = rounding[0] / max(count, 1), rounding[1] / max(count, 1)
    return _Placement(table[:count], jacobians, jacobian, rounding)


@kernel
def _correlate_blocks(quantised: Array, samples: Array, table: Array, shifts: Array, tile_count: int) -> Array:
    """Returns each tile's score (rows) at each of the (N, 2) shifts in y and x from its blocks' placement."""
    height, width, _ = quantised.shape
    value_count, stride = CHANNEL_COUNT * (height - 2 * PADDING) * (width - 2 * PADDING), CHANNEL_COUNT * width
    scale, scores = math.sqrt(tile_count / value_count) / QUANTISATION_SCALE**2, np.zeros((tile_count, len(shifts)))
    for n in range(len(table)):
        for i in range(len(shifts)):  # innermost, so that the block and its window stay in the first-level cache
            start = table[n, 1] + shifts[i, 0] * stride + shifts[i, 1] * CHANNEL_COUNT
            scores[table[n, 2], i] += scale * multiply_block(samples, table[n, 0], quantised, start, stride)
    return scores
