"""Both methods beside ORB, Lucas-Kanade and a SIFT ray map: `python -m bench.pose_peers [PANORAMA PANORAMA...]`.

The peers are given advantages that the methods lack: the true calibration and labels, the nearest keyframe,
and for Lucas-Kanade a start within about a degree.
"""

import itertools
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np

from bench.pose_scenes import (
    PIXEL_NOISE,
    SimulatedHead,
    build_worlds,
    compute_error_deg,
    degrade_view,
    make_grid,
    sample_angles,
)
from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.progress import show_progress
from gaze_common.rotations import OPTICAL_TO_BODY, compute_head_angles, compute_head_rotation
from pan_tilt_pose import train
from pan_tilt_pose.dataset import Dataset

HEAD = SimulatedHead()
WIDE = make_grid(range(-90, 91, 15), range(-30, 31, 15))
PAPER = make_grid(range(-39, 40, 3), np.arange(10) * 3 - 13.5)
POSE_COUNT = 25  # in each room
MIN_INLIERS = 15
MAX_ERROR_DEG = 1.0
CONDITIONS = ("clean", "relit", "blurred", "occluded", "dark")

Locator = Callable[[Array, Array], Array | None]  # from a frame and a hint of its angles, to its angles


def compute_rotation(angles: Array) -> Array:
    return compute_head_rotation(*angles) @ OPTICAL_TO_BODY


def estimate_angles(camera: Camera, known: Array, seen: Array, reference: Array) -> Array | None:
    """Angles from pixels of a view at `reference` and of the frame: RANSAC, then a reweighted fit of a rotation."""
    if len(known) < MIN_INLIERS:
        return None
    inliers = cv2.findHomography(known, seen, cv2.RANSAC, 2.5, maxIters=500)[1].ravel() > 0
    if inliers.sum() < MIN_INLIERS:
        return None
    known_rays, seen_rays, weights = (
        camera.compute_unit_rays(known[inliers]),
        camera.compute_unit_rays(seen[inliers]),
        np.ones((inliers.sum(), 1)),
    )
    for _ in range(3):
        u, _, vt = np.linalg.svd(known_rays.T @ (weights * seen_rays))
        rotation = u * (1, 1, np.linalg.det(u @ vt)) @ vt
        residuals = np.linalg.norm(known_rays - seen_rays @ rotation.T, axis=1, keepdims=True)
        weights = 1 / (residuals**2 + np.median(residuals) ** 2 + 1e-18)
    pan, tilt, roll = compute_head_angles(reference @ rotation @ OPTICAL_TO_BODY.T)
    return np.array([pan, tilt]) if np.median(residuals) * camera.fx < 2 and abs(roll) < 0.02 else None


def find_nearest_view(survey: Dataset, hint: Array) -> int:
    return int(np.linalg.norm(survey.angles - hint, axis=1).argmin())


def apply_ratio_test(matches: list[tuple[cv2.DMatch, cv2.DMatch]]) -> Array:
    """Query and train indices of the matches that pass the ratio test."""
    pairs = [(best.queryIdx, best.trainIdx) for best, second in matches if best.distance < 0.8 * second.distance]
    return np.array(pairs, int).reshape(-1, 2).T


def build_orb_locator(survey: Dataset, camera: Camera = HEAD.camera) -> Locator:
    """One scale, as a rotating head needs no other, and a low threshold for dark frames."""
    detector = cv2.ORB.create(500, nlevels=1, edgeThreshold=19, fastThreshold=7)
    matcher = cv2.BFMatcher(cv2.NORM_HAMMING)
    keyframes = [detector.detectAndCompute(image, None) for image in survey.images()]
    keyframes = [(cv2.KeyPoint.convert(points), descriptors) for points, descriptors in keyframes]

    def locate(frame: Array, hint: Array) -> Array | None:
        index = find_nearest_view(survey, hint)
        (known, known_descriptors), (points, descriptors) = keyframes[index], detector.detectAndCompute(frame, None)
        if min(len(known), len(points)) < MIN_INLIERS:
            return None
        query, train_indices = apply_ratio_test(matcher.knnMatch(descriptors, known_descriptors, 2))
        return estimate_angles(
            camera, known[train_indices], cv2.KeyPoint.convert(points)[query], compute_rotation(survey.angles[index])
        )

    return locate


def build_lucas_kanade_locator(survey: Dataset, camera: Camera = HEAD.camera) -> Locator:
    """150 corners on three levels, after matching the frame's brightness and contrast to the keyframe's."""
    images = list(survey.images())
    corners = [cv2.goodFeaturesToTrack(image, 150, 0.005, 12)[:, 0] for image in images]
    moments = [np.ravel(cv2.meanStdDev(image)) for image in images]

    def locate(frame: Array, hint: Array) -> Array | None:
        index = find_nearest_view(survey, hint)
        reference, known = compute_rotation(survey.angles[index]), corners[index]
        starts = camera.project_points(camera.compute_unit_rays(known) @ reference.T @ compute_rotation(hint)).astype(
            np.float32
        )
        inside = ((starts > 0) & (starts < frame.shape[::-1])).all(axis=1)
        if inside.sum() < MIN_INLIERS:
            return None
        (mean, sigma), (keyframe_mean, keyframe_sigma) = np.ravel(cv2.meanStdDev(frame)), moments[index]
        gain = keyframe_sigma / (sigma + 1e-3)
        frame, known = cv2.convertScaleAbs(frame, alpha=gain, beta=keyframe_mean - gain * mean), known[inside]
        seen, status, _ = cv2.calcOpticalFlowPyrLK(
            images[index],
            frame,
            known,
            starts[inside],
            winSize=(16, 16),
            maxLevel=2,
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        return estimate_angles(camera, known[status[:, 0] > 0], seen[status[:, 0] > 0], reference)

    return locate


def build_sift_locator(survey: Dataset, camera: Camera = HEAD.camera) -> Locator:
    """One ray and descriptor for each point of the scene, in a k-d tree. It takes no hint."""
    detector, rays, all_descriptors = cv2.SIFT.create(1000, contrastThreshold=0.01), [], []
    axes = np.array([compute_rotation(angles)[:, 2] for angles in survey.angles])
    for index, image in enumerate(survey.images()):
        points, descriptors = detector.detectAndCompute(image, None)
        if not points:
            continue
        seen = camera.compute_unit_rays(cv2.KeyPoint.convert(points)) @ compute_rotation(survey.angles[index]).T
        own = (seen @ axes.T).argmax(axis=1) == index  # a duplicate would fail the ratio test
        rays.append(seen[own])
        all_descriptors.append(descriptors[own])
    scene, matcher = np.vstack(rays), cv2.FlannBasedMatcher({"algorithm": 1, "trees": 4}, {"checks": 32})
    matcher.add([np.vstack(all_descriptors)])
    matcher.train()

    def locate(frame: Array, _: Array) -> Array | None:
        points, descriptors = detector.detectAndCompute(frame, None)
        if len(points) < MIN_INLIERS:
            return None
        query, train_indices = apply_ratio_test(matcher.knnMatch(descriptors, 2))
        if len(query) < MIN_INLIERS:
            return None
        reference = compute_rotation(survey.angles[(scene[train_indices] @ axes.T > 0.85).sum(axis=0).argmax()])
        ahead = scene[train_indices] @ reference[:, 2] > 0.5
        return estimate_angles(
            camera,
            camera.project_points(scene[train_indices[ahead]] @ reference),
            cv2.KeyPoint.convert(points)[query[ahead]],
            reference,
        )

    return locate


def build_map_locator(method: str, survey: Dataset) -> Locator:
    pose_map = train(survey, method)

    def locate(frame: Array, _: Array) -> Array | None:
        estimate = pose_map.locate(frame)
        return np.array([estimate.pan, estimate.tilt]) if estimate.accepted else None

    return locate


TRIALS = (
    (
        WIDE,
        {
            "aligned": partial(build_map_locator, "aligned"),
            "ORB": build_orb_locator,
            "Lucas-Kanade": build_lucas_kanade_locator,
            "SIFT ray map": build_sift_locator,
        },
    ),
    (PAPER, {"paper": partial(build_map_locator, "paper")}),
)


def run_locators(
    locators: dict[str, Locator], frames: list[tuple[Array, Array]]
) -> Iterator[tuple[str, int, Array | None, float]]:
    """Yields the name, the frame's index, its angles and the CPU milliseconds of each locator's only pass.

    The locators alternate every 25 frames, so that all have the same load. Each first gets one blank frame, untimed.
    """
    for locate in locators.values():
        locate(np.zeros_like(frames[0][0]), frames[0][1])
    for batch in itertools.batched(enumerate(frames), 25):
        for name, locate in locators.items():
            for index, (frame, hint) in batch:
                start = time.process_time()
                angles = locate(frame, hint)
                yield name, index, angles, 1e3 * (time.process_time() - start)


def print_results(errors: dict[tuple[str, str], list[float]], times: dict[str, list[float]]) -> None:
    print(f"{'':14}{'% accepted within 1 deg':^45}{'clean':>9}{'accepted':>10}{'foreign':>9}", end="")
    print(f"{'CPU ms':>24}{'times aligned':>16}")
    print(
        f"{'method':14}{''.join(f'{name:>9}' for name in CONDITIONS)}{'degrees':>9}{'but wrong':>10}{'accepted':>9}",
        end="",
    )
    print(f"{'median':>8}{'mean':>8}{'99%':>8}{'median':>8}{'mean':>8}")
    for name, milliseconds in times.items():
        located, foreign = np.array([errors[name, condition] for condition in CONDITIONS]), errors[name, "foreign"]
        median = np.median(milliseconds)
        percentages = "".join(f"{percentage:9.1f}" for percentage in 100 * np.mean(located < MAX_ERROR_DEG, axis=1))
        wrong, false_accepts = (
            f"{np.sum(located >= MAX_ERROR_DEG)}/{located.size}",
            f"{np.isfinite(foreign).sum()}/{len(foreign)}",
        )
        print(f"{name:14}{percentages}{np.nanmedian(located[0]):9.4f}{wrong:>10}{false_accepts:>9}", end="")
        mean, tail = np.mean(milliseconds), np.quantile(milliseconds, 0.99)
        ratios = median / np.median(times["aligned"]), mean / np.mean(times["aligned"])
        print(f"{median:8.2f}{mean:8.2f}{tail:8.2f}{ratios[0]:8.1f}{ratios[1]:8.1f}")


def main() -> None:
    cv2.setNumThreads(1)
    rooms, rng = build_worlds(sys.argv[1:], 2), np.random.default_rng(0)
    if len(rooms) < 2:
        raise SystemExit("give at least two panoramas: each supplies the others' foreign frames")
    errors, times = defaultdict(list), defaultdict(list)
    for index, room in enumerate(show_progress(rooms, "rooms")):
        for angles, builders in TRIALS:
            survey, frames = HEAD.capture_survey(room, angles, camera=HEAD.camera), []
            for truth in sample_angles(angles, POSE_COUNT, rng):
                view, other_scene = HEAD.render_frame(room, truth), HEAD.render_frame(rooms[index - 1], truth)
                foreign = [("foreign", PIXEL_NOISE.add_noise(image)) for image in (other_scene, cv2.flip(view, 0))]
                hint = truth + np.radians(rng.normal(0, 0.7, 2))
                frames += [(*frame, truth, hint) for frame in (*degrade_view(view, other_scene, rng).items(), *foreign)]
            locators = {name: build(survey) for name, build in builders.items()}
            for name, number, found, milliseconds in run_locators(locators, [(f[1], f[3]) for f in frames]):
                condition, _, truth, _ = frames[number]
                errors[name, condition].append(compute_error_deg(found, truth))
                times[name] += [milliseconds] * (condition != "foreign")
    print_results(errors, times)


if __name__ == "__main__":
    main()
