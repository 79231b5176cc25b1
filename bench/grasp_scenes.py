"""The objects and scenes that the grasp benchmarks share."""

import argparse
import math
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from active_gaze.simulator.objects import Mesh, make_mug
from gaze_common.formats.meshes import read_mesh
from superellipsoid_gaze import Grasp, GraspPlan

sys.path.append(str(Path(__file__).parents[1] / "test"))
from support import tabletops
from support.grasps import GraspScene, arrange_meshes


def build_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("meshes", nargs="*", help="in metres, z up; by default, generated boxes, cans and vessels")
    parser.add_argument("--scenes", type=int, default=12)
    parser.add_argument("--objects", type=int, default=5, help="in each scene")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def generate_scenes(arguments: argparse.Namespace) -> Iterator[tuple[GraspScene, np.ndarray, np.random.Generator]]:
    """Yields objects on a table, the pose of a first view, and a generator for its noise."""
    meshes = [Mesh(*read_mesh(path)) for path in arguments.meshes]
    for index in range(arguments.scenes):
        rng = np.random.default_rng([arguments.seed, index])
        pool = meshes or [
            make_mug(),
            tabletops.make_drill(),
            *(tabletops.sample_object(rng, ["box", "can", "ball", "bottle", "cup", "bowl"]) for _ in range(8)),
        ]
        chosen = [pool[k] for k in rng.choice(len(pool), arguments.objects, replace=len(pool) < arguments.objects)]
        pose = tabletops.make_orbit_pose(rng.uniform(0, math.tau), rng.uniform(0.6, 1.0), 0.8, 0.0)
        yield GraspScene(arrange_meshes(chosen, rng, gap=rng.uniform(0.03, 0.1))), pose, rng


def find_first_grasps(truth: GraspScene, plan: GraspPlan) -> dict[int, Grasp]:
    """Returns the most probable grasp of each true object that has one, by the index of its mesh."""
    best = reversed(plan.best_by_object.values())
    return {truth.find_mesh_index(grasp.pose[:3, 3]): grasp for grasp in best}
