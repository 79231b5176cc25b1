"""The views of the simulated room for training."""

import math
from pathlib import Path

import numpy as np

from active_gaze.simulator.noise import PixelNoise
from active_gaze.simulator.stage import COLOUR_CAMERA, head_pose
from active_gaze.simulator.world import World
from gaze_common.formats.images import convert_to_grey
from gaze_common.outputs import FileType, check_output
from pan_tilt_pose.dataset import Dataset
from pan_tilt_pose.dataset.collection.grid import plan_grid_views
from pan_tilt_pose.maps.pose_map import PoseMap
from pan_tilt_pose.maps.training import train

STEP_DEG = 20.0
SWEEP = {"pan_range_deg": [-80.0, 80.0], "tilt_range_deg": [-30.0, 10.0], "step_deg": STEP_DEG}  # for the collector
HEAD_RANGE = np.radians([[-159, -47], [159, 31]])  # of the emulated head: the lowest pan and tilt, then the highest


def ensure_map(path: Path, panorama: str) -> None:
    """Maps the head's full range from rendered views, without ROS. An existing map is kept."""
    if path.exists():
        PoseMap.load(path).warm_up()
        return
    check_output(path, FileType.MAP)
    print(f"Mapping the simulated room once, into {path}", flush=True)
    world, noise = World.staged(panorama), PixelNoise()
    angles = plan_grid_views(HEAD_RANGE, HEAD_RANGE, math.radians(STEP_DEG))
    frames = [noise.add_noise(convert_to_grey(world.colour(COLOUR_CAMERA, head_pose(*view)))) for view in angles]
    names = tuple(f"view {index}" for index in range(len(frames)))
    pose_map = train(Dataset(names, angles, lambda: iter(frames), COLOUR_CAMERA))
    pose_map.warm_up()
    pose_map.save(path)
