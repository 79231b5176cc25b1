"""First grasps from one view, lifted in MuJoCo, beside antipodal sampling: `python -m bench.grasp_physics`."""

import time
from itertools import pairwise

import numpy as np

from bench.grasp_baseline import sample_antipodal_grasps
from bench.grasp_scenes import build_parser, find_first_grasps, generate_scenes
from bench.grasp_simulation import LiftTrial
from superellipsoid_gaze import Gripper, fit_scene, plan_grasps

PROBABILITY_BINS = (0, 0.5, 0.8, 0.9, 1)


def main() -> None:
    gripper, times, probabilities = Gripper(), [], []
    outcomes: dict[str, list[tuple[bool, bool, bool]]] = {"plan_grasps": [], "antipodal sampling": []}
    for number, (truth, view, rng) in enumerate(generate_scenes(build_parser(__doc__).parse_args())):
        scan = truth.scan(view, rng, is_structured_light=number % 2 == 1)
        scene, start = fit_scene([scan]), time.process_time()
        plan = plan_grasps(scene, gripper)
        times.append(time.process_time() - start)
        grasps, baseline = find_first_grasps(truth, plan), sample_antipodal_grasps(scan, truth, gripper)
        for index in range(len(truth.meshes)):
            trial, grasp = LiftTrial(truth, index, gripper), grasps.get(index)
            probabilities.append(grasp.probability if grasp else np.nan)
            for rows, pose in zip(outcomes.values(), (grasp and grasp.pose, baseline.get(index)), strict=True):
                is_planned = pose is not None
                is_closure = is_planned and not truth.find_failure(pose, gripper)
                rows.append((is_planned, is_closure, is_planned and trial.lift_object(pose)))

    print(f"{len(probabilities)} objects{'a grasp %':>20}{'force closure %':>17}{'lifted %':>10}{'failures':>10}")
    for name, rows in outcomes.items():
        planned, closure, lifted = 100 * np.mean(rows, axis=0)
        print(f"{name:<20}{planned:10.0f}{closure:17.0f}{lifted:10.0f}{sum(not row[2] for row in rows):10}")
    print(f"\n{'probability':<12}{'grasps':>8}{'stated %':>10}{'force closure %':>17}{'lifted %':>10}")
    table = np.column_stack([probabilities, outcomes["plan_grasps"]])
    for low, high in pairwise(PROBABILITY_BINS):
        if len(rows := table[(table[:, 0] > low) & (table[:, 0] <= high)]):
            stated, _, closure, lifted = 100 * rows.mean(axis=0)
            print(f"{f'{low} to {high}':<12}{len(rows):8}{stated:10.0f}{closure:17.0f}{lifted:10.0f}")
    print(f"\nplan_grasps: median {1e3 * np.median(times):.0f} ms of CPU time for a scene")


if __name__ == "__main__":
    main()
