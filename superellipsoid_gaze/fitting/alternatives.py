"""Alternative hypotheses: shapes that the data do not exclude, and that a covariance cannot describe."""

import math

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.fitting.levenberg_marquardt import COST, NOISE, refine_candidates
from superellipsoid_gaze.fitting.problem import FitProblem, FitSolution, compute_log_areas
from superellipsoid_gaze.shapes.gauge import CENTRE, EXPONENTS, ROTATION, SHAPE_LENGTH
from superellipsoid_gaze.shapes.model import Alternative

_MAX_STRAIGHT_EXPONENT = 0.4  # exponent below which walls are nearly straight
_SHEET_SIGMAS = 3.0  # a semi-axis shorter than this is no measured thickness
_FLAT_SIGMAS = 2.0  # points within this of a plane determine no depth
_EXTENSION = 0.8  # cloud radii by which an unobserved end is extended
_TEMPERATURE = 3.0  # an alternative's cost is known only roughly
_VIOLATION_PER_NAT = 0.02  # fraction of an alternative's surface in free space that costs it one nat
_UNRETURNED_PER_NAT = 0.04  # likewise for unoccluded surface that gave no return
_MAX_UNRETURNED_COST = 4.0  # nats: that surface may be dark, or its occluder cropped from the scan
_SIZE_COST = 1.0  # nats for each factor of e in area
_MAX_COST = 6.0  # nats


def is_flat(problem: FitProblem, solution: FitSolution) -> bool:
    """Returns whether the points lie in one plane, noise aside."""
    return problem.points.thickness < max(_FLAT_SIGMAS * solution.statistics.noise, 1e-3)


def _extend_axis(candidate: Array, axis: int, side: int) -> Array:
    """Returns the candidate with the `side` end of `axis` moved outwards."""
    longer = candidate.copy()
    longer[axis] += _EXTENSION / 2
    longer[CENTRE:SHAPE_LENGTH] += side * _EXTENSION / 2 * candidate[ROTATION + axis : CENTRE : 3]
    return longer


def _propose_deeper_shapes(problem: FitProblem, best: Array) -> tuple[Alternative, ...]:
    """Coplanar points bound no depth: extends away from the sensors, or both ways if those are unknown."""
    axis = int(best[:EXPONENTS].argmin())
    away = problem.points.rows[3:6].sum(axis=1) @ best[ROTATION + axis : CENTRE : 3]
    deeper = [_extend_axis(best, axis, side) for side in (-1, 1) if side * away >= 0]
    shapes = [problem.points.normalisation.to_shape(other) for other in deeper if problem.is_admissible(other)]
    return tuple(Alternative(shape, 0.5) for shape in shapes)


def _propose_longer_shapes(solution: FitSolution) -> Array:
    """Returns the best candidate with each unobserved end extended. Both faces of a sheet count as unobserved."""
    best, statistics = solution.candidates[0], solution.statistics
    sheet = best[:EXPONENTS] < _SHEET_SIGMAS * best[NOISE]
    if not (statistics.has_strong_pattern or min(best[EXPONENTS:ROTATION]) < _MAX_STRAIGHT_EXPONENT or sheet.any()):
        return solution.candidates[:0]  # the curvature of a well fitted, rounded shape tells where it ends
    rotation = best[ROTATION:CENTRE].reshape(3, 3)
    relative = (statistics.anchors - best[CENTRE:SHAPE_LENGTH]) @ rotation / best[:EXPONENTS]
    ends = np.abs(relative) > 0.7
    central = ends.sum(axis=1, keepdims=True) == ends  # near no other axis's end
    seen = {side: np.any(central & (side * relative > 0.7), axis=0) & ~sheet for side in (-1, 1)}
    rows = [_extend_axis(best, axis, side) for side in (-1, 1) for axis in range(3) if not seen[side][axis]]
    return np.array(rows).reshape(-1, len(best))


def _score_alternatives(problem: FitProblem, solution: FitSolution) -> tuple[Alternative, ...]:
    """Returns the other minima, and longer shapes whose extension is occluded, weighted by their likelihood."""
    best, others, statistics = solution.candidates[0], solution.candidates[1:], solution.statistics
    objective = problem.build_objective()._replace(compactness=0.0, prior=0.0)
    longer = _propose_longer_shapes(solution)
    if len(longer):
        others = np.concatenate([others, refine_candidates(longer, problem.blocks[:3], objective, 4, 1.0)])
    if not len(others):
        return ()
    others = refine_candidates(others, problem.blocks, objective, 1, 1.0)
    reference = refine_candidates(best[None], problem.blocks, objective, 0)
    costs = np.maximum(others[:, COST] - reference[0, COST], 0) / (_TEMPERATURE * statistics.redundancy)
    costs += _SIZE_COST * np.maximum(compute_log_areas(others) - compute_log_areas(reference), 0)
    alternatives = []
    for other, nats in zip(others[costs < _MAX_COST], costs[costs < _MAX_COST], strict=True):
        violation, unreturned = problem.compute_visibility(other)
        nats += violation / _VIOLATION_PER_NAT + min(unreturned / _UNRETURNED_PER_NAT, _MAX_UNRETURNED_COST)
        if nats < _MAX_COST:
            alternatives.append(Alternative(problem.points.normalisation.to_shape(other), 1 / (1 + math.exp(nats))))
    return tuple(alternatives)


def find_alternatives(problem: FitProblem, solution: FitSolution) -> tuple[Alternative, ...]:
    deeper = _propose_deeper_shapes(problem, solution.candidates[0]) if is_flat(problem, solution) else ()
    return _score_alternatives(problem, solution) + deeper
