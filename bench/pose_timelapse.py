"""Real outdoor cameras through hours and seasons, beside SIFT: `python -m bench.pose_timelapse DIRECTORY...`.

Each directory holds one fixed camera's photographs and a frames.csv with the columns `file`, `kind` (`survey` for
one row, otherwise any group such as `day` or `night`), and `dx` and `dy`, the camera's shift from the survey in pixels.
A simulated head looks at each photograph through a 320x240 window. The survey is of one instant.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from bench.pose_peers import build_map_locator, build_sift_locator, compute_rotation, run_locators
from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.rotations import OPTICAL_TO_BODY
from pan_tilt_pose.dataset import Dataset

VIEWS_PER_PHOTOGRAPH = 3
MAX_ERROR, GROSS_ERROR = 4, 10  # pixels


def make_camera(width: int, height: int, focal_length: float) -> Camera:
    return Camera(width, height, focal_length, focal_length, (width - 1) / 2, (height - 1) / 2)


def render_view(photograph: Array, camera: Camera, angles: Array, shift: Array) -> Array:
    source = make_camera(*photograph.shape[::-1], camera.fx).matrix
    source[:2, 2] += shift
    homography = source @ OPTICAL_TO_BODY.T @ compute_rotation(angles) @ np.linalg.inv(camera.matrix)
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpPerspective(photograph, homography, (camera.width, camera.height), None, flags, cv2.BORDER_REPLICATE)


def measure_camera(directory: Path, rng: np.random.Generator, results: dict[tuple[str, str], list]) -> None:
    """Appends each frame's error in pixels (NaN if rejected) and CPU milliseconds, by group and method."""
    rows = list(csv.DictReader((directory / "frames.csv").read_text().splitlines()))
    photographs = [cv2.imread(str(directory / row["file"]), cv2.IMREAD_GRAYSCALE) for row in rows]
    mapped = photographs[[row["kind"] for row in rows].index("survey")]
    size = np.array(mapped.shape[::-1])
    camera = make_camera(320, 240, float(size[0]))
    extent = np.arctan(0.45 * size / camera.fx) - np.array(camera.fov) / 2
    grid = extent * np.mgrid[-1:1:7j, -1:1:4j].reshape(2, -1).T
    views = [render_view(mapped, camera, angles, np.zeros(2)) for angles in grid]
    survey = Dataset(("",) * len(views), grid, views.__iter__, camera)

    groups, frames = [], []
    for row, photograph in zip(rows, photographs, strict=True):
        for truth in rng.uniform(-extent, extent, (VIEWS_PER_PHOTOGRAPH * (row["kind"] != "survey"), 2)):
            frames.append((render_view(photograph, camera, truth, np.array([row["dx"], row["dy"]], float)), truth))
            groups.append(row["kind"])
    groups += ["mirrored"] * len(frames[::VIEWS_PER_PHOTOGRAPH])
    frames += [(cv2.flip(frame, 0), truth + 1) for frame, truth in frames[::VIEWS_PER_PHOTOGRAPH]]
    locators = {"aligned": build_map_locator("aligned", survey), "SIFT": build_sift_locator(survey, camera)}
    for name, index, angles, milliseconds in run_locators(locators, frames):
        error = np.nan if angles is None else camera.fx * np.linalg.norm(angles - frames[index][1])
        results[groups[index], name].append((error, milliseconds))


def main() -> None:
    cv2.setNumThreads(1)
    results, rng = defaultdict(list), np.random.default_rng(0)
    for directory in sys.argv[1:] or sys.exit(__doc__):
        measure_camera(Path(directory), rng, results)
    print(f"{'':18}{'frames':>7}{'located %':>10}{'wrong':>6}{'median ms':>10}{'mean':>7}{'99%':>7}")
    for (group, name), samples in sorted(results.items()):
        errors, times = np.array(samples).T
        counts = f"{len(errors):7}{100 * np.mean(errors < MAX_ERROR):10.1f}{np.sum(errors > GROSS_ERROR):6}"
        print(f"{group:9}{name:9}{counts}{np.median(times):10.2f}{times.mean():7.2f}{np.quantile(times, 0.99):7.1f}")


if __name__ == "__main__":
    main()
