"""Divides one scan into supports, observations of objects, and the remaining points."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.scene.clearance import limit_by_supports
from superellipsoid_gaze.scene.grouping import group_regions
from superellipsoid_gaze.scene.observation import MIN_FIT_SURFELS, SAMPLE_COUNT, Observation
from superellipsoid_gaze.scene.options import SceneOptions
from superellipsoid_gaze.scene.segmentation.convex_regions import find_convex_regions
from superellipsoid_gaze.scene.segmentation.supports import SupportPatch, compute_max_face_diameter, find_supports
from superellipsoid_gaze.sensing.free_space import FreeSpace
from superellipsoid_gaze.sensing.neighbours import split_labels
from superellipsoid_gaze.sensing.point_set import PointSet, sample_indices
from superellipsoid_gaze.sensing.point_tree import PointTree
from superellipsoid_gaze.sensing.projection import Projection
from superellipsoid_gaze.sensing.scan import Scan
from superellipsoid_gaze.sensing.surfels import Surfels
from superellipsoid_gaze.shapes.support import MIN_LEVEL_COSINE, find_support_beneath

MAX_RELATIVE_RANGE = 2.5  # times that of the main support: what is farther is background
TOLERANCE_BY_RANGE = 0.0055  # the distance from a part at which a point's loss rises
NOISE_BY_RANGE, SUPPORT_SIGMAS = 0.0035, 2.0  # together, the distance from a support of a point that is on it
MAX_CLOUD_POINTS = 310_000  # that are resampled, of a scan that is no single view
MAX_RAYS = 80_000  # of one scan, as evidence of free space


@dataclass(frozen=True, eq=False)
class View:
    scan: Scan
    free_space: FreeSpace
    patches: tuple[SupportPatch, ...]  # the main support first
    observations: tuple[Observation, ...]  # by decreasing area
    points: Array  # (N, 3) the surfels that are on no support, then the points that are in no surfel
    owners: Array  # (N,) the index of each one's observation, or -1
    raw_rows: Array  # (M,) the points of the scan that those stand for
    point_indices: Array  # (M,) and the index of each in `points`
    tolerance: float  # the distance from a surface that noise explains


class _Foreground(NamedTuple):
    patches: tuple[SupportPatch, ...]
    surfels: Surfels | None
    is_free: Array  # a mask of the surfels that are on no support
    stray_rows: Array  # the points of the scan that are on no support and in no surfel


def analyse_scan(scan: Scan, options: SceneOptions, known: Sequence[SupportPatch] = ()) -> View:
    """`known` are the supports of earlier views."""
    free_space, foreground = FreeSpace(()), None
    if scan.origin is not None:
        projection = Projection.from_points(scan.origin, scan.points)
        free_space.add_projection(projection, MAX_RAYS)
        foreground = _separate_view(scan, projection, options.up, known)
    foreground = foreground or _separate_cloud(scan, options.up)
    surfels, patches, stray_rows = foreground.surfels, foreground.patches, foreground.stray_rows
    if surfels is None:
        owners, indices = np.full(len(stray_rows), -1), np.arange(len(stray_rows))
        return View(scan, free_space, patches, (), scan.points[stray_rows], owners, stray_rows, indices, 0.0)

    # Convex regions. What the user has labelled is one object, whatever its shape.
    user_labels = _label_surfels(surfels)
    labels, contacts = find_convex_regions(surfels, foreground.is_free & (user_labels < 0), *surfels.bending)
    first_user_label = labels.max() + 1
    labels = np.where(user_labels < 0, labels, first_user_label + user_labels)
    raw_rows = split_labels(surfels.spread_labels(labels))
    regions = {
        label: _observe_region(surfels, indices, rows, patches, free_space, label >= first_user_label)
        for label, (indices, rows) in enumerate(zip(split_labels(labels), raw_rows, strict=True))
        if len(indices)
    }

    # Objects: groups of the regions that are neither background nor furniture.
    kept = [
        label for label, region in regions.items() if not region.is_labelled and _is_in_scope(region, patches, options)
    ]
    positions = {label: index for index, label in enumerate(kept)}
    contacts = {(positions[a], positions[b]): n for (a, b), n in contacts.items() if a in positions and b in positions}
    objects = [o for o in group_regions([regions[label] for label in kept], contacts) if _is_object(o, patches)]
    objects += [region for region in regions.values() if region.is_labelled and options.contains(region.centroid)]
    objects.sort(key=lambda observation: -observation.area)

    object_indices = {piece: index for index, whole in enumerate(objects) for piece in whole.regions}
    owners = np.full(labels.max() + 2, -1)
    owners[list(regions)] = [object_indices.get(region, -1) for region in regions.values()]
    tolerance, clearance = NOISE_BY_RANGE * float(np.median(surfels.ranges[::16])), np.full(len(surfels), np.inf)
    limit_by_supports(surfels.points, clearance, [patch.support for patch in patches], SUPPORT_SIGMAS)
    off, off_indices = np.flatnonzero(clearance > tolerance), np.full(len(surfels), -1)
    off_indices[off] = np.arange(len(off))
    indices = surfels.spread_labels(off_indices)
    indices[stray_rows] = len(off) + np.arange(len(stray_rows))
    points = np.vstack([surfels.points.take(off, axis=0), scan.points.take(stray_rows, axis=0)])
    owners = np.concatenate([owners[labels[off]], np.full(len(stray_rows), -1)])
    rows = np.flatnonzero(indices >= 0).astype(np.int32)
    return View(scan, free_space, patches, tuple(objects), points, owners, rows, indices.take(rows), tolerance)


def _separate_view(
    scan: Scan, projection: Projection, up: Array | None, known: Sequence[SupportPatch]
) -> _Foreground | None:
    """Returns None unless `scan` is a single view."""
    if (surfels := Surfels.from_view(scan, projection)) is None:
        return None
    patches, is_free = find_supports(surfels, up, _label_surfels(surfels) < 0, known)
    return _Foreground(patches, surfels, is_free, np.flatnonzero(surfels.owners < 0))


def _separate_cloud(scan: Scan, up: Array | None) -> _Foreground:
    """Finds the supports on a sample, then resamples what is over them."""
    point_set = PointSet.from_scans([scan], MAX_CLOUD_POINTS)
    sample = Surfels.from_sample(point_set)
    patches = () if sample is None else find_supports(sample, up, _label_surfels(sample) < 0)[0]
    is_left, is_over = np.ones(len(scan.points), bool), np.full(len(scan.points), not patches)
    for support, thickness in ((patch.support, patch.thickness) for patch in patches):
        heights, overhangs = support.compute_heights(scan.points), support.compute_overhangs(scan.points)
        is_left &= (np.abs(heights) > 1.2 * thickness) | (overhangs > 0.05 * support.diameter)
        if support.normal @ patches[0].support.normal > MIN_LEVEL_COSINE:
            is_over |= (heights > 0) & (overhangs < 0.1 * support.diameter)
    is_labelled = False if scan.labels is None else scan.labels > 0
    surfels = Surfels.from_cloud(point_set[np.flatnonzero(((is_left & is_over) | is_labelled)[point_set.rows])])
    if surfels is None:
        return _Foreground(patches, None, np.zeros(0, bool), np.flatnonzero(is_left))
    is_left[_find_redundant_points(surfels, point_set.rows)] = False
    return _Foreground(patches, surfels, np.ones(len(surfels), bool), np.flatnonzero(is_left & (surfels.owners < 0)))


def _find_redundant_points(surfels: Surfels, sampled_rows: Array) -> Array:
    """Returns a mask of the points that were not sampled, and that a surfel within one width stands for."""
    points, is_redundant = surfels.scan.points, np.ones(len(surfels.scan.points), bool)
    is_redundant[sampled_rows] = False
    tree, width = PointTree(surfels.points), float(surfels.widths[0])
    for start in range(0, len(points) if is_redundant.any() else 0, MAX_CLOUD_POINTS):
        batch = slice(start, start + MAX_CLOUD_POINTS)
        distances = np.full(len(points[batch]), width)
        tree.limit_clearance(points[batch], distances)
        is_redundant[batch] &= distances < width
    return is_redundant


def _label_surfels(surfels: Surfels) -> Array:
    """Returns the user's label of each surfel, renumbered from 0; -1 for none."""
    labels = np.full(len(surfels), -1)
    if surfels.scan.labels is not None:
        rows = np.flatnonzero((surfels.scan.labels > 0) & (surfels.owners >= 0))
        labels[surfels.owners[rows]] = surfels.scan.labels[rows]
        labels[labels > 0] = np.unique(labels[labels > 0], return_inverse=True)[1]
    return labels


def _observe_region(
    surfels: Surfels,
    indices: Array,
    rows: Array,
    patches: Sequence[SupportPatch],
    free_space: FreeSpace,
    is_labelled: bool,
) -> Observation:
    chosen, middle = indices[sample_indices(len(indices), SAMPLE_COUNT)], indices[len(indices) // 2]
    points, distance, width = surfels.points[chosen], float(surfels.ranges[middle]), float(surfels.widths[middle])
    support = find_support_beneath(points[:: 1 + len(points) // 16], [patch.support for patch in patches], 4 * width)
    roughness = next((patch.thickness for patch in patches if patch.support is support), 0.0)
    tolerance = max(TOLERANCE_BY_RANGE * distance, 0.4 * width, 0.5 * roughness)
    area = float(surfels.areas[indices].sum())
    normals = surfels.normals[chosen]
    return Observation(
        points, normals, area, width, distance, tolerance, ((surfels.scan, rows),), support, free_space, is_labelled
    )


def _is_in_scope(region: Observation, patches: Sequence[SupportPatch], options: SceneOptions) -> bool:
    """Returns whether `region` is no furniture, and is in the workspace or else over a support and near."""
    if options.workspace is not None or not patches:
        return options.contains(region.centroid) and not _is_furniture(region, patches)
    is_near = region.distance < MAX_RELATIVE_RANGE * patches[0].distance
    return is_near and region.support is not None and not _is_furniture(region, patches)


def _is_furniture(region: Observation, patches: Sequence[SupportPatch]) -> bool:
    """Returns whether `region` is the continuation, the edge or a leg of a support, or too long to be an object."""
    if patches and region.radius > 2 * compute_max_face_diameter(region.distance):
        return True
    is_on_edge = np.zeros(len(region.points), bool)
    for patch in patches:
        support, slack = patch.support, patch.thickness + region.width
        heights = support.compute_heights(region.points)
        if heights.min() > slack or (
            support is region.support and support.compute_heights(region.centroid) > 2 * slack
        ):
            continue
        overhangs = support.compute_overhangs(region.points)
        if (
            support is not region.support
            and np.mean(np.abs(heights) < 2 * slack) > 0.8
            and overhangs.min() < support.diameter
        ):
            return True
        margin = max(0.06 * support.diameter, 4 * region.width)
        is_on_edge |= (np.abs(overhangs) < margin) & (heights > -margin) & (heights < slack)
        if is_on_edge.mean() > 0.6:
            return True
        is_level = support.normal @ patches[0].support.normal > MIN_LEVEL_COSINE
        if (
            is_level
            and heights.max() < slack
            and np.ptp(heights) > 1.5 * region.radius
            and np.median(overhangs) < margin
        ):
            top = region.points[heights.argmax()]  # a leg continues, occluded, up to the support
            column = top - np.outer(np.linspace(0, heights.max(), 12), support.normal)
            if not (region.free_space.compute_clearance(column) > 2 * region.tolerance).any():
                return True
    return False


def _is_object(observation: Observation, patches: Sequence[SupportPatch]) -> bool:
    """Returns whether `observation` has enough surfels for a model, and is more than the relief of its support."""
    if len(observation.points) < MIN_FIT_SURFELS:
        return False
    thickness = next((patch.thickness for patch in patches if patch.support is observation.support), None)
    if observation.support is None or thickness is None:
        return True
    return bool(
        observation.support.compute_heights(observation.points).max() > 1.5 * thickness + 2 * observation.support.sigma
    )
