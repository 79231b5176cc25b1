"""RootSIFT features of a view, and their putative matches in another."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from gaze_common.arrays import Array

MAX_FEATURE_COUNT = 600
RETRIEVAL_FEATURE_COUNT = 150  # the strongest, by which overlapping views are found
MAX_DISTANCE_RATIO = 0.8  # of the nearest descriptor to the second nearest
MIN_RETRIEVAL_SIMILARITY = 0.93
CELL_SIZE = 12  # pixels that share one match, so that a caption or a passer-by counts by its area and not its contrast
DESCRIPTOR_SCALE = 512  # the fixed-point 1 of a stored descriptor


class Features(NamedTuple):
    """The strongest first."""

    pixels: Array  # (N, 2)
    descriptors: Array  # (N, 128) uint8


@dataclass(frozen=True, eq=False)
class View:
    """A reduced image. Its features are detected on first use."""

    image: Array
    name: str = ""

    @cached_property
    def features(self) -> Features:
        detector = cv2.SIFT.create(MAX_FEATURE_COUNT, contrastThreshold=0.01, enable_precise_upscale=True)
        normalised = cv2.normalize(self.image, np.empty(0), 0, 255, cv2.NORM_MINMAX)
        keypoints, descriptors = detector.detectAndCompute(normalised, None)
        if not keypoints:
            return Features(np.empty((0, 2)), np.empty((0, 128), np.uint8))
        order = np.argsort([-keypoint.response for keypoint in keypoints])
        roots = np.sqrt(descriptors / descriptors.sum(axis=1, keepdims=True).clip(1))
        pixels = np.array([keypoint.pt for keypoint in keypoints])
        return Features(pixels[order], cv2.convertScaleAbs(roots[order], alpha=DESCRIPTOR_SCALE))

    @cached_property
    def retrieval_descriptors(self) -> Array:
        return _normalise_descriptors(self.features.descriptors[:RETRIEVAL_FEATURE_COUNT])


class FeaturePair(NamedTuple):
    """Matches between two views, which may include outliers."""

    source: View
    target: View
    source_pixels: Array  # (N, 2)
    target_pixels: Array  # (N, 2)

    @property
    def displacement(self) -> float:
        """The median, as a fraction of the geometric mean of the image's sides."""
        distances = np.linalg.norm(self.target_pixels - self.source_pixels, axis=1)
        return float(np.median(distances) / self.source.image.size**0.5) if len(distances) else 0.0

    def select_matches(self, indices: Array) -> "FeaturePair":
        return FeaturePair(self.source, self.target, self.source_pixels[indices], self.target_pixels[indices])


def match_features(source: View, target: View) -> FeaturePair:
    """Returns the mutual nearest neighbours that pass the ratio test: the most distinctive one in each cell."""
    (source_pixels, source_descriptors), (target_pixels, target_descriptors) = source.features, target.features
    if min(len(source_pixels), len(target_pixels)) < 2:
        return FeaturePair(source, target, source_pixels[:0], target_pixels[:0])
    similarities = _normalise_descriptors(source_descriptors) @ _normalise_descriptors(target_descriptors).T
    rows, nearest = np.arange(len(similarities)), similarities.argmax(axis=1)
    best = similarities[rows, nearest]
    is_mutual = best >= similarities.max(axis=0)[nearest]
    similarities[rows, nearest] = 0
    squared_ratios = (1 - best) / (1 - similarities.max(axis=1)).clip(1e-6)
    order = np.argsort(squared_ratios)
    order = order[is_mutual[order] & (squared_ratios[order] < MAX_DISTANCE_RATIO**2)]
    order = order[find_first_per_cell(source_pixels[order])]
    return FeaturePair(source, target, source_pixels[order], target_pixels[nearest[order]])


def find_first_per_cell(pixels: Array) -> Array:
    """Returns the ascending indices of the first of (N, 2) pixels in each cell."""
    columns, rows = (pixels // CELL_SIZE).astype(int).T
    return np.sort(np.unique(rows << 16 | columns, return_index=True)[1])


def compute_view_similarity(a: View, b: View) -> float:
    """Returns a cheap score, which is highest for views that overlap."""
    best = (a.retrieval_descriptors @ b.retrieval_descriptors.T).max(axis=1, initial=0)
    return float((best - MIN_RETRIEVAL_SIMILARITY).clip(0).sum())


def find_similar_views(query: View, views: Sequence[View], max_count: int) -> list[View]:
    """Returns those of `views` that most probably overlap `query`, the likeliest first."""
    return sorted(views, key=lambda view: -compute_view_similarity(query, view))[:max_count]


def _normalise_descriptors(descriptors: Array) -> Array:
    values = descriptors.astype(np.float32)
    return np.asarray(values / np.sqrt(np.einsum("ij,ij->i", values, values)).clip(1)[:, None])
