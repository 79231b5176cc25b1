"""Position and heading in a generated room, from a 2 m square surveyed every 20 cm and every 30 degrees."""

import itertools
import math
import sys
import time

import cv2
import numpy as np

from active_gaze.simulator.noise import PixelNoise
from active_gaze.simulator.rooms import generate_room
from active_gaze.simulator.stage import HEAD_POSITION, head_pose
from active_gaze.simulator.world import World
from gaze_common.camera import Camera
from pan_tilt_pose import Tracker, train
from pan_tilt_pose.dataset import Dataset
from pan_tilt_pose.pose import subtract_poses

CAMERA = Camera.from_fov(320, 240, math.radians(60))
STEPS, HEADINGS = np.linspace(-1, 1, 11), np.radians(np.arange(-180, 180, 30))
SURVEY = np.array([(heading, 0, x, y) for x, y, heading in itertools.product(STEPS, STEPS, HEADINGS)])
HELD_OUT = np.random.default_rng(0).uniform(-1, 1, (300, 4)) * (math.pi, 0, 1, 1)
LAP_ANGLES = np.linspace(0, math.tau, 300)  # one lap of a circle in 10 s
LAP = np.column_stack([LAP_ANGLES + math.pi / 2, 0 * LAP_ANGLES, 0.8 * np.cos(LAP_ANGLES), 0.8 * np.sin(LAP_ANGLES)])
# The same lap by odometry, in its own frame, with rotations 3% and distances 2% too long.
ODOMETRY = np.column_stack(
    [1.03 * LAP_ANGLES, 0 * LAP_ANGLES, np.sin(1.03 * LAP_ANGLES), 1 - np.cos(1.03 * LAP_ANGLES)]
)
ODOMETRY[:, 2:] *= 0.8 * 1.02 / 1.03
PIXEL_NOISE = PixelNoise()


def render_views(world, poses):
    camera_poses = (head_pose(pan, tilt, np.array([x, y, HEAD_POSITION[2]])) for pan, tilt, x, y in poses)
    return [
        PIXEL_NOISE.add_noise(cv2.cvtColor(world.colour(CAMERA, camera_pose), cv2.COLOR_BGR2GRAY))
        for camera_pose in camera_poses
    ]


def print_row(name, results, truths):
    """One row. Medians count rejected frames too; the worst errors are those of accepted ones."""
    start = time.process_time()
    results = list(results)
    milliseconds = 1e3 * (time.process_time() - start) / len(results)
    accepted = np.array([result.accepted for result in results])
    residuals = subtract_poses(np.array([result.pose.to_vector() for result in results]), truths)
    errors = np.column_stack([100 * np.linalg.norm(residuals[:, 2:], axis=1), np.degrees(np.abs(residuals[:, 0]))])
    figures = (
        100 * accepted.mean(),
        *np.median(errors, axis=0),
        *errors[accepted].max(axis=0, initial=0),
        milliseconds,
    )
    print(f"{name:20}" + "".join(f"{figure:12.2f}" for figure in figures))


def main():
    cv2.setNumThreads(1)
    seed = int(sys.argv[1]) if len(sys.argv) > 1 else 0
    world = World(generate_room(seed, table=False))
    survey, held_out, lap = (render_views(world, poses) for poses in (SURVEY, HELD_OUT, LAP))
    foreign = render_views(World(generate_room(seed + 1, table=False)), HELD_OUT[:100])
    dataset = Dataset(("",) * len(survey), SURVEY[:, :2], survey.__iter__, None, SURVEY[:, 2:])
    columns = ("% accepted", "median cm", "median deg", "worst cm", "worst deg", "CPU ms")
    print(" " * 20 + "".join(f"{column:>12}" for column in columns))
    for name, method in (("default", "aligned"), ("paper", "paper")):
        start = time.process_time()
        pose_map = train(dataset, method)
        seconds = time.process_time() - start
        print_row(f"{name}, one frame", map(pose_map.locate, held_out), HELD_OUT)
        print_row(f"{name}, gated lap", map(Tracker(pose_map).update, lap, ODOMETRY, np.arange(len(lap)) / 30), LAP)
        false_accept_count = sum(pose_map.locate(frame).accepted for frame in foreign)
        print(f"{name}: trained in {seconds:.0f} CPU s; accepted {false_accept_count} of {len(foreign)} foreign views")


if __name__ == "__main__":
    main()
