import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.estimates import compute_sigma_deg
from support.maps import compute_error_deg, get_small_map
from support.views import SMALL_CAMERA, get_room, render_view

from active_gaze.simulator.noise import PixelNoise
from active_gaze.simulator.stage import HEAD_POSITION
from gaze_common.errors import GazeError
from gaze_common.rotations import OPTICAL_TO_BODY, compute_head_rotation, make_pose_matrix
from pan_tilt_pose import Tracker
from pan_tilt_pose.calibration.zoom_curve import ZoomCurve
from pan_tilt_pose.methods.aligned.keyframe_map import KeyframeMap
from pan_tilt_pose.methods.aligned.keypoints import KeypointIndex


def render_zoomed(pan, tilt, magnification=1.0, roll=0.0, seed=0):
    """Angles in degrees."""
    pose = make_pose_matrix(compute_head_rotation(*np.radians([pan, tilt, roll])) @ OPTICAL_TO_BODY, HEAD_POSITION)
    colour = get_room(seed).colour(SMALL_CAMERA.magnify(magnification), pose)
    return PixelNoise().add_noise(cv2.cvtColor(colour, cv2.COLOR_BGR2GRAY))


@settings(max_examples=15)
@given(st.floats(-30, 30), st.floats(-10, 10), st.floats(0.8, 2), st.floats(-10, 10))
def test_zoomed_and_rolled_frames_are_located(pan, tilt, magnification, roll):
    estimate = get_small_map().locate(render_zoomed(pan, tilt, magnification, roll))
    assert estimate.accepted, estimate.reason
    # The self-calibrated principal point is up to a pixel off, which at twice the zoom is 0.1 degrees.
    assert compute_error_deg(estimate, (pan, tilt)) < 2 * compute_sigma_deg(estimate) < 0.35
    assert estimate.magnification == pytest.approx(magnification, rel=0.003)
    assert estimate.focal_length == pytest.approx(magnification * SMALL_CAMERA.fx, rel=0.015)
    assert math.degrees(estimate.roll) == pytest.approx(roll, abs=0.06)


@pytest.mark.parametrize("magnification", [0.8, 1.4, 2.0])
def test_zoomed_frames_of_another_scene_are_rejected(magnification):
    for pan in (-25, 0, 25):
        frame = render_zoomed(pan, 0, magnification)
        for foreign in (frame[::-1], frame[:, ::-1], render_zoomed(pan, 0, magnification, seed=1)):
            assert not get_small_map().locate(foreign).accepted


def test_a_stream_follows_a_zoom_without_searching_again(monkeypatch):
    tracker = Tracker(get_small_map())
    assert tracker.update(render_zoomed(0, 0, 1.3, 8), np.zeros(2), 0.0).accepted
    monkeypatch.delattr(KeypointIndex, "propose_seeds")
    for step in range(1, 10):
        fused = tracker.update(render_zoomed(step, 0, 1.3 * 1.04**step, 8), np.radians([step, 0]), step / 30)
        assert fused.accepted and not fused.fault and compute_error_deg(fused, (step, 0)) < 0.1
    assert tracker.estimate.magnification == pytest.approx(1.3 * 1.04**9, rel=0.003)


def test_a_zoomed_prior_does_not_hide_an_unzoomed_frame():
    prior = get_small_map().locate(render_zoomed(5, 0, 1.8)).pose
    estimate = get_small_map().locate(render_view(5, 0), prior)
    assert estimate.accepted and estimate.magnification == 1 and estimate.zoom is None


@pytest.mark.parametrize("size", [(160, 120), (640, 480), (427, 320)])
def test_the_lens_is_given_in_pixels_of_the_frame(size):
    estimate = get_small_map().locate(render_view(12, 3, camera=SMALL_CAMERA.resized(*size)))
    assert estimate.accepted and compute_error_deg(estimate, (12, 3)) < 0.05
    assert (estimate.camera.width, estimate.camera.height) == size
    assert estimate.focal_length == pytest.approx(SMALL_CAMERA.fx * size[0] / 320, rel=0.015)


def test_the_zoom_curve_gives_the_setting():
    method = get_small_map().estimator
    rig = replace(method.rig, zoom_curve=ZoomCurve(np.array([0.0, 1.0]), np.array([1.0, 4.0])))
    method = replace(method, keyframe_map=KeyframeMap(rig, method.keyframe_map.keyframes))
    assert replace(get_small_map(), estimator=method).locate(render_zoomed(0, 0, 2)).zoom == pytest.approx(
        0.5, abs=0.003
    )


@pytest.mark.parametrize(("magnification", "roll", "pixel"), [(1, 0, (40, 30)), (1.6, 7, (300, 200))])
def test_look_at_centres_the_pixel(magnification, roll, pixel):
    estimate = get_small_map().locate(render_zoomed(10, 5, magnification, roll))
    ray = OPTICAL_TO_BODY @ SMALL_CAMERA.magnify(magnification).compute_unit_rays(np.array(pixel, float))
    expected = compute_head_rotation(*np.radians([10, 5, roll])) @ ray
    optical_axis = compute_head_rotation(*get_small_map().compute_look_at(estimate, pixel))[:, 0]
    assert math.degrees(np.linalg.norm(optical_axis - expected)) < 0.1


def test_look_at_refuses_a_pixel_or_a_frame_that_gives_no_direction():
    located, covered = (get_small_map().locate(each) for each in (render_view(0, 0), np.zeros((240, 320), np.uint8)))
    for pixel in ((321, 0), (0, math.nan), (1, 2, 3)):
        with pytest.raises(GazeError, match="within the 320x240 frame"):
            get_small_map().compute_look_at(located, pixel)
    with pytest.raises(GazeError, match="not located: featureless view"):
        get_small_map().compute_look_at(covered, (10, 10))
