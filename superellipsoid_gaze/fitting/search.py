"""Multi-start global search on a subsample, followed by reparameterisations of the best candidates."""

import math
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from gaze_common.rotations import compute_head_rotation
from superellipsoid_gaze.fitting.levenberg_marquardt import NOISE, Objective, refine_candidates
from superellipsoid_gaze.fitting.packing import PackedPoints
from superellipsoid_gaze.fitting.residuals import BLOCK
from superellipsoid_gaze.fitting.sampling import MAX_DENSE_SPARSITY, select_dense_points, to_blocks
from superellipsoid_gaze.fitting.seeds import (
    build_seeds,
    deduplicate_candidates,
    find_initial_axes,
    reparameterise_shape,
)
from superellipsoid_gaze.shapes.gauge import CENTRE, EXPONENTS, ROTATION
from superellipsoid_gaze.shapes.geometry import sample_sphere
from superellipsoid_gaze.shapes.plane import Plane

_ROOT_HALF = math.sqrt(0.5)
_CYCLES = [np.roll(np.eye(3), shift, axis=1) for shift in range(3)]
_DIAGONAL = np.array([[_ROOT_HALF, -_ROOT_HALF, 0], [_ROOT_HALF, _ROOT_HALF, 0], [0, 0, 1]])  # 45 degrees about z
_DIAGONAL_ROTATIONS = [cycle @ _DIAGONAL @ cycle.T for cycle in _CYCLES]
# Each axis in the role of z, in a frame as it is or turned by 45 degrees about one of its axes.
ROTATIONS = np.array([rotation @ cycle for rotation in (np.eye(3), *_DIAGONAL_ROTATIONS) for cycle in _CYCLES])
_LIKELY_ROTATIONS = ROTATIONS[[1, 2, 3, 7, 11]]  # the other two axes as z; each of the three turned about its own z
_OBLIQUE = np.array([compute_head_rotation(2.4 * k, math.asin((k + 0.5) / 32), 1.1 * k) for k in range(32)])
_PROBES = np.ascontiguousarray(sample_sphere(64).T, np.float32)
_MAX_COST_GAP = 30.0  # nats above the best, on three blocks
_TOLERANCE = 0.5  # nats
_ONE_SIDED = 6.0  # or a thin sheet would take the points on both its faces
_MIN_NOISE = 0.005


class SearchSchedule(NamedTuple):
    """The settings of one search. Each uses another block of points, since a small sample can favour a wrong shape."""

    block: int
    max_sparsity: float  # dropping sparse points removes outliers, but also surfaces at grazing angles
    compactness: float  # for each point
    seeds: tuple[tuple[Array, tuple[float, float]], ...]  # rotations of the principal axes, and exponents
    steps: int
    kept_count: int  # candidates kept after the first refinement
    reparameterisations: Array


_INITIAL_SCHEDULE = SearchSchedule(0, MAX_DENSE_SPARSITY, 0.08, ((ROTATIONS, (0.8, 0.8)),), 5, 2, _LIKELY_ROTATIONS)
RETRY_SCHEDULES = (
    SearchSchedule(
        1, MAX_DENSE_SPARSITY, 0.04, ((ROTATIONS, (0.4, 0.4)), (ROTATIONS, (1.5, 1.5))), 8, 5, ROTATIONS[1:]
    ),
    SearchSchedule(2, 1.0, 0.03, ((_OBLIQUE[::2], (0.4, 1.7)), (_OBLIQUE[1::2], (1.7, 1.0))), 8, 5, ROTATIONS[1:]),
)


def search_candidates(
    packed: PackedPoints,
    support: Plane | None,
    schedule: SearchSchedule = _INITIAL_SCHEDULE,
    known: Array | None = None,
) -> Array:
    """Returns a few distinct candidates, sorted by cost. Also starts from the axes of a `known` candidate."""
    rows = select_dense_points(packed.rows, 3 * BLOCK, schedule.max_sparsity)
    blocks, index = to_blocks(rows, packed.noise_exponent, True), schedule.block % max(rows.shape[1] // BLOCK, 1)
    block, rows, count = blocks[index : index + 1], rows[:, index * BLOCK : (index + 1) * BLOCK], rows.shape[1]
    points, rays, block_count = rows[:3].copy(), rows[3:6].copy(), rows.shape[1]
    coarse = Objective(compactness=schedule.compactness * block_count, one_sided=_ONE_SIDED, min_noise=_MIN_NOISE)
    fine = Objective(compactness=0.6 * schedule.compactness * count, min_noise=_MIN_NOISE)
    coarse = packed.normalisation.add_support(coarse, support, block_count)
    fine = packed.normalisation.add_support(fine, support, count)

    # Refine many seeds briefly on one block, then only the best.
    seeds = list(schedule.seeds)
    if known is not None:
        seeds.append((find_initial_axes(points).T @ known[ROTATION:CENTRE].reshape(3, 3) @ ROTATIONS, (1.0, 1.2)))
    candidates = np.concatenate([build_seeds(points, rays, rotations, exponents) for rotations, exponents in seeds])
    candidates = refine_candidates(candidates, block, coarse, schedule.steps, _TOLERANCE)
    candidates = refine_candidates(candidates[: schedule.kept_count], block, coarse, schedule.steps + 2, _TOLERANCE)

    # Reparameterise the best.
    leaders = deduplicate_candidates(candidates, _PROBES, schedule.kept_count // 2, 0.03, math.inf)
    others = np.concatenate([reparameterise_shape(leader, schedule.reparameterisations) for leader in leaders])
    others = refine_candidates(others, block, coarse, schedule.steps + 1, _TOLERANCE)

    # Rank them on three blocks.
    candidates = np.concatenate([leaders, others[: schedule.kept_count]])
    candidates = deduplicate_candidates(candidates, _PROBES, 2 * schedule.kept_count, 0.01, 2 * _MAX_COST_GAP)
    return select_distinct(refine_candidates(candidates, blocks, fine, schedule.steps + 3, 0.2), 0.01, _MAX_COST_GAP)


def refine_reparameterisations(best: Array, blocks: Array, objective: Objective) -> Array:
    """Refines `best` and its reparameterisations, with inflated noise, on enough points to include grazing ones."""
    others = reparameterise_shape(best, np.concatenate([ROTATIONS[:1], _LIKELY_ROTATIONS]))
    others[:, NOISE] = 2 * best[NOISE]
    return refine_candidates(others, blocks[:6], objective._replace(compactness=3.0), 20, 0.2)[:2]


def convert_diamond_to_square(candidate: Array) -> Array:
    """Returns a batch of one if the candidate represents a square section as a diamond; otherwise an empty one."""
    diamond = candidate[EXPONENTS + 1] > 1.93 and abs(candidate[0] / candidate[1] - 1) < 0.02
    return np.asarray(reparameterise_shape(candidate, ROTATIONS[3 : 3 + diamond]))


def select_distinct(candidates: Array, gap: float, max_cost_gap: float = math.inf) -> Array:
    """Returns the first three candidates whose surfaces differ by `gap`, within `max_cost_gap` of the first."""
    return np.asarray(deduplicate_candidates(candidates, _PROBES, 3, gap, max_cost_gap))
