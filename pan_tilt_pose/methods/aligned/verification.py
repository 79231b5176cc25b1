"""Accepts or rejects a frame's best hypothesis or descriptor match, and gives its covariance."""

import math
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.calibration.alignment.matching import SHEAR, ZOOM
from pan_tilt_pose.calibration.alignment.scoring import DECISIVE_INLIER_FRACTION
from pan_tilt_pose.calibration.keyframe import compute_angular_distance
from pan_tilt_pose.calibration.rig import Rig
from pan_tilt_pose.methods.aligned.appearance.match import AppearanceMatch
from pan_tilt_pose.methods.aligned.hypotheses import Hypothesis, HypothesisSet, is_same_pose
from pan_tilt_pose.methods.aligned.parallax import (
    Parallax,
    compute_centre_sigma,
    estimate_parallax,
)
from pan_tilt_pose.pose import Rejection

MAX_PARALLAX_SIGMA = math.radians(0.2)  # of an accepted frame
UNCHANGED_INLIER_FRACTION = 0.96
APPEARANCE_SIGMA = 3.0  # reduced pixels per unit of the inlier fraction lost: other light shifts edges
SHUTTER_SIGMA = 0.005  # radians per unit of skew
# In view angles.
MIN_ALTERNATIVE_DISTANCE = 0.008  # closer hypotheses are the same one
PATCH_LEVER_ARM = 0.15  # from the optical axis to the patches' centroid, typically
MAX_SIGMA = 0.004
IDENTITY = np.eye(2)


class SearchResult(NamedTuple):
    rejection: Rejection | None = None
    detail: str = ""  # of the rejection
    orientation: Array | None = None  # None if nothing in the map matched
    covariance: Array = np.zeros((2, 2))  # of true pan and tilt
    magnification: float = 1.0  # the frame's focal length over the rig's
    parallax: Parallax = Parallax()
    skew: float = 0.0  # this and the next are as in `Estimate`
    displaced_fraction: float = 0.0


NO_MATCH = SearchResult(Rejection.NO_MATCH, "too little of the view agrees with any keyframe")
AMBIGUITY_DETAIL = "another pose in the map fits as well"


def verify_hypotheses(hypotheses: HypothesisSet) -> SearchResult:
    """Verifies the best hypothesis or, among tied ones, the first that was tried."""
    rig, (selected, is_ambiguous) = hypotheses.rig, _select_hypothesis(hypotheses)
    if selected is None or (fit := selected.fit) is None:
        return NO_MATCH
    parallax = estimate_parallax(fit, selected.score, rig)
    is_significant = parallax.sigma > 0 and parallax.sigma**2 > selected.keyframe.covariance.diagonal().max()
    if not is_significant:
        parallax = Parallax(parallax.sigma)  # the map is no more exact than this
    is_moved = is_significant and parallax.sigma > MAX_PARALLAX_SIGMA
    if is_moved and selected.score.inlier_fraction < DECISIVE_INLIER_FRACTION:
        return NO_MATCH  # a partial match that needs a large deformation is a coincidence

    if (
        not selected.score.is_verified
        or fit.covariance[0, 0] + fit.covariance[1, 1] > (MAX_SIGMA * rig.view_angle) ** 2
    ):
        rejection, detail = Rejection.TOO_LITTLE_DETAIL, "the edges in view do not constrain both pan and tilt"
    elif is_ambiguous:
        rejection, detail = Rejection.AMBIGUOUS_VIEW, AMBIGUITY_DETAIL
    elif is_moved:
        rejection, detail = Rejection.MOVED_BASE, "the scene shows parallax against the map; put it back or train again"
    else:
        rejection, detail = None, ""

    # Add the biases that all tiles share, which the fit's covariance cannot show.
    distance = PATCH_LEVER_ARM + compute_angular_distance(fit.state, selected.keyframe.orientation, rig)
    skew = math.hypot(*fit.significant_deformation[SHEAR:])
    changed_fraction = max(UNCHANGED_INLIER_FRACTION - selected.score.unoccluded_inlier_fraction, 0.0)
    sigma = math.hypot(
        rig.scale_sigma * distance * rig.view_angle,
        APPEARANCE_SIGMA * changed_fraction / rig.camera.fx,
        SHUTTER_SIGMA * skew,
        compute_centre_sigma(fit, rig),
        parallax.sigma,
    )
    covariance = fit.covariance + selected.keyframe.covariance + sigma**2 * IDENTITY
    return SearchResult(
        rejection, detail, fit.state[:ZOOM], covariance, fit.magnification, parallax, skew, fit.displaced_fraction
    )


def verify_match(match: AppearanceMatch | None, hypotheses: HypothesisSet) -> SearchResult:
    """Combines the descriptor's verdict with that of hypotheses of which none is decisive.

    An alignment needs the match to confirm it, and is then the more precise. The match alone needs to be rigid.
    """
    if match:
        hypotheses.restrict_to_seed(match.orientation)
    result = verify_hypotheses(hypotheses)
    if match and hypotheses.is_decided:
        return result
    if not result.rejection and result.orientation is not None:
        if match and is_same_pose(result.orientation, match.orientation, hypotheses.rig):
            return result
        result = result._replace(rejection=Rejection.AMBIGUOUS_VIEW, detail=AMBIGUITY_DETAIL)
    if match and not hypotheses.gains_inliers_by_deforming and match.is_rigid:
        return SearchResult(orientation=match.orientation, covariance=match.covariance)
    return result


def _select_hypothesis(hypotheses: HypothesisSet) -> tuple[Hypothesis | None, bool]:
    """Also returns whether another pose fits as well. A deformable alignment needs more evidence than a rigid one."""
    if best := hypotheses.best:
        rigid, *alternatives = (
            each for each in hypotheses.hypotheses if each is best or _is_alternative(each, best, hypotheses.rig)
        )
        relaxed = hypotheses.relax_hypothesis(rigid)
        if rigid.score.is_verified or relaxed.score.is_decisive:
            return relaxed, bool(alternatives)
        if rigid.score.is_plausible:
            return rigid, False
    return None, False


def _is_alternative(hypothesis: Hypothesis, best: Hypothesis, rig: Rig) -> bool:
    return (
        hypothesis.score.is_tied_with(best.score)
        and compute_angular_distance(hypothesis.alignment.state, best.alignment.state, rig) > MIN_ALTERNATIVE_DISTANCE
    )
