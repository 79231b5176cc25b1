"""Accuracy and CPU time of `fit_scene` on real depth frames: `python -m bench.real_frames DIRECTORY`.

Each NPZ file there has `depth` (0.1 mm; 0 for no return), `lens` (fx, fy, cx, cy) and `labels` (0 for the background).
It may have `surfaces`: (objects, N, 3) points of each object's whole true surface, in the sensor's frame.
"""

import sys
import time
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from gaze_common.camera import Camera
from superellipsoid_gaze import Scan, fit_scene
from superellipsoid_gaze.scene.clearance import limit_by_parts

MIN_OBJECT_POINTS = 300
MAX_DISTANCE = 0.01  # metres from the model that a point is assigned to
QUERY_COUNT = 100_000


def measure_time(function, *arguments):
    start = time.process_time()
    return function(*arguments), 1000 * (time.process_time() - start)


def score_objects(scene, points, labels):
    """Returns the labels that count, the index of the body matched to each, and their overlap F-measures."""
    counted = [label for label in np.unique(labels[labels > 0]) if np.sum(labels == label) >= MIN_OBJECT_POINTS]
    points, labels = points[np.isin(labels, counted)], labels[np.isin(labels, counted)]
    distances = np.full((len(scene.objects) + 1, len(points)), 2 * MAX_DISTANCE)
    distances[-1] = MAX_DISTANCE
    for row, body in zip(distances, scene.objects, strict=False):
        limit_by_parts(points, row, body.parts)
    owners, column_count = np.abs(distances).argmin(axis=0), len(distances) + len(counted)
    shared = np.array([np.bincount(owners[labels == label], minlength=column_count) for label in counted])
    overlaps = 2 * shared / (shared.sum(axis=1, keepdims=True) + shared.sum(axis=0))
    overlaps[:, len(scene.objects)] = 0
    rows, columns = linear_sum_assignment(overlaps, maximize=True)
    return counted, columns, overlaps[rows, columns]


def measure_containment(parts, truth):
    """Returns the fraction of `truth` inside the 95% shell of some part."""
    feet = [part.nearest(truth) for part in parts]
    is_inside = [np.linalg.norm(truth - f, axis=1) <= part.shell(f) for part, f in zip(parts, feet, strict=True)]
    return np.mean(np.any(is_inside, axis=0))


def main() -> None:
    overlaps, contained, caveats, fit_times, query_times = [], [], [], [], []
    for index, path in enumerate(sorted(Path(sys.argv[1]).glob("*.npz"))):
        stored = np.load(path)
        depth = stored["depth"] / 1e4
        camera = Camera(*depth.shape[::-1], *stored["lens"].tolist())
        scan = Scan(camera.unproject_depth(depth)[depth > 0], np.zeros(3), orientation=np.eye(3), camera=camera)
        queries = np.random.default_rng(0).uniform(*np.quantile(scan.points, (0.05, 0.95), axis=0), (QUERY_COUNT, 3))
        if not index:
            fit_scene([scan]).compute_clearance(queries)  # loads the kernels
        scene, milliseconds = measure_time(fit_scene, [scan])
        fit_times.append(milliseconds)
        query_times.append(measure_time(scene.compute_clearance, queries)[1])
        for label, column, overlap in zip(*score_objects(scene, scan.points, stored["labels"][depth > 0]), strict=True):
            overlaps.append(overlap)
            parts = scene.objects[column].parts if column < len(scene.objects) else ()
            caveats += [bool(part.caveat) for part in parts]
            if "surfaces" in stored:
                contained.append(measure_containment(parts, stored["surfaces"][label - 1][:300]))
    print(f"{len(fit_times)} frames; {np.mean(np.array(overlaps) > 0.75):.1%} of {len(overlaps)} objects at F > 0.75")
    if contained:
        print(f"{np.mean(contained):.1%} of the true surface of {len(contained)} objects is inside the 95% shell")
    print(f"{np.mean(caveats):.0%} of their parts have a caveat")
    print(f"Median ms: {np.median(fit_times):.0f} a frame, {np.median(query_times):.0f} for {QUERY_COUNT:,} clearances")


if __name__ == "__main__":
    main()
