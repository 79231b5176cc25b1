"""Compiled kernels that compare a template's patches with a frame.

A *state* is an orientation followed by five deformations that a rotation cannot cause. Zoom is the logarithm of the
focal length over the rig's. Shift in x and in y, shear (x by y) and stretch (y by y) are linear maps of rays in the
optical frame, so they apply to any lens model.
"""

import math

import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera import equidistant, pinhole
from gaze_common.kernels import compile_kernel
from pan_tilt_pose.calibration.alignment.template import PATCH_SIZE, PATCH_X, PATCH_Y, SAMPLE_SCALE, Template
from pan_tilt_pose.calibration.rig import KernelRig

STATE_SIZE = 8
PAN, TILT, ROLL, ZOOM, SHIFT_X, SHIFT_Y, SHEAR, STRETCH = range(STATE_SIZE)
PIXEL_COUNT = PATCH_SIZE**2
RAMP_ENERGY = float(PATCH_X @ PATCH_X)
OUT_OF_VIEW = -2.0  # the correlation of a patch that projects outside the frame
MIN_LENS_MARGIN = 0.1  # see `LensModel.project_ray`
INDEPENDENT_PIXEL_COUNT = 8.0  # in a patch of a smoothed image, whose noise is correlated
RESIDUAL_FLOORS = (0.01, 0.01, 0.05, 0.2)  # by level: the fraction of a patch's energy that a true match leaves
SATURATION_LEVEL, SATURATED_RESIDUAL_FLOOR = 252, 0.2  # clipping shifts edges
MIN_OUTLIER_CONTRAST = 1.0  # grey levels
MIN_INFORMATION = 1e-4  # of a patch's displacement, per squared pixel
STEP_TOLERANCES = (0.15, 0.2, 0.3, 0.3)  # pixels, by level
TRACKING_TOLERANCE = 0.04  # pixels, of one patch
MAX_ITERATIONS = (4, 4, 6, 10)  # by level
MIN_NET_INLIER_COUNTS = (-1e9, 2.0, 2.0, -1e9)  # by level: with fewer, the finer levels are skipped

Vector = tuple[float, float, float]
Axes = tuple[Vector, Vector, Vector, Vector]
Pinhole = tuple[float, float, float, float]  # fx, fy, cx and cy at a state's zoom, in a level's pixels
Warp = tuple[float, float, float, float, float, float]  # a centre; its change per patch pixel in x; and in y

kernel = compile_kernel(fastmath=True, error_model="numpy")
_project_pinhole, _project_equidistant = kernel(pinhole.project_ray), kernel(equidistant.project_ray)


@kernel
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _rotate_pair(a: Vector, b: Vector, angle: float) -> tuple[Vector, Vector]:
    """Rotates two perpendicular vectors in their plane, `a` towards `b`."""
    c, s = math.cos(angle), math.sin(angle)
    return (
        (c * a[0] + s * b[0], c * a[1] + s * b[1], c * a[2] + s * b[2]),
        (c * b[0] - s * a[0], c * b[1] - s * a[1], c * b[2] - s * a[2]),
    )


@kernel
def compute_axes(state: Array, yaw: float) -> Axes:
    """Returns the camera's right, down and forward directions, and the tilt axis, in the base frame."""
    forward, tilt_axis = _rotate_pair((1.0, 0.0, 0.0), (0.0, -1.0, 0.0), -state[PAN])
    forward, down = _rotate_pair(forward, (0.0, 0.0, -1.0), -state[TILT])
    forward, right = _rotate_pair(forward, tilt_axis, -yaw)
    right, down = _rotate_pair(right, down, state[ROLL])
    return right, down, forward, tilt_axis


@kernel
def _transform_vector(vector: Vector, axes: Axes, state: Array, offset: Vector, offset_scale: float) -> Vector:
    """Rotates a base-frame vector into the optical frame, subtracts a multiple of `offset`, and deforms it."""
    x, y = dot(axes[0], vector) - offset_scale * offset[0], dot(axes[1], vector) - offset_scale * offset[1]
    z = dot(axes[2], vector) - offset_scale * offset[2]
    return x + state[SHEAR] * y + state[SHIFT_X] * z, (1 + state[STRETCH]) * y + state[SHIFT_Y] * z, z


@kernel
def compute_pinhole(rig: KernelRig, state: Array, level: int) -> Pinhole:
    scale = 0.5**level
    focal_scale = scale * math.exp(state[ZOOM])
    return focal_scale * rig.fx, focal_scale * rig.fy, scale * rig.cx, scale * rig.cy


@compile_kernel(fastmath=True, error_model="numpy", inline="always")
def project_ray(ray: Vector, rig: KernelRig) -> tuple[float, float, Vector, Vector, float]:
    """`LensModel.project_ray` of the rig's lens."""
    if rig.is_equidistant:
        u, v, du, dv, margin = _project_equidistant(ray[0], ray[1], ray[2], rig.coefficients)
    else:
        u, v, du, dv, margin = _project_pinhole(ray[0], ray[1], ray[2], rig.coefficients)
    return u, v, du, dv, margin


@compile_kernel(fastmath=True, error_model="numpy", inline="always")
def project_patch(
    points: Array, n: int, inverse_depth: float, axes: Axes, state: Array, rig: KernelRig, intrinsics: Pinhole
) -> tuple[Warp, Vector, Vector, Vector]:
    """Returns patch `n`'s warp in a level's pixels, its ray, and the gradients of its column and row by that ray."""
    offset = rig.lens_offset
    ray = _transform_vector((points[n, 0, 0], points[n, 0, 1], points[n, 0, 2]), axes, state, offset, inverse_depth)
    x_tangent = _transform_vector((points[n, 1, 0], points[n, 1, 1], points[n, 1, 2]), axes, state, offset, 0.0)
    y_tangent = _transform_vector((points[n, 2, 0], points[n, 2, 1], points[n, 2, 2]), axes, state, offset, 0.0)
    u, v, du, dv, margin = project_ray(ray, rig)
    fx, fy, cx, cy = intrinsics
    du, dv = (fx * du[0], fx * du[1], fx * du[2]), (fy * dv[0], fy * dv[1], fy * dv[2])
    column, row = fx * u + cx if margin > MIN_LENS_MARGIN else -1e6, fy * v + cy
    warp = column, row, dot(du, x_tangent), dot(dv, x_tangent), dot(du, y_tangent), dot(dv, y_tangent)
    return warp, ray, du, dv


@kernel
def _combine_vectors(a: float, first: Vector, b: float, second: Vector) -> Vector:
    return a * first[0] + b * second[0], a * first[1] + b * second[1], a * first[2] + b * second[2]


@kernel
def fill_jacobian_row(
    jacobian: Array, row: int, gradient: Vector, by_zoom: float, ray: Vector, pan: Vector, tilt: Vector
) -> None:
    """Writes one image coordinate's derivatives by the state. `pan` and `tilt` are the axes in the optical frame."""
    (gx, gy, gz), (x, y, z) = gradient, ray
    by_rotation = gy * z - gz * y, gz * x - gx * z, gx * y - gy * x
    jacobian[row, PAN], jacobian[row, TILT] = dot(pan, by_rotation), dot(tilt, by_rotation)
    jacobian[row, ROLL], jacobian[row, ZOOM] = by_rotation[2], by_zoom
    jacobian[row, SHIFT_X], jacobian[row, SHIFT_Y] = gx * z, gy * z
    jacobian[row, SHEAR], jacobian[row, STRETCH] = gx * y, gy * y


@kernel
def _allocate_buffers() -> tuple[Array, Array]:
    """Returns the working memory of `_sample_patch`."""
    return np.empty(PIXEL_COUNT, np.uint32), np.empty(3 * PIXEL_COUNT, np.float32)


@compile_kernel(fastmath=True, error_model="numpy", inline="always")
def _sample_patch(image: Array, warp: Warp, indices: Array, values: Array) -> None:
    """Writes the bilinear samples to the start of `values`.

    The coordinates have a loop of their own, which vectorises; that halves the time.
    """
    x0, y0, xu, yu = np.float32(warp[0]), np.float32(warp[1]), np.float32(warp[2]), np.float32(warp[3])
    xv, yv, width = np.float32(warp[4]), np.float32(warp[5]), np.uint32(image.shape[1])
    for i in range(PIXEL_COUNT):
        x, y = x0 + xu * PATCH_X[i] + xv * PATCH_Y[i], y0 + yu * PATCH_X[i] + yv * PATCH_Y[i]
        column, row = np.int32(x), np.int32(y)
        indices[i] = np.int32(row * np.int32(width)) + column
        values[PIXEL_COUNT + i], values[2 * PIXEL_COUNT + i] = x - np.float32(column), y - np.float32(row)
    pixels, one = image.reshape(-1), np.uint32(1)  # unsigned indices skip the check for negative ones
    for i in range(PIXEL_COUNT):
        top, x_fraction = np.uint64(indices[i]), values[PIXEL_COUNT + i]
        upper = pixels[top] + x_fraction * (pixels[top + one] - pixels[top])
        lower = pixels[top + width] + x_fraction * (pixels[top + width + one] - pixels[top + width])
        values[i] = upper + values[2 * PIXEL_COUNT + i] * (lower - upper)


@kernel
def _correlate_patch(
    image: Array, samples: Array, n: int, warp: Warp, indices: Array, values: Array
) -> tuple[float, float, float, float, bool]:
    """Returns the warped image's correlation with patch `n` and its gradients, its contrast, and if it saturates."""
    height, width = image.shape
    x_margin = PATCH_SIZE / 2 * (abs(warp[2]) + abs(warp[4])) + 0.1
    y_margin = PATCH_SIZE / 2 * (abs(warp[3]) + abs(warp[5])) + 0.1
    if not (x_margin < warp[0] < width - 1 - x_margin and y_margin < warp[1] < height - 1 - y_margin):
        return OUT_OF_VIEW, 0.0, 0.0, 0.0, False
    _sample_patch(image, warp, indices, values)
    baseline = values[PIXEL_COUNT // 2]  # subtracted, to preserve the precision of float32 sums
    total = ramp_x = ramp_y = energy = product = product_x = product_y = saturated_count = np.float32(0)
    for i in range(PIXEL_COUNT):
        value = values[i] - baseline
        saturated_count += np.float32(values[i] > np.float32(SATURATION_LEVEL))
        total += value
        ramp_x += value * PATCH_X[i]
        ramp_y += value * PATCH_Y[i]
        energy += value * value
        product += value * np.float32(samples[n, 0, i])
        product_x += value * np.float32(samples[n, 1, i])
        product_y += value * np.float32(samples[n, 2, i])
    norm = math.sqrt(abs(energy - total**2 / PIXEL_COUNT - (ramp_x**2 + ramp_y**2) / RAMP_ENERGY) + 1e-2)
    scale, is_saturated = 1 / (SAMPLE_SCALE * norm), bool(saturated_count > 0)
    return float(product * scale), float(product_x * scale), float(product_y * scale), norm / PATCH_SIZE, is_saturated


@kernel
def _linearise_patch(
    tensors: Array, n: int, correlations: tuple[float, float, float, float, bool], level: int, warp: Warp
) -> tuple[float, float, float, float, float]:
    """Returns the normal equations of a patch's displacement in pixels: information xx, xy, yy; gradient x, y.

    The weight is the inverse of the unexplained energy, so noisy patches and outliers contribute little.
    """
    correlation, correlation_x, correlation_y, _, is_saturated = correlations
    floor = SATURATED_RESIDUAL_FLOOR if is_saturated else RESIDUAL_FLOORS[level]
    weight = INDEPENDENT_PIXEL_COUNT * correlation / (max(1 - correlation * correlation, 0.0) + floor)
    _, _, xu, yu, xv, yv = warp
    inverse, gain = 1 / (xu * yv - xv * yu), weight * correlation
    ux, uy, vx, vy = yv * inverse, -xv * inverse, -yu * inverse, xu * inverse
    uu, uv, vv = gain * tensors[n, 0], gain * tensors[n, 1], gain * tensors[n, 2]
    return (
        uu * ux * ux + 2 * uv * ux * vx + vv * vx * vx,
        uu * ux * uy + uv * (ux * vy + uy * vx) + vv * vx * vy,
        uu * uy * uy + 2 * uv * uy * vy + vv * vy * vy,
        -weight * (correlation_x * ux + correlation_y * vx),
        -weight * (correlation_x * uy + correlation_y * vy),
    )


@kernel
def solve_in_place(system: Array) -> None:
    """Replaces B in [A | B] with A^-1 B. A is positive definite; only its upper triangle is read, and it is lost."""
    for pivot in range(STATE_SIZE):
        inverse = system[pivot, pivot] = 1 / system[pivot, pivot]
        for row in range(pivot + 1, STATE_SIZE):
            factor = system[pivot, row] * inverse
            for column in range(np.uint64(row), np.uint64(system.shape[1])):
                system[row, column] -= factor * system[pivot, column]
    for column in range(STATE_SIZE, system.shape[1]):
        for row in range(STATE_SIZE - 1, -1, -1):
            value = system[row, column]
            for later in range(row + 1, STATE_SIZE):
                value -= system[row, later] * system[later, column]
            system[row, column] = value * system[row, row]


@kernel
def _get_row(equations: Array, row: int) -> tuple[float, ...]:
    """A tuple stays in registers, whereas an array is read again after every store."""
    a = equations
    return a[row, 0], a[row, 1], a[row, 2], a[row, 3], a[row, 4], a[row, 5], a[row, 6], a[row, 7], a[row, 8]


@compile_kernel(fastmath=True, error_model="numpy", inline="always")
def add_patch_equations(systems: Array, index: int, equations: Array, n: int, weight: float) -> None:
    """Adds patch `n`'s two rows [a | b] to the upper triangle of the normal equations [A | b] in `systems[index]`."""
    first, second = _get_row(equations, np.uint64(2 * n)), _get_row(equations, np.uint64(2 * n + 1))
    for i in range(STATE_SIZE):
        for j in range(STATE_SIZE + 1):
            if j >= i:
                systems[np.uint64(index), i, j] += weight * first[i] * first[j] + weight * second[i] * second[j]


@kernel
def _align_level(
    image: Array,
    level: int,
    template: Template,
    rig: KernelRig,
    prior: tuple[Array, Array],
    state: Array,
    equations: Array,
    matches: Array,
) -> float:
    """Updates `state` by Gauss-Newton on one level. Returns the inlier count minus a third of the outlier count.

    `prior` is a state and its precisions; those of pan and tilt only damp the step. Fills the level's rows of
    `equations` and `matches`, as `Alignment.patch_equations` and `Alignment.patch_matches`.
    """
    level_starts, samples, tensors, contrasts, _, points, inverse_depths, _ = template
    (seed, precisions), first, end = prior, level_starts[level], level_starts[level + 1]
    indices, values = _allocate_buffers()
    systems = np.empty((1, STATE_SIZE, STATE_SIZE + 1))
    system, net_inlier_count = systems[0], 0.0
    for _ in range(MAX_ITERATIONS[level]):
        right, down, forward, tilt_axis = axes = compute_axes(state, rig.yaw)
        fx, _, cx, cy = intrinsics = compute_pinhole(rig, state, level)
        pan = right[2], down[2], forward[2]
        tilt = dot(right, tilt_axis), dot(down, tilt_axis), dot(forward, tilt_axis)
        system.fill(0.0)
        equations[2 * first : 2 * end].fill(0.0)
        net_inlier_count = 0.0
        for n in range(first, end):
            warp, ray, by_column, by_row = project_patch(points, n, inverse_depths[n], axes, state, rig, intrinsics)
            correlation, _, _, contrast, _ = correlations = _correlate_patch(image, samples, n, warp, indices, values)
            matches[n, 0], matches[n, 1] = correlation, contrast
            matches[n, 2], matches[n, 3] = warp[0] / image.shape[1], warp[1] / image.shape[0]
            is_outlier = OUT_OF_VIEW < correlation < 0.4 and min(contrast, contrasts[n]) > MIN_OUTLIER_CONTRAST
            net_inlier_count += (correlation > 0.6) - is_outlier / 3
            if correlation <= 0:
                continue
            # Whiten the displacement by its information's Cholesky factor [[a, b], [0, c]].
            xx, xy, yy, gradient_x, gradient_y = _linearise_patch(tensors, n, correlations, level, warp)
            a = math.sqrt(xx + MIN_INFORMATION)
            b = xy / a
            c, x, y = math.sqrt(abs(yy - b * b) + MIN_INFORMATION), warp[0] - cx, warp[1] - cy
            fill_jacobian_row(
                equations, 2 * n, _combine_vectors(a, by_column, b, by_row), a * x + b * y, ray, pan, tilt
            )
            fill_jacobian_row(equations, 2 * n + 1, _combine_vectors(0, by_column, c, by_row), c * y, ray, pan, tilt)
            equations[2 * n, STATE_SIZE] = gradient_x / a
            equations[2 * n + 1, STATE_SIZE] = (gradient_y - b * gradient_x / a) / c
            add_patch_equations(systems, 0, equations, n, 1.0)

        for i in range(STATE_SIZE):
            system[i, i] += precisions[i]
            if i >= ROLL:
                system[i, STATE_SIZE] -= precisions[i] * (state[i] - seed[i])
        solve_in_place(system)
        squared_step = 0.0
        for i in range(STATE_SIZE):
            state[i] += system[i, STATE_SIZE]
            squared_step += system[i, STATE_SIZE] ** 2 * (1.0 if i < ROLL else 0.1)
        if fx * math.sqrt(squared_step) < STEP_TOLERANCES[level]:
            break
    for row in range(2 * first, 2 * end):
        for i in range(STATE_SIZE):
            equations[row, STATE_SIZE] -= equations[row, i] * system[i, STATE_SIZE]
    return net_inlier_count


@kernel
def align_levels(
    images: tuple[Array, ...], template: Template, rig: KernelRig, seed: Array, precisions: Array
) -> tuple[bool, Array, Array, Array]:
    """Aligns from the coarsest level to the finest. Returns whether that succeeded, then an `Alignment`'s arrays."""
    state, patch_count = np.zeros(STATE_SIZE), len(template.pixels)
    for i in range(min(len(seed), ZOOM + 1)):
        state[i] = seed[i]
    prior = state.copy(), precisions
    equations, matches = np.empty((2 * patch_count, STATE_SIZE + 1)), np.empty((patch_count, 4))
    for level in range(len(images) - 1, -1, -1):
        net_inlier_count = _align_level(images[level], level, template, rig, prior, state, equations, matches)
        if net_inlier_count < MIN_NET_INLIER_COUNTS[level]:
            return False, state, equations, matches
    return True, state, equations, matches


@kernel
def track_patches(image: Array, level: int, template: Template, rig: KernelRig, state: Array) -> Array:
    """Translates each of a level's patches independently, starting from its projection under `state`.

    Returns a row for each: its correlation, its position in the reduced image, and that one's information xx, xy, yy.
    """
    level_starts, samples, tensors, _, _, points, inverse_depths, _ = template
    scale, axes, intrinsics = 0.5**level, compute_axes(state, rig.yaw), compute_pinhole(rig, state, level)
    indices, values = _allocate_buffers()
    tracks = np.zeros((level_starts[level + 1] - level_starts[level], 6))
    for row in range(len(tracks)):
        n = level_starts[level] + row
        x, y, xu, yu, xv, yv = project_patch(points, n, inverse_depths[n], axes, state, rig, intrinsics)[0]
        for _ in range(5):
            warp = x, y, xu, yu, xv, yv
            correlations = _correlate_patch(image, samples, n, warp, indices, values)
            tracks[row, 0] = correlations[0]
            if correlations[0] <= 0:
                break
            xx, xy, yy, gradient_x, gradient_y = _linearise_patch(tensors, n, correlations, level, warp)
            tracks[row, 3], tracks[row, 4], tracks[row, 5] = xx * scale**2, xy * scale**2, yy * scale**2
            xx, yy = xx + 1, yy + 1  # damped, so that a patch does not drift along an edge
            step_x = (yy * gradient_x - xy * gradient_y) / (xx * yy - xy * xy)
            step_y = (xx * gradient_y - xy * gradient_x) / (xx * yy - xy * xy)
            x, y = x + step_x, y + step_y
            tracks[row, 1], tracks[row, 2] = x / scale, y / scale
            if abs(step_x) + abs(step_y) < TRACKING_TOLERANCE:
                break
    return tracks
