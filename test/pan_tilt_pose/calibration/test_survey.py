import csv
import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.appearances import render_dusk
from support.maps import SMALL_GRID, compute_error_deg, get_small_map, get_small_survey
from support.surveys import build_dataset, find_line, locate_deg, render_mounted_view
from support.views import SMALL_CAMERA, make_grid_deg, make_survey, render_view

from active_gaze.simulator.noise import PixelNoise
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from pan_tilt_pose import PoseMap, train
from pan_tilt_pose.methods.aligned import training

GRID = make_grid_deg(range(-45, 46, 15), (-15, 0, 15))
TEST_POSES = np.array([(-33.0, 8.0), (4.0, -6.0), (38.0, 11.0)])


def test_an_accurate_survey_has_no_warnings():
    findings = get_small_map().summary()
    assert [line.split(":")[0] for line in findings] == [
        "Survey",
        "Lens",
        "Mount",
        "Sign of pan",
        "Sign of tilt",
        "Labels",
    ]
    assert get_small_map().estimator.keyframe_map.rig.camera.fx == pytest.approx(SMALL_CAMERA.fx, rel=0.02)


@pytest.mark.parametrize("label_sigma_deg", [0.0, 0.3])
def test_distortion_and_mount_are_recovered_from_noisy_labels(label_sigma_deg):
    head = {"camera": replace(SMALL_CAMERA, distortion=(-0.15,)), "roll_deg": 2, "offset": (0.04, 0, 0.03)}
    label_noise = np.random.default_rng(0).normal(0, label_sigma_deg, GRID.shape)
    labels = GRID * (-1, 1) + label_noise - label_noise.mean(axis=0)
    keyframe_map, findings = training.map_survey(
        build_dataset([render_mounted_view(pose, **head) for pose in GRID], labels)
    )
    rig = keyframe_map.rig
    # A lens ahead of the axes acts as a longer one, and only exact labels separate the two effects.
    _, below, ahead = rig.lens_offset
    tolerance = math.hypot(0.002, label_sigma_deg / np.linalg.norm(GRID))  # with the labels' own error of scale
    assert rig.camera.fx * (1 + ahead) == pytest.approx(SMALL_CAMERA.fx * (1 - below * 0.04 / 0.03), rel=tolerance)
    if not label_sigma_deg:
        assert rig.camera.fx == pytest.approx(SMALL_CAMERA.fx, rel=0.005) and ahead > 0.005
    assert rig.camera.distortion[0] == pytest.approx(-0.15, abs=0.01)
    assert math.degrees(rig.roll) == pytest.approx(2, abs=0.05)
    assert rig.lens_offset[1] < -0.005
    assert find_line(findings, "Sign of pan") == "Sign of pan: positive is right, if the camera is not upside down."
    assert not find_line(findings, "Backlash")  # scattered labels were once mistaken for it
    for pose in TEST_POSES:
        assert locate_deg(keyframe_map, render_mounted_view(pose, **head)) == pytest.approx(pose * (-1, 1), abs=0.08)


@pytest.mark.parametrize(("roll", "signs", "zero"), [(180, (1, 1), 0), (90, (1, -1), 0), (0, (-1, -1), -30)])
def test_any_mounting_answers_in_the_labels_convention(roll, signs, zero):
    frames = [render_mounted_view(pose + np.array([0, zero]), roll_deg=roll) for pose in SMALL_GRID]
    keyframe_map, findings = training.map_survey(build_dataset(frames, SMALL_GRID * signs))
    assert ("if the camera lies on its" if roll == 90 else "if the camera is not upside") in find_line(findings, "Sign")
    for pose in TEST_POSES:
        angles_deg = locate_deg(keyframe_map, render_mounted_view(pose + np.array([0, zero]), roll_deg=roll))
        assert angles_deg == pytest.approx(pose * signs, abs=0.03)


@pytest.mark.parametrize(("sign", "offset"), [(1, 70), (1, 90), (-1, 90), (1, 110), (1, 180), (1, -270)])
def test_the_tilt_labels_zero_may_be_far_from_level(sign, offset):
    grid = make_grid_deg((-15, 0, 15), (-8, 8))
    dataset = replace(make_survey(grid, calibrated=False), angles=np.radians(grid * (1, sign) + (0, offset)))
    keyframe_map, _ = training.map_survey(dataset)
    assert locate_deg(keyframe_map, render_view(7, 5)) == pytest.approx([7, offset + 5 * sign], abs=0.05)


@pytest.mark.parametrize("pans", [(0,), (-15, 0, 15)])
def test_one_row_with_a_tilt_label_beyond_90_degrees_is_level(pans):
    grid = make_grid_deg(pans, (0,))
    keyframe_map, _ = training.map_survey(replace(make_survey(grid), angles=np.radians(grid + np.array([90, 110]))))
    assert locate_deg(keyframe_map, render_view(2, 1)) == pytest.approx([92, 111], abs=0.05)


def test_outliers_blank_views_and_backlash_are_reported_and_compensated():
    angles = np.vstack([GRID[:7], GRID[13:6:-1], GRID[14:]])
    labels = angles + np.outer(np.repeat([0.25, -0.25, 0.25], 7), (1, 0))
    labels[[3, 16], 1] += (2, 25)
    frames = [render_view(*pose) for pose in angles]
    frames[11] = np.full_like(frames[0], 90)
    keyframe_map, findings = training.map_survey(build_dataset(frames, labels))
    assert "16.png (25.0 degrees), 3.png (2.0 degrees)" in find_line(findings, "Outlier labels")
    assert find_line(findings, "Unused views").endswith(": 11.png.")
    assert find_line(findings, "Backlash").startswith("Backlash: 0.50 degrees in pan")
    for pose in TEST_POSES:
        assert locate_deg(keyframe_map, render_view(*pose)) == pytest.approx(pose, abs=0.03)


def test_a_coverage_gap_is_reported():
    angles = make_grid_deg((-60, -45, -30, 30, 45, 60), (0, 15))
    assert "near pan and tilt (" in find_line(training.map_survey(make_survey(angles))[1], "Thin coverage")


@pytest.mark.parametrize(("factor", "is_contradicted"), [(1.0, False), (1.12, True), (0.5, True)])
def test_a_supplied_calibration_is_used_only_if_consistent_with_the_images(factor, is_contradicted):
    camera = replace(SMALL_CAMERA, fx=factor * SMALL_CAMERA.fx, fy=factor * SMALL_CAMERA.fy)
    keyframe_map, findings = training.map_survey(replace(get_small_survey(), camera=camera))
    assert bool(find_line(findings, "Calibration not used")) == is_contradicted
    assert locate_deg(keyframe_map, render_view(*TEST_POSES[0])) == pytest.approx(TEST_POSES[0], abs=0.03)


@pytest.mark.parametrize(
    "camera",
    [
        Camera(320, 240, 150.0, 150.0, 159.5, 119.5, (0.02, -0.01), "equidistant"),
        Camera(320, 240, 99.0, 99.0, 159.5, 119.5, (), "equidistant"),
        replace(SMALL_CAMERA, distortion=(0.3, 0, 1e-3, 0, 0, 0.5, 0, 0), model="rational_polynomial"),
    ],
    ids=["122 degree fisheye", "185 degree fisheye", "rational"],
)
def test_a_supplied_lens_is_unchanged_by_training_and_storage(camera, tmp_path):
    train(
        make_survey(
            make_grid_deg((-40, 0, 40) if camera.model == "equidistant" else (-20, 0, 20), (-12, 12)), camera=camera
        )
    ).save(tmp_path / "room.map")
    pose_map = PoseMap.load(tmp_path / "room.map")
    stored = pose_map.estimator.keyframe_map.rig.camera
    assert stored == camera
    estimate = pose_map.locate(render_view(9, -4, camera=camera))
    assert estimate.accepted and compute_error_deg(estimate, (9, -4)) < 0.05


@pytest.mark.parametrize(
    ("relabel", "camera", "message"),
    [
        (np.radians, None, "look like radians"),
        (np.radians, SMALL_CAMERA, "look like radians"),
        (lambda angles: angles * (0.5, 1), None, "label"),
        (lambda angles: angles * 0.5, SMALL_CAMERA, "label"),
        (np.random.default_rng(0).permutation, None, "label"),
        (np.zeros_like, None, "no two views overlap"),
        (np.zeros_like, SMALL_CAMERA, "label"),
    ],
)
def test_inconsistent_labels_are_rejected(relabel, camera, message):
    with pytest.raises(GazeError, match=message):
        train(replace(get_small_survey(), angles=relabel(get_small_survey().angles), camera=camera))


@pytest.mark.parametrize("seed", range(4))
def test_halved_labels_are_not_fitted_as_a_long_lens_with_pincushion(seed):
    frames = [PixelNoise(seed=seed).add_noise(render_mounted_view(angles)) for angles in SMALL_GRID]
    with pytest.raises(GazeError, match="label"):
        training.map_survey(build_dataset(frames, SMALL_GRID / 2))


def test_blank_tiny_and_empty_surveys_are_refused():
    for frames, message in (
        ([np.zeros((240, 320), np.uint8)] * 15, "no two views"),
        ([render_view(0, 0)[:90]] * 15, "160x120"),
    ):
        with pytest.raises(GazeError, match=message):
            train(build_dataset(frames, SMALL_GRID))
    with pytest.raises(GazeError, match="no views"):
        train(build_dataset([], np.empty((0, 2))))


@pytest.mark.parametrize("shape", [(160, 1280), (1280, 160), (160, 914)])
def test_an_extreme_aspect_ratio_is_refused(shape):
    with pytest.raises(GazeError, match=rf"{shape[1]}x{shape[0]}, an aspect ratio .* at most 5\.7:1"):
        train(build_dataset([np.zeros(shape, np.uint8)] * 15, SMALL_GRID))


def test_one_view_needs_a_calibration_as_no_focal_length_is_assumed():
    with pytest.raises(GazeError, match=r"camera\.yaml"):
        train(make_survey(np.array([(10.0, 0.0)]), calibrated=False))
    keyframe_map, _ = training.map_survey(make_survey(np.array([(10.0, 0.0)])))
    assert locate_deg(keyframe_map, render_view(17, 4)) == pytest.approx([17, 4], abs=0.03)


@pytest.mark.parametrize(("size", "fov"), [((160, 120), 60), ((854, 480), 90), ((301, 403), 45), ((912, 160), 110)])
def test_other_frame_sizes_and_lenses(size, fov):
    camera = Camera.from_fov(*size, math.radians(fov))
    keyframe_map, _ = training.map_survey(
        make_survey(make_grid_deg((-18, 0, 18), (-9, 9)), camera=camera, calibrated=False)
    )
    assert locate_deg(keyframe_map, render_view(7, -3, camera=camera)) == pytest.approx([7, -3], abs=0.05)


@pytest.mark.parametrize("first", [-180, 0])
def test_pan_wraps_through_a_full_revolution(first):
    pose_map = train(make_survey(make_grid_deg(range(first, first + 360, 24), (0,))))
    assert pose_map.axes[0].wraps
    for pan in (first + 0.5, first + 185, first + 359.5):
        estimate = pose_map.locate(render_view(pan, 3))
        assert estimate.accepted and compute_error_deg(estimate, (pan, 3)) < 0.03
        assert math.degrees(estimate.pan) == pytest.approx(pan, abs=0.03)


def test_a_large_survey_is_subsampled(monkeypatch):
    monkeypatch.setattr(training, "MAX_VIEW_COUNT", 9)
    keyframe_map, findings = training.map_survey(get_small_survey())
    assert findings[0].startswith("Survey: 9 views")
    assert locate_deg(keyframe_map, render_view(*TEST_POSES[1])) == pytest.approx(TEST_POSES[1], abs=0.03)


def test_hand_held_photographs_are_not_rejected_as_a_moved_base(public_data):
    directory = public_data / "photos" / "rio"
    rows = list(csv.DictReader((directory / "reference.csv").read_text().splitlines()))
    labels = np.array([(row["pan_deg"], row["tilt_deg"]) for row in rows], float)
    frames = np.array([cv2.imread(str(directory / row["file"]), cv2.IMREAD_GRAYSCALE) for row in rows])
    is_held_out = np.arange(len(rows)) % 4 == 2
    keyframe_map, _ = training.map_survey(build_dataset(list(frames[~is_held_out]), labels[~is_held_out]))
    for frame, label in zip(frames[is_held_out], labels[is_held_out], strict=True):
        assert locate_deg(keyframe_map, frame) == pytest.approx(label, abs=0.1)


@pytest.mark.parametrize(("model", "fov"), [("equidistant", 95), ("equidistant", 185), ("plumb_bob", 105)])
def test_self_calibration_selects_the_lens_model(model, fov):
    camera = Camera.from_fov(320, 240, math.radians(fov), model)
    dataset = make_survey(make_grid_deg((-40, 0, 40), (-15, 15)), camera=camera, calibrated=False)
    keyframe_map, _ = training.map_survey(dataset)
    assert keyframe_map.rig.camera.model == model
    assert keyframe_map.rig.camera.fx == pytest.approx(camera.fx, rel=0.01)
    assert locate_deg(keyframe_map, render_view(9, -4, camera=camera)) == pytest.approx([9, -4], abs=0.05)


def test_a_calibration_that_omits_distortion_is_refined_and_reported():
    camera = replace(SMALL_CAMERA, distortion=(-0.05,))
    dataset = replace(make_survey(SMALL_GRID, camera=camera), camera=SMALL_CAMERA)
    keyframe_map, findings = training.map_survey(dataset)
    assert find_line(findings, "Calibration refined")
    assert locate_deg(keyframe_map, render_view(*TEST_POSES[0], camera=camera)) == pytest.approx(
        TEST_POSES[0], abs=0.03
    )


def test_each_view_of_a_sparse_survey_has_its_own_roll():
    angles, rolls = make_grid_deg(range(-80, 81, 40), (0,)), np.array([4, -5, 0, 6, -3])
    frames = [render_mounted_view(pose, roll_deg=roll) for pose, roll in zip(angles, rolls, strict=True)]
    keyframe_map, _ = training.map_survey(build_dataset(frames, angles))
    orientations = np.degrees(keyframe_map.orientations)
    assert orientations[np.argsort(orientations[:, 0]), 2] == pytest.approx(rolls, abs=0.3)
    assert locate_deg(keyframe_map, render_mounted_view((20, 2))) == pytest.approx([20, 2], abs=0.1)


def test_the_tilt_gain_of_a_single_row_is_not_estimated():
    angles = make_grid_deg(range(-60, 61, 20), (0,))
    angles[:, 1] = 0.5 * (-1) ** np.arange(len(angles))
    keyframe_map, _ = training.map_survey(
        replace(make_survey(angles, calibrated=False), angles=np.radians(angles * (1, 0.6)))
    )
    assert keyframe_map.rig.label_gains == pytest.approx((1, 1), abs=0.01)


@pytest.mark.parametrize("order", ["day first", "dusk first", "shuffled"])
def test_each_time_of_day_gets_its_own_layer(order):
    grid, rng = make_grid_deg((-30, -10, 10, 30), (-10, 10)), np.random.default_rng(0)
    angles, is_dusk = np.vstack([grid, grid]) + rng.normal(0, 0.5, (16, 2)), np.arange(16) >= 8
    frames = np.array(
        [render_dusk(render_view(*a)) if d else render_view(*a) for a, d in zip(angles, is_dusk, strict=True)]
    )
    indices = {"day first": np.arange(16), "dusk first": np.arange(16)[::-1], "shuffled": rng.permutation(16)}[order]
    keyframe_map, _ = training.map_survey(build_dataset(frames[indices], angles[indices]))
    appearances = [
        [any(np.array_equal(keyframe.image, frame) for frame in frames[is_dusk]) for keyframe in layer.keyframes]
        for layer in keyframe_map.layers
    ]
    assert sorted(appearances) == [[False] * 8, [True] * 8]
    for frame in (render_view(3, 2), render_dusk(render_view(3, 2))):
        assert locate_deg(keyframe_map, frame) == pytest.approx([3, 2], abs=0.05)


def test_a_map_that_cannot_be_loaded_is_not_returned(monkeypatch):
    keyframe_map = get_small_map().estimator.keyframe_map
    damaged = replace(keyframe_map, rig=replace(keyframe_map.rig, roll_sigma=math.nan))
    monkeypatch.setattr(training, "train_aligned", lambda _: replace(get_small_map().estimator, keyframe_map=damaged))
    with pytest.raises(GazeError, match=r"training failed: .*rig_roll_sigma has values that are not finite"):
        train(get_small_survey())
