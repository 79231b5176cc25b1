"""Recognition of 20 regions: two positions, 80 cm apart, in each of ten generated rooms.

Training the maps takes most of the time. Give a directory as the argument to keep them for the next run.
"""

import math
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from active_gaze.simulator.noise import PixelNoise
from active_gaze.simulator.rooms import generate_room
from active_gaze.simulator.stage import COLOUR_CAMERA, head_pose
from active_gaze.simulator.world import World
from gaze_common.progress import show_progress
from pan_tilt_pose import Tracker, train
from pan_tilt_pose.atlas import Atlas
from pan_tilt_pose.dataset import Dataset

ROOM_COUNT = 10
POSITIONS = {"a": (0.0, -0.4, 1.3), "b": (0.0, 0.4, 1.3)}
UNMAPPED_POSITION = (0.3, 0.0, 1.3)
RANGE = np.radians([40, 15])
SURVEY = np.radians([(pan, tilt) for pan in range(-40, 41, 20) for tilt in (-15, 0, 15)])
STAY, TRANSIT, SINGLES = 60, 10, 15  # frames: tracked in a region, between regions, and located with no history
PIXEL_NOISE = PixelNoise()


def capture_frame(world, position, angles):
    return PIXEL_NOISE.add_noise(
        cv2.cvtColor(world.colour(COLOUR_CAMERA, head_pose(*angles, np.array(position))), cv2.COLOR_BGR2GRAY)
    )


def build_atlas(directory):
    """Trains the maps that the directory lacks. The atlas's one path leads through all regions."""
    names = [f"{room}{position}" for room in range(ROOM_COUNT) for position in POSITIONS]
    for name in show_progress(names, "training"):
        if not (directory / f"{name}.map").exists():
            world = World(generate_room(int(name[:-1])))
            frames = [capture_frame(world, POSITIONS[name[-1]], angles) for angles in SURVEY]
            train(Dataset(("",) * len(frames), SURVEY, frames.__iter__, COLOUR_CAMERA)).save(directory / f"{name}.map")
    regions = ", ".join(f"{name}: {name}.map" for name in names)
    (directory / "atlas.yaml").write_text(f"regions: {{{regions}}}\npaths: [[{', '.join(names)}]]\n")
    return Atlas.load(directory / "atlas.yaml")


def score_call(function, arguments, region, angles):
    """Whether a call's result is right, whether it is a false accept, and its CPU milliseconds."""
    start = time.process_time()
    result = function(*arguments)
    milliseconds = 1e3 * (time.process_time() - start)
    estimate = getattr(function.__self__, "estimate", result)
    close = math.degrees(math.dist((estimate.pan, estimate.tilt), angles)) < 0.5
    right = estimate.accepted and estimate.region == region and close if region is not None else not estimate.accepted
    return right, estimate.accepted and not right, milliseconds


def measure_tour(atlas):
    rng, rows = np.random.default_rng(0), {}
    tracker, stateless, stamp = Tracker(atlas), Atlas(atlas.maps), 0.0
    for name in show_progress(atlas.maps, "touring"):
        world, position, single_map = (
            World(generate_room(int(name[:-1]))),
            POSITIONS[name[-1]],
            Tracker(atlas.maps[name]),
        )
        other_world = World(generate_room(100 + len(rows.get("arriving", ()))))
        phase, offset = rng.uniform(0, math.tau, (2, 2))
        for frame in range(STAY + TRANSIT):
            stamp += 1 / 30
            angles = RANGE * np.sin(phase + frame / 30 * np.array([0.9, 1.4]))
            if frame < STAY:
                arguments = capture_frame(world, position, angles), angles + offset, stamp
                cases = [("tracking" if frame else "arriving", tracker, name), ("tracking, one map", single_map, "")]
            else:
                scene = (world, UNMAPPED_POSITION) if frame % 2 else (other_world, position)
                arguments, cases = (
                    (capture_frame(*scene, angles), angles + offset, stamp),
                    [("in no region", tracker, None)],
                )
            for row, subject, region in rng.permutation(np.array(cases, object)):  # the first call fills the caches
                rows.setdefault(row, []).append(score_call(subject.update, arguments, region, angles))
        for angles in RANGE * rng.uniform(-1, 1, (SINGLES, 2)):
            stateless.region = ""
            single = score_call(stateless.locate, [capture_frame(world, position, angles)], name, angles)
            rows.setdefault("one frame, no history", []).append(single)
    return rows


def main():
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as temporary_directory:
        atlas = build_atlas(Path(sys.argv[1] if len(sys.argv) > 1 else temporary_directory))
    atlas.warm_up()
    print(f"{'':24}{'frames':>7}{'% right':>9}{'false accepts':>15}{'median ms':>11}{'mean ms':>9}")
    for name, row in sorted(measure_tour(atlas).items()):
        right, false, times = np.transpose(row)
        figures = f"{100 * right.mean():9.1f}{false.sum():15.0f}{np.median(times):11.2f}{times.mean():9.2f}"
        print(f"{name:24}{len(row):7}{figures}")


if __name__ == "__main__":
    main()
