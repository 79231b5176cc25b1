"""The evidence in an alignment's patches that the frame and the keyframe show the same scene."""

import math
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.calibration.alignment import Alignment
from pan_tilt_pose.calibration.alignment.matching import OUT_OF_VIEW, kernel
from pan_tilt_pose.calibration.alignment.pyramid import NOISE_GAINS, Pyramid
from pan_tilt_pose.calibration.alignment.template import Template

FIRST_LEVEL, LAST_LEVEL = 1, 2  # that are scored; the finest suffers from blur, and the coarsest has few patches
NOISE_FREE_CORRELATION = 0.9  # expected of a true match
FISHER_Z_SIGMA = 0.35  # of a patch's correlation
OUTLIER_PROBABILITIES = (0.2, 0.02)  # of a patch in a true match: under scattered changes; outside an occluder
GRID_SIZE, OCCLUDER_SIZE = 12, 7  # tiles along a side of the frame, and of the largest occluder
# Columns of a tile's sums. Each outlier model's evidence takes five: the total, then four edge directions.
SCATTERED, OCCLUDED, COLUMN_COUNT = 0, 5, 15
INLIER_WEIGHT, EXACT_WEIGHT, TOTAL_WEIGHT, PATCH_COUNT, CLUTTER_COUNT = range(10, COLUMN_COUNT)
MAX_PATCH_EVIDENCE = 2.0  # nats: unrelated edges often coincide

MIN_EVIDENCE = 45.0
MIN_DIRECTIONAL_EVIDENCE = 22.0
MIN_DIRECTIONAL_FRACTION = 0.2  # of the evidence, unless nearly all patches are inliers
MAX_CLUTTER_FRACTION = 0.55
DECISIVE_INLIER_FRACTION, DECISIVE_UNOCCLUDED_INLIER_FRACTION = 0.88, 0.94


class MatchScore(NamedTuple):
    """Evidence is the log likelihood ratio of a true match against a false one."""

    evidence: float
    directional_evidence: float  # of the edges in the direction that has least
    inlier_fraction: float  # of the patches, each weighted by its expected correlation squared
    unoccluded_inlier_fraction: float  # the same outside the worst region that one occluder could cover
    exact_fraction: float  # the same of the patches that reach their expected correlation, as under unchanged light
    clutter_fraction: float  # of the patches in view, those where the frame has unrelated texture

    @property
    def is_plausible(self) -> bool:
        has_evidence = self.evidence >= MIN_EVIDENCE and self.directional_evidence > 0
        return has_evidence and self.clutter_fraction <= MAX_CLUTTER_FRACTION

    @property
    def is_verified(self) -> bool:
        """Each direction needs its own evidence: a door matches its mirror image along every vertical edge."""
        is_balanced = (
            self.directional_evidence >= MIN_DIRECTIONAL_FRACTION * self.evidence
            or self.inlier_fraction >= DECISIVE_INLIER_FRACTION
        )
        return self.is_plausible and self.directional_evidence >= MIN_DIRECTIONAL_EVIDENCE and is_balanced

    @property
    def is_decisive(self) -> bool:
        """Whether the search can stop."""
        is_explained_by_occluder = (
            self.unoccluded_inlier_fraction >= DECISIVE_UNOCCLUDED_INLIER_FRACTION
            and self.directional_evidence >= 2 * MIN_DIRECTIONAL_EVIDENCE
        )
        return self.is_verified and (self.inlier_fraction >= DECISIVE_INLIER_FRACTION or is_explained_by_occluder)

    def is_tied_with(self, best: "MatchScore") -> bool:
        return self.is_verified and 1 - self.inlier_fraction < 1.2 * (1 - best.inlier_fraction) + 0.02


def score_alignment(alignment: Alignment, frame: Pyramid) -> MatchScore:
    return MatchScore(*_reduce_tiles(_accumulate_tiles(alignment.template, alignment.patch_matches, frame.noise_sigma)))


@kernel
def _accumulate_tiles(template: Template, matches: Array, frame_noise_sigma: float) -> Array:
    """Returns the patches' evidence and counts, summed over each tile of the frame."""
    level_starts, tensors, contrasts = template.level_starts, template.structure_tensors, template.contrasts
    total = weight = 1e-9
    for n in range(level_starts[FIRST_LEVEL], level_starts[LAST_LEVEL + 1]):
        if matches[n, 0] > 0.5:
            total += matches[n, 0] ** 4 * math.log(matches[n, 0] * matches[n, 1] / contrasts[n])
            weight += matches[n, 0] ** 4
    gain = math.exp(total / weight)  # the frame's contrast over the keyframe's, among the inliers

    tiles = np.zeros((GRID_SIZE, GRID_SIZE, COLUMN_COUNT))
    for level in range(FIRST_LEVEL, LAST_LEVEL + 1):
        keyframe_noise, frame_noise = NOISE_GAINS[level] * template.noise_sigma, NOISE_GAINS[level] * frame_noise_sigma
        noise_variance = frame_noise**2 + (gain * keyframe_noise) ** 2
        for n in range(level_starts[level], level_starts[level + 1]):
            correlation, frame_contrast = matches[n, 0], matches[n, 1]
            if correlation == OUT_OF_VIEW:
                continue
            # The correlation expected of a true match under this noise, and its odds against a correlation of zero.
            signal = max(contrasts[n] ** 2 - 2 * keyframe_noise**2, 0.0)
            expected = NOISE_FREE_CORRELATION * gain * signal
            expected /= contrasts[n] * math.sqrt(gain**2 * signal + frame_noise**2)
            z, expected_z = _compute_fisher_z(correlation), _compute_fisher_z(expected)
            odds = math.exp(min(expected_z * (z - expected_z / 2) / FISHER_Z_SIGMA**2, MAX_PATCH_EVIDENCE))

            tile = tiles[int(GRID_SIZE * matches[n, 3]), int(GRID_SIZE * matches[n, 2])]
            tile[INLIER_WEIGHT] += expected**2 * odds / (odds + OUTLIER_PROBABILITIES[0])
            tile[EXACT_WEIGHT] += expected**2 * (correlation > expected)
            tile[TOTAL_WEIGHT] += expected**2
            tile[PATCH_COUNT] += 1
            tile[CLUTTER_COUNT] += correlation < 0.5 and frame_contrast**2 > 25 * noise_variance
            xx, xy, yy = tensors[n, 0], tensors[n, 1], tensors[n, 2]
            energies = (xx + yy, xx, yy, (xx + yy) / 2 + xy, (xx + yy) / 2 - xy)
            for model, first in enumerate((SCATTERED, OCCLUDED)):
                evidence = math.log((1 - OUTLIER_PROBABILITIES[model]) * odds + OUTLIER_PROBABILITIES[model])
                for index, energy in enumerate(energies):  # a patch counts in directions with over 1/5 of its energy
                    tile[first + index] += evidence * min(max(5 * energy / (xx + yy + 1e-9) - 1, 0.0), 1.0)
    return tiles


@kernel
def _reduce_tiles(tiles: Array) -> tuple[float, ...]:
    """Returns a `MatchScore` under the better outlier model: scattered changes, or one occluder on the worst tiles."""
    min_evidence, top, left = np.inf, 0, 0
    for first_row in range(GRID_SIZE - OCCLUDER_SIZE + 1):
        for first_column in range(GRID_SIZE - OCCLUDER_SIZE + 1):
            window_evidence = 0.0
            for row in range(first_row, first_row + OCCLUDER_SIZE):
                for column in range(first_column, first_column + OCCLUDER_SIZE):
                    window_evidence += tiles[row, column, OCCLUDED]
            if window_evidence < min_evidence:
                min_evidence, top, left = window_evidence, first_row, first_column

    total, visible = np.zeros(COLUMN_COUNT), np.zeros(COLUMN_COUNT)
    for row in range(GRID_SIZE):
        for column in range(GRID_SIZE):
            is_occluded = top <= row < top + OCCLUDER_SIZE and left <= column < left + OCCLUDER_SIZE
            for n in range(COLUMN_COUNT):
                total[n] += tiles[row, column, n]
                visible[n] += 0.0 if is_occluded else tiles[row, column, n]
    scattered, occluded = _get_evidence(total, SCATTERED), _get_evidence(visible, OCCLUDED)
    evidence, directional_evidence = occluded if occluded[1] > scattered[1] else scattered
    return (
        evidence,
        directional_evidence,
        total[INLIER_WEIGHT] / (total[TOTAL_WEIGHT] + 1e-9),
        visible[INLIER_WEIGHT] / (visible[TOTAL_WEIGHT] + 1e-9),
        total[EXACT_WEIGHT] / (total[TOTAL_WEIGHT] + 1e-9),
        total[CLUTTER_COUNT] / (total[PATCH_COUNT] + 1e-9),
    )


@kernel
def _get_evidence(sums: Array, first: int) -> tuple[float, float]:
    return sums[first], min(sums[first + 1], sums[first + 2], sums[first + 3], sums[first + 4])


@kernel
def _compute_fisher_z(correlation: float) -> float:
    return 0.5 * math.log((1.001 + correlation) / (1.001 - correlation))
