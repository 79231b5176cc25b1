import csv
import json
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from support import bags, estimates
from support.views import SMALL_CAMERA, make_grid_deg, render_view

from active_gaze.cli.pose import pose
from gaze_common.bags.reader import Bag
from gaze_common.errors import GazeError
from gaze_common.formats.images import write_png
from gaze_common.messages.fields import decode_pose
from gaze_common.outputs import lock_output
from gaze_common.rotations import compute_head_rotation, make_pose_matrix
from pan_tilt_pose import PoseMap
from pan_tilt_pose.dataset_folder import DatasetWriter
from pan_tilt_pose.evaluation import evaluate
from pan_tilt_pose.recording import Sources
from pan_tilt_pose.results import errors_deg, get_column

BLANK = np.zeros((240, 320), np.uint8)


def run_pose(*arguments):
    return CliRunner().invoke(pose, list(map(str, arguments)), catch_exceptions=False)


def read_frames_csv(directory):
    return list(csv.DictReader((directory / "frames.csv").read_text(encoding="utf-8").splitlines()))


@pytest.fixture(scope="module")
def room_map(tmp_path_factory):
    """Trained from a bag in which the head rests at six views, and shows a wrong image while it moves."""
    directory, records = tmp_path_factory.mktemp("map"), [("/camera_info", bags.make_camera_info(0, SMALL_CAMERA))]
    for index, angles in enumerate(make_grid_deg((-16, 0, 16), (-6, 6))):
        frame = render_view(*angles)
        for step in range(7):
            stamp, moving = 10 + 0.7 * index + 0.1 * step, step == 0
            records.append(("/joint_states", bags.make_joint_state(stamp, np.radians(angles - 3 * moving))))
            records.append(("/image", bags.make_image(stamp, frame[::-1] if moving else frame)))
    result = run_pose("train", bags.write_bag(directory / "survey", records), "-o", directory / "room.map")
    assert "Training on 6 views" in result.output
    return directory / "room.map"


def test_locate_prints_a_line_for_each_image_and_continues_after_an_invalid_one(room_map, tmp_path):
    files = [tmp_path / name for name in ("view.png", "missing.png", "small.png", "blank.png")]
    for file, image in zip(files[:1] + files[2:], (render_view(5, -2), BLANK[:120], BLANK), strict=True):
        write_png(file, image)
    result = run_pose("locate", room_map, *files, "--json")
    view, blank = (json.loads(line) for line in result.output.splitlines() if line.startswith("{"))
    assert list(view) == [
        "file",
        "accepted",
        "pan_deg",
        "tilt_deg",
        "sigma_deg",
        "reason",
        "roll_deg",
        "focal_length_px",
    ]
    assert (view["roll_deg"], view["focal_length_px"]) == pytest.approx((0, SMALL_CAMERA.fx), abs=0.5)
    assert (view["accepted"], view["pan_deg"], view["tilt_deg"]) == pytest.approx((True, 5, -2), abs=0.05)
    assert not blank["accepted"] and "featureless" in blank["reason"]
    assert result.exit_code == 1
    assert "missing.png: No such file" in result.output and "small.png: the frame is 320x120" in result.output
    assert run_pose("locate", room_map, files[0]).output.startswith(f"{files[0]}: pan {view['pan_deg']:.3f}, tilt")


@pytest.mark.parametrize("name", ["frames.csv", "report.html"])
def test_outputs_are_checked_before_the_inputs_are_read(room_map, tmp_path, name):
    (tmp_path / name).write_text("mine")
    for arguments in (("evaluate", room_map, "absent", "--out", tmp_path), ("train", "absent", "-o", tmp_path / name)):
        with pytest.raises(GazeError, match=f"{name}: the existing file is not an active_gaze"):
            run_pose(*arguments)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


def test_second_learner_on_one_map_is_refused(room_map):
    with lock_output(room_map.with_name("room.learned.map")), pytest.raises(GazeError, match="another process"):
        run_pose("learn", room_map, "absent")


def test_locate_loads_no_heavy_library(room_map, tmp_path):
    write_png(tmp_path / "view.png", render_view(5, -2))
    script = "import sys; from active_gaze.cli.pose import pose; pose(standalone_mode=False); print(*sys.modules)"
    command = [sys.executable, "-c", script, "locate", room_map, tmp_path / "view.png"]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "pan" in modules and not {"torch", "plotly", "rosbags", "trimesh"} & set(modules)


def test_results_are_written_to_a_new_bag(room_map, tmp_path):
    records, frame = [], render_view(5, -2)
    for index in range(10):
        records.append(("/joint_states", bags.make_joint_state(10 + index / 10, np.radians([8, -2]))))
        records.append(("/image", bags.make_image(10 + index / 10, frame if index < 9 else BLANK)))
    options = "--out", tmp_path, "--bag", tmp_path / "results"
    with pytest.raises(GazeError):
        run_pose("evaluate", room_map, tmp_path / "absent", *options)
    run_pose("evaluate", room_map, bags.write_bag(tmp_path / "bag", records), *options)
    with Bag(tmp_path / "results") as bag:
        assert (bag.topics["/reduced"].count, bag.topics["/estimate"].count) == (10, 9) and bag.topics[
            "/markers"
        ].latched
        last = {topic: message for topic, _, message in bag.read_messages(bag.topics)}
    direction = compute_head_rotation(*np.radians([5, -2]))
    assert np.allclose(decode_pose(last["/estimate"].pose.pose)[:3, :3], direction, atol=0.003)
    assert np.allclose(np.degrees(last["/corrected/joint_states"].position), [5, -2], atol=0.2)
    tip = last["/markers"].markers[0].points[1]
    assert np.allclose([tip.x, tip.y, tip.z], direction[:, 0], atol=0.003)
    assert last["/diagnostics"].status[0].message.startswith("featureless view")
    assert "Rejected: featureless view</h3>" in (tmp_path / "report.html").read_text(encoding="utf-8")
    with pytest.raises(GazeError, match="it exists"):
        run_pose("evaluate", room_map, tmp_path / "bag", *options)


def test_a_directory_is_evaluated_and_its_names_stay_text(room_map, tmp_path):
    writer = DatasetWriter(tmp_path)
    for angles in ((-9, 2), (-6, 2), (-3, 2)):
        writer.add(render_view(*angles), np.radians(angles))
    writer.add(BLANK, np.zeros(2))
    name = "=1+1<img src=x onerror=alert(1)>.png"
    (tmp_path / "00000.png").rename(tmp_path / name)
    (tmp_path / "poses.csv").write_text((tmp_path / "poses.csv").read_text().replace("00000.png", name))
    assert "Accepted: 75.0%" in run_pose("evaluate", room_map, tmp_path, "--out", tmp_path / "out").output
    rows = read_frames_csv(tmp_path / "out")
    assert rows[0]["frame"] == f"'{name}" and float(rows[0]["pan_deg"]) == pytest.approx(-9, abs=0.05)
    assert max(float(row["error_deg"]) for row in rows[:3]) < 0.05 and "gated_pan_deg" not in rows[0]
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "&lt;img src=x" in page and "<img src=x" not in page


def test_an_atlas_is_accepted_as_a_map(room_map, tmp_path):
    atlas = tmp_path / "atlas.yaml"
    atlas.write_text(f"regions:\n  lab: {room_map}\n")
    DatasetWriter(tmp_path).add(render_view(3, 1), np.radians([3, 1]))
    assert json.loads(run_pose("locate", atlas, tmp_path / "00000.png", "--json").output)["region"] == "lab"
    assert "320x240" in run_pose("info", atlas).output and "\nlab: " in run_pose("info", atlas).output
    with pytest.raises(GazeError, match="is an atlas; export one of its maps"):
        run_pose("export", atlas, "-o", tmp_path / "atlas.jpg")
    run_pose("evaluate", atlas, tmp_path, "--out", tmp_path)
    assert read_frames_csv(tmp_path)[0]["region"] == "lab"


@pytest.fixture(scope="module")
def slip_records():
    """Three seconds of panning. The joints slip by 4 degrees at frame 20; 40 to 44 are dark, and 50 is damaged."""
    records = []
    for index in range(60):
        stamp, truth = 100 + index / 20, np.array([-12 + 0.4 * index, 2])
        records.append(("/encoders", bags.make_joint_state(stamp, np.radians(truth))))
        records.append(
            ("/head/joint_states", bags.make_joint_state(stamp, np.radians(truth + np.array([4 * (index >= 20), 0]))))
        )
        image = bags.make_image(stamp, BLANK if 40 <= index < 45 else render_view(*truth))
        records.append(("/image", replace(image, data=image.data[:9]) if index == 50 else image))
    return records


def test_a_bag_gives_disagreement_or_with_the_truth_error(room_map, slip_records, tmp_path):
    bag = bags.write_bag(tmp_path / "bag", slip_records)
    with pytest.raises(GazeError, match="--joint-topic: /encoders, /head/joint_states"):
        run_pose("evaluate", room_map, bag, "--out", tmp_path)
    output = run_pose("evaluate", room_map, bag, "--out", tmp_path, "--joint-topic", "head/joint_states").output
    assert "disagreement" in output and "error" not in output and "Slips: 1" in output
    assert float(read_frames_csv(tmp_path)[30]["disagreement_deg"]) == pytest.approx(4, abs=0.05)

    assert "Median error" in run_pose("evaluate", room_map, bag, "--out", tmp_path, "--truth-topic", "encoders").output
    rows = read_frames_csv(tmp_path)
    assert float(rows[30]["error_deg"]) < 0.05 and rows[50]["reason"].startswith("unusable frame")
    assert all(row["accepted"] == "0" and float(row["gated_error_deg"]) < 0.1 for row in rows[40:45])


def test_each_run_of_a_looped_bag_is_compared_with_its_own_joint_states(room_map, slip_records, tmp_path):
    first = [record for record in slip_records if record[0] != "/encoders"]
    second = [record for record in slip_records if record[0] != "/head/joint_states"]
    second = [(topic.replace("/encoders", "/head/joint_states"), message) for topic, message in second]
    frames = evaluate(PoseMap.load(room_map), bags.write_bag(tmp_path / "bag", first + second)).frames
    assert errors_deg(frames)[[30, 90]] == pytest.approx([4, 0], abs=0.05)


def test_a_bag_of_images_alone_is_located_and_one_of_another_size_is_refused(room_map, slip_records, tmp_path):
    run_pose("evaluate", room_map, bags.write_bag(tmp_path / "alone", slip_records[2:9:3]), "--out", tmp_path)
    assert [row["accepted"] for row in read_frames_csv(tmp_path)] == [
        "1"
    ] * 3 and "reference_pan_deg" not in read_frames_csv(tmp_path)[0]
    with pytest.raises(GazeError, match="/image: the frame is 320x120"):
        run_pose(
            "evaluate", room_map, bags.write_bag(tmp_path / "small", [("/image", bags.make_image(1, BLANK[:120]))])
        )


def test_a_missing_odometry_topic_is_named(room_map, tmp_path):
    path = bags.write_bag(tmp_path / "bag", [("/image", bags.make_image(1, BLANK))])
    with pytest.raises(GazeError, match="no Odometry topic named odom"):
        run_pose("evaluate", room_map, path, "--odometry-topic", "odom")
    assert "Rejected by the map, featureless view: 1" in run_pose("evaluate", room_map, path, "--out", tmp_path).output


def test_odometry_propagates_a_position_through_dark_frames(tmp_path):
    """The frame's brightness stands for the base's x in centimetres, which odometry has with an offset."""

    def locate_observation(image, prior):
        estimate = estimates.make_aligned_estimate(
            [0, 0], position=np.array([image[0, 0] / 100, 0]), position_covariance=1e-4 * np.eye(2)
        )
        return estimate if image.any() else replace(estimate, accepted=False, reason="featureless view")

    records = []
    for index in range(1, 31):
        stamp = index / 10
        records.append(
            ("/odom", bags.make_odometry(stamp, make_pose_matrix(compute_head_rotation(0, 0), [5 + index / 50, 0, 0])))
        )
        records.append(("/joint_states", bags.make_joint_state(stamp, [0.1], ["wheel"])))
        records.append(("/image", bags.make_image(stamp, np.full((2, 2), 2 * index * (index <= 25), np.uint8))))
    pose_map = SimpleNamespace(axes=range(4), extract=lambda image: image, locate_observation=locate_observation)
    frames = evaluate(pose_map, bags.write_bag(tmp_path / "bag", records), Sources()).frames
    assert not frames[-1].used and get_column(frames, "gated_position")[-1] == pytest.approx([0.6, 0], abs=0.01)


def test_a_delayed_camera_is_compared_with_the_truth_at_its_exposure(tmp_path):
    """A frame's one pixel is the number of the joint state at its exposure, 150 ms before its stamp."""
    angles = [(20 * np.sin(index / 15), 0) for index in range(240)]
    records = []
    for index in range(5, 240):
        joints = bags.make_joint_state(0.03 * index, np.radians(angles[index]))
        records += [
            ("/joints", joints),
            ("/truth", joints),
            ("/image", bags.make_image(0.03 * index, np.uint8([[index - 5]]))),
        ]
    pose_map = SimpleNamespace(
        axes=range(2),
        extract=np.ravel,
        locate_observation=lambda pixel, _: estimates.make_aligned_estimate(angles[pixel[0]]),
    )
    result = evaluate(pose_map, bags.write_bag(tmp_path / "bag", records), Sources(truth_topic="truth"))
    assert result.sources["Camera delay, allowed for"] == "150 ms"
    assert np.nanmax(errors_deg(result.frames)) < 0.05
