import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.views import SMALL_CAMERA, render_view

from gaze_common.errors import GazeError
from pan_tilt_pose import PoseMap, Tracker, train
from pan_tilt_pose.atlas import Atlas
from pan_tilt_pose.calibration.rig import Rig
from pan_tilt_pose.dataset import Dataset
from pan_tilt_pose.methods.landmarks.geometry import Landmarks, estimate_zoom, project_landmarks, resect_camera
from pan_tilt_pose.pose import Rejection

STEPS = np.linspace(-0.3, 0.3, 4)
GRID = np.array([(np.radians(pan), 0, x, y) for x, y, pan in itertools.product(STEPS, STEPS, (155, 180, 205))])
RIG = Rig(SMALL_CAMERA, roll=0.05)


def render_pose(pose, seed=0):
    return render_view(*np.degrees(pose[:2]), seed, position=(*pose[2:], 1.3))


def build_dataset(poses, labels=None, camera=SMALL_CAMERA):
    frames, labels = [render_pose(pose) for pose in poses], poses if labels is None else labels
    return Dataset(("",) * len(frames), labels[:, :2], frames.__iter__, camera, labels[:, 2:])


def sample_test_poses(count):
    return (np.pi, 0, 0, 0) + np.random.default_rng(1).uniform(-1, 1, (count, 4)) * (0.4, 0.05, 0.3, 0.3)


@pytest.fixture(scope="module")
def square_path(tmp_path_factory):
    """Trained with no calibration, on labels that are off by 0.3 degrees and 1 cm."""
    label_noise = np.random.default_rng(0).normal(0, (np.radians(0.3), 0, 0.01, 0.01), GRID.shape)
    path = tmp_path_factory.mktemp("translation") / "square.map"
    label_noise[:, 2:] = label_noise[::3, 2:].repeat(3, axis=0)  # the base stood still while the head turned
    train(build_dataset(GRID, GRID + label_noise, camera=None)).save(path)
    return path


@pytest.fixture(scope="module")
def square(square_path):
    return PoseMap.load(square_path)


def sample_landmarks(rng):
    directions = rng.uniform((1, -0.5, -0.4), (1, 0.5, 0.4), (60, 3))
    return Landmarks(directions / np.linalg.norm(directions, axis=1)[:, None], rng.uniform(0, 1, 60), np.zeros(2))


@given(st.integers(0, 1000))
def test_projection_jacobians_match_finite_differences(seed):
    rng = np.random.default_rng(seed)
    landmarks, pose = sample_landmarks(rng), rng.uniform(-0.2, 0.2, 4)
    points, jacobians = project_landmarks(landmarks, pose, RIG)
    for column, step in enumerate(1e-7 * np.eye(5)):
        moved = project_landmarks(
            landmarks._replace(inverse_depths=landmarks.inverse_depths + step[4]), pose + step[:4], RIG
        )[0]
        assert jacobians[..., column] == pytest.approx((moved - points) / 1e-7, abs=1e-4)


@given(st.integers(0, 1000))
def test_resection_tolerates_25_percent_outliers(seed):
    rng = np.random.default_rng(seed)
    landmarks, pose = sample_landmarks(rng), rng.uniform(-0.2, 0.2, 4)
    points = project_landmarks(landmarks, pose, RIG)[0]
    points[:15] = rng.uniform(-0.5, 0.5, (15, 2))
    estimated, _, errors = resect_camera(landmarks, points, np.zeros(4), RIG)
    assert estimated == pytest.approx(pose, abs=2e-3)
    assert errors[15:].max() < 1


@pytest.mark.parametrize("zoom", [0.0, 0.03, -0.05])
def test_zoom_is_distinguished_from_forward_translation(zoom):
    landmarks = sample_landmarks(np.random.default_rng(0))
    points = (1 + zoom) * project_landmarks(landmarks, np.array([0.1, 0, 0.15, 0]), RIG)[0]
    estimated, sigma = estimate_zoom(landmarks, points, resect_camera(landmarks, points, np.zeros(4), RIG)[0], RIG)
    assert estimated == pytest.approx(zoom, abs=0.005)
    assert sigma < 0.01


def test_held_out_poses_are_located_with_a_consistent_covariance(square):
    assert (square.method, [axis.name for axis in square.axes]) == ("translation", ["pan", "tilt", "x", "y"])
    poses = sample_test_poses(30)
    estimates = [square.locate(render_pose(pose)) for pose in poses]
    errors = np.array([e.pose.to_vector() - pose for e, pose in zip(estimates, poses, strict=True) if e.accepted])
    sigmas = np.sqrt([[*e.covariance.diagonal(), *e.position_covariance.diagonal()] for e in estimates if e.accepted])
    assert len(errors) >= 28
    assert (np.quantile(np.degrees(np.abs(errors[:, 0])), (0.5, 1)) < (0.5, 2)).all()
    assert (np.quantile(np.linalg.norm(errors[:, 2:], axis=1), (0.5, 1)) < (0.025, 0.1)).all()
    assert np.mean(np.abs(errors) < 2.5 * sigmas) > 0.9


def test_foreign_mirrored_and_blank_frames_are_refused(square):
    for pose in sample_test_poses(5):
        assert square.locate(render_pose(pose, seed=1), prior=pose).rejection is Rejection.NO_MATCH
        assert square.locate(render_pose(pose)[:, ::-1], prior=pose).rejection is Rejection.NO_MATCH
    estimate = square.locate(np.zeros((240, 320), np.uint8))
    assert estimate.reason == "featureless view"
    assert np.isfinite(estimate.position).all()


def test_a_changed_zoom_is_detected(square):
    zoomed = replace(SMALL_CAMERA, fx=1.08 * SMALL_CAMERA.fx, fy=1.08 * SMALL_CAMERA.fy)
    frames = [
        render_view(*np.degrees(pose[:2]), camera=zoomed, position=(*pose[2:], 1.3)) for pose in sample_test_poses(10)
    ]
    assert sum(square.locate(frame).rejection is Rejection.CHANGED_ZOOM for frame in frames) >= 8


def test_label_noise_is_not_rejected_as_a_changed_zoom(square):
    poses = [np.array([np.pi, 0, x, y]) for x, y in itertools.product((-0.2, 0, 0.2), STEPS)]
    assert [square.locate(render_pose(pose), prior=pose).reason for pose in poses] == [""] * len(poses)


def test_the_tracker_fuses_odometry_and_discards_a_frame_from_elsewhere(square):
    tracker = Tracker(Atlas({"square": square}))
    for frame in range(20):
        pose = np.array([np.pi - 0.1 + 0.01 * frame, 0, 0.2 - 0.02 * frame, 0.1])
        odometry = np.array([pose[0] - np.pi, 0, 0.0204 * frame, 0])
        fused = tracker.update(render_pose(pose + (frame == 12) * np.array([0, 0, 0, -0.3])), odometry, frame / 10)
        assert (fused.accepted, fused.region) == (frame != 12, "square")
        assert fused.position == pytest.approx(pose[2:], abs=0.05)


def test_the_nodes_load_an_atlas_with_positions_and_predict_from_odometry(graph, square_path):
    from geometry_msgs.msg import PoseWithCovarianceStamped
    from nav_msgs.msg import Odometry
    from sensor_msgs.msg import Image

    from gaze_common.nodes.messages import make_header, make_image_message

    atlas = square_path.with_name("atlas.yaml")
    atlas.write_text("regions: {square: square.map}")
    for node in ("edge_features", "pose_network"):
        graph.start(node, {"map": atlas})
    graph.start("consistency_gate")
    images, odometry = graph.probe.advertise(Image, "image"), graph.probe.advertise(Odometry, "odom")
    poses, stamps = (
        graph.probe.collect_messages(PoseWithCovarianceStamped, "corrected/pose"),
        itertools.count(100.0, 0.125),
    )
    graph.wait_until_ready()
    graph.wait_until(odometry.get_subscription_count, "the gate to take odometry")

    def publish_step(travelled, frame):
        """Publishes one time step, and returns whether the gate's last pose is in the square and as far along -x."""
        message = Odometry(header=make_header(next(stamps)))
        message.pose.pose.position.x, message.pose.pose.orientation.w = travelled, 1.0
        odometry.publish(message)
        images.publish(make_image_message(message.header, frame))
        if not poses or poses[-1].header.frame_id != "square":
            return False
        position = poses[-1].pose.pose.position
        return (position.x, position.y) == pytest.approx((0.2 - travelled, 0.1), abs=0.04)

    seen, covered = render_pose(np.array([np.pi, 0, 0.2, 0.1])), np.zeros((240, 320), np.uint8)
    graph.wait_until(lambda: publish_step(0.0, seen) and poses[-1].pose.covariance[0] < 0.01, "the position")
    graph.wait_until(lambda: publish_step(0.3, covered), "the position by odometry")


@pytest.mark.parametrize(
    "relabel",
    [(1, 1, 1, -1), (1, 1, 2.5, 0.4), (-1, 1, 1, 1)],
    ids=["y to the right", "unequal scales", "pan to the right"],
)
def test_labels_in_another_convention_are_refused(relabel):
    with pytest.raises(GazeError, match="pan the heading from"):
        train(build_dataset(GRID[:27], GRID[:27] * relabel))


def test_positions_in_centimetres_are_refused():
    with pytest.raises(GazeError, match="in metres"):
        train(build_dataset(GRID[1::3], GRID[1::3] * (1, 1, 100, 100)))


def test_one_heading_needs_a_calibration():
    views = build_dataset(GRID[1::3])
    pose = np.array([np.pi + 0.05, 0, 0.02, -0.15])
    assert train(views).locate(render_pose(pose)).pose.to_vector() == pytest.approx(pose, abs=0.015)
    with pytest.raises(GazeError, match=r"add a camera\.yaml"):
        train(replace(views, camera=None))


@pytest.mark.parametrize(
    "poses, camera, tilt_deg, level_deg",
    [(GRID[:27], None, 0, 90), *((GRID[1::3], SMALL_CAMERA, *tilts) for tilts in ((0, 90), (0, 180), (60, 0)))],
)
def test_a_map_answers_in_its_tilt_labels_convention(poses, camera, tilt_deg, level_deg):
    tilt, offset = np.radians([(0, tilt_deg, 0, 0), (0, level_deg, 0, 0)])
    pose_map = train(build_dataset(poses + tilt, poses + tilt + offset, camera))
    pose = tilt + np.array([np.pi + 0.05, 0.02, -0.2, -0.15])
    estimate = pose_map.locate(render_pose(pose))
    assert estimate.accepted
    assert estimate.pose.to_vector() == pytest.approx(pose + offset, abs=0.015)
