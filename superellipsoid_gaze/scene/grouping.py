"""Groups the convex regions of one view into objects.

A core is a region that could be an object by itself: a block, a vessel, or a compact shape at rest, on a support or
on another region's level face. Two cores are two objects, however they touch. Any other region is a limb, and belongs
to what it touches.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from gaze_common.arrays import Array
from superellipsoid_gaze.scene.observation import (
    MAX_GROUNDED_CLEARANCE,
    MIN_FIT_SURFELS,
    Observation,
    compute_mutual_concavity,
    find_nearby_pairs,
    find_nearest_points,
)
from superellipsoid_gaze.scene.vessel_walls import is_vessel, is_wall_of
from superellipsoid_gaze.shapes.support import compute_plane_axes
from superellipsoid_gaze.shapes.vectors import compute_norms

MAX_FLAT_END_EXPONENT = 0.5  # e1 of a box or a can
MIN_ROUNDED_EXPONENTS = (0.25, 0.7)  # of a shape with no flat face to rest on
MAX_JOINED_LOSS = 0.08  # per point, under one part for two pieces
MAX_UNRESOLVED_SURFELS, MAX_UNRESOLVED_GAP = 240, 7.0  # in each of two regions; surfel widths between them
MAX_BLOCK_LOSS = 0.6  # per point, under its single part
MAX_BLOCK_ASPECT = 4.5  # length over width
MAX_LIMB_FRACTION = 0.45  # of a complex region's area: a smaller one that touches it belongs to it
MAX_GROUNDED_FRACTION = 0.2  # of a core's area: a larger limb that reaches the support is an object
MINOR_AREA_FRACTION = 0.08  # of a neighbour's area: a knob or a cap
MAX_OCCLUDED_CONCAVITY = 0.1  # of the pairs of points from two pieces of one convex object
MIN_FACE_COSINE = 0.96  # between the up direction and the normals of a level face
MIN_FACE_FRACTION = 0.1  # of a region's area: the visible part of the face that it rests on
MAX_HIDDEN_AZIMUTH = 1.4 * math.pi  # radians about a region's centre in which that face is occluded or absent

type Contacts = dict[tuple[int, int], int]


def group_regions(regions: Sequence[Observation], contacts: Contacts) -> list[Observation]:
    """`contacts` counts the links between the regions that touch. Returns the objects, by decreasing area."""
    groups = DisjointSet(range(len(regions)))
    touching: list[dict[int, int]] = [{} for _ in regions]
    for (a, b), count in contacts.items():
        touching[a][b] = touching[b][a] = count
    pairs = [(a, b) for a, b in find_nearby_pairs(regions, regions, 1.0) if a != b]
    nearby: list[list[int]] = [[] for _ in regions]
    for a, b in pairs:
        nearby[a].append(b)

    # The front wall of a vessel occludes its inside.
    vessels = {a for a, region in enumerate(regions) if is_vessel(region)}
    for a, b in pairs:
        if a in vessels and is_wall_of(regions[b], regions[a]):
            groups.merge(a, b)
    is_core = [
        (region.support is not None and not vessels.isdisjoint(groups.subset(a)))
        or _is_core(region, *([regions[b] for b in others[a]] for others in (touching, nearby)))
        for a, region in enumerate(regions)
    ]

    for a, region in enumerate(regions):  # a block that only a larger limb holds up, such as the chuck of a drill
        is_held = touching[a] and all(not is_core[b] and region.area < regions[b].area for b in touching[a])
        if is_core[a] and is_held and region.clearance > MAX_GROUNDED_CLEARANCE and a not in vessels:
            is_core[a] = region.area > MAX_LIMB_FRACTION * max(regions[b].area for b in touching[a])

    # An occluder may cut one object in two.
    for a, b in pairs:
        is_open = a < b and b not in touching[a] and not groups.connected(a, b)
        if is_open and _is_split_by_occlusion(regions[a], regions[b]):
            groups.merge(a, b)
            is_core[a] = is_core[b] = is_core[a] or is_core[b]

    # From a few surfels, two adjacent regions are told apart only if both are clean solids, or they are in a heap.
    sizeable = [{b for b in others if len(regions[b].points) >= MIN_FIT_SURFELS} for others in touching]
    for a, b in pairs:
        is_isolated = sizeable[a] <= {b} and sizeable[b] <= {a}
        if a < b and is_isolated and _is_unresolved_pair(regions[a], regions[b]):
            groups.merge(a, b)

    # Limbs join each other, and then the core that they touch most.
    is_limb = [
        not core and len(region.points) >= MIN_FIT_SURFELS for core, region in zip(is_core, regions, strict=True)
    ]
    for a, b in contacts:
        small, large = sorted((a, b), key=lambda index: regions[index].area)
        is_appendage = is_limb[large] and regions[small].area < MAX_LIMB_FRACTION * regions[large].area
        are_joined = is_limb[a] and is_limb[b] and not (_is_freestanding(regions[a]) and _is_freestanding(regions[b]))
        if are_joined or (is_appendage and _is_complex(regions[large])):
            groups.merge(a, b)
    for subset in groups.subsets():
        if not any(is_core[a] for a in subset):
            host = _find_host(sorted(subset), regions, touching, nearby)
            is_grounded = min(regions[a].clearance for a in subset) < MAX_GROUNDED_CLEARANCE
            area, host_area = (
                sum(regions[a].area for a in side) for side in (subset, () if host is None else groups.subset(host))
            )
            if host is not None and not (is_grounded and area > MAX_GROUNDED_FRACTION * host_area):
                groups.merge(host, min(subset))

    # Concave creases cut an inner wall into strips, which show their vessel only once they are joined.
    objects = _merge_groups(regions, groups)
    groups = DisjointSet(range(len(objects)))
    for a, b in find_nearby_pairs(objects, objects, 0.0):
        if a != b and objects[a].pieces and is_vessel(objects[a]) and is_wall_of(objects[b], objects[a]):
            groups.merge(a, b)
    return sorted(_merge_groups(objects, groups), key=lambda observation: -observation.area)


def _merge_groups(pieces: Sequence[Observation], groups: DisjointSet) -> list[Observation]:
    return [Observation.from_pieces([pieces[a] for a in sorted(subset)]) for subset in groups.subsets()]


def _is_complex(region: Observation) -> bool:
    return len(region.points) >= MIN_FIT_SURFELS and bool(region.fit.losses.mean() > MAX_BLOCK_LOSS)


def _is_freestanding(region: Observation) -> bool:
    """Returns whether `region` reaches the support, and is bulky and simple enough for a bottle or a fruit."""
    return (
        len(region.points) >= 5 * MIN_FIT_SURFELS
        and region.clearance < MAX_GROUNDED_CLEARANCE
        and not _is_complex(region)
    )


def _is_core(region: Observation, touching: Sequence[Observation], nearby: Sequence[Observation]) -> bool:
    if len(region.points) < (2 if touching else 1) * MIN_FIT_SURFELS or region.support is None:
        return False
    is_elevated = region.clearance > MAX_GROUNDED_CLEARANCE
    if any(region.area < MINOR_AREA_FRACTION * other.area for other in touching or nearby):
        return False
    if not (touching or is_elevated) and all(region.area > MAX_GROUNDED_FRACTION * other.area for other in nearby):
        return True  # it would join nothing, whatever its shape
    shape = region.fit.shape
    _, width, length = np.sort(shape.size)
    is_rounded = shape.exponents[1] > MIN_ROUNDED_EXPONENTS[1] and is_elevated  # then it needs a flat end to rest on
    is_tilted = shape.size[2] > 2 * width and 0.5 < abs(shape.rotation[:, 2] @ region.support.normal) < 0.99
    is_unstable = is_rounded and (is_tilted or shape.exponents[0] > MIN_ROUNDED_EXPONENTS[0])
    is_block = shape.exponents[0] < MAX_FLAT_END_EXPONENT and length < MAX_BLOCK_ASPECT * width
    if is_block and not (is_unstable or _is_complex(region)):
        return True
    if not (region.is_simple and shape.compute_extent(region.support.normal[None])[0] < 1.3 * width):
        return False  # it is not lying
    max_drop = 3 * region.width + width  # from its lowest visible point to what it rests on
    if not is_unstable and region.clearance * region.width < max_drop:
        return True
    return is_elevated and _has_level_face_beneath(region, nearby, max_drop)


def _has_level_face_beneath(region: Observation, others: Sequence[Observation], max_drop: float) -> bool:
    """Returns whether level surface of `others` surrounds the centre of `region`, at most `max_drop` below it."""
    assert region.support is not None
    up, centre = region.support.normal, region.fit.shape.centre
    bottom, axes, area, azimuths = (region.points @ up).min(), compute_plane_axes(up), 0.0, []
    for other in others:
        drops = bottom - other.points @ up
        is_face = (drops > -region.tolerance) & (drops < max_drop) & (other.normals @ up > MIN_FACE_COSINE)
        offsets = other.points[is_face] - centre
        offsets = offsets[compute_norms(offsets) < 3 * region.radius]
        area += len(offsets) * other.spacing**2
        azimuths += np.arctan2(*(axes @ offsets.T)).tolist()
    if area < MIN_FACE_FRACTION * region.area:
        return False
    return bool(np.diff(sorted(azimuths), append=min(azimuths) + math.tau).max() < MAX_HIDDEN_AZIMUTH)


def _is_split_by_occlusion(first: Observation, second: Observation) -> bool:
    """Returns whether something hides the space between the two, and one part explains both."""
    if min(len(first.points), len(second.points)) < MIN_FIT_SURFELS:
        return False
    if compute_mutual_concavity(first, second) > MAX_OCCLUDED_CONCAVITY:
        return False
    starts = first.points[:: 1 + len(first.points) // 48]
    ends = second.points[np.arange(len(starts)) * 37 % len(second.points)]
    between = np.vstack([starts + fraction * (ends - starts) for fraction in (0.3, 0.4, 0.5, 0.6, 0.7)])
    if np.mean(first.free_space.compute_clearance(between) > first.tolerance) > 0.01:
        return False
    if find_nearest_points(starts.copy(), second.points)[0].min() < 4 * first.width:
        return False  # so narrow a gap may be a shadow between two objects
    both = Observation.from_pieces([first, second])
    return bool(both.fit.violation_fraction < 0.03 and both.fit.losses.mean() < MAX_JOINED_LOSS)


def _is_unresolved_pair(first: Observation, second: Observation) -> bool:
    fewer, more = sorted((len(first.points), len(second.points)))
    if fewer < MIN_FIT_SURFELS or more > MAX_UNRESOLVED_SURFELS:
        return False
    if find_nearest_points(first.points, second.points)[0].min() > MAX_UNRESOLVED_GAP * first.width:
        return False
    return bool(max(first.fit.losses.mean(), second.fit.losses.mean()) > MAX_JOINED_LOSS)


def _extend_upwards(region: Observation) -> Array:
    """Returns some of its points and, for an upright post, its occluded continuation: a top hides its own legs."""
    points = region.points[::4].copy()
    if region.support is None or np.ptp(heights := region.support.compute_heights(points)) < 1.5 * region.radius:
        return points
    column = points[heights.argmax()] + np.outer(np.linspace(0, 3 * region.radius, 24), region.support.normal)
    is_occluded = np.cumsum(region.free_space.compute_clearance(column) > 2 * region.tolerance) == 0
    return np.vstack([points, column[is_occluded]])


def _find_host(
    limbs: list[int], regions: Sequence[Observation], touching: list[dict[int, int]], nearby: list[list[int]]
) -> int | None:
    """Returns the region that `limbs` touch most or, failing that, are near."""
    area = sum(regions[a].area for a in limbs)
    is_grounded = min(regions[a].clearance for a in limbs) < MAX_GROUNDED_CLEARANCE
    scores: dict[int, float] = {}
    for a in limbs:
        for b, count in touching[a].items():
            if b not in limbs:
                scores[b] = scores.get(b, 0) + count
    for a in () if scores else limbs:  # occlusion or missing returns may have cut the link
        probes = _extend_upwards(regions[a])
        for b in nearby[a]:
            if b not in limbs and (regions[b].area > regions[a].area or not is_grounded):
                gap = find_nearest_points(probes, regions[b].points)[0].min()
                is_minor = area < MINOR_AREA_FRACTION * regions[b].area or regions[b].support is None
                is_fragment = is_minor and not is_grounded
                max_gap = max((3 if is_grounded else 6) * regions[a].width, 0.6 * regions[b].radius * is_fragment)
                if gap < max_gap + regions[b].spacing:
                    scores[b] = max(scores.get(b, 0), 1 / (gap + regions[a].width))
    return max(scores, key=scores.__getitem__, default=None)
