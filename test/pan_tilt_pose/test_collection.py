import math
from contextlib import closing

import numpy as np
import pytest
from support.wall import CAMERA, is_view_at, render_wall_view

from gaze_common.errors import GazeError
from pan_tilt_pose.dataset import load_dataset
from pan_tilt_pose.dataset.collection.directory import SweepDirectory
from pan_tilt_pose.dataset.collection.grid import compute_approach_point, plan_grid_views
from pan_tilt_pose.dataset.collection.sweep import Sweep
from pan_tilt_pose.heads.motion import LinearMotion

LIMITS = np.radians([(-170, -47), (170, 31)])
VIEWS = plan_grid_views(np.radians([(-8, -4), (8, 4)]), LIMITS, math.radians(8))


def run_sweep(
    path,
    camera=render_wall_view,
    delay=0.0,
    max_frame_count=None,
    frames=1,
    views=VIEWS,
    calibration=CAMERA,
    oscillation=0.0,
):
    """Runs a sweep in simulated time, with a delayed camera that oscillates after each move. Returns the duration."""
    now, speeds = 0.0, np.radians([60, 60])
    motions = [LinearMotion(np.zeros(2), np.zeros(2), speeds, -math.inf)]

    def send(target):
        motions.append(LinearMotion(motions[-1].compute_position(now), target, speeds, now + 0.02))

    def render_frame(at):
        motion = next(motion for motion in reversed(motions) if motion.start_time <= at)
        age = min(at - motion.start_time, 100)
        return camera(motion.compute_position(at) + oscillation * math.exp(-4 * age) * math.sin(25 * age))

    with closing(SweepDirectory(path)) as directory:
        sweep = Sweep(directory, send, frames, 0.1)
        sweep.camera = calibration
        sweep.add_angles(now, np.zeros(2))
        sweep.start_sweep(now, views, LIMITS, render_frame(-delay))
        while not sweep.is_done and sweep.stored_count != max_frame_count:
            now += 1 / 30
            sweep.add_angles(now, motions[-1].compute_position(now))
            sweep.add_frame(now, render_frame(now - delay))
            sweep.check_progress(now, 3.0)
    return now


def assert_complete(path, frames=1):
    dataset = load_dataset(path)
    assert dataset.angles == pytest.approx(np.repeat(VIEWS, frames, axis=0), abs=1e-6)
    assert all(map(is_view_at, dataset.images(), dataset.angles))
    assert dataset.camera.fx == pytest.approx(CAMERA.fx)


def test_the_grid_respects_the_limits_and_approaches_neighbours_from_both_sides():
    views = np.degrees(plan_grid_views(np.radians([(-40, -20), (40, 50)]), LIMITS, math.radians(10)))
    assert len(np.unique(views.round(3), axis=0)) == len(views) == 9 * 7
    assert (views.min(axis=0), views.max(axis=0)) == (pytest.approx([-40, -20]), pytest.approx([40, 31]))
    moves = np.sign(np.diff(views, axis=0))
    assert all((moves[:, axis] == sign).sum() >= 3 for axis in (0, 1) for sign in (-1, 1))


def test_a_resumed_view_is_approached_as_in_an_uninterrupted_sweep():
    directions = [
        np.sign(VIEWS[index] - compute_approach_point(VIEWS, index, LIMITS)).tolist() for index in range(len(VIEWS))
    ]
    assert directions == 4 * [[1, 1]] + 2 * [[-1, 1]]


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ([(0, 40), (10, 50)], "tilt_range_deg"),
        ([(10, 0), (0, 0)], "pan_range_deg"),
        ([(-170, -47), (170, 31)], "limit"),
    ],
)
def test_impossible_grids_are_refused(ranges, message):
    with pytest.raises(GazeError, match=message):
        plan_grid_views(np.radians(ranges), LIMITS, math.radians(1))


@pytest.mark.parametrize("delay", [0.0, 0.3, 1.2])
def test_frames_match_their_labels_under_any_camera_delay(tmp_path, delay):
    seconds = run_sweep(tmp_path, delay=delay)
    assert_complete(tmp_path)
    assert seconds < (len(VIEWS) + 1) * (0.35 + delay)


def test_waits_for_oscillation_to_decay(tmp_path):
    run_sweep(tmp_path, oscillation=math.radians(1))
    dataset = load_dataset(tmp_path)
    for frame, angles in zip(dataset.images(), dataset.angles, strict=True):
        assert any(is_view_at(frame, angles + offset) for offset in np.radians(np.linspace(-0.12, 0.12, 7)))


def test_flicker_and_occlusion_do_not_delay_the_sweep(tmp_path):
    random = np.random.default_rng(0)

    def render_occluded(angles):
        frame = (render_wall_view(angles) * random.uniform(0.9, 1.1)).astype(np.uint8)
        frame[60:, (left := random.integers(280)) : left + 40] = 20
        return frame

    assert run_sweep(tmp_path, render_occluded) < (len(VIEWS) + 1) * 0.5


def test_a_textureless_view_assumes_the_max_camera_delay(tmp_path):
    assert run_sweep(tmp_path, lambda _: np.full((240, 320), 128, np.uint8), max_frame_count=1) > 2.0


def test_a_frozen_camera_stores_nothing(tmp_path):
    with pytest.raises(GazeError, match="image did not change"):
        run_sweep(tmp_path, lambda _: render_wall_view((0, 0)))
    assert not list(tmp_path.glob("*.png"))


def test_resumes_in_the_middle_of_a_view_and_under_other_illumination(tmp_path):
    run_sweep(tmp_path, frames=2, max_frame_count=5)
    earlier = {path: path.read_bytes() for path in tmp_path.glob("*.png")}
    run_sweep(tmp_path, lambda angles: render_wall_view(angles) // 2, frames=2, max_frame_count=6)
    labels = tmp_path / "poses.csv"
    labels.write_text("".join(labels.read_text().splitlines(keepends=True)[:-1]))  # a user drops the dark frame
    run_sweep(tmp_path, frames=2)
    assert_complete(tmp_path, frames=2)
    assert all(path.read_bytes() == content for path, content in earlier.items())
    assert run_sweep(tmp_path, frames=2) == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"views": VIEWS * 1.5}, "another pan_deg and tilt_deg"),
        ({"camera": lambda angles: render_wall_view(angles)[::2, ::2]}, "another frame_size"),
        ({"calibration": CAMERA.from_fov(320, 240, 0.9)}, "another calibration"),
        ({"camera": lambda angles: render_wall_view(angles + math.radians(1))}, "no longer sees"),
        ({"camera": lambda angles: render_wall_view(angles)[::-1].copy()}, "no longer sees"),
    ],
)
def test_refuses_to_resume_with_another_configuration(tmp_path, change, message):
    run_sweep(tmp_path, max_frame_count=2)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(GazeError, match=message):
        run_sweep(tmp_path, **change)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_refuses_a_foreign_data_set_and_a_locked_directory(tmp_path):
    run_sweep(tmp_path, max_frame_count=1)
    with closing(SweepDirectory(tmp_path)), pytest.raises(GazeError, match="another collector"):
        SweepDirectory(tmp_path)
    (tmp_path / "sweep.json").unlink()
    with pytest.raises(GazeError, match="a data set without"):
        run_sweep(tmp_path)
