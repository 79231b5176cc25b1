import csv
import json
import subprocess
import sys

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from support import bags
from support.surveys import write_video
from support.views import SMALL_CAMERA, render_view

from active_gaze.cli.pose import pose
from gaze_common.errors import GazeError
from gaze_common.formats.calibration import write_calibration
from gaze_common.formats.images import read_grey, write_png
from pan_tilt_pose import PoseMap
from pan_tilt_pose.calibration.rig import compute_directions
from pan_tilt_pose.dataset import load_dataset
from pan_tilt_pose.maps.export import stitch_keyframes

PATH_DEG = np.c_[np.linspace(0, 55, 12), 6 * np.sin(np.arange(12) / 2)]


def run_pose(*arguments):
    return CliRunner().invoke(pose, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Holds a video whose name has a colon, and its map."""
    directory = tmp_path_factory.mktemp("video")
    video = write_video(directory / "12:00.MP4", [render_view(*angles) for angles in PATH_DEG])
    write_calibration(directory / "lens.yaml", SMALL_CAMERA)
    result = run_pose("train", video, "--camera", directory / "lens.yaml", "-o", directory / "room.map")
    assert "No labels: pan is zero at frame 0" in result.output
    assert PoseMap.load(directory / "room.map").estimator.keyframe_map.rig.camera.fx == SMALL_CAMERA.fx
    return directory


def test_locate_prints_a_line_for_each_frame(directory, monkeypatch):
    monkeypatch.chdir(directory)
    records = list(map(json.loads, run_pose("locate", "room.map", "12:00.MP4", "--json").output.splitlines()))
    assert [(record["frame"], record["stamp"]) for record in records] == [(n, n / 10) for n in range(12)]
    assert np.array([(r["pan_deg"], r["tilt_deg"]) for r in records]) == pytest.approx(PATH_DEG, abs=0.3)
    assert run_pose("locate", "room.map", "12:00.MP4").output.splitlines()[1].startswith("12:00.MP4, frame 1: pan ")


def test_evaluate_reports_the_path_on_the_panorama(directory, tmp_path):
    assert (
        "Accepted: 100.0%"
        in run_pose("evaluate", directory / "room.map", directory / "12:00.MP4", "--out", tmp_path).output
    )
    rows = list(csv.DictReader((tmp_path / "frames.csv").read_text().splitlines()))
    assert [float(row["pan_deg"]) for row in rows] == pytest.approx(PATH_DEG[:, 0], abs=0.3)
    page = (tmp_path / "report.html").read_text()
    assert "<h2>Panorama</h2>" in page and '"located frames"' in page


@pytest.mark.parametrize("name", ["map.jpg", "map.png"])
def test_export_replaces_only_an_earlier_export(directory, tmp_path, name):
    for _ in range(2):
        assert run_pose("export", directory / "room.map", "-o", tmp_path / name).exit_code == 0
    cv2.imwrite(str(tmp_path / name), read_grey(tmp_path / name))
    with pytest.raises(GazeError, match="not an active_gaze panorama"):
        run_pose("export", directory / "room.map", "-o", tmp_path / name)
    with pytest.raises(GazeError, match="suffix must be one of"):
        run_pose("export", directory / "room.map", "-o", tmp_path / "map.gif")


def test_each_pixel_of_the_panorama_shows_the_scene_at_its_labels(directory):
    keyframe_map = PoseMap.load(directory / "room.map").estimator.keyframe_map
    stitched, rig = stitch_keyframes(keyframe_map), keyframe_map.rig
    fractions = (np.indices(stitched.image.shape).transpose(1, 2, 0) + 0.5) / stitched.image.shape
    labels = stitched.corners[0] + fractions[..., ::-1] * (stitched.corners[1] - stitched.corners[0])
    rays = compute_directions(labels) @ rig.compute_rotation(np.radians([30, 0, 0]))
    x, y = cv2.split(np.nan_to_num(rig.camera.project_points(rays), nan=-1).astype(np.float32))
    expected = cv2.remap(render_view(30, 0), x, y, cv2.INTER_LINEAR)
    is_compared = stitched.is_covered & (x > 1) & (x < 318) & (y > 1) & (y < 238)
    assert np.corrcoef(expected[is_compared], stitched.image[is_compared])[0, 1] > 0.97


def test_a_directory_without_labels_gives_its_photographs_in_natural_order(tmp_path):
    for name in ("img10.png", "img9.PNG", "._img9.png"):
        write_png(tmp_path / name, np.zeros((120, 160), np.uint8))
    write_png(tmp_path / "map.png", np.zeros((50, 400), np.uint8))
    write_calibration(tmp_path / "camera.yaml", SMALL_CAMERA)
    sequence = load_dataset(tmp_path)
    assert [frame.name for frame in sequence.frames()] == ["img9.PNG", "img10.png"]
    assert (sequence.skipped_names, sequence.camera.width) == (("map.png",), 160)
    (tmp_path / "empty").mkdir()
    with pytest.raises(GazeError, match=r"neither poses\.csv nor any image"):
        load_dataset(tmp_path / "empty")


def test_a_bag_without_joint_states_gives_every_frame(tmp_path):
    records = [("/image", bags.make_image(n, np.full((240, 320), n, np.uint8))) for n in range(3)]
    sequence = load_dataset(
        bags.write_bag(tmp_path / "bag", [("/camera_info", bags.make_camera_info(0, SMALL_CAMERA)), *records])
    )
    assert [image[0, 0] for image in sequence.images()] == [0, 1, 2]
    assert sequence.camera.fx == SMALL_CAMERA.fx


def test_an_unreadable_video_gives_one_line_that_names_the_cause(directory, tmp_path):
    (tmp_path / "cut.mp4").write_bytes((directory / "12:00.MP4").read_bytes()[:2000])
    program = "from active_gaze.cli.main import main; main()"  # FFmpeg's log level is set once in a process
    command = [sys.executable, "-c", program, "pose", "locate", directory / "room.map", "cut.mp4", "absent.mp4"]
    cut, absent = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr.splitlines()
    assert "cut.mp4: not a video in a usual format" in cut and "absent.mp4: No such file" in absent
