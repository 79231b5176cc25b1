"""Levenberg-Marquardt on many candidates at once, in coordinates where the cloud has a radius of about 1.

A candidate is a shape vector followed by its noise and its cost. Steps are taken in relative semi-axes, exponents, and
rotation and translation along the body's own axes, so they do not depend on the frame of the points.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import float32

from gaze_common.arrays import Array
from superellipsoid_gaze.fitting.residuals import (
    ALONG_RAY,
    OUTPUT_LENGTH,
    accumulate_normal_equations,
    compute_classical_residuals,
    compute_ray_residuals,
    compute_weights,
)
from superellipsoid_gaze.shapes.compiled import kernel, routine
from superellipsoid_gaze.shapes.gauge import (
    CENTRE,
    EXPONENTS,
    PARAMETER_COUNT,
    ROTATION,
    SHAPE_LENGTH,
    compute_gauge,
    compute_jacobian,
    find_support_point,
    to_body,
    unpack_axes,
    unpack_form,
)

NOISE, COST, CANDIDATE_LENGTH = SHAPE_LENGTH, SHAPE_LENGTH + 1, SHAPE_LENGTH + 2
MIN_EXPONENT, MAX_EXPONENT = 0.05, 2.0  # exponents
_MIN_SEMI_AXIS, _MAX_SEMI_AXIS = 1e-3, 1e2  # semi-axes
ASPECT_SIGMA, EXPONENT_MEAN, EXPONENT_SIGMA = 0.8, 0.8, 0.8  # weak priors; the first is of log semi-axes
_AREA_FLOOR = 1.0  # ends the reward for shrinking, or a bad fit would collapse to a point
_BACK_FACE_COST = 3.0  # nats for each point that the sensor would have seen from inside
_BACK_FACE_ALLOWANCE = 0.05  # fraction of such points at no cost: noise carries some across a silhouette
_MAX_STEP = 0.5


class Objective(NamedTuple):
    """The cost function's settings. Other field types would recompile the kernels."""

    metric: int = ALONG_RAY
    compactness: float = 0.0  # nats for each factor of e in area: of two shapes that fit, take the smaller
    prior: float = 1.0  # weight of the priors on aspect and exponents
    one_sided: float = 0.0  # bits of penalty for a point on a surface that faces away from its sensor
    min_noise: float = 1e-4
    support: tuple[float, float, float, float] = (0.0, 0.0, 1.0, -1e9)  # unit normal and offset
    support_weight: float = 0.0  # as many points


@routine
def _add_priors(shape: Array, objective: Objective, normal: Array) -> float:
    a, b, c = shape[0], shape[1], shape[2]
    area, mean_log = a * b + b * c + c * a + _AREA_FLOOR, math.log(a * b * c) / 3
    cost, precision = objective.compactness * math.log(area), objective.prior / ASPECT_SIGMA**2
    for k in range(3):
        gradient = objective.compactness * shape[k] * (a + b + c - shape[k]) / area
        excess = math.log(shape[k]) - mean_log
        cost += precision * excess**2 / 2
        normal[PARAMETER_COUNT, k] += gradient + precision * excess
        normal[k, k] += gradient + precision
    precision = objective.prior / EXPONENT_SIGMA**2
    for k in range(EXPONENTS, ROTATION):
        cost += precision * (shape[k] - EXPONENT_MEAN) ** 2 / 2
        normal[PARAMETER_COUNT, k] += precision * (shape[k] - EXPONENT_MEAN)
        normal[k, k] += precision
    return cost


@routine
def _add_support(candidate: Array, objective: Objective, normal: Array) -> float:
    """Adds a quadratic penalty on the depth of the shape's lowest point below the support plane."""
    nx, ny, nz, offset = objective.support
    dx, dy, dz = to_body(unpack_axes(candidate), float32(-nx), float32(-ny), float32(-nz))
    extent, x, y, z = find_support_point(candidate, dx, dy, dz)
    height = nx * candidate[CENTRE] + ny * candidate[CENTRE + 1] + nz * candidate[CENTRE + 2] - offset - extent
    if height >= 0:
        return 0.0
    g, _, _, _, by_e1, by_e2 = compute_gauge(unpack_form(candidate), x, y, z)
    jacobian = compute_jacobian((g, dx, dy, dz, by_e1 * extent, by_e2 * extent), x, y, z)
    precision = objective.support_weight / candidate[NOISE] ** 2
    for row in range(PARAMETER_COUNT):
        normal[PARAMETER_COUNT, row] += precision * height * jacobian[row]
        for column in range(row + 1):
            normal[row, column] += precision * jacobian[row] * jacobian[column]
    return precision * height**2 / 2


@routine
def _evaluate_cost(
    candidate: Array, blocks: Array, objective: Objective, out: Array, normal: Array
) -> tuple[float, float]:
    """Sets the candidate's COST and fills `normal`. Returns the smooth part of the cost, and the inliers' noise.

    `out` has a row for each block, or one that they all share.
    """
    normal.fill(0)
    cost = count = squares = back_facing = 0.0
    for index in range(len(blocks)):
        block, rows = blocks[index], out[min(index, len(out) - 1)]
        if objective.metric == ALONG_RAY:
            compute_ray_residuals(candidate, block, rows)
        else:
            compute_classical_residuals(candidate, objective.metric, block, rows)
        sums = compute_weights(candidate[NOISE], objective.one_sided, block, rows)
        cost, count, squares, back_facing = cost + sums[0], count + sums[1], squares + sums[2], back_facing + sums[3]
        accumulate_normal_equations(rows, normal)
    cost += _add_priors(candidate, objective, normal)
    if objective.support_weight > 0:
        cost += _add_support(candidate, objective, normal)
    candidate[COST] = cost + _BACK_FACE_COST * max(back_facing - _BACK_FACE_ALLOWANCE * count, 0.0)
    noise = math.sqrt(squares / max(count - PARAMETER_COUNT, count / 2)) if count > 1 else 2 * candidate[NOISE]
    return cost, max(noise, objective.min_noise)


@routine
def _solve_step(shape: Array, normal: Array, damping: float, factor: Array, step: Array) -> float:
    """Solves for the damped Gauss-Newton `step` by Cholesky; returns the predicted decrease in cost."""
    typical = (normal[8, 8] + normal[9, 9] + normal[10, 10]) / 3
    for row in range(PARAMETER_COUNT + 1):  # factoring the gradient's row too does the forward substitution
        for column in range(min(row + 1, PARAMETER_COUNT)):
            total = normal[row, column]
            for k in range(column):
                total -= factor[row, k] * factor[column, k]
            if column < row:
                factor[row, column] = total * factor[column, column]
                continue
            total += damping * (normal[row, row] + 0.02 * typical)
            if EXPONENTS <= row < ROTATION:
                derivative = normal[PARAMETER_COUNT, row]
                if (shape[row] <= MIN_EXPONENT and derivative > 0) or (shape[row] >= MAX_EXPONENT and derivative < 0):
                    total = 1e30  # held at its bound
            factor[row, row] = 1 / math.sqrt(max(total, 1e-7 * normal[row, row], 1e-12))
    predicted_decrease = 0.0
    for row in range(PARAMETER_COUNT - 1, -1, -1):
        total = -factor[PARAMETER_COUNT, row]
        predicted_decrease += total * total / 2
        for k in range(row + 1, PARAMETER_COUNT):
            total -= factor[k, row] * step[k]
        step[row] = total * factor[row, row]
    return predicted_decrease


@routine
def _apply_step(shape: Array, step: Array, moved: Array) -> None:
    max_component = _MAX_STEP
    for k in range(PARAMETER_COUNT):
        max_component = max(max_component, abs(step[k]))
    fraction = _MAX_STEP / max_component
    for k in range(EXPONENTS):  # linear, like the translation, so that one face can move without its opposite
        moved[k] = min(max(shape[k] * (1 + fraction * step[k]), _MIN_SEMI_AXIS), _MAX_SEMI_AXIS)
    for k in range(EXPONENTS, ROTATION):
        moved[k] = min(max(shape[k] + fraction * step[k], MIN_EXPONENT), MAX_EXPONENT)
    u, v, w = fraction * step[5] / 2, fraction * step[6] / 2, fraction * step[7] / 2
    gain = 2 / (1 + u * u + v * v + w * w)
    for k in range(3):  # each row of the rotation, turned by the Cayley transform
        offset = ROTATION + 3 * k
        x, y, z = shape[offset], shape[offset + 1], shape[offset + 2]
        p, q, r = y * w - z * v, z * u - x * w, x * v - y * u
        moved[offset] = x + gain * (p + q * w - r * v)
        moved[offset + 1] = y + gain * (q + r * u - p * w)
        moved[offset + 2] = z + gain * (r + p * v - q * u)
        moved[CENTRE + k] = shape[CENTRE + k] + fraction * (x * step[8] + y * step[9] + z * step[10])


@routine
def _insert_sorted(candidate: Array, ranking: Array, count: int) -> None:
    """Inserts `candidate` into the first `count` rows of `ranking`, which are sorted by cost."""
    while count and ranking[count - 1, COST] > candidate[COST]:
        for k in range(CANDIDATE_LENGTH):
            ranking[count, k] = ranking[count - 1, k]
        count -= 1
    for k in range(CANDIDATE_LENGTH):
        ranking[count, k] = candidate[k]


@kernel
def _run_iterations(candidates: Array, blocks: Array, objective: Objective, steps: int, tolerance: float) -> Array:
    """The noise estimate lags the residuals by one step, which anneals a start whose noise is large."""
    result, out = np.empty(candidates.shape), np.empty((1, OUTPUT_LENGTH), np.float32)
    normal = np.empty((PARAMETER_COUNT + 1, PARAMETER_COUNT + 1))
    trial_normal = np.empty((PARAMETER_COUNT + 1, PARAMETER_COUNT + 1))
    factor, step = np.empty((PARAMETER_COUNT + 1, PARAMETER_COUNT + 1)), np.empty(PARAMETER_COUNT)
    best, trial = np.empty(CANDIDATE_LENGTH), np.empty(CANDIDATE_LENGTH)
    for index in range(len(candidates)):
        for k in range(CANDIDATE_LENGTH):
            best[k] = candidates[index, k]
        best[NOISE], damping = max(best[NOISE], objective.min_noise), 1e-3
        cost, noise = _evaluate_cost(best, blocks, objective, out, normal)
        for _ in range(steps):
            predicted_decrease = _solve_step(best, normal, damping, factor, step)
            if predicted_decrease < tolerance and abs(noise / best[NOISE] - 1) < 0.02:
                break
            _apply_step(best, step, trial)
            trial[NOISE] = noise
            trial_cost, trial_noise = _evaluate_cost(trial, blocks, objective, out, trial_normal)
            # The unbiased noise estimate does not minimise the cost, so allow for the cost of changing it.
            if trial_cost < cost + PARAMETER_COUNT * abs(math.log(noise / best[NOISE])):
                cost, noise, damping = trial_cost, trial_noise, max(damping / 6, 1e-7)
                best, trial, normal, trial_normal = trial, best, trial_normal, normal
            else:
                damping = max(damping * 10, 1e-3)
        _insert_sorted(best, result, index)
    return result


@kernel
def _compute_information(candidate: Array, blocks: Array, objective: Objective) -> tuple[Array, Array]:
    out = np.empty((len(blocks), OUTPUT_LENGTH), np.float32)
    normal = np.empty((PARAMETER_COUNT + 1, PARAMETER_COUNT + 1))
    _evaluate_cost(candidate, blocks, objective, out, normal)
    information = np.empty((PARAMETER_COUNT, PARAMETER_COUNT))
    for row in range(PARAMETER_COUNT):
        for column in range(PARAMETER_COUNT):
            information[row, column] = normal[max(row, column), min(row, column)]
        information[row, row] *= 1 + 1e-6  # covers the rounding of single-precision sums
    return out, information


def refine_candidates(
    candidates: Array, blocks: Array, objective: Objective, steps: int, tolerance: float = 0.05
) -> Array:
    """Refines each candidate and its noise until the predicted decrease is under `tolerance` nats. Sorted by cost."""
    return np.asarray(_run_iterations(np.ascontiguousarray(candidates), blocks, objective, steps, tolerance))


def linearise_residuals(candidate: Array, blocks: Array, metric: int = ALONG_RAY) -> tuple[Array, Array]:
    """Returns the output rows of every block, and the 11x11 information matrix of a step."""
    return _compute_information(candidate.copy(), blocks, Objective(metric, prior=0.0))
