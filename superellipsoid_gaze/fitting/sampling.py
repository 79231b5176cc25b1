"""Kernels that convert scans to the rows of `PackedPoints`."""

import math

import numpy as np
from numba import float32

from gaze_common.arrays import Array
from superellipsoid_gaze.fitting.brute_force import QUANTILE_SAMPLE, compute_quantile, estimate_log_spacing
from superellipsoid_gaze.fitting.residuals import BLOCK, INPUT_LENGTH, KIND, OUTLIER, PRECISION
from superellipsoid_gaze.shapes.compiled import LN2, ONE, ZERO, exp2, kernel, log2, routine

# Rows after the point (3) and its ray (3). `copy_points` fills RANGE and SIGMA, or 0; `normalise_points` makes one the
# log of range over its median (0 where sigma is stated), and the other sigma over its median (1 where it is not).
RANGE, SIGMA, SCAN_INDEX, SPARSITY, ROWS = 6, 7, 8, 9, 10
_MAX_RADIUS = 1e3  # cloud radii; outliers are clipped to this, to keep single precision finite
MAX_DENSE_SPARSITY = 0.5  # sparsity below which a point counts as an inlier
_OUTLIER_LOG_SPACING = 0.6  # log spacing, relative to the surface, at which the outlier probability is 0.5
_DENSE_OUTLIER_DENSITY, _SPARSE_OUTLIER_DENSITY = np.float32(0.005), np.float32(0.5)  # density of outliers, by sparsity


@kernel
def copy_points(
    points: Array, rows: Array, origin: Array, sigma: Array, scan_index: int, targets: Array, columns: Array
) -> int:
    """Copies a scan's points, or only its `rows`, evenly to the `targets` of `columns`. Unknown arrays are empty.

    Returns how many lie at the origin, which is how some drivers write a missing return.
    """
    stride, missing = (len(rows) or len(points)) / max(len(targets), 1), 0
    for j, target in enumerate(targets):
        index = int(j * stride) + int((target * 0.618034) % 1 * int(stride))  # jittered, against aliasing with rows
        index = rows[index] if len(rows) else index
        for axis in range(3):
            columns[axis, target] = points[index, axis]
        columns[SIGMA, target], columns[SCAN_INDEX, target] = sigma[index] if len(sigma) else 0.0, scan_index
        if len(origin):
            x, y, z = points[index, 0] - origin[0], points[index, 1] - origin[1], points[index, 2] - origin[2]
            distance = math.sqrt(x * x + y * y + z * z)
            columns[3, target], columns[4, target], columns[5, target] = x / distance, y / distance, z / distance
            columns[RANGE, target] = distance
            missing += distance == 0
    return missing


@routine
def _recentre_points(columns: Array, centre: Array, scale: float, rows: Array) -> None:
    for axis in range(3):
        for i in range(columns.shape[1]):
            rows[axis, i] = min(max((columns[axis, i] - centre[axis]) / scale, -_MAX_RADIUS), _MAX_RADIUS)


@routine
def _estimate_frame(columns: Array, centre: Array) -> float:
    """Sets `centre` to the median, and returns a distance from it that holds most points."""
    count = min(columns.shape[1], QUANTILE_SAMPLE)
    values, ones, gaps = np.empty(count, np.float32), np.empty(count, np.float32), np.zeros(count, np.float32)
    ones.fill(1)
    for axis in range(3):
        centre[axis] = 0.0
        for _ in range(2):  # the second round recovers what single precision lost far from the origin
            for i in range(count):
                values[i] = columns[axis, i] - centre[axis]
            centre[axis] += compute_quantile(values, ones, 0.5)
        for i in range(count):
            gaps[i] = max(gaps[i], float32(abs(columns[axis, i] - centre[axis])))
    return compute_quantile(gaps, ones, 0.7)


@routine
def _estimate_sparsity(rows: Array, scans: int) -> float:
    """Sets SPARSITY, from 0 (dense) to 1 (isolated), relative to each scan. Returns the surface's log spacing."""
    count = rows.shape[1]
    spacings = estimate_log_spacing(rows, count)
    weights = np.empty(QUANTILE_SAMPLE, np.float32)
    allowed = np.empty(scans, np.float32)
    weights.fill(1)
    surface = compute_quantile(spacings, weights, 0.3)
    for scan_index in range(scans):
        for i in range(min(count, QUANTILE_SAMPLE)):
            weights[i] = rows[SCAN_INDEX, i] == scan_index
        scan_spacing = max(compute_quantile(spacings, weights, 0.3), surface)
        allowed[scan_index] = min(scan_spacing, surface + 2 * _OUTLIER_LOG_SPACING) + _OUTLIER_LOG_SPACING
    for i in range(count):
        excess = spacings[i] - allowed[np.uint32(rows[SCAN_INDEX, i])]
        rows[SPARSITY, i] = min(max(float32(0.5) + float32(2.5) * excess, ZERO), ONE)
    return surface


@routine
def _normalise_noise(rows: Array) -> tuple[float, float]:
    """Makes RANGE and SIGMA relative. Returns the median sigma, and the RMS of the log ranges."""
    count, stated, ranged = rows.shape[1], np.empty(QUANTILE_SAMPLE, np.float32), np.empty(QUANTILE_SAMPLE, np.float32)
    for i in range(min(count, QUANTILE_SAMPLE)):
        stated[i], ranged[i] = rows[SIGMA, i] > 0, rows[SIGMA, i] == 0 and rows[RANGE, i] > 0
    sigma = float32(compute_quantile(rows[SIGMA], stated, 0.5))
    distance = float32(compute_quantile(rows[RANGE], ranged, 0.5))
    squares = ZERO
    for i in range(count):
        ratio = rows[RANGE, i] / distance if (rows[SIGMA, i] == 0) & (rows[RANGE, i] * distance > 0) else ONE
        rows[RANGE, i] = min(max(LN2 * log2(ratio), float32(-3)), float32(3))
        rows[SIGMA, i] = max(rows[SIGMA, i] / sigma, float32(1e-4)) if (rows[SIGMA, i] > 0) & (sigma > 0) else ONE
        squares += rows[RANGE, i] * rows[RANGE, i] * (ONE - rows[SPARSITY, i])
    return sigma, math.sqrt(squares / count)


@routine
def _compute_moments(rows: Array) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Returns the dense points' mean, and their RMS length, width and thickness, from their covariance's invariants."""
    n = x = y = z = xx = yy = zz = xy = xz = yz = 0.0
    for i in range(rows.shape[1]):
        dense = np.float64(rows[SPARSITY, i] < MAX_DENSE_SPARSITY)
        u, v, w = dense * rows[0, i], dense * rows[1, i], dense * rows[2, i]
        n, x, y, z, xx, yy, zz = n + dense, x + u, y + v, z + w, xx + u * u, yy + v * v, zz + w * w
        xy, xz, yz = xy + u * v, xz + u * w, yz + v * w
    x, y, z = x / n, y / n, z / n
    xx, yy, zz = xx / n - x * x, yy / n - y * y, zz / n - z * z
    xy, xz, yz = xy / n - x * y, xz / n - x * z, yz / n - y * z
    trace, minors = xx + yy + zz, abs(xx * yy + yy * zz + zz * xx - xy * xy - xz * xz - yz * yz)
    determinant = abs(xx * yy * zz + 2 * xy * xz * yz - xx * yz * yz - yy * xz * xz - zz * xy * xy)
    return (x, y, z), (math.sqrt(trace), math.sqrt(minors / trace), math.sqrt(determinant / minors))


@kernel
def normalise_points(columns: Array, scans: int, centre: Array) -> tuple[Array, tuple[float, ...]]:
    """Returns rows in which the dense points have mean 0 and RMS radius 1, regardless of the outliers.

    Sets `centre`. Also returns the scale (0 if most points coincide), the cloud's RMS width and thickness in that
    unit (roughly), and its log spacing, stated sigma and RMS log range.
    """
    count, initial_scale = columns.shape[1], _estimate_frame(columns, centre)
    rows = np.zeros((ROWS, count), np.float32)
    if initial_scale <= 1e-12 * max(abs(centre[0]), abs(centre[1]), abs(centre[2])):
        return rows, (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    _recentre_points(columns, centre, initial_scale, rows)
    for row in range(3, SPARSITY):
        for i in range(count):
            rows[row, i] = columns[row, i]
    spacing = _estimate_sparsity(rows, scans)
    mean, (radius, width, thickness) = _compute_moments(rows)
    for axis in range(3):
        centre[axis] += initial_scale * mean[axis]
    _recentre_points(columns, centre, initial_scale * radius, rows)
    sigma, log_range_rms = _normalise_noise(rows)
    scale = initial_scale * radius
    return rows, (scale, width / radius, thickness / radius, spacing - math.log(radius), sigma, log_range_rms)


@kernel
def to_blocks(rows: Array, noise_exponent: float, robust: bool) -> Array:
    """Packs `rows` as blocks. Noise grows as range ** `noise_exponent`. Unless `robust`, outlier densities are 0."""
    count, power = rows.shape[1], float32(-noise_exponent) / LN2
    blocks = np.zeros((-(-count // BLOCK), INPUT_LENGTH), np.float32)
    for index in range(len(blocks)):
        first, block = np.uint64(index * BLOCK), blocks[index]
        used = min(BLOCK, count - index * BLOCK)
        for row in range(RANGE):
            for i in range(used):
                block[np.uint64(row * BLOCK + i)] = rows[row, first + np.uint64(i)]
        for i in range(used):
            offset = first + np.uint64(i)
            sparsity = rows[SPARSITY, offset]
            block[PRECISION + i], block[KIND + i] = exp2(power * rows[RANGE, offset]) / rows[SIGMA, offset], ONE
            excess = (_SPARSE_OUTLIER_DENSITY - _DENSE_OUTLIER_DENSITY) * sparsity * sparsity * sparsity
            block[OUTLIER + i] = float32(robust) * (_DENSE_OUTLIER_DENSITY + excess)
    return blocks


@kernel
def select_dense_points(rows: Array, max_count: int, max_sparsity: float) -> Array:
    """Returns the first `max_count` points whose sparsity is below `max_sparsity`."""
    picks, count = np.empty(max_count + 1, np.uint32), 0
    for i in range(rows.shape[1]):
        picks[count] = i
        count += rows[SPARSITY, i] < max_sparsity
        if count == max_count:
            break
    result = np.empty((ROWS, count), np.float32)
    for row in range(ROWS):
        for i in range(count):
            result[row, i] = rows[row, picks[i]]
    return result
