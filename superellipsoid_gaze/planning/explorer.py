"""The measure, fit and plan loop, free of ROS. The planner node and `shape explore` both run it."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.rotations import make_pose_matrix
from superellipsoid_gaze.grasping.grasps import plan_grasps
from superellipsoid_gaze.planning.changes import (
    SPARSE_FRACTION,
    Change,
    ChangeDetector,
    is_same_scene,
)
from superellipsoid_gaze.planning.frames import build_scan
from superellipsoid_gaze.planning.improvement import ImprovementMap
from superellipsoid_gaze.planning.occlusion import MIN_VOXEL_POINTS, OccupancyGrid
from superellipsoid_gaze.planning.patches import SurfacePatches
from superellipsoid_gaze.planning.planner import Plan, Planner
from superellipsoid_gaze.planning.robots import Arm, ViewProvider
from superellipsoid_gaze.planning.sensor import build_facing_poses, compute_view_distance, compute_view_distances
from superellipsoid_gaze.scene.options import SceneOptions
from superellipsoid_gaze.scene.scene import Scene
from superellipsoid_gaze.scene.scene_fit import fit_parts, fit_scene
from superellipsoid_gaze.sensing.scan import Scan
from superellipsoid_gaze.shapes.geometry import Superellipsoid
from superellipsoid_gaze.shapes.hollow import HollowModel
from superellipsoid_gaze.shapes.vectors import compute_norms

MAX_VIEWS = 12
MAX_RESTING_DISTANCE = 0.1  # in units of `compute_view_distances`


@dataclass(frozen=True, eq=False)
class ExplorationStep:
    """The scene after a view, and the plan for the next."""

    scene: Scene
    patches: SurfacePatches | None  # None if there is no object
    improvement: ImprovementMap | None  # likewise
    plan: Plan


class Explorer:
    """Only `update_plan` is slow. While one thread runs it, another may call the rest."""

    def __init__(
        self,
        planner: Planner | None = None,
        robot: ViewProvider | None = None,
        max_views: int = MAX_VIEWS,
        options: SceneOptions | None = None,
        stored: Scene | None = None,
    ) -> None:
        """`stored` is a scene from `load_scene`, which the views add to."""
        self.planner, self.robot = planner or Planner(), robot or Arm()
        self.scans: tuple[Scan, ...] = ()  # one for each view, oldest first
        self._poses, self._max_views = np.empty((0, 4, 4)), max_views
        self._planner_events: deque[Callable[[], None]] = deque()  # for the planner, which only `update_plan` touches
        self._resting: tuple[Array, ChangeDetector] | None = None  # the sensor's pose, and the detector for it
        self._displaced: tuple[Scan, tuple[Scan, ...], Array] | None = None  # reference, scans and poses before ADDED
        self._fitted: tuple[Scan, ...] = ()
        self._scene, self._options = stored or Scene(), options or SceneOptions()
        self._patches: SurfacePatches | None = None
        self._improvement: ImprovementMap | None = None

    @property
    def needs_update(self) -> bool:
        """Whether views or refusals have arrived since the last `update_plan`."""
        return bool(self._planner_events) or self.scans is not self._fitted

    def is_new_view(self, pose: Array) -> bool:
        """Returns whether a 4x4 sensor pose differs enough from those of the kept views."""
        return bool((compute_view_distances(pose[None], self._poses) >= 1).all())

    def may_propose(self, pose: Array) -> bool:
        """Returns whether a view from the last `update_plan` is still valid: not reached, and no refusal since."""
        return not self._planner_events and self.is_new_view(pose)

    def add_view(self, scan: Scan, pose: Array) -> bool:
        """Stores a view, unless it is blank; returns whether it did. Past the limit, one view is evicted."""
        if scan.is_blank:
            return False
        scans, poses = [*self.scans, scan], np.concatenate([self._poses, pose[None]])
        if len(scans) > self._max_views:
            evicted = _select_evicted_view(scans, poses)
            if evicted == len(self.scans):
                return False
            del scans[evicted]
            poses = np.delete(poses, evicted, axis=0)
        self.scans, self._poses = tuple(scans), poses
        self._set_reference(scan, pose)
        return True

    def check_for_change(self, scan: Scan, pose: Array, time: float) -> None:
        """Takes a frame that is no new view, at `time` in seconds. A confirmed change replaces the view from there."""
        if scan.is_blank:
            return
        if self._resting is None or compute_view_distance(pose, self._resting[0]) > MAX_RESTING_DISTANCE:
            self._set_reference(scan, pose)
        elif self._displaced is not None and is_same_scene(self._displaced[0], scan):  # it was an occluder after all
            reference, self.scans, self._poses = self._displaced
            self._planner_events.append(self.planner.clear_history)
            self._set_reference(reference, pose)
        elif (change := self._resting[1].confirm_change(scan, time)) is not Change.NONE:
            displaced = self._displaced or (self._resting[1].reference, self.scans, self._poses)
            self._replace_view(scan, pose)
            self._displaced = displaced if change is Change.ADDED else None

    def _set_reference(self, scan: Scan, pose: Array) -> None:
        self._resting, self._displaced = (pose, ChangeDetector(scan)), None

    def _replace_view(self, scan: Scan, pose: Array) -> None:
        """Replaces the view from this pose. As the newest, it overrides the others where it contradicts them."""
        kept = np.delete(np.arange(len(self.scans)), compute_view_distances(pose[None], self._poses).argmin())
        self._planner_events.append(self.planner.clear_history)
        self.scans, self._poses = (*(self.scans[index] for index in kept), scan), np.vstack([self._poses[kept], [pose]])
        self._set_reference(scan, pose)

    def set_target(self, target: int) -> None:
        self._planner_events.append(partial(self.planner.set_target, target))

    def refuse(self, pose: Array) -> None:
        self._planner_events.append(partial(self.planner.refuse, pose))

    def skip(self, pose: Array) -> None:
        self._planner_events.append(partial(self.planner.skip, pose))

    def update_plan(self) -> ExplorationStep:
        """Fits the views, if they have changed, and plans the next."""
        while self._planner_events:
            self._planner_events.popleft()()
        scans = self.scans
        sensor = self.planner.sensor.with_camera_fov(scans)
        if scans is not self._fitted:
            self._fitted = scans
            self._scene = fit_scene(scans, self._scene, **vars(self._options))
            self._patches = SurfacePatches.from_scene(self._scene)
            self._improvement = None if self._patches is None else ImprovementMap.from_patches(self._patches, sensor)
        plan = self.planner.plan_for_patches(self._patches, self.robot.candidates(self._scene, sensor))
        return ExplorationStep(self._scene, self._patches, self._improvement, plan)


def _select_evicted_view(scans: list[Scan], poses: Array) -> int:
    """Returns the index of a view that is mostly dropout or, failing that, of the older of the two closest views."""
    point_counts = np.array([len(scan.points) for scan in scans])
    if point_counts.min() < SPARSE_FRACTION * np.median(point_counts):
        return int(point_counts.argmin())
    distances = compute_view_distances(poses, poses) + np.where(np.tri(len(poses), dtype=bool), np.inf, 0)
    return int(distances.min(axis=1).argmin())


def warm_up() -> None:
    """Compiles every kernel of the loop, or loads it from numba's cache, by exploring a small scene."""
    camera, explorer = Camera.from_fov(160, 120, 0.8), Explorer()
    boxes = [((0.4, 0.4, 0.01), (0, 0, -0.01)), ((0.03, 0.03, 0.1), (0, 0.1, 0.1)), ((0.1, 0.02, 0.02), (0, 0.1, 0.02))]
    boxes += [((0.06, 0.06, 0.03), (0, -0.08, 0.03)), ((0.055, 0.055, 0.1), (0, -0.08, 0.105))]  # a vessel, its cavity
    *solids, outer, cavity = (
        Superellipsoid(np.array(size), np.array([0.2, 0.9]), make_pose_matrix(np.eye(3), np.array(centre, float)))
        for size, centre in boxes
    )
    solids.append(HollowModel(outer.size, outer.exponents, outer.pose, np.zeros((11, 11)), cavity=cavity))
    rays = camera.unproject_depth(np.ones((camera.height, camera.width))).reshape(-1, 3)
    rays /= compute_norms(rays)[:, None]
    for pose in build_facing_poses(np.array([[0.4, 0.2, 0.5], [-0.4, -0.3, 0.5]]), np.zeros(3)):
        ranges = np.fmin.reduce([solid.cast(pose[:3, 3], rays @ pose[:3, :3].T) for solid in solids])
        explorer.add_view(build_scan(rays * ranges[:, None], pose, explorer.planner.sensor), pose)
        plan_grasps(explorer.update_plan().scene)
    grid = OccupancyGrid(np.zeros((MIN_VOXEL_POINTS, 3)), np.zeros(3), 1.0)  # this scene has too few unmodelled points
    grid.apply_voxels(np.ones((1, 1), np.float32), np.ones((1, 3)), np.zeros((1, 3)))
    fit_parts([Scan(solids[1].surface(2000).points)])  # the search that a lone object gets
