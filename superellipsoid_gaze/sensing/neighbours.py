"""Nearest neighbours, local planes and connected components of a few thousand points.

SciPy is imported on first use: fitting a single superellipsoid does not need it.
"""

import math
from itertools import pairwise

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.shapes.compiled import ONE, kernel, routine

NEIGHBOUR_COUNT = 10
MAD_TO_SIGMA = 1.4826  # median absolute deviation to standard deviation, for a Gaussian


def query_neighbours(points: Array, queries: Array, count: int) -> tuple[Array, Array]:
    """Returns the distances to, and indices of, the `count` points nearest to each query; inf if there are too few."""
    from scipy.spatial import KDTree

    distances, indices = KDTree(points, 16, balanced_tree=False).query(queries, range(1, count + 1))
    return distances, indices


def find_neighbours(points: Array, count: int, mask: Array | None = None) -> tuple[Array, Array]:
    """Returns the indices of, and distances to, the `count` nearest other points; (N, count) each, N > count.

    The points must be distinct. With `mask`, only those rows are returned.
    """
    distances, indices = query_neighbours(points, points if mask is None else points[mask], count + 1)
    return indices[:, 1:].copy(), distances[:, 1:]


def fit_local_planes(points: Array, neighbours: Array) -> tuple[Array, Array]:
    """Returns each neighbourhood's unit normal, of either sign, and the RMS distance from its plane."""
    normals, roughness = np.zeros(points.shape), np.zeros(len(points))
    _find_minor_axes(np.ascontiguousarray(points), neighbours, normals, roughness)
    return normals, roughness


@routine
def _compute_scatter(points: Array, i: int, neighbours: Array) -> tuple[float, ...]:
    """Returns the scatter matrix of the neighbours of point `i`: xx, yy, zz, xy, xz, yz."""
    cx, cy, cz = points[i, 0], points[i, 1], points[i, 2]
    for j in neighbours:
        cx, cy, cz = cx + points[j, 0], cy + points[j, 1], cz + points[j, 2]
    count = len(neighbours)
    cx, cy, cz = cx / (count + 1), cy / (count + 1), cz / (count + 1)
    xx = yy = zz = xy = xz = yz = 0.0
    for j in neighbours:
        x, y, z = points[j, 0] - cx, points[j, 1] - cy, points[j, 2] - cz
        xx, yy, zz, xy, xz, yz = xx + x * x, yy + y * y, zz + z * z, xy + x * y, xz + x * z, yz + y * z
    return xx / count, yy / count, zz / count, xy / count, xz / count, yz / count


@kernel
def _find_minor_axes(points: Array, neighbours: Array, axes: Array, deviations: Array) -> None:
    """Finds each scatter matrix's smallest eigenvector by squaring its adjugate: 20 times faster than `eigh`."""
    for i in range(len(points)):
        xx, yy, zz, xy, xz, yz = _compute_scatter(points, i, neighbours[i])
        ridge = 1e-6 * (xx + yy + zz) + 1e-30  # keeps the adjugate of a line or a point from vanishing
        xx, yy, zz = xx + ridge, yy + ridge, zz + ridge
        a, b, c = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
        d, e, f = xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - yz * xx
        for _ in range(5):
            scale = 1 / (a + b + c) ** 2
            a, b, c, d, e, f = (
                scale * (a * a + d * d + e * e),
                scale * (d * d + b * b + f * f),
                scale * (e * e + f * f + c * c),
                scale * (a * d + d * b + e * f),
                scale * (a * e + d * f + e * c),
                scale * (d * e + b * f + f * c),
            )
        x, y, z = (a, d, e) if a >= max(b, c) else (d, b, f) if b >= c else (e, f, c)
        length = math.sqrt(x * x + y * y + z * z)
        x, y, z = x / length, y / length, z / length
        axes[i, 0], axes[i, 1], axes[i, 2] = x, y, z
        variance = xx * x * x + yy * y * y + zz * z * z + 2 * (xy * x * y + xz * x * z + yz * y * z)
        deviations[i] = math.sqrt(max(variance - ridge, 0.0))


def label_components(neighbours: Array, joined: Array, members: Array) -> Array:
    """Labels the connected sets of `members` (a mask) over the `joined` edges, 0 the largest; the rest get -1."""
    roots = np.arange(len(neighbours))
    _find_roots(neighbours, joined, members, roots)
    sizes, ranks = np.bincount(roots[members]), np.full(len(roots), -1)
    used = np.flatnonzero(sizes)
    ranks[used[np.argsort(-sizes[used], kind="stable")]] = np.arange(len(used))
    return ranks[roots]


def split_labels(labels: Array) -> list[Array]:
    """Returns the indices with each label from 0 to the maximum."""
    indices, bounds = _sort_labels(labels.astype(np.int32, copy=False), int(labels.max(initial=-1)) + 1)
    return [indices[start:end] for start, end in pairwise(bounds.tolist())]


@kernel
def _sort_labels(labels: Array, label_count: int) -> tuple[Array, Array]:
    """A counting sort. Returns the indices of the labels that are not negative, and the bounds of each label's."""
    bounds = np.zeros(label_count + 2, np.int64)
    for label in labels:
        if label >= 0:
            bounds[label + 2] += 1
    for label in range(label_count):
        bounds[label + 2] += bounds[label + 1]
    indices = np.empty(bounds[-1], np.int32)
    for index, label in enumerate(labels):
        if label >= 0:
            indices[bounds[label + 1]] = index
            bounds[label + 1] += 1
    return indices, bounds[:-1]


@kernel
def _find_roots(neighbours: Array, joined: Array, members: Array, roots: Array) -> None:
    """Union-find; a root is its set's minimum index. With SciPy's sparse graphs, a scene fit is measurably slower."""
    for i in range(len(neighbours)):
        for slot in range(neighbours.shape[1] if members[i] else 0):
            if joined[i, slot] and members[neighbours[i, slot]]:
                a, b = roots[i], roots[neighbours[i, slot]]
                if a == b:
                    continue
                while roots[a] != a or roots[b] != b:
                    roots[a], roots[b] = roots[roots[a]], roots[roots[b]]
                    a, b = roots[a], roots[b]
                roots[max(a, b)] = roots[i] = min(a, b)
    for i in range(len(roots)):
        roots[i] = roots[roots[i]]


@kernel
def count_obstacles(columns: Array, normals: Array, ahead: Array, behind: Array) -> None:
    """Counts the other points within a unit distance of each point's normal line. `columns` is float32 (3, N)."""
    xs, ys, zs = columns[0], columns[1], columns[2]
    for i in range(len(xs)):
        x, y, z, nx, ny, nz = xs[i], ys[i], zs[i], normals[i, 0], normals[i, 1], normals[i, 2]
        front, back = 0, 0
        for j in range(len(xs)):
            dx, dy, dz = xs[j] - x, ys[j] - y, zs[j] - z
            along = dx * nx + dy * ny + dz * nz
            hit = (dx * dx + dy * dy + dz * dz - along * along < ONE) & (along * along > ONE)
            front += hit & (along > 0)
            back += hit & (along < 0)
        ahead[i], behind[i] = front, back
