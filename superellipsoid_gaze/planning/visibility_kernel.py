"""Visibility kernels between sensor poses and surface patches."""

import math

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.shapes.compiled import inlined, kernel, routine

# A part blocks a line of sight as the polytope of its tangent planes across these directions, in the frame where its
# semi-axes are 1. That is exact for a box, within a few percent for a ball, and needs no powers.
SLABS = np.array([(x, y, z) for x in (0, 1) for y in (-1, 0, 1) for z in (-1, 0, 1) if (x, y, z) > (0, 0, 0)], float)
FRAME_EDGE = 0.92  # of the half image; what lies beyond may be cut off, so it does not count as seen
MIN_INCIDENCE_COSINE = math.cos(math.radians(80))  # a surface more oblique than this gives no return


@kernel
def compute_detection_probability(
    points: Array,
    normals: Array,
    part_indices: Array,
    incidence_sigma: float,
    self_occlusion: float,
    poses: Array,
    limits: Array,
    to_unit: Array,
    extents: Array,
    spheres: Array,
) -> Array:
    """Returns (M, P) float32: the probability that each pose measures each patch.

    `incidence_sigma` is the sigma of the incidence cosine. `self_occlusion` is the fraction of a patch lost at a
    grazing angle, and half of that at the image's edge. `limits` are a `Sensor`'s. Part k has the 3x4 map `to_unit[k]`
    and the half widths `extents[k]` across SLABS, and the bounding sphere `spheres[:, k]`: centre and radius. A
    patch is not occluded by its own convex part.
    """
    probability = np.zeros((len(poses), len(points)), np.float32)
    occluders, is_near = np.empty(len(extents) + 1, np.int64), np.empty(len(extents), np.bool_)
    for m in range(len(poses)):
        pose, listed_part, occluder_count = poses[m], -1, 0
        for p in range(len(points)):
            x, y, z = points[p, 0] - pose[0, 3], points[p, 1] - pose[1, 3], points[p, 2] - pose[2, 3]
            distance = math.sqrt(x * x + y * y + z * z)
            cosine = -(x * normals[p, 0] + y * normals[p, 1] + z * normals[p, 2]) / distance
            margin = (cosine - MIN_INCIDENCE_COSINE) / incidence_sigma
            depth = x * pose[0, 2] + y * pose[1, 2] + z * pose[2, 2]
            if not (margin > -1 and depth > 0 and limits[2] <= distance <= limits[3]):
                continue
            across = abs(x * pose[0, 0] + y * pose[1, 0] + z * pose[2, 0]) / limits[0]
            down = abs(x * pose[0, 1] + y * pose[1, 1] + z * pose[2, 1]) / limits[1]
            off_centre = max(across, down) / depth
            if off_centre > FRAME_EDGE:
                continue
            if part_indices[p] != listed_part:
                listed_part = part_indices[p]
                occluder_count = _list_occluders(spheres, listed_part, pose, is_near, occluders)
            for index in range(occluder_count):
                if _is_occluded(points, p, (-x, -y, -z), to_unit, extents, occluders[index]):
                    break
            else:
                margin = min(margin, 1.0)
                smooth_step = 0.5 + margin * (0.75 - 0.25 * margin * margin)
                probability[m, p] = smooth_step * (1 - self_occlusion * (1 - cosine + 0.5 * off_centre**4))
    return probability


@routine
def _list_occluders(spheres: Array, own: int, pose: Array, is_near: Array, occluders: Array) -> int:
    """Fills `occluders` with the parts that may lie between part `own` and the sensor, and returns their count."""
    xs, ys, zs, radii = spheres[0], spheres[1], spheres[2], spheres[3]
    cx, cy, cz, radius, count = xs[own], ys[own], zs[own], radii[own], 0
    dx, dy, dz = pose[0, 3] - cx, pose[1, 3] - cy, pose[2, 3] - cz
    inverse_square = 1 / (dx * dx + dy * dy + dz * dz + 1e-300)
    for k in range(len(is_near)):
        x, y, z = xs[k] - cx, ys[k] - cy, zs[k] - cz
        along = min(max((x * dx + y * dy + z * dz) * inverse_square, 0.0), 1.0)
        is_near[k] = (x - along * dx) ** 2 + (y - along * dy) ** 2 + (z - along * dz) ** 2 < (radius + radii[k]) ** 2
    is_near[own] = False
    for k in range(len(is_near)):
        occluders[count] = k
        count += is_near[k]
    return count


@inlined
def _rotate_to_unit_frame(to_unit: Array, k: int, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        to_unit[k, 0, 0] * x + to_unit[k, 0, 1] * y + to_unit[k, 0, 2] * z,
        to_unit[k, 1, 0] * x + to_unit[k, 1, 1] * y + to_unit[k, 1, 2] * z,
        to_unit[k, 2, 0] * x + to_unit[k, 2, 1] * y + to_unit[k, 2, 2] * z,
    )


@inlined
def _is_occluded(
    points: Array, p: int, offset: tuple[float, float, float], to_unit: Array, extents: Array, k: int
) -> bool:
    """Returns whether the segment from patch p to the sensor, which is at `offset` from it, crosses part k."""
    x, y, z = _rotate_to_unit_frame(to_unit, k, points[p, 0], points[p, 1], points[p, 2])
    x, y, z = x + to_unit[k, 0, 3], y + to_unit[k, 1, 3], z + to_unit[k, 2, 3]
    dx, dy, dz = _rotate_to_unit_frame(to_unit, k, offset[0], offset[1], offset[2])
    outside, closing = x * x + y * y + z * z - 3, -(x * dx + y * dy + z * dz)
    if outside > 0 and (closing <= 0 or closing * closing < outside * (dx * dx + dy * dy + dz * dz)):
        return False  # it misses the ball around the unit cube
    enter, leave = 0.0, 1.0
    for slab in range(len(SLABS)):
        a, b, c = SLABS[slab, 0], SLABS[slab, 1], SLABS[slab, 2]
        start, inverse_rate = a * x + b * y + c * z, 1 / (a * dx + b * dy + c * dz + 1e-30)
        middle, half = -start * inverse_rate, extents[k, slab] * abs(inverse_rate)
        enter, leave = max(enter, middle - half), min(leave, middle + half)
        if enter >= leave:
            return False
    return True
