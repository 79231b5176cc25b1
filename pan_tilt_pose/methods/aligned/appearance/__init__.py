"""Locates a frame whose light, weather or season differs from the survey's."""

import math
from collections.abc import Sequence

import numpy as np

from gaze_common.arrays import Array
from gaze_common.kernels import compile_kernel
from pan_tilt_pose.calibration.alignment.pyramid import LEVEL_COUNT
from pan_tilt_pose.calibration.keyframe import Keyframe, find_nearest_direction
from pan_tilt_pose.calibration.rig import Rig, compute_directions
from pan_tilt_pose.methods.aligned.appearance.correlation import DescriptorBlocks
from pan_tilt_pose.methods.aligned.appearance.descriptor import compute_descriptor
from pan_tilt_pose.methods.aligned.appearance.match import AppearanceMatch
from pan_tilt_pose.methods.aligned.appearance.mosaic import DescriptorMosaic
from pan_tilt_pose.methods.aligned.appearance.query import Query

NOISE_TILE_SCORE = 1.5  # about the highest of the other peaks' scores in a tile that none of them matches
MIN_EXCLUSIVE_SCORES = (4.4, 10.5)  # by level
RUNNER_UP_WEIGHT = 0.3  # of the second exclusive score, which is subtracted from the first
# One look-alike object or an overlay is no match: the score without its tiles must still be above the noise.
OBJECT_FRACTION, MIN_SPREAD_SCORE = 1 / 12, 4.5
MAX_RELIABLE_LEVEL = 2  # a coarser search can miss the true pose of a frame or of its mirror image, and find another
MIN_SIGMA = 0.5  # pixels of a level: moved shadows shift all edges together, which the tiles' scatter does not show


class AppearanceIndex:
    """Accepts the correlation peak that explains much of the frame that no other peak does.

    The peaks of the frame's mirror image are among the others. It has the frame's statistics but no true pose, so they
    show what chance, symmetry and reflections in water can score.
    """

    def __init__(self, keyframes: Sequence[Keyframe], rig: Rig) -> None:
        descriptors = [compute_descriptor(keyframe.image, 1) for keyframe in keyframes]
        self._rig, self._keyframes, fine = rig, keyframes, DescriptorMosaic(keyframes, descriptors, rig, 1)
        self._directions = compute_directions(np.array([keyframe.orientation for keyframe in keyframes]))
        coarse = DescriptorMosaic(keyframes, descriptors, rig, fine.level + 1) if fine.level + 1 < LEVEL_COUNT else fine
        self._blocks = (
            DescriptorBlocks(keyframes, (compute_descriptor(keyframe.image, 0) for keyframe in keyframes), rig, 0),
            DescriptorBlocks(keyframes, descriptors, rig, 1),
        )
        # Half resolution is cheap, and suits foliage and blur. Full resolution finds what little survives the night,
        # and separates repeated structure.
        self._stages = tuple(dict.fromkeys([(coarse, 1), (fine, 1), (fine, 0)]))

    def match_frame(self, reduced: Array, is_confirmation: bool = False) -> AppearanceMatch | None:
        """With `is_confirmation`, patches have already verified a pose, so an unreliable search is tried first."""
        finest = self._stages[-1][0]
        query = Query(reduced, self._blocks, searches_axes=finest.level > MAX_RELIABLE_LEVEL)
        for mosaic, level in self._stages:
            reliable = mosaic if mosaic.level <= MAX_RELIABLE_LEVEL else finest
            if mosaic is not reliable and not is_confirmation:
                continue
            peaks, min_score = query.find_peaks(mosaic, level), MIN_EXCLUSIVE_SCORES[level]
            if compute_exclusive_scores(peaks.tile_scores).max() < min_score:
                continue  # more peaks could only lower the scores
            mirrored_scores = query.find_peaks(reliable, level, is_mirrored=True).tile_scores[:, ::-1]
            scores = compute_exclusive_scores(np.concatenate([peaks.tile_scores, mirrored_scores]))
            runner_up, best = scores.argsort()[-2:]
            score = scores[best] - RUNNER_UP_WEIGHT * max(scores[runner_up], 0)
            if best >= len(peaks.orientations) or score < min_score or not _is_spread(peaks.tile_scores[best]):
                continue
            orientation = peaks.orientations[best]
            match = AppearanceMatch(query, level, orientation, self._compute_shared_covariance(orientation, level))
            if match.is_sharp:
                return match
        return None

    def _compute_shared_covariance(self, orientation: Array, level: int) -> Array:
        nearest = self._keyframes[find_nearest_direction(self._directions, *orientation[:2].tolist())[0]]
        sigmas = MIN_SIGMA * 2**level / self._rig.camera.fx / np.array([max(math.cos(orientation[1]), 0.1), 1.0])
        return np.asarray(nearest.covariance + np.diag(sigmas**2))


@compile_kernel()
def compute_exclusive_scores(tile_scores: Array) -> Array:
    """A ratio test for dense matching: returns each peak's score, less what any other peak scores in each tile.

    `tile_scores` is (peak count, rows, columns). A result is standard normal or lower where nothing matches.
    """
    peak_count, rows, columns = tile_scores.shape
    totals = np.zeros(peak_count)
    for row, column in np.ndindex(rows, columns):
        for peak in range(peak_count):
            other_score = 0.0
            for other in range(peak_count):
                if other != peak:
                    other_score = max(other_score, tile_scores[other, row, column])
            score = tile_scores[peak, row, column]
            totals[peak] += score - max(min(score, other_score - NOISE_TILE_SCORE), 0.0)
    return totals / math.sqrt(rows * columns)


def _is_spread(tile_scores: Array) -> bool:
    return bool(
        np.sort(tile_scores, None)[: -math.ceil(OBJECT_FRACTION * tile_scores.size)].sum()
        > MIN_SPREAD_SCORE * math.sqrt(tile_scores.size)
    )
