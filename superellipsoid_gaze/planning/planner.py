"""Chooses the next view among candidates, or reports why there is none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from superellipsoid_gaze.planning import lookahead
from superellipsoid_gaze.planning.coverage import SELF_OCCLUSION, Coverage, compute_coverage, has_new_object
from superellipsoid_gaze.planning.grasp_gain import forecast_grasps
from superellipsoid_gaze.planning.improvement import compute_improvement, select_steepest_ascent
from superellipsoid_gaze.planning.options import PlanOptions
from superellipsoid_gaze.planning.patches import SurfacePatches
from superellipsoid_gaze.planning.sensor import (
    UNLIMITED,
    Sensor,
    build_facing_poses,
    compute_separation,
    compute_view_distance,
    compute_view_distances,
    get_scan_pose,
)
from superellipsoid_gaze.scene.scene import Body, Scene
from superellipsoid_gaze.scene.scene_fit import fit_parts
from superellipsoid_gaze.sensing.scan import Scan, check_scans
from superellipsoid_gaze.shapes.model import Model
from superellipsoid_gaze.shapes.vectors import as_points, validate_array

MAX_CANDIDATES = 20_000
MAX_HISTORY = 2000  # views taken, and views refused
INCIDENCE_SIGMA = 0.3  # uncertainty of the cosine of incidence of a surface that is only predicted


@dataclass(frozen=True, eq=False)
class Plan:
    """The next view, or with `index` and `pose` None, the end of the exploration."""

    index: int | None  # into the candidates
    pose: Array | None  # that candidate
    gains: Array  # (M,): the fraction of the surface that each candidate would newly see, or its strategy's gain
    reason: str  # why this view, or why none
    unseen: float = math.nan  # the fraction of the exposed surface that has not been seen, in reach or not
    uncertainty: float = math.nan  # the area-weighted mean of U


class _PlanRecord(NamedTuple):
    """The state at one call of `plan`."""

    pose: Array | None
    scans: int
    uncertainty: float
    min_unseen: float  # the least unseen fraction since the last view that evicted none, or showed a new object


class Planner:
    """The state of one exploration: the views taken and refused, and the gain of the latest."""

    def __init__(self, options: PlanOptions | None = None, sensor: Sensor | None = None) -> None:
        self.options = options or PlanOptions()
        self.sensor = sensor or Sensor()
        self._refused = np.empty((0, 4, 4))
        self.clear_history()

    def clear_history(self) -> None:
        """Clears all state except the refusals."""
        self._taken = np.empty((0, 4, 4))
        self._goal: Array | None = None  # the last proposal, unless it was refused
        self._last: _PlanRecord | None = None
        self._unproductive_count = 0

    def set_target(self, target: int) -> None:
        """Sets `PlanOptions.target`. Views that added nothing for the last target no longer count."""
        self.options, self._unproductive_count, self._goal = replace(self.options, target=target), 0, None

    def refuse(self, pose: Array) -> None:
        """Marks a 4x4 pose as unreachable: it is never proposed again, and its neighbours are penalised."""
        self._refused = _append_history(self._refused, validate_array(pose, (4, 4), "a refused view"))
        self._goal = None

    def skip(self, pose: Array) -> None:
        """Marks a view that gave no scan. Unlike a refusal, it counts as an unproductive view."""
        self._taken = _append_history(self._taken, validate_array(pose, (4, 4), "a skipped view"))

    def plan(self, scene: Scene, candidate_poses: Array) -> Plan:
        """Chooses among (M, 4, 4) optical poses. The sensor is where the scene's last scan was taken."""
        return self.plan_for_patches(SurfacePatches.from_scene(scene), candidate_poses)

    def plan_for_patches(self, patches: SurfacePatches | None, candidate_poses: Array) -> Plan:
        """Like `plan`, for a caller that has already sampled the scene's surface."""
        candidates = _validate_poses(candidate_poses)
        if patches is None:
            return Plan(None, None, np.zeros(len(candidates)), "there is no object in view")

        # Coverage, and the gain of the last view.
        self.sensor = self.sensor.with_camera_fov(patches.scene.scans)
        current = self._record_views(patches.scene.scans, patches.bounding_sphere[0])
        coverage = compute_coverage(patches, self.sensor)
        self._update_progress(patches, coverage, current)
        unseen = coverage.unseen

        # Choose among the views that are neither taken nor refused.
        is_open = (compute_view_distances(candidates, np.concatenate([self._taken, self._refused])) >= 1).all(axis=1)
        if self.options.strategy == "lookahead":
            index, gains, reason = self._choose_by_lookahead(patches, unseen, candidates, is_open, current)
        elif self.options.strategy == "grasp":
            index, gains, reason = self._choose_for_grasp(patches, unseen, candidates, is_open, current)
        else:
            index, gains, reason = self._choose_by_improvement(patches, candidates, is_open, current)

        self._goal = None if index is None else candidates[index]
        return Plan(index, self._goal, gains, reason, float(unseen.sum()), patches.mean_uncertainty)

    def _choose_by_lookahead(
        self, patches: SurfacePatches, unseen: Array, candidates: Array, is_open: Array, current: Array | None
    ) -> tuple[int | None, Array, str]:
        probability = patches.compute_visibility(candidates, self.sensor, INCIDENCE_SIGMA, SELF_OCCLUSION)
        gains = probability @ unseen
        reachable = probability[is_open].max(axis=0, initial=0)
        useful = np.flatnonzero(is_open & (gains * len(patches.scene.objects) >= self.options.least_gain))
        if unseen.sum() <= 1 - self.options.coverage:
            return None, gains, f"{1 - unseen.sum():.0%} of the surface has been seen"
        if not is_open.any():
            return None, gains, _explain_no_candidates(candidates)
        if not len(useful):
            return None, gains, f"no reachable view would add {100 * self.options.least_gain:g}% of an object's surface"
        if self._unproductive_count >= self.options.patience:
            return None, gains, f"the last {self._unproductive_count} views added nothing"

        useful, relevant = lookahead.preselect_views(gains, useful), unseen * reachable > 1e-3 * patches.fractions
        views, missed = candidates[useful], 1 - probability[np.ix_(useful, relevant)] / reachable[relevant]
        remaining = (unseen * reachable)[relevant] / (1 - unseen @ (1 - reachable))
        first_travel, travel = self._compute_first_costs(views, current), self._compute_travel_costs(views, views)
        costs = lookahead.estimate_view_counts(missed, remaining.astype(np.float32), first_travel, travel)
        index = int(useful[costs.argmin()])
        return index, gains, f"it should add {gains[index]:.0%} of the surface; {unseen.sum():.0%} is unseen"

    def _choose_for_grasp(
        self, patches: SurfacePatches, unseen: Array, candidates: Array, is_open: Array, current: Array | None
    ) -> tuple[int | None, Array, str]:
        options, ids = self.options, [body.id for body in patches.scene.objects]
        indices = [index for index, code in enumerate(ids) if options.target in (code, -1)]
        if not indices:
            return None, np.zeros(len(candidates)), f"the target, {options.target}, is none of the objects {ids}"
        visibility = patches.compute_visibility(candidates, self.sensor, INCIDENCE_SIGMA, SELF_OCCLUSION)
        probabilities, gains = forecast_grasps(
            patches, visibility, unseen, indices, options.gripper, options.grasp_probability
        )
        state = f"the best grasp of object {ids[indices[probabilities.argmin()]]} has a probability of "
        state += f"{probabilities.min():.2f}"
        useful = np.flatnonzero(is_open & (gains >= options.least_gain))
        if probabilities.min() >= options.grasp_probability:
            return None, gains, state
        if not is_open.any():
            return None, gains, _explain_no_candidates(candidates)
        if not len(useful):
            return None, gains, f"{state}, and no reachable view would add {options.least_gain:g}"
        if self._unproductive_count >= options.patience:
            return None, gains, f"{state}, and the last {self._unproductive_count} views added nothing"
        rates = gains[useful] / (1 + self._compute_first_costs(candidates[useful], current))
        index = int(useful[rates.argmax()])
        return index, gains, f"{state}; it should add {gains[index]:.2f}"

    def _choose_by_improvement(
        self, patches: SurfacePatches, candidates: Array, is_open: Array, current: Array | None
    ) -> tuple[int | None, Array, str]:
        gains = compute_improvement(patches, candidates, self.sensor)
        useful = np.flatnonzero(is_open & (gains > 0))
        if self._unproductive_count:
            return None, gains, f"the last view changed the mean uncertainty by under {self.options.least_decrease:.0%}"
        if not is_open.any():
            return None, gains, _explain_no_candidates(candidates)
        if not len(useful):
            return None, gains, "no reachable view would see the object"
        if self.options.strategy == "peak" or current is None:
            return int(useful[gains[useful].argmax()]), gains, "it is the peak of the improvement map"
        steps = compute_separation(candidates[useful], current[None])[1][:, 0]
        current_gain = compute_improvement(patches, current[None], self.sensor)[0]
        choice = select_steepest_ascent(gains[useful], steps, current_gain)
        return int(useful[choice]), gains, "it is up the steepest slope of the improvement map"

    def _record_views(self, scans: Sequence[Scan], target: Array) -> Array | None:
        """Records the poses of `scans` as taken, and returns the last."""
        poses = [pose for scan in scans if (pose := get_scan_pose(scan, target)) is not None]
        for pose in poses:
            if not (compute_view_distances(pose[None], self._taken) < 0.1).any():
                self._taken = _append_history(self._taken, pose)
        return poses[-1] if poses else None

    def _update_progress(self, patches: SurfacePatches, coverage: Coverage, current: Array | None) -> None:
        """Counts consecutive unproductive proposals. A view that approaches the proposed one is not counted."""
        unseen, last_gain = float(coverage.unseen.sum()), float(coverage.last_gain.sum())
        before, now = self._last, _PlanRecord(current, len(patches.scene.scans), patches.mean_uncertainty, unseen)
        if before is not None and now.scans == before.scans and not has_new_object(patches, coverage):
            # The view evicted another. Only the net gain counts, or the sensor would keep regaining evicted surface.
            last_gain = min(last_gain, before.min_unseen - unseen)
            now = now._replace(min_unseen=min(unseen, before.min_unseen))
        self._last = now
        if before is None:
            return
        if self.options.strategy in ("lookahead", "grasp"):
            has_new_view = now.scans != before.scans or compute_view_distance(now.pose, before.pose) > 0.1
            has_improved = has_new_view and last_gain * len(patches.scene.objects) >= self.options.least_gain
        else:
            has_improved = abs(now.uncertainty - before.uncertainty) > self.options.least_decrease * before.uncertainty
        distance = compute_view_distance(current, self._goal)
        is_approaching = 1 <= distance < compute_view_distance(before.pose, self._goal) - 0.5
        if has_improved:
            self._unproductive_count = 0
        elif self._goal is not None and not is_approaching:
            self._unproductive_count += 1

    def _compute_travel_costs(self, first: Array, second: Array) -> Array:
        """Returns (M, N) travel costs, in views."""
        distance, angle = compute_separation(first, second)
        return np.asarray(self.options.travel_cost * distance + self.options.turn_cost * angle, np.float32)

    def _compute_first_costs(self, views: Array, current: Array | None) -> Array:
        """Returns (M,) costs, in views: the travel from `current`, and the risk of a pose near a refused one."""
        costs = 0.5 * np.exp(-((compute_view_distances(views, self._refused) / 5) ** 2)).sum(axis=1)
        return np.asarray(costs if current is None else costs + self._compute_travel_costs(views, current[None])[:, 0])


def next_view(scans: Sequence[Scan], candidate_positions: Array) -> int | None:
    """Returns the index of the next of (M, 3) positions that face one object; None when done.

    Unlike `Planner`, it is stateless and ignores travel. It cannot count unproductive views, so the minimum gain rises
    with the number of scans: surface that many views have missed is mostly model error.
    """
    check_scans(scans)
    valid, positions = [scan for scan in scans if not scan.is_blank], as_points(candidate_positions)
    if not valid or not len(positions) or _is_stationary(valid, PlanOptions.patience):
        return None
    least_gain = float(np.interp(len(valid), (7, 20), (0.005, 0.06)))
    planner = Planner(PlanOptions(least_gain=least_gain, travel_cost=0, turn_cost=0), UNLIMITED)
    centre = np.median(np.concatenate([scan.points for scan in valid]), axis=0)
    return planner.plan(build_object_scene(fit_parts(valid), scans), build_facing_poses(positions, centre)).index


def build_object_scene(parts: Sequence[Model], scans: Sequence[Scan]) -> Scene:
    """Returns a scene of one object, whose `parts` come from `fit_parts` or `fit`."""
    return Scene((Body(0, tuple(parts), tuple(range(1, len(parts) + 1))),), None, tuple(scans), len(parts) + 1)


def _is_stationary(scans: Sequence[Scan], patience: int) -> bool:
    """Returns whether the last `patience` scans repeat the pose of the one before them."""
    positions = [scan.points.mean(axis=0) if scan.origin is None else scan.origin for scan in scans[-patience - 1 :]]
    displacement = np.ptp(positions, axis=0).max()
    return len(positions) > patience and bool(displacement < 0.01 * scans[-1].points.std(axis=0).max())


def _explain_no_candidates(candidates: Array) -> str:
    return "every candidate view has been taken or refused" if len(candidates) else "the robot can reach no view"


def _append_history(poses: Array, pose: Array) -> Array:
    return np.concatenate([poses, pose[None]])[-MAX_HISTORY:]


def _validate_poses(poses: Array) -> Array:
    poses = np.array(poses, float)
    if poses.size and (poses.shape[1:] != (4, 4) or not np.isfinite(poses).all()):
        raise GazeError(f"candidate poses must be finite and of the shape (M, 4, 4), not {poses.shape}")
    if len(poses) > MAX_CANDIDATES:
        raise GazeError(f"{len(poses)} candidate views are more than the limit of {MAX_CANDIDATES}")
    return poses.reshape(-1, 4, 4)
