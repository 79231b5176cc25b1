"""Bundle adjustment: the rig, the views' orientations and the scene's depth that best explain matches and labels."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.least_squares import DiagonalBlock, NormalEquations
from pan_tilt_pose.calibration.priors import (
    FX,
    FY,
    INVERSE_DEPTH_SIGMA,
    PAN_GAIN,
    TILT_GAIN,
    TILT_ZERO,
    VIEW_PARAMETER_COUNT,
    YAW,
    LensPrior,
    LinearPriors,
    Priors,
    build_linear_priors,
    pack_rig,
)
from pan_tilt_pose.calibration.reprojection import PointMatches, reproject_matches
from pan_tilt_pose.calibration.rig import Rig
from pan_tilt_pose.calibration.robust import MIN_SIGMA, OUTLIER_THRESHOLD, estimate_weighted_sigma

VARIANCE_INFLATION = 8.0  # a patch is matched in several views, so its errors are correlated
DEFAULT_ANGLE_SIGMAS = (0.01, 0.01, 0.03)  # radians, of pan and tilt labels and of roll, among too few views to tell
FINAL_ITERATION_COUNT = 3  # in which a label gain near 1 is fixed at 1


@dataclass(frozen=True)
class Bundle:
    rig: Rig
    orientations: Array  # (K, 3)
    inverse_depths: Array  # (K,) each view's mean
    depth_offsets: Array  # (K, cells) each depth cell's inverse depth minus that mean
    depth_information: Array  # (K, cells) that the matches give on those offsets
    covariances: Array  # (K, 2, 2) of each view's corrected labels

    @classmethod
    def from_orientations(cls, rig: Rig, orientations: Array, cell_count: int) -> "Bundle":
        count = len(orientations)
        zeros = np.zeros((count, cell_count))
        return cls(rig, orientations, np.ones(count), zeros, zeros, np.zeros((count, 2, 2)))


def adjust_bundle(bundle: Bundle, matches: PointMatches, priors: Priors, iteration_count: int) -> Bundle:
    """Runs robust Gauss-Newton."""
    linear_priors = build_linear_priors(priors)
    for remaining in reversed(range(iteration_count)):
        rig_parameters = pack_rig(bundle.rig)
        parameters = np.r_[rig_parameters, np.c_[bundle.orientations, bundle.inverse_depths].ravel()]
        equations, depths = _linearise_matches(bundle, matches)
        step, covariance, roll_sigma = _solve_with_priors(
            depths.eliminate(equations), priors, linear_priors, parameters, remaining < FINAL_ITERATION_COUNT
        )
        step *= min(1.0, 0.2 * parameters[FX] / max(abs(step[FX]), 1e-9))
        parameters += step
        if not np.isfinite(parameters).all() or parameters[[FX, FY]].min() <= 0:
            raise GazeError(
                f"lens calibration diverged to fx {parameters[FX]:.0f}, fy {parameters[FY]:.0f}; "
                "check any labels, and that the camera only rotated"
            )
        rig_parameters, views = np.split(parameters, [len(rig_parameters)])
        views = views.reshape(-1, VIEW_PARAMETER_COUNT)
        bundle = Bundle(
            _unpack_rig(rig_parameters, priors, roll_sigma),
            views[:, :3],
            views[:, 3],
            depths.back_substitute(step).reshape(len(views), -1),
            (depths.information - INVERSE_DEPTH_SIGMA**-2).reshape(len(views), -1),
            _compute_label_covariances(covariance, priors.labels),
        )
    return bundle


def replace_gain_signs(rig: Rig, signs: Array) -> Rig:
    """Returns `rig` with label gains of plus or minus 1."""
    return replace(rig, label_gains=tuple(np.sign(signs).tolist()))


def _unpack_rig(parameters: Array, priors: Priors, roll_sigma: float) -> Rig:
    *lens_offset, yaw, roll, pan_gain, tilt_gain, tilt_zero = parameters[:FX].tolist()
    camera = priors.rig.camera
    if priors.lens is not LensPrior.FIXED:
        camera = camera.replace_intrinsics(parameters[FX:])
    return Rig(camera, roll, yaw, tuple(lens_offset), (pan_gain, tilt_gain), tilt_zero, roll_sigma)


def _linearise_matches(bundle: Bundle, matches: PointMatches) -> tuple[NormalEquations, DiagonalBlock]:
    """Returns the robustly weighted equations of the parameters, and those of the depth offsets about zero."""
    residuals, *jacobians = reprojection = reproject_matches(
        bundle.rig, bundle.orientations, bundle.inverse_depths, matches
    )
    by_depth = reprojection.by_source[..., 3:]
    cells = matches.source_views * bundle.depth_offsets.shape[1] + matches.depth_cells
    errors = residuals - by_depth[..., 0] * bundle.depth_offsets.ravel()[cells, None]
    squares = np.sum(errors**2, axis=1)
    variance = max(float(np.nanmedian(squares)) / 1.39, 0.1)
    weights = np.nan_to_num((variance + squares / 6) ** -0.5)
    weights /= np.sqrt(VARIANCE_INFLATION * max(1.0, _estimate_design_effect(matches, np.nan_to_num(errors), weights)))

    def build_weighted_matrix(values: Array, columns: Array, width: int) -> sparse.csr_array:
        entries = np.nan_to_num(values * weights[:, None, None]).ravel()
        starts = np.arange(0, len(entries) + 1, values.shape[2])
        return sparse.csr_array((entries, np.repeat(columns, 2, axis=0).ravel(), starts), (len(starts) - 1, width))

    rig_size = FX + reprojection.by_intrinsics.shape[2]
    rig_columns = np.tile(np.r_[: YAW + 1, FX:rig_size], (len(cells), 1))
    sources, targets = (rig_size + VIEW_PARAMETER_COUNT * views[:, None] for views in matches[:2])
    columns = np.hstack([rig_columns, sources + np.arange(VIEW_PARAMETER_COUNT), targets + np.arange(3)])
    parameter_count = rig_size + VIEW_PARAMETER_COUNT * len(bundle.orientations)
    jacobian = build_weighted_matrix(np.dstack(jacobians), columns, parameter_count)
    depth_jacobian = build_weighted_matrix(by_depth, cells[:, None], bundle.depth_offsets.size)
    residuals = np.nan_to_num(residuals * weights[:, None]).ravel()
    depth_information = depth_jacobian.power(2).sum(axis=0) + INVERSE_DEPTH_SIGMA**-2
    return (
        NormalEquations((jacobian.T @ jacobian).toarray(), jacobian.T @ residuals),
        DiagonalBlock(depth_information, depth_jacobian.T @ residuals, depth_jacobian.T @ jacobian),
    )


def _estimate_design_effect(matches: PointMatches, errors: Array, weights: Array) -> float:
    """Returns how many matches count as one independent measurement, since a pair's errors share an affine field.

    A rolling shutter or a swaying mount deforms each real frame slightly. Treated as thousands of independent
    measurements, that would override every prior.
    """
    starts = np.flatnonzero(np.diff(matches.source_views, prepend=-1) | np.diff(matches.target_views, prepend=-1))
    counts, pixels = np.diff(starts, append=len(weights)), matches.target_pixels
    x, y = (pixels - np.repeat(np.add.reduceat(pixels, starts) / counts[:, None], counts, axis=0)).T
    basis = np.dstack([matches.whitening * (weights * term)[:, None, None] for term in (1, x, y)])
    scores = np.add.reduceat(np.einsum("ni,nij->nj", errors * weights[:, None], basis), starts)
    return float(np.median(np.mean(scores**2 / (np.add.reduceat(basis**2, starts).sum(axis=1) + 1e-12), axis=1)))


def _solve_with_priors(
    equations: NormalEquations, priors: Priors, linear: LinearPriors, parameters: Array, is_final: bool
) -> tuple[Array, Array, float]:
    """Returns the step, its covariance, and the standard deviation of the views' roll.

    The labels' variance is estimated from their residuals (MacKay's evidence update), so exact labels sharpen the map,
    noisy ones are smoothed, and outliers lose their weight.
    """
    matrix, weights, residuals = linear.matrix, linear.sigmas**-2, linear.means - linear.matrix @ parameters
    view_count, sigmas = len(priors.labels), list(DEFAULT_ANGLE_SIGMAS)
    angle_rows, gain_columns = slice(3 * view_count), np.array([PAN_GAIN, TILT_GAIN])
    for iteration in range(5):
        weighted = matrix.T * weights
        step, covariance = NormalEquations(
            equations.information + weighted @ matrix, equations.gradient + weighted @ residuals
        ).solve()
        angle_residuals = (residuals - matrix @ step)[angle_rows].reshape(3, view_count)
        fitted_variances = (matrix[angle_rows] * (matrix[angle_rows] @ covariance)).sum(axis=1)
        redundancies = (1 - weights[angle_rows] * fitted_variances).clip(1e-9).reshape(3, view_count)
        if iteration == 0:  # with only a few views, the labels' variance is unobservable
            is_observable = redundancies.sum(axis=1) > 2.5
        for axis in (0, 1, 2) if priors.has_labels else (2,):
            inlier_weights = np.ones(view_count)
            if is_observable[axis]:
                sigmas[axis], inlier_weights = estimate_weighted_sigma(angle_residuals[axis], redundancies[axis])
            weights[axis * view_count : (axis + 1) * view_count] = inlier_weights / sigmas[axis] ** 2
        if is_final and iteration == 2:  # labels are nearly always to scale, so a gain is 1 unless it clearly is not
            rows = VIEW_PARAMETER_COUNT * view_count + gain_columns
            gain_sigmas = np.sqrt(covariance[gain_columns, gain_columns])
            is_unit_gain = np.abs(residuals[rows] - step[gain_columns]) < OUTLIER_THRESHOLD * gain_sigmas
            weights[rows[is_unit_gain]] = MIN_SIGMA**-2
    return step, covariance, sigmas[2]


def _compute_label_covariances(covariance: Array, labels: Array) -> Array:
    """Returns the (K, 2, 2) covariances of each view's pan and tilt minus those that its labels predict."""
    pans = len(covariance) - VIEW_PARAMETER_COUNT * np.arange(len(labels), 0, -1)
    indices = np.column_stack([pans, pans + 1, np.tile([PAN_GAIN, TILT_GAIN, TILT_ZERO], (len(labels), 1))])
    jacobians = np.zeros((len(labels), 2, 5))
    jacobians[:, 0, 0], jacobians[:, 1, 1], jacobians[:, 1, 4] = 1, 1, -1
    jacobians[:, 0, 2], jacobians[:, 1, 3] = -labels.T
    return np.asarray(jacobians @ covariance[indices[:, :, None], indices[:, None]] @ jacobians.transpose(0, 2, 1))
