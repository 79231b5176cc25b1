"""Fuses views in order. A later view overrides an earlier one, object by object."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from gaze_common.arrays import Array
from superellipsoid_gaze.scene.clearance import limit_by_parts, limit_by_supports
from superellipsoid_gaze.scene.observation import (
    Observation,
    compute_mutual_concavity,
    find_nearby_pairs,
    find_nearest_points,
)
from superellipsoid_gaze.scene.segmentation.supports import SupportPatch
from superellipsoid_gaze.scene.view import SUPPORT_SIGMAS, TOLERANCE_BY_RANGE, View
from superellipsoid_gaze.sensing.free_space import FreeSpace
from superellipsoid_gaze.shapes.model import Model
from superellipsoid_gaze.shapes.plane import Plane
from superellipsoid_gaze.shapes.support import Support
from superellipsoid_gaze.shapes.vectors import compute_norms

CHANGE_TOLERANCES = 2.5  # by which a ray must pass a point, to contradict it
MIN_VIOLATION, MAX_VIOLATION = 0.05, 0.3  # fractions of a surface; in between, confirmed surface can outweigh it
MIN_OVERLAP = 0.12  # the fraction of one observation's surface that is also another's, if they are one object
MIN_COPLANAR_COSINE = 0.995

type Track = tuple[Observation, ...]  # of one object, oldest first


@dataclass(frozen=True, eq=False)
class Fusion:
    """The state after some views."""

    views: tuple[View, ...] = ()
    tracks: tuple[Track, ...] = ()
    patches: tuple[SupportPatch, ...] = ()  # the main support first

    @classmethod
    def from_supports(cls, supports: Sequence[Support]) -> "Fusion":
        """Starts from stored supports, which any view outweighs."""
        patches = []
        for support in (support for support in supports if len(support.outline)):
            points = (support.outline + support.outline.mean(axis=0)) / 2
            patches.append(SupportPatch(support, 1.0, support.diameter, points, 3 * support.sigma))
        return cls(patches=tuple(patches))

    def add_view(self, view: View) -> "Fusion":
        # A piece of a support may have been too small for its own view to recognise.
        observed = [o for o in view.observations if not any(_lies_on(o, patch) for patch in self.patches)]
        tracks = [t for t in self.tracks if not all(any(_lies_on(o, patch) for patch in view.patches) for o in t)]
        overlaps, contacts, is_current = _compare_tracks(tracks, observed, view.free_space)

        # An observation joins the objects whose surface it shares or, failing that, one whose other side it is.
        groups = DisjointSet(range(len(tracks) + len(observed)))
        for column, observation in enumerate(observed):
            scores = overlaps[:, column] * (overlaps[:, column] > MIN_OVERLAP) * is_current
            if not scores.any():
                for row in np.flatnonzero(contacts[:, column] * is_current).tolist():
                    scores[row] = contacts[row, column] * any(
                        _may_be_opposite_sides(o, observation) for o in tracks[row]
                    )
            for row in np.flatnonzero(scores).tolist():
                if not observation.is_labelled or row == scores.argmax():
                    groups.merge(row, len(tracks) + column)
        members = [track if keep else () for track, keep in zip(tracks, is_current, strict=True)]
        members += [(observation,) for observation in observed]
        merged = (tuple(o for index in sorted(subset) for o in members[index]) for subset in groups.subsets())
        return Fusion((*self.views, view), tuple(filter(None, merged)), _fuse_supports(self.patches, view))

    def select_unmodelled_points(self, parts: Sequence[Model]) -> Array:
        """Returns the raw points that are near no part and no support, less those that a later view contradicts."""
        current, collected = {o for track in self.tracks for o in track}, [np.empty((0, 3))]
        for index, view in enumerate(self.views):
            rows = np.flatnonzero(np.array([o in current for o in view.observations] + [True])[view.owners])
            points, clearance = view.points[rows], np.full(len(rows), 3 * view.tolerance + 1e-300)
            limit_by_parts(points, clearance, parts)
            clearance -= view.tolerance  # a shell is at least this thick
            limit_by_supports(points, clearance, [patch.support for patch in self.patches], SUPPORT_SIGMAS)
            rows = rows[clearance > view.tolerance]
            rows = rows[~find_contradicted_points(view.points[rows], self.views[index + 1 :])]
            is_unmodelled = np.zeros(len(view.points), bool)
            is_unmodelled[rows] = True
            collected.append(view.scan.points.take(view.raw_rows[is_unmodelled[view.point_indices]], axis=0))
        return np.vstack(collected)


def find_contradicted_points(points: Array, views: Sequence[View]) -> Array:
    """Returns a mask of the points that the rays of any of `views` passed through."""
    is_contradicted = np.zeros(len(points), bool)
    for view in (view for view in views if view.scan.origin is not None):
        tolerances = CHANGE_TOLERANCES * TOLERANCE_BY_RANGE * compute_norms(points - view.scan.origin)
        is_contradicted |= view.free_space.compute_clearance(points) > tolerances
    return is_contradicted


def _compare_tracks(
    tracks: Sequence[Track], observed: Sequence[Observation], free_space: FreeSpace
) -> tuple[Array, ...]:
    """Returns (tracks, observed) fractions of shared and of adjacent surface, and a mask of the tracks still valid.

    An object has gone, or moved, if rays now pass through it, or if it stands where they did before.
    """
    earlier = [observation for track in tracks for observation in track]
    rows = np.repeat(np.arange(len(tracks)), [len(track) for track in tracks]).astype(int)
    (overlaps, contacts), confirmed = np.zeros((2, len(tracks), len(observed))), np.zeros(len(earlier))
    for index, column in find_nearby_pairs(earlier, observed, 0.0):
        old, new, cell = earlier[index], observed[column], (rows[index], column)
        forward, contact = _measure_overlap(old, new)
        backward = _measure_overlap(new, old)[0] if contact and forward < 2 * MIN_OVERLAP else 0.0
        overlaps[cell], contacts[cell] = max(overlaps[cell], forward, backward), max(contacts[cell], contact)
        confirmed[index] += forward

    violations = np.array([_measure_violation(observation, free_space) for observation in earlier])
    areas = np.array([observation.area for observation in earlier])
    contradicted_areas = areas * (violations > np.clip(confirmed, MIN_VIOLATION, MAX_VIOLATION))
    is_current = np.bincount(rows, contradicted_areas) < MAX_VIOLATION * np.bincount(rows, areas)
    for row, column in np.argwhere(contacts).tolist():
        if _measure_violation(observed[column], tracks[row][-1].free_space) > MAX_VIOLATION:
            is_current[row] &= overlaps[row, column] < 2 * MIN_OVERLAP  # otherwise it is a newcomer beside the object
            overlaps[row, column] = contacts[row, column] = 0
    return overlaps, contacts, is_current


def _measure_violation(observation: Observation, free_space: FreeSpace) -> float:
    return float(np.mean(free_space.compute_clearance(observation.points) > CHANGE_TOLERANCES * observation.tolerance))


def _measure_overlap(first: Observation, second: Observation) -> tuple[float, float]:
    """Returns the fractions of `first` that are on the surface of `second`, and that are near it."""
    rows = slice(None, None, 1 + len(first.points) // 80)
    points, tolerance = np.ascontiguousarray(first.points[rows]), first.tolerance + second.tolerance
    distances, nearest = find_nearest_points(points, second.points)
    normals = second.normals[nearest]
    along = np.einsum("ij,ij->i", points - second.points[nearest], normals)
    is_shared = (np.abs(along) < tolerance) & (distances**2 - along**2 < (0.8 * second.spacing) ** 2)
    is_shared &= np.einsum("ij,ij->i", first.normals[rows], normals) > 0.6
    return float(is_shared.mean()), float(np.mean(distances < second.spacing + 3 * tolerance))


def _may_be_opposite_sides(first: Observation, second: Observation) -> bool:
    return compute_mutual_concavity(first, second) < 0.05 or not (first.is_simple and second.is_simple)


def _lies_on(observation: Observation, patch: SupportPatch) -> bool:
    """Returns whether `observation` is a piece of this support, too small in its own view to be recognised."""
    support, tolerance = patch.support, patch.thickness + 0.5 * observation.tolerance
    if abs(support.compute_heights(observation.centroid)) > tolerance or observation.is_labelled:
        return False
    own = observation.support
    is_level = own is not None and own.normal @ support.normal > MIN_COPLANAR_COSINE
    if own is not None and is_level and abs(own.compute_heights(observation.centroid)) < 3 * tolerance:
        return False  # a thin object, which its own view told from the support
    is_on_plane = np.abs(support.compute_heights(observation.points)) < tolerance
    return bool(is_on_plane.mean() > 0.8 and support.compute_overhangs(observation.points).min() < 0)


def _fuse_supports(patches: Sequence[SupportPatch], view: View) -> tuple[SupportPatch, ...]:
    """Merges coplanar supports that overlap, and drops those that `view` saw through. The order is stable."""
    fused = [patch for patch in patches if find_contradicted_points(patch.points, [view]).mean() < MAX_VIOLATION]
    for new in view.patches:
        index = next((index for index, old in enumerate(fused) if _is_same_support(old, new)), None)
        if index is None:
            fused.append(new)
            continue
        old = fused[index]
        weights = np.array([old.weight, new.weight]) / (old.weight + new.weight)
        normal = weights @ [old.support.normal, new.support.normal]
        plane = Plane(normal, normal @ (weights @ [old.points.mean(axis=0), new.points.mean(axis=0)]))
        outline, points = np.vstack([old.support.outline, new.support.outline]), np.vstack([old.points, new.points])
        sigma = max(old.support.sigma, new.support.sigma, float(np.sqrt(np.mean(plane.compute_heights(points) ** 2))))
        support = Support.from_points(plane, outline, sigma)
        fused[index] = SupportPatch(
            support, old.weight + new.weight, new.distance, points[::2], max(old.thickness, new.thickness)
        )
    return tuple(fused)


def _is_same_support(first: SupportPatch, second: SupportPatch) -> bool:
    if first.support.normal @ second.support.normal < MIN_COPLANAR_COSINE:
        return False
    gap = np.median(np.abs(first.support.compute_heights(second.points)))
    overhang = min(a.support.compute_overhangs(b.points).min() for a, b in ((first, second), (second, first)))
    return bool(gap < 2 * (first.thickness + second.thickness) and overhang < 0.05 * first.support.diameter)
