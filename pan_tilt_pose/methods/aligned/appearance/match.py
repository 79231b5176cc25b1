"""What the shape of a correlation peak shows: how sharp and how certain it is, and whether the view is rigid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.calibration.alignment.matching import PAN, ROLL, STATE_SIZE
from pan_tilt_pose.methods.aligned.appearance.correlation import MAX_SHIFT, Surfaces
from pan_tilt_pose.methods.aligned.appearance.query import Query

MIN_SHARPNESS = 0.18  # curvature over height; parallel edges give about 0.1, and most scenes over 0.3
MIN_CENTROID_TILE_SCORE = 2.0  # below it, a tile has no weight in the centroid of a match
# What a base on wheels does to a wall, as states from the roll on: a change of scale, of width, and of perspective.
# Growth, a water level and a rolling shutter deform a view by row instead.
DEFORMATIONS = np.array([(0, 1, 0, 0, 0, 0), (0, 1, 0, 0, 0, -1), (0, 0, 3, 0, 0, 0)])
DEFORMATION_STEPS = ((-0.025, 0.025), (-0.05, -0.025, 0.025, 0.05))  # by level
MIN_DISPLACED_SCORE = 6.0  # that a tile gains at another pan; chance gives less
MAX_DISPLACED_FRACTION = 0.045  # the sum of the gains beyond that, over the match's score
MAX_PAN_STEP = 0.5  # radians; near the zenith, pan hardly shifts the view
MAX_DEFORMATION_GAIN = 1.1  # of the score; noise reaches it where few tiles match


@dataclass(frozen=True, eq=False)
class AppearanceMatch:
    query: Query
    level: int  # at which it was accepted
    orientation: Array
    shared_covariance: Array  # of the errors that all tiles share

    @property
    def is_sharp(self) -> bool:
        """Whether the peak is curved in every direction. Parallel edges give a ridge."""
        around = self._surfaces.scores.sum(axis=0).ravel()
        curvatures = (2 * around[4] - around[:4] - around[:4:-1]) / (2, 1, 2, 1)  # along the four directions
        return bool(curvatures.min() > MIN_SHARPNESS * around[4] > 0)

    @property
    def is_rigid(self) -> bool:
        """After a zoom or a moved base, one surface still matches nearly, but at a wrong orientation."""
        return not (self._has_displaced_tiles or self._improves_with_deformation)

    @property
    def _has_displaced_tiles(self) -> bool:
        """Whether other tiles match to the left or right of this orientation, as surfaces at other depths would."""
        blocks, quantised = self.query.blocks[1], self.query.get_quantised(1)
        middle = blocks.measure_surfaces(quantised, self.orientation, MAX_SHIFT, 0)
        pixels_per_pan = np.median(abs(middle.jacobians[middle.jacobians.any(axis=(1, 2)), 0, PAN]))
        step = np.array([min((2 * MAX_SHIFT + 1) / pixels_per_pan, MAX_PAN_STEP), 0, 0])
        sides = [blocks.measure_surfaces(quantised, self.orientation + sign * step, MAX_SHIFT, 0) for sign in (-1, 1)]
        own = middle.scores[:, 0, MAX_SHIFT - 1 : MAX_SHIFT + 2].max(axis=1).clip(0)
        best = np.max([each.scores.max(axis=(1, 2)) for each in (middle, *sides)], axis=0)
        return bool((best - own - MIN_DISPLACED_SCORE).clip(0).sum() > MAX_DISPLACED_FRACTION * own.sum())

    @property
    def _improves_with_deformation(self) -> bool:
        """Whether a deformation about the matching part raises the score."""
        scores, jacobians = self._surfaces
        weights = (scores[:, 1, 1] - MIN_CENTROID_TILE_SCORE).clip(1e-6)
        jacobian = np.einsum("t,tij->ij", weights, jacobians)
        rotations = -DEFORMATIONS @ np.linalg.solve(jacobian[:, :ROLL], jacobian[:, ROLL:]).T  # keep the centroid fixed
        for level in (1, 0):
            steps = np.multiply.outer(DEFORMATION_STEPS[level], np.hstack([rotations, DEFORMATIONS]))
            states = np.vstack([np.zeros(STATE_SIZE), *steps])
            states[:, : len(self.orientation)] += self.orientation
            tile_scores = self.query.blocks[level].climb_peaks(self.query.get_quantised(level), states)
            rigid, *deformed = tile_scores.sum(axis=(1, 2))
            if max(deformed) > MAX_DEFORMATION_GAIN * rigid:
                return True
        return False

    @property
    def covariance(self) -> Array:
        """Of true pan and tilt: the sandwich estimate from the tiles' gradients at the peak, and the shared part."""
        scores, jacobians = self._surfaces
        before, middle, after = np.stack([scores[:, 1], scores[:, :, 1]]).transpose(2, 0, 1)  # each (axis, tile)
        gradients, curvatures = (after - before) / 2, 2 * middle - before - after
        curvature = np.maximum(curvatures.sum(axis=1), abs(gradients.sum(axis=1)) + 1e-6)[:, None]
        residuals = (gradients - gradients.sum(axis=1, keepdims=True) / curvature * curvatures) / curvature
        residuals = np.linalg.solve(jacobians[jacobians.any(axis=(1, 2)), :, :ROLL].mean(axis=0), residuals)
        return np.asarray(residuals @ residuals.T + self.shared_covariance)

    @cached_property
    def _surfaces(self) -> Surfaces:
        return self.query.blocks[self.level].measure_surfaces(self.query.get_quantised(self.level), self.orientation)
