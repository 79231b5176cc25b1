import math
import shutil
import time
from dataclasses import replace

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from support import bags
from support.estimates import compute_error_deg, compute_sigma_deg
from support.views import make_survey, render_view

from active_gaze.cli.pose import pose
from active_gaze.simulator.noise import PixelNoise
from active_gaze.simulator.stage import HEAD_POSITION
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from pan_tilt_pose import PoseMap, Tracker, train
from pan_tilt_pose.learning.background import BackgroundLearner
from pan_tilt_pose.learning.learner import Learner, learned_path


@pytest.fixture(scope="module")
def one_view():
    return train(make_survey(np.zeros((1, 2))))


def run_sweep(learner, pans, render_frame=lambda pan: render_view(pan, 0), is_accepted=True):
    """Feeds the learner a pan sweep, with a gain error of 2% in dead reckoning."""
    tracker = Tracker(learner.pose_map)
    for frame, pan in enumerate(pans):
        image, tracker.pose_map = render_frame(pan), learner.pose_map
        fused = tracker.update(image, np.radians([1.02 * pan, 0]), frame / 10)
        learner.learn(
            learner.pose_map.extract(image).reduced, replace(fused, accepted=fused.accepted and is_accepted), frame / 10
        )
    learner.refresh()


def render_changed_room(pan, left=1, right=0):
    """Everything left of 50 degrees belongs to one room, and the rest to another."""
    edge = int(np.clip(159.5 + 277.1 * math.tan(np.clip(math.radians(pan - 50), -1, 1)), 0, 320))
    return np.hstack([render_view(pan, 0, left)[:, :edge], render_view(pan, 0, right)[:, edge:]])


def test_a_map_grows_from_one_view_and_follows_a_changed_scene(one_view):
    learner = Learner(one_view)
    run_sweep(learner, np.arange(0, 100, 1.5))
    for pan in (33, 64, 95):
        estimate = learner.pose_map.locate(render_view(pan, 3))
        assert estimate.accepted and np.degrees([estimate.pan, estimate.tilt]) == pytest.approx((pan, 3), abs=0.2)
    assert len(one_view.estimator.keyframe_map.keyframes) == 1
    (extent,) = (line for line in learner.pose_map.summary() if line.startswith("After learning"))
    assert f" {len(learner.keyframe_map.keyframes)} keyframes; pan 0 to 9" in extent

    assert not learner.pose_map.locate(render_changed_room(90)).accepted
    run_sweep(learner, np.arange(0, 100, 1.0), render_changed_room)
    estimate = learner.pose_map.locate(render_changed_room(90))
    assert estimate.accepted and math.degrees(estimate.pan) == pytest.approx(90, abs=0.2)


def render_moving_occluder(pan):
    image, left = render_view(pan, 0), int(pan * 37) % 200
    image[:, left : left + 100] = render_view(0, 0, seed=1)[:, :100]
    return image


@pytest.mark.parametrize(
    "options",
    [
        {"is_accepted": False},
        {"render_frame": render_moving_occluder},
        {"render_frame": lambda pan: cv2.blur(render_view(pan, 0), (7, 7))},
        {"render_frame": lambda pan: PixelNoise().add_noise(render_view(pan, 0) // 6)},
        {"render_frame": lambda pan: render_view(pan, 0, camera=Camera.from_fov(320, 240, math.radians(59)))},
    ],
    ids=["refused by the gate", "moving", "blurred", "dark", "zoomed"],
)
def test_nothing_is_learnt_from_unreliable_frames(one_view, options):
    learner = Learner(one_view)
    run_sweep(learner, np.arange(0, 20, 1.0), **options)
    assert learner.added_count == 0


def test_learning_resumes_only_from_a_copy_of_the_same_map(one_view, room_map, tmp_path):
    original = tmp_path / "room.map"
    one_view.save(original)
    learner = Learner.resume(original)
    run_sweep(learner, np.arange(0, 30, 1.5))
    learner.pose_map.save(learned_path(original))
    assert len(Learner.resume(original).keyframe_map.keyframes) == len(learner.keyframe_map.keyframes) > 1
    shutil.copy(room_map, original)
    with pytest.raises(GazeError, match=r"room\.learned\.map was not learnt from the current room\.map"):
        Learner.resume(original)


def test_the_command_learns_from_a_bag_and_trains_the_network_on_the_new_range(one_view, tmp_path):
    one_view.save(tmp_path / "room.map")
    records = []
    for frame, pan in enumerate(np.arange(0, 60, 1.5)):
        records.append(("/joint_states", bags.make_joint_state(10 + frame / 10, np.radians([pan, 0]))))
        records.append(("/image", bags.make_image(10 + frame / 10, render_view(pan, 0))))
    arguments = ["learn", str(tmp_path / "room.map"), str(bags.write_bag(tmp_path / "bag", records))]
    assert "The gate passed 40 of 40 frames" in CliRunner().invoke(pose, arguments, catch_exceptions=False).output
    estimate = PoseMap.load(tmp_path / "room.learned.map").locate(render_view(50, 0))
    assert estimate.accepted and math.degrees(estimate.pan) == pytest.approx(50, abs=0.2)
    assert math.degrees(estimate.belief.compute_moments()[0][0]) == pytest.approx(50, abs=3)
    assert "nothing new" in CliRunner().invoke(pose, arguments, catch_exceptions=False).output


def test_the_command_rejects_a_bag_without_joint_states(one_view, tmp_path):
    one_view.save(tmp_path / "room.map")
    records = [("/image", bags.make_image(10 + frame / 10, render_view(frame, 0))) for frame in range(30)]
    arguments = ["learn", str(tmp_path / "room.map"), str(bags.write_bag(tmp_path / "bag", records))]
    with pytest.raises(GazeError, match=r"nothing was learnt: .*no joint states"):
        CliRunner().invoke(pose, arguments, catch_exceptions=False)


def test_a_grown_map_keeps_its_least_covariance_at_the_first_view_after_replacing_it(one_view):
    learner = Learner(one_view)
    run_sweep(learner, np.arange(0, 100, 1.5))
    run_sweep(learner, np.arange(99, -1, -1.0), lambda pan: render_changed_room(pan, left=0, right=1))
    start, far = (learner.pose_map.locate(render_changed_room(pan, left=0, right=1)) for pan in (0, 95))
    assert start.accepted and far.accepted
    assert start.covariance[0, 0] < far.covariance[0, 0]


def test_a_full_revolution_with_a_lens_offset_keeps_the_first_view_and_a_consistent_sigma():
    def render_frame(pan):
        ahead = 0.04 * np.array([math.cos(math.radians(pan)), math.sin(math.radians(pan)), 0])
        return render_view(pan, 0, position=HEAD_POSITION + ahead)

    learner = Learner(train(replace(make_survey(np.zeros((1, 2))), images=[render_frame(0)].__iter__)))
    run_sweep(learner, np.arange(0, 400, 3.0), render_frame)
    assert compute_error_deg(learner.pose_map.locate(render_frame(0)), (0, 0)) < 0.05
    for pan in (30, 150, 300):
        estimate = learner.pose_map.locate(render_frame(pan))
        assert estimate.accepted and compute_error_deg(estimate, (pan, 0)) < 3 * compute_sigma_deg(estimate)


def test_a_background_learner_writes_checkpoints_and_installs_a_retrained_network(one_view, tmp_path, monkeypatch):
    monkeypatch.setattr("pan_tilt_pose.learning.background.CHECKPOINT_PERIOD", 0.0)
    monkeypatch.setattr("sys.setswitchinterval", lambda _: None)  # it would outlast this test
    one_view.save(tmp_path / "room.map")
    background, image = BackgroundLearner(tmp_path / "room.map"), render_view(0, 0)
    run_sweep(background.learner, np.arange(0, 40, 2.0))
    fused, deadline = Tracker(one_view).update(image, np.zeros(2), 0.0), time.monotonic() + 300
    while background.learner.pose_map.axes == one_view.axes and time.monotonic() < deadline:
        background.submit_frame(image, fused, 0.0)
        time.sleep(0.1)
    background.close()
    assert math.degrees(PoseMap.load(background.path).axes[0].means[-1]) > 36


def test_only_one_background_learner_updates_a_map_at_a_time(one_view, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.setswitchinterval", lambda _: None)
    one_view.save(tmp_path / "room.map")
    first = BackgroundLearner(tmp_path / "room.map")
    with pytest.raises(GazeError, match="another process is updating"):
        BackgroundLearner(tmp_path / "room.map")
    first.close()
    BackgroundLearner(tmp_path / "room.map").close()
