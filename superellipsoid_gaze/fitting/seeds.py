"""Initial candidates: bounding shapes of the points, and reparameterisations of a known shape."""

import math

import numpy as np
from numba import float32

from gaze_common.arrays import Array
from superellipsoid_gaze.fitting.levenberg_marquardt import CANDIDATE_LENGTH, COST, MAX_EXPONENT, MIN_EXPONENT, NOISE
from superellipsoid_gaze.fitting.residuals import BLOCK
from superellipsoid_gaze.shapes.compiled import kernel, routine
from superellipsoid_gaze.shapes.gauge import (
    CENTRE,
    EXPONENTS,
    ROTATION,
    compute_gauge,
    to_body,
    unpack_axes,
    unpack_form,
)

_START_NOISE = 0.15
_DEPTH_MARGIN = 0.35  # of the mean semi-axis, added to the one along the line of sight
_MIN_START_SEMI_AXIS = 0.05


@routine
def _compute_point_gauge(shape: Array, x: float, y: float, z: float) -> float:
    return compute_gauge(unpack_form(shape), float32(x), float32(y), float32(z))[0]


@routine
def _set_rotation(axes: Array, rotation: Array, candidate: Array) -> None:
    """Sets the candidate's rotation to `axes` (9 numbers) times `rotation`."""
    for row in range(3):
        x, y, z = axes[3 * row], axes[3 * row + 1], axes[3 * row + 2]
        for column in range(3):
            candidate[ROTATION + 3 * row + column] = (
                x * rotation[0, column] + y * rotation[1, column] + z * rotation[2, column]
            )


@kernel
def _diagonalise_moments(points: Array) -> Array:
    moments, axes = np.zeros((3, 3)), np.zeros((3, 3))
    for a in range(3):
        axes[a, a] = 1
        for b in range(3):
            total = 0.0
            for i in range(points.shape[1]):
                total += points[a, i] * points[b, i]
            moments[a, b] = total
    for step in range(15):  # Jacobi rotations, each leaving the smaller moment first
        p, q = step % 3 // 2, min(step % 3 + 1, 2)
        angle = math.atan2(2 * moments[p, q], moments[q, q] - moments[p, p]) / 2
        c, s = math.cos(angle), math.sin(angle)
        for k in range(3):
            axes[k, p], axes[k, q] = c * axes[k, p] - s * axes[k, q], s * axes[k, p] + c * axes[k, q]
            moments[k, p], moments[k, q] = c * moments[k, p] - s * moments[k, q], s * moments[k, p] + c * moments[k, q]
        for k in range(3):
            moments[p, k], moments[q, k] = c * moments[p, k] - s * moments[q, k], s * moments[p, k] + c * moments[q, k]
    _orient_axes(axes.reshape(9), points)
    return axes


@routine
def _orient_axes(axes: Array, points: Array) -> None:
    """Flips the x and z columns of a rotation (9 numbers) towards the first point, by 180 degree rotations."""
    for column in (0, 2):
        if axes[column] * points[0, 0] + axes[3 + column] * points[1, 0] + axes[6 + column] * points[2, 0] < 0:
            for row in range(0, 9, 3):
                axes[row + column], axes[row + 1] = -axes[row + column], -axes[row + 1]


@kernel
def canonicalise_axes(candidate: Array, points: Array) -> None:
    """Of the eight equivalent poses of a solid, selects the one with ax >= ay whose axes face the first point."""
    if candidate[0] < candidate[1]:
        candidate[0], candidate[1] = candidate[1], candidate[0]
        for offset in range(ROTATION, CENTRE, 3):
            candidate[offset], candidate[offset + 1] = candidate[offset + 1], -candidate[offset]
    _orient_axes(candidate[ROTATION:CENTRE], points)


@kernel
def _fit_bounding_boxes(points: Array, rays: Array, axes: Array, rotations: Array, e1: float, e2: float) -> Array:
    candidates, mean_ray = np.zeros((len(rotations), CANDIDATE_LENGTH)), np.zeros(3)
    for axis in range(3):
        for i in range(rays.shape[1]):
            mean_ray[axis] += rays[axis, i] / rays.shape[1]
    for index, candidate in enumerate(candidates):
        _set_rotation(axes.reshape(9), rotations[index], candidate)
        midpoints = np.empty(3)
        for k in range(3):
            x, y, z = candidate[ROTATION + k], candidate[ROTATION + 3 + k], candidate[ROTATION + 6 + k]
            low = next_low = math.inf
            high = next_high = -math.inf
            for i in range(points.shape[1]):  # the second most extreme points: one outlier does no harm
                along = x * points[0, i] + y * points[1, i] + z * points[2, i]
                low, next_low = min(low, along), min(next_low, max(low, along))
                high, next_high = max(high, along), max(next_high, min(high, along))
            if points.shape[1] > BLOCK // 4:
                low, high = next_low, next_high
            candidate[k], midpoints[k] = (high - low) / 2, (high + low) / 2
        depth = _DEPTH_MARGIN * (candidate[0] + candidate[1] + candidate[2]) / 3
        cosines = to_body(unpack_axes(candidate), float32(mean_ray[0]), float32(mean_ray[1]), float32(mean_ray[2]))
        for k, cosine in enumerate(cosines):
            candidate[k] = max(candidate[k] + depth * cosine * cosine, _MIN_START_SEMI_AXIS)
            for axis in range(3):
                candidate[CENTRE + axis] += candidate[ROTATION + 3 * axis + k] * (
                    midpoints[k] + depth * cosine * abs(cosine)
                )
        candidate[EXPONENTS], candidate[EXPONENTS + 1], candidate[NOISE] = e1, e2, _START_NOISE
    return candidates


def find_initial_axes(points: Array) -> Array:
    """Returns the principal axes of (3, N) centred points as an equivariant rotation, the shortest first."""
    return np.asarray(_diagonalise_moments(np.ascontiguousarray(points, np.float32)))


def build_seeds(points: Array, rays: Array, rotations: Array, exponents: tuple[float, float]) -> Array:
    """Returns a candidate around the (3, N) points per rotation of their principal axes, extended along the rays."""
    points, rays = np.ascontiguousarray(points, np.float32), np.ascontiguousarray(rays, np.float32)
    axes = _diagonalise_moments(points)
    return np.asarray(_fit_bounding_boxes(points, rays, axes, np.ascontiguousarray(rotations), *exponents))


@kernel
def reparameterise_shape(candidate: Array, rotations: Array) -> Array:
    """Returns nearly the same surface on other axes, such as a square as a diamond: distinct local minima."""
    result, corners = np.empty((len(rotations), CANDIDATE_LENGTH)), np.empty(3)
    for index, other in enumerate(result):
        rotation = rotations[index]
        for k in range(CANDIDATE_LENGTH):
            other[k] = candidate[k]
        _set_rotation(candidate[ROTATION:CENTRE], rotation, other)
        for k in range(3):
            other[k] = 1 / _compute_point_gauge(candidate, rotation[0, k], rotation[1, k], rotation[2, k])
        for k in range(3):  # at the corner between two semi-axes, a shape's gauge is 2^(e/2)
            p, q = (k + 1) % 3, (k + 2) % 3
            a, b = other[p], other[q]
            x = a * rotation[0, p] + b * rotation[0, q]
            y = a * rotation[1, p] + b * rotation[1, q]
            z = a * rotation[2, p] + b * rotation[2, q]
            exponent = 2 * np.log2(_compute_point_gauge(candidate, x, y, z))
            corners[k] = min(max(exponent, 2 * MIN_EXPONENT), MAX_EXPONENT - 0.1)
        other[EXPONENTS], other[EXPONENTS + 1] = (corners[0] + corners[1]) / 2, corners[2]
        other[NOISE] = max(2 * candidate[NOISE], _START_NOISE / 3)
    return result


@kernel
def deduplicate_candidates(candidates: Array, probes: Array, max_count: int, gap: float, max_cost_gap: float) -> Array:
    """Returns the first candidates whose gauges at the (3, N) probes differ by `gap` (RMS, relative), and that cost
    at most `max_cost_gap` more than the first."""
    kept, count, used = np.empty((max_count, CANDIDATE_LENGTH)), 0, probes.shape[1]
    gauges = np.empty((max_count, used), np.float32)
    for candidate in candidates:
        if count == max_count or candidate[COST] > candidates[0, COST] + max_cost_gap:
            continue
        form, axes, own = unpack_form(candidate), unpack_axes(candidate), gauges[count]
        cx, cy, cz = float32(candidate[CENTRE]), float32(candidate[CENTRE + 1]), float32(candidate[CENTRE + 2])
        for i in range(used):
            x, y, z = to_body(axes, probes[0, i] - cx, probes[1, i] - cy, probes[2, i] - cz)
            own[i] = compute_gauge(form, x, y, z)[0]
        new = True
        for other in range(count):
            difference = size = 0.0
            for i in range(used):
                difference, size = difference + (own[i] - gauges[other, i]) ** 2, size + gauges[other, i] ** 2
            new = new and difference > gap * gap * size
        for k in range(CANDIDATE_LENGTH):
            kept[count, k] = candidate[k]
        count += new
    return kept[:count]
