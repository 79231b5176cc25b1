"""The measure, fit and plan loop with the simulator's range sensor, without ROS."""

from collections.abc import Callable, Iterator

import numpy as np

from active_gaze.simulator.noise import add_depth_noise
from active_gaze.simulator.stage import FIRST_RANGE_POSE, RANGE_CAMERA, RANGE_LIMITS, TABLE_TOP, within_reach
from active_gaze.simulator.world import World
from gaze_common.arrays import Array
from superellipsoid_gaze.planning.explorer import ExplorationStep, Explorer
from superellipsoid_gaze.planning.frames import scan_of_depth
from superellipsoid_gaze.planning.options import PlanOptions
from superellipsoid_gaze.planning.patches import MIN_HEIGHT
from superellipsoid_gaze.planning.planner import Planner
from superellipsoid_gaze.planning.robots import ViewProvider
from superellipsoid_gaze.planning.sensor import Sensor, build_facing_poses
from superellipsoid_gaze.scene.scene import Scene
from superellipsoid_gaze.shapes.geometry import sample_sphere
from superellipsoid_gaze.shapes.vectors import compute_norms

SENSOR = Sensor(RANGE_CAMERA.fov, *RANGE_LIMITS)


def simulate_exploration(
    world: World,
    options: PlanOptions | None = None,
    robot: ViewProvider | None = None,
    seed: int = 0,
    start: Array = FIRST_RANGE_POSE,
    reachable: Callable[[Array], bool] = within_reach,
) -> Iterator[ExplorationStep]:
    """Yields a step per view, until the planner stops. Views at positions that are not `reachable` are refused."""
    explorer, rng = Explorer(Planner(options, SENSOR), robot), np.random.default_rng(seed)
    pose: Array | None = start
    while pose is not None:
        depth = add_depth_noise(world.depth(RANGE_CAMERA, pose), rng)
        if not explorer.add_view(scan_of_depth(depth, RANGE_CAMERA, pose, SENSOR), pose):
            explorer.skip(pose)
        step = explorer.update_plan()
        while (pose := step.plan.pose) is not None and not reachable(pose[:3, 3]):
            explorer.refuse(pose)
            step = explorer.update_plan()
        yield step


def sample_true_surface(world: World, count: int = 2000) -> Array:
    """Returns noise-free points of the objects on the table, as far as they are visible from above it."""
    directions, bounds, objects = sample_sphere(48), world.objects.bounds, World(None, [world.objects])
    centre, distance = bounds.mean(axis=0), SENSOR.compute_standoff(float(np.linalg.norm(np.ptp(bounds, axis=0))) / 2)
    poses = build_facing_poses(centre + distance * directions, centre)
    scans = [
        scan_of_depth(objects.depth(RANGE_CAMERA, pose), RANGE_CAMERA, pose, SENSOR)
        for pose in poses[poses[:, 2, 3] > TABLE_TOP[2]]
    ]
    points = np.concatenate([scan.points for scan in scans])
    return np.random.default_rng(0).choice(points[points[:, 2] > TABLE_TOP[2] + MIN_HEIGHT], count)


def compare_with_truth(scene: Scene, truth: Array, confidence: float) -> tuple[Array, Array]:
    """Returns each true point's distance from the nearest part, and whether a part's shell contains it."""
    errors, in_shell = np.full(len(truth), np.inf), np.zeros(len(truth), bool)
    for part in scene.parts:
        closest_points = part.nearest(truth)
        gaps = compute_norms(truth - closest_points)
        errors, in_shell = np.minimum(errors, gaps), in_shell | (gaps <= part.shell(closest_points, confidence))
    return errors, in_shell
