import subprocess
import sys
import zipfile
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.appearances import render_night
from support.maps import get_small_map, get_small_survey
from support.views import render_view

from gaze_common.errors import GazeError
from pan_tilt_pose import PoseMap
from pan_tilt_pose.maps import map_file
from pan_tilt_pose.methods.aligned.training import map_survey


@pytest.fixture(scope="module")
def map_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("maps") / "room.map"
    get_small_map().save(path)
    return path


def rewrite_map(map_path, path, **changes):
    arrays = {**map_file.read_arrays(map_path), **changes}
    map_file.write_arrays(path, {name: array for name, array in arrays.items() if array is not None})
    return path


def test_a_loaded_map_answers_as_the_saved_one(map_path):
    frame, loaded = render_view(11, -4), PoseMap.load(map_path)
    before, after = get_small_map().locate(frame), loaded.locate(frame)
    assert after.accepted
    assert (after.pan, after.tilt) == pytest.approx((before.pan, before.tilt), abs=1e-8)
    assert np.array_equal(after.belief.to_rows(), before.belief.to_rows())
    assert (loaded.summary(), loaded.frame_size, loaded.method) == (get_small_map().summary(), (320, 240), "aligned")


def test_colour_and_grey_frames_agree():
    frame = render_view(11, -4)
    assert get_small_map().locate(cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR)).pan == get_small_map().locate(frame).pan


@pytest.mark.parametrize("size", [(640, 470), (320, 180), (240, 320)])
def test_a_frame_of_another_aspect_ratio_is_refused(size):
    with pytest.raises(GazeError, match="trained on 320x240"):
        get_small_map().locate(cv2.resize(render_view(0, 0), size))


def test_locating_never_imports_torch(map_path):
    script = (
        "import sys; from pan_tilt_pose import PoseMap\n"
        "PoseMap.load(sys.argv[1]).warm_up(); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, map_path], check=True)


@pytest.mark.parametrize("kept_fraction", [0, 0.001, 0.5, 0.9999])
def test_a_truncated_map_is_refused(map_path, tmp_path, kept_fraction):
    content = map_path.read_bytes()
    (tmp_path / "cut.map").write_bytes(content[: int(kept_fraction * len(content))])
    with pytest.raises(GazeError, match=r"cut\.map is truncated"):
        PoseMap.load(tmp_path / "cut.map")


@pytest.mark.parametrize("offset_fraction", [0.1, 0.5, 0.9])
def test_a_flipped_bit_is_detected(map_path, tmp_path, offset_fraction):
    content = bytearray(map_path.read_bytes())
    content[int(offset_fraction * len(content))] ^= 4
    (tmp_path / "flipped.map").write_bytes(content)
    with pytest.raises(GazeError, match="damaged"):
        PoseMap.load(tmp_path / "flipped.map")


def test_foreign_and_missing_files_are_refused(tmp_path):
    np.savez(tmp_path / "other.npz", values=np.zeros(3))
    with pytest.raises(GazeError, match="not an active_gaze map"):
        PoseMap.load(tmp_path / "other.npz")
    with pytest.raises(GazeError, match="cannot read"):
        PoseMap.load(tmp_path / "absent.map")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": np.array(map_file.VERSION + 1)}, "upgrade active_gaze"),
        ({"method": np.array("future")}, "method 'future'"),
        ({"network_hidden_biases": np.full(256, np.inf)}, "network_hidden_biases has values that are not finite"),
        ({"rig_lens_offset": np.zeros(2)}, "damaged map"),
        ({"keyframe_poses": None}, "damaged map"),
        ({"keyframe_poses": np.zeros((2, 3))}, "damaged map"),
        ({"keyframe_poses": np.full((15, 3), np.nan)}, "damaged map"),
        ({"keyframe_differences": np.zeros((15, 8, 8), np.uint8)}, "damaged map"),
    ],
)
def test_a_newer_or_inconsistent_map_is_refused(map_path, tmp_path, changes, message):
    with pytest.raises(GazeError, match=message):
        PoseMap.load(rewrite_map(map_path, tmp_path / "changed.map", **changes))


def test_pickled_objects_are_not_loaded(map_path, tmp_path):
    path = rewrite_map(map_path, tmp_path / "pickled.map", findings=None)
    with zipfile.ZipFile(path, "a") as archive, archive.open("findings.npy", "w") as member:
        np.save(member, np.array([{}]), allow_pickle=True)
    with pytest.raises(GazeError, match="damaged"):
        PoseMap.load(path)


def test_an_oversized_map_is_neither_read_nor_written(map_path, tmp_path, monkeypatch):
    monkeypatch.setattr(map_file, "MAX_BYTES", 2**20)
    with pytest.raises(GazeError, match="the limit for a map is 1 MB"):
        PoseMap.load(map_path)
    with pytest.raises(GazeError, match="the limit for a map is 1 MB"):
        get_small_map().save(tmp_path / "large.map")
    assert not list(tmp_path.iterdir())


def test_a_map_does_not_replace_a_file_of_another_type(tmp_path):
    (path := tmp_path / "poses.csv").write_text("file,pan_deg,tilt_deg\n")
    with pytest.raises(GazeError, match=r"poses\.csv"):
        get_small_map().save(path)
    assert path.read_text() == "file,pan_deg,tilt_deg\n"


def test_a_prior_is_any_pair_of_numbers():
    assert get_small_map().locate(render_view(5, 0), [0.1, 0]).accepted
    with pytest.raises(GazeError, match="a prior gives this map's pan, tilt, not"):
        get_small_map().locate(render_view(5, 0), np.zeros(4))


@pytest.mark.parametrize("is_deferred", [False, True])
def test_the_first_frame_builds_the_search_indices_unless_the_warm_up_is_deferred(map_path, is_deferred):
    pose_map = PoseMap.load(map_path)
    if is_deferred:
        pose_map.defer_warm_up()
    assert pose_map.locate(render_view(0, 0)).accepted
    assert ("appearance_index" in vars(pose_map.estimator.keyframe_map)) != is_deferred
    assert pose_map.locate(render_night(render_view(10, 5))).pan == pytest.approx(np.radians(10), abs=0.01)


def test_a_subsampled_survey_keeps_its_level_row_when_that_is_labelled_90_degrees(monkeypatch):
    monkeypatch.setattr("pan_tilt_pose.methods.aligned.training.MAX_VIEW_COUNT", 11)
    survey = get_small_survey()
    keyframe_map, _ = map_survey(replace(survey, angles=survey.angles + np.radians([0, 90])))
    tilts_deg = np.degrees(keyframe_map.rig.to_labels(keyframe_map.orientations)[:, 1])
    assert np.sum(abs(tilts_deg - 90) < 1) >= 2
