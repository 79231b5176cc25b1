"""Convexity tests that segment a surface into likely parts."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.sensing.point_set import sample_indices
from superellipsoid_gaze.sensing.scan import MIN_POINTS
from superellipsoid_gaze.sensing.voxel_surface import VoxelSurface
from superellipsoid_gaze.shapes.geometry import sample_sphere
from superellipsoid_gaze.shapes.vectors import compute_principal_axes, dot_rows

MIN_CREASE_CONCAVITY = 0.15  # a point above this belongs to no segment
MAX_CONCAVE_FRACTION = 0.025  # of point pairs, above which a segment is split
CUT_DIRECTIONS = np.vstack([np.eye(3), sample_sphere(40)[:20]]).T
CUT_FRACTIONS = np.linspace(0.15, 0.85, 9)


class OrientedPoints(Protocol):
    @property
    def points(self) -> Array: ...

    @property
    def normals(self) -> Array: ...

    @property
    def spacing(self) -> float: ...


def find_creases(surface: VoxelSurface) -> Array:
    return np.asarray(surface.concavity > max(MIN_CREASE_CONCAVITY, 2 * np.median(surface.concavity)))


def split_at_creases(surface: VoxelSurface, members: Array) -> list[Array]:
    """Returns the components of `members` (a mask) without the crease points."""
    return surface.find_components(members & ~find_creases(surface), MIN_POINTS // 2)


def find_concave_pairs(surface: OrientedPoints, indices: Array, tolerance: float) -> Array:
    """Returns (n, n): whether either of two points lies in front of the other's tangent plane."""
    points = ((surface.points[indices] - surface.points[indices[0]]) / tolerance).astype(np.float32)
    normals = surface.normals[indices].astype(np.float32)
    squares = dot_rows(points, points)
    distance = np.sqrt(np.abs(squares[:, None] + squares - 2 * points @ points.T))
    ahead = normals @ points.T - dot_rows(normals, points)[:, None] > 1 + 0.2 * distance  # normals are noisy
    return np.asarray(ahead | ahead.T)


def compute_concavities(surface: OrientedPoints, groups: Sequence[Array], tolerance: float) -> Array:
    """Returns (K, K): the fraction of concave pairs among those with one point from each of two groups."""
    sample = np.array([np.resize(group[sample_indices(len(group), 24)], 24) for group in groups])
    is_concave = find_concave_pairs(surface, sample.ravel(), tolerance)
    return np.asarray(is_concave.reshape(2 * sample.shape).mean(axis=(1, 3)))


def split_until_convex(surface: VoxelSurface, segment: Array, tolerance: float, min_size: int) -> Iterator[Array]:
    """Splits `segment` recursively until each chunk is nearly convex or too small: a bent limb has no crease."""
    can_split = len(segment) > 2 * min_size
    beyond = _find_convex_cut(surface, segment, tolerance, MAX_CONCAVE_FRACTION) if can_split else None
    if beyond is None:
        yield segment
        return
    for side in (segment[beyond], segment[~beyond]):
        for chunk in surface.find_components(surface.to_mask(side), min_size // 2):
            yield from split_until_convex(surface, chunk, tolerance, min_size)


def propose_cuts(surface: OrientedPoints, members: Array, tolerance: float) -> Iterator[tuple[Array, Array]]:
    """Yields bisections of `members`: the one that leaves both sides most convex, and one across the major axis."""
    if len(members) >= MIN_POINTS:
        mean, axes = compute_principal_axes(surface.points[members])
        major_axis_cut = (surface.points[members] - mean) @ axes[:, 2] > 0
        for beyond in (_find_convex_cut(surface, members, tolerance, 0.008), major_axis_cut):
            if beyond is not None and 0 < beyond.sum() < len(members):
                yield members[beyond], members[~beyond]


def cluster_facets(surface: VoxelSurface, members: Array, count: int) -> list[Array]:
    """Returns up to `count` nearly flat patches, by k-means on position and normal, as for the wall of a cup."""
    points = surface.points[members] - surface.points[members].mean(axis=0)
    features = np.hstack([points / np.sqrt(dot_rows(points, points).mean()), surface.normals[members]])
    centres = features[[np.argmax(dot_rows(points, points))]]
    for step in range(count + 4):
        squares = dot_rows(features, features)[:, None] - 2 * features @ centres.T + dot_rows(centres, centres)
        labels = squares.argmin(axis=1)
        centres = np.array([features[labels == label].mean(axis=0) for label in np.unique(labels)])
        if step < count - 1:
            centres = np.vstack([centres, features[np.argmax(squares.min(axis=1))]])
    return [members[labels == label] for label in np.unique(labels)]


def _find_convex_cut(surface: OrientedPoints, members: Array, tolerance: float, min_fraction: float) -> Array | None:
    """Returns one side (a mask) of the plane that separates most concave pairs; None if under `min_fraction` are."""
    sample = members[sample_indices(len(members), 96)]
    concave = find_concave_pairs(surface, sample, tolerance).astype(np.float32)
    if concave.mean() < min_fraction:
        return None
    mean, axes = compute_principal_axes(surface.points[sample])
    directions = axes @ CUT_DIRECTIONS
    along = (surface.points[sample] - mean) @ directions
    levels = np.sort(along, axis=0)[(CUT_FRACTIONS * len(sample)).astype(int)]
    sides = (along[:, None] > levels).reshape(len(sample), -1).astype(np.float32)
    separated = np.sum(sides * (concave @ (1 - sides)), axis=0)
    fraction = sides.mean(axis=0)  # normalise: an even cut separates more pairs of any kind
    best = np.argmax(separated / np.sqrt(0.01 + fraction * (1 - fraction)))
    level, direction = np.unravel_index(best, levels.shape)
    beyond = (surface.points[members] - mean) @ directions[:, direction] > levels[level, direction]
    return beyond if 0 < beyond.sum() < len(members) else None
