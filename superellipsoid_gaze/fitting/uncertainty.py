"""Builds a Model from a fitted candidate, with the textbook or the honest uncertainty."""

from dataclasses import replace
from typing import Any

import numpy as np

from gaze_common.arrays import Array
from gaze_common.rotations import make_pose_matrix
from superellipsoid_gaze.fitting.alternatives import find_alternatives, is_flat
from superellipsoid_gaze.fitting.levenberg_marquardt import ASPECT_SIGMA, EXPONENT_SIGMA, NOISE, linearise_residuals
from superellipsoid_gaze.fitting.packing import unpack_row
from superellipsoid_gaze.fitting.problem import FitProblem, FitSolution, compute_residuals
from superellipsoid_gaze.fitting.residuals import ALONG_RAY, BLOCK, D4, INLIER, JACOBIAN, PRECISION, SCALE, WEIGHT
from superellipsoid_gaze.fitting.sampling import SCAN_INDEX
from superellipsoid_gaze.fitting.vessel import Vessel
from superellipsoid_gaze.sensing.point_set import sample_indices
from superellipsoid_gaze.shapes.discrepancy import Discrepancy
from superellipsoid_gaze.shapes.gauge import CENTRE, EXPONENTS, PARAMETER_COUNT, ROTATION
from superellipsoid_gaze.shapes.hollow import HollowModel
from superellipsoid_gaze.shapes.model import Model
from superellipsoid_gaze.shapes.vectors import compute_norms

# Before any data: relative semi-axes, exponents, radians, cloud radii. It keeps a ball's free rotation finite.
_PRIOR = np.diag(np.repeat([ASPECT_SIGMA, EXPONENT_SIGMA, 0.5, 1.0], [3, 2, 3, 3]) ** -2.0)
_IDENTITY = np.eye(PARAMETER_COUNT)
_ABSORBED_VARIANCE_RATIO = 6.0  # discrepancy variance absorbed by the parameters, over the residual one
_VESSEL_PATCHES = 48
_VESSEL_PRIOR_GAIN = 100.0  # the rim and the thin wall bound a vessel's unseen side, as no point does a solid's


def _build_model(problem: FitProblem, solution: FitSolution, covariance: Array, **fields: Any) -> Model:
    """`covariance` is that of the kernel's steps."""
    normalisation, statistics = problem.points.normalisation, solution.statistics
    vector = normalisation.to_vector(solution.candidates[0])
    size, rotation = vector[:EXPONENTS], vector[ROTATION:CENTRE].reshape(3, 3)
    units = _IDENTITY.copy()
    units[:3, :3] *= size
    units[8:, 8:] = rotation * normalisation.scale
    covariance = units @ covariance @ units.T
    return Model(
        size,
        vector[EXPONENTS:ROTATION],
        make_pose_matrix(rotation, vector[CENTRE:]),
        (covariance + covariance.T) / 2,
        noise=statistics.noise * normalisation.scale,
        discrepancy_rms=statistics.rms * normalisation.scale,
        outlier_fraction=statistics.outlier_fraction,
        violation_fraction=solution.visibility.violation_fraction,
        flat=is_flat(problem, solution),
        **fields,
    )


def build_textbook_model(problem: FitProblem, solution: FitSolution, metric: int) -> Model:
    """C = 2 H^-1, with H the Gauss-Newton Hessian of X^2. The robust fit is judged by D4 on its inliers."""
    packed, best, blocks = problem.points, solution.candidates[0].copy(), problem.points.to_plain_blocks()
    if metric == ALONG_RAY:
        blocks[:, PRECISION : PRECISION + BLOCK] *= solution.out[:, INLIER : INLIER + BLOCK] > 0.5
        metric = D4
    best[NOISE] = 1
    out, information = linearise_residuals(best, blocks, metric)
    used = np.count_nonzero(unpack_row(out, SCALE, problem.count))
    variance = np.sum(compute_residuals(out, problem.count) ** 2) / max(used - PARAMETER_COUNT, 1)
    if packed.stated_noise and metric == D4:  # the other metrics are not lengths
        variance = packed.stated_noise**2
    return _build_model(problem, solution, np.linalg.inv(information / max(variance, 1e-8) + _PRIOR), textbook=True)


def _propagate_pose_covariance(problem: FitProblem, solution: FitSolution) -> Array:
    """Returns the covariance of the cost's gradient due to sensor pose errors, independent between scans."""
    packed, total = problem.points, np.zeros((PARAMETER_COUNT, PARAMETER_COUNT))
    rows = [unpack_row(solution.out, JACOBIAN + k * BLOCK, problem.count) for k in range(PARAMETER_COUNT)]
    jacobian, (centre, scale) = np.array(rows, float), packed.normalisation
    weighted = jacobian * unpack_row(solution.out, WEIGHT, problem.count)
    normals = jacobian[8:].T @ -solution.candidates[0, ROTATION:CENTRE].reshape(3, 3).T
    for index, scan in enumerate(problem.scans):
        if scan.pose_covariance is not None:
            in_scan = packed.rows[SCAN_INDEX] == index
            lever_arms = packed.rows[:3, in_scan].T + (centre - scan.origin) / scale
            effect = weighted[:, in_scan] @ np.hstack(
                [normals[in_scan] / scale, np.cross(lever_arms, normals[in_scan])]
            )
            total += effect @ scan.pose_covariance @ effect.T
    return total


def build_honest_model(problem: FitProblem, solution: FitSolution, with_alternatives: bool = True) -> Model:
    """Returns the best candidate with noise, correlated residuals, pose error, discrepancy and alternatives."""
    statistics, (centre, scale) = solution.statistics, problem.points.normalisation
    inflation = 1 + _ABSORBED_VARIANCE_RATIO * (statistics.redundancy - 1)
    covariance = np.linalg.inv(solution.information / inflation + _PRIOR)
    if any(scan.pose_covariance is not None for scan in problem.scans):
        covariance += covariance @ _propagate_pose_covariance(problem, solution) @ covariance / inflation**2
    anchors, variances = statistics.anchors * scale + centre, statistics.variances * scale**2
    discrepancy = Discrepancy(anchors, variances, statistics.spacing * scale, solution.visibility.unreturned_fraction)
    alternatives = find_alternatives(problem, solution) if with_alternatives else ()
    return _build_model(problem, solution, covariance, discrepancy=discrepancy, alternatives=alternatives)


def build_hollow_model(vessel: Vessel, points: Array, noise: float) -> HollowModel:
    """Returns the model of a vessel that was fitted to `points`, whose residuals are all counted as discrepancy."""
    outer, chosen = vessel.outer, sample_indices(len(points), 8 * _VESSEL_PATCHES)
    points, squares = points[chosen], vessel.residuals[chosen] ** 2
    anchors = points[sample_indices(len(points), _VESSEL_PATCHES)]
    distances = compute_norms((points[:, None] - anchors).reshape(-1, 3)).reshape(len(points), -1)
    nearest = distances.argmin(axis=1)
    variances = np.bincount(nearest, squares, len(anchors)) / np.bincount(nearest, minlength=len(anchors)).clip(1)
    spacing = 2.4 * float(np.sqrt(np.mean(distances.min(axis=1) ** 2))) + noise
    model = HollowModel(
        outer.size,
        outer.exponents,
        outer.pose,
        np.zeros((PARAMETER_COUNT, PARAMETER_COUNT)),
        noise=noise,
        discrepancy_rms=float(np.sqrt(squares.mean())),
        discrepancy=Discrepancy(anchors, variances, spacing, 0.0),
        cavity=vessel.cavity,
    )
    # The walls are coaxial, so the points of both constrain the outer one.
    jacobian = model.compute_sensitivity(points)
    information = jacobian.T @ jacobian / len(points) * _VESSEL_PATCHES / (squares.mean() + noise**2)
    units = np.concatenate([outer.size, np.ones(5), np.full(3, outer.radius)])
    return replace(model, covariance=np.linalg.inv(information + _VESSEL_PRIOR_GAIN * _PRIOR / units**2))
