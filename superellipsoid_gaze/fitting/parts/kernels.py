"""The inner loops of scoring a part. Lengths are in tolerances, measured from the middle of the surface.

`surface` is float32 (6, N): rows of x, y and z, then of the outward normal.
"""

import math

import numpy as np
from numba import float32, int32

from gaze_common.arrays import Array
from superellipsoid_gaze.shapes.compiled import ONE, ZERO, kernel, routine
from superellipsoid_gaze.shapes.gauge import CENTRE, ROTATION, compute_gauge, to_body, unpack_axes, unpack_form

NEAR_LOSS, MAX_LOSS = np.float32(2), np.float32(3.5)  # of a point slightly off a part, and far from it
_NEAR_KNEE, _FAR_KNEE = np.float32(1.4**4), np.float32(4**4)  # the gaps at which half of each step is taken
_MIN_NORMAL_COSINE = np.float32(0.8)  # the cosine between normals, below which their difference counts as a gap
_NORMAL_WEIGHT = np.float32(1.5)
_LANES = 16  # samples that are tested at once
_INDEX_BITS = 0x3FFF  # room for the largest surface


@kernel
def compute_point_losses(shape: Array, surface: Array, losses: Array) -> None:
    """Fills `losses` with each point's robust loss under `shape`, from 0 to MAX_LOSS."""
    form, axes = unpack_form(shape), unpack_axes(shape)
    cx, cy, cz = float32(shape[CENTRE]), float32(shape[CENTRE + 1]), float32(shape[CENTRE + 2])
    xs, ys, zs, nxs, nys, nzs = surface[0], surface[1], surface[2], surface[3], surface[4], surface[5]
    for i in range(len(losses)):
        x, y, z = to_body(axes, xs[i] - cx, ys[i] - cy, zs[i] - cz)
        nx, ny, nz = to_body(axes, nxs[i], nys[i], nzs[i])
        g, gx, gy, gz, _, _ = compute_gauge(form, x, y, z)
        inverse_norm = ONE / np.sqrt(gx * gx + gy * gy + gz * gz)
        normal_error = max(_MIN_NORMAL_COSINE - (gx * nx + gy * ny + gz * nz) * inverse_norm, ZERO)
        square = ((g - ONE) * inverse_norm) ** 2 + _NORMAL_WEIGHT * normal_error
        fourth = square * square
        near_step = NEAR_LOSS * _NEAR_KNEE / (fourth + _NEAR_KNEE)
        losses[i] = MAX_LOSS - near_step - (MAX_LOSS - NEAR_LOSS) * _FAR_KNEE / (fourth + _FAR_KNEE)


@kernel
def compare_with_surface(
    points: Array, normals: Array, surface: Array, spacing: float, unseen: Array, protruding: Array, excess: Array
) -> None:
    """Fills, for samples of a part, from 0 to 1: `unseen` (no observed surface) and `protruding` (in front of it).

    `excess` is how far each lies beyond its nearest point of the surface, along its own normal.
    """
    xs, ys, zs = surface[0], surface[1], surface[2]
    for s in range(len(points)):
        x, y, z, nearest = float32(points[s, 0]), float32(points[s, 1]), float32(points[s, 2]), int32(0x7FFFFFFF)
        for i in range(len(xs)):  # the index is packed into the low bits of the squared distance, so this vectorises
            square = np.float32((xs[i] - x) ** 2 + (ys[i] - y) ** 2 + (zs[i] - z) ** 2)
            nearest = min(nearest, int32(int32(square.view(np.int32) & ~_INDEX_BITS) | int32(i)))
        i = int(nearest & _INDEX_BITS)
        dx, dy, dz = x - xs[i], y - ys[i], z - zs[i]
        along = dx * surface[3, i] + dy * surface[4, i] + dz * surface[5, i]
        across = max(math.sqrt(abs(dx * dx + dy * dy + dz * dz - along * along)) - 0.7 * spacing, 0.0)
        facing = normals[s, 0] * surface[3, i] + normals[s, 1] * surface[4, i] + normals[s, 2] * surface[5, i]
        unseen[s] = 1.0 if facing < -0.5 else min(max(math.hypot(along, across) - 1.2, 0.0), 1.0)
        excess[s] = normals[s, 0] * dx + normals[s, 1] * dy + normals[s, 2] * dz
        protruding[s] = min(max(along - 1.2, 0.0), 1.0) if across < 0.5 * along and facing > 0 else 0.0


@kernel
def discount_interior_samples(shapes: Array, samples: Array) -> None:
    """Float32 (K, 5, S) samples have rows of x, y, z, a cost, and the cost that replaces it inside another shape."""
    count = samples.shape[2]
    in_box, rows, near = np.empty(count, np.bool_), np.empty(count, np.int64), np.empty(4 * _LANES, np.float32)
    for other, shape in enumerate(shapes):
        form, axes = unpack_form(shape), unpack_axes(shape)
        cx, cy, cz = float32(shape[CENTRE]), float32(shape[CENTRE + 1]), float32(shape[CENTRE + 2])
        for own in range(len(shapes)):
            if own == other or _has_separating_axis(shape, shapes[own]) or _has_separating_axis(shapes[own], shape):
                continue
            xs, ys, zs, found = samples[own, 0], samples[own, 1], samples[own, 2], 0
            for s in range(count):
                x, y, z = to_body(axes, xs[s] - cx, ys[s] - cy, zs[s] - cz)
                in_box[s] = (abs(x * form[0]) < ONE) & (abs(y * form[1]) < ONE) & (abs(z * form[2]) < ONE)
            for s in range(count):
                rows[found] = s
                found += in_box[s]
            for first in range(0, found, _LANES):  # the gauge is expensive: only these need it
                for k in range(_LANES):
                    s = rows[min(first + k, found - 1)]
                    near[k], near[_LANES + k], near[2 * _LANES + k] = to_body(axes, xs[s] - cx, ys[s] - cy, zs[s] - cz)
                for k in range(_LANES):
                    near[3 * _LANES + k] = compute_gauge(form, near[k], near[_LANES + k], near[2 * _LANES + k])[0]
                for k in range(min(_LANES, found - first)):
                    if near[3 * _LANES + k] < ONE:
                        samples[own, 3, rows[first + k]] = samples[own, 4, rows[first + k]]


@routine
def _has_separating_axis(first: Array, second: Array) -> bool:
    """Returns whether a face of the first shape's bounding box has all of the second's beyond it."""
    for axis in range(3):
        x, y, z = first[ROTATION + axis], first[ROTATION + 3 + axis], first[ROTATION + 6 + axis]
        gap = abs(
            x * (second[CENTRE] - first[CENTRE])
            + y * (second[CENTRE + 1] - first[CENTRE + 1])
            + z * (second[CENTRE + 2] - first[CENTRE + 2])
        )
        for k in range(3):
            gap -= second[k] * abs(
                x * second[ROTATION + k] + y * second[ROTATION + 3 + k] + z * second[ROTATION + 6 + k]
            )
        if gap > first[axis]:
            return True
    return False
