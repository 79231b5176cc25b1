"""A moved base, a moved object and a rolling shutter, from rendered frames through the gate."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.estimates import compute_error_deg, compute_sigma_deg, make_aligned_estimate
from support.maps import get_small_map
from support.views import render_view

from active_gaze.simulator.stage import HEAD_POSITION
from pan_tilt_pose import Gate, Tracker
from pan_tilt_pose.pose import Rejection

PATH = (35, 10) * np.sin(np.arange(40)[:, None] / (14, 9))
SLIPPED_PATH = PATH + (4, 0) * (np.arange(40)[:, None] >= 25)
DIRECTION = np.array([0.6, 0.8, 0.0])


def track_frames(frames, reckoned):
    tracker = Tracker(get_small_map())
    return [tracker.update(frame, np.radians(reckoned[index]), index / 30) for index, frame in enumerate(frames)]


def is_inside_ellipse(fused, pose):
    error = np.array([fused.pan, fused.tilt]) - np.radians(pose)
    return error @ np.linalg.solve(fused.covariance, error) < 5.99


def make_parallax_estimate(pose, translation=(0.0, 0.01, 0.0)):
    estimate = make_aligned_estimate(pose, parallax_sigma=0.01, base_translations=np.array([translation, (0.01, 0, 0)]))
    return replace(estimate, covariance=estimate.covariance + 0.01**2 * np.eye(2)).reject(Rejection.MOVED_BASE)


@pytest.mark.parametrize("distance", [0.005, 0.02, 0.05])
def test_a_moved_base_widens_the_ellipse_and_slips_are_still_corrected(distance):
    position = HEAD_POSITION + distance * DIRECTION
    results = track_frames((render_view(*pose, position=position) for pose in SLIPPED_PATH), PATH)
    is_inside = [is_inside_ellipse(fused, pose) for fused, pose in zip(results, SLIPPED_PATH, strict=True)]
    assert np.mean(is_inside[5:25] + is_inside[28:]) >= 0.9
    assert [index for index, fused in enumerate(results) if fused.slip is not None] == [27]
    assert compute_sigma_deg(results[-1]) < 50 * distance
    if distance > 0.01:
        translation = results[-1].base_translation
        assert results[-1].fault.startswith("moved base")
        assert translation @ DIRECTION > 0.85 * np.linalg.norm(translation)
        assert 1.5 < distance / np.linalg.norm(translation) < 6  # metres to the walls


def test_an_unchanged_rig_has_a_small_sigma_and_no_notice():
    for fused in track_frames((render_view(*pose) for pose in PATH), PATH):
        assert compute_sigma_deg(fused) < 0.05
        assert (fused.fault, fused.notice, fused.base_translation) == ("", "", None)


def displace_region(frame):
    frame[60:190, 60:220] = frame[60:190, 62:222].copy()
    return frame


def skew_rows(frame):
    affine = np.array([(1, 0.04, -0.04 * 119.5), (0, 1, 0)])
    return cv2.warpAffine(frame, affine, (320, 240), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


@pytest.mark.parametrize(("change", "notice"), [(displace_region, "moved object"), (skew_rows, "rolling shutter")])
def test_a_moved_object_or_a_rolling_shutter_is_named_and_is_no_fault(change, notice):
    poses = SLIPPED_PATH - PATH
    results = track_frames((change(render_view(*pose)) for pose in poses), np.zeros_like(poses))
    assert not any(fused.fault for fused in results)
    assert results[-1].notice.startswith(notice)
    assert results[-1].accepted and compute_error_deg(results[-1], poses[-1]) < 0.05


def test_only_a_view_that_showed_parallax_clears_the_fault():
    gate, hidden = Gate(), make_aligned_estimate((30, 0))
    estimates = [make_parallax_estimate((0, 0))] * 20 + [hidden] * 100 + [make_aligned_estimate((0, 0))] * 45
    results = [gate.update(each, each.pose.angles, index / 30) for index, each in enumerate(estimates)]
    assert all(fused.accepted for fused in results)
    assert not results[8].fault and results[9].fault and results[119].fault and not results[-1].fault
    assert compute_sigma_deg(results[119]) > 0.5 > 0.01 > compute_sigma_deg(results[-1])


def test_parallax_without_a_common_direction_is_no_fault():
    gate, translations = Gate(), 0.01 * np.vstack([np.eye(3), -np.eye(3)])[1:]
    for index in range(90):
        fused = gate.update(make_parallax_estimate((0, 0), translations[index % 5]), np.zeros(2), index / 30)
        assert not fused.fault


def test_a_slip_smaller_than_the_bias_is_detected():
    gate = Gate()
    results = [gate.update(make_parallax_estimate((1.5 * (n >= 10), 0)), np.zeros(2), n / 30) for n in range(15)]
    assert np.degrees(results[12].slip) == pytest.approx((1.5, 0))
