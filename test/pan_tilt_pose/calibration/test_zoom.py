from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.surveys import build_dataset, find_line
from support.views import SMALL_CAMERA, make_grid_deg, render_view

from gaze_common.errors import GazeError
from pan_tilt_pose import train
from pan_tilt_pose.calibration.rig import Rig
from pan_tilt_pose.calibration.zoom_calibration import group_zoom_settings
from pan_tilt_pose.calibration.zoom_curve import ZoomCurve
from pan_tilt_pose.dataset import load_dataset
from pan_tilt_pose.dataset_folder import DatasetWriter
from pan_tilt_pose.methods.aligned.training import map_survey

WIDE_GRID = make_grid_deg((-18, 0, 18), (-8, 8))


def make_zoom_survey(zooms, compute_magnification):
    """The first setting has the whole grid, and each other setting two views."""
    poses = [(*angles, zooms[0]) for angles in WIDE_GRID] + [(pan, 0, zoom) for zoom in zooms[1:] for pan in (-5, 5)]
    frames = [render_view(*pose[:2], camera=SMALL_CAMERA.magnify(compute_magnification(pose[2]))) for pose in poses]
    return replace(build_dataset(frames, np.array(poses)[:, :2]), zooms=np.array(poses)[:, 2])


@pytest.mark.parametrize(
    ("zooms", "compute_magnification"),
    [((0, 0.25, 0.5, 0.75, 1), lambda zoom: 1 + 3 * zoom**2), ((60, 75, 45, 35), lambda zoom: 60 / zoom)],
    ids=["increasing", "decreasing"],
)
def test_the_zoom_curve_is_learned_and_stored(zooms, compute_magnification):
    keyframe_map, findings = map_survey(make_zoom_survey(zooms, compute_magnification))
    assert find_line(findings, "Zoom").endswith(f"the keyframes are at {zooms[0]}.")
    curve = Rig.from_arrays(keyframe_map.rig.to_arrays(), 320, 240).zoom_curve
    for zoom in np.linspace(min(zooms), max(zooms), 8):
        assert curve.to_magnification(zoom) == pytest.approx(compute_magnification(zoom), rel=0.02)


def test_the_zoom_curve_is_learned_with_a_tilt_label_of_90_degrees_at_level():
    dataset = make_zoom_survey((0, 1), lambda zoom: 1 + zoom)
    keyframe_map, _ = map_survey(replace(dataset, angles=dataset.angles + np.radians([0, 90])))
    assert keyframe_map.rig.zoom_curve.to_magnification(1) == pytest.approx(2, rel=0.02)


def test_the_zoom_column_is_written_read_and_resumed(tmp_path):
    for zoom in (0.0, 4096.0):
        DatasetWriter(tmp_path, with_positions=True, with_zoom=True).add(
            np.zeros((4, 4), np.uint8), (1, 0), (2, 3), zoom
        )
    dataset = load_dataset(tmp_path)
    assert dataset.zooms.tolist() == DatasetWriter(tmp_path, True, True).zooms == [0, 4096]
    assert dataset.positions.tolist() == [[2, 3], [2, 3]]


@pytest.mark.parametrize(("zoom", "jitter"), [(0, 2e-4), (8000, 2)])
def test_jitter_about_one_setting_is_one_setting(zoom, jitter):
    zooms = zoom + jitter * np.random.default_rng(0).integers(-1, 2, len(WIDE_GRID))
    assert len(group_zoom_settings(zooms, np.radians(WIDE_GRID))) == 1


def test_a_setting_that_matches_nothing_is_reported():
    dataset = make_zoom_survey((0, 1, 2), lambda zoom: 1 + zoom / 2)
    frames = [frame * (zoom < 2) for frame, zoom in zip(dataset.images(), dataset.zooms.tolist(), strict=True)]
    assert find_line(map_survey(replace(dataset, images=frames.__iter__))[1], "Unused zoom").endswith(": 2.")


def test_a_zoom_column_that_the_images_or_the_method_cannot_follow_is_refused():
    dataset = make_zoom_survey((0, 1), lambda zoom: 1.0)
    with pytest.raises(GazeError, match="from zoom 0 to 1, the images are magnified by only"):
        train(dataset)
    with pytest.raises(GazeError, match="needs one zoom setting, not 0 to 1"):
        train(dataset, "paper")


@settings(max_examples=50, derandomize=True)
@given(st.floats(-1, 3), st.sampled_from([1, -1]))
def test_the_conversions_are_inverses_within_and_beyond_the_table(setting, sign):
    curve = ZoomCurve(sign * np.array([0, 0.3, 1.0]), np.array([1, 1.2, 4.0]))
    assert curve.to_setting(curve.to_magnification(setting)) == pytest.approx(setting, abs=1e-9)
