"""The rotation between two views through a given lens, by two-point RANSAC."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from pan_tilt_pose.calibration.graph.features import FeaturePair, View, find_first_per_cell
from pan_tilt_pose.calibration.reprojection import PointMatches

INLIER_THRESHOLD = 3.0  # pixels
PIXEL_SIGMA = 0.5
SAMPLE_COUNT, MAX_HYPOTHESIS_COUNT = 1000, 60
MIN_INLIER_COUNT = 6
MIN_INLIER_FRACTION = 0.04  # required in addition, of the cells in the overlap that have a feature


class Edge(NamedTuple):
    inliers: FeaturePair
    rotation: Array  # 3x3, from the source's optical frame to the target's

    @property
    def inlier_count(self) -> int:
        return len(self.inliers.source_pixels)


def estimate_edge(pair: FeaturePair, camera: Camera) -> Edge | None:
    """Returns None unless one rotation explains more matches than chance would, given the overlap that it implies."""
    if len(pair.source_pixels) < MIN_INLIER_COUNT:
        return None
    rays = np.nan_to_num(camera.compute_unit_rays(np.array([pair.source_pixels, pair.target_pixels])))
    is_inlier = _find_consensus(rays, INLIER_THRESHOLD / camera.fx)
    for _ in range(2):
        if is_inlier.sum() < 2:
            return None
        rotation = project_to_rotations(rays[1, is_inlier].T @ rays[0, is_inlier])
        is_inlier = (
            np.linalg.norm(camera.project_points(rays[0] @ rotation.T) - pair.target_pixels, axis=1) < INLIER_THRESHOLD
        )
    pixels = pair.source.features.pixels
    pixels = camera.project_points(camera.compute_unit_rays(pixels[find_first_per_cell(pixels)]) @ rotation.T)
    overlap_count = np.sum(((pixels > 0) & (pixels < (camera.width, camera.height))).all(axis=1))
    if is_inlier.sum() < MIN_INLIER_COUNT + MIN_INLIER_FRACTION * overlap_count:
        return None
    return Edge(pair.select_matches(is_inlier), rotation)


def estimate_edges(pairs: Sequence[FeaturePair], camera: Camera) -> list[Edge]:
    return [edge for pair in pairs if (edge := estimate_edge(pair, camera))]


def project_to_rotations(matrices: Array) -> Array:
    """Returns the nearest rotation to each of (..., 3, 3) matrices."""
    u, _, vt = np.linalg.svd(matrices)
    u[..., 2] *= np.sign(np.linalg.det(u @ vt))[..., None]
    return np.asarray(u @ vt)


def build_point_matches(pair: FeaturePair, views: Sequence[View]) -> PointMatches:
    """Returns a pair's matches for bundle adjustment, all in the first depth cell."""
    count, indices = len(pair.source_pixels), (views.index(pair.source), views.index(pair.target), 0)
    sources, targets, cells = (np.full(count, index) for index in indices)
    whitening = np.tile(np.eye(2) / PIXEL_SIGMA, (count, 1, 1))
    return PointMatches(sources, targets, cells, pair.source_pixels, pair.target_pixels, whitening)


def _find_consensus(rays: Array, tolerance: float) -> Array:
    """Returns the inlier mask of the best rotation through two of (2, N, 3) matched rays. `tolerance` is in radians."""
    samples = rays[:, np.random.default_rng(0).integers(rays.shape[1], size=(2, SAMPLE_COUNT))]
    chords = samples[:, 0] - samples[:, 1]
    lengths = np.sqrt(np.einsum("vni,vni->vn", chords, chords))
    # A rotation preserves the distance between two rays, which rejects most samples at no cost.
    kept = np.flatnonzero((np.abs(lengths[0] - lengths[1]) < tolerance) & (lengths[0] > 4 * tolerance))
    kept = kept[:MAX_HYPOTHESIS_COUNT]
    if not len(kept):
        return np.zeros(rays.shape[1], bool)
    x, z = chords[:, kept] / lengths[:, kept, None], samples[:, :, kept].sum(axis=1)
    z /= np.linalg.norm(z, axis=-1, keepdims=True)
    source_frames, target_frames = np.stack([x, np.cross(z, x), z], axis=-1)
    rotations = target_frames @ source_frames.swapaxes(1, 2)
    cosines = rotations.reshape(-1, 9) @ (rays[1, :, :, None] * rays[0, :, None]).reshape(-1, 9).T
    is_inlier = cosines > np.cos(tolerance)
    return np.asarray(is_inlier[is_inlier.sum(axis=1).argmax()])
