"""The orientation that an alignment gives, and how far the frame departs from a pure rotation of the keyframe.

A shadow, a cloud or a moved object displaces the patches of one part of the frame; a change of geometry displaces all
of them coherently. So the fit is robust, and its variance is measured by leaving out one tile of the frame at a time.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.calibration.alignment import Alignment
from pan_tilt_pose.calibration.alignment.matching import (
    PAN,
    ROLL,
    SHIFT_X,
    SHIFT_Y,
    STATE_SIZE,
    TILT,
    ZOOM,
    add_patch_equations,
    kernel,
    solve_in_place,
)
from pan_tilt_pose.calibration.rig import DEFORMATION_COUNT, Rig

FITTED_LEVEL_COUNT = 2  # the finest
TILE_GRID_SIZE = 4  # tiles along a side of the frame
MAX_REWEIGHTING_COUNT = 2
CONVERGED_CHI2_RATIO = 25.0  # of a step's chi-square to the median patch's; with less, the weights would not change
OUTLIER_CHI2_RATIO = 6.0  # of a patch's chi-square to the median one, at which its weight is a half
MIN_DISPLACEMENT, MIN_DISPLACED_CHI2 = 0.7, 3.0  # of a displaced patch: reduced pixels, and chi-square
MIN_DISPLACED_CONTRAST = 2.5  # grey levels
MIN_CORRELATION = 0.5  # of a patch that counts in that median
MIN_TILE_INFORMATION = 100.0  # per squared radian, of a tile that has patches
TILE_CHI2_RATIO = 5.0  # of the median tile's chi-square to the median patch's, that noise does not reach
SIGNIFICANCE = 3.5  # sigmas, below which a deformation is taken to be noise
MIN_DEFORMATION_SIGMA = 1e-4  # of the roll and of each deformation, even for the best unchanged rig
FREE_SIGMA = 0.05  # the prior of a deformation that is all but unconstrained
NOISE_GAIN = 0.5  # the weights of the patches understate their precision
JACKKNIFE_GAIN = 2.0  # neighbouring tiles are correlated


class DeformationFit(NamedTuple):
    """States are as in `matching`. A frame is *undeformed* at the mount's roll, with every deformation zero."""

    state: Array  # at the middle row's exposure; the shifts, and what is not significant, are held undeformed
    covariance: Array  # 2x2, of its pan and tilt
    free_state: Array  # with nothing held
    free_variances: Array
    significant_deformation: list[float]  # the free state minus the undeformed one, reduced by its noise
    tile_residual: float  # radians by which the median tile is displaced against `state`, beyond its patches' scatter
    displaced_fraction: float  # of the matching patches, those that contradict the fit

    @property
    def magnification(self) -> float:
        """The frame's focal length over the rig's: exactly 1 unless it differs significantly."""
        return math.exp(self.state[ZOOM]) if self.significant_deformation[ZOOM] else 1.0


def fit_deformation(alignment: Alignment, rig: Rig) -> DeformationFit:
    patch_count = alignment.template.level_starts[FITTED_LEVEL_COUNT]
    equations, matches = alignment.patch_equations, alignment.patch_matches[:patch_count]
    pixel_angle = math.exp(-alignment.state[ZOOM]) / rig.camera.fx
    state, covariance, free_state, free_variances, deformation, tile_residual, displaced_fraction = _fit_patches(
        equations, matches, alignment.state, rig.roll, pixel_angle, _get_rig_variances(rig)
    )
    return DeformationFit(
        state, covariance, free_state, free_variances, deformation.tolist(), tile_residual, displaced_fraction
    )


def estimate_orientation(alignment: Alignment, rig: Rig) -> tuple[Array, Array]:
    """Returns the orientation, and the covariance of its pan and tilt."""
    fit = fit_deformation(alignment, rig)
    return fit.state[:ZOOM], fit.covariance


def compute_excess_deformation(alignment: Alignment, rig: Rig) -> Array:
    """Returns the magnitude of each deformation, beyond what noise accounts for."""
    fit = fit_deformation(alignment, rig)
    return np.asarray(np.sqrt((fit.free_state**2 - 2 * fit.free_variances)[ZOOM:].clip(0)))


@lru_cache(maxsize=64)
def _get_rig_variances(rig: Rig) -> tuple[Array, Array]:
    """Returns the variances of an unchanged rig's true state, and of the error that its calibration adds to a fit."""
    rigid = np.array([1, 1, max(rig.roll_sigma, 1e-4), *[1e-7] * DEFORMATION_COUNT]) ** 2
    return rigid, MIN_DEFORMATION_SIGMA**2 + np.array([0, 0, rig.roll_sigma, *rig.deformation_sigmas]) ** 2


@kernel
def _fit_patches(
    equations: Array, matches: Array, state: Array, roll: float, pixel_angle: float, rig_variances: tuple[Array, Array]
) -> tuple[Array, Array, Array, Array, Array, float, float]:
    """Returns the fields of a `DeformationFit`. Steps are relative to `state`, at which `equations` were linearised."""
    (rigid_variances, calibration_variances), undeformed_step = rig_variances, -state
    undeformed_step[PAN], undeformed_step[TILT], undeformed_step[ROLL] = 0.0, 0.0, roll - state[ROLL]

    # 1. Fit the whole state by iteratively reweighted least squares.
    step, free_variances = np.zeros(STATE_SIZE), rigid_variances + FREE_SIGMA**2
    free_means = undeformed_step.copy()
    free_means[ROLL], free_means[ZOOM] = 0.0, 0.0  # these may be far from undeformed
    for _ in range(MAX_REWEIGHTING_COUNT):
        tiles, patch_chi2, displaced_fraction = _sum_tiles(equations, matches, step, pixel_angle)
        total = _add_prior(tiles, free_means, free_variances)
        step, inverse = _solve_system(total)
        if np.sum(step * total[:, STATE_SIZE]) < CONVERGED_CHI2_RATIO * patch_chi2:
            break
    free_state, variances = state + step, np.diag(_estimate_covariance(total, inverse, tiles, step)).copy()

    # 2. Free the roll and each deformation as far as it is significant. A shift is almost a rotation, so it stays held.
    deformation, prior_variances = np.zeros(STATE_SIZE), rigid_variances.copy()
    for i in range(ROLL, STATE_SIZE):
        offset = step[i] - undeformed_step[i]
        excess = max(offset**2 - SIGNIFICANCE**2 * (variances[i] + calibration_variances[i]), 0.0)
        deformation[i] = math.copysign(math.sqrt(excess), offset)
        if i != SHIFT_X and i != SHIFT_Y:
            prior_variances[i] += excess
    total = _add_prior(tiles, undeformed_step, prior_variances)
    step, inverse = _solve_system(total)
    covariance = _estimate_covariance(total, inverse, tiles, step)[:ROLL, :ROLL].copy()
    tile_residual = _measure_tile_residual(tiles, step, patch_chi2)
    return state + step, covariance, free_state, variances, deformation, tile_residual, displaced_fraction


@kernel
def _sum_tiles(equations: Array, matches: Array, step: Array, pixel_angle: float) -> tuple[Array, float, float]:
    """Weights the patches by their residuals after `step`.

    Returns each tile's upper normal equations, the median patch's chi-square, and `DeformationFit.displaced_fraction`.
    """
    chi2, matching_chi2, matching_count = np.zeros(len(matches)), np.zeros(len(matches) + 1), 0
    for n in range(len(matches)):
        for row in range(2 * n, 2 * n + 2):
            residual = equations[row, STATE_SIZE]
            for i in range(STATE_SIZE):
                residual -= equations[row, i] * step[i]
            chi2[n] += residual**2
        matching_chi2[matching_count] = chi2[n]
        matching_count += matches[n, 0] > MIN_CORRELATION
    median_chi2 = np.median(matching_chi2[: max(matching_count, 1)]) + 1e-6

    tiles, displaced_count = np.zeros((TILE_GRID_SIZE**2, STATE_SIZE, STATE_SIZE + 1)), 0
    for n in range(len(matches)):
        if matches[n, 0] > 0:
            tile = int(TILE_GRID_SIZE * matches[n, 3]) * TILE_GRID_SIZE + int(TILE_GRID_SIZE * matches[n, 2])
            weight = 1 / (1 + (chi2[n] / (OUTLIER_CHI2_RATIO * median_chi2)) ** 2)
            add_patch_equations(tiles, tile, equations, n, weight)
            if (
                matches[n, 0] > MIN_CORRELATION
                and matches[n, 1] > MIN_DISPLACED_CONTRAST
                and chi2[n] > MIN_DISPLACED_CHI2
            ):
                information = np.sum(equations[2 * n : 2 * n + 2, :ROLL] ** 2) / 2
                displaced_count += chi2[n] > information * (MIN_DISPLACEMENT * pixel_angle) ** 2
    return tiles, median_chi2, displaced_count / max(matching_count, 1)


@kernel
def _add_prior(tiles: Array, means: Array, variances: Array) -> Array:
    """Returns the normal equations of all tiles and of a prior."""
    system = np.zeros((STATE_SIZE, STATE_SIZE + 1))
    for i in range(STATE_SIZE):
        system[i, i], system[i, STATE_SIZE] = 1 / variances[i], means[i] / variances[i]
        for tile in range(len(tiles)):
            for j in range(STATE_SIZE + 1):
                system[i, j] += tiles[tile, i, j]
    return system


@kernel
def _solve_system(system: Array) -> tuple[Array, Array]:
    """Returns the solution of [A | b], and the inverse of A."""
    augmented = np.zeros((STATE_SIZE, 2 * STATE_SIZE + 1))
    for i in range(STATE_SIZE):
        augmented[i, STATE_SIZE + 1 + i] = 1.0
        for j in range(STATE_SIZE + 1):
            augmented[i, j] = system[i, j]
    solve_in_place(augmented)
    return augmented[:, STATE_SIZE].copy(), augmented[:, STATE_SIZE + 1 :].copy()


@kernel
def _estimate_covariance(total: Array, inverse: Array, tiles: Array, step: Array) -> Array:
    """Returns the covariance from the patches' noise, plus the jackknife's over the tiles."""
    covariance, system = NOISE_GAIN * inverse, np.empty_like(total)
    for tile in range(len(tiles)):
        for i in range(STATE_SIZE):
            for j in range(STATE_SIZE + 1):
                system[i, j] = total[i, j] - tiles[tile, i, j]
        solve_in_place(system)
        for i in range(STATE_SIZE):
            change = JACKKNIFE_GAIN * (system[i, STATE_SIZE] - step[i])
            for j in range(STATE_SIZE):
                covariance[i, j] += change * (system[j, STATE_SIZE] - step[j])
    return covariance


@kernel
def _measure_tile_residual(tiles: Array, step: Array, patch_chi2: float) -> float:
    """Returns `DeformationFit.tile_residual`, by fitting a pan and a tilt to each tile's residuals."""
    chi2, squared_angles, count = np.zeros(len(tiles)), np.zeros(len(tiles)), 0
    for index in range(len(tiles)):
        tile = tiles[index]
        x, y = tile[PAN, STATE_SIZE], tile[TILT, STATE_SIZE]
        for i in range(STATE_SIZE):
            x, y = x - tile[PAN, i] * step[i], y - tile[min(TILT, i), max(TILT, i)] * step[i]
        xx, xy, yy = tile[PAN, PAN] + 1, tile[PAN, TILT], tile[TILT, TILT] + 1
        information = (xx + yy) / 2
        if information > MIN_TILE_INFORMATION:
            chi2[count] = (yy * x * x - 2 * xy * x * y + xx * y * y) / (xx * yy - xy * xy)
            squared_angles[count] = chi2[count] / information
            count += 1
    median_chi2 = np.median(chi2[:count]) if 2 * count >= len(tiles) else 0.0
    if median_chi2 <= TILE_CHI2_RATIO * patch_chi2:
        return 0.0
    return math.sqrt(np.median(squared_angles[:count]) * (1 - TILE_CHI2_RATIO * patch_chi2 / median_chi2))
