"""The planner node, as a separate process."""

import math
import time
from collections import Counter

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")

from dataclasses import replace

from geometry_msgs.msg import PoseArray, PoseStamped, PoseWithCovarianceStamped, TransformStamped
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, JointState, PointCloud2, PointField
from std_srvs.srv import Trigger
from support.drop_in import make_transform, set_parameter
from support.looks import CAMERA, TABLE, make_pose, make_solid, make_surrounding_poses, render_depth, render_scan
from trajectory_msgs.msg import JointTrajectory
from visualization_msgs.msg import Marker, MarkerArray

from gaze_common.formats.images import encode_png
from gaze_common.messages.clouds import decode_points
from gaze_common.messages.fields import decode_pose
from gaze_common.messages.images import decode_image
from gaze_common.nodes.messages import (
    make_byte_array,
    make_camera_info_message,
    make_header,
    make_image_message,
    make_joint_state_message,
    make_limits_message,
    make_pose_message,
)
from gaze_common.resources import get_config_path
from gaze_common.rotations import OPTICAL_TO_BODY, compute_head_rotation, make_pose_matrix
from superellipsoid_gaze import Scene, fit_scene, load_scene, save_scene
from superellipsoid_gaze.grasping.records import parse_grasp_records
from superellipsoid_gaze.planning.robots import OPTICAL_POSE
from superellipsoid_gaze.planning.sensor import is_same_view
from superellipsoid_gaze.records import PART

BOX = make_solid((0.04, 0.06, 0.08), (0, 0, 0.08), (0.2, 0.2))
FIRST = make_pose(0.4, 0.2, 0.35, BOX.centre)
JOINTS = ["head_pan_joint", "head_tilt_joint"]


class PlannerFixture:
    """A planner node, and a sensor that streams what it sees from `pose` whenever the test waits."""

    def __init__(self, graph, parameters=None, kind=Image, solids=(BOX,), pose=FIRST, tf=None):
        self.graph, self.kind, self.solids, self.pose, self.tf, self.stamp = graph, kind, solids, pose, tf, 100.0
        probe = graph.probe
        self.frames = probe.advertise(kind, "points" if kind is PointCloud2 else "depth")
        self.info = probe.advertise(CameraInfo, "depth/camera_info")
        self.poses = None if tf else probe.advertise(PoseStamped, "sensor_pose")
        self.refusals = probe.advertise(PoseStamped, "view_refused")
        self.models, self.goals = (
            probe.collect_messages(PointCloud2, "models"),
            probe.collect_messages(PoseStamped, "next_view"),
        )
        self.commands = probe.collect_messages(JointTrajectory, "head/command")
        self.support = TABLE
        self.on_send, self.frame_id = lambda: None, "eye"
        self.node = graph.start("gaze_planner", parameters)
        graph.wait_until_ready(self.node)

    @property
    def status(self):
        status = self.graph.get_status(self.node)
        return {"message": status.message} | {pair.key: pair.value for pair in status.values}

    @property
    def parts(self):
        return np.frombuffer(self.models[-1].data, PART)

    def wait_until(self, condition, what):
        def send_and_check():
            self.send_frame()
            time.sleep(0.03)
            return condition()

        return self.graph.wait_until(send_and_check, what)

    def wait_for_goal(self):
        self.wait_until(lambda: self.goals, "a next view")
        return self.goals.popleft()

    def send_frame(self):
        self.stamp += 0.05
        self.on_send()
        if self.tf:
            self.tf(self.stamp, self.pose)
        else:
            self.poses.publish(PoseStamped(header=make_header(self.stamp, "table"), pose=make_pose_message(self.pose)))
        head = make_header(self.stamp, self.frame_id)
        self.info.publish(make_camera_info_message(head, CAMERA))
        self.frames.publish(self.build_frame(head, render_depth(self.solids, self.pose, self.support)))

    def build_frame(self, head, depth):
        if self.kind is Image:
            return make_image_message(head, depth)
        if self.kind is CompressedImage:
            payload = bytes(12) + encode_png(np.nan_to_num(1000 * depth).round().astype(np.uint16))
            data = make_byte_array(np.frombuffer(payload, np.uint8))
            return CompressedImage(header=head, format="16UC1; compressedDepth png", data=data)
        points = CAMERA.unproject_depth(depth).astype(np.float32)
        fields = [PointField(name=name, offset=4 * index, datatype=7, count=1) for index, name in enumerate("xyz")]
        shape = {"height": CAMERA.height, "width": CAMERA.width, "point_step": 12, "row_step": 12 * CAMERA.width}
        return PointCloud2(header=head, fields=fields, data=make_byte_array(points), **shape)


def test_it_avoids_a_refused_view_finishes_and_restarts_on_reset(graph):
    markers, maps = (
        graph.probe.collect_messages(MarkerArray, "markers"),
        graph.probe.collect_messages(Image, "improvement"),
    )
    planner = PlannerFixture(graph)
    planner.refusals.publish(refused := planner.wait_for_goal())
    planner.wait_until(lambda: markers and maps, "markers and the map")
    namespaces = ["models", "shells", "supports", "improvement", "next_view", "support_areas", "points", "ids"]
    assert Counter(marker.ns for marker in markers[0].markers) == Counter(
        [*namespaces, "grasps", "grasp_labels", *["legend"] * 5]
    )
    model, shell = markers[0].markers[:2]
    assert len(model.points) == len(model.colors) and len(model.points) % 3 == 0 and model.color.a == 1
    assert not shell.colors and 0 < shell.color.a < 1
    assert decode_image(maps[0]).max() > 0

    taken = [decode_pose(planner.wait_for_goal().pose)]
    planner.pose = taken[0]
    while (
        planner.wait_until(lambda: planner.goals or planner.status["state"] == "done", "a view or the end") is not True
    ):
        taken.append(decode_pose(planner.goals.popleft().pose))
        planner.pose = taken[-1]
    assert len(taken) < 8
    assert not any(is_same_view(decode_pose(refused.pose), pose) for pose in taken)
    assert "surface" in planner.status["message"]
    assert int(planner.status["views"]) == len(taken) + 1
    planner.wait_until(lambda: markers[-1].markers[-1].action == Marker.DELETE, "the next view's marker to go")

    (part,) = planner.parts
    assert planner.models[-1].header.frame_id == refused.header.frame_id == "table"
    assert decode_points(planner.models[-1])[0] == pytest.approx(BOX.centre, abs=0.003)
    assert np.sort(part["size"]) == pytest.approx(BOX.size, abs=0.003)
    assert np.linalg.eigvalsh(part["covariance"].reshape(11, 11)).min() > 0
    assert np.all(part["shell"] > 0)
    assert not planner.commands

    late_goals = []
    graph.probe.subscribe(PoseStamped, "next_view", late_goals.append, latched=True)
    for _ in range(2):
        graph.wait_until_ready(planner.node)
    assert not late_goals  # an arm that starts now must not go to a view that was withdrawn

    assert graph.probe.call_service(Trigger, "planner/reset").success
    planner.wait_until(lambda: any(cloud.width == 0 for cloud in list(planner.models)), "the models to be withdrawn")
    planner.wait_for_goal()
    planner.wait_until(lambda: planner.status["views"] == "1" and late_goals, "one view")
    assert planner.node.stop() == 0
    assert "Traceback" not in planner.node.log


def test_a_repeated_cloud_ends_the_exploration_and_only_candidates_are_proposed(graph):
    candidate_poses = make_surrounding_poses(40, 0.45, BOX.centre)[:12]
    candidates = graph.probe.advertise(PoseArray, "candidates")
    planner = PlannerFixture(graph, {"view_timeout": 0.3}, PointCloud2)
    graph.wait_until(candidates.get_subscription_count, "the planner to listen")
    candidates.publish(
        PoseArray(header=make_header(0, "table"), poses=[make_pose_message(pose) for pose in candidate_poses])
    )
    graph.wait_until_ready(planner.node)
    planner.wait_until(lambda: planner.status["state"] == "done", "the end")
    assert planner.status["message"] == "the last 3 views added nothing"
    assert planner.status["views"] == "1"
    goals = [decode_pose(goal.pose) for goal in planner.goals]
    assert (
        len({next(index for index, pose in enumerate(candidate_poses) if np.allclose(pose, goal)) for goal in goals})
        == 3
    )


def test_pose_covariance_thickens_the_shell_and_a_looped_bag_resets(graph):
    gate = graph.probe.advertise(PoseWithCovarianceStamped, "corrected/pose")
    planner = PlannerFixture(graph, {"robot": "mobile_base"}, CompressedImage)
    base_goals = graph.probe.collect_messages(PoseStamped, "base_goal")

    def publish_sigma(degrees):
        message = PoseWithCovarianceStamped(header=make_header(planner.stamp, "head_base"))
        message.pose.pose = make_pose_message(planner.pose @ np.linalg.inv(OPTICAL_POSE))
        message.pose.covariance = np.diag([0, 0, 0, 0, 1, 1]).ravel() * math.radians(degrees) ** 2
        gate.publish(message)

    planner.wait_until(lambda: planner.models, "models")
    baseline = planner.parts[0]["shell"].min()
    planner.on_send = lambda: publish_sigma(20)
    planner.wait_until(lambda: "gate" in planner.status["message"], "the frames to be left out")
    planner.stamp = 50.0
    planner.wait_until(lambda: planner.models[-1].width == 0, "the loop to be noticed")
    planner.on_send = lambda: publish_sigma(1.5)
    planner.wait_until(lambda: planner.models[-1].width and base_goals, "models and a goal again")
    assert planner.parts[0]["shell"].min() > 2 * baseline
    assert base_goals[-1].pose.position.z == 0
    assert not planner.commands


@pytest.mark.parametrize("tilt_sign", [1, -1], ids=["tilt about -y", "tilt about +y"])
def test_a_head_is_commanded_only_with_follow_and_only_when_its_angles_are_known(graph, tilt_sign):
    urdf = get_config_path("head.urdf").read_text().replace('"0 -1 0"', f'"0 {-tilt_sign} 0"')
    signs = np.array([1, tilt_sign])
    base = make_pose_matrix(
        compute_head_rotation(2.0, 0), np.array([0, 0, 0.5])
    )  # turned, so fixed-frame angles would be wrong
    ball = make_solid(0.12, base[:3, :3] @ (0.75, 0.45, 0.12))
    joints = graph.probe.advertise(JointState, "corrected/joint_states")
    travel = graph.probe.advertise(JointTrajectory, "head/limits")
    pose = base @ make_pose_matrix(compute_head_rotation(0.05, -0.4), np.zeros(3)) @ OPTICAL_POSE
    planner = PlannerFixture(
        graph, {"robot": "fixed_head", "follow": True, "robot_description": urdf}, solids=[ball], pose=pose
    )
    limits = make_limits_message(JOINTS, *np.sort(signs * [(-1.0, -0.7), (0.3, 0.1)], axis=0))
    planner.on_send = lambda: travel.publish(limits)
    planner.wait_until(lambda: "corrected/joint_states" in planner.status["message"], "it to ask for the angles")
    assert not planner.commands
    planner.on_send = lambda: joints.publish(
        make_joint_state_message(make_header(planner.stamp), JOINTS, signs * (0.05, -0.4))
    )
    goal = decode_pose(planner.wait_for_goal().pose)
    (command,) = planner.wait_until(lambda: list(planner.commands), "a command")
    pan, tilt = signs * command.points[0].positions
    assert command.joint_names == JOINTS
    assert 0.15 < pan <= 0.3
    assert -0.7 <= tilt < -0.15
    assert base @ make_pose_matrix(compute_head_rotation(pan, tilt), np.zeros(3)) @ OPTICAL_POSE == pytest.approx(
        goal, abs=1e-6
    )


@pytest.mark.parametrize("kind", [Image, PointCloud2])
def test_blank_frames_are_reported_and_neither_they_nor_an_occluder_change_the_views(graph, kind):
    planner = PlannerFixture(graph, kind=kind)
    planner.wait_until(lambda: planner.status["views"] == "1", "the first view")
    unseen, planner.solids, planner.support = planner.status["unseen"], (), None
    planner.pose = make_pose(-0.4, -0.2, 0.35, BOX.centre)
    planner.wait_until(
        lambda: planner.status["message"].startswith("blank frame: 0 valid points"), "the blank frames' status"
    )
    assert (planner.status["views"], planner.status["unseen"]) == ("1", unseen)
    planner.solids, planner.support = (BOX,), TABLE
    planner.wait_until(lambda: planner.status["views"] == "2", "the second view")
    planner.solids, start = (BOX, make_solid(0.05, (-0.2, -0.1, 0.2))), time.monotonic()
    planner.wait_until(lambda: time.monotonic() > start + 3, "the occluder to pass")
    assert (planner.status["views"], planner.status["objects"]) == ("2", "1")


def test_frames_without_a_pose_are_rejected_with_the_cause(graph):
    planner = PlannerFixture(graph, kind=PointCloud2, tf=lambda *_: None)
    planner.wait_until(
        lambda: "nothing has come on sensor_pose" in planner.status["message"], "the missing pose to be named"
    )
    planner.frame_id = "world"
    planner.wait_until(lambda: "set sensor_frame" in planner.status["message"], "the missing sensor frame to be named")
    assert not planner.models


def test_follow_changes_at_run_time(graph):
    joints = graph.probe.advertise(JointState, "corrected/joint_states")
    pose = make_pose_matrix(compute_head_rotation(0.05, -0.4), np.array([0, 0, 0.5])) @ OPTICAL_POSE
    planner = PlannerFixture(graph, {"robot": "fixed_head"}, solids=[make_solid(0.12, (0.75, 0.45, 0.12))], pose=pose)
    planner.on_send = lambda: joints.publish(make_joint_state_message(make_header(planner.stamp), JOINTS, (0.05, -0.4)))
    planner.wait_for_goal()
    assert not (planner.commands or set_parameter(graph, "gaze_planner", "follow", "yes").successful)
    assert set_parameter(graph, "gaze_planner", "follow", True).successful
    planner.wait_until(lambda: planner.commands, "a command")


def test_follow_with_no_head_is_refused_at_the_start(graph):
    node = graph.start("gaze_planner", {"follow": True}, may_exit=True)
    assert node.process.wait(120) == 1
    assert node.log.strip() == "gaze_planner: follow turns a head, so it needs robot:=fixed_head or robot:=mobile_base"


def test_tf_gives_poses_rejects_frames_in_motion_and_survives_a_looped_bag(graph):
    messages = pytest.importorskip("tf2_msgs.msg", reason="needs tf2, which the `ros` extra lacks")
    moving = graph.probe.advertise(messages.TFMessage, "/tf")
    fixed = graph.probe.advertise(messages.TFMessage, "/tf_static", latched=True)

    def build_transform(stamp, parent, child, pose):
        message, placed = (
            TransformStamped(header=make_header(stamp, parent), child_frame_id=child),
            make_pose_message(pose),
        )
        message.transform.rotation, translation = placed.orientation, message.transform.translation
        translation.x, translation.y, translation.z = pose[:3, 3].tolist()
        return messages.TFMessage(transforms=[message])

    def publish_tf(stamp, pose):
        moving.publish(build_transform(stamp + 0.01, "world", "wrist", pose @ np.linalg.inv(OPTICAL_POSE)))

    def rotate_sensor():
        planner.pose = make_pose_matrix(compute_head_rotation(0.05, 0), np.zeros(3)) @ planner.pose

    fixed.publish(build_transform(0, "wrist", "eye", OPTICAL_POSE))
    planner = PlannerFixture(graph, tf=publish_tf)
    planner.wait_until(lambda: planner.models, "models")
    planner.on_send = rotate_sensor
    planner.wait_until(lambda: planner.status["message"] == "the sensor is moving", "the motion to be noticed")
    assert planner.status["views"] == "1"
    planner.on_send = lambda: None
    for start in (planner.stamp + 60, 100.0):  # on past the length of tf's cache, then back
        planner.stamp, planner.pose = start, make_pose(-0.4, -0.1, 0.35, BOX.centre)
        planner.wait_until(
            lambda start=start: (
                planner.models[-1].width and 0 <= planner.models[-1].header.stamp.sec - int(start) < 30 + start - 100
            ),
            "a view",
        )
        assert decode_points(planner.models[-1])[0] == pytest.approx(BOX.centre, abs=0.01)
    assert "TF_OLD_DATA" not in planner.node.log


def test_it_saves_its_scene_and_resumes_from_it_after_a_restart(graph, tmp_path):
    path = tmp_path / "models.json"
    save_scene(
        path, replace(fit_scene([render_scan([BOX], FIRST, TABLE)], Scene(next_id=40)), frame="table", stamp=5.0)
    )
    planner = PlannerFixture(graph, {"scene_file": str(path)})
    planner.wait_for_goal()
    assert planner.parts["object_id"].tolist() == [40]
    resaved = load_scene(path)
    assert (resaved.frame, resaved.objects[0].id) == ("table", 40) and resaved.stamp > 100


def test_it_uses_the_labels_of_a_cloud_and_the_workspace(graph):
    def build_labelled_cloud(head, depth):
        points = CAMERA.unproject_depth(depth).reshape(-1, 3)
        _, y, z = (points @ FIRST[:3, :3].T + FIRST[:3, 3]).T
        columns = np.column_stack([points, (z > 0.004) * (1 + (y > -0.02) + (y > 0.02))]).astype(np.float32)
        fields = [PointField(name=name, offset=4 * i, datatype=7, count=1) for i, name in enumerate([*"xyz", "id"])]
        shape = {"height": 1, "width": len(columns), "point_step": 16, "row_step": columns.nbytes}
        return PointCloud2(header=head, fields=fields, data=make_byte_array(columns), **shape)

    hints = {"label_field": "id", "up": [0.0, 0.0, 1.0], "workspace": [-1.0, -0.02, 0.0, 1.0, 1.0, 1.0]}
    planner = PlannerFixture(graph, hints, PointCloud2)
    planner.build_frame = build_labelled_cloud
    planner.wait_until(lambda: planner.models, "models")
    assert len(set(planner.parts["object_id"])) == 2  # of the box's three labelled slices
    assert planner.parts["y"].min() > -0.02


@pytest.mark.parametrize("is_upright", [True, False])
def test_depth_that_is_stamped_with_a_body_frame_is_converted(graph, is_upright):
    messages = pytest.importorskip("tf2_msgs.msg", reason="needs tf2")
    publisher, roll = graph.probe.advertise(messages.TFMessage, "/tf"), np.eye(4)
    if not is_upright:  # then only its optical frame in tf tells
        optical = make_transform(0, "eye", "eye_optical", make_pose_matrix(OPTICAL_TO_BODY, np.zeros(3)))
        static_publisher = graph.probe.advertise(messages.TFMessage, "/tf_static", latched=True)
        static_publisher.publish(messages.TFMessage(transforms=[optical]))
        roll[:2, :2] = (0, -1), (1, 0)

    def publish_body_pose(stamp, pose):
        body = pose @ make_pose_matrix(OPTICAL_TO_BODY.T, np.zeros(3))
        publisher.publish(messages.TFMessage(transforms=[make_transform(stamp + 0.01, "world", "eye", body)]))

    planner = PlannerFixture(graph, pose=FIRST @ roll, tf=publish_body_pose)
    planner.wait_until(lambda: planner.models, "models")
    assert [planner.parts[axis][0] for axis in "xyz"] == pytest.approx(BOX.centre, abs=0.02)


CARTON, BALL = make_solid((0.02, 0.05, 0.06), (0, 0, 0.06), (0.2, 0.2)), make_solid(0.06, (0, 0.2, 0.06))


def test_it_publishes_grasps_and_looks_at_the_target(graph):
    poses, details, markers = (
        graph.probe.collect_messages(*topic)
        for topic in ((PoseArray, "grasps"), (PointCloud2, "grasp_details"), (MarkerArray, "markers"))
    )
    parameters = {"strategy": "grasp", "target": 99, "grasp_probability": 0.1, "gripper_opening": 0.07}
    planner = PlannerFixture(graph, parameters, solids=(CARTON, BALL))
    planner.wait_until(lambda: poses and details and markers and "none of" in planner.status["message"], "grasps")
    plan = parse_grasp_records(details[-1].data)
    assert poses[-1].header.frame_id == "table" and not planner.goals
    assert np.array([decode_pose(pose) for pose in poses[-1].poses]) == pytest.approx(
        np.array([grasp.pose for grasp in plan]), abs=1e-6
    )
    assert plan[0].width == pytest.approx(0.04, abs=0.01) and abs(plan[0].pose[0, 1]) > 0.9
    assert [marker.id for marker in markers[-1].markers if marker.ns == "grasps"] == [plan[0].object_id]

    assert set_parameter(graph, "gaze_planner", "target", plan[0].object_id).successful
    planner.wait_until(lambda: "has a probability of" in planner.status["message"], "the target's grasp")
    assert planner.status["state"] == "done"


def test_moveit_gets_the_scene_when_it_starts_late_and_removals_on_reset(graph):
    messages = pytest.importorskip("moveit_msgs.msg", reason="needs moveit_msgs, which has no wheel")
    planner = PlannerFixture(graph, solids=(CARTON, BALL))
    planner.wait_for_goal()
    updates = graph.probe.collect_messages(messages.CollisionObject, "collision_object")
    graph.wait_until(lambda: len(updates) == 3, "two objects and a support")
    added = {update.id: update for update in updates}
    assert added.keys() == {"active_gaze_support_0", *(f"active_gaze_object_{k}" for k in planner.parts["object_id"])}
    for update in added.values():
        assert (update.operation, update.header.frame_id, update.pose.orientation.w) == (update.ADD, "table", 1)
        assert len(update.meshes) == len(update.mesh_poses) == 1
        assert (
            max(max(face.vertex_indices) for face in update.meshes[0].triangles) == len(update.meshes[0].vertices) - 1
        )
    assert 0.12 < max(vertex.z for update in updates for vertex in update.meshes[0].vertices) < 0.16

    graph.probe.call_service(Trigger, "planner/reset", Trigger.Request())
    graph.wait_until(lambda: {u.id for u in list(updates) if u.operation == u.REMOVE} == added.keys(), "removals")


def test_it_publishes_a_detection_for_each_object(graph):
    messages = pytest.importorskip("vision_msgs.msg", reason="needs vision_msgs, which has no wheel")
    arrays = graph.probe.collect_messages(messages.Detection3DArray, "detections")
    planner = PlannerFixture(graph, solids=(BALL,))
    planner.wait_until(lambda: arrays and planner.models, "detections")
    (detection,) = arrays[-1].detections
    assert (detection.id, detection.header.frame_id) == (str(planner.parts["object_id"][0]), "table")
    assert decode_pose(detection.bbox.center)[:3, 3] == pytest.approx(BALL.centre, abs=0.005)
    assert detection.bbox.size.x == pytest.approx(0.12, abs=0.01)
    assert 0 < detection.results[0].pose.covariance[0] < 0.01**2
