"""Training and locating as frames and surveys grow: `python -m bench.pose_scale [SURVEY...]`, a process a row."""

import itertools
import math
import multiprocessing
import resource
import sys
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from bench.pose_scenes import SimulatedHead, build_worlds, compute_error_deg, make_grid, sample_angles
from gaze_common.arrays import Array
from gaze_common.camera import Camera
from pan_tilt_pose import train
from pan_tilt_pose.dataset import Dataset
from pan_tilt_pose.dataset.sequence import FrameSequence, NamedFrame

sys.path.append(str(Path(__file__).parents[1] / "test"))
from support.appearances import render_dusk

SMALL_SURVEY = make_grid(np.linspace(-39, 39, 5), (-13.5, 0, 13.5))
WIDE_SURVEYS = (make_grid(range(-81, 82, 18), (-15, 0, 15)), make_grid(range(-180, 180, 6), range(-30, 31, 15)))
KINDS = ("unlabelled", "fisheye", "zoom", "two lights")
CASES = (
    *(("plain", size, SMALL_SURVEY) for size in ((160, 120), (320, 240), (640, 480), (1920, 1080), (3840, 2160))),
    ("plain", (640, 480), make_grid(range(-39, 40, 3), np.arange(10) * 3 - 13.5)),
    ("plain", (640, 480), make_grid(np.arange(-180, 180, 2.4), np.linspace(-30, 30, 20))),
    *((kind, (640, 480), angles) for kind in KINDS for angles in WIDE_SURVEYS),
)
FISHEYE = Camera(640, 480, 230.0, 230.0, 319.5, 239.5, (), "equidistant")  # 160 degrees wide
ZOOMS = (0.25, 0.5, 0.75, 1.0)  # besides 0; the magnification is 1 + 3 * zoom**2


def measure_case(kind: str, size: tuple[int, int], angles: Array) -> str:
    """With zoom, a tenth of the views are repeated at each setting. With two lights, all are repeated at dusk."""
    cv2.setNumThreads(1)
    camera = FISHEYE if kind == "fisheye" else Camera.from_fov(*size, math.radians(60))
    world, rendering, views = build_worlds((), 1)[0], [], [(pose, 0.0, False) for pose in angles]
    if kind == "zoom":
        views += [(pose, zoom, False) for zoom in ZOOMS for pose in angles[::10]]
    if kind == "two lights":
        views += [(pose, 0.0, True) for pose in angles]

    def capture_frame(pose: Array, zoom: float = 0.0, is_dusk: bool = False) -> Array:
        start = time.process_time()
        frame = SimulatedHead(camera.magnify(1 + 3 * zoom**2)).capture_frame(world, pose)
        rendering.append(time.process_time() - start)
        return render_dusk(frame) if is_dusk else frame

    labels, zooms, _ = map(np.array, zip(*views, strict=True))
    dataset = Dataset(tuple(map(str, range(len(views)))), labels, lambda: itertools.starmap(capture_frame, views))
    sequence = FrameSequence(lambda: map(NamedFrame, dataset.names, dataset.images()))
    start = time.process_time()
    pose_map = train({"unlabelled": sequence, "zoom": replace(dataset, zooms=zooms)}.get(kind, dataset))
    training = time.process_time() - start - sum(rendering)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    errors, times = [], []
    for pose in sample_angles(angles, 15, np.random.default_rng(0)):
        frame = capture_frame(pose)
        pose_map.locate(frame)
        start = time.process_time()
        estimate = pose_map.locate(frame)
        times.append(time.process_time() - start)
        expected = pose - (angles[0, 0] * (kind == "unlabelled"), 0)
        errors.append(compute_error_deg(estimate.pose.angles if estimate.accepted else None, expected))
    title = "{:12}{:>10}{:7}".format(kind, "{}x{}".format(*size), len(views))
    return f"{title}{training:9.1f}{peak:9.0f}{1e3 * np.median(times):11.2f}{np.median(errors):9.4f}"


def main() -> None:
    print(f"{'survey':12}{'frames':>10}{'views':>7}{'train s':>9}{'peak MB':>9}{'locate ms':>11}{'degrees':>9}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for case in CASES:
            if case[0] in sys.argv[1:] or not sys.argv[1:]:
                print(pool.apply(measure_case, case), flush=True)


if __name__ == "__main__":
    main()
