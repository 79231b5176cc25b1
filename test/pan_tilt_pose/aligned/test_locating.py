import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.maps import compute_error_deg, get_small_map
from support.views import SMALL_CAMERA, render_view

from active_gaze.simulator.noise import PixelNoise
from active_gaze.simulator.stage import HEAD_POSITION
from gaze_common.errors import GazeError
from pan_tilt_pose.methods.aligned.feature_matching import FeatureIndex
from pan_tilt_pose.methods.aligned.keyframe_map import KeyframeMap
from pan_tilt_pose.methods.aligned.search import locate_frame
from pan_tilt_pose.methods.edge_features import build_observation
from pan_tilt_pose.pose import Observation, Rejection

POSES = np.random.default_rng(0).uniform((-39, -13.5), (39, 13.5), (8, 2))


def occlude_frame(frame):
    frame = frame.copy()
    frame[50:170, 90:250] = render_view(100, 0, seed=1)[:120, :160]
    return frame


def warp_frame(frame, matrix):
    """Warps by a 2x2 matrix about the centre."""
    centre = np.array([159.5, 119.5])
    affine = np.column_stack([matrix, centre - matrix @ centre])
    return cv2.warpAffine(frame, affine, (320, 240), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


@given(st.floats(-39, 39), st.floats(-13.5, 13.5))
def test_fifteen_views_locate_the_whole_range(pan, tilt):
    estimate = get_small_map().locate(render_view(pan, tilt))
    assert estimate.accepted and estimate.refined and not estimate.reason
    assert estimate.image_signs.tolist() == [1, 1]
    assert compute_error_deg(estimate, (pan, tilt)) < 0.03


def test_the_covariance_is_small_and_consistent_with_the_errors():
    distances = []
    for pose in np.random.default_rng(1).uniform((-39, -13.5), (39, 13.5), (40, 2)):
        estimate = get_small_map().locate(render_view(*pose))
        error = np.array([estimate.pan, estimate.tilt]) - np.radians(pose)
        distances.append(error @ np.linalg.solve(estimate.covariance, error))
        assert math.degrees(estimate.covariance.trace() ** 0.5) < 0.05
    assert np.mean(np.array(distances) < 5.99) >= 0.85


def test_the_network_proposes_the_true_pose():
    proposals = [np.degrees(get_small_map().locate(render_view(*pose)).belief.find_modes(1)[0][0]) for pose in POSES]
    assert np.median(np.linalg.norm(proposals - POSES, axis=1)) < 1.5


@pytest.mark.parametrize(
    "degrade",
    [
        pytest.param(lambda frame: cv2.convertScaleAbs((frame / 255) ** 1.4 * np.linspace(150, 380, 320)), id="relit"),
        pytest.param(lambda frame: cv2.blur(frame, (5, 1)), id="blurred"),
        pytest.param(lambda frame: PixelNoise(2).add_noise(cv2.convertScaleAbs(frame, alpha=0.15)), id="dark"),
        pytest.param(occlude_frame, id="occlusion"),
        pytest.param(lambda frame: warp_frame(frame, np.array([[1, 0.02], [0, 1.01]])), id="rolling shutter"),
        pytest.param(lambda frame: warp_frame(frame, 1.03 * np.eye(2)), id="zoomed a little"),
        pytest.param(lambda frame: warp_frame(frame, np.array([[1, -0.02], [0.02, 1]])), id="rolled"),
    ],
)
def test_degraded_frames_are_located(degrade):
    for pose in POSES:
        estimate = get_small_map().locate(degrade(render_view(*pose)))
        assert estimate.accepted, estimate.reason
        assert compute_error_deg(estimate, pose) < 0.1


@pytest.mark.parametrize(
    ("render_frame", "rejection"),
    [
        pytest.param(lambda pose: render_view(*pose, seed=1), Rejection.NO_MATCH, id="another room"),
        pytest.param(
            lambda pose: render_view(*(pose + np.array([180, 0]))), Rejection.NO_MATCH, id="outside the survey"
        ),
        pytest.param(lambda pose: render_view(*pose)[::-1], Rejection.NO_MATCH, id="upturned"),
        pytest.param(lambda pose: render_view(*pose)[:, ::-1], Rejection.NO_MATCH, id="mirrored"),
        pytest.param(lambda pose: np.zeros((240, 320), np.uint8), Rejection.FEATURELESS_VIEW, id="covered"),
        pytest.param(
            lambda pose: render_view(*pose, position=HEAD_POSITION + np.array([0, 0, 0.05])),
            Rejection.MOVED_BASE,
            id="raised",
        ),
    ],
)
def test_unlocatable_frames_have_the_expected_rejection(render_frame, rejection):
    for pose in POSES:
        estimate = get_small_map().locate(render_frame(pose))
        assert (estimate.accepted, estimate.rejection) == (False, rejection)
        assert estimate.reason.startswith(f"{rejection.label}: ")
        assert np.isfinite([estimate.pan, estimate.tilt]).all() and np.linalg.eigvalsh(estimate.covariance).min() > 0


@pytest.mark.parametrize("prior", [(0.5, 0.2), (3.0, -1.5), (math.nan, 0.0), (50.0, 0.0)])
def test_a_wrong_prior_changes_nothing(prior):
    estimate = get_small_map().locate(render_view(-20, 5), np.array(prior))
    assert estimate.accepted and compute_error_deg(estimate, (-20, 5)) < 0.03


def test_a_prior_or_the_panorama_search_substitutes_for_the_network():
    keyframe_map, observation = get_small_map().estimator.keyframe_map, build_observation(render_view(-20, 5))
    for proposals in (np.radians([(-19, 6)]), np.empty((0, 2))):
        result = locate_frame(keyframe_map, observation, proposals)
        assert result.rejection is None
        assert np.degrees(keyframe_map.to_labels(result.orientation)) == pytest.approx([-20, 5], abs=0.03)


def test_duplicate_keyframes_are_ambiguous_and_the_first_proposal_is_reported():
    keyframe_map = get_small_map().estimator.keyframe_map
    duplicates = [
        replace(keyframe, orientation=keyframe.orientation + np.array([math.pi, 0, 0]))
        for keyframe in keyframe_map.keyframes
    ]
    doubled = KeyframeMap(keyframe_map.rig, (*keyframe_map.keyframes, *duplicates))
    result = locate_frame(doubled, build_observation(render_view(10, 5)), np.radians([(190, 5), (10, 5)]))
    assert result.rejection is Rejection.AMBIGUOUS_VIEW
    assert np.degrees(result.orientation[0]) == pytest.approx(190, abs=0.05)


def test_stripes_constrain_only_one_axis_and_are_rejected():
    stripes = np.tile(cv2.resize(np.random.default_rng(0).integers(0, 255, (1, 40), np.uint8), (320, 1)), (240, 1))
    keyframe_map = get_small_map().estimator.keyframe_map
    keyframe = replace(keyframe_map.keyframes[0], image=PixelNoise().add_noise(stripes), orientation=np.zeros(3))
    observation = build_observation(PixelNoise(seed=1).add_noise(stripes))
    assert locate_frame(KeyframeMap(keyframe_map.rig, (keyframe,)), observation, np.zeros((1, 2))).rejection


def test_similarity_ranks_the_mapped_room_first():
    method = get_small_map().estimator
    for pose in POSES:
        assert (
            1
            >= method.compute_similarity(build_observation(render_view(*pose)))
            > method.compute_similarity(build_observation(render_view(*pose, seed=1)))
            > 0
        )


def test_features_of_another_map_are_refused():
    observation = get_small_map().extract(render_view(0, 0))
    for mismatched in (
        Observation(np.zeros((1, 23), np.float32), observation.reduced),
        build_observation(render_view(0, 0)[:160]),
    ):
        with pytest.raises(GazeError, match="not those of this map"):
            get_small_map().locate_observation(mismatched)


def test_the_edge_image_shows_edges():
    frame = np.full((SMALL_CAMERA.height, SMALL_CAMERA.width), 50, np.uint8)
    frame[:, 160:] = 200
    edges = get_small_map().render_edges(frame)
    assert edges[:, 78:82].max() > 100 and edges[:, :70].max() == 0


def test_a_deserialised_observation_gives_the_same_estimate():
    method, observation = get_small_map().estimator, build_observation(render_view(10, 5))
    local, remote = (
        method.estimate_pose(observation),
        method.estimate_pose(Observation(observation.features, observation.reduced)),
    )
    assert local.accepted and (local.pan, local.tilt) == (remote.pan, remote.tilt)


@pytest.mark.parametrize("distance", [0.05, 0.1, 0.15, 0.3, 0.6])
def test_no_frame_from_a_base_moved_is_accepted_outside_its_ellipse(distance):
    for heading, pose in enumerate(POSES):
        position = HEAD_POSITION + distance * np.array([math.cos(heading), math.sin(heading), 0])
        estimate = get_small_map().locate(render_view(*pose, position=position))
        error = np.array([estimate.pan, estimate.tilt]) - np.radians(pose)
        assert not estimate.accepted or error @ np.linalg.solve(estimate.covariance, error) < 9.2


def test_parallax_within_the_error_of_the_map_is_no_moved_base():
    pose_map, frame = get_small_map(), render_view(10, 0, position=np.add(HEAD_POSITION, (0, 0.04, 0)))
    assert pose_map.locate(frame).rejection is Rejection.MOVED_BASE
    keyframe_map = pose_map.estimator.keyframe_map
    keyframes = tuple(replace(each, covariance=np.radians(4) ** 2 * np.eye(2)) for each in keyframe_map.keyframes)
    estimator = replace(pose_map.estimator, keyframe_map=replace(keyframe_map, keyframes=keyframes))
    estimate = replace(pose_map, estimator=estimator).locate(frame)
    assert estimate.accepted and estimate.base_translations is None


def test_features_locate_a_rolled_frame_that_shares_a_third_with_one_keyframe():
    keyframe_map = get_small_map().estimator.keyframe_map
    index = FeatureIndex([keyframe_map.find_nearest(np.zeros(3))[0]], keyframe_map.rig)
    frame = cv2.warpAffine(render_view(36, 3), cv2.getRotationMatrix2D((159.5, 119.5), 4, 1), (320, 240))
    orientation, covariance = index.match_frame(frame)
    error = keyframe_map.to_labels(orientation) - np.radians([36, 3])
    assert np.degrees(np.hypot(*error)) < 0.3 and error @ np.linalg.solve(covariance, error) < 5.99
    assert np.degrees(orientation[2] - keyframe_map.rig.roll) == pytest.approx(4, abs=0.3)
    assert index.match_frame(frame[::-1].copy()) is None and index.match_frame(render_view(0, 0, seed=1)) is None
