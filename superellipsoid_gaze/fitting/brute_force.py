"""Order statistics and nearest neighbours by brute force: at this size, vector units beat sorting and trees.

Points are (3 or more, N) float32 with x, y and z in the first rows, and in random order.
"""

import numpy as np
from numba import float32

from gaze_common.arrays import Array
from superellipsoid_gaze.shapes.compiled import HALF, LN2, ZERO, Single, inlined, log2, routine

QUANTILE_SAMPLE = 160  # values that a quantile looks at
_GROUPS, _GROUP_SIZE = 4, 128
_INFINITY = np.float32(1e30)


@routine
def compute_quantile(values: Array, weights: Array, fraction: float) -> Single:
    """Returns the weighted quantile of the first QUANTILE_SAMPLE values; 0 if all their weights are zero."""
    count, target, best = min(len(values), QUANTILE_SAMPLE), ZERO, _INFINITY
    for i in range(count):
        target += float32(fraction) * weights[i]
    for i in range(count):
        value, below = values[i], ZERO
        if weights[i] > 0 and value < best:
            for j in range(count):
                below += weights[j] * float32(values[j] <= value)
            best = value if below >= target else best
    return best if best < _INFINITY else 0.0


@inlined
def _compute_squared_distance(points: Array, i: int, x: Single, y: Single, z: Single) -> Single:
    dx, dy, dz = points[0, i] - x, points[1, i] - y, points[2, i] - z
    return dx * dx + dy * dy + dz * dz


@routine
def estimate_log_spacing(points: Array, count: int) -> Array:
    """Returns the log of the neighbour spacing around each of the first `count` points, assuming a surface.

    The mean over a few disjoint subsets is far steadier than one nearest neighbour, and costs the same.
    """
    size = min(count // _GROUPS, _GROUP_SIZE)
    result, squares = np.empty(count, np.float32), np.empty(count, np.float32)
    result.fill(HALF * np.log(size / count))
    for group in range(_GROUPS):
        squares.fill(_INFINITY)
        for j in range(group * size, (group + 1) * size):
            x, y, z = points[0, j], points[1, j], points[2, j]
            for i in range(count):
                square = _compute_squared_distance(points, i, x, y, z)
                squares[i] = min(squares[i], square if square > float32(1e-20) else _INFINITY)
        for i in range(count):
            result[i] += log2(squares[i]) * (HALF * LN2 / float32(_GROUPS))
    return result


@routine
def partition_points(points: Array, count: int, patches: int) -> tuple[Array, Array, Array]:
    """Splits the first `count` points around anchors, each the farthest from those before it among an early few.

    Returns the anchors' indices, and each point's patch and squared distance from its anchor.
    """
    anchors, owners, squares = np.zeros(patches, np.int32), np.zeros(count, np.int32), np.empty(count, np.float32)
    squares.fill(_INFINITY)
    anchor = 0
    for patch in range(patches):
        anchors[patch], x, y, z = anchor, points[0, anchor], points[1, anchor], points[2, anchor]
        for i in range(count):
            square, old, owner = _compute_squared_distance(points, i, x, y, z), squares[i], owners[i]
            squares[i], owners[i] = min(square, old), np.int32(patch) if square < old else owner
        farthest = np.int32(0)
        for i in range(min(count, 512)):  # positive floats order as their bits do; the last nine carry the index
            farthest = max(farthest, np.int32(np.float32(squares[i]).view(np.int32) & ~511 | i))
        anchor = int(farthest & 511)
    return anchors, owners, squares
