from dataclasses import replace

import numpy as np
import pytest
from support.estimates import compute_error_deg
from support.views import make_grid_deg, make_survey, render_view

from gaze_common.errors import GazeError
from pan_tilt_pose import PoseMap, Tracker, train
from pan_tilt_pose.atlas import Atlas, open_map
from pan_tilt_pose.pose import Rejection

SEEDS = {"hall": 0, "lab": 1}
TEXT = "version: 1\nregions:\n  hall: hall.map\n  lab: lab.map\npaths:\n  - [hall, lab]\n"


@pytest.fixture(scope="module")
def atlas_directory(tmp_path_factory):
    atlas_directory = tmp_path_factory.mktemp("atlas")
    for name, seed in SEEDS.items():
        train(make_survey(make_grid_deg((-20, 0, 20), (-10, 10)), seed)).save(atlas_directory / f"{name}.map")
    return atlas_directory


@pytest.fixture
def atlas(atlas_directory):
    (atlas_directory / "atlas.yaml").write_text(TEXT)
    return open_map(atlas_directory / "atlas.yaml")


def test_each_region_is_recognised_and_unmapped_scenes_are_rejected(atlas):
    for pose in np.random.default_rng(0).uniform((-20, -10), (20, 10), (5, 2)):
        for name, seed in SEEDS.items():
            estimate = atlas.locate(render_view(*pose, seed))
            assert (estimate.accepted, estimate.region) == (True, name)
            assert compute_error_deg(estimate, pose) < 0.1
        for frame in (
            render_view(*pose, seed=2),
            render_view(*pose, position=(0, 0.5, 1.3)),
            np.zeros((240, 320), np.uint8),
        ):
            for subject in (atlas, Atlas(atlas.maps)):
                estimate = subject.locate(frame)
                assert (estimate.accepted, estimate.region, estimate.ambiguous) == (False, "", False)
                assert estimate.rejection is Rejection.UNKNOWN_REGION


def test_the_graph_disambiguates_identical_regions(atlas):
    maps = {"east": atlas.maps["hall"], "west": atlas.maps["hall"], "lab": atlas.maps["lab"]}
    duplicates = Atlas(maps, [("lab", "west"), ("west", "east")])
    assert duplicates.locate(render_view(5, 0)).reason == "fits several regions: east and west"
    assert duplicates.locate(render_view(5, 0, seed=1)).region == "lab"
    assert [duplicates.locate(render_view(5, 0)).region for _ in range(2)] == ["west", "west"]


def test_a_region_that_no_path_leads_to_is_still_found(atlas):
    disconnected = Atlas(atlas.maps)
    assert [disconnected.locate(render_view(0, 0, seed)).region for seed in (0, 1, 0)] == ["hall", "lab", "hall"]


def test_the_tracker_recalibrates_on_arrival(atlas):
    tracker = Tracker(atlas)
    for frame in range(16):
        name, pose = "hall" if frame < 8 else "lab", np.array([frame - 8.0, 2.0])
        fused = tracker.update(render_view(*pose, SEEDS[name]), np.radians(pose + 30 * SEEDS[name]), frame / 30)
        assert fused.slip is None
        if frame not in (8, 9):
            assert (fused.accepted, fused.region) == (True, name)
            assert compute_error_deg(fused, pose) < 0.1


def test_a_moved_base_is_a_fault_with_one_map_but_not_with_an_atlas(atlas):
    for subject, rejection in ((atlas.maps["hall"], None), (atlas, Rejection.UNKNOWN_REGION)):
        tracker = Tracker(subject)
        for index, height in enumerate([1.3] + [1.36] * 12):
            fused = tracker.update(render_view(0, 0, position=(0, 0, height)), np.zeros(2), index / 30)
        assert fused.rejection is rejection
        assert fused.fault.startswith("moved base") == (rejection is None)


def test_one_loader_opens_both_kinds(atlas_directory, atlas):
    assert isinstance(open_map(atlas_directory / "hall.map"), PoseMap)
    assert atlas.frame_size == (320, 240)
    assert atlas.render_edges(render_view(0, 0)).any()
    assert atlas.summary()[0] == "hall: Paths lead to lab."


def test_an_atlas_written_on_windows_with_names_that_yaml_would_convert(atlas_directory):
    text = "regions:\r\n\tno: hall.map\r\n\t010: lab.map\r\n\tKüche: lab.map\r\npaths:\r\n- [no, 010, Küche]\r\n"
    (atlas_directory / "Windows.YML").write_bytes(text.encode("utf-16"))
    assert open_map(atlas_directory / "Windows.YML").neighbours == {
        "no": {"010"},
        "010": {"no", "Küche"},
        "Küche": {"010"},
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (TEXT, "", "needs `regions:`"),
        ("version: 1", "version: 2", "version 2 atlas"),
        ("lab.map", "gone.map", "line 4: there is no map .*gone.map for lab"),
        ("lab.map", "", "line 4: expected the map file of lab"),
        ("lab.map", "bad.yaml", "not an active_gaze map"),
        ("lab: ", "hall: ", "line 4: hall is given twice"),
        ("[hall, lab]", "[hall, loft]", "line 6: 'loft' is no region; there are hall, lab"),
        ("[hall, lab]", "[hall]", "line 6: a path joins two"),
        ("[hall, lab]", "hall", "line 6: each path is a list"),
        ("[hall, lab]", "[hall, lab", "line 6: expected"),
        ("paths", "path", "unknown key 'path'"),
    ],
)
def test_a_bad_atlas_is_refused_with_the_line_and_the_cause(atlas_directory, old, new, message):
    (atlas_directory / "bad.yaml").write_text(TEXT.replace(old, new))
    with pytest.raises(GazeError, match=f"bad.yaml.*{message}"):
        open_map(atlas_directory / "bad.yaml")


def test_an_atlas_built_in_code_is_checked_too(atlas):
    with pytest.raises(GazeError, match="at least one region"):
        Atlas({})
    with pytest.raises(GazeError, match="joins hall and loft, but the regions are hall, lab"):
        Atlas(atlas.maps, [("hall", "loft")])


def test_maps_that_cannot_share_an_atlas_are_named(atlas, monkeypatch):
    with pytest.raises(GazeError, match=r"lab is .* 640x480 frames but hall is .* 320x240"):
        Atlas({**atlas.maps, "lab": replace(atlas.maps["lab"], frame_size=(640, 480))})
    monkeypatch.setattr("pan_tilt_pose.methods.paper.training.UPDATE_COUNT", 2)
    with pytest.raises(GazeError, match="old is a paper map"):
        Atlas({"old": train(make_survey(make_grid_deg(range(14), [0])), method="paper")})
