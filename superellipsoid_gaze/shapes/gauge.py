"""The gauge of a superellipsoid, g = f^(e1/2): 1 on the surface, and proportional to the distance along each radius.

Kernels take a shape as 17 float64 numbers: semi-axes, (e1, e2), the body-to-world rotation by rows, and the centre.
"""

import math

import numpy as np
from numba import float32

from gaze_common.arrays import Array
from superellipsoid_gaze.shapes.compiled import HALF, LN2, ONE, TWO, Single, exp2, exp2_negative, inlined, kernel, log2

EXPONENTS, ROTATION, CENTRE, SHAPE_LENGTH = 3, 5, 14, 17  # where each field of a shape vector starts
PARAMETER_COUNT = 11
_TINY = np.float32(1e-12)

Floats = tuple[Single, ...]


@inlined
def unpack_form(shape: Array) -> Floats:
    """Returns the form that `compute_gauge` takes: the reciprocal semi-axes and the exponents."""
    return float32(1 / shape[0]), float32(1 / shape[1]), float32(1 / shape[2]), float32(shape[3]), float32(shape[4])


@inlined
def unpack_axes(shape: Array) -> Floats:
    """Returns the body's x, y and z axes in the world frame, concatenated."""
    r = shape[ROTATION:CENTRE]
    x_axis = float32(r[0]), float32(r[3]), float32(r[6])
    y_axis = float32(r[1]), float32(r[4]), float32(r[7])
    return (*x_axis, *y_axis, float32(r[2]), float32(r[5]), float32(r[8]))


@inlined
def to_body(axes: Floats, x: Single, y: Single, z: Single) -> Floats:
    """Rotates a world vector into the body frame."""
    return (
        axes[0] * x + axes[1] * y + axes[2] * z,
        axes[3] * x + axes[4] * y + axes[5] * z,
        axes[6] * x + axes[7] * y + axes[8] * z,
    )


@inlined
def compute_log_norm(first: Single, second: Single, exponent: Single) -> Floats:
    """Returns the (2 / exponent)-norm of two numbers, all as log2; each one's weight; d ln(norm) / d exponent."""
    gap = abs(first - second) * (TWO / exponent)
    ratio = exp2_negative(gap)
    excess, major = log2(ONE + ratio), ONE / (ONE + ratio)
    minor = ratio * major
    norm = max(first, second) + HALF * exponent * excess
    leads = first > second
    return norm, major if leads else minor, minor if leads else major, HALF * LN2 * (excess + minor * gap)


@inlined
def scale_point(form: Floats, x: Single, y: Single, z: Single) -> Floats:
    """Returns a body-frame point's absolute coordinates in semi-axes, bounded away from zero."""
    return abs(x * form[0]) + _TINY, abs(y * form[1]) + _TINY, abs(z * form[2]) + _TINY


@inlined
def assemble_gauge(form: Floats, x: Single, y: Single, z: Single, xy_norm: Floats, xyz_norm: Floats) -> Floats:
    """Completes `compute_gauge` from the norm of x and y, and the norm of that and z."""
    u, v, w = scale_point(form, x, y, z)
    g = exp2(xyz_norm[0])
    return (
        g,
        np.copysign(g * xyz_norm[1] * xy_norm[1] * form[0] / u, x),
        np.copysign(g * xyz_norm[1] * xy_norm[2] * form[1] / v, y),
        np.copysign(g * xyz_norm[2] * form[2] / w, z),
        xyz_norm[3],
        xyz_norm[1] * xy_norm[3],
    )


@inlined
def compute_gauge(form: Floats, x: Single, y: Single, z: Single) -> Floats:
    """Returns g, its gradient (3), and d ln(g) / d e1 and e2 at a body-frame point. Logarithms avoid overflow."""
    u, v, w = scale_point(form, x, y, z)
    xy_norm = compute_log_norm(log2(u), log2(v), form[4])
    return assemble_gauge(form, x, y, z, xy_norm, compute_log_norm(xy_norm[0], log2(w), form[3]))


@inlined
def compute_jacobian(value: Floats, x: Single, y: Single, z: Single) -> Floats:
    """Returns dg by log semi-axes, exponents, body rotation and translation, at the point's radial projection.

    `value` is `compute_gauge` at that point.
    """
    g, gx, gy, gz, by_e1, by_e2 = value
    x, y, z = x / g, y / g, z / g
    return -x * gx, -y * gy, -z * gz, by_e1, by_e2, gy * z - gz * y, gz * x - gx * z, gx * y - gy * x, -gx, -gy, -gz


@kernel
def evaluate_gauge(shape: Array, points: Array) -> Array:
    """Returns (12, N) float32 for (N, 3) world points: g, then its Jacobian, which ends with minus the gradient."""
    form, axes, count = unpack_form(shape), unpack_axes(shape), len(points)
    result = np.empty((1 + PARAMETER_COUNT, count), np.float32)
    lanes = 64  # constant offsets into one buffer let the compiler vectorise the middle loop
    work = np.zeros((1 + PARAMETER_COUNT) * lanes, np.float32)
    for first in range(0, count, lanes):
        used = min(lanes, count - first)
        for axis in range(3):
            for i in range(used):
                work[axis * lanes + i] = points[first + i, axis] - shape[CENTRE + axis]
        for i in range(lanes):
            x, y, z = to_body(axes, work[i], work[lanes + i], work[2 * lanes + i])
            value = compute_gauge(form, x, y, z)
            work[i] = value[0]
            store_column(work, lanes + i, lanes, compute_jacobian(value, x, y, z))
        for row in range(1 + PARAMETER_COUNT):
            target, source = result[row, first:], work[row * lanes :]
            for i in range(used):
                target[i] = source[i]
    return result


@inlined
def store_column(work: Array, offset: int, stride: int, jacobian: Floats) -> None:
    """Writes 11 numbers down a column of a flat buffer. A loop would index the tuple at run time."""
    work[offset], work[offset + stride], work[offset + 2 * stride], work[offset + 3 * stride] = jacobian[:4]
    work[offset + 4 * stride], work[offset + 5 * stride], work[offset + 6 * stride], work[offset + 7 * stride] = (
        jacobian[4:8]
    )
    work[offset + 8 * stride], work[offset + 9 * stride], work[offset + 10 * stride] = jacobian[8:]


@inlined
def unpack_dual_form(shape: Array) -> Floats:
    """Returns the form whose gauge is the shape's extent along a body-frame vector, times that vector's length."""
    e1, e2 = float32(max(2 - shape[3], 1e-3)), float32(max(2 - shape[4], 1e-3))
    return float32(shape[0]), float32(shape[1]), float32(shape[2]), e1, e2


@inlined
def find_support_point(shape: Array, x: Single, y: Single, z: Single) -> Floats:
    """Returns the extent along a body-frame unit vector, and the support point (3), from the dual shape's gauge."""
    return compute_gauge(unpack_dual_form(shape), x, y, z)[:4]


@kernel
def sample_surface(shape: Array, directions: Array) -> tuple[Array, Array, Array]:
    """Returns world points, normals and areas along (N, 3) body-frame directions, given in units of the semi-axes.

    The areas hold for unit directions that are spread evenly.
    """
    count, flat = len(directions), directions.reshape(-1)
    points, normals, areas = np.empty((count, 3)), np.empty((count, 3)), np.empty(count)
    form = (ONE, ONE, ONE, float32(shape[EXPONENTS]), float32(shape[EXPONENTS + 1]))
    values = np.empty(4 * count, np.float32)
    for i in range(count):
        value = compute_gauge(form, float32(flat[3 * i]), float32(flat[3 * i + 1]), float32(flat[3 * i + 2]))
        values[4 * i], values[4 * i + 1], values[4 * i + 2], values[4 * i + 3] = value[:4]
    for i in range(count):
        g, gx, gy, gz = values[4 * i], values[4 * i + 1], values[4 * i + 2], values[4 * i + 3]
        x, y, z = directions[i, 0] * shape[0] / g, directions[i, 1] * shape[1] / g, directions[i, 2] * shape[2] / g
        nx, ny, nz = gx / shape[0], gy / shape[1], gz / shape[2]
        gradient_norm = math.sqrt(nx * nx + ny * ny + nz * nz)
        areas[i] = 4 * math.pi / count * shape[0] * shape[1] * shape[2] * gradient_norm / g**3
        for axis in range(3):
            offset = ROTATION + 3 * axis
            points[i, axis] = shape[CENTRE + axis] + shape[offset] * x + shape[offset + 1] * y + shape[offset + 2] * z
            normals[i, axis] = (shape[offset] * nx + shape[offset + 1] * ny + shape[offset + 2] * nz) / gradient_norm
    return points, normals, areas


@kernel
def cast_rays(shape: Array, origin: Array, rays: Array) -> Array:
    """Returns the range along each body-frame unit ray, by Newton's method on g; convexity prevents overshoot."""
    form, ranges = unpack_form(shape), np.empty(len(rays))
    radius = math.sqrt(shape[0] ** 2 + shape[1] ** 2 + shape[2] ** 2)
    for i in range(len(rays)):
        dx, dy, dz = rays[i, 0], rays[i, 1], rays[i, 2]
        closest = -(origin[0] * dx + origin[1] * dy + origin[2] * dz)
        chord_squared = radius**2 + closest**2 - origin[0] ** 2 - origin[1] ** 2 - origin[2] ** 2
        ranges[i] = np.nan
        if chord_squared < 0:
            continue
        distance = max(closest - math.sqrt(chord_squared), 0.0)
        for _ in range(40):
            x, y, z = origin[0] + distance * dx, origin[1] + distance * dy, origin[2] + distance * dz
            g, gx, gy, gz, _, _ = compute_gauge(form, float32(x), float32(y), float32(z))
            derivative = gx * dx + gy * dy + gz * dz
            if g < 1 + 1e-5:
                ranges[i] = distance
                break
            if derivative >= 0 or distance > closest + radius:
                break
            distance -= (g - 1) / derivative
    return ranges
