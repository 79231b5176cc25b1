"""A k-d tree with full leaves of a fixed size, which kernels can vectorise over."""

import math

import numpy as np
from numba import float32

from gaze_common.arrays import Array
from superellipsoid_gaze.shapes.compiled import inlined, kernel, routine

LEAF_POINTS = 128
MAX_RELATIVE_ERROR = 0.05  # of a distance. An exact search from afar would visit much of a dense wall
_MIN_SQUARE_RATIO = np.float32((1 - MAX_RELATIVE_ERROR) ** 2)


class PointTree:
    """A bounding-box hierarchy. Unlike SciPy's tree, it prunes by each query's own bound."""

    def __init__(self, points: Array) -> None:
        self._points, self._boxes = np.empty((0, 3, LEAF_POINTS), np.float32), np.empty((0, 6), np.float32)
        self._anchor = points[0] if len(points) else np.zeros(3)
        if len(points):
            leaf_count = 2 ** math.ceil(math.log2(max(len(points) / LEAF_POINTS, 1)))
            padded = np.resize(points - self._anchor, (leaf_count * LEAF_POINTS, 3))
            leaves = padded.take(sort_into_leaves(padded, LEAF_POINTS), axis=0).reshape(-1, LEAF_POINTS, 3)
            self._points = np.ascontiguousarray(leaves.transpose(0, 2, 1), np.float32)
            levels = [np.hstack([self._points.min(axis=2), self._points.max(axis=2)])]
            while len(levels[0]) > 1:
                left, right = levels[0][::2], levels[0][1::2]
                levels.insert(0, np.hstack([np.minimum(left, right)[:, :3], np.maximum(left, right)[:, 3:]]))
            self._boxes = np.vstack(levels)

    def limit_clearance(self, points: Array, clearance: Array) -> None:
        """Lowers `clearance` to each point's distance from the nearest stored point, or MAX_RELATIVE_ERROR less."""
        if len(self._points):
            _limit_by_tree((points - self._anchor).astype(np.float32), clearance, self._points, self._boxes)


@kernel
def sort_into_leaves(rows: Array, leaf_size: int) -> Array:
    """Returns the order of a k-d tree whose splits are at multiples of `leaf_size`, which SciPy's cannot give."""
    order, ranges = np.arange(len(rows)), [(0, len(rows))]
    while ranges:
        start, end = ranges.pop()
        if end - start <= leaf_size:
            continue
        axis, max_extent = 0, 0.0
        for other in range(3):
            low, high = math.inf, -math.inf
            for i in order[start : end : 1 + (end - start) // leaf_size]:
                low, high = min(low, rows[i, other]), max(high, rows[i, other])
            if high - low > max_extent:
                axis, max_extent = other, high - low
        middle = start + (end - start + leaf_size - 1) // (2 * leaf_size) * leaf_size
        _partition_order(rows[:, axis], order[start:end], middle - start)
        ranges.append((start, middle))
        ranges.append((middle, end))
    return order


@routine
def _partition_order(keys: Array, order: Array, rank: int) -> None:
    """Hoare's selection: permutes `order` so that no key before `rank` exceeds one from `rank` on."""
    left, right = 0, len(order) - 1
    while left < right:
        pivot, i, j = keys[order[rank]], left, right
        while i <= j:
            while keys[order[i]] < pivot:
                i += 1
            while keys[order[j]] > pivot:
                j -= 1
            if i <= j:
                order[i], order[j] = order[j], order[i]
                i, j = i + 1, j - 1
        left, right = i if j < rank else left, j if rank < i else right


@inlined
def _measure_box(boxes: Array, node: int, x: float, y: float, z: float) -> float:
    """Returns the squared distance from a node's box."""
    u, v = (
        max(boxes[node, 0] - x, x - boxes[node, 3], float32(0)),
        max(boxes[node, 1] - y, y - boxes[node, 4], float32(0)),
    )
    w = max(boxes[node, 2] - z, z - boxes[node, 5], float32(0))
    return u * u + v * v + w * w  # type: ignore[return-value]


@kernel
def _limit_by_tree(points: Array, clearance: Array, leaves: Array, boxes: Array) -> None:
    """Node k has the children 2k + 1 and 2k + 2."""
    nodes, bounds, first_leaf = np.empty(64, np.int64), np.empty(64, np.float32), len(leaves) - 1
    for i in range(len(points)):
        if clearance[i] <= 0:
            continue
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        best = start = float32(min(clearance[i], 1e18) ** 2)
        skipped = best  # the least bound of the nodes that were not searched
        nodes[0], bounds[0], count = 0, _measure_box(boxes, 0, x, y, z), 1
        while count:
            count -= 1
            node = nodes[count]
            if bounds[count] >= _MIN_SQUARE_RATIO * best:
                skipped = min(skipped, bounds[count])
                continue
            if node >= first_leaf:
                leaf, bits = leaves[node - first_leaf], np.float32(best).view(np.int32)
                for k in range(leaves.shape[2]):  # squares have the order of their bits, whose minimum vectorises
                    u, v, w = leaf[0, k] - x, leaf[1, k] - y, leaf[2, k] - z
                    bits = min(bits, np.float32(u * u + v * v + w * w).view(np.int32))
                best = np.int32(bits).view(np.float32)
                continue
            left, right = _measure_box(boxes, 2 * node + 1, x, y, z), _measure_box(boxes, 2 * node + 2, x, y, z)
            nodes[count], nodes[count + 1] = 2 * node + 1 + (left < right), 2 * node + 2 - (left < right)
            bounds[count], bounds[count + 1] = max(left, right), min(left, right)
            count += 2
        if min(best, skipped) < start:
            clearance[i] = math.sqrt(min(best, skipped))
