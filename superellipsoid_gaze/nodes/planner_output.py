"""The planner node's publishers."""

from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol

import numpy as np
from geometry_msgs.msg import PoseArray, PoseStamped
from rclpy.publisher import Publisher
from sensor_msgs.msg import Image, PointCloud2, PointField
from std_msgs.msg import Header
from trajectory_msgs.msg import JointTrajectory
from visualization_msgs.msg import Marker, MarkerArray

from gaze_common.arrays import Array
from gaze_common.messages.clouds import FIELD_TYPES
from gaze_common.nodes.description import DescriptionSource
from gaze_common.nodes.messages import make_byte_array, make_image_message, make_pose_message, make_target_message
from gaze_common.nodes.node import GazeNode
from gaze_common.rotations import compute_head_rotation, make_pose_matrix
from superellipsoid_gaze.grasping.grasps import plan_grasps
from superellipsoid_gaze.grasping.records import build_grasp_records
from superellipsoid_gaze.nodes.markers import build_grasp_markers, build_scene_markers, build_view_marker
from superellipsoid_gaze.nodes.planner_settings import PlannerSettings
from superellipsoid_gaze.nodes.range_input import RangeFrame
from superellipsoid_gaze.planning.improvement import ImprovementMap
from superellipsoid_gaze.planning.robots import FixedHead, MobileBase, ViewProvider
from superellipsoid_gaze.planning.sensor import Sensor
from superellipsoid_gaze.records import STORED_SPACING, build_part_records
from superellipsoid_gaze.scene.scene import Scene
from superellipsoid_gaze.shapes.vectors import thin_points

_POINT = np.dtype([(axis, "<f4") for axis in "xyz"])
_DATATYPES = {np.dtype(name): code for code, name in FIELD_TYPES.items()}


class SceneMessages(NamedTuple):
    """The messages that describe a scene."""

    models: PointCloud2
    unmodelled_points: PointCloud2
    improvement: Image
    markers: list[Marker]
    grasps: PoseArray
    grasp_details: PointCloud2
    optional: list[Any]  # one entry for each `OptionalOutput`


class OptionalOutput(Protocol):
    """A topic whose message package may not be installed."""

    def build_messages(self, header: Header, scene: Scene) -> Any:
        """May be slow; safe to call from any thread."""

    def publish_messages(self, header: Header, messages: Any) -> None: ...


class PlannerOutput:
    def __init__(self, node: GazeNode, settings: PlannerSettings, description: DescriptionSource) -> None:
        self.goal: Array | None = None  # the active proposal
        self._node, self._settings, self._description = node, settings, description
        self._models = node.advertise(PointCloud2, "models", depth=1, latched=True)
        self._unmodelled = node.advertise(PointCloud2, "unmodelled_points", depth=1, latched=True)
        self._markers = node.advertise(MarkerArray, "markers", depth=1, latched=True)
        self._improvement = node.advertise(Image, "improvement", depth=1, latched=True)
        self._grasps = node.advertise(PoseArray, "grasps", depth=1, latched=True)
        self._grasp_details = node.advertise(PointCloud2, "grasp_details", depth=1, latched=True)
        self._optional = _create_optional_outputs(node, settings)
        self._next_view = self._advertise_next_view()
        if settings.robot == "mobile_base":
            self._base_goal = node.advertise(PoseStamped, "base_goal", depth=1)
        self.follow = settings.follow
        if settings.robot != "arm":
            self._command = node.advertise(JointTrajectory, "head/command")
        self._proposal, self._subscriber_count = PoseStamped(), 0
        self._scene_markers: list[Marker] = []
        self._shown: set[tuple[str, int]] = set()

    def build_messages(self, header: Header, scene: Scene, improvement: ImprovementMap | None = None) -> SceneMessages:
        """Slow; safe to call from any thread."""
        confidence, gripper = self._settings.confidence, self._settings.gripper
        values = np.zeros(ImprovementMap.compute_directions().shape[:2]) if improvement is None else improvement.values
        unmodelled = thin_points(scene.unmodelled_points, STORED_SPACING).astype("<f4").view(_POINT)
        plan = plan_grasps(scene, gripper)
        return SceneMessages(
            _build_cloud_message(header, build_part_records(scene, confidence)),
            _build_cloud_message(header, unmodelled),
            make_image_message(header, values.astype(np.float32)),
            build_scene_markers(header, scene, improvement, confidence) + build_grasp_markers(header, plan, gripper),
            PoseArray(header=header, poses=[make_pose_message(grasp.pose) for grasp in plan]),
            _build_cloud_message(header, build_grasp_records(plan)),
            [output.build_messages(header, scene) for output in self._optional],
        )

    def publish_scene(self, header: Header, messages: SceneMessages | None, sensor: Sensor) -> None:
        """Publishes a new scene, if there is one, and markers of it and the goal. Others share the markers' topic."""
        if messages is not None:
            self._models.publish(messages.models)
            self._unmodelled.publish(messages.unmodelled_points)
            self._improvement.publish(messages.improvement)
            for output, optional in zip(self._optional, messages.optional, strict=True):
                output.publish_messages(header, optional)
            self._grasp_details.publish(messages.grasp_details)
            self._grasps.publish(messages.grasps)
            self._scene_markers = messages.markers
        markers = self._scene_markers + ([] if self.goal is None else [build_view_marker(header, self.goal, sensor)])
        before, self._shown = self._shown, {(marker.ns, marker.id) for marker in markers}
        deletions = [
            Marker(header=header, ns=name, id=code, action=Marker.DELETE) for name, code in before - self._shown
        ]
        self._markers.publish(MarkerArray(markers=markers + deletions))

    def clear_scene(self, header: Header) -> None:
        self._withdraw_goal()
        self.publish_scene(header, self.build_messages(header, Scene()), Sensor())

    def publish_goal(self, view: RangeFrame, goal: Array | None, robot: ViewProvider) -> None:
        """`view` is the sensor's current frame. This is the only method that commands motion."""
        if goal is None:
            self._withdraw_goal()
            return
        self.goal = goal
        self._proposal = PoseStamped(header=view.header, pose=make_pose_message(goal))
        self._subscriber_count = self._next_view.get_subscription_count()
        self._next_view.publish(self._proposal)
        angles = robot.angles(goal) if isinstance(robot, FixedHead) else None
        if isinstance(robot, MobileBase):
            posture = robot.posture(goal, view.pose[:3, 3])
            base_pose = make_pose_matrix(
                compute_head_rotation(posture.heading, 0.0), np.array([posture.x, posture.y, 0.0])
            )
            self._base_goal.publish(PoseStamped(header=view.header, pose=make_pose_message(base_pose)))
            angles = posture.pan, posture.tilt
        if self.follow and angles is not None:
            joint_positions = np.multiply(angles, self._description.require_head().signs)
            self._command.publish(make_target_message(self._settings.joints, joint_positions))

    def republish_goal(self) -> None:
        """Republishes the active goal for a new subscriber, since few request transient-local durability."""
        before, self._subscriber_count = self._subscriber_count, self._next_view.get_subscription_count()
        if self._subscriber_count > before and self.goal is not None:
            self._next_view.publish(self._proposal)

    def _withdraw_goal(self) -> None:
        """Recreates the publisher, which alone retracts a latched message: an arm that starts later would obey it."""
        if self.goal is not None:
            self._node.destroy_publisher(self._next_view)
            self.goal, self._next_view = None, self._advertise_next_view()

    def _advertise_next_view(self) -> Publisher:
        return self._node.advertise(PoseStamped, "next_view", depth=1, latched=True)


def _create_optional_outputs(node: GazeNode, settings: PlannerSettings) -> list[OptionalOutput]:
    outputs: list[OptionalOutput] = []
    if find_spec("moveit_msgs"):
        from superellipsoid_gaze.nodes.moveit_output import MoveItOutput

        outputs.append(MoveItOutput(node, settings.confidence))
    if find_spec("vision_msgs"):
        from superellipsoid_gaze.nodes.detection_output import DetectionOutput

        outputs.append(DetectionOutput(node))
    return outputs


def _build_cloud_message(header: Header, records: Array) -> PointCloud2:
    fields = [
        PointField(name=name, offset=offset, datatype=_DATATYPES[kind.base], count=kind.itemsize // kind.base.itemsize)
        for name, (kind, offset, *_) in (records.dtype.fields or {}).items()
    ]
    message = PointCloud2(header=header, height=1, width=len(records), fields=fields, is_dense=True)
    message.point_step, message.row_step, message.data = records.itemsize, records.nbytes, make_byte_array(records)
    return message
