"""Fits a vessel: a superellipsoid less a coaxial cavity that opens upwards."""

import math
from typing import NamedTuple

import numpy as np
from numba import float32

from gaze_common.arrays import Array
from gaze_common.rotations import make_pose_matrix
from superellipsoid_gaze.sensing.point_set import sample_indices
from superellipsoid_gaze.shapes.compiled import ONE, kernel, routine
from superellipsoid_gaze.shapes.gauge import compute_gauge
from superellipsoid_gaze.shapes.geometry import Superellipsoid
from superellipsoid_gaze.shapes.plane import Plane
from superellipsoid_gaze.shapes.support import compute_plane_axes
from superellipsoid_gaze.shapes.vectors import compute_norms, dot_rows

# The parameters, in units of the rim's radius. Each wall has its radius, half height, centre height and e1.
X, Y, TILT_X, TILT_Y, YAW, LOG_ASPECT, SECTION_EXPONENT, OUTER, INNER, PARAMETER_COUNT = 0, 1, 2, 3, 4, 5, 6, 7, 11, 15
_PRIOR_SIGMAS = np.array([1, 1, 0.1, 0.1, 1, 0.004, 0.03, 1, 1, 1, 1, 1, 1, 1, 1])
_SUPPORTED_TILT_SIGMA = 0.005  # radians
_LOWER = np.array([-9, -9, -0.6, -0.6, -9, -1, 0.1, 0.2, 0.02, -9, 0.1, 0.2, 0.02, -9, 0.1])
_UPPER = np.array([9, 9, 0.6, 0.6, 9, 1, 1.3, 9, 30, 30, 1.9, 9, 30, 30, 1.9])
_LID_ANGLES = (
    np.pi / 2 * np.linspace(-1, 1, 48) * np.abs(np.linspace(-1, 1, 48)) ** 0.5
)  # one meridian: the walls share a section
_LID_DIRECTIONS = np.array([np.cos(_LID_ANGLES), 0 * _LID_ANGLES, np.sin(_LID_ANGLES)], np.float32)
_LID_WEIGHT, _WALL_WEIGHT = 8.0, 0.4  # of the opening, and of the prior on the wall's thickness, against a point
FIT_POINTS = 160
WALL_THICKNESS = 0.9  # tolerances, where only one side of the wall was seen
MIN_INWARD_FRACTION = 0.06  # of the points, whose normals must lean towards the axis
MIN_RADIAL_FRACTION = 0.55  # of the points, whose normals must nearly meet the axis
MAX_LID_DEPTH, MAX_LID_FRACTION = 0.25, 0.04  # of the height, below the rim; of the points, across the opening there
MAX_WALL_GAP = 1.15  # the ratio of consecutive distances from the axis, on one wall
MAX_RESULTANT = 0.95  # the length of the mean of their directions about the axis: an arc of about 65 degrees


class Rim(NamedTuple):
    """The circle that bounds a vessel's opening."""

    centre: Array
    axis: Array
    radius: float

    def to_cylindrical(self, points: Array, normals: Array) -> tuple[Array, Array, Array]:
        """Returns the heights above the rim, the distances from the axis, and the normals' radial components."""
        heights = (points - self.centre) @ self.axis
        spokes = points - self.centre - heights[:, None] * self.axis
        radii = compute_norms(spokes)
        return heights, radii, dot_rows(spokes, normals) / (radii + 1e-300)


class Vessel(NamedTuple):
    outer: Superellipsoid
    cavity: Superellipsoid
    residuals: Array  # each point's distance from the solid's surface


def find_rim(points: Array, normals: Array, axis: Array) -> Rim | None:
    """Finds the axis, parallel to `axis`, that the normals meet. Returns None unless enough of them face it,
    and no surface spans the opening, as the recessed lid of a can does."""
    mean, axes = points.mean(axis=0), compute_plane_axes(axis)
    planar, tangents = (points - mean) @ axes.T, normals @ axes[::-1].T * (1, -1)
    offsets, scale, weights = dot_rows(planar, tangents), planar.std(), np.ones(len(points))
    for _ in range(3):
        weighted = tangents.T * weights
        centre = np.linalg.solve(weighted @ tangents + 1e-4 * len(points) * np.eye(2), weighted @ offsets)
        weights = 1 / (1 + ((tangents @ centre - offsets) / (0.2 * scale)) ** 2)
    heights, radii, leans = Rim(mean + centre @ axes, axis, 0.0).to_cylindrical(points, normals)
    is_inward = (leans < -0.15) & (leans**2 > 0.5 * dot_rows(tangents, tangents))
    is_radial = leans**2 > 0.75 * dot_rows(tangents, tangents) - 0.02
    if is_inward.mean() < MIN_INWARD_FRACTION or is_radial.mean() < MIN_RADIAL_FRACTION:
        return None
    is_inward &= radii <= _find_wall_radius(radii[is_inward])
    inwards = tangents[is_inward] / np.sqrt(dot_rows(tangents, tangents))[is_inward, None]
    if np.linalg.norm(inwards.mean(axis=0)) > MAX_RESULTANT:
        return None
    radius, top = (np.sort(values[is_inward])[int(0.98 * is_inward.sum())] for values in (radii, heights))
    is_lid = (radii < 0.7 * radius) & (top - heights < MAX_LID_DEPTH * (top - heights.min()))
    if is_lid.mean() > MAX_LID_FRACTION:
        return None
    return Rim(mean + centre @ axes + top * axis, axis, float(radius)) if radius < 6 * scale else None


def _find_wall_radius(radii: Array) -> float:
    """Returns the largest of `radii` that no gap separates from their median. A handle faces the axis too."""
    upper = np.sort(radii)[len(radii) // 2 :]
    return float(upper[np.argmax(np.append(upper[1:], np.inf) > MAX_WALL_GAP * upper)])


def fit_vessel(points: Array, normals: Array, rim: Rim, tolerance: float, support: Plane | None) -> Vessel:
    """Refines a straight-walled and a rounded start, and returns the better."""
    frame = np.vstack([compute_plane_axes(rim.axis), rim.axis])
    local, directions = (points - rim.centre) @ frame.T / rim.radius, normals @ frame.T
    angles = 4 * np.arctan2(directions[:, 1], directions[:, 0])
    squareness = np.average(np.exp(1j * angles), weights=1.001 - directions[:, 2] ** 2)
    is_near = np.hypot(local[:, 0], local[:, 1]) < 1.15
    heights, unit = np.sort(local[is_near, 2]), tolerance / rim.radius
    top, depth = heights[int(0.98 * len(heights))], -heights[0]  # noise and mixed pixels raise the highest points
    wall, floor = WALL_THICKNESS * unit, -math.inf
    if support is not None:
        floor = -float(support.compute_heights(rim.centre)) / rim.radius
        depth = -floor if -floor < depth + 1 else depth  # an occluded base probably stands on the support
    depth = max(depth, 2 * wall)
    is_inner = dot_rows(directions, local + np.array([0, 0, 0.05 * depth])) < 0
    chosen = sample_indices(len(points), FIT_POINTS)

    section, radius = [0.0, 0.0, 1.0], 1.0
    if abs(squareness) > 0.7:  # the walls of a bin
        yaw = np.angle(squareness) / 4
        half_x, half_y = np.abs(local[:, :2] @ [[math.cos(yaw), -math.sin(yaw)], [math.sin(yaw), math.cos(yaw)]]).max(0)
        section, radius = [yaw, math.log(half_x / half_y) / 2, 0.2], math.sqrt(half_x * half_y) - wall
    cup = [radius + wall, (depth + top) / 2, (top - depth) / 2, 0.2, radius, depth - wall, 0, 0.2]
    bowl = [radius + wall, depth, 0, 1, radius + 1.5 * wall, 1.3 * depth, 0.3 * depth + wall, 1]
    settings = np.array([unit, wall, top, floor])
    sample = np.vstack([local[chosen].T, is_inner[chosen]]).astype(np.float32, order="C")
    fits = [_refine_parameters(np.array([0, 0, 0, 0, *section, *walls]), sample, settings) for walls in (cup, bowl)]
    parameters = min(fits, key=lambda fit: fit[1])[0]

    rotation = frame.T @ _compute_rotation(parameters)
    base, aspect = rim.centre + rim.radius * parameters[:2] @ frame[:2], math.exp(parameters[LOG_ASPECT])
    outer, cavity = (
        Superellipsoid(
            rim.radius * np.array([width * aspect, width / aspect, half_height]),
            np.array([exponent, parameters[SECTION_EXPONENT]]),
            make_pose_matrix(rotation, base + rim.radius * height * rotation[:, 2]),
        )
        for width, half_height, height, exponent in parameters[OUTER:].reshape(2, 4)
    )
    distances = np.maximum(outer.estimate_distances(points)[0], -cavity.estimate_distances(points)[0])
    return Vessel(outer, cavity, np.abs(distances))


@kernel
def _compute_rotation(parameters: Array) -> Array:
    """Returns the rotation by the two tilts, about x and y, and then by the yaw."""
    a, b, c = parameters[TILT_X], parameters[TILT_Y], parameters[YAW]
    sa, ca, sb, cb, sc, cc = math.sin(a), math.cos(a), math.sin(b), math.cos(b), math.sin(c), math.cos(c)
    rotation = np.empty((3, 3))
    rotation[0] = cb * cc, -cb * sc, sb
    rotation[1] = sa * sb * cc + ca * sc, ca * cc - sa * sb * sc, -sa * cb
    rotation[2] = sa * sc - ca * sb * cc, ca * sb * sc + sa * cc, ca * cb
    return rotation


@routine
def _measure_wall(parameters: Array, wall: int, xs: Array, ys: Array, zs: Array) -> Array:
    """Returns the signed distances of body-frame points from the superellipsoid whose parameters start at `wall`."""
    aspect, width, height = math.exp(parameters[LOG_ASPECT]), parameters[wall], float32(parameters[wall + 2])
    scales = float32(1 / (width * aspect)), float32(aspect / width), float32(1 / parameters[wall + 1])
    form = (*scales, float32(parameters[wall + 3]), float32(parameters[SECTION_EXPONENT]))
    distances = np.empty(len(xs), np.float32)
    for i in range(len(xs)):
        g, gx, gy, gz, _, _ = compute_gauge(form, xs[i], ys[i], zs[i] - height)
        distances[i] = (g - ONE) / np.sqrt(gx * gx + gy * gy + gz * gz)
    return distances


@kernel
def _compute_residuals(parameters: Array, columns: Array, settings: Array) -> Array:
    """Returns, in tolerances: the points' distances; along a meridian, the errors of the opening and of the wall's
    thickness; and the depth below the support.

    `columns` has rows of x, y, z and whether the point is on the inner wall. `settings` are the tolerance, the wall's
    thickness, and the heights of the rim and the support.
    """
    unit, thickness, top, floor = settings[0], settings[1], settings[2], settings[3]
    count, lid_count, r = columns.shape[1], _LID_DIRECTIONS.shape[1], _compute_rotation(parameters)
    body = np.empty((3, count + lid_count), np.float32)
    for axis in range(3):
        shift = parameters[X] * r[0, axis] + parameters[Y] * r[1, axis]
        for i in range(count):
            body[axis, i] = columns[0, i] * r[0, axis] + columns[1, i] * r[1, axis] + columns[2, i] * r[2, axis] - shift
    form = ONE, ONE, ONE, float32(parameters[OUTER + 3]), float32(parameters[SECTION_EXPONENT])
    aspect, gauges = math.exp(parameters[LOG_ASPECT]), np.empty(lid_count, np.float32)
    for k in range(lid_count):
        gauges[k] = compute_gauge(form, _LID_DIRECTIONS[0, k], _LID_DIRECTIONS[1, k], _LID_DIRECTIONS[2, k])[0]
    for k in range(lid_count):
        body[0, count + k] = _LID_DIRECTIONS[0, k] / gauges[k] * parameters[OUTER] * aspect
        body[1, count + k] = _LID_DIRECTIONS[1, k] / gauges[k] * parameters[OUTER] / aspect
        body[2, count + k] = _LID_DIRECTIONS[2, k] / gauges[k] * parameters[OUTER + 1] + parameters[OUTER + 2]
    outer = _measure_wall(parameters, OUTER, body[0, :count], body[1, :count], body[2, :count])
    inner, residuals = _measure_wall(parameters, INNER, body[0], body[1], body[2]), np.empty(count + 2 * lid_count + 1)
    for i in range(count):
        residuals[i] = (inner[i] if columns[3, i] else outer[i]) / unit
    for k in range(lid_count):
        wall, height = inner[count + k] / unit, (body[2, count + k] - top) / unit
        inset = (0.7 - _LID_DIRECTIONS[0, k] / gauges[k]) * parameters[OUTER] / unit
        # Above the rim and across the opening, the outer surface is inside the cavity; below the rim, outside it.
        excess = max(height, inset if _LID_DIRECTIONS[2, k] > 0 else 0.0)
        # The walls meet at a grazing angle, so only these two residuals fix the height of the rim.
        lid, breach = min(wall + min(0.05 * excess, 0.5), excess), min(0.25 - wall, -height - 0.25)
        residuals[count + k] = _LID_WEIGHT * max(lid, breach, 0.0)
        residuals[count + lid_count + k] = _WALL_WEIGHT * (wall - thickness / unit) * min(max(-height / 3 - 0.5, 0), 1)
    residuals[-1] = 5 * max(floor - parameters[OUTER + 2] + parameters[OUTER + 1], 0.0) / unit
    return residuals


@kernel
def _linearise_cost(parameters: Array, columns: Array, settings: Array) -> tuple[Array, Array]:
    """Returns the residuals and their (P, R) Jacobian, by forward differences, times the roots of Cauchy weights."""
    residuals = _compute_residuals(parameters, columns, settings)
    jacobian, moved = np.empty((PARAMETER_COUNT, len(residuals))), parameters.copy()
    for k in range(PARAMETER_COUNT):
        moved[k] += 1e-3
        jacobian[k] = 1e3 * (_compute_residuals(moved, columns, settings) - residuals)
        moved[k] = parameters[k]
    for i in range(columns.shape[1]):
        weight = 1 / math.sqrt(1 + residuals[i] ** 2)
        residuals[i] *= weight
        jacobian[:, i] *= weight
    return residuals, jacobian


def _refine_parameters(start: Array, columns: Array, settings: Array) -> tuple[Array, float]:
    """Levenberg-Marquardt, with a weak prior at `start`. Returns the parameters and their cost."""
    precisions, robust_count = _PRIOR_SIGMAS**-2.0 / 4, columns.shape[1]
    if math.isfinite(settings[3]):  # a round bowl's walls leave its tilt free, but it stands level on its support
        precisions[[TILT_X, TILT_Y]] = _SUPPORTED_TILT_SIGMA**-2 / 4

    def compute_cost(parameters: Array) -> float:
        squares = _compute_residuals(parameters, columns, settings) ** 2
        prior = precisions @ (parameters - start) ** 2
        return float(np.log1p(squares[:robust_count]).sum() + squares[robust_count:].sum() + prior)

    parameters, damping = start, 1e-2
    cost = compute_cost(parameters)
    for _ in range(15):
        residuals, jacobian = _linearise_cost(parameters, columns, settings)
        information = jacobian @ jacobian.T + np.diag(precisions)
        gradient, before = jacobian @ residuals + precisions * (parameters - start), cost
        for _ in range(4):
            step = np.linalg.solve(information + damping * np.diag(information.diagonal()), gradient)
            trial = np.minimum(np.maximum(parameters - step, _LOWER), _UPPER)
            if (trial_cost := compute_cost(trial)) < cost:
                parameters, cost, damping = trial, trial_cost, damping / 5
                break
            damping *= 8
        if before - cost < 0.01 * cost:
            break
    return parameters, cost
