"""Accuracy and CPU time of `fit_scene` and `fit_parts` on simulated scans: `python -m bench.scene`."""

import math
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np

from active_gaze.simulator.objects import make_box, make_ellipsoid, make_mannequin
from gaze_common.camera import Camera
from superellipsoid_gaze import FreeSpace, Scan, fit_parts, fit_scene

sys.path.append(str(Path(__file__).parents[1] / "test"))
from support import tabletops

SEEDS = range(200, 210)
OBJECTS = {
    "ball": make_ellipsoid(0.04),
    "box": make_box((0.06, 0.16, 0.21)),
    "bottle": tabletops.make_bottle(0.04, 0.2),
    "drill": tabletops.make_drill(),
    "slab on legs": tabletops.make_slab_on_legs(),
    "mannequin": make_mannequin(),
}


def measure_time(function, scans):
    """The result, and the lesser of two runs' milliseconds."""
    times = []
    for _ in range(2):
        start = time.process_time()
        result = function(scans)
        times.append(1000 * (time.process_time() - start))
    return result, min(times)


def benchmark_scenes() -> None:
    print("640x480 frames   objects  modelled %  separated %  parts/object  in empty space %  median ms  worst ms")
    for layout in tabletops.LAYOUTS:
        scores, violations, times = [], [], []
        for seed in SEEDS:
            frame = tabletops.Tabletop.simulate_layout(layout, seed)
            scene, milliseconds = measure_time(fit_scene, [frame.scan])
            free_space = FreeSpace([frame.scan], max_points=len(frame.scan.points))
            for points, _, areas in (part.surface() for part in scene.parts):
                violations.append(areas[free_space.compute_clearance(points) > 0.015].sum() > 0.1 * areas.sum())
            scores.append(frame.score_scene(scene))
            times.append(milliseconds)
        modelled, alone = 100 * np.hstack(scores)
        print(
            f"{layout:16}{len(alone):8}{modelled.mean():12.0f}{alone.mean():13.0f}{len(violations) / len(alone):14.2f}"
            f"{100 * np.mean(violations):18.1f}{np.median(times):11.0f}{max(times):10.0f}"
        )


def benchmark_objects() -> None:
    print("\n4,000 points     parts  within 4 mm %  invented %  median ms")
    for name, mesh in OBJECTS.items():
        rng, rows = np.random.default_rng(SEEDS[0]), []
        truth = tabletops.sample_mesh_surface(mesh, 30_000, rng)
        for _ in SEEDS:
            points = rng.choice(truth, 4000, replace=False) + 5e-4 * rng.normal(size=(4000, 3))
            parts, milliseconds = measure_time(fit_parts, [Scan(points)])
            close = np.mean(tabletops.compute_distances_to_parts(parts, truth[:500]) < 0.004)
            rows.append(
                (len(parts), 100 * close, 100 * tabletops.compute_spurious_fraction(parts, truth), milliseconds)
            )
        count, close, spurious, _ = np.mean(rows, axis=0)
        print(f"{name:16}{count:6.1f}{close:15.1f}{spurious:12.1f}{np.median(rows, axis=0)[-1]:11.0f}")


def benchmark_scaling() -> None:
    print("\n    points  scene ms  scene MB  parts ms  parts MB")
    rng = np.random.default_rng(SEEDS[0])
    truth = tabletops.sample_mesh_surface(OBJECTS["drill"], 30_000, rng)
    for count in (3_000, 30_000, 300_000, 3_000_000):
        height = round(math.sqrt(count * 3 / 4))
        camera = Camera.from_fov(height * 4 // 3, height, 0.7)  # the table fills it
        frame = tabletops.Tabletop.simulate_layout("apart", SEEDS[0], camera=camera).scan
        cloud = Scan(rng.choice(truth, count) + 5e-4 * rng.normal(size=(count, 3)))
        row = f"{count:10,}"
        for function, scan in ((fit_scene, frame), (fit_parts, cloud)):
            milliseconds = measure_time(function, [scan])[1]
            tracemalloc.start()
            function([scan])
            row += f"{milliseconds:10.0f}{tracemalloc.get_traced_memory()[1] / 1e6:10.1f}"
            tracemalloc.stop()
        print(row)


if __name__ == "__main__":
    benchmark_scenes()
    benchmark_objects()
    benchmark_scaling()
