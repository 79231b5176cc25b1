"""A coarse fit to a few oriented points, without uncertainty: fast enough to run 100 times per object.

Unlike `fit`, it maximises the points within a tolerance, and takes its initial axes from their normals.
"""

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.fitting.levenberg_marquardt import NOISE, Objective, refine_candidates
from superellipsoid_gaze.fitting.packing import Normalisation, pack_blocks
from superellipsoid_gaze.fitting.search import ROTATIONS
from superellipsoid_gaze.fitting.seeds import build_seeds, find_initial_axes, reparameterise_shape
from superellipsoid_gaze.shapes.compiled import kernel
from superellipsoid_gaze.shapes.gauge import EXPONENTS
from superellipsoid_gaze.shapes.geometry import Superellipsoid
from superellipsoid_gaze.shapes.plane import Plane
from superellipsoid_gaze.shapes.vectors import dot_row

MIN_SEMI_AXIS = 0.3  # tolerances, of a semi-axis
_OUTLIER_DENSITY = 0.05  # density of points that belong to another part
_PRIOR = 0.3
_NORMAL_WEIGHT = 0.6  # as rays of this length, normals keep a shape from meeting a point from behind
_DEFAULT_SETTINGS, _TIGHT_SETTINGS = ((0.04, 0.5), (0.6, 0.7))  # compactness per point, minimum noise in tolerances
_START_NOISE = 1.5  # tolerances


def fit_shape(
    points: Array,
    normals: Array,
    tolerance: float,
    support: Plane | None,
    start: Superellipsoid | None = None,
    outside: Array | None = None,
    tight: bool = False,
) -> Superellipsoid:
    """With `start` there is no search. `outside` points are penalised inside the shape; `tight` minimises its area."""
    centre = points.sum(axis=0) / len(points)
    normalisation = Normalisation(centre, max(float(np.linalg.norm(points - centre)) / len(points) ** 0.5, tolerance))
    columns = (points - centre).T / normalisation.scale
    rays = -_NORMAL_WEIGHT * normals.T
    scaled_tolerance = tolerance / normalisation.scale
    blocks = pack_blocks(columns, rays, 1.0, _OUTLIER_DENSITY)
    if outside is not None and len(outside):
        penalties = pack_blocks((outside - centre).T / normalisation.scale, 0.0, 1 / scaled_tolerance, 0.0, kind=0)
        blocks = np.vstack([blocks, penalties])
    compactness, noise = _TIGHT_SETTINGS if tight else _DEFAULT_SETTINGS
    objective = Objective(compactness=compactness * len(points), prior=_PRIOR, min_noise=noise * scaled_tolerance)
    objective = normalisation.add_support(objective, support, len(points))
    if start is None:
        box_axes = find_initial_axes(columns).T @ _estimate_box_axes(normals)
        rotations = np.vstack([ROTATIONS[:3], box_axes @ ROTATIONS[:3]])
        candidates = refine_candidates(build_seeds(columns, rays, rotations, (0.4, 0.6)), blocks, objective, 6, 0.3)
        candidates = refine_candidates(candidates[:3], blocks, objective, 8, 0.3)
        candidates = np.vstack([candidates[:1], reparameterise_shape(candidates[0], ROTATIONS[1:4])])
        candidates[:, NOISE] = np.maximum(candidates[:, NOISE], objective.min_noise)
    else:
        candidates = normalisation.to_candidate(start, 0.0)
        if tight:
            candidates = np.vstack([candidates, build_seeds(columns, rays, ROTATIONS[:3], (0.3, 0.6))])
        candidates[:, NOISE] = _START_NOISE * scaled_tolerance
    best = refine_candidates(candidates, blocks, objective, 12, 0.1)[0]
    best[:EXPONENTS] = np.maximum(best[:EXPONENTS], MIN_SEMI_AXIS * scaled_tolerance)
    return normalisation.to_shape(best)


@kernel
def _estimate_box_axes(normals: Array) -> Array:
    """Returns the modal normal and the modal one orthogonal to it, as a rotation. A cylinder's axis is a column."""
    seed_count = (len(normals) + 2) // 3
    modes, votes = np.zeros((seed_count, 3)), np.zeros(seed_count)
    for k in range(seed_count):
        x = y = z = total = 0.0
        for i in range(len(normals)):
            cosine = dot_row(normals, i, (normals[3 * k, 0], normals[3 * k, 1], normals[3 * k, 2]))
            similarity = cosine**13  # odd, so that opposite faces add up
            x, y, z = x + similarity * normals[i, 0], y + similarity * normals[i, 1], z + similarity * normals[i, 2]
            total += abs(similarity)
        modes[k], votes[k] = (x, y, z), total
    first = np.argmax(votes)
    for k in range(seed_count):
        votes[k] *= (
            1 - dot_row(normals, 3 * k, (normals[3 * first, 0], normals[3 * first, 1], normals[3 * first, 2])) ** 2
        ) ** 4
    axes = np.empty((3, 3))
    axes[0] = modes[first] / np.sqrt(np.sum(modes[first] ** 2) + 1e-300)
    axes[1] = modes[np.argmax(votes)] + 1e-6 * np.array([0.36, 0.48, 0.8])  # coplanar points have one mode
    axes[1] -= np.sum(axes[1] * axes[0]) * axes[0]
    axes[1] /= np.sqrt(np.sum(axes[1] ** 2))
    for k in range(3):
        axes[2, k] = axes[0, (k + 1) % 3] * axes[1, (k + 2) % 3] - axes[0, (k + 2) % 3] * axes[1, (k + 1) % 3]
    return axes.T
