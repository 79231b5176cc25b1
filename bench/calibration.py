"""Self-calibration, a moved base and cheap maps: `python -m bench.calibration [PANORAMA]`."""

import math
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from active_gaze.simulator.world import World
from bench.pose_scenes import SimulatedHead, build_worlds, compute_error_deg, make_grid, sample_angles
from gaze_common.arrays import Array
from gaze_common.camera import Camera
from pan_tilt_pose import PoseMap, train

CHEAP_LENS = replace(Camera.from_fov(640, 480, math.radians(55)), distortion=(-0.15,))
CHEAP = SimulatedHead(CHEAP_LENS, math.radians(2), lens_offset=(0.04, 0.0, 0.03))
SURVEY = make_grid(range(-90, 91, 15), range(-30, 31, 15))
SIGNS = np.array([-1, 1])
POSE_COUNT = 60


def run_trial(
    name: str, pose_map: PoseMap, head: SimulatedHead, world: World, poses: Array, signs: Array | int = 1
) -> None:
    estimates = [pose_map.locate(head.capture_frame(world, pose)) for pose in poses]
    accepted = [
        (e, np.array([e.pan, e.tilt]), signs * pose) for e, pose in zip(estimates, poses, strict=True) if e.accepted
    ]
    errors = np.array([compute_error_deg(estimated, truth) for _, estimated, truth in accepted])
    line = f"{name:42}{len(accepted):3}/{len(poses)} accepted, {np.sum(errors > 0.5)} over 0.5 degrees"
    if accepted:
        inside = [
            (estimated - truth) @ np.linalg.solve(e.covariance, estimated - truth) < 5.99
            for e, estimated, truth in accepted
        ]
        line += f"; median {np.median(errors):.4f}, worst {errors.max():.4f}; {np.mean(inside):.0%} in the 95% ellipse"
    reasons = Counter(estimate.rejection.label for estimate in estimates if not estimate.accepted)
    print(line + "".join(f"; {count} {reason}" for reason, count in reasons.most_common()))


def measure_megabytes(pose_map: PoseMap) -> float:
    with tempfile.TemporaryDirectory() as directory:
        pose_map.save(Path(directory) / "room.map")
        return (Path(directory) / "room.map").stat().st_size / 1e6


def benchmark_cheap_head(world: World, rng: np.random.Generator) -> None:
    print(f"A cheap head: focal length {CHEAP_LENS.fx:.1f}, k1 -0.15, rolled 2 degrees, lens 4 cm ahead and 3 cm up,")
    print("pan positive right, labels off by 0.3 degrees and two of them by 5. Training reports:")
    label_noise = rng.normal(0, math.radians(0.3), SURVEY.shape)
    labels = SIGNS * SURVEY + label_noise - label_noise.mean(axis=0)
    labels[[17, 40], [0, 1]] += math.radians(5)
    pose_map, poses = train(CHEAP.capture_survey(world, SURVEY, labels)), sample_angles(SURVEY, POSE_COUNT, rng)
    print("".join(f"    {line}\n" for line in pose_map.summary()))
    changes = {
        "unchanged": CHEAP,
        **{f"base moved {cm} cm": replace(CHEAP, base_offset=(0, cm / 100, 0)) for cm in (1, 2, 5, 20)},
        **{f"zoomed {step}%": replace(CHEAP, camera=CHEAP_LENS.magnify(1 + step / 100)) for step in (1, 3, 10)},
        "camera rolled 1 degree more": replace(CHEAP, roll=math.radians(3)),
    }
    for name, head in changes.items():
        run_trial(name, pose_map, head, world, poses, SIGNS)


def benchmark_faulty_surveys(world: World, rng: np.random.Generator) -> None:
    head, angles = SimulatedHead(), make_grid(range(-45, 46, 15), range(-15, 16, 15))
    directions = np.sign(np.diff(angles, axis=0, prepend=-np.inf)) * (1, 0)
    surveys = {
        "0.5 degrees of backlash in pan": head.capture_survey(world, angles, angles + math.radians(0.25) * directions),
        "a calibration 10% too long": head.capture_survey(world, angles, camera=head.camera.magnify(1.1)),
    }
    for name, survey in surveys.items():
        pose_map = train(survey)
        run_trial(name, pose_map, head, world, sample_angles(angles, POSE_COUNT, rng))
        print(f"    {pose_map.summary()[-1]}")


def benchmark_small_surveys(world: World, rng: np.random.Generator) -> None:
    surveys = {
        "78 by 27 degrees": make_grid(np.linspace(-39, 39, 5), (-13.5, 0, 13.5)),
        "360 by 90 degrees": make_grid(range(-180, 180, 15), range(-45, 46, 15)),
    }
    for name, angles in surveys.items():
        pose_map = train(SimulatedHead().capture_survey(world, angles))
        run_trial(
            f"{name}, {len(angles)} views, {measure_megabytes(pose_map):.1f} MB",
            pose_map,
            SimulatedHead(),
            world,
            sample_angles(angles, POSE_COUNT, rng),
        )


def main() -> None:
    cv2.setNumThreads(1)
    world, rng = build_worlds(sys.argv[1:2], 1)[0], np.random.default_rng(0)
    for benchmark in (benchmark_cheap_head, benchmark_faulty_surveys, benchmark_small_surveys):
        benchmark(world, rng)
        print()


if __name__ == "__main__":
    main()
