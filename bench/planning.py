"""How long a plan takes, and how many views each policy needs. Meshes, in metres, may be named on the command line."""

import math
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import trimesh

from active_gaze.exploration import SENSOR
from active_gaze.simulator.noise import add_depth_noise
from active_gaze.simulator.objects import (
    Mesh,
    make_box,
    make_cylinder,
    make_ellipsoid,
    make_mannequin,
    merge_meshes,
    revolve_profile,
)
from active_gaze.simulator.stage import RANGE_CAMERA, TABLE_TOP
from active_gaze.simulator.world import World
from gaze_common.camera import Camera
from gaze_common.formats.meshes import read_mesh
from gaze_common.rotations import compute_head_rotation, make_pose_matrix
from superellipsoid_gaze import Planner, PlanOptions, Scan, fit_parts, fit_scene
from superellipsoid_gaze.planning.frames import scan_of_depth
from superellipsoid_gaze.planning.planner import build_object_scene
from superellipsoid_gaze.planning.sensor import build_facing_poses
from superellipsoid_gaze.shapes.geometry import sample_sphere
from superellipsoid_gaze.shapes.vectors import compute_norms

STARTS, VIEWS, MAX_VIEWS, COVERAGE = 8, 100, 10, 0.95
CAMERA = Camera.from_fov(200, 200, math.radians(40))


def translate_mesh(mesh: Mesh, x: float, y: float, z: float = 0.0) -> Mesh:
    return mesh.apply_transform(make_pose_matrix(np.eye(3), np.array([x, y, z])))


def measure_plan_times() -> None:
    clutter = [make_box((0.06, 0.1, 0.15)), make_cylinder(0.04, 0.12), make_ellipsoid(0.04)] * 2
    scenes = {
        "one box": [clutter[0].move_base_to(TABLE_TOP)],
        "mannequin": [make_mannequin().move_base_to(TABLE_TOP)],
        "six objects": [
            mesh.move_base_to(TABLE_TOP + 0.18 * np.array([i % 3 - 1, i // 3 - 0.5, 0]))
            for i, mesh in enumerate(clutter)
        ],
    }
    table, target = (
        make_box((0.9, 0.9, 0.03)).move_base_to(TABLE_TOP - (0, 0, 0.03)),
        TABLE_TOP + np.array([0, 0, 0.15]),
    )

    def make_dome_poses(count: int) -> np.ndarray:
        return build_facing_poses(target + 0.8 * sample_sphere(2 * count)[:count], target)

    print(f"{'CPU ms a plan':<14}{'parts':>6}{'frames':>14}{'200 candidates':>16}{'2,000':>8}")
    for name, meshes in scenes.items():
        world, rng = World(None, [table, *meshes]), np.random.default_rng(0)
        for camera, views in ((RANGE_CAMERA.resized(640, 480), 1), (RANGE_CAMERA, 4)):
            poses = make_dome_poses(8)[-views:]
            clouds = [camera.unproject_depth(add_depth_noise(world.depth(camera, pose), rng)) for pose in poses]
            scans = [
                Scan(cloud @ pose[:3, :3].T + pose[:3, 3], pose[:3, 3], orientation=pose[:3, :3], camera=camera)
                for cloud, pose in zip(clouds, poses, strict=True)
            ]
            scene, row = fit_scene(scans), []
            for candidates in (make_dome_poses(200), make_dome_poses(2000)):
                times = []
                for _ in range(15):
                    start = time.process_time()
                    Planner(PlanOptions(coverage=1, least_gain=1e-4), SENSOR).plan(scene, candidates)
                    times.append(1e3 * (time.process_time() - start))
                row.append(np.median(times))
            frames = f"{views} x {camera.width}x{camera.height}"
            print(f"{name:<14}{len(scene.parts):>6}{frames:>14}{row[0]:>16.1f}{row[1]:>8.1f}", flush=True)


class CoverageTrial:
    """A mesh that floats at random angles, with a scan and the truly seen surface from each candidate pose."""

    def __init__(self, mesh: Mesh, rng: np.random.Generator) -> None:
        mesh = translate_mesh(mesh, *-mesh.bounds.mean(axis=0))
        mesh = mesh.apply_transform(make_pose_matrix(compute_head_rotation(*rng.uniform(-3, 3, 3)), np.zeros(3)))
        body, world = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False), World(None, [mesh])
        points, faces = trimesh.sample.sample_surface(body, 2000, seed=0)
        self.poses = build_facing_poses(
            max(3.3 * compute_norms(mesh.vertices).max(), 0.5) * sample_sphere(VIEWS), np.zeros(3)
        )
        self.scans, visible = [], []
        for pose in self.poses:
            depth, local = world.depth(CAMERA, pose), (points - pose[:3, 3]) @ pose[:3, :3]
            column, row = CAMERA.project_points(local).round().astype(int).T
            cosines = np.sum(body.face_normals[faces] * (pose[:3, 3] - points), axis=1) / compute_norms(local)
            tolerance = 2 * local[:, 2] / CAMERA.fx / cosines.clip(0.1)  # the depth that a pixel or two spans
            visible.append((cosines > math.cos(math.radians(80))) & ~(depth[row, column] < local[:, 2] - tolerance))
            self.scans.append(scan_of_depth(add_depth_noise(depth, rng), CAMERA, pose, SENSOR))
        self.visible = np.array(visible)[:, np.any(visible, axis=0)]

    def count_views(self, policy: Callable[["CoverageTrial", list[int]], int | None], first: int) -> int:
        used = [first]
        while self.visible[used].any(axis=0).mean() < COVERAGE and len(used) < MAX_VIEWS:
            if (choice := policy(self, used)) is None:
                return MAX_VIEWS
            used.append(choice)
        return len(used)


def choose_random(trial: CoverageTrial, used: list[int]) -> int:
    return int(np.random.default_rng(used).choice(np.setdiff1d(np.arange(VIEWS), used)))


def choose_farthest(trial: CoverageTrial, used: list[int]) -> int:
    return int((trial.poses[:, :3, 2] @ trial.poses[used, :3, 2].T).max(axis=1).argmin())


def make_planner_policy(strategy: str) -> Callable[[CoverageTrial, list[int]], int | None]:
    """With no stop rule, like the baselines: a new planner each time has no history, and any gain will do."""

    def choose_view(trial: CoverageTrial, used: list[int]) -> int | None:
        scans = [trial.scans[index] for index in used]
        planner = Planner(PlanOptions(strategy, coverage=1, least_gain=1e-4, travel_cost=0, turn_cost=0), SENSOR)
        return planner.plan(build_object_scene(fit_parts(scans), scans), trial.poses).index

    return choose_view


def compare_policies(meshes: dict[str, Mesh]) -> None:
    policies = {"random": choose_random, "farthest": choose_farthest} | {
        name: make_planner_policy(name) for name in ("ascent", "peak", "lookahead")
    }
    print(f"\n{f'views to see {COVERAGE:.0%}':<20}" + "".join(f"{name:>11}" for name in policies))
    rng, rows = np.random.default_rng(0), []
    for name, mesh in meshes.items():
        trial, starts = CoverageTrial(mesh, rng), rng.choice(VIEWS, STARTS, replace=False).tolist()
        rows.append([np.mean([trial.count_views(policy, first) for first in starts]) for policy in policies.values()])
        print(f"{name:<20}" + "".join(f"{views:>11.2f}" for views in rows[-1]), flush=True)
    print(f"{'mean':<20}" + "".join(f"{views:>11.2f}" for views in np.mean(rows, axis=0)))


def main() -> None:
    meshes = {Path(path).stem: Mesh(*read_mesh(path)) for path in sys.argv[1:]} or {
        "ball": make_ellipsoid(0.05),
        "box": make_box((0.05, 0.1, 0.18)),
        "can": make_cylinder(0.035, 0.11),
        "bottle": revolve_profile(0.04 * np.array([0, 1, 1, 0.4, 0.4, 0]), 0.2 * np.array([0, 0, 0.6, 0.8, 1, 1])),
        "hammer": merge_meshes([make_cylinder(0.013, 0.26), translate_mesh(make_box((0.11, 0.03, 0.03)), 0, 0, 0.14)]),
        "mannequin": make_mannequin(),
    }
    measure_plan_times()
    compare_policies(meshes)


if __name__ == "__main__":
    main()
