"""Writes the files that `bench.commands` reads."""

from pathlib import Path

import numpy as np

from active_gaze.simulator.noise import add_depth_noise
from active_gaze.simulator.stage import FIRST_RANGE_POSE, RANGE_CAMERA
from active_gaze.simulator.world import World
from bench.pose_scenes import SimulatedHead, make_grid
from gaze_common.formats.calibration import write_calibration
from gaze_common.formats.images import write_png
from pan_tilt_pose.dataset_folder import DatasetWriter


def write_inputs(directory: Path) -> None:
    """105 views of 640x480, a 640x480 depth frame of the mannequin, and a ball as clouds."""
    world, head, rng, survey = (
        World.staged(),
        SimulatedHead(),
        np.random.default_rng(0),
        DatasetWriter(directory / "survey"),
    )
    for angles in make_grid(range(-150, 151, 15), range(-30, 31, 15)):
        survey.add(head.capture_frame(world, angles), angles)
    camera = RANGE_CAMERA.resized(640, 480)
    depth = add_depth_noise(world.depth(camera, FIRST_RANGE_POSE), rng)
    write_png(directory / "depth.png", np.nan_to_num(1e3 * depth, posinf=0).astype(np.uint16))
    write_calibration(directory / "depth.yaml", camera)
    for count in (100, 3_000_000):
        directions = rng.normal(size=(count, 3))
        np.save(
            directory / f"{count}.npy",
            rng.normal(0.05 * directions / np.linalg.norm(directions, axis=1)[:, None], 5e-4),
        )
