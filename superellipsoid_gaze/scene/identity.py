"""Matches new objects and parts to the previous scene's, so that they keep their ids."""

from collections.abc import Iterator, Sequence

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.scene.clearance import limit_by_parts
from superellipsoid_gaze.scene.observation import Observation
from superellipsoid_gaze.scene.scene import Body
from superellipsoid_gaze.shapes.model import Model
from superellipsoid_gaze.shapes.plane import Plane
from superellipsoid_gaze.shapes.vectors import compute_norms

MIN_OVERLAP = 0.2  # intersection over union
MIN_EXPLAINED_FRACTION = 0.2  # of an observation, by the model of an object that has not moved
MAX_SIZE_CHANGE = 0.35  # log ratio of the height, or of the width, of an object that has moved


def match_in_place(observations: Sequence[Observation], bodies: Sequence[Body]) -> dict[int, Body]:
    """Returns, by observation index, the body whose model explains most of it."""
    scores = np.zeros((len(observations), len(bodies)))
    centroids, extents = np.reshape([o.centroid for o in observations], (-1, 1, 3)), [o.radius for o in observations]
    for column, body in enumerate(bodies):
        centres, radii = np.array([part.centre for part in body.parts]), [part.radius for part in body.parts]
        for row in np.flatnonzero((np.linalg.norm(centroids - centres, axis=2) - radii).min(axis=1) < extents).tolist():
            observation, distances = observations[row], np.full(len(observations[row].points), np.inf)
            limit_by_parts(observation.points, distances, body.parts)
            fraction = np.mean(np.abs(distances) < 2 * observation.tolerance)
            scores[row, column] = fraction * observation.area * (fraction > MIN_EXPLAINED_FRACTION)
    return {row: bodies[column] for row, column in _pair_greedily(scores).items()}


def match_moved(new: Sequence[Sequence[Model]], missing: Sequence[Body], support: Plane | None) -> dict[int, Body]:
    """Returns, by index in `new`, the body among the `missing` ones that has the most similar size."""
    if not (new and missing):
        return {}
    after, before = (np.array([_measure_size(p, support) for p in side]) for side in (new, [b.parts for b in missing]))
    changes = np.abs(np.log(after[:, None] / before))
    scores = (changes.max(axis=2) < MAX_SIZE_CHANGE) / (changes.sum(axis=2) + 0.01)
    return {row: missing[column] for row, column in _pair_greedily(scores).items()}


def build_body(parts: Sequence[Model], points: Array, old: Body | None, new_ids: Iterator[int]) -> Body:
    """Returns a body with the ids of `old`, for the parts that explain much the same `points` as before."""
    if old is None:
        return Body(next(new_ids), tuple(parts), tuple(next(new_ids) for _ in parts))
    if len(parts) == len(old.parts) == 1:
        return Body(old.id, tuple(parts), old.part_ids)
    before, after = (_assign_points(side, points) for side in (old.parts, parts))
    part_ids = match_ids(dict(zip(old.part_ids, before, strict=True)), after, new_ids)
    order = np.argsort(part_ids).tolist()
    return Body(old.id, tuple(parts[index] for index in order), tuple(part_ids[index] for index in order))


def match_ids(old: dict[int, Array], new: Sequence[Array], new_ids: Iterator[int]) -> list[int]:
    """Returns, for each new set of surface points, the id of the old set that it overlaps, or a new id."""
    point_count = 1 + max(indices.max(initial=0) for indices in (*new, *old.values()))
    masks = np.zeros((len(new) + len(old), point_count), np.float32)
    for mask, indices in zip(masks, (*new, *old.values()), strict=True):
        mask[indices] = 1
    after, before = masks[: len(new)], masks[len(new) :]
    shared = after @ before.T
    overlap = shared / np.maximum(after.sum(axis=1)[:, None] + before.sum(axis=1) - shared, 1)
    overlap[(overlap < MIN_OVERLAP) & (shared < 0.5 * before.sum(axis=1))] = 0  # an old one may have grown a lot
    matched, old_ids = _pair_greedily(overlap), list(old)
    return [old_ids[matched[row]] if row in matched else next(new_ids) for row in range(len(new))]


def _pair_greedily(scores: Array) -> dict[int, int]:
    """Returns a column for each row that has a positive score, the best scores first."""
    pairs, used_columns, (rows, columns) = {}, set(), np.nonzero(scores)
    order = np.argsort(-scores[rows, columns], kind="stable")
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in pairs and column not in used_columns:
            pairs[row] = column
            used_columns.add(column)
    return pairs


def _assign_points(parts: Sequence[Model], points: Array) -> list[Array]:
    distances = np.array([np.abs(part.estimate_distances(points)[0]) for part in parts])
    is_near = distances < 0.3 * np.array([part.size.mean() for part in parts])[:, None]
    return [np.flatnonzero(row) for row in is_near & (distances == distances.min(axis=0))]


def _measure_size(parts: Sequence[Model], support: Plane | None) -> tuple[float, float]:
    """Returns an object's height and its greatest width, which do not change as it slides and turns."""
    points = np.vstack([part.surface(64).points for part in parts])
    points -= points.mean(axis=0)
    up = np.linalg.eigh(points.T @ points)[1][:, 0] if support is None else support.normal
    planar = points - np.outer(points @ up, up)
    width = float(compute_norms(planar - planar[compute_norms(planar).argmax()]).max())
    return float(np.ptp(points @ up)) + 0.1 * width, width
