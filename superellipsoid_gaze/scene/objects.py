"""Fits the parts of one object to its observations: one superellipsoid, a vessel, or several parts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.fitting.fit import describe, fit
from superellipsoid_gaze.fitting.parts.assembly import MIN_MEMBERS
from superellipsoid_gaze.fitting.parts.convexity import propose_cuts
from superellipsoid_gaze.fitting.parts.decomposition import decompose_surface
from superellipsoid_gaze.fitting.parts.scoring import Part
from superellipsoid_gaze.fitting.uncertainty import build_hollow_model
from superellipsoid_gaze.fitting.vessel import fit_vessel
from superellipsoid_gaze.scene.observation import MAX_MEAN_LOSS, MIN_FIT_SURFELS, Observation, find_nearest_points
from superellipsoid_gaze.scene.options import SceneOptions
from superellipsoid_gaze.scene.sensor_errors import add_sensor_errors, is_resting
from superellipsoid_gaze.sensing.point_set import PointSet, sample_indices
from superellipsoid_gaze.sensing.voxel_surface import VoxelSurface
from superellipsoid_gaze.shapes.model import Model
from superellipsoid_gaze.shapes.vectors import compute_norms

MODEL_POINTS = 128  # raw points from which the uncertainty of a part is estimated
SEARCH_POINTS, SEARCH_VOXELS = 30_000, 2000  # for the full search on a lone object
MAX_REFINED_OBJECTS = 2  # in a scene whose one-part objects get the full fit
MAX_SPLITS, POINTS_PER_SPLIT = 3, 80
MAX_UNCROWDED_OBJECTS = 12  # in a scene with more, each is bisected at most once
HANDLE_RADIUS = 1.0  # rim radii
MAX_UNMEASURED = 0.75  # the fraction of a vessel's surface
MIN_VESSEL_INLIERS = 0.75  # the fraction of the points within two tolerances of a vessel


def fit_object(
    observation: Observation, previous: Sequence[Model], options: SceneOptions, object_count: int
) -> list[Model]:
    """Returns the parts. The fewer objects the scene has, the more time each gets; a lone one gets the full search."""
    is_alone = object_count == 1
    point_set = _sample_raw_points(observation, SEARCH_POINTS if is_alone else 8 * MODEL_POINTS)
    solids = [part for part in previous if part.cavity is None]
    models = _fit_hollow_object(observation, point_set, options.shell)
    if not models and is_alone and not (observation.support is not None and _is_adequate(observation.fit)):
        surface = VoxelSurface.from_points(point_set, SEARCH_VOXELS)
        parts = decompose_surface(surface, observation.support, solids, options.shell, observation.free_space)
        models = parts.models if parts else []
    if not models:
        coarse = _split_parts(observation, solids, MAX_SPLITS if object_count <= MAX_UNCROWDED_OBJECTS else 1)
        if len(coarse) == 1 and object_count <= MAX_REFINED_OBJECTS and point_set.spans_solid:
            models = [
                fit(point_set, shell=options.shell, support=observation.support, free_space=observation.free_space)
            ]
        else:
            models = _describe_parts(observation, coarse, point_set, options.shell)
    if all(scan.origin is None for scan in point_set.scans):
        return models
    return [
        add_sensor_errors(model, observation, options.depth_bias, [m for m in models if m is not model])
        for model in models
    ]


def _sample_raw_points(observation: Observation, count: int) -> PointSet:
    fraction = count / sum(len(rows) for _, rows in observation.sources)
    sources = [(s, rows[sample_indices(len(rows), math.ceil(fraction * len(rows)))]) for s, rows in observation.sources]
    scans = list(dict.fromkeys(scan for scan, _ in sources))
    points = np.concatenate([scan.points.take(rows, axis=0) for scan, rows in sources])
    indices = np.concatenate([np.full(len(rows), scans.index(scan), np.int32) for scan, rows in sources])
    return PointSet(scans, points, indices, np.concatenate([rows for _, rows in sources]))


def _fit_hollow_object(observation: Observation, point_set: PointSet, shell: str) -> list[Model]:
    """Returns a vessel and perhaps its handle; nothing if the object is no vessel."""
    if observation.rim is None:
        return []
    points, tolerance = observation.points, observation.tolerance
    vessel = fit_vessel(points, observation.normals, observation.rim, tolerance, observation.support)
    is_inlier = vessel.residuals < 2 * tolerance
    if is_inlier.mean() < MIN_VESSEL_INLIERS or vessel.cavity.gauge(vessel.outer.surface(48).points).max() <= 1:
        return []
    model = build_hollow_model(
        vessel._replace(residuals=vessel.residuals[is_inlier]), points[is_inlier], 0.2 * tolerance
    )
    probes = model.surface(96).points
    is_unmeasured = find_nearest_points(probes, points)[0] > observation.spacing + 2 * tolerance
    is_free = observation.free_space.compute_clearance(probes) > 3 * tolerance
    if np.mean(is_unmeasured & is_free) > 0.1 or is_unmeasured.mean() > MAX_UNMEASURED:
        return []
    outside = np.flatnonzero(vessel.outer.estimate_distances(points)[0] > 1.5 * tolerance)
    if len(outside) < MIN_MEMBERS:
        return [model]
    is_near = np.linalg.norm(points[outside, None] - points[outside], axis=2) < HANDLE_RADIUS * observation.rim.radius
    outside = outside[is_near[is_near.sum(axis=1).argmax()]]  # the densest cluster
    if len(outside) < MIN_MEMBERS:
        return [model]
    area = observation.area * len(outside) / len(points)
    handle = replace(observation, points=points[outside], normals=observation.normals[outside], area=area, pieces=())
    raw = point_set.subsample(SEARCH_POINTS // 6)
    raw = raw[np.flatnonzero(vessel.outer.estimate_distances(raw.points)[0] > tolerance)]
    raw = raw[np.flatnonzero(compute_norms(raw.points - handle.centroid) < handle.radius + tolerance)]
    return [model, *_describe_parts(handle, _split_parts(handle), raw, shell)]


def _split_parts(observation: Observation, previous: Sequence[Model] = (), max_splits: int = MAX_SPLITS) -> list[Part]:
    """Starts from the `previous` parts, one part, or one for each region; then bisects the worst while that pays."""
    scorer = observation.scorer
    starts = [_refit_parts(observation, [scorer.evaluate_shape(model) for model in previous])] if previous else []
    if len(previous) <= 2 and not (len(previous) == 1 and _is_adequate(starts[0][0])):
        starts.append([observation.fit])
    if any(len(parts) == 1 and _is_adequate(parts[0]) for parts in starts):
        return min(starts, key=scorer.compute_cost)
    parts = min(starts, key=scorer.compute_cost)

    # The regions of the newest view may explain what the previous parts do not.
    regions = (observation.pieces[-1] if previous and observation.pieces else observation).regions
    regions = [region for region in regions if len(region.points) >= MIN_FIT_SURFELS]
    if len(regions) > 1 and (not previous or scorer.compute_losses(parts).mean() > MAX_MEAN_LOSS):
        pool = [*(parts if previous else ()), *(scorer.evaluate_shape(region.fit.shape) for region in regions)]
        parts = min(parts, _select_parts(observation, pool), key=scorer.compute_cost)
    cost, tried = scorer.compute_cost(parts), set()
    for _ in range(1 if previous else min(len(observation.points) // POINTS_PER_SPLIT, max_splits)):
        members = _assign_points(parts)
        excess = [part.compute_cost(own) * (part not in tried) for part, own in zip(parts, members, strict=True)]
        worst = int(np.argmax(excess))
        if excess[worst] < 2 * scorer.part_penalty:
            break
        tried.add(parts[worst])
        sides = next(propose_cuts(observation, members[worst], scorer.tolerance), None)
        if sides is not None and min(map(len, sides)) >= MIN_MEMBERS:
            trial = [*parts[:worst], *parts[worst + 1 :], *map(scorer.fit_part, sides)]
            if (trial_cost := scorer.compute_cost(trial)) < cost:
                parts, cost = trial, trial_cost
    return parts


def _is_adequate(part: Part) -> bool:
    return bool(part.losses.mean() < MAX_MEAN_LOSS and part.violation_fraction < 0.1)


def _assign_points(parts: Sequence[Part]) -> list[Array]:
    """Returns the points that each part fits best, however poorly."""
    owners = np.argmin([part.losses for part in parts], axis=0)
    return [np.flatnonzero(owners == index) for index in range(len(parts))]


def _refit_parts(observation: Observation, parts: list[Part]) -> list[Part]:
    """Refits a single part always, and one of several only if its cost is significant."""
    scorer, refitted = observation.scorer, []
    for part, own in zip(parts, _assign_points(parts), strict=True):
        if len(own) >= MIN_MEMBERS:
            is_settled = len(parts) > 1 and part.compute_cost(own) < MAX_MEAN_LOSS * len(own)
            refitted.append(part if is_settled else scorer.fit_part(own, part))
    return _select_parts(observation, refitted or parts) if len(parts) > 1 else refitted or parts


def _select_parts(observation: Observation, parts: list[Part]) -> list[Part]:
    """Takes the parts in order of the points that they explain, each if it lowers the cost."""
    chosen: list[Part] = []
    cost = math.inf
    for part in sorted(parts, key=lambda part: part.losses.sum()):
        if (trial_cost := observation.scorer.compute_cost([*chosen, part])) < cost:
            chosen, cost = [*chosen, part], trial_cost
    return chosen


def _describe_parts(observation: Observation, parts: Sequence[Part], point_set: PointSet, shell: str) -> list[Model]:
    """Returns a model for each part that has enough raw points, by decreasing number of them."""
    point_set = point_set.subsample(MODEL_POINTS * len(parts))
    subsets = [point_set]
    if len(parts) > 1:
        owners = np.argmin([np.abs(part.shape.estimate_distances(point_set.points)[0]) for part in parts], axis=0)
        subsets = [point_set[np.flatnonzero(owners == index)] for index in range(len(parts))]
    # The occluded depth that `add_sensor_errors` gives any other part covers its longer alternatives.
    with_alternatives = not observation.free_space or (len(parts) == 1 and is_resting(parts[0].shape, observation))
    describe_part = partial(
        describe,
        shell=shell,
        with_alternatives=with_alternatives,
        support=observation.support,
        free_space=observation.free_space,
    )
    pairs = sorted(zip(parts, subsets, strict=True), key=lambda pair: -len(pair[1]))
    return [describe_part(part.shape, subset) for part, subset in pairs if subset.spans_solid]
