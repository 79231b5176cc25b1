"""The 1994 experiment with and without the gate; the camera delay that the gate finds; the cost of an update."""

import math
import time

import cv2
import numpy as np

from active_gaze.simulator.noise import PixelNoise
from active_gaze.simulator.rooms import generate_room
from active_gaze.simulator.stage import COLOUR_CAMERA, head_pose
from active_gaze.simulator.world import World
from pan_tilt_pose import Estimate, Gate, train
from pan_tilt_pose.dataset import Dataset
from pan_tilt_pose.stream import StreamGate

GRID = np.radians([(pan, tilt) for tilt in np.arange(10) * 3 - 13.5 for pan in np.arange(27) * 3 - 39])
HELD_OUT = np.arange(len(GRID)) % 7 == 0
STAMPS = np.arange(300) / 30
STEP = math.radians(0.05)  # of the head
PIXEL_NOISE = PixelNoise()


def sample_path(stamp):
    return np.radians([36, 12]) * np.sin(stamp * np.array([0.8, 1.5]))


def simulate_reckoning(stamp):
    """With an unknown start, a scale error of 1%, 0.2 degrees of backlash, and whole steps."""
    backlash = math.radians(0.1) * np.sign(sample_path(stamp + 1e-3) - sample_path(stamp))
    return STEP * np.round((1.01 * sample_path(stamp) + backlash + (0.1, -0.05)) / STEP)


def compute_mean_error(results, truths):
    return np.degrees(np.linalg.norm([(result.pan, result.tilt) for result in results] - truths, axis=1)).mean()


def run_paper_experiment(seed):
    world, path = World(generate_room(seed)), np.array([sample_path(stamp) for stamp in STAMPS])

    def render_views(poses):
        colours = (world.colour(COLOUR_CAMERA, head_pose(*pose)) for pose in poses)
        return (PIXEL_NOISE.add_noise(cv2.cvtColor(colour, cv2.COLOR_BGR2GRAY)) for colour in colours)

    survey = list(render_views(GRID[~HELD_OUT]))
    pose_map = train(Dataset(("",) * len(survey), GRID[~HELD_OUT], survey.__iter__), "paper")
    ungated, gate, start = [pose_map.locate(frame) for frame in render_views(path)], Gate(), time.process_time()
    fused = [
        gate.update(estimate, simulate_reckoning(stamp), stamp) for estimate, stamp in zip(ungated, STAMPS, strict=True)
    ]
    milliseconds = 1e3 * (time.process_time() - start) / len(STAMPS)
    return (
        compute_mean_error(map(pose_map.locate, survey), GRID[~HELD_OUT]),
        compute_mean_error(map(pose_map.locate, render_views(GRID[HELD_OUT])), GRID[HELD_OUT]),
        compute_mean_error(ungated, path),
        compute_mean_error(fused, path),
        milliseconds,
    )


def measure_late_camera(delay):
    """Exact estimates at 30 Hz and joint states at 50 Hz, with one true slip after 7 s."""
    stream, gate, sent, used, seconds = StreamGate(), Gate(), 0, 0, np.zeros(2)
    for stamp in STAMPS:
        while sent / 50 <= stamp:
            stream.add_joint_state(sent / 50, simulate_reckoning(sent / 50) + 0.05 * (sent > 350))
            sent += 1
        estimate = Estimate(True, "", *sample_path(stamp - delay), 1e-8 * np.eye(2), refined=True)
        reckoned, start = simulate_reckoning(stamp - delay), time.process_time()
        used += stream.update(estimate, stamp).accepted
        middle = time.process_time()
        gate.update(estimate, reckoned, stamp)
        seconds += (middle - start, time.process_time() - middle)
    return 1e3 * stream.delay, stream.slips, 100 * used / len(STAMPS), *(1e3 * seconds / len(STAMPS))


def print_table(title, columns, rows):
    print(f"{title:12}" + "".join(f"{column:>14}" for column in columns))
    for name, figures in rows:
        print(f"{name:<12}" + "".join(f"{figure:14.2f}" for figure in figures))


def main():
    cv2.setNumThreads(1)
    columns = ("training deg", "held-out deg", "ungated deg", "gated deg", "gate ms")
    print_table("paper, room", columns, ((seed, run_paper_experiment(seed)) for seed in range(3)))
    columns = ("found ms", "slips", "% used", "StreamGate ms", "Gate ms")
    print_table("delay ms", columns, ((delay, measure_late_camera(delay / 1e3)) for delay in (0, 50, 150, 300)))


if __name__ == "__main__":
    main()
