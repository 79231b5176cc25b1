"""Locates a frame among keyframes, stage by stage."""

import math

import cv2
import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.calibration.alignment import DEFORMABLE_PRECISIONS, RIGID_PRECISIONS
from pan_tilt_pose.methods.aligned.hypotheses import HypothesisSet
from pan_tilt_pose.methods.aligned.keyframe_map import KeyframeMap
from pan_tilt_pose.methods.aligned.verification import NO_MATCH, SearchResult, verify_hypotheses, verify_match
from pan_tilt_pose.methods.aligned.zoom_search import has_other_magnification, search_zoom_and_roll
from pan_tilt_pose.methods.edge_features import get_pyramid
from pan_tilt_pose.pose import Observation, Pose, Rejection

MIN_EDGE_STRENGTH = 0.6  # of the strongest feature of a frame that shows anything
PEAK_COUNT = 4  # of the panorama's correlation, that are aligned
MAX_NETWORK_ZOOM = 0.1  # the change of scale beyond which the network's proposals mean nothing


def locate_frame(
    keyframe_map: KeyframeMap, observation: Observation, proposals: Array, prior: Pose | None = None
) -> SearchResult:
    """`proposals` are (N, 2) labels, the likeliest first. A stage runs only if the cheaper ones before it fail."""
    if cv2.norm(observation.features, cv2.NORM_INF) < MIN_EDGE_STRENGTH:
        return SearchResult(Rejection.FEATURELESS_VIEW, "the lens is covered, or the scene is dark or blank")
    frame = get_pyramid(observation)
    hypotheses = HypothesisSet(keyframe_map, frame)

    # 1. Patches, aligned from the prior and the proposals.
    _add_predictions(hypotheses, proposals, prior)
    if hypotheses.is_decided:
        return verify_hypotheses(hypotheses)

    # 2. The same from the peaks of an exhaustive correlation of coarse edges with the panorama.
    if not hypotheses.is_verified:  # stage 3 confirms or refutes a verified one
        for panorama in keyframe_map.panoramas:
            peaks = panorama.find_peaks(observation.features, PEAK_COUNT)
            hypotheses.add_seeds(peaks[:1])
            if hypotheses.is_verified:  # the lower peaks show an ambiguity, but hardly ever match where this fails
                hypotheses.add_seeds(peaks[1:])
        if hypotheses.is_decided:
            return verify_hypotheses(hypotheses)

    # 3. An exhaustive correlation of a descriptor that survives changes of appearance.
    match = keyframe_map.appearance_index.match_frame(frame.image, is_confirmation=hypotheses.is_verified)
    result = verify_match(match, hypotheses)
    if not result.rejection and hypotheses.best and match and match.level > 0:
        return result

    # 4. Corners, at any zoom and roll. They also check a match that no patch supports, or that only level 0 shows: it
    # may be a small part of a frame whose scale has changed.
    seeds = list(keyframe_map.keypoint_index.propose_seeds(frame.image))
    if not result.rejection and has_other_magnification(seeds, result.magnification):
        result = NO_MATCH
    if result.rejection or not hypotheses.best:
        result = search_zoom_and_roll(keyframe_map, frame, seeds) or result

    # 5. In a sparse map, features in what little the frame shares with a keyframe.
    is_unmatched = result.rejection in (Rejection.NO_MATCH, Rejection.TOO_LITTLE_DETAIL)
    if is_unmatched and (index := keyframe_map.feature_index) and (found := index.match_frame(frame.image)):
        return SearchResult(orientation=found[0], covariance=found[1])
    return result


def _add_predictions(hypotheses: HypothesisSet, proposals: Array, prior: Pose | None) -> None:
    rig = hypotheses.rig
    if prior:
        pan, tilt, roll = rig.to_orientations(prior.angles).tolist()
        seed = pan, tilt, roll if prior.roll is None else prior.roll, math.log(prior.magnification)
        precisions = RIGID_PRECISIONS if prior.magnification == 1 else DEFORMABLE_PRECISIONS  # it may still be zooming
        hypotheses.add_seeds(np.array([seed]), precisions)
        if abs(prior.magnification - 1) > MAX_NETWORK_ZOOM and hypotheses.is_decided:
            return
    hypotheses.add_seeds(rig.to_orientations(proposals))
