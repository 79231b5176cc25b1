"""Locates a frame of unknown zoom and roll, by aligning patches from the seeds that its corners propose."""

import math
from collections.abc import Sequence

import numpy as np

from pan_tilt_pose.calibration.alignment import DEFORMABLE_PRECISIONS
from pan_tilt_pose.calibration.alignment.matching import ZOOM
from pan_tilt_pose.calibration.alignment.pyramid import Pyramid
from pan_tilt_pose.calibration.alignment.scoring import DECISIVE_INLIER_FRACTION
from pan_tilt_pose.methods.aligned.hypotheses import HypothesisSet, is_same_pose
from pan_tilt_pose.methods.aligned.keyframe_map import KeyframeMap
from pan_tilt_pose.methods.aligned.keypoints import KeypointSeed
from pan_tilt_pose.methods.aligned.verification import SearchResult, verify_hypotheses

MIN_CONFIRMING_KEYPOINT_COUNT, MIN_CONFIRMED_INLIER_FRACTION = 15, 0.55  # of an alignment that is not decisive
MAX_KEYPOINT_ZOOM_ERROR = 0.1  # of a seed; foliage and water give up to 0.04


def has_other_magnification(seeds: Sequence[KeypointSeed], magnification: float) -> bool:
    """Whether many corners agree on another magnification, as after a zoom or a translation towards a surface."""
    zooms = [seed.state[ZOOM] for seed in seeds if seed.inlier_count >= MIN_CONFIRMING_KEYPOINT_COUNT]
    return any(abs(zoom - math.log(magnification)) > MAX_KEYPOINT_ZOOM_ERROR for zoom in zooms)


def search_zoom_and_roll(
    keyframe_map: KeyframeMap, frame: Pyramid, seeds: Sequence[KeypointSeed]
) -> SearchResult | None:
    """Returns None unless nearly all patches, or many corners, agree."""
    hypotheses = HypothesisSet(keyframe_map, frame)
    hypotheses.add_seeds(np.array([seed.state for seed in seeds]), DEFORMABLE_PRECISIONS)
    if (best := hypotheses.best) is None:
        return None
    # A reflection in water matches half of a mirrored frame, so an occluder excuses nothing here.
    is_confirmed = seeds[0].inlier_count >= MIN_CONFIRMING_KEYPOINT_COUNT and is_same_pose(
        best.alignment.state, seeds[0].state, keyframe_map.rig
    )
    min_fraction = MIN_CONFIRMED_INLIER_FRACTION if is_confirmed else DECISIVE_INLIER_FRACTION
    score = hypotheses.relax_hypothesis(best).score
    return verify_hypotheses(hypotheses) if score.is_verified and score.inlier_fraction >= min_fraction else None
