"""Separates a candidate's residuals into noise and model discrepancy."""

import math
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.fitting.brute_force import compute_quantile, estimate_log_spacing, partition_points
from superellipsoid_gaze.fitting.levenberg_marquardt import NOISE
from superellipsoid_gaze.fitting.packing import PackedPoints
from superellipsoid_gaze.fitting.residuals import BLOCK, DISTANCE, INLIER, JACOBIAN, SCALE
from superellipsoid_gaze.fitting.sampling import SPARSITY
from superellipsoid_gaze.shapes.compiled import kernel, routine
from superellipsoid_gaze.shapes.gauge import PARAMETER_COUNT, ROTATION

_MAX_PATCHES, _MIN_IN_PATCH = 64, 6
_MIN_COHERENT = 8  # outliers that can make a surface
_MAX_OUTLIER_SPACING = 0.6  # log of their spacing over that of the object, at most
_CHANCE_SIGMAS = 0.5  # standard deviations of the variance ratio that are attributed to noise
_INDEPENDENT_PATCHES = 20  # discrepancy is smooth: a surface holds about this many independent samples of it
_NORMAL = JACOBIAN + 8 * BLOCK  # the derivative by translation is minus the normal


class ResidualStatistics(NamedTuple):
    """In scaled coordinates."""

    anchors: Array  # (K, 3) centres of patches of the seen surface, close to the candidate
    variances: Array  # (K,) mean square discrepancy of each
    rms: float
    spacing: float  # between anchors
    noise: float  # of a typical point, discrepancy aside
    variance_ratio: float  # variance of the residuals between patches, over that within them: about 1 for pure noise
    redundancy: float  # points per effectively independent sample
    outlier_fraction: float  # fraction of the points that lie on no surface

    @property
    def has_weak_pattern(self) -> bool:
        """Whether the variance ratio is one that noise alone gives about one time in ten."""
        return self.variance_ratio > 1.25

    @property
    def is_near_optimum(self) -> bool:
        """Whether a weak pattern, or a few outliers in a clean cloud, suggest a better reparameterisation."""
        return self.variance_ratio < 6 and (self.has_weak_pattern or 0.008 < self.outlier_fraction < 0.15)

    @property
    def has_strong_pattern(self) -> bool:
        """Whether the variance ratio is one that noise alone almost never gives."""
        return self.variance_ratio > 1.6


@routine
def _select_object_points(rows: Array, out: Array, spacing: float) -> tuple[Array, int]:
    """Returns the indices and count of the inliers, and of outliers that form a surface, such as a handle."""
    count = rows.shape[1]
    kept, others, inlier_count, outlier_count = np.empty(count + 1, np.uint32), np.empty(count + 1, np.uint32), 0, 0
    for i in range(count):
        inlier = out[i // BLOCK, INLIER + i % BLOCK] > 0.5
        kept[inlier_count] = others[outlier_count] = i
        inlier_count, outlier_count = inlier_count + inlier, outlier_count + ((not inlier) & (rows[SPARSITY, i] < 1))
    points = np.empty((3, outlier_count), np.float32)
    for _ in range(2):  # outliers that are close by chance do not stay so once the rest have gone
        tested_count, outlier_count = outlier_count, 0
        if tested_count >= _MIN_COHERENT:
            for i in range(tested_count):
                points[0, i], points[1, i], points[2, i] = rows[0, others[i]], rows[1, others[i]], rows[2, others[i]]
            for i, own in enumerate(estimate_log_spacing(points, tested_count)):
                others[outlier_count] = others[i]
                outlier_count += own < spacing + _MAX_OUTLIER_SPACING
    if inlier_count + outlier_count < 2 * _MIN_IN_PATCH:  # nothing fits, so every point is discrepancy
        for i in range(count):
            kept[i] = i
        return kept, count
    total = inlier_count + outlier_count
    for offset in range(total - 1, -1, -1):  # merged in order: the first few must stay a fair sample
        if outlier_count and (not inlier_count or others[outlier_count - 1] > kept[inlier_count - 1]):
            kept[offset], outlier_count = others[outlier_count - 1], outlier_count - 1
        else:
            kept[offset], inlier_count = kept[inlier_count - 1], inlier_count - 1
    return kept, total


@routine
def _project_points(candidate: Array, rows: Array, out: Array, kept: Array, count: int) -> Array:
    """Returns (5, count): each kept point projected along the normal onto the candidate, its distance and scale."""
    projected = np.empty((5, count), np.float32)
    for j in range(count):
        block, i = kept[j] // np.uint32(BLOCK), kept[j] % np.uint32(BLOCK)
        x, y, z = out[block, _NORMAL + i], out[block, _NORMAL + BLOCK + i], out[block, _NORMAL + 2 * BLOCK + i]
        projected[3, j], projected[4, j] = out[block, DISTANCE + i], out[block, SCALE + i]
        for axis in range(3):
            offset = ROTATION + 3 * axis
            inward = candidate[offset] * x + candidate[offset + 1] * y + candidate[offset + 2] * z
            projected[axis, j] = rows[axis, kept[j]] + inward * projected[3, j]
    return projected


@kernel
def _analyse_variance(candidate: Array, rows: Array, out: Array, spacing: float) -> tuple:
    kept, count = _select_object_points(rows, out, spacing)
    projected, patches = _project_points(candidate, rows, out, kept, count), min(_MAX_PATCHES, count // _MIN_IN_PATCH)
    centres, owners, squares = partition_points(projected, count, patches)

    # For each patch: its size, and the sums of z, z^2, d, d^2 and 1 / scale^2, with z the distance d times its scale.
    sums, squared_radii = np.zeros((patches, 6)), 0.0
    for j in range(count):
        own, d, scale = np.uint32(owners[j]), projected[3, j], projected[4, j]
        for column, term in enumerate((np.float32(1), d * scale, (d * scale) ** 2, d, d * d, scale**-2)):
            sums[own, column] += term
        squared_radii += squares[j]
    sizes, within, between = np.empty(patches, np.float32), np.empty(patches, np.float32), 0.0
    for k in range(patches):
        offset = sums[k, 1] ** 2 / max(sums[k, 0], 1)
        sizes[k], within[k], between = sums[k, 0], (sums[k, 2] - offset) / max(sums[k, 0] - 1, 1), between + offset
    noise_variance = max(compute_quantile(within, sizes, 0.5), 1e-8)
    ratio = between / max(patches - PARAMETER_COUNT / 2, patches / 2) / noise_variance
    # The fraction of the variance between patches that is not due to noise.
    significance = max(1 - (1 + _CHANCE_SIGMAS * math.sqrt(2 / patches)) / max(ratio, 1e-9), 0.0)

    anchors, variances, mean = np.empty((patches, 3)), np.empty(patches), 0.0
    for k in range(patches):
        anchors[k, 0] = projected[0, centres[k]]
        anchors[k, 1] = projected[1, centres[k]]
        anchors[k, 2] = projected[2, centres[k]]
        size = max(sums[k, 0], 1)
        excess = significance * (sums[k, 4] - noise_variance * sums[k, 5]) / size
        variances[k] = significance * max((sums[k, 3] / size) ** 2, excess)
        mean += variances[k] / patches
    redundancy = 1 + min(significance * between / candidate[NOISE] ** 2, count) / _INDEPENDENT_PATCHES
    anchor_spacing = 2.4 * math.sqrt(squared_radii / count) + 1e-3  # a hexagon's width over its RMS radius, nearly
    noise, outliers = math.sqrt(noise_variance), 1 - count / rows.shape[1]
    return anchors, variances, math.sqrt(mean), anchor_spacing, noise, ratio, redundancy, outliers


def analyse_residuals(candidate: Array, points: PackedPoints, out: Array) -> ResidualStatistics:
    """An analysis of variance over patches: noise averages out within a patch, and discrepancy does not."""
    return ResidualStatistics(*_analyse_variance(candidate, points.rows, out, points.spacing))
