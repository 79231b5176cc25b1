"""Kernels on the surfel graph: curvature, region growing, and the evidence along the borders of regions."""

import math

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.sensing.neighbours import label_components
from superellipsoid_gaze.shapes.compiled import kernel
from superellipsoid_gaze.shapes.vectors import dot_row, subtract_rows


def label_regions(neighbours: Array, members: Array, min_size: int, joined: Array | None = None) -> Array:
    """Labels the components of `members` (a mask) with `min_size` surfels or more, 0 the largest; the rest get -1."""
    labels = label_components(neighbours, np.ones(neighbours.shape, bool) if joined is None else joined, members)
    return np.where(labels < np.count_nonzero(np.bincount(labels + 1)[1:] >= min_size), labels, -1)


def label_faces(neighbours: Array, members: Array, min_size: int, joined: Array, neck_radius: int) -> Array:
    """Like `label_regions`, in no order, but also splits a component at a neck under twice `neck_radius` links wide.

    It is a watershed: the interiors are labelled first, and then grow outwards.
    """
    interior = members
    for _ in range(neck_radius):
        interior = _erode_mask(neighbours, joined, interior)
    labels = label_regions(neighbours, interior, min_size, joined)
    _flood_labels(neighbours, joined, members, labels)
    rest = label_regions(neighbours, members & (labels < 0), min_size, joined)
    return np.where(rest < 0, labels, rest + labels.max() + 1)


@kernel
def _erode_mask(neighbours: Array, joined: Array, members: Array) -> Array:
    interior = members.copy()
    for i in range(len(members)):
        for slot in range(neighbours.shape[1] if members[i] else 0):
            interior[i] &= joined[i, slot] & members[neighbours[i, slot]] & (neighbours[i, slot] != i)
    return interior


@kernel
def _flood_labels(neighbours: Array, joined: Array, members: Array, labels: Array) -> None:
    """Gives each of `members` the label that is fewest links away, by breadth-first search."""
    queue, head, count = np.empty(len(labels), np.int64), 0, 0
    for i in range(len(labels)):
        if labels[i] >= 0:
            queue[count], count = i, count + 1
    while head < count:
        i, head = queue[head], head + 1
        for slot in range(neighbours.shape[1]):
            j = neighbours[i, slot]
            if labels[j] < 0 and members[j] and joined[i, slot]:
                labels[j], queue[count], count = labels[i], j, count + 1


@kernel
def find_level_links(points: Array, normals: Array, neighbours: Array, tolerances: Array, free: Array) -> Array:
    """Returns (N, K): whether a `free` surfel's step to each neighbour, along their normals, is within tolerance."""
    is_level = np.zeros(neighbours.shape, np.bool_)
    for i in range(len(points)):
        for slot in range(neighbours.shape[1] if free[i] else 0):
            j = neighbours[i, slot]
            offset = subtract_rows(points, j, i)
            is_level[i, slot] = abs(dot_row(normals, i, offset) + dot_row(normals, j, offset)) < 2 * tolerances[i]
    return is_level


@kernel
def grow_regions(
    points: Array, normals: Array, neighbours: Array, tolerances: Array, free: Array, seeds: Array, steps: int
) -> None:
    """Extends regions into the `free` surfels (a mask), each of which takes the seed whose tangent plane is nearest.

    `seeds` holds each surfel's seed: itself if it is one, and -1 until it has been reached.
    """
    pending = np.flatnonzero(free & (seeds < 0))
    costs, chosen = tolerances[pending], np.full(len(pending), -1)
    for _ in range(steps):
        for index, i in enumerate(pending):
            for slot in range(neighbours.shape[1]):
                seed = seeds[neighbours[i, slot]]
                if seed >= 0:
                    x, y, z = offset = subtract_rows(points, i, seed)
                    cost = abs(dot_row(normals, seed, offset)) + 0.1 * math.sqrt(x * x + y * y + z * z)
                    if cost < costs[index]:
                        costs[index], chosen[index] = cost, seed
        for index, i in enumerate(pending):
            seeds[i] = chosen[index]


@kernel
def list_borders(
    points: Array, normals: Array, neighbours: Array, labels: Array, seeds: Array, tolerances: Array
) -> tuple[Array, Array]:
    """Returns the (M, 2) labels of each link between two regions, and whether that link is concave.

    It is if either region's seed lies in front of the other's tangent plane, as in a crease or at a step.
    """
    pairs, is_concave = np.empty((neighbours.size, 2), np.int32), np.empty(neighbours.size, np.bool_)
    count = 0
    for i in range(len(points)):
        for slot in range(neighbours.shape[1] if labels[i] >= 0 else 0):
            j = neighbours[i, slot]
            if labels[j] >= 0 and labels[j] != labels[i]:
                offset = subtract_rows(points, seeds[j], seeds[i])
                height = max(dot_row(normals, seeds[i], offset), -dot_row(normals, seeds[j], offset))
                pairs[count, 0], pairs[count, 1], is_concave[count] = labels[i], labels[j], height > tolerances[i]
                count += 1
    return pairs[:count], is_concave[:count]


@kernel
def compute_concave_fraction(first: Array, second: Array, width: float, is_mutual: bool) -> float:
    """Returns the weighted fraction of pairs from two samples in which one is in front of the other's tangent plane.

    A sample has rows of a point, its normal and its weight. With `is_mutual`, each must be in front of the other's.
    """
    total = concave = 0.0
    for i in range(len(first)):
        for j in range(len(second)):
            x, y, z = second[j, 0] - first[i, 0], second[j, 1] - first[i, 1], second[j, 2] - first[i, 2]
            forward = x * first[i, 3] + y * first[i, 4] + z * first[i, 5]
            backward = -(x * second[j, 3] + y * second[j, 4] + z * second[j, 5])
            height = 2 * min(forward, backward) if is_mutual else max(forward, backward)
            total += first[i, 6] * second[j, 6]
            tolerance = 0.7 * width + 0.12 * math.sqrt(x * x + y * y + z * z)  # normals are noisy
            concave += first[i, 6] * second[j, 6] * (height > tolerance)
    return concave / total


@kernel
def find_borders(neighbours: Array, labels: Array) -> Array:
    """Returns a mask of the labelled surfels that lack a neighbour, or have one with another label."""
    is_border = np.zeros(len(labels), np.bool_)
    for i in range(len(labels)):
        for slot in range(neighbours.shape[1] if labels[i] >= 0 else 0):
            is_border[i] |= (labels[neighbours[i, slot]] != labels[i]) | (neighbours[i, slot] == i)
    return is_border
