"""The gate in the evaluation of bags, on rendered frames at 10 Hz."""

import numpy as np
import pytest
from support import bags
from support.views import render_view

from active_gaze.simulator.stage import COLOUR_CAMERA
from gaze_common.rotations import compute_head_rotation, make_pose_matrix
from pan_tilt_pose import PoseMap
from pan_tilt_pose.dataset import load_dataset
from pan_tilt_pose.evaluation import LAST_FAULT_KEY, evaluate
from pan_tilt_pose.results import errors_deg


def evaluate_frames(room_map, path, stamps, pans_deg, joint_pans_deg, yaws_deg=None):
    records = []
    for index, stamp in enumerate(stamps):
        records.append(("/joint_states", bags.make_joint_state(stamp, np.radians([joint_pans_deg[index], 0]))))
        if yaws_deg is not None:
            odometry = bags.make_odometry(
                stamp, make_pose_matrix(compute_head_rotation(np.radians(yaws_deg[index]), 0), np.zeros(3))
            )
            records += [("/odom", odometry), ("/odometry/filtered", odometry)]
        records.append(("/image", bags.make_image(stamp, render_view(pans_deg[index], 0, camera=COLOUR_CAMERA))))
    return evaluate(PoseMap.load(room_map), bags.write_bag(path / "bag", records))


def test_base_yaw_is_no_disagreement(room_map, tmp_path):
    yaws = np.clip(2.0 * np.arange(-3, 13), 0, 20)
    frames = evaluate_frames(room_map, tmp_path, 100 + np.arange(16) / 10, yaws - 10, 0 * yaws - 10, yaws).frames
    assert all(frame.used and not frame.slipped for frame in frames)
    assert max(errors_deg(frames).max(), errors_deg(frames, "gated").max()) < 0.1


def test_a_clock_step_is_no_slip_and_no_disagreement(room_map, tmp_path):
    stamps, pans = 100 + np.arange(30) / 10 - 0.8 * (np.arange(30) >= 15), np.arange(-15.0, 15)
    frames = evaluate_frames(room_map, tmp_path, stamps, pans, pans).frames
    assert all(frame.used and not frame.slipped for frame in frames)
    assert np.degrees([frame.gated[0] for frame in frames]) == pytest.approx(pans, abs=0.1)
    assert np.nanmax(errors_deg(frames)) < 0.1


def test_nan_joint_states_are_named(room_map, tmp_path):
    result = evaluate_frames(room_map, tmp_path, 100 + np.arange(10) / 10, [0] * 10, [0] * 2 + [np.nan] * 8)
    assert "NaN" in result.sources[LAST_FAULT_KEY]


def test_the_zoom_joint_reaches_the_gate(room_map, tmp_path):
    records, image = [], render_view(0, 0, camera=COLOUR_CAMERA)
    for stamp, zoom in zip(100 + np.arange(4) / 10, (0.2, 0.2, 0.3, 0.4), strict=True):
        records.append(("/joint_states", bags.make_joint_state(stamp, [zoom], ["head_zoom_joint"])))
        records += [("/joint_states", bags.make_joint_state(stamp, [0, 0])), ("/image", bags.make_image(stamp, image))]
    frames = evaluate(PoseMap.load(room_map), bags.write_bag(tmp_path / "bag", records)).frames
    assert [frame.gated_zoom for frame in frames] == pytest.approx([0.2, 0.2, 0.3, 0.4])


def test_an_h264_bag_is_evaluated_and_trained_on_from_its_first_key_frame(room_map, tmp_path):
    pans = np.repeat([-10, -5, 0, 5, 10], 10)
    views = {pan: render_view(pan, 0, camera=COLOUR_CAMERA) for pan in set(pans)}
    packets, records = bags.encode_video([views[pan] for pan in pans], key_interval=35, preset="ultrafast"), []
    for index, stamp in list(enumerate(100 + np.arange(50) / 10))[1:]:
        records.append(("/joint_states", bags.make_joint_state(stamp, np.radians([pans[index], 0]))))
        records.append(("/image", bags.make_compressed_image(stamp, packets[index], "h264")))
    bag = bags.write_bag(tmp_path / "bag", records)
    frames = evaluate(PoseMap.load(room_map), bag).frames
    assert all("key frame" in frame.reason for frame in frames[:34])
    assert errors_deg(frames[34:]).max() < 0.1
    dataset = load_dataset(bag)
    assert np.degrees(dataset.angles[:, 0]) == pytest.approx([5, 10])
    for image, pan in zip(dataset.images(), (5, 10), strict=True):
        assert np.abs(image - views[pan].astype(int)).mean() < 3
