"""The feature, network and gate nodes as separate processes, fed frame by frame."""

import itertools
import math
import shutil
import signal
import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")

from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import CameraInfo, Image, JointState
from std_msgs.msg import String
from support.views import make_grid_deg, make_survey, render_view
from visualization_msgs.msg import MarkerArray

from active_gaze.simulator.stage import COLOUR_CAMERA
from gaze_common.messages.fields import convert_stamp_to_seconds, decode_camera_info, decode_pose
from gaze_common.messages.joints import ZOOM_JOINT
from gaze_common.nodes.messages import make_header, make_image_message, make_joint_state_message, make_pose_message
from gaze_common.nodes.node import ERROR
from gaze_common.nodes.settings import JointSettings
from gaze_common.resources import get_config_path
from gaze_common.rotations import compute_head_angles, compute_head_rotation, make_pose_matrix
from pan_tilt_pose import PoseMap, train
from pan_tilt_pose.coding import AXIS_NAMES, Axis, Belief
from pan_tilt_pose.nodes.messages import estimate_of, fused_of, make_direction_message, make_verdict_message
from pan_tilt_pose.pose import Estimate, Pose, Rejection

JOINTS = JointSettings().joints


class Pipeline:
    def __init__(self, graph, map_path, description="", **network):
        self.graph, probe, self.stamps = graph, graph.probe, itertools.count(100.0, 0.125)
        self.base_yaw_deg, shared = None, {"robot_description": description}
        self.features = graph.start("edge_features", {"map": map_path})
        self.network = graph.start("pose_network", {"map": map_path, **shared, **network})
        self.gate = graph.start("consistency_gate", shared)
        self.odometry = probe.advertise(Odometry, "odom")
        self.poses = probe.collect_messages(PoseWithCovarianceStamped, "corrected/pose")
        self.images, self.joints = probe.advertise(Image, "image"), probe.advertise(JointState, "head/joint_states")
        self.gated = probe.collect_messages(DiagnosticArray, "corrected/verdict")
        self.corrected = probe.collect_messages(JointState, "corrected/joint_states")
        self.estimates = probe.collect_messages(PoseWithCovarianceStamped, "estimate")
        graph.wait_until_ready()
        graph.wait_until(
            lambda: self.publish_inputs(render_pose(0, 0), (0, 0)) and self.gated and self.corrected, "the first frame"
        )

    def publish_inputs(self, image, reckoned_deg):
        stamp = next(self.stamps)
        self.joints.publish(make_joint_state_message(make_header(stamp), JOINTS, np.radians(reckoned_deg)))
        if self.base_yaw_deg is not None:
            odometry = Odometry(header=make_header(stamp))
            odometry.pose.pose = make_pose_message(
                make_pose_matrix(compute_head_rotation(math.radians(self.base_yaw_deg), 0), 0)
            )
            self.odometry.publish(odometry)
        if image is not None:
            self.images.publish(make_image_message(make_header(stamp), image))
        return stamp

    def process_frame(self, image, reckoned_deg):
        """The gate's result to one frame."""
        stamp = self.publish_inputs(image, reckoned_deg)
        self.graph.wait_until(
            lambda: convert_stamp_to_seconds(self.gated[-1].header.stamp) == stamp, "the gate's result"
        )
        return fused_of(self.gated[-1])


def render_pose(pan_deg, tilt_deg):
    return render_view(pan_deg, tilt_deg, camera=COLOUR_CAMERA)


def test_the_nodes_track_through_a_slip_a_covered_lens_and_a_dead_camera(graph, room_map):
    nodes = Pipeline(graph, room_map)
    for pan in range(5):
        assert nodes.process_frame(render_pose(pan, 0), (pan, 0)).accepted
    after_slip = [nodes.process_frame(render_pose(9, -2), (4, 0)) for _ in range(6)]
    assert [np.degrees(fused.slip).round(1).tolist() for fused in after_slip if fused.slip is not None] == [[5, -2]]
    graph.wait_until(lambda: "slipped by +5.0" in nodes.gate.log or "slipped by +4.9" in nodes.gate.log, "the warning")
    seen = compute_head_angles(decode_pose(nodes.estimates[-1].pose.pose)[:3, :3])
    assert np.degrees(seen) == pytest.approx((9, -2, 0), abs=0.05)

    estimates = len(nodes.estimates)
    covered = [nodes.process_frame(np.zeros((480, 640), np.uint8), (4 - step, 0)) for step in range(5)]
    assert (
        all(fused.rejection is Rejection.FEATURELESS_VIEW for fused in covered)
        and len(nodes.estimates) <= estimates + 1
    )
    assert covered[-1].covariance.trace() > covered[0].covariance.trace() > after_slip[-1].covariance.trace()

    stamp = [nodes.publish_inputs(None, (-3, 1)) for _ in range(8)][-1]
    graph.wait_until(
        lambda: convert_stamp_to_seconds(nodes.corrected[-1].header.stamp) == stamp, "coasting on joint states"
    )
    assert nodes.corrected[-1].name == list(JOINTS)
    assert np.degrees(nodes.corrected[-1].position) == pytest.approx((2, -1), abs=0.1)

    nodes.publish_inputs(np.zeros((180, 320), np.uint8), (0, 0))
    graph.wait_until(lambda: graph.get_status(nodes.features).level == ERROR, "the refusal")
    assert "320x180" in graph.get_status(nodes.features).message


def test_the_gate_publishes_the_zoom_and_the_lens_of_a_smaller_zoomed_frame(graph, room_map):
    nodes, camera = Pipeline(graph, room_map), COLOUR_CAMERA.resized(320, 240).magnify(1.5)
    infos = graph.probe.collect_messages(CameraInfo, "corrected/camera_info")

    def has_lens():
        stamp = next(nodes.stamps)
        nodes.joints.publish(make_joint_state_message(make_header(stamp), [ZOOM_JOINT], [0.25]))
        fused = nodes.process_frame(render_view(0, 0, camera=camera), (0, 0))
        return fused.accepted and infos and infos[-1].width == 320 and ZOOM_JOINT in nodes.corrected[-1].name

    graph.wait_until(has_lens, "the zoomed lens")
    assert decode_camera_info(infos[-1]).intrinsics[:4] == pytest.approx(camera.intrinsics[:4], rel=0.01)
    assert nodes.corrected[-1].position[2] == 0.25
    assert fused_of(nodes.gated[-1]).camera.fx == pytest.approx(camera.fx, rel=0.01)


def get_angles_deg(message):
    return np.degrees(compute_head_angles(decode_pose(message.pose.pose)[:3, :3])[:2])


def wait_for_joints(nodes, expected_deg, publish_inputs):
    def has_converged():
        publish_inputs()
        time.sleep(0.05)
        return np.degrees(nodes.corrected[-1].position) == pytest.approx(expected_deg, abs=0.1)

    nodes.graph.wait_until(has_converged, f"corrected joints of {expected_deg}", timeout=20)


@pytest.mark.parametrize("label_sign", [1, -1])
def test_a_tilt_axis_of_plus_y_is_right_with_either_sign_of_the_labels(graph, tmp_path, label_sign):
    dataset = make_survey(make_grid_deg((-12, 0, 12), (-6, 6)), camera=COLOUR_CAMERA)
    train(replace(dataset, angles=dataset.angles * (1, label_sign))).save(tmp_path / "room.map")
    description = get_config_path("head.urdf").read_text().replace('"0 -1 0"', '"0 1 0"')
    nodes, markers = (
        Pipeline(graph, tmp_path / "room.map", description),
        graph.probe.collect_messages(MarkerArray, "markers"),
    )
    results = [nodes.process_frame(render_pose(3, tilt), (3, -tilt)) for tilt in [0] * 3 + list(np.arange(0, 8.1, 0.5))]
    assert all(fused.accepted and fused.slip is None for fused in results[5:])
    wait_for_joints(nodes, (3, -8), lambda: nodes.process_frame(render_pose(3, 8), (3, -8)))
    assert get_angles_deg(nodes.poses[-1]) == pytest.approx((3, 8), abs=0.1)
    assert get_angles_deg(nodes.estimates[-1]) == pytest.approx((3, 8), abs=0.1)
    height = pytest.approx(math.sin(math.radians(8)), abs=0.002)
    graph.wait_until(lambda: markers and markers[-1].markers[0].points[1].z == height, "the marker", timeout=10)
    wait_for_joints(nodes, (3, 5), lambda: nodes.publish_inputs(None, (3, 5)))


def test_base_yaw_is_not_pan_and_a_restarted_gate_publishes_no_uncorrected_joints(graph, room_map):
    nodes = Pipeline(graph, room_map)
    nodes.base_yaw_deg = 0
    graph.wait_until(lambda: nodes.process_frame(render_pose(0, 0), (0, 0)).base_state is not None, "odometry")
    wait_for_joints(nodes, (-5, 0), lambda: nodes.process_frame(render_pose(-5, 0), (0, 0)))
    for nodes.base_yaw_deg in [*range(0, 20, 2), 20, 20, 20]:
        fused = nodes.process_frame(render_pose(nodes.base_yaw_deg - 5, 0), (0, 0))
        assert fused.slip is None and math.degrees(fused.pan) == pytest.approx(-5, abs=0.1)
    assert get_angles_deg(nodes.estimates[-1]) == pytest.approx((-5, 0), abs=0.1)

    nodes.gate.stop(signal.SIGKILL)
    graph.wait_until_ready(graph.start("consistency_gate"))
    nodes.corrected.clear()
    nodes.poses.clear()
    graph.wait_until(lambda: nodes.publish_inputs(None, (0, 0)) and len(nodes.poses) > 50, "poses without frames")
    assert not nodes.corrected and nodes.poses[-1].pose.covariance[35] > 9
    graph.wait_until(lambda: nodes.publish_inputs(render_pose(15, 0), (0, 0)) and nodes.corrected, "joint states")
    assert np.degrees(nodes.corrected[0].position) == pytest.approx((-5, 0), abs=0.1)


def test_a_clock_step_zero_stamps_and_nan_joint_states(graph, room_map):
    nodes = Pipeline(graph, room_map)
    for pan in range(24):
        if pan == 12:
            nodes.stamps = itertools.count(next(nodes.stamps) - 0.875, 0.125)
        nodes.process_frame(render_pose(pan / 2, 0), (pan / 2, 0))
    nodes.stamps = itertools.repeat(0.0)
    for pan in (12, 6, -3):
        wait_for_joints(nodes, (pan, 0), lambda pan=pan: nodes.publish_inputs(render_pose(pan, 0), (pan, 0)))
    assert convert_stamp_to_seconds(nodes.corrected[-1].header.stamp) == pytest.approx(time.time(), abs=30)
    assert "slipped" not in nodes.gate.log
    nodes.stamps = itertools.count(time.time(), 0.01)
    graph.wait_until(
        lambda: nodes.publish_inputs(None, (math.nan, 0)) and "NaN" in graph.get_status(nodes.gate).message,
        "the NaN status",
    )


def test_a_verdict_of_version_0_1_0_gets_its_rejection_from_the_reason():
    message = make_verdict_message(
        make_header(1.0), "test", Estimate(False, "moved base: parallax", 0.0, 0.0, np.eye(2))
    )
    values, new_keys = message.status[0].values, {"rejection", "image_signs", "camera_frame", "base_state"}
    assert {pair.key: pair.value for pair in values}["rejection"] == '"moved_base"'
    message.status[0].values = [pair for pair in values if pair.key not in new_keys]
    assert estimate_of(message).rejection is Rejection.MOVED_BASE


def test_a_learning_node_extends_a_copy_of_the_map(graph, room_map, tmp_path):
    original = shutil.copy(room_map, tmp_path / "room.map")
    before = original.read_bytes()
    assert not PoseMap.load(original).locate(render_pose(70, 0)).accepted
    nodes = Pipeline(graph, original, learn=True)
    for pan in np.arange(0, 71, 1.0):
        graph.wait_until(
            lambda pan=pan: nodes.process_frame(render_pose(pan, 0), (pan, 0)).accepted, f"pan {pan} to be accepted"
        )
    assert nodes.network.stop() == 0
    estimate = PoseMap.load(tmp_path / "room.learned.map").locate(render_pose(70, 0))
    assert estimate.accepted and math.degrees(estimate.pan) == pytest.approx(70, abs=0.2)
    assert original.read_bytes() == before


@pytest.mark.parametrize("name", ["edge_features", "pose_network"])
def test_a_node_without_a_map_says_how_to_make_one(graph, name):
    node = graph.start(name, may_exit=True)
    assert node.process.wait(60) == 1
    assert node.log == f"{name}: parameter map is not set; make a map with `active-gaze pose train`\n"


@given(st.floats(-7, 7), st.floats(-1.5, 1.5), st.text())
def test_a_verdict_carries_an_estimate_exactly(pan, tilt, reason):
    sent = Estimate(False, reason, pan, np.float64(tilt), np.array([[2e-9, 1e-10], [1e-10, 1e-9]]), region="hall")
    received = estimate_of(make_verdict_message(make_header(1.0), "test", sent, entropy=0.5))
    assert (received.accepted, received.reason, received.pan, received.tilt, received.region) == (
        False,
        reason,
        pan,
        tilt,
        "hall",
    )
    assert (received.covariance == sent.covariance).all() and received.position is None


@given(st.floats(-3, 3), st.floats(-1.5, 1.5))
def test_the_covariance_is_about_the_fixed_axes(pan, tilt):
    error = np.array([1e-5, -2e-5])
    rotation_vector = Rotation.from_matrix(
        compute_head_rotation(pan + error[0], tilt + error[1]) @ compute_head_rotation(pan, tilt).T
    ).as_rotvec()
    message = make_direction_message(make_header(1.0), Estimate(True, "", pan, tilt, np.outer(error, error)))
    assert np.reshape(message.pose.covariance, (6, 6))[3:, 3:] == pytest.approx(
        np.outer(rotation_vector, rotation_vector), abs=1e-13
    )


@pytest.mark.parametrize("has_head", [True, False])
def test_with_positions_the_joints_are_passed_on_and_a_robot_needs_no_head(graph, has_head):
    probe, stamps = graph.probe, itertools.count(100.0, 0.125)
    verdicts, beliefs = probe.advertise(DiagnosticArray, "verdict"), probe.advertise(Image, "belief")
    joints, odometry = probe.advertise(JointState, "head/joint_states"), probe.advertise(Odometry, "odom")
    poses = probe.collect_messages(PoseWithCovarianceStamped, "corrected/pose")
    corrected = probe.collect_messages(JointState, "corrected/joint_states")
    axes = tuple(Axis.from_interval(name, -3, 3, 0.5, 0.5) for name in AXIS_NAMES)
    belief = Belief(axes, tuple(axis.encode_values(0.0) for axis in axes))
    seen = Estimate.from_pose(Pose(2.0, 0.1, np.ones(2)), 1e-6 * np.eye(4), belief, refined=True)
    probe.advertise(String, "urdf", latched=True).publish(String(data='<robot name="r"><link name="base"/></robot>'))
    graph.start("consistency_gate", {} if has_head else {"description_topic": "urdf"})

    def publish_inputs():
        head = make_header(next(stamps))
        joints.publish(make_joint_state_message(head, JOINTS if has_head else ("left", "right"), (0.3, 0.1)))
        odometry.publish(Odometry(header=head))
        beliefs.publish(make_image_message(head, belief.to_rows()))
        verdicts.publish(make_verdict_message(head, "pose_network", seen))
        return True

    graph.wait_until(
        lambda: publish_inputs() and sum(pose.header.frame_id == "map" for pose in list(poses)) > 20, "positions"
    )
    if has_head:
        corrected.clear()
        graph.wait_until(lambda: publish_inputs() and len(corrected) > 20, "joint states", timeout=10)
    assert {tuple(message.position) for message in list(corrected)} == ({(0.3, 0.1)} if has_head else set())
