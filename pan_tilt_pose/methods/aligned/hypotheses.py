"""The alignments tried for one frame."""

import math
from dataclasses import dataclass

from gaze_common.arrays import Array
from gaze_common.rotations import wrap_angle
from pan_tilt_pose.calibration.alignment import DEFORMABLE_PRECISIONS, RIGID_PRECISIONS, Alignment, align_frame
from pan_tilt_pose.calibration.alignment.deformation import DeformationFit, fit_deformation
from pan_tilt_pose.calibration.alignment.matching import ROLL, SHIFT_X, ZOOM
from pan_tilt_pose.calibration.alignment.pyramid import Pyramid
from pan_tilt_pose.calibration.alignment.scoring import DECISIVE_UNOCCLUDED_INLIER_FRACTION, MatchScore, score_alignment
from pan_tilt_pose.calibration.alignment.template import get_template
from pan_tilt_pose.calibration.keyframe import Keyframe, compute_angular_distance
from pan_tilt_pose.calibration.rig import Rig
from pan_tilt_pose.methods.aligned.keyframe_map import KeyframeMap
from pan_tilt_pose.methods.aligned.magnified import get_magnified_template
from pan_tilt_pose.methods.aligned.parallax import MIN_EXACT_FRACTION

BASIN_RADIUS = 0.03  # view angles; closer seeds converge to the same alignment
MAX_DISAGREEMENT = 0.012  # view angles, between two methods that found the same pose
MAX_RESIDUAL_DEFORMATION = 1e-3  # with more, the frame is aligned again, deformably
MIN_RELAXED_INLIER_FRACTION = 0.45  # with less, no small deformation can make a match
MIN_INLIER_GAIN = 0.1  # that a deformation gives; foliage, shadows and water give less
MIN_MAGNIFIED_ZOOM = math.log(2) / 2  # from which the magnified template is the nearer in scale


@dataclass(eq=False)
class Hypothesis:
    keyframe: Keyframe
    alignment: Alignment
    score: MatchScore
    fit: DeformationFit | None  # None unless the score is plausible

    @property
    def is_converged(self) -> bool:
        """Whether the alignment is decisive, and already has the roll and the deformations that its fit finds."""
        score = self.score  # outliers beyond one occluder may be the rest of a deformed frame
        if (
            self.fit is None
            or not score.is_decisive
            or score.unoccluded_inlier_fraction < DECISIVE_UNOCCLUDED_INLIER_FRACTION
        ):
            return False
        fitted, aligned = self.fit.state.tolist(), self.alignment.state.tolist()
        residuals = (
            fitted[ROLL] - aligned[ROLL],
            fitted[ZOOM] - aligned[ZOOM],
            *self.fit.significant_deformation[SHIFT_X:],
        )
        return max(map(abs, residuals)) < MAX_RESIDUAL_DEFORMATION


class HypothesisSet:
    def __init__(self, keyframe_map: KeyframeMap, frame: Pyramid) -> None:
        self._keyframe_map, self._frame, self.rig = keyframe_map, frame, keyframe_map.rig
        self.hypotheses: list[Hypothesis] = []  # in the order tried
        self._visited: list[Array] = []  # for each seed, the state that it converged to if verified; else the seed
        self._deformable: dict[Hypothesis, Hypothesis | None] = {}

    @property
    def best(self) -> Hypothesis | None:
        if len(self.hypotheses) == 1:  # the usual case
            return self.hypotheses[0]
        return max(self.hypotheses, key=lambda each: (each.score.is_verified, each.score.evidence), default=None)

    @property
    def is_verified(self) -> bool:
        return any(each.score.is_verified for each in self.hypotheses)

    @property
    def is_decided(self) -> bool:
        best = self.best
        return best is not None and (best.score.is_decisive or self.relax_hypothesis(best).score.is_decisive)

    @property
    def gains_inliers_by_deforming(self) -> bool:
        """Whether many more patches match, or match exactly, once they may deform, as from another viewpoint."""
        if (best := self.best) is None or (relaxed := self._align_deformably(best)) is None:
            return False
        before, after = best.score, relaxed.score
        gain = after.inlier_fraction - before.inlier_fraction
        if after.exact_fraction >= MIN_EXACT_FRACTION:  # the appearance is unchanged
            gain = max(gain, after.exact_fraction - before.exact_fraction)
        return after.is_verified and gain > MIN_INLIER_GAIN

    def add_seeds(self, seeds: Array, precisions: Array = RIGID_PRECISIONS) -> None:
        """Aligns from each seed that is in no visited basin, to each appearance layer. See `align_frame` for seeds."""
        for seed in seeds:
            if any(self._is_same_basin(seed, visited) for visited in self._visited):
                continue
            self._visited.append(seed)
            for keyframe in self._keyframe_map.find_appearances(seed):
                if hypothesis := self._align_seed(seed, precisions, keyframe):
                    self.hypotheses.append(hypothesis)
                    if hypothesis.score.is_verified:
                        self._visited[-1] = hypothesis.alignment.state
                    if hypothesis.score.is_decisive:
                        break

    def restrict_to_seed(self, seed: Array) -> None:
        """Keeps the hypotheses that converged to `seed`, or aligns from it if none did."""
        self.hypotheses = [each for each in self.hypotheses if is_same_pose(each.alignment.state, seed, self.rig)]
        if not self.hypotheses:
            self._visited.clear()
            self.add_seeds(seed[None])

    def _align_seed(self, seed: Array, precisions: Array, keyframe: Keyframe) -> Hypothesis | None:
        if (alignment := align_to_keyframe(self._frame, keyframe, self.rig, seed, precisions)) is None:
            return None
        score = score_alignment(alignment, self._frame)
        fit = fit_deformation(alignment, self.rig) if score.is_plausible else None
        return Hypothesis(keyframe, alignment, score, fit)

    def relax_hypothesis(self, rigid: Hypothesis) -> Hypothesis:
        """Returns the deformable alignment if it is decisive, or verified and deformed; otherwise `rigid`."""
        if rigid.is_converged or rigid.score.inlier_fraction <= MIN_RELAXED_INLIER_FRACTION:
            return rigid
        if (relaxed := self._align_deformably(rigid)) is None:
            return rigid
        is_deformed = relaxed.fit and any(relaxed.fit.significant_deformation)
        return relaxed if (relaxed.score.is_verified if is_deformed else relaxed.score.is_decisive) else rigid

    def _align_deformably(self, rigid: Hypothesis) -> Hypothesis | None:
        if rigid not in self._deformable:
            self._deformable[rigid] = self._align_seed(rigid.alignment.state, DEFORMABLE_PRECISIONS, rigid.keyframe)
        return self._deformable[rigid]

    def _is_same_basin(self, seed: Array, visited: Array) -> bool:
        if compute_angular_distance(seed, visited, self.rig) >= BASIN_RADIUS:
            return False
        distance = math.hypot(seed[ROLL] - visited[ROLL], _get_zoom(seed) - _get_zoom(visited))
        return distance < BASIN_RADIUS or self.is_decided


def align_to_keyframe(
    frame: Pyramid, keyframe: Keyframe, rig: Rig, seed: Array, precisions: Array = RIGID_PRECISIONS
) -> Alignment | None:
    """The result's pan is in the keyframe's revolution."""
    seed, keyframe_pan = seed.copy(), keyframe.orientation.item(0)
    seed[0] = keyframe_pan + wrap_angle(seed.item(0) - keyframe_pan)
    template = (get_magnified_template if _get_zoom(seed) > MIN_MAGNIFIED_ZOOM else get_template)(keyframe, rig)
    return align_frame(frame, template, rig, seed, precisions)


def is_same_pose(orientation: Array, other: Array, rig: Rig) -> bool:
    return compute_angular_distance(orientation, other, rig) < MAX_DISAGREEMENT


def _get_zoom(seed: Array) -> float:
    return float(seed[ZOOM]) if len(seed) > ZOOM else 0.0
