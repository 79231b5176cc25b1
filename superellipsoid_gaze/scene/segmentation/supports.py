"""Finds the supports of one view: the planes that are too large to be an object's face, or that carry everything."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.scene.segmentation.graph import find_borders, label_regions
from superellipsoid_gaze.sensing.neighbours import MAD_TO_SIGMA, split_labels
from superellipsoid_gaze.sensing.point_set import sample_indices
from superellipsoid_gaze.sensing.surfels import Surfels
from superellipsoid_gaze.shapes.compiled import kernel
from superellipsoid_gaze.shapes.plane import Plane
from superellipsoid_gaze.shapes.support import MIN_LEVEL_COSINE, Support, compute_plane_axes
from superellipsoid_gaze.shapes.vectors import compute_norms, dot_rows

MAX_FACE_DIAMETER = 0.48  # metres: a larger plane is furniture
MIN_DIAMETER_BY_RANGE = 0.35  # a distant plane must also be this large; it decides alone if the unit is the millimetre
MAX_PLANE_BENDING = 0.17  # radians per surfel, times the range in metres from 1 to 2
MIN_NORMAL_COSINE = 0.85  # between the normals of a surfel and of its plane
MIN_SURFELS = 60
MAX_CANDIDATES = 60  # faces that are examined in one view
INLIER_SIGMAS = 3.5
MIN_RELATIVE_THICKNESS = 0.0015  # of the range
SEARCH_TOLERANCE = 0.004  # of the range, times the range in metres from 1 to 3
_TRIPLETS = np.random.default_rng(0).random((3, 48))
MAX_FLANK_FRACTION = 0.3  # the area that a table's edge and legs add to that of its top
MIN_RELATIVE_WIDTH = 0.25  # of the largest face's diameter: a narrower plane is a plank or an edge
MAX_DROP = 0.03  # of the range, from a support to a lower piece of it
SAMPLE_COUNT = 320
WARP_SIGMAS, MIN_INLIER_FRACTION = 3.0, 0.1


class SupportPatch(NamedTuple):
    """A support as one view saw it."""

    support: Support
    weight: float  # its number of surfels over their squared range
    distance: float  # their mean range
    points: Array  # a sample of them
    thickness: float  # the typical height above it up to which a surfel is an inlier


class _PlaneFit(NamedTuple):
    plane: Plane
    heights: Array  # of all surfels, above the plane's warped surface
    thicknesses: Array  # at each surfel's range
    sigma: float  # of the inliers about the plane


def find_supports(
    surfels: Surfels, up: Array | None, eligible: Array, known: Sequence[SupportPatch] = ()
) -> tuple[tuple[SupportPatch, ...], Array]:
    """Returns the supports among the `eligible` surfels (a mask), the main one first; and a mask of the others.

    The largest face on each `known` support, from earlier views, is a support however little of it is visible.
    """
    patches: list[SupportPatch] = []
    is_free = np.ones(len(surfels), bool)
    is_smooth = (surfels.bending[0] < MAX_PLANE_BENDING * np.clip(surfels.ranges, 1, 2)) | (not surfels.is_oriented)
    faces = label_regions(surfels.neighbours, is_smooth & eligible & (surfels.cosines > 0), MIN_SURFELS)
    queue = split_labels(faces)
    for index in range(MAX_CANDIDATES):
        if not queue:
            break
        region = queue.pop(int(np.argmax([len(region) for region in queue])))
        if len(region := region[is_free[region]]) < MIN_SURFELS:
            continue
        sample = region[sample_indices(len(region), SAMPLE_COUNT)]
        unmatched = [patch for patch in known if not _continues_support(surfels, sample[::8], patch)]
        is_sequel = len(unmatched) < len(known) or any(_continues_support(surfels, sample[::8], p) for p in patches)
        is_candidate = not index or is_sequel or _estimate_relative_size(surfels, sample[::4], up) > 0.8
        if not is_candidate or (fit := _fit_plane(surfels, sample)) is None:
            continue

        # Judge the plane by its largest connected patch: coplanar box tops must not add up to a table.
        is_near = (np.abs(fit.heights) < fit.thicknesses) & is_free & eligible
        is_inlier = is_near & (np.abs(surfels.normals @ fit.plane.normal) > MIN_NORMAL_COSINE)
        labels = label_regions(surfels.neighbours, is_inlier, MIN_SURFELS // 6)
        if not len(seed_labels := labels[sample][labels[sample] >= 0]):
            continue
        queue.append(region[~is_near[region]])
        members = np.flatnonzero(labels == np.bincount(seed_labels).argmax())
        borders = np.flatnonzero(find_borders(surfels.neighbours, labels) | (is_inlier & (not surfels.is_oriented)))
        outlines = [surfels.points[borders[rows]] for rows in split_labels(labels[borders])]
        support = Support.from_points(fit.plane, outlines[labels[members[0]]], fit.sigma)
        if len(members) < MIN_SURFELS or not support.area > 0:
            continue
        if (oriented := support if is_sequel else _classify_plane(surfels, support, members, is_free, up)) is None:
            continue

        # Objects cut a table into several patches. The warp is smooth: a face that is partly on the plane stays whole.
        support = _extend_outline(surfels, oriented, outlines, fit.heights < -fit.thicknesses)
        doubtful = np.flatnonzero(is_near & (labels != labels[members[0]]))
        is_near[doubtful] = support.compute_overhangs(surfels.points[doubtful]) < surfels.widths[doubtful]
        fractions = np.bincount(faces + 1, is_near) / np.maximum(np.bincount(faces + 1), 1)
        is_warped = (np.abs(fit.heights) < fit.thicknesses + WARP_SIGMAS * fit.sigma) & is_free & ~is_near
        is_warped &= (faces >= 0) & (fractions > MIN_INLIER_FRACTION)[faces + 1]
        if is_warped.any():
            support = Support.from_points(support, np.vstack([support.outline, surfels.points[is_warped]]), fit.sigma)
        members = np.flatnonzero(is_near | is_warped)
        is_free[members], known = False, unmatched
        ranges, points = surfels.ranges[members], surfels.points[members[sample_indices(len(members), 128)]]
        thickness = float(fit.thicknesses[sample].mean())
        patches.append(
            SupportPatch(support, float(np.sum(1 / (ranges * ranges))), float(ranges.mean()), points, thickness)
        )
    if len(patches) > 1:
        patches.sort(key=lambda patch: -_score_main_support(patch, surfels, np.flatnonzero(is_free), up))
    return tuple(patches), is_free


def _score_main_support(patch: SupportPatch, surfels: Surfels, free: Array, up: Array | None) -> float:
    """The main support is near, large in the view, faces up, and has objects rising from it."""
    min_cosine, support = MIN_LEVEL_COSINE, patch.support
    if up is None and surfels.scan.orientation is not None:
        up, min_cosine = surfels.scan.orientation @ (0, -0.8, -0.6), 0.65  # a camera is upright, and looks down
    free = free[sample_indices(len(free), 4 * SAMPLE_COUNT)]
    heights, widths = support.compute_heights(surfels.points[free]) - patch.thickness, surfels.widths[free]
    is_base = (heights > 0) & (heights < 3 * widths) & (np.abs(surfels.normals[free] @ support.normal) < 0.7)
    base_count = np.count_nonzero(support.compute_overhangs(surfels.points[free[is_base]]) < -4 * widths[is_base])
    faces_up = up is not None and support.normal @ up > min_cosine
    return float(patch.weight * (8 if faces_up else 1) * (1 + np.sqrt(base_count)))


def compute_max_face_diameter(distance: float) -> float:
    """Returns the diameter above which a plane at this range is furniture."""
    return max(MAX_FACE_DIAMETER, MIN_DIAMETER_BY_RANGE * distance)


def _continues_support(surfels: Surfels, sample: Array, patch: SupportPatch) -> bool:
    """Returns whether `sample` is level with a support or slightly lower, where no object's face can be."""
    if abs(surfels.normals[sample].sum(axis=0) @ patch.support.normal) < 0.95 * len(sample):
        return False
    points = surfels.points[sample]
    heights = patch.support.compute_heights(points)
    is_level = (heights < 1.5 * patch.thickness) & (heights > -MAX_DROP * surfels.ranges[sample])
    return bool(is_level.mean() > 0.7 and patch.support.compute_overhangs(points).min() < 0.5 * patch.support.diameter)


def _estimate_relative_size(surfels: Surfels, sample: Array, up: Array | None) -> float:
    """Returns a region's diameter over that of the largest face. One that faces `up` counts as larger."""
    points = surfels.points[sample]
    farthest = points[compute_norms(points - points[0]).argmax()]
    is_level = up is not None and np.mean(np.abs(surfels.normals[sample] @ up)) > MIN_NORMAL_COSINE
    diameter = compute_norms(points - farthest).max() * (1.25 if is_level else 1.0)
    return float(diameter / compute_max_face_diameter(float(surfels.ranges[sample].mean())))


def _fit_plane(surfels: Surfels, sample: Array) -> _PlaneFit | None:
    """Fits the dominant plane of `sample`, then the quadratic warp that a real sensor adds. None if it is curved."""
    points, normals, ranges = surfels.points[sample], surfels.normals[sample], surfels.ranges[sample]
    points, anchor = points - points[0], points[0]
    a, b, c = points[(_TRIPLETS * len(points)).astype(int)]
    guesses = np.cross(b - a, c - a)
    guesses /= compute_norms(guesses)[:, None] + 1e-300
    max_error = SEARCH_TOLERANCE * min(max(float(ranges.mean()), 1), 3)
    votes = np.abs(points @ guesses.T - dot_rows(a, guesses)) < max_error * ranges[:, None]
    votes &= (are_parallel := np.abs(normals @ guesses.T) > MIN_NORMAL_COSINE)
    best = np.count_nonzero(votes, axis=0).argmax()
    inliers, is_parallel = votes[:, best], are_parallel[:, best]
    for _ in range(3):
        if np.count_nonzero(inliers) < len(sample) / 4:
            return None
        centre = points[inliers].mean(axis=0)
        offsets = points - centre
        normal = np.linalg.eigh(offsets[inliers].T @ offsets[inliers])[1][:, 0]
        errors = np.abs(offsets @ normal) / ranges
        inliers = is_parallel & (errors <= min(3 * np.sqrt(np.mean(errors[inliers] ** 2)) + 1e-9, 1.5 * max_error))
    normal *= np.copysign(1, normals[inliers].sum(axis=0) @ normal)
    offsets, ranges, axes = offsets[inliers], ranges[inliers], compute_plane_axes(normal)
    heights, scale = offsets @ normal, float(ranges.mean())
    u, v = axes @ offsets.T / scale
    terms = np.array([np.ones(len(u)), u, v, u * u, u * v, v * v]).T
    warp = np.linalg.lstsq(terms / ranges[:, None], heights / ranges, rcond=1e-4)[0]

    # Noise grows as a power of the range, between 0 and 2.
    errors, log_ranges = np.abs(heights - terms @ warp) + 1e-5 * scale, np.log(ranges / scale)
    centred = log_ranges - log_ranges.mean()
    power = float(np.clip((centred @ np.log(errors) + 1) / (centred @ centred + 1), 0, 2))
    noise = MAD_TO_SIGMA * float(np.median(errors / np.exp(power * log_ranges)))
    sigma = float(np.sqrt(np.mean(heights**2)))
    frame, max_warp = np.vstack([axes / scale, normal, centre + anchor]), float(np.abs(terms @ warp).max())
    knots = ranges.min() * (1.3 * ranges.max() / ranges.min()) ** (np.arange(8) / 7)
    limits = np.maximum(INLIER_SIGMAS * noise * (knots / scale) ** power, MIN_RELATIVE_THICKNESS * knots)
    all_heights = _compute_warped_heights(surfels.points, frame, warp, max_warp)
    return _PlaneFit(Plane(normal, normal @ frame[3]), all_heights, np.interp(surfels.ranges, knots, limits), sigma)


@kernel
def _compute_warped_heights(points: Array, frame: Array, warp: Array, max_warp: float) -> Array:
    """`frame` is 4x3: the two scaled axes of the plane, its normal and its centre."""
    heights = np.empty(len(points))
    for i in range(len(points)):
        x, y, z = points[i, 0] - frame[3, 0], points[i, 1] - frame[3, 1], points[i, 2] - frame[3, 2]
        u, v = x * frame[0, 0] + y * frame[0, 1] + z * frame[0, 2], x * frame[1, 0] + y * frame[1, 1] + z * frame[1, 2]
        level = warp[0] + u * (warp[1] + warp[3] * u + warp[4] * v) + v * (warp[2] + warp[5] * v)
        heights[i] = x * frame[2, 0] + y * frame[2, 1] + z * frame[2, 2] - min(max(level, -max_warp), max_warp)
    return heights


def _classify_plane(
    surfels: Surfels, support: Support, members: Array, is_free: Array, up: Array | None
) -> Support | None:
    """Returns `support`, facing the side that objects are on; None if it is the face of an object."""
    others, areas = np.flatnonzero(is_free), surfels.areas
    others = others[sample_indices(len(others), 4 * SAMPLE_COUNT)]
    points, diameter = surfels.points[others], support.diameter
    heights, overhangs = support.compute_heights(points) / diameter, support.compute_overhangs(points) / diameter
    is_steep = np.abs(surfels.normals[others] @ support.normal) < MIN_NORMAL_COSINE
    is_off = (np.abs(heights) < 0.3) & (np.abs(heights) * diameter > 4 * support.sigma + 0.002 * diameter)
    weights = areas[others] * (is_off & is_steep) * np.count_nonzero(is_free) / len(others) / areas[members].sum()
    interior, rim = weights * (overhangs < -0.04), weights * (np.abs(overhangs) <= 0.04)

    # Objects rise from the interior of a table; the other faces of a box, like a table's edge, hang from its rim.
    if not surfels.is_oriented:
        votes = (interior if interior.sum() > 0.003 else -rim) @ np.sign(heights)
        votes = up @ support.normal if up is not None and abs(up @ support.normal) > MIN_NORMAL_COSINE else votes
        if votes < 0:
            support, heights = Support(-support.normal, -support.offset, support.outline[::-1], support.sigma), -heights
    load, flank = interior[heights > 0].sum(), rim[heights < 0].sum()
    size = _estimate_relative_size(surfels, members[sample_indices(len(members), SAMPLE_COUNT)], up)
    if size > 1:
        is_wide = size * support.area / diameter**2 > MIN_RELATIVE_WIDTH
        is_support = load > 0.003 or (is_wide and flank < MAX_FLANK_FRACTION) or size > 2
    else:  # a close or cropped view of a table
        is_dominant = is_free.all() and len(members) > 0.3 * len(surfels)
        is_support = is_dominant and load > 0.01 and flank < MAX_FLANK_FRACTION / 3
    return support if is_support else None


def _extend_outline(surfels: Surfels, support: Support, outlines: list[Array], is_behind: Array) -> Support:
    """Adds the coplanar patches to the outline, unless the sensor saw through the plane between them."""
    origin = surfels.scan.origin
    behind = surfels.points[np.flatnonzero(is_behind)[::4]]
    if origin is not None:  # where those rays crossed the plane
        clearance = support.compute_heights(origin)
        behind = origin + (behind - origin) * (clearance / (clearance - support.compute_heights(behind)))[:, None]
    margin = -3 * float(np.median(surfels.widths[::64]))
    crossing_count = np.count_nonzero(support.compute_overhangs(behind) < margin)
    for points in outlines:
        overhangs = support.compute_overhangs(points)
        if overhangs.max() > -margin / 3 and overhangs.min() < 0.5 * support.diameter:
            larger = Support.from_points(support, np.vstack([support.outline, points]), support.sigma)
            count = np.count_nonzero(larger.compute_overhangs(behind) < margin)
            if count - crossing_count <= 0.1 * len(points):
                support, crossing_count = larger, count
    return support
