from copy import copy

import cv2
import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.appearances import render_dusk, render_night
from support.maps import compute_error_deg, get_small_map
from support.views import render_view, reset_noise

from active_gaze.simulator.stage import HEAD_POSITION
from pan_tilt_pose import PoseMap, Tracker
from pan_tilt_pose.learning.learner import Learner
from pan_tilt_pose.methods.aligned.appearance import NOISE_TILE_SCORE, compute_exclusive_scores
from pan_tilt_pose.methods.aligned.appearance.block_product import BLOCK_HEIGHT, BLOCK_ROW_SIZE, multiply_block
from pan_tilt_pose.methods.aligned.appearance.descriptor import compute_descriptor, flip_descriptor
from pan_tilt_pose.methods.aligned.appearance.mosaic import _multiply_spectra
from pan_tilt_pose.methods.aligned.hypotheses import HypothesisSet
from pan_tilt_pose.methods.edge_features import build_observation, get_pyramid

POSES = np.random.default_rng(2).uniform((-39, -13.5), (39, 13.5), (12, 2))


def correlate_descriptors(a, b):
    return float(np.mean(compute_descriptor(a, 0) * compute_descriptor(b, 0)))


@settings(max_examples=8)
@given(st.floats(-180, 180), st.integers(0, 2))
def test_the_descriptor_has_unit_energy_and_commutes_with_a_flip(pan, level):
    frame = render_view(pan, 0)[: 241 - 2**level]  # an odd height at each halving keeps the samples symmetric
    descriptor = compute_descriptor(frame, level)
    assert np.mean(descriptor**2) == pytest.approx(1, abs=1e-3)
    assert np.mean(flip_descriptor(descriptor) * compute_descriptor(frame[::-1], level)) > 0.95


def test_the_descriptor_ignores_gain_and_its_orientation_channels_ignore_sign():
    frame = render_view(10, 0)
    assert correlate_descriptors(frame, cv2.convertScaleAbs(frame, alpha=0.6, beta=30)) > 0.8
    assert compute_descriptor(255 - frame, 0)[..., :2] == pytest.approx(compute_descriptor(frame, 0)[..., :2], abs=0.02)
    assert abs(correlate_descriptors(frame, render_view(10, 0, seed=1))) < 0.02


@pytest.mark.parametrize("value", [0, 128])
def test_a_flat_image_has_a_zero_descriptor_and_no_match(value):
    frame = np.full((240, 320), value, np.uint8)
    assert not compute_descriptor(frame, 0).any()
    assert get_small_map().estimator.keyframe_map.appearance_index.match_frame(frame) is None


def test_a_peak_counts_only_with_what_no_other_peak_explains():
    repeated, unique = np.zeros((2, 10, 10))
    repeated[:5], unique[8:] = 8.0, 5.0
    true, shifted, stronger = compute_exclusive_scores(np.array([repeated + unique, repeated, 1.1 * repeated]))
    assert true == pytest.approx(unique.sum() / 10 + 5 * (NOISE_TILE_SCORE - 0.8)) and true > stronger > shifted
    assert compute_exclusive_scores(unique[None]) == pytest.approx([unique.sum() / 10])


def test_night_frames_are_located_within_their_covariance():
    for seed, pose in enumerate(POSES):
        estimate = get_small_map().locate(render_night(render_view(*pose), seed))
        assert estimate.accepted, estimate.reason
        error = np.array([estimate.pan, estimate.tilt]) - np.radians(pose)
        assert compute_error_deg(estimate, pose) < 0.2 and error @ np.linalg.solve(estimate.covariance, error) < 5.99
        assert np.degrees(estimate.covariance.trace() ** 0.5) < 0.5


@pytest.mark.parametrize(
    "render_frame",
    [
        pytest.param(lambda pose: render_view(*pose, seed=1), id="another room"),
        pytest.param(lambda pose: render_view(*pose)[::-1], id="mirrored"),
        pytest.param(lambda pose: render_view(*pose, position=np.add(HEAD_POSITION, (0.3, 0.2, 0))), id="moved base"),
    ],
)
def test_no_night_frame_is_accepted_at_a_wrong_pose(render_frame):
    for seed, pose in enumerate(POSES):
        assert not get_small_map().locate(render_night(render_frame(pose), seed)).accepted


def test_learning_adds_an_appearance_keeps_the_old_one_and_stores_both(tmp_path):
    learner, tracker = Learner(get_small_map()), Tracker(get_small_map())
    for index, pan in enumerate(np.arange(-10, 20, 1.0)):
        frame, tracker.pose_map = render_dusk(render_view(pan, 0)), learner.pose_map
        learner.learn(frame, tracker.update(frame, np.radians([pan, 0]), index / 10), index / 10)
    learner.refresh()
    learner.pose_map.save(tmp_path / "both.map")
    pose_map = PoseMap.load(tmp_path / "both.map")

    day, dusk = pose_map.estimator.keyframe_map.layers
    assert len(day.keyframes) >= len(get_small_map().estimator.keyframe_map.keyframes) and dusk.keyframes
    assert compute_error_deg(pose_map.locate(render_view(7, 0)), (7, 0)) < 0.03
    after = pose_map.locate(render_dusk(render_view(7, 0)))
    assert after.accepted and compute_error_deg(after, (7, 0)) < 0.15


def test_one_object_of_the_map_in_another_room_is_no_match():
    for pose in POSES[:6]:
        frame = render_view(pose[0] + 100, -pose[1], seed=1)  # at the same pose, the two rooms share their corners
        frame[82:158, 162:198] = render_view(*pose)[82:158, 162:198]
        assert not get_small_map().locate(frame).accepted


def test_a_match_is_not_rigid_if_another_part_of_the_frame_matches_beside_it():
    index = get_small_map().estimator.keyframe_map.appearance_index
    for pan, tilt in POSES[:4]:
        frame = render_view(pan, tilt).copy()
        assert index.match_frame(frame).is_rigid
        frame[150:] = render_view(pan + 3, tilt)[150:]
        assert not index.match_frame(frame).is_rigid


def test_a_partial_match_is_rejected_if_corners_match_at_another_scale():
    pose_map = get_small_map()
    reset_noise()  # training, unless it was cached, has drawn noise
    frame = render_view(30, -9, position=np.add(HEAD_POSITION, (-0.4, 0, 0)))
    assert pose_map.estimator.keyframe_map.appearance_index.match_frame(frame).is_rigid
    assert not pose_map.locate(frame).accepted


@pytest.mark.parametrize("distance", [0.0, 0.05])
def test_a_base_move_shows_in_exact_matches_even_if_nearly_all_rigid_patches_are_inliers(distance):
    keyframe_map = get_small_map().estimator.keyframe_map
    frame = render_view(25, 5, position=np.add(HEAD_POSITION, (distance, 0, 0)))
    hypotheses = HypothesisSet(keyframe_map, get_pyramid(build_observation(frame)))
    hypotheses.add_seeds(keyframe_map.rig.to_orientations(np.radians([[25.0, 5.0]])))
    assert hypotheses.best.score.inlier_fraction > 0.9
    assert hypotheses.gains_inliers_by_deforming == (distance > 0)


def make_coarsest_mosaic(keyframe_map, pan_deg):
    """Returns a search at level 3 that finds only `pan_deg`."""
    mosaic = copy(keyframe_map.appearance_index._stages[0][0])
    mosaic.level, mosaic.find_peaks = 3, lambda *_: keyframe_map.rig.to_orientations(np.radians([[pan_deg, 0.0]]))
    return mosaic


def test_a_mirrored_frame_is_rejected_even_if_the_coarsest_search_misses_its_true_pose(monkeypatch):
    keyframe_map = get_small_map().estimator.keyframe_map
    index, frame = keyframe_map.appearance_index, render_view(-30, 0)[::-1].copy()
    frame[160:] = render_view(30, 0)[160:]  # a part that matches upright, as a symmetric object would
    monkeypatch.setattr(index, "_stages", ((make_coarsest_mosaic(keyframe_map, 30), 1), index._stages[-1]))
    assert index.match_frame(frame, is_confirmation=True) is None


def test_the_coarsest_search_alone_does_not_accept_a_part_of_a_frame_whose_true_pose_it_misses(monkeypatch):
    keyframe_map = get_small_map().estimator.keyframe_map
    index, frame = keyframe_map.appearance_index, render_view(-30, 0).copy()
    frame[160:] = render_view(30, 0)[160:]
    monkeypatch.setattr(index, "_stages", ((make_coarsest_mosaic(keyframe_map, 30), 1), index._stages[-1]))
    assert np.degrees(index.match_frame(frame).orientation[0]) == pytest.approx(-30, abs=0.5)


@pytest.mark.parametrize("pose", [(0, 9), (0, -9), (15, 0)])
def test_a_map_with_only_the_coarsest_search_finds_the_true_pose_beside_the_proposed_peak(pose, monkeypatch):
    keyframe_map = get_small_map().estimator.keyframe_map
    index, frame = keyframe_map.appearance_index, render_view(*pose).copy()
    frame[160:] = render_view(0, 0)[160:]
    monkeypatch.setattr(index, "_stages", ((make_coarsest_mosaic(keyframe_map, 0), 1),))
    assert np.degrees(index.match_frame(frame).orientation[:2]) == pytest.approx(pose, abs=0.5)


@pytest.mark.parametrize("pan, tilt", [(-45, -20), (-10, 3), (44, 19)])
def test_the_exhaustive_search_finds_a_frame_that_overhangs_the_map(pan, tilt):
    index = get_small_map().estimator.keyframe_map.appearance_index
    for mosaic, _ in index._stages:
        best = mosaic.find_peaks(compute_descriptor(render_view(pan, tilt), 1), 1)[0]
        assert np.degrees(best[:2]) == pytest.approx((pan, tilt), abs=0.4 * 2**mosaic.level)


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.integers(0, 1000), st.integers(1, 9), st.integers(1, 9))
def test_the_product_of_packed_spectra_matches_opencv(seed, half_height, half_width):
    first, second = np.random.default_rng(seed).standard_normal((2, 3, 2 * half_height, 2 * half_width), np.float32)
    expected = sum(cv2.mulSpectrums(a, b, 0, conjB=True) for a, b in zip(first, second, strict=True))
    assert _multiply_spectra(first, second) == pytest.approx(expected, abs=1e-4)


def test_the_block_product_matches_numpy_over_the_whole_int8_range():
    rng, kernel = np.random.default_rng(0), numba.njit(lambda a, i, b, j: multiply_block(a, i, b, j, b.shape[1]))
    blocks = rng.integers(-128, 128, (3, BLOCK_HEIGHT, BLOCK_ROW_SIZE), np.int8)
    values = rng.integers(-128, 128, (20, 101), np.int8)
    blocks[0] = values[:BLOCK_HEIGHT, :BLOCK_ROW_SIZE] = -128
    for index, row, column in (0, 0, 0), (1, 5, 7), (2, 12, 53):
        window = values[row : row + BLOCK_HEIGHT, column : column + BLOCK_ROW_SIZE]
        assert kernel(blocks, index, values, 101 * row + column) == np.vdot(blocks[index].astype(int), window)
