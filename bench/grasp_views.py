"""How many views each policy needs for a sure grasp of one object: `python -m bench.grasp_views`."""

import numpy as np

from active_gaze.exploration import SENSOR
from active_gaze.simulator.stage import RANGE_CAMERA, TABLE_TOP
from bench.grasp_scenes import GraspScene, build_parser, find_first_grasps, generate_scenes
from superellipsoid_gaze import Arm, Grasp, Planner, PlanOptions, Scene, fit_scene, plan_grasps
from superellipsoid_gaze.planning.sensor import build_facing_poses
from superellipsoid_gaze.shapes.geometry import sample_sphere

THRESHOLD, MAX_VIEWS, DISTANCE = 0.9, 6, 0.7
POLICIES = ("farthest", "lookahead", "grasp")


def find_target_id(truth: GraspScene, scene: Scene, index: int) -> int | None:
    """Returns the id of the largest object that is modelled on mesh `index`."""
    bodies = [body for body in scene.objects if truth.find_mesh_index(body.parts[0].centre) == index]
    return max(bodies, key=lambda body: body.parts[0].radius).id if bodies else None


def choose_view(policy: str, scene: Scene, target: int | None, poses: np.ndarray) -> int:
    """No policy may stop: when a planner would, the farthest view is taken."""
    if policy != "farthest" and target is not None:
        options = PlanOptions(policy, 1, 1e-4, travel_cost=0, turn_cost=0, target=target, grasp_probability=1)
        if (index := Planner(options, SENSOR).plan(scene, poses).index) is not None:
            return index
    taken = np.array([scan.orientation[:, 2] for scan in scene.scans])
    return int((poses[:, :3, 2] @ taken.T).max(axis=1).argmin())


def run_policy(policy: str, truth: GraspScene, scene: Scene, index: int, is_arm: bool) -> tuple[int, Grasp | None]:
    """Returns the number of views, counting the one in `scene`, and the last best grasp of mesh `index`."""
    directions, centre = sample_sphere(160), np.append(truth.meshes[index].bounds.mean(axis=0)[:2], TABLE_TOP[2])
    poses = build_facing_poses(centre + DISTANCE * directions[directions[:, 2] > 0.2], centre)  # all face the target
    rng, grasp = np.random.default_rng(index), None
    while len(scene.scans) < MAX_VIEWS and (grasp is None or grasp.probability < THRESHOLD):
        poses = Arm().candidates(scene, SENSOR) if is_arm else poses
        pose = poses[choose_view(policy, scene, find_target_id(truth, scene, index), poses)]
        scene = fit_scene([*scene.scans, truth.scan(pose, rng, camera=RANGE_CAMERA)], scene)
        grasp = find_first_grasps(truth, plan_grasps(scene)).get(index)
    return len(scene.scans), grasp


def main() -> None:
    results: dict[str, list[tuple[int, bool, bool]]] = {policy: [] for policy in POLICIES}
    parser = build_parser(__doc__)
    parser.add_argument("--arm", action="store_true", help="candidates round every object, as in the planner node")
    arguments = parser.parse_args()
    for truth, view, rng in generate_scenes(arguments):
        scene = fit_scene([truth.scan(view, rng, camera=RANGE_CAMERA)])
        for index, first in find_first_grasps(truth, plan_grasps(scene, min_probability=0)).items():
            for policy in POLICIES if first.probability < THRESHOLD else ():
                views, grasp = run_policy(policy, truth, scene, index, arguments.arm)
                is_reached = grasp is not None and grasp.probability >= THRESHOLD
                results[policy].append((views, is_reached, grasp is not None and not truth.find_failure(grasp.pose)))

    table = np.array(list(results.values()), float)
    is_attainable = table[:, :, 1].any(axis=0)
    print(f"{table.shape[1]} objects below {THRESHOLD} after one view; some policy raised {is_attainable.sum()} to it")
    print(f"{'':<12}{'added views':>13}{'for those':>11}{'reached %':>11}{'held %':>8}")
    for policy, rows in zip(POLICIES, table, strict=True):
        views, reached, held = rows.mean(axis=0)
        attained = rows[is_attainable, 0].mean()
        print(f"{policy:<12}{views - 1:13.2f}{attained - 1:11.2f}{100 * reached:11.0f}{100 * held:8.0f}")


if __name__ == "__main__":
    main()
