"""Residuals, robust weights and Jacobians of one block of points.

A block is a flat float32 buffer with a row of BLOCK numbers for each field. The offsets are constants, so the compiler
can tell that rows do not overlap, and vectorises every loop here.
"""

import numpy as np
from numba import float32

from gaze_common.arrays import Array
from superellipsoid_gaze.shapes.compiled import (
    HALF,
    LN2,
    ONE,
    TWO,
    ZERO,
    Single,
    exp2,
    exp2_negative,
    inlined,
    log2,
    routine,
)
from superellipsoid_gaze.shapes.gauge import (
    CENTRE,
    PARAMETER_COUNT,
    Floats,
    assemble_gauge,
    compute_jacobian,
    compute_log_norm,
    scale_point,
    store_column,
    to_body,
    unpack_axes,
    unpack_form,
)

BLOCK = 128
# Input rows. RAY is a unit vector or zero. PRECISION is 1 / relative sigma. OUTLIER is the density of outliers.
# KIND is 1 for a surface point. A point that must stay outside has 1 minus its weight. Padding is zeros.
POINT, RAY, PRECISION, OUTLIER, KIND, INPUT_LENGTH = (BLOCK * row for row in (0, 3, 6, 7, 8, 9))
# Output rows. RESIDUAL is DISTANCE times SCALE, and JACOBIAN is that of DISTANCE. FACING is normal . ray.
JACOBIAN, DISTANCE, SCALE, FACING, INLIER, WEIGHT = (BLOCK * row for row in (0, 11, 12, 13, 14, 15))
# Scratch rows: the point and its ray in the body frame, the gauge's evaluation point, and its stages.
_BODY, _BODY_RAY, _PROBE, _XY_NORM, _XYZ_NORM, _RADIAL, OUTPUT_LENGTH = (
    BLOCK * row for row in (16, 19, 22, 25, 29, 33, 39)
)

ALONG_RAY, D1, D2, D3, D4 = range(5)
_LATERAL_VARIANCE = np.float32(0.05)  # a point's variance across its ray, as a fraction of that along it
_OUTLIER_BEHIND = np.float32(20)  # bits per unit of OUTLIER: an isolated point on the hidden side is no inlier
_MAX_POWER = np.float32(30)


@inlined
def _compute_plane_distance(value: Floats, point: Floats, ray: Floats) -> Floats:
    """Returns the distance from the tangent plane of gauge `value`, its variance, normal . ray and 1 / |gradient|."""
    _, gx, gy, gz, _, _ = value
    inverse_norm = ONE / np.sqrt(gx * gx + gy * gy + gz * gz)
    lateral = ONE - (ONE - _LATERAL_VARIANCE) * (ray[0] * ray[0] + ray[1] * ray[1] + ray[2] * ray[2])
    facing = (gx * ray[0] + gy * ray[1] + gz * ray[2]) * inverse_norm
    distance = (gx * point[0] + gy * point[1] + gz * point[2] - ONE) * inverse_norm
    return distance, facing * facing + lateral, facing, inverse_norm


@inlined
def _scale_jacobian(jacobian: Floats, shape: Single, translation: Single) -> Floats:
    a, b, c, d, e, f, g, h, x, y, z = jacobian
    t = translation
    return a * shape, b * shape, c * shape, d * shape, e * shape, f * shape, g * shape, h * shape, x * t, y * t, z * t


@inlined
def _load_three(rows: Array, offset: int) -> Floats:
    return rows[offset], rows[offset + BLOCK], rows[offset + 2 * BLOCK]


@inlined
def _load_four(rows: Array, offset: int) -> Floats:
    return rows[offset], rows[offset + BLOCK], rows[offset + 2 * BLOCK], rows[offset + 3 * BLOCK]


@inlined
def _store_three(rows: Array, offset: int, values: Floats) -> None:
    rows[offset], rows[offset + BLOCK], rows[offset + 2 * BLOCK] = values


@inlined
def _store_four(rows: Array, offset: int, values: Floats) -> None:
    rows[offset], rows[offset + BLOCK], rows[offset + 2 * BLOCK], rows[offset + 3 * BLOCK] = values


@routine
def _transform_to_body(shape: Array, block: Array, out: Array) -> None:
    axes = unpack_axes(shape)
    cx, cy, cz = float32(shape[CENTRE]), float32(shape[CENTRE + 1]), float32(shape[CENTRE + 2])
    for i in range(BLOCK):
        x, y, z = _load_three(block, POINT + i)
        point = to_body(axes, x - cx, y - cy, z - cz)
        x, y, z = _load_three(block, RAY + i)
        _store_three(out, _BODY + i, point)
        _store_three(out, _PROBE + i, point)
        _store_three(out, _BODY_RAY + i, to_body(axes, x, y, z))


@routine
def _compute_log_norms(form: Floats, out: Array) -> None:
    """Runs the stages of `compute_gauge` in separate loops: in one, their dependency chain would stall the CPU."""
    for i in range(BLOCK):
        x, y, z = _load_three(out, _PROBE + i)
        u, v, w = scale_point(form, x, y, z)
        _store_three(out, _XYZ_NORM + i, (log2(u), log2(v), log2(w)))
    for i in range(BLOCK):
        _store_four(out, _XY_NORM + i, compute_log_norm(out[_XYZ_NORM + i], out[_XYZ_NORM + BLOCK + i], form[4]))
    for i in range(BLOCK):
        _store_four(out, _XYZ_NORM + i, compute_log_norm(out[_XY_NORM + i], out[_XYZ_NORM + 2 * BLOCK + i], form[3]))


@inlined
def _assemble_probe_gauge(form: Floats, out: Array, i: int) -> Floats:
    x, y, z = _load_three(out, _PROBE + i)
    return assemble_gauge(form, x, y, z, _load_four(out, _XY_NORM + i), _load_four(out, _XYZ_NORM + i))


@routine
def compute_ray_residuals(shape: Array, block: Array, out: Array) -> None:
    """Fills the distance in units of each point's noise, linearised at its most likely surface point.

    Linearising at the noisy point itself would correlate Jacobian and residual, which inflates single-view fits.
    """
    form = unpack_form(shape)
    _transform_to_body(shape, block, out)
    _compute_log_norms(form, out)
    for i in range(BLOCK):
        point = _load_three(out, _BODY + i)
        ray = _load_three(out, _BODY_RAY + i)
        radial = _assemble_probe_gauge(form, out, i)
        distance, variance, facing, inverse_norm = _compute_plane_distance(radial, point, ray)
        along, across = distance / variance * facing, distance / variance * (variance - facing * facing) * inverse_norm
        out[_PROBE + i] = point[0] - along * ray[0] - across * radial[1]
        out[_PROBE + BLOCK + i] = point[1] - along * ray[1] - across * radial[2]
        out[_PROBE + 2 * BLOCK + i] = point[2] - along * ray[2] - across * radial[3]
        _store_three(out, _RADIAL + i, radial[:3])
        _store_three(out, _RADIAL + 3 * BLOCK + i, radial[3:])
        out[DISTANCE + i] = distance * abs(distance) / variance
    _compute_log_norms(form, out)
    for i in range(BLOCK):
        point = _load_three(out, _BODY + i)
        ray = _load_three(out, _BODY_RAY + i)
        value = _assemble_probe_gauge(form, out, i)
        foot = _load_three(out, _PROBE + i)
        radial = _load_three(out, _RADIAL + i) + _load_three(out, _RADIAL + 3 * BLOCK + i)
        distance, variance, _, _ = _compute_plane_distance(value, point, ray)
        # The distance to a convex body is the greatest over its tangent planes: the step may have overshot an edge.
        if out[DISTANCE + i] * variance > distance * abs(distance):
            value, foot = radial, point
        distance, variance, facing, inverse_norm = _compute_plane_distance(value, point, ray)
        jacobian = compute_jacobian(value, foot[0], foot[1], foot[2])
        store_column(out, JACOBIAN + i, BLOCK, _scale_jacobian(jacobian, inverse_norm, inverse_norm))
        out[DISTANCE + i], out[SCALE + i], out[FACING + i] = distance, block[PRECISION + i] / np.sqrt(variance), facing


@routine
def compute_classical_residuals(shape: Array, metric: int, block: Array, out: Array) -> None:
    """D1 = f - 1, D2 = f^e1 - 1, D3 = sqrt(ax ay az) D2, or the radial distance D4 = |x| (1 - 1 / g)."""
    form = unpack_form(shape)
    _transform_to_body(shape, block, out)
    _compute_log_norms(form, out)
    power = TWO / form[3] if metric == D1 else TWO
    factor = float32(np.sqrt(shape[0] * shape[1] * shape[2])) if metric == D3 else ONE
    is_d1, is_d3, is_d4 = float32(metric == D1), float32(metric == D3), metric == D4
    for i in range(BLOCK):
        (x, y, z), value = _load_three(out, _BODY + i), _assemble_probe_gauge(form, out, i)
        g, radius = value[0], np.sqrt(x * x + y * y + z * z)
        log_powered = max(min(power * log2(g), _MAX_POWER), -_MAX_POWER)
        powered = exp2(log_powered)
        distance = radius - radius / g if is_d4 else factor * (powered - ONE)
        by_log_g = radius / g if is_d4 else factor * power * powered
        jacobian = compute_jacobian(value, x, y, z)
        store_column(out, JACOBIAN + i, BLOCK, _scale_jacobian(jacobian, by_log_g, by_log_g / g))
        # What depends on the parameters other than through g.
        by_size, by_radius = is_d3 * HALF * distance, distance / (radius * radius + float32(1e-12)) if is_d4 else ZERO
        out[JACOBIAN + i] += by_size
        out[JACOBIAN + BLOCK + i] += by_size
        out[JACOBIAN + 2 * BLOCK + i] += by_size
        out[JACOBIAN + 3 * BLOCK + i] -= is_d1 * powered * log_powered * LN2 / form[3]
        out[JACOBIAN + 8 * BLOCK + i] -= by_radius * x
        out[JACOBIAN + 9 * BLOCK + i] -= by_radius * y
        out[JACOBIAN + 10 * BLOCK + i] -= by_radius * z
        out[FACING + i] = _compute_plane_distance(value, (x, y, z), _load_three(out, _BODY_RAY + i))[2]
        out[DISTANCE + i], out[SCALE + i] = distance, block[PRECISION + i]


@routine
def compute_weights(noise: float, one_sided: float, block: Array, out: Array) -> Floats:
    """Fills INLIER and WEIGHT. Returns the cost in nats, and the inliers' count, sum of squares and count facing away.

    A surface point is Gaussian about the surface, or else an outlier. A free-space point has a Cauchy penalty.
    """
    inverse_noise, log_noise = float32(1 / noise), log2(float32(noise))
    cost = count = squares = back_facing = ZERO
    for i in range(BLOCK):
        residual, outlier_density, kind = out[DISTANCE + i] * out[SCALE + i], block[OUTLIER + i], block[KIND + i]
        bits = HALF / LN2 * (residual * inverse_noise) * (residual * inverse_noise)
        behind = min(max(float32(2.5) * out[FACING + i] - HALF, ZERO), ONE)  # from a cosine of 0.2 to 0.6
        back_face_bits = behind * (float32(one_sided) + _OUTLIER_BEHIND * outlier_density)
        density = exp2_negative(bits + back_face_bits) * inverse_noise
        violation = ONE + HALF * min(residual, ZERO) * min(residual, ZERO)
        log_loss = log2(density + outlier_density + float32(1e-20) if kind > ZERO else violation)
        log_loss *= -ONE if kind > ZERO else ONE - kind
        inlier = density / (density + outlier_density) if outlier_density > ZERO else max(kind, ZERO)
        weight = (
            inlier * inverse_noise * inverse_noise
            if kind > ZERO
            else (ONE - kind) * float32(residual < ZERO) / violation
        )
        out[INLIER + i], out[WEIGHT + i] = inlier, weight * out[SCALE + i] * out[SCALE + i]
        cost += bits + log_noise if kind > ZERO and outlier_density == ZERO else log_loss
        count += inlier
        squares += inlier * residual * residual
        back_facing += inlier * behind
    return cost * LN2, count, squares, back_facing


@routine
def accumulate_normal_equations(out: Array, normal: Array) -> None:
    """Adds the block to the lower triangle of the 12x12 normal matrix, whose last row is the gradient."""
    for row in range(PARAMETER_COUNT + 1):
        first = np.uint64(row * BLOCK)  # unsigned, so that numba adds no test for negative indices
        for column in range(0, row + 1, 4):  # four sums at a time share their loads
            second = np.uint64(column * BLOCK)
            a = b = c = d = ZERO
            for i in range(BLOCK):
                weighted = out[first + np.uint64(i)] * out[WEIGHT + i]
                a += weighted * out[second + np.uint64(i)]
                b += weighted * out[second + np.uint64(BLOCK + i)]
                c += weighted * out[second + np.uint64(2 * BLOCK + i)]
                d += weighted * out[second + np.uint64(3 * BLOCK + i)]
            normal[row, column] += a
            normal[row, column + 1] += b
            normal[row, column + 2] += c
            normal[row, column + 3] += d
