"""Distances from points to the shells and supports of a scene."""

import math
from collections.abc import Sequence

import numpy as np
from numba import float32

from gaze_common.arrays import Array
from superellipsoid_gaze.sensing.projection import clip_offset
from superellipsoid_gaze.shapes.compiled import ONE, ZERO, Single, inlined, kernel, routine
from superellipsoid_gaze.shapes.gauge import (
    CENTRE,
    SHAPE_LENGTH,
    Floats,
    compute_gauge,
    sample_surface,
    to_body,
    unpack_axes,
    unpack_dual_form,
    unpack_form,
)
from superellipsoid_gaze.shapes.hollow import HollowModel
from superellipsoid_gaze.shapes.model import Model
from superellipsoid_gaze.shapes.support import Support, compute_overhang

TABLE_SIDE = 5  # U is tabulated on this many points along each edge of each face of a part's bounding box
BATCH_POINTS = 1024  # queries that stay in the cache while every part is compared with them
# A part's row: its shape vector, its cavity's (zero for none), the rim's height and the shell's maximum.
_CAVITY, _RIM, _SHELL, _ROW_LENGTH = SHAPE_LENGTH, 2 * SHAPE_LENGTH, 2 * SHAPE_LENGTH + 1, 2 * SHAPE_LENGTH + 2
_MAX_FACE, _TABLE_SCALE = np.float32(1.999), np.float32((TABLE_SIDE - 1) / 2)
_TINY = np.float32(1e-6)  # keeps a direction non-zero in single precision
_TABLE_DIRECTIONS = np.array(
    [
        np.roll([side, u, v], axis)
        for axis in range(3)
        for side in (-1.0, 1.0)
        for u in np.linspace(-1, 1, TABLE_SIDE)
        for v in np.linspace(-1, 1, TABLE_SIDE)
    ]
)


def tabulate_uncertainty(parts: Sequence[Model]) -> Array:
    """Returns (K, 6 TABLE_SIDE^2): U around each part."""
    tables = np.empty((len(parts), len(_TABLE_DIRECTIONS)))
    for table, part in zip(tables, parts, strict=True):
        points = sample_surface(part.vector, _TABLE_DIRECTIONS)[0]
        if part.cavity is not None:  # across the opening, the nearest wall's applies
            walls = part.surface(200).points
            points = walls[np.linalg.norm(points[:, None] - walls, axis=2).argmin(axis=1)]
        table[:] = part.uncertainty(points)
    return tables


def limit_by_parts(points: Array, clearance: Array, parts: Sequence[Model], shells: Array | None = None) -> None:
    """Lowers `clearance` to each point's signed distance from the parts, less their tabulated `shells`."""
    shells = np.zeros((len(parts), len(_TABLE_DIRECTIONS))) if shells is None else shells
    rows = np.zeros((len(parts), _ROW_LENGTH))
    for row, part, shell in zip(rows, parts, shells, strict=True):
        row[:SHAPE_LENGTH], row[_SHELL] = part.vector, shell.max()
        if isinstance(part, HollowModel):
            row[_CAVITY:_RIM], row[_RIM] = part.inner.vector, part.rim_height
    if len(parts) and len(points):
        _limit_by_parts(points, clearance, rows, shells.astype(np.float32))


def limit_by_supports(points: Array, clearance: Array, supports: Sequence[Support], sigmas: float) -> None:
    """Lowers `clearance` to each point's distance from the supports, less `sigmas` times their sigma."""
    for support in supports:
        _limit_by_support(
            points, clearance, np.append(support.normal, support.offset), support.edges, sigmas * support.sigma
        )


@kernel
def _limit_by_support(points: Array, clearance: Array, plane: Array, edges: Array, thickness: float) -> None:
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        height = x * plane[0] + y * plane[1] + z * plane[2] - plane[3]
        height = abs(height) if len(edges) else height  # an unbounded plane bounds a half space
        if height - thickness < clearance[i]:
            overhang = compute_overhang(edges, x, y, z)
            distance = math.sqrt(height**2 + overhang**2) if overhang > 0 else height
            clearance[i] = min(clearance[i], distance - thickness)


@routine
def _measure_solid(shape: Array, xs: Array, ys: Array, zs: Array, distances: Array) -> None:
    """Fills a lower bound of each body-frame point's signed distance: the best of a few tangent planes."""
    form, a, b, c = unpack_form(shape), float32(shape[0]), float32(shape[1]), float32(shape[2])
    for i in range(len(distances)):
        g, gx, gy, gz, _, _ = compute_gauge(form, xs[i], ys[i], zs[i])
        distances[i] = max(
            (g - ONE) / np.sqrt(gx * gx + gy * gy + gz * gz), abs(xs[i]) - a, abs(ys[i]) - b, abs(zs[i]) - c
        )
    dual = unpack_dual_form(shape)
    for scale in (ONE, float32(0.6)):  # the direction from the bounding box, and from inside it
        for i in range(len(distances)):
            x, y, z = abs(xs[i]), abs(ys[i]), abs(zs[i])
            u, v, w = max(x - scale * a, ZERO), max(y - scale * b, ZERO), max(z - scale * c, _TINY * c)
            extent = compute_gauge(dual, u, v, w)[0]
            distances[i] = max(distances[i], (x * u + y * v + z * w - extent) / np.sqrt(u * u + v * v + w * w))


@routine
def _transform_points(shape: Array, anchor: Array, world: Array, body: Array, count: int) -> None:
    """Fills the first `count` columns of `body`. `world` is relative to `anchor`; both are float32 (3, N)."""
    axes, xs, ys, zs, us, vs, ws = unpack_axes(shape), world[0], world[1], world[2], body[0], body[1], body[2]
    cx, cy, cz = (
        float32(shape[CENTRE] - anchor[0]),
        float32(shape[CENTRE + 1] - anchor[1]),
        float32(shape[CENTRE + 2] - anchor[2]),
    )
    for i in range(count):
        us[i], vs[i], ws[i] = to_body(axes, xs[i] - cx, ys[i] - cy, zs[i] - cz)


@inlined
def _look_up_shell(size: Floats, table: Array, x: Single, y: Single, z: Single) -> Single:
    """Interpolates `table` on the face of the bounding box that is nearest to a body-frame point."""
    ex, ey, ez = abs(x) - size[0], abs(y) - size[1], abs(z) - size[2]
    x, y, z, is_x, is_y = x / size[0], y / size[1], z / size[2], ex >= max(ey, ez), ey >= ez
    side, u, v = x if is_x else y if is_y else z, y if is_x else z if is_y else x, z if is_x else x if is_y else y
    face = (0 if is_x else 2 if is_y else 4) + (side > 0)
    u, v = min(max(u + ONE, ZERO), _MAX_FACE) * _TABLE_SCALE, min(max(v + ONE, ZERO), _MAX_FACE) * _TABLE_SCALE
    index = np.uint32((face * TABLE_SIDE + np.int32(u)) * TABLE_SIDE + np.int32(v))
    u, v = u - np.floor(u), v - np.floor(v)
    lower = table[index] + v * (table[index + 1] - table[index])
    upper = table[index + TABLE_SIDE] + v * (table[index + TABLE_SIDE + 1] - table[index + TABLE_SIDE])
    return lower + u * (upper - lower)


@kernel
def _limit_by_parts(points: Array, clearance: Array, rows: Array, shells: Array) -> None:
    """For each batch and part, selects the points whose clearance its bounding box may lower, and measures those."""
    anchor, indices = rows[0, CENTRE:SHAPE_LENGTH], np.empty(BATCH_POINTS + 1, np.uint32)
    columns, values = np.empty((3, 3, BATCH_POINTS), np.float32), np.empty((3, BATCH_POINTS), np.float32)
    world, body, near, limits, distances, inner = columns[0], columns[1], columns[2], values[0], values[1], values[2]
    xs, ys, zs, is_near = body[0], body[1], body[2], np.empty(BATCH_POINTS, np.bool_)
    for first in range(0, len(points), BATCH_POINTS):
        batch, results = points[first : first + BATCH_POINTS], clearance[first : first + BATCH_POINTS]
        for i in range(len(batch)):
            for axis in range(3):
                world[axis, i] = clip_offset(batch[i, axis] - anchor[axis])
            limits[i] = results[i]
        for k in range(len(rows)):
            shape, cavity, table = rows[k, :SHAPE_LENGTH], rows[k, _CAVITY:_RIM], shells[k]
            size, max_shell, count = (
                (float32(shape[0]), float32(shape[1]), float32(shape[2])),
                float32(rows[k, _SHELL]),
                0,
            )
            _transform_points(shape, anchor, world, body, len(batch))
            for i in range(len(batch)):
                u, v, w = (
                    max(abs(xs[i]) - size[0], ZERO),
                    max(abs(ys[i]) - size[1], ZERO),
                    max(abs(zs[i]) - size[2], ZERO),
                )
                is_near[i] = u * u + v * v + w * w <= max(limits[i] + max_shell, ZERO) ** 2
            for i in range(len(batch)):
                indices[count] = i
                count += is_near[i]
            for j in range(count):
                xs[j], ys[j], zs[j] = xs[indices[j]], ys[indices[j]], zs[indices[j]]
            _measure_solid(shape, xs, ys, zs, distances[:count])
            if cavity[0] > 0:
                for j in range(count):
                    distances[j] = max(distances[j], zs[j] - rows[k, _RIM])
                _transform_points(cavity, anchor, world, near, len(batch))
                for j in range(count):
                    near[0, j], near[1, j], near[2, j] = near[0, indices[j]], near[1, indices[j]], near[2, indices[j]]
                _measure_solid(cavity, near[0], near[1], near[2], inner[:count])
                for j in range(count):
                    distances[j] = max(distances[j], -inner[j])
            for j in range(count if max_shell else 0):
                distances[j] -= _look_up_shell(size, table, xs[j], ys[j], zs[j])
            for j in range(count):
                limits[indices[j]] = min(limits[indices[j]], distances[j])
        for i in range(len(batch)):
            results[i] = limits[i] if limits[i] < float32(results[i]) else results[i]
