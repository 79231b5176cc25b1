"""Finds the most probable grasps of one object: antipodal pairs of samples, then a pattern search from the best."""

import math

import numpy as np
from numba import float32

from gaze_common.arrays import Array
from superellipsoid_gaze.grasping.margins import RESULT_LENGTH, allocate_work, compute_support_margin, rate_grasp
from superellipsoid_gaze.grasping.problem import GraspProblem
from superellipsoid_gaze.grasping.samples import NORMAL, SPACING
from superellipsoid_gaze.shapes.compiled import ZERO, inlined, kernel, routine
from superellipsoid_gaze.shapes.vectors import dot_row

FIRST_CONTACTS, PAIR_COUNT, APPROACH_COUNT = 128, 40, 8
POOL_SIZE = 12
SEED_STEP = 0.006  # metres
ROUNDS = ((4, 0.003), (3, 0.008), (2, 0.004), (2, 0.002), (1, 0.001))  # grasps refined; step in metres
SUFFICIENT_PROBABILITY = 0.8  # below this, the search is repeated with the next pairs
PASS_COUNT = 2
MAX_STEPS, MIN_GAIN = 4, 1e-3  # in one direction; nats for each
LEVER = 0.04  # metres: converts a rotation to a displacement, for steps and for distances between grasps
MIN_DISTANCE = 0.012  # between distinct grasps
SEED_BOUND = 6.0  # nats below the best seed, at which a seed's rating is abandoned
_SEED_MARGIN = 2.5  # standard deviations over the support


def search_grasps(problem: GraspProblem, columns: Array) -> Array:
    """Returns the frames of distinct grasps, best first. `columns` holds the target's samples."""
    if not columns.size:  # a cavity has removed the whole solid
        return np.empty((0, 4, 3))
    opening = 2 * (problem.boxes[0, 0, 1] - problem.boxes[0, 1, 1])
    pairs, qualities = _find_antipodal_pairs(columns, opening)
    pairs = pairs[np.argsort(-qualities, kind="stable")[: np.count_nonzero(qualities > 0)]]
    frames, scores = np.empty((0, 4, 3)), np.empty(0)
    for first in range(0, PASS_COUNT * PAIR_COUNT, PAIR_COUNT):
        seeds, seed_scores = _rate_seeds(problem, pairs[first : first + PAIR_COUNT])
        seeds, seed_scores = _select_best(seeds, seed_scores)
        _refine_grasps(problem, seeds, seed_scores, SEED_STEP)
        frames, scores = _select_best(np.concatenate([frames, seeds]), np.concatenate([scores, seed_scores]))
        for count, step in ROUNDS:
            _refine_grasps(problem, frames[:count], scores[:count], step)
            frames, scores = _select_best(frames, scores)
        if scores.max(initial=-math.inf) > math.log(SUFFICIENT_PROBABILITY):
            break
    return frames


def _select_best(frames: Array, scores: Array) -> tuple[Array, Array]:
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > -math.inf)]
    order = _select_distinct(frames, order, POOL_SIZE)
    return frames[order], scores[order]


@kernel
def _find_antipodal_pairs(columns: Array, opening: float) -> tuple[Array, Array]:
    """Returns (N, 7): each pair's midpoint, closing direction and width; and the cosine of its worse contact angle.

    Every second pair must be wider than a wall, so that a narrow cup is grasped both by its rim and as a whole.
    """
    count = columns.shape[1]
    pairs, qualities, cosines = np.zeros((FIRST_CONTACTS, 7)), np.zeros(FIRST_CONTACTS), np.empty(count, np.float32)
    for k in range(FIRST_CONTACTS):
        i = int((k * 0.6180339887 % 1) * count)
        x, y, z, u, v, w = columns[0, i], columns[1, i], columns[2, i], columns[3, i], columns[4, i], columns[5, i]
        min_width = float32(2 * SPACING if k % 2 else -SPACING / 2)
        for j in range(count):
            dx, dy, dz = x - columns[0, j], y - columns[1, j], z - columns[2, j]
            width = dx * u + dy * v + dz * w
            # The line is lengthened, because the samples across a thin wall are not aligned.
            dx, dy, dz = dx + float32(SPACING) * u, dy + float32(SPACING) * v, dz + float32(SPACING) * w
            first, second = dx * u + dy * v + dz * w, -(dx * columns[3, j] + dy * columns[4, j] + dz * columns[5, j])
            cosine = (first if first < second else second) / np.sqrt(dx * dx + dy * dy + dz * dz + float32(1e-12))
            cosines[j] = cosine if (width > min_width) & (width < float32(opening)) else ZERO
        j, best = 0, ZERO
        for other in range(count):
            if cosines[other] > best:
                j, best = other, cosines[other]
        if best > 0:
            qualities[k] = best
            for axis in range(3):
                pairs[k, axis] = (columns[axis, i] + columns[axis, j]) / 2
                pairs[k, 3 + axis] = columns[NORMAL + axis, i] - columns[NORMAL + axis, j]
                pairs[k, 6] += (columns[axis, i] - columns[axis, j]) * columns[NORMAL + axis, i]
    return pairs, qualities


@routine
def _build_seed(pair: Array, up: Array, angle: float, frame: Array) -> None:
    """Fills a frame that closes along the pair, with y upwards. At `angle` zero it approaches from above."""
    rise = pair[3] * up[0] + pair[4] * up[1] + pair[5] * up[2]
    scale = math.copysign(1 / math.sqrt(pair[3] ** 2 + pair[4] ** 2 + pair[5] ** 2), rise)
    for k in range(3):
        frame[1, k], frame[3, k] = scale * pair[3 + k], pair[k]
        frame[2, k] = 1e-3 * (0.48, 0.6, 0.64)[k] - up[k]  # never parallel to y
    _cross_axes(frame, 0)
    _cross_axes(frame, 2)
    _move_frame(frame, 4, angle * LEVER)


@inlined
def _cross_axes(frame: Array, axis: int) -> None:
    """Sets one axis to the unit cross product of the other two."""
    a, b, square = (axis + 1) % 3, (axis + 2) % 3, 1e-300
    for k in range(3):
        frame[axis, k] = frame[a, (k + 1) % 3] * frame[b, (k + 2) % 3] - frame[a, (k + 2) % 3] * frame[b, (k + 1) % 3]
        square += frame[axis, k] ** 2
    for k in range(3):
        frame[axis, k] /= math.sqrt(square)


@inlined
def _move_frame(frame: Array, freedom: int, step: float) -> None:
    """Freedoms 0 to 2 translate along the gripper's axes, and 3 to 5 rotate about them by `step` over LEVER."""
    if freedom < 3:
        for k in range(3):
            frame[3, k] += step * frame[freedom, k]
    else:
        a, b, cosine, sine = (freedom + 1) % 3, (freedom + 2) % 3, math.cos(step / LEVER), math.sin(step / LEVER)
        for k in range(3):
            first, second = frame[a, k], frame[b, k]
            frame[a, k], frame[b, k] = cosine * first + sine * second, cosine * second - sine * first


@routine
def _lift_off_support(problem: GraspProblem, frame: Array, slack: float) -> None:
    """Moves `frame` off a support: back until the tips reach the contacts, then up along y by at most `slack`."""
    tip = problem.boxes[0, 0, 2] + problem.boxes[0, 1, 2]
    for axis, limit in ((2, -tip), (1, slack)):
        margin, sigma = compute_support_margin(problem, frame)
        rise = limit * dot_row(frame, axis, (problem.up[0], problem.up[1], problem.up[2]))
        if margin < _SEED_MARGIN and rise > 0.2 * abs(limit):
            _move_frame(frame, axis, limit * min((_SEED_MARGIN - margin) * sigma / rise, 1.0))


@kernel
def _rate_seeds(problem: GraspProblem, pairs: Array) -> tuple[Array, Array]:
    """Returns APPROACH_COUNT frames round each pair, and their scores."""
    frames, scores = np.empty((APPROACH_COUNT * len(pairs), 4, 3)), np.empty(APPROACH_COUNT * len(pairs))
    best, work, result = -math.inf, allocate_work(problem), np.empty(RESULT_LENGTH)
    for i in range(len(frames)):
        pair, frame = pairs[i % len(pairs)], frames[i]
        _build_seed(pair, problem.up, i // len(pairs) * math.tau / APPROACH_COUNT, frame)
        slack = problem.boxes[0, 0, 1] - problem.boxes[0, 1, 1] - pair[6] / 2 - SPACING
        _lift_off_support(problem, frame, max(slack, 0.0))
        score = rate_grasp(problem, frame, best - SEED_BOUND, work, result)
        scores[i], best = score if score >= best - SEED_BOUND else -math.inf, max(best, score)
    return frames, scores


@kernel
def _select_distinct(frames: Array, order: Array, max_count: int) -> Array:
    """Returns the first indices of `order` whose grasps differ. A half turn about z gives the same grasp."""
    chosen, count = np.empty(max_count, np.int64), 0
    for i in order:
        if count == max_count:
            break
        nearest = math.inf
        for j in chosen[:count]:
            square = closing = approach = 0.0
            for k in range(3):
                square += (frames[i, 3, k] - frames[j, 3, k]) ** 2
                closing += frames[i, 1, k] * frames[j, 1, k]
                approach += frames[i, 2, k] * frames[j, 2, k]
            nearest = min(nearest, square + 2 * LEVER**2 * (2 - abs(closing) - approach))
        if nearest > MIN_DISTANCE**2:
            chosen[count], count = i, count + 1
    return chosen[:count]


@kernel
def _refine_grasps(problem: GraspProblem, frames: Array, scores: Array, step: float) -> None:
    """Moves each frame along each degree of freedom in turn, for as long as that raises its score."""
    work, result = allocate_work(problem), np.empty(RESULT_LENGTH)
    for i in range(len(frames)):
        frame = frames[i]
        for freedom in (1, 2, 3, 5, 0, 4):
            for direction in (step, -step):
                count = 0
                while count < MAX_STEPS:
                    _move_frame(frame, freedom, direction)
                    score = rate_grasp(problem, frame, scores[i] + MIN_GAIN, work, result)
                    if score <= scores[i] + MIN_GAIN:
                        _move_frame(frame, freedom, -direction)
                        break
                    scores[i], count = score, count + 1
                if count:
                    break
