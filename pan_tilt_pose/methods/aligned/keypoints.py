"""Proposes seeds for a frame of unknown zoom and roll, from corners that match the map's at any scale."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from gaze_common.arrays import Array
from gaze_common.kernels import compile_kernel
from pan_tilt_pose.calibration.keyframe import Keyframe, compute_ownership_mask
from pan_tilt_pose.calibration.rig import Rig
from pan_tilt_pose.methods.equirectangular import compute_view_angles

# Factors by which the reduced image is shrunk. Their ratios are the magnifications that can be found.
FRAME_SCALES, KEYFRAME_SCALES = 2 ** (np.arange(2, 5) / 2), 2 ** (np.arange(4) / 2)
FRAME_CORNER_COUNT = 30  # at each scale
KEYFRAME_CORNER_SPACING = 16  # reduced pixels, on average at each scale
PATCH_SIZE, BORDER, MIN_CORNER_DISTANCE = 25, 8, 5  # pixels of a scale
MAX_HAMMING_DISTANCE = 60  # of 256 bits
CLUSTER_RADIUS, CLUSTER_ZOOM_RADIUS = 0.15, 0.4  # in the frame's view angles; in the logarithm of the magnification
MAX_CLUSTER_COUNT = 2
MIN_INLIER_COUNT = 5
INLIER_DISTANCE = 3.0  # reduced pixels of a keyframe
MIN_MAGNIFICATION, MAX_MAGNIFICATION = 0.55, 4.0
MAX_ROLL = math.radians(35)  # from the mount's; the descriptors are upright


class KeypointSeed(NamedTuple):
    state: Array  # an orientation and a zoom
    inlier_count: int


class _Keypoints(NamedTuple):
    pixels: Array  # (N, 2) in the reduced image
    scales: Array
    descriptors: Array  # (N, 4) uint64


class KeypointIndex:
    """The corners of a map. Each direction comes from the keyframe nearest to it."""

    def __init__(self, keyframes: Sequence[Keyframe], rig: Rig) -> None:
        self._rig, camera = rig, rig.camera
        rotations = np.array([rig.compute_rotation(keyframe.orientation) for keyframe in keyframes])
        grid = camera.compute_unit_rays(np.mgrid[4 : camera.width : 8, 4 : camera.height : 8].T)
        parts = []
        for index, (keyframe, rotation) in enumerate(zip(keyframes, rotations, strict=True)):
            is_own = compute_ownership_mask(grid, rotations, index)
            count = math.ceil(is_own.mean() * keyframe.image.size / KEYFRAME_CORNER_SPACING**2)
            pixels, scales, descriptors = _detect_keypoints(keyframe.image, KEYFRAME_SCALES, count, is_own)
            rays = camera.compute_unit_rays(pixels)
            parts.append((rays @ rotation.T, rotation @ camera.compute_ray_jacobian(rays), scales, descriptors))
        self._directions, self._tangents, self._scales, self._descriptors = map(
            np.concatenate, zip(*parts, strict=True)
        )

    def propose_seeds(self, reduced: Array) -> Iterator[KeypointSeed]:
        """Each match votes for the frame's optical axis and zoom. Yields a seed for each cluster that fits one view."""
        pixels, scales, descriptors = _detect_keypoints(reduced, FRAME_SCALES, FRAME_CORNER_COUNT, np.ones((1, 1)))
        indices = _match_descriptors(descriptors, self._descriptors)
        is_matched, camera = indices >= 0, self._rig.camera
        indices, offsets = indices[is_matched], pixels[is_matched] - (camera.cx, camera.cy)
        magnifications, directions = scales[is_matched] / self._scales[indices], self._directions[indices]
        axes = directions - np.einsum("nij,nj->ni", self._tangents[indices], offsets / magnifications[:, None])
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
        is_near = axes @ axes.T > np.cos(CLUSTER_RADIUS * self._rig.view_angle / magnifications)[:, None]
        is_near &= np.abs(np.log(magnifications / magnifications[:, None])) < CLUSTER_ZOOM_RADIUS
        for _ in range(MAX_CLUSTER_COUNT):
            if (counts := is_near.sum(axis=1)).max(initial=0) < MIN_INLIER_COUNT:
                return
            members = np.flatnonzero(is_near[counts.argmax()])
            is_near[:, members] = False
            if seed := _fit_view(offsets[members], directions[members], axes[members].mean(axis=0), self._rig):
                yield seed


def _fit_view(offsets: Array, directions: Array, axis: Array, rig: Rig) -> KeypointSeed | None:
    """Fits the view in which `directions` appear at `offsets` from the principal point. `axis` is near its own.

    For any lens, the frame differs from an unzoomed view along its axis by a similarity.
    """
    camera, orientation = rig.camera, np.array([*compute_view_angles(axis), rig.roll])
    for _ in range(2):
        rotation = rig.compute_rotation(orientation)
        projected = np.nan_to_num(camera.project_points(directions @ rotation))
        affine, is_inlier = cv2.estimateAffinePartial2D(
            offsets, projected, ransacReprojThreshold=INLIER_DISTANCE, maxIters=100, refineIters=2
        )
        if affine is None or is_inlier.sum() < MIN_INLIER_COUNT:
            return None
        scale, roll = math.hypot(*affine[:, 0]), math.atan2(affine[1, 0], affine[0, 0])
        if not 1 / MAX_MAGNIFICATION < scale < 1 / MIN_MAGNIFICATION or abs(roll) > MAX_ROLL:
            return None
        # The frame's axis is near the view's, where every lens is a pinhole.
        ray = (affine[0, 2] - camera.cx) / camera.fx, (affine[1, 2] - camera.cy) / camera.fy, 1.0
        orientation[:2] += compute_view_angles(rotation @ ray) - compute_view_angles(rotation[:, 2])
    return KeypointSeed(np.array([*orientation[:2], rig.roll + roll, -math.log(scale)]), int(is_inlier.sum()))


def _detect_keypoints(image: Array, scales: Iterable[float], max_count: int, region: Array) -> _Keypoints:
    """Returns up to `max_count` corners at each scale, inside `region`, a mask of any size that covers the image."""
    orb = cv2.ORB.create(nlevels=1, edgeThreshold=0, patchSize=PATCH_SIZE)
    parts = [(np.empty((0, 2)), np.empty(0), np.empty((0, 4), np.uint64))]
    for scale in scales:
        shrunk = cv2.resize(image, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
        mask = cv2.resize(region.astype(np.uint8), shrunk.shape[::-1], interpolation=cv2.INTER_NEAREST)
        mask[:BORDER] = mask[-BORDER:] = mask[:, :BORDER] = mask[:, -BORDER:] = 0
        smoothed = cv2.GaussianBlur(shrunk, (5, 5), 1.0)
        corners = cv2.goodFeaturesToTrack(smoothed, max_count, 1e-3, MIN_CORNER_DISTANCE, mask=mask)
        if corners is not None:
            upright = [cv2.KeyPoint(x, y, PATCH_SIZE, 0) for x, y in corners.reshape(-1, 2).tolist()]
            keypoints, descriptors = orb.compute(shrunk, upright)
            pixels = (np.array([keypoint.pt for keypoint in keypoints]) + 0.5) * scale - 0.5
            parts.append((pixels, np.full(len(pixels), scale), descriptors.view(np.uint64)))
    return _Keypoints(*map(np.concatenate, zip(*parts, strict=True)))


@compile_kernel()
def _match_descriptors(queries: Array, descriptors: Array) -> Array:
    """Returns the index of each query's nearest descriptor, or -1 if that is beyond MAX_HAMMING_DISTANCE."""
    indices = np.full(len(queries), -1)
    for query in range(len(queries)):
        min_distance = MAX_HAMMING_DISTANCE
        for index in range(len(descriptors)):
            distance = 0
            for word in range(4):
                distance += _count_bits(queries[query, word] ^ descriptors[index, word])
            if distance < min_distance:
                indices[query], min_distance = index, distance
    return indices


@compile_kernel()
def _count_bits(word: np.uint64) -> int:
    """LLVM compiles this loop to one instruction."""
    count = 0
    while word:
        word &= word - np.uint64(1)
        count += 1
    return count
