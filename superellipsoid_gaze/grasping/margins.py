"""The probability that one grasp holds.

Each failure mode has a margin: how far the grasp is from that failure, in standard deviations, or for CENTRING and FIT
in nats. A logistic function makes it a probability, and a calibration curve corrects the product of those.
A frame is (4, 3): the gripper's x, y and z axes and its origin.
"""

import math

import numpy as np
from numba import float32

from gaze_common.arrays import Array
from superellipsoid_gaze.grasping.problem import GraspProblem
from superellipsoid_gaze.grasping.samples import FIT_LOGIT, LANES, NORMAL, SIGMA, SPACING
from superellipsoid_gaze.shapes.compiled import ONE, ZERO, Single, inlined, kernel, routine
from superellipsoid_gaze.shapes.gauge import Floats, to_body
from superellipsoid_gaze.shapes.vectors import dot_row

# The failure modes. The first three are collisions of the gripper's boxes with the target.
FINGER, OTHER_FINGER, PALM, OBSTACLE, SUPPORT, OVERLAP, CONE, ALIGNMENT, LOAD, CENTRING, FIT, MODE_COUNT = range(12)
# After the margins: the distance and the midpoint of the contacts along y, and the least z between the pads.
WIDTH, OFFSET, DEEPEST, RESULT_LENGTH = range(MODE_COUNT, MODE_COUNT + 4)
# Log odds for each unit of margin: a regression on the outcomes of grasps of scanned objects.
LOGIT_GAINS = np.array([5.0, 5.0, 3.6, 2.4, 3.0, 3.0, 3.4, 1.5, 1.7, 1.0, 1.0])
MAX_PROBABILITY = 0.99  # the rest is for errors that no shell describes
# The modes share their errors, so their product understates a doubtful grasp. Rows: the product; the probability.
CALIBRATION = np.array([[0, 0.15, 0.35, 0.55, 0.8, 1], [0, 0.25, 0.5, 0.65, 0.8, 1]])
MAX_MARGIN = 2.2  # of a collision: farther samples are culled
NO_CONTACT = -20.0  # the OVERLAP margin of fingers that close on nothing

PAD_COMPLIANCE = 0.003  # metres behind the first contact at which a sample's weight in the contact patch is zero
NORMAL_SIGMA = 0.06  # radians: error of a normal where U is zero
CORRELATION_LENGTH = 0.04  # metres: U over this length is the error of a normal
LOG_LOAD_SIGMA = 0.8  # of the natural logarithm of the weight over the friction
_MIN_PROJECTION = np.float32(0.35)  # of U on any direction, because the normal is uncertain too
_CHECK_PERIOD = 64  # blocks
_FAR = np.float32(1e3)
# Rows of lanes, after the four collision margins: the least -y, y and z between the pads.
_UPPER, _LOWER, _DEEPEST, _WORK_ROWS = 4, 5, 6, 7


@routine
def allocate_work(problem: GraspProblem) -> tuple[Array, Array]:
    """Returns scratch arrays: lanes of accumulators, then of y for each block of the target; and see `_cull_blocks`."""
    lanes = np.empty((_WORK_ROWS + problem.target_blocks) * LANES, np.float32)
    return lanes, np.empty((2, len(problem.values)), np.float32)


@inlined
def _unpack_row(frame: Array, row: int) -> Floats:
    return float32(frame[row, 0]), float32(frame[row, 1]), float32(frame[row, 2])


@inlined
def _unpack_gripper(boxes: Array) -> Floats:
    """Returns the fingers' half width, inner y, outer y and tip z; the palm's half x, half y, front z and back z."""
    return (
        *(float32(boxes[0, 1, 0]), float32(boxes[0, 0, 1] - boxes[0, 1, 1]), float32(boxes[0, 0, 1] + boxes[0, 1, 1])),
        *(float32(boxes[0, 0, 2] + boxes[0, 1, 2]), float32(boxes[2, 1, 0]), float32(boxes[2, 1, 1])),
        *(float32(boxes[2, 0, 2] + boxes[2, 1, 2]), float32(boxes[2, 0, 2] - boxes[2, 1, 2])),
    )


@inlined
def _maximum(a: Single, b: Single) -> Single:
    """Unlike `max`, a comparison with no rule for NaN is one vector instruction."""
    return a if a > b else b


@inlined
def _minimum(a: Single, b: Single) -> Single:
    return a if a < b else b


@inlined
def _transform_sample(values: Array, block: int, i: int, axes: Floats, origin: Floats) -> Floats:
    """Returns a sample's position and normal in the gripper's frame."""
    x, y, z = values[block, i], values[block, LANES + i], values[block, 2 * LANES + i]
    u, v = values[block, NORMAL * LANES + i], values[block, (NORMAL + 1) * LANES + i]
    position = to_body(axes, x - origin[0], y - origin[1], z - origin[2])
    return (*position, *to_body(axes, u, v, values[block, (NORMAL + 2) * LANES + i]))


@inlined
def _compute_precisions(sigma: Single, normal: Floats, floor: Single) -> Floats:
    """Returns the reciprocal standard deviation along each axis, of a sample that moves along its normal."""
    return (
        ONE / (floor + sigma * _maximum(abs(normal[0]), _MIN_PROJECTION)),
        ONE / (floor + sigma * _maximum(abs(normal[1]), _MIN_PROJECTION)),
        ONE / (floor + sigma * _maximum(abs(normal[2]), _MIN_PROJECTION)),
    )


@inlined
def _compute_palm_margin(gripper: Floats, x: Single, y: Single, z: Single, precision: Floats) -> Single:
    lateral = _maximum((abs(x) - gripper[4]) * precision[0], (abs(y) - gripper[5]) * precision[1])
    return _maximum(lateral, _maximum(z - gripper[6], gripper[7] - z) * precision[2])


@inlined
def _compute_finger_plane_margin(gripper: Floats, x: Single, z: Single, precision: Floats) -> Single:
    """Returns the margin in x and z alone, which both fingers and the space between them share."""
    return _maximum((abs(x) - gripper[0]) * precision[0], _maximum(z - gripper[3], gripper[7] - z) * precision[2])


@inlined
def _project_box(frame: Array, boxes: Array, box: int, planes: Array, row: int) -> tuple[float, float]:
    """Returns the height of a box's centre over the plane `planes[row, :4]`, and its half extent along the normal."""
    normal = planes[row, 0], planes[row, 1], planes[row, 2]
    height, extent = dot_row(frame, 3, normal) - planes[row, 3], 0.0
    for axis in range(3):
        cosine = dot_row(frame, axis, normal)
        height, extent = height + cosine * boxes[box, 0, axis], extent + abs(cosine) * boxes[box, 1, axis]
    return height, extent


@routine
def compute_support_margin(problem: GraspProblem, frame: Array) -> tuple[float, float]:
    """Returns the least margin of a swept box from a support, and its sigma. The plane or an edge separates them."""
    margin, critical_sigma, first = math.inf, 0.0, 0
    for plane in range(len(problem.planes)):
        sigma, end = math.hypot(problem.planes[plane, 4], problem.position_sigma), int(problem.planes[plane, 5])
        for box in range(3):
            height, extent = _project_box(frame, problem.boxes, box, problem.planes, plane)
            gap = (abs(height) if end > first else height) - extent
            for edge in range(first, end if gap < MAX_MARGIN * sigma else first):
                height, extent = _project_box(frame, problem.boxes, box, problem.edges, edge)
                gap = max(gap, height - extent - 2 * SPACING)  # an outline ends at the last point that was measured
            if gap < margin * sigma:
                margin, critical_sigma = gap / sigma, sigma
        first = end
    return min(margin, MAX_MARGIN), critical_sigma


@routine
def _cull_blocks(problem: GraspProblem, axes: Floats, origin: Floats, blocks: Array) -> None:
    """Fills two rows: negative if a block may collide; and its centre's y if it reaches between the pads, or _FAR."""
    bounds, gripper, floor = problem.bounds, _unpack_gripper(problem.boxes), float32(problem.position_sigma)
    half_width, inner, outer, tip, _, _, palm, _ = gripper
    for block in range(blocks.shape[1]):
        x, y, z = to_body(
            axes, bounds[0, block] - origin[0], bounds[1, block] - origin[1], bounds[2, block] - origin[2]
        )
        lateral = _maximum(abs(y) - outer, inner - abs(y) if block < problem.target_blocks else -_FAR)
        fingers = _maximum(_compute_finger_plane_margin(gripper, x, z, (ONE, ONE, ONE)), lateral)
        gap = _minimum(fingers, _compute_palm_margin(gripper, x, y, z, (ONE, ONE, ONE)))
        blocks[0, block] = gap - bounds[3, block] - float32(MAX_MARGIN) * (bounds[4, block] + floor)
        gap = _maximum(_maximum(abs(x) - half_width, abs(y) - outer), _maximum(z - tip, palm - z))
        blocks[1, block] = y if gap < bounds[3, block] else _FAR


@routine
def _close_fingers(problem: GraspProblem, axes: Floats, origin: Floats, lanes: Array, blocks: Array) -> None:
    """Stores the y of each of the target's samples that is between the pads, and accumulates the extremes."""
    half_width, _, outer, tip, _, _, palm, _ = _unpack_gripper(problem.boxes)
    for block in range(problem.target_blocks):
        if blocks[1, block] < _FAR:
            stored = np.uint64((_WORK_ROWS + block) * LANES)
            for i in range(LANES):
                x, y, z, _, _, _ = _transform_sample(problem.values, block, i, axes, origin)
                is_between = (abs(x) < half_width) & (abs(y) < outer) & (z < tip) & (z > palm)
                lanes[_UPPER * LANES + i] = _minimum(lanes[_UPPER * LANES + i], -y if is_between else _FAR)
                lanes[_LOWER * LANES + i] = _minimum(lanes[_LOWER * LANES + i], y if is_between else _FAR)
                lanes[_DEEPEST * LANES + i] = _minimum(lanes[_DEEPEST * LANES + i], z if is_between else _FAR)
                lanes[stored + np.uint64(i)] = y if is_between else _FAR


@routine
def _measure_collisions(
    problem: GraspProblem, axes: Floats, origin: Floats, lanes: Array, blocks: Array, min_logit: float
) -> None:
    """Accumulates four margins. Samples that are not the target's must also stay out from between the fingers.

    It returns early once one failure mode's log odds are below `min_logit`.
    """
    values, gripper, floor = problem.values, _unpack_gripper(problem.boxes), float32(problem.position_sigma)
    _, inner, outer, _, _, _, _, _ = gripper
    for block in range(len(values)):
        if block >= problem.target_blocks and (block - problem.target_blocks) % _CHECK_PERIOD == 0:
            for mode in range(SUPPORT):
                if LOGIT_GAINS[mode] * _reduce_lanes(lanes, mode) < min_logit:
                    return
        if blocks[0, block] < 0 and block < problem.target_blocks:
            for i in range(LANES):
                y, precision, shared, palm = _measure_sample(values, block, i, axes, origin, gripper, floor)
                first = _maximum(shared, _maximum(inner - y, y - outer) * precision)
                second = _maximum(shared, _maximum(inner + y, -y - outer) * precision)
                lanes[i], lanes[LANES + i] = _minimum(lanes[i], first), _minimum(lanes[LANES + i], second)
                lanes[PALM * LANES + i] = _minimum(lanes[PALM * LANES + i], palm)
        elif blocks[0, block] < 0:
            for i in range(LANES):
                y, precision, shared, palm = _measure_sample(values, block, i, axes, origin, gripper, floor)
                margin = _minimum(_maximum(shared, (abs(y) - outer) * precision), palm)
                lanes[OBSTACLE * LANES + i] = _minimum(lanes[OBSTACLE * LANES + i], margin)


@inlined
def _measure_sample(
    values: Array, block: int, i: int, axes: Floats, origin: Floats, gripper: Floats, floor: Single
) -> Floats:
    """Returns a sample's y, its precision along y, and its margins from the fingers' plane and from the palm."""
    x, y, z, u, v, w = _transform_sample(values, block, i, axes, origin)
    precision = _compute_precisions(values[block, SIGMA * LANES + i], (u, v, w), floor)
    shared = _compute_finger_plane_margin(gripper, x, z, precision)
    return y, precision[1], shared, _compute_palm_margin(gripper, x, y, z, precision)


@inlined
def _reduce_lanes(lanes: Array, row: int) -> float:
    least = _FAR
    for i in range(LANES):
        least = _minimum(least, lanes[row * LANES + i])
    return float(least)


@routine
def _measure_patch(
    problem: GraspProblem, axes: Floats, origin: Floats, lanes: Array, blocks: Array, contact: float, side: Single
) -> tuple[float, ...]:
    """Returns the centre (x, z), half extents (x, z), normal (3), U and fit logit of the patch at y = `contact`."""
    total = mean_x = mean_z = square_x = square_z = normal_x = normal_y = normal_z = sigma = logit = ZERO
    for block in range(problem.target_blocks):
        if abs(blocks[1, block] - contact) < problem.bounds[3, block] + PAD_COMPLIANCE:
            stored = np.uint64((_WORK_ROWS + block) * LANES)
            for i in range(LANES):
                x, _, z, u, v, w = _transform_sample(problem.values, block, i, axes, origin)
                depth = abs(lanes[stored + np.uint64(i)] - float32(contact))
                weight = _maximum(ONE - depth * float32(1 / PAD_COMPLIANCE), ZERO) * _maximum(side * v, float32(1e-3))
                total, sigma = total + weight, sigma + weight * problem.values[block, SIGMA * LANES + i]
                logit += weight * problem.values[block, FIT_LOGIT * LANES + i]
                mean_x, square_x = mean_x + weight * x, square_x + weight * x * x
                mean_z, square_z = mean_z + weight * z, square_z + weight * z * z
                normal_x, normal_y, normal_z = normal_x + weight * u, normal_y + weight * v, normal_z + weight * w
    mean_x, mean_z, length = mean_x / total, mean_z / total, math.sqrt(normal_x**2 + normal_y**2 + normal_z**2) + 1e-12
    half_x = math.sqrt(3 * abs(square_x / total - mean_x**2) + SPACING**2 / 4)  # of a uniform distribution
    half_z = math.sqrt(3 * abs(square_z / total - mean_z**2) + SPACING**2 / 4)
    normal = float(normal_x / length), float(normal_y / length), float(normal_z / length)
    return (float(mean_x), float(mean_z), half_x, half_z, *normal, float(sigma / total), float(logit / total))


@inlined
def _shrink(value: float, amount: float) -> float:
    return math.copysign(max(abs(value) - amount, 0.0), value)


@routine
def _rate_contacts(
    problem: GraspProblem, frame: Array, a: tuple[float, ...], b: tuple[float, ...], result: Array
) -> None:
    """Fills the margins of the patches `a`, at +y, and `b`, as `_measure_patch` returns them."""
    half_width, inner, _, tip, _, _, _, _ = _unpack_gripper(problem.boxes)
    width, friction = max(result[WIDTH], 1e-3), problem.friction

    # Each pad must reach its patch.
    result[OVERLAP] = math.inf
    for x, z, half_x, half_z, _, _, _, sigma, _ in (a, b):
        overlap = min(tip - z + half_z, half_width - abs(x) + half_x) - SPACING / 2
        result[OVERLAP] = min(result[OVERLAP], overlap / (sigma + problem.position_sigma))

    # A line between the patches must lie in both friction cones.
    x, z = _shrink(a[0] - b[0], a[2] + b[2]), _shrink(a[1] - b[1], a[3] + b[3])
    cosine = min(x * a[4] + width * a[5] + z * a[6], -(x * b[4] + width * b[5] + z * b[6]))
    angle = math.acos(min(max(cosine / math.sqrt(x * x + width * width + z * z), -1.0), 1.0))
    angle_sigma = math.sqrt(NORMAL_SIGMA**2 + (a[7] ** 2 + b[7] ** 2) / 2 / CORRELATION_LENGTH**2)
    result[CONE] = (math.atan(friction) - angle) / angle_sigma

    # If long, thin patches are tilted, the pads touch their opposite ends, and that line leaves the cones.
    length = 2 * max(min(a[2], b[2]), min(a[3], b[3])) + math.hypot(a[0] - b[0], a[1] - b[1])
    length = max(length, tip - result[DEEPEST] + SPACING / 2)  # a bump anywhere along the pads may touch first
    tilt = math.atan2(math.hypot(a[4] - b[4], a[6] - b[6]), a[5] - b[5])
    max_tilt = 2 * PAD_COMPLIANCE / max(length - friction * width, 1e-4)
    result[ALIGNMENT] = min((max_tilt - tilt) / angle_sigma, 8.0)

    # Friction must carry the weight, and its torque about the line of the contacts.
    x, z, centre = (a[0] + b[0]) / 2, (a[1] + b[1]) / 2, problem.centre_of_mass
    lever = centre[0] - frame[3, 0], centre[1] - frame[3, 1], centre[2] - frame[3, 2]
    up = problem.up[0], problem.up[1], problem.up[2]
    x, z = dot_row(frame, 0, lever) - x, dot_row(frame, 2, lever) - z
    arm = abs(x * dot_row(frame, 2, up) - z * dot_row(frame, 0, up)) if len(problem.planes) else math.hypot(x, z)
    radius = (a[2] + a[3] + b[2] + b[3]) / 4
    result[LOAD] = -math.log(problem.load * math.hypot(1.0, arm / radius)) / LOG_LOAD_SIGMA

    # The finger that touches first pushes the object to the middle, and tips it unless that push is level.
    result[CENTRING] = 5.3 - 3 * abs(result[OFFSET]) / inner - 2 * abs(dot_row(frame, 1, up))

    # Views show least of the surface near the support, which a low approach touches. A contact at a pad's side edge
    # is not the surface's extreme, so a small error in its slope moves that contact far.
    eccentricity = (abs(a[0]) + abs(b[0])) / half_width
    result[FIT] = min(a[8], b[8]) + 0.1 - dot_row(frame, 2, up) - 1.5 * eccentricity


@inlined
def _compute_log_probability(result: Array, first: int, end: int) -> float:
    odds = 1.0
    for mode in range(first, end):
        odds *= 1 + math.exp(min(-LOGIT_GAINS[mode] * result[mode], 60.0))
    return -math.log(odds)


@routine
def rate_grasp(problem: GraspProblem, frame: Array, bound: float, work: tuple[Array, Array], result: Array) -> float:
    """Fills `result` and returns the log probability. Once that is known to be below `bound`, it returns early."""
    lanes, blocks = work
    result[SUPPORT] = compute_support_margin(problem, frame)[0]
    score = math.log(MAX_PROBABILITY) + _compute_log_probability(result, SUPPORT, SUPPORT + 1)
    if score < bound:
        return score

    axes, origin = (*_unpack_row(frame, 0), *_unpack_row(frame, 1), *_unpack_row(frame, 2)), _unpack_row(frame, 3)
    for i in range(_WORK_ROWS * LANES):
        lanes[i] = _FAR
    _cull_blocks(problem, axes, origin, blocks)
    _close_fingers(problem, axes, origin, lanes, blocks)
    upper, lower = -_reduce_lanes(lanes, _UPPER), _reduce_lanes(lanes, _LOWER)
    if upper > lower:
        result[WIDTH], result[OFFSET] = upper - lower, (upper + lower) / 2
        result[DEEPEST] = _reduce_lanes(lanes, _DEEPEST)
        first = _measure_patch(problem, axes, origin, lanes, blocks, upper, ONE)
        second = _measure_patch(problem, axes, origin, lanes, blocks, lower, -ONE)
        _rate_contacts(problem, frame, first, second, result)
    else:
        for mode in range(OVERLAP, RESULT_LENGTH):
            result[mode] = NO_CONTACT if mode == OVERLAP else 0.0
    score += _compute_log_probability(result, OVERLAP, MODE_COUNT)
    if score < bound:
        return score

    _measure_collisions(problem, axes, origin, lanes, blocks, -math.log(math.expm1(score - bound) + 1e-12))
    for mode in range(SUPPORT):
        result[mode] = min(_reduce_lanes(lanes, mode), MAX_MARGIN)
    return score + _compute_log_probability(result, FINGER, SUPPORT)


@kernel
def rate_grasps(problem: GraspProblem, frames: Array) -> tuple[Array, Array]:
    """Returns the calibrated probabilities, and (N, RESULT_LENGTH) results."""
    probabilities, results, work = np.empty(len(frames)), np.empty((len(frames), RESULT_LENGTH)), allocate_work(problem)
    for i in range(len(frames)):
        probabilities[i] = math.exp(rate_grasp(problem, frames[i], -math.inf, work, results[i]))
    return np.interp(probabilities, CALIBRATION[0], CALIBRATION[1]), results
