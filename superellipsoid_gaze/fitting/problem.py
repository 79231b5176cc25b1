"""One fitting problem: its points, support plane and free space."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.fitting.levenberg_marquardt import (
    COST,
    NOISE,
    Objective,
    linearise_residuals,
    refine_candidates,
)
from superellipsoid_gaze.fitting.packing import pack_blocks, pack_points, unpack_row
from superellipsoid_gaze.fitting.residual_analysis import ResidualStatistics, analyse_residuals
from superellipsoid_gaze.fitting.residuals import DISTANCE, SCALE
from superellipsoid_gaze.fitting.sampling import MAX_DENSE_SPARSITY, RANGE, SPARSITY, to_blocks
from superellipsoid_gaze.fitting.search import select_distinct
from superellipsoid_gaze.fitting.seeds import canonicalise_axes
from superellipsoid_gaze.sensing.free_space import FreeSpace
from superellipsoid_gaze.sensing.point_set import PointSet
from superellipsoid_gaze.sensing.scan import Scan
from superellipsoid_gaze.shapes.gauge import CENTRE, EXPONENTS, SHAPE_LENGTH, sample_surface
from superellipsoid_gaze.shapes.geometry import Superellipsoid, sample_sphere
from superellipsoid_gaze.shapes.plane import Plane

_COMPACTNESS, _MAX_COMPACTNESS = 0.03, 0.6  # for each point
_RANKING_COMPACTNESS = 0.05  # more, between minima: there it biases nothing
_PROBE_COUNT = 192
_PROBE_DEPTHS = np.array([1.0, 0.98, 0.95, 0.9, 0.8, 0.62])  # as gauges
_FREE_SPACE_SIGMAS = 3.0  # sigmas by which a point must precede a return, to be in free space
_MAX_VIOLATION = 0.01  # fraction of the surface in free space
_MAX_PENALTY_ROUNDS = 3
_PROBE_WEIGHT = 0.4  # per probe, relative to the points that its area would return
_PENALTY_SCALE = 0.02  # depth beyond which the Cauchy penalty flattens
_MIN_LOG_RANGE_RMS = 0.15  # of log ranges, above which their effect on noise can be measured


class Visibility(NamedTuple):
    """Rough fractions of a candidate's surface."""

    violation_fraction: float  # in space that rays passed through
    unreturned_fraction: float  # in a direction from which the scans have no return at all


class FitSolution(NamedTuple):
    """Candidates sorted by cost, and the residuals of the best."""

    candidates: Array
    out: Array  # the kernel's output rows for each block
    information: Array  # 11x11, from the points alone
    statistics: ResidualStatistics
    visibility: Visibility


def compute_log_areas(candidates: Array) -> Array:
    """Returns each candidate's approximate log surface area, up to a constant."""
    a, b, c = candidates[:, :EXPONENTS].T
    return np.asarray(np.log(a * b + b * c + c * a + 1))


def compute_residuals(out: Array, count: int) -> Array:
    """Returns the magnitude of each point's weighted residual, from the kernel's output rows."""
    return np.asarray(np.abs(unpack_row(out, DISTANCE, count) * unpack_row(out, SCALE, count)), float)


class FitProblem:
    """Candidates are in the cloud's scaled coordinates. With `keep_axes`, they keep the axes that they start with."""

    def __init__(
        self, points: Sequence[Scan] | PointSet, support: Plane | None, free_space: FreeSpace | None, keep_axes: bool
    ) -> None:
        scans, subsets = (points.scans, points.split_rows()) if isinstance(points, PointSet) else (points, None)
        self.scans, self._support, self._keep_axes = scans, support, keep_axes
        self.points = pack_points(scans, subsets)
        self.count = self.points.rows.shape[1]
        self.blocks = to_blocks(self.points.rows, self.points.noise_exponent, True)
        self._violation_blocks = self.blocks[:0]  # blocks of the probes found in free space so far
        self._free_space = FreeSpace(scans) if free_space is None else free_space
        self._min_noise = max(self.points.stated_noise, Objective().min_noise)

    def build_objective(self, redundancy: float = 1.0) -> Objective:
        """Returns the objective; the priors' weight grows with the points' `redundancy`."""
        compactness = min(_COMPACTNESS * redundancy, _MAX_COMPACTNESS) * self.count
        plain = Objective(compactness=compactness, prior=redundancy, min_noise=self._min_noise)
        return self.points.normalisation.add_support(plain, self._support, 4 * self.count)

    def to_candidate(self, shape: Superellipsoid) -> Array:
        """Returns a batch of one candidate, with the noise estimated from its residuals."""
        return self._estimate_noise(self.points.normalisation.to_candidate(shape, 1.0))

    def refine_solution(self, candidates: Array, redundancy: float = 1.0, steps: int = 20) -> FitSolution:
        """Refines on all points. While the best violates free space, the probes there are added as penalties."""
        objective = self.build_objective(redundancy)
        candidates = self._refine_and_rank(candidates, objective, steps, 0.1 * redundancy)
        visibility = self.compute_visibility(candidates[0])
        for _ in range(_MAX_PENALTY_ROUNDS):
            if visibility.violation_fraction <= _MAX_VIOLATION:
                break
            self._violation_blocks = np.concatenate([self._violation_blocks, self._pack_violations(candidates[0])])
            candidates = self._refine_and_rank(candidates, objective, 8, 0.5 * redundancy)
            visibility = self.compute_visibility(candidates[0])
        return self.evaluate_candidates(candidates, visibility)

    def compare_candidates(self, solution: FitSolution, others: Array) -> FitSolution:
        """Solves again with those of `others` that differ from the solution's candidates."""
        candidates = select_distinct(np.concatenate([solution.candidates[:1], others, solution.candidates[1:]]), 0.01)
        return self.refine_solution(candidates, steps=10) if len(candidates) > 1 else solution

    def solve_least_squares(self, solution: FitSolution, metric: int) -> FitSolution:
        """Solves by weighted least squares in a classical metric, without priors or free-space penalties."""
        objective = self.points.normalisation.add_support(Objective(metric, prior=0.0), self._support, self.count)
        start, blocks = solution.candidates[:1].copy(), self.points.to_plain_blocks()
        residuals = compute_residuals(linearise_residuals(start[0], blocks, metric)[0], self.count)
        start[:, NOISE] = np.sqrt(np.mean(residuals**2))
        return self.evaluate_candidates(self._estimate_noise(refine_candidates(start, blocks, objective, 100, 1e-3)))

    def evaluate_candidates(self, candidates: Array, visibility: Visibility | None = None) -> FitSolution:
        best = candidates[0]
        if not self._keep_axes:
            canonicalise_axes(best, self.points.rows)
        out, information = linearise_residuals(best, self.blocks)
        statistics = analyse_residuals(best, self.points, out)
        return FitSolution(candidates, out, information, statistics, visibility or self.compute_visibility(best))

    def estimate_noise_exponent(self, solution: FitSolution) -> bool:
        """Estimates the power of range, 0 to 2, by which noise grows. Returns False if the ranges vary too little."""
        packed = self.points
        if packed.log_range_rms < _MIN_LOG_RANGE_RMS:
            return False
        log_ranges = packed.rows[RANGE, packed.rows[SPARSITY] < MAX_DENSE_SPARSITY]
        log_ranges = log_ranges - log_ranges.mean()
        log_errors = np.log(self._compute_dense_residuals(solution.out) + 0.01 * solution.statistics.noise)
        power = packed.noise_exponent + float(log_errors @ log_ranges / (log_ranges @ log_ranges + 1))
        self.points = packed._replace(noise_exponent=min(max(power, 0.0), 2.0))
        self.blocks = to_blocks(packed.rows, self.points.noise_exponent, True)
        return True

    def compute_visibility(self, candidate: Array) -> Visibility:
        if not self._free_space:
            return Visibility(0.0, 0.0)
        probes = sample_surface(self.points.normalisation.to_vector(candidate), sample_sphere(_PROBE_COUNT))[0]
        free, unreturned = self._query_free_space(probes, candidate)
        return Visibility(np.count_nonzero(free) / _PROBE_COUNT, unreturned)

    def is_admissible(self, candidate: Array) -> bool:
        """Returns whether the centre of `candidate` is above the support, and nearly all of it outside free space."""
        centre = self.points.normalisation.to_vector(candidate)[CENTRE:]
        above = self._support is None or self._support.compute_heights(centre) > 0
        return bool(above) and self.compute_visibility(candidate).violation_fraction <= 10 * _MAX_VIOLATION

    def _query_free_space(self, probes: Array, candidate: Array) -> tuple[Array, float]:
        clearance, unreturned = self._free_space.query_points(probes)
        return clearance > _FREE_SPACE_SIGMAS * candidate[NOISE] * self.points.normalisation.scale, unreturned

    def _pack_violations(self, candidate: Array) -> Array:
        """Returns penalty blocks for the probes inside `candidate` that lie in free space."""
        centre, normalisation = candidate[CENTRE:SHAPE_LENGTH], self.points.normalisation
        radii = sample_surface(candidate, sample_sphere(_PROBE_COUNT))[0] - centre
        probes = (_PROBE_DEPTHS[:, None, None] * radii).reshape(-1, 3) + centre
        free = self._query_free_space(probes * normalisation.scale + normalisation.centre, candidate)[0]
        precision, weight = 1 / max(candidate[NOISE], _PENALTY_SCALE), _PROBE_WEIGHT * self.count / _PROBE_COUNT
        return pack_blocks(probes[free].T, 0.0, precision, 0.0, kind=-weight)

    def _refine_and_rank(self, candidates: Array, objective: Objective, steps: int, tolerance: float) -> Array:
        blocks = np.concatenate([self.blocks, self._violation_blocks]) if len(self._violation_blocks) else self.blocks
        candidates = refine_candidates(candidates, blocks, objective, steps, tolerance)
        if len(candidates) == 1:
            return candidates
        costs = candidates[:, COST] + _RANKING_COMPACTNESS * self.count * compute_log_areas(candidates)
        return select_distinct(candidates[costs.argsort()], 0.005)

    def _compute_dense_residuals(self, out: Array) -> Array:
        return np.asarray(compute_residuals(out, self.count)[self.points.rows[SPARSITY] < MAX_DENSE_SPARSITY])

    def _estimate_noise(self, candidates: Array) -> Array:
        sizes = self._compute_dense_residuals(linearise_residuals(candidates[0], self.blocks)[0])
        rank = int(0.68 * len(sizes))
        candidates[:, NOISE] = max(np.partition(sizes, rank)[rank], self._min_noise)
        return candidates
