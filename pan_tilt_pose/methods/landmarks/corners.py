"""A frame's corners, and descriptor matching."""

from typing import NamedTuple

import cv2
import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera import Camera

MAX_CORNER_COUNT = 300
DESCRIPTOR_BYTES = 32
BORDER_WIDTH = 8  # pixels
MAX_HAMMING_DISTANCE = 64
MAX_DISTANCE_RATIO = 0.85  # of the best match to the second best


class Corners(NamedTuple):
    points: Array  # (N, 2) on the optical frame's plane z = 1
    descriptors: Array  # (N, DESCRIPTOR_BYTES) uint8: upright ORB


def detect_corners(reduced: Array, camera: Camera) -> Corners:
    pixels = cv2.goodFeaturesToTrack(reduced, MAX_CORNER_COUNT, qualityLevel=0.002, minDistance=6)
    keypoints = () if pixels is None else cv2.KeyPoint.convert(pixels[:, 0].tolist())
    keypoints, descriptors = cv2.ORB.create(nlevels=1, edgeThreshold=BORDER_WIDTH).compute(reduced, keypoints)
    if descriptors is None:
        return Corners(np.empty((0, 2)), np.empty((0, DESCRIPTOR_BYTES), np.uint8))
    points = camera.compute_plane_points(np.asarray(cv2.KeyPoint.convert(keypoints), float))[:, :2]
    is_valid = np.isfinite(points).all(axis=1)
    return Corners(points[is_valid], descriptors[is_valid])


def match_descriptors(descriptors: Array, corners: Corners) -> tuple[Array, Array]:
    """Returns the indices of the descriptors that pass the ratio test, and the points of their corners."""
    if not len(descriptors) or len(corners.descriptors) < 2:
        return np.empty(0, int), np.empty((0, 2))
    distances, nearest = cv2.batchDistance(descriptors, corners.descriptors, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=2)
    best, second = distances.T
    indices = np.flatnonzero((best <= MAX_HAMMING_DISTANCE) & (best < MAX_DISTANCE_RATIO * second))
    return indices, corners.points[nearest[indices, 0]]
