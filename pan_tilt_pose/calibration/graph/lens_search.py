"""The lens through which pairs of views differ most nearly by a rotation."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from pan_tilt_pose.calibration.graph.edges import (
    INLIER_THRESHOLD,
    PIXEL_SIGMA,
    Edge,
    estimate_edges,
    project_to_rotations,
)
from pan_tilt_pose.calibration.graph.features import FeaturePair

MAX_PAIR_COUNT = 24
CANDIDATE_FOVS = {"plumb_bob": (15, 35, 55, 75, 95, 115), "equidistant": (80, 105, 130, 155, 185)}  # degrees, long side
MAX_FOCAL_LENGTH = 20.0  # long sides
K1_SIGMA = 0.05  # tight, because the matches' errors are correlated
# Each model can imitate the other on a narrow lens. A fisheye is wide, and nearer to equidistant than to rectilinear.
MIN_FISHEYE_FOV, MAX_FISHEYE_K1 = math.radians(70), 1 / 6
MIN_SUPPLIED_SUPPORT = 0.9  # the inlier count of a supplied lens over that of the best one


def estimate_lens(pairs: Sequence[FeaturePair], supplied: Camera | None) -> Camera:
    """Returns `supplied` if it fits nearly as well as any. Images alone give a narrow lens's focal length poorly."""
    pairs = sorted(pairs, key=lambda pair: -len(pair.source_pixels) * pair.displacement)[:MAX_PAIR_COUNT]
    (pinhole, pinhole_support), (fisheye, fisheye_support) = (_fit_model(pairs, model) for model in CANDIDATE_FOVS)
    if supplied and _count_inliers(pairs, supplied) >= MIN_SUPPLIED_SUPPORT * max(pinhole_support, fisheye_support):
        return supplied
    is_plausible = max(fisheye.fov) > MIN_FISHEYE_FOV and fisheye.coefficients[0] < MAX_FISHEYE_K1
    return fisheye if is_plausible and fisheye_support > MIN_SUPPLIED_SUPPORT * pinhole_support else pinhole


def _count_inliers(pairs: Sequence[FeaturePair], camera: Camera) -> int:
    return sum(edge.inlier_count for edge in estimate_edges(pairs, camera))


def _fit_model(pairs: Sequence[FeaturePair], model: str) -> tuple[Camera, int]:
    """Returns the model's best lens, and its inlier count."""
    height, width = pairs[0].source.image.shape
    side = max(width, height)
    focal_lengths = (Camera.from_fov(side, side, math.radians(fov), model).fx for fov in CANDIDATE_FOVS[model])
    candidates = (Camera.from_focal_length(width, height, focal_length, model) for focal_length in focal_lengths)
    camera = max(candidates, key=lambda candidate: _count_inliers(pairs, candidate))
    for _ in range(2):
        if edges := estimate_edges(pairs, camera):
            camera = _refine_lens(edges, camera)
    return camera, _count_inliers(pairs, camera)


def _refine_lens(edges: Sequence[Edge], camera: Camera) -> Camera:
    """Fits the focal length and k1, with each edge's rotation eliminated in closed form."""
    pixels = np.hstack([(edge.inliers.source_pixels, edge.inliers.target_pixels) for edge in edges])
    counts = np.array([edge.inlier_count for edge in edges])

    def build_camera(parameters: Array) -> Camera:
        focal_length = math.exp(parameters[0])
        return replace(camera, fx=focal_length, fy=focal_length, distortion=(float(parameters[1]),))

    def compute_residuals(parameters: Array) -> Array:
        lens = build_camera(parameters)
        source, target = np.nan_to_num(lens.compute_unit_rays(pixels))
        rotations = project_to_rotations(np.add.reduceat(target[..., None] * source[:, None], counts.cumsum() - counts))
        errors = lens.project_points(np.einsum("nij,nj->ni", rotations.repeat(counts, axis=0), source)) - pixels[1]
        errors = np.nan_to_num(errors.ravel(), nan=INLIER_THRESHOLD) / PIXEL_SIGMA
        return np.append(errors / (1 + errors**2) ** 0.25, parameters[1] / K1_SIGMA)

    side = max(camera.width, camera.height)
    bounds = (math.log(side / 5), -1.0), (math.log(MAX_FOCAL_LENGTH * side), 1.0)
    start = np.clip([math.log(camera.fx), camera.coefficients[0]], *bounds)
    return build_camera(least_squares(compute_residuals, start, bounds=bounds, ftol=1e-4, max_nfev=15).x)
