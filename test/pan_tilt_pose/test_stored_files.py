"""Files that users have stored must open in every later release, and give the same poses.

Never regenerate version_1/: if a test here fails, add a migration to the reader. A new version adds a directory.
The maps show the simulator's room at 160x120. To keep the files small, two of the networks have only 16 hidden units.
"""

from pathlib import Path

import numpy as np
import pytest

from gaze_common.formats.images import read_grey
from pan_tilt_pose import PoseMap
from pan_tilt_pose.atlas import open_map

VERSION_1_DIRECTORY = Path(__file__).with_name("version_1")
TRUE_DEG = (184, 2)  # of both frames
TRUE_POSITION = (0.07, -0.05)  # of moved.png


@pytest.mark.parametrize(
    ("name", "frame", "method", "tolerance_deg"),
    [
        ("aligned.map", "frame.png", "aligned", 0.1),
        ("paper.map", "frame.png", "paper", 0.6),
        ("positions.map", "moved.png", "translation", 0.3),
    ],
)
def test_a_version_1_map_locates_its_frame_and_can_be_saved_again(tmp_path, name, frame, method, tolerance_deg):
    stored = PoseMap.load(VERSION_1_DIRECTORY / name)
    stored.save(tmp_path / name)
    for pose_map in (stored, PoseMap.load(tmp_path / name)):
        estimate = pose_map.locate(read_grey(VERSION_1_DIRECTORY / frame))
        assert (pose_map.method, pose_map.frame_size, estimate.reason) == (method, (160, 120), "")
        assert np.degrees([estimate.pan, estimate.tilt]) == pytest.approx(TRUE_DEG, abs=tolerance_deg)
        # Search would hide a change in the features that the stored network was trained on.
        assert np.degrees(estimate.belief.compute_moments()[0][:2]) == pytest.approx(TRUE_DEG, abs=2)
        assert estimate.position == (pytest.approx(TRUE_POSITION, abs=0.01) if method == "translation" else None)
        assert pose_map.summary()


@pytest.mark.parametrize(
    ("name", "frame", "expected_pose", "expected_sigmas"),
    [
        ("aligned.map", "frame.png", (3.21060286, 0.03477718), (0.00833045, 0.00938471)),
        ("paper.map", "frame.png", (3.20698620, 0.02973262), (0.00997535, 0.00669487)),
        ("positions.map", "moved.png", (3.21271232, 0.03518051, 0.06928029, -0.04819402), (0.00297452, 0.00037311)),
    ],
)
def test_a_version_1_map_gives_the_estimate_of_release_0_1_0(name, frame, expected_pose, expected_sigmas):
    estimate = PoseMap.load(VERSION_1_DIRECTORY / name).locate(read_grey(VERSION_1_DIRECTORY / frame))
    tolerance = 1e-4 if name == "aligned.map" else 1e-5  # its patches are weighted robustly, unlike in 0.1.0
    assert estimate.pose.to_vector() == pytest.approx(expected_pose, abs=tolerance)
    assert np.sqrt(estimate.covariance.diagonal()) == pytest.approx(expected_sigmas, rel=1e-3)


def test_a_version_1_atlas_names_its_region():
    estimate = open_map(VERSION_1_DIRECTORY / "atlas.yaml").locate(read_grey(VERSION_1_DIRECTORY / "frame.png"))
    assert (estimate.accepted, estimate.region) == (True, "room")
