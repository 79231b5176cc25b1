"""Converts a point in any frame, or a pixel, to the joint positions that centre it in the image."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from geometry_msgs.msg import PointStamped
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo

from gaze_common.arrays import Array
from gaze_common.bags.transforms import normalize_frame_id
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.messages.fields import convert_stamp_to_seconds, decode_camera_info, is_rectified
from gaze_common.nodes.description import DescriptionSource
from gaze_common.nodes.frames import FrameTreeSource
from gaze_common.nodes.node import GazeNode
from gaze_common.nodes.transforms import CORRECTED_SUFFIX, TfBuffer
from pan_tilt_pose.heads.aiming import select_revolution, solve_look_at
from pan_tilt_pose.heads.driver import Driver
from pan_tilt_pose.nodes.head_commands import InputPendingError
from pan_tilt_pose.nodes.head_feedback import HeadFeedback
from pan_tilt_pose.nodes.head_settings import HeadDriverSettings

if TYPE_CHECKING:
    from pan_tilt_pose.atlas import Atlas
    from pan_tilt_pose.maps.pose_map import PoseMap

MAX_STAMP_OFFSET = 10.0  # seconds; beyond it, a target is from a bag or another clock
PIXEL_DISTANCE = 1e6  # metres; a pixel has no depth
INFO_TOPICS = ("corrected/camera_info", "camera_info")  # the first follows the zoom


class LookAtSolver:
    def __init__(
        self,
        node: GazeNode,
        settings: HeadDriverSettings,
        driver: Driver,
        description: DescriptionSource,
        feedback: HeadFeedback,
        other_positions: Mapping[str, float],
    ) -> None:
        """`other_positions` holds the latest positions of the robot's other joints."""
        self._node, self._settings, self._driver, self._feedback = node, settings, driver, feedback
        self._other_positions = other_positions
        self._frames = FrameTreeSource(node, description, settings.joints, settings.head_frame, settings.camera_frame)
        self._tf = TfBuffer()
        self._tf.start_listener(node)
        self._map: PoseMap | Atlas | None = None
        self.load_map(settings.map)
        self._infos: dict[str, CameraInfo] = {}
        for topic in INFO_TOPICS:
            node.subscribe(CameraInfo, topic, lambda info, topic=topic: self._infos.update({topic: info}), depth=1)  # type: ignore[misc]

    def load_map(self, path: str) -> None:
        if path:
            from pan_tilt_pose.atlas import open_map  # slow to import

            self._map = open_map(Path(path).expanduser())
        else:
            self._map = None

    def solve_point(self, target: PointStamped, pointing_frame: str = "", axis: Array | None = None) -> Array:
        """Aims the unit vector `axis` of `pointing_frame`; by default, the ray of the image's centre."""
        stamp, point = self._read_target(target)
        if not (frame := normalize_frame_id(target.header.frame_id)):
            raise GazeError("the point has no frame_id")
        pointing_frame = normalize_frame_id(pointing_frame) or self._settings.camera_frame
        if axis is None:
            axis = _compute_centre_ray(self._get_camera("camera_info"))
        return self._solve_angles(self._transform_point(point, frame, stamp), pointing_frame, axis)

    def solve_pixel(self, target: PointStamped) -> Array:
        """Uses the map's lens and mount if the frame was located, and otherwise CameraInfo and the description."""
        stamp, (*pixel, _) = self._read_target(target)
        if (
            self._map
            and (entry := self._feedback.find_estimate(stamp))
            and (estimate := entry[1]).accepted
            and estimate.camera
        ):
            rotation = self._map.compute_look_at(estimate, np.array(pixel)) - estimate.pose.angles
            return self._limit_pan(self._feedback.get_angles(entry[0]) + rotation * self._feedback.label_signs)
        if (camera := self._get_camera(*INFO_TOPICS)) is None:
            raise InputPendingError("the lens is unknown: the map did not locate the frame, and camera_info has none")
        if not (-0.5 <= pixel[0] <= camera.width - 0.5 and -0.5 <= pixel[1] <= camera.height - 0.5):
            raise GazeError(f"pixel ({pixel[0]:g}, {pixel[1]:g}) is outside the {camera.width}x{camera.height} image")
        if not np.isfinite(ray := camera.compute_unit_rays(np.array(pixel))).all():
            raise GazeError(f"the lens model has no ray for the pixel ({pixel[0]:g}, {pixel[1]:g})")
        frame = self._settings.camera_frame
        point = self._transform_point(PIXEL_DISTANCE * ray, frame, stamp)
        return self._solve_angles(point, frame, _compute_centre_ray(camera))

    def _read_target(self, target: PointStamped) -> tuple[float, Array]:
        stamp = convert_stamp_to_seconds(target.header.stamp)
        point = np.array([target.point.x, target.point.y, target.point.z])
        if not (abs(point) < 1e12).all():
            raise GazeError(f"the point {point.tolist()} must be finite and below 1e12")
        if stamp and abs(offset := stamp - self._node.get_time()) > MAX_STAMP_OFFSET:
            raise GazeError(f"its stamp is {offset:+.0f} s from now: check the sender's clock, or use the stamp 0")
        return stamp, point

    def _get_camera(self, *topics: str) -> Camera | None:
        rectified = is_rectified(self._node.resolve_topic_name("image"))
        cameras = (
            decode_camera_info(self._infos[t], rectified and t == "camera_info") for t in topics if t in self._infos
        )
        return next(filter(None, cameras), None)

    def _get_base_frame(self) -> str:
        tree = self._frames.get_tree()
        return tree.joints[tree.find_child(self._settings.pan_joint)].parent

    def _is_on_head(self, frame: str, joint_name: str) -> bool:
        tree = self._frames.get_tree()
        return tree.find_child(joint_name) in tree.get_ancestors(frame)

    def _compute_head_pose(self, frame: str, angles: Array) -> Array:
        positions = {**self._other_positions, **dict(zip(self._settings.joints, angles, strict=True))}
        if (pose := self._frames.get_tree().compute_pose(self._get_base_frame(), frame, positions)) is None:
            raise GazeError(f"the position of a joint between the head's base and {frame} is unknown")
        return pose

    def _transform_point(self, point: Array, frame: str, stamp: float) -> Array:
        """Returns it in the base frame. On the head, tf's angles may be those of neither the motors nor the camera."""
        base_frame, uncorrected_frame = self._get_base_frame(), frame.removesuffix(CORRECTED_SUFFIX)
        if self._is_on_head(uncorrected_frame, self._settings.pan_joint):
            pose = self._compute_head_pose(uncorrected_frame, self._feedback.get_angles(stamp))
        elif (rigid_pose := self._frames.get_tree().compute_pose(base_frame, frame, {})) is not None:
            pose = rigid_pose
        else:
            try:
                pose = self._tf.lookup_pose(base_frame, frame, Time(nanoseconds=round(stamp * 1e9)))
            except GazeError as error:
                raise (InputPendingError if self._tf.is_available else GazeError)(str(error)) from error
        return np.asarray(pose[:3, :3] @ point + pose[:3, 3])

    def _solve_angles(self, point: Array, frame: str, axis: Array) -> Array:
        frame = frame.removesuffix(CORRECTED_SUFFIX)
        if not self._is_on_head(frame, self._settings.tilt_joint):
            raise GazeError(f"the frame {frame} does not move with {self._settings.tilt_joint}; check camera_frame")
        tree = self._frames.get_tree()
        links = [tree.find_child(name) for name in self._settings.joints]
        pan_joint, tilt_joint = (tree.joints[link] for link in links)
        pan_pose, tilt_pose, pose = (self._compute_head_pose(link, np.zeros(2)) for link in (*links, frame))
        between, after = np.linalg.solve(pan_pose, tilt_pose), np.linalg.solve(tilt_pose, pose)

        def compute_pose(angles: Array) -> Array:
            return (
                pan_pose @ pan_joint.compute_motion(angles[0]) @ between @ tilt_joint.compute_motion(angles[1]) @ after
            )

        return self._limit_pan(solve_look_at(compute_pose, axis, point))

    def _limit_pan(self, angles: Array) -> Array:
        if (mapping := self._driver.mapping) is None:
            return angles  # the driver rejects it
        current_pan = 0.0 if self._driver.angles is None else self._driver.angles[0]
        return np.array([select_revolution(angles[0], current_pan, mapping.low[0], mapping.high[0]), angles[1]])


def _compute_centre_ray(camera: Camera | None) -> Array:
    if camera is None:
        return np.array([0.0, 0.0, 1.0])
    return camera.compute_unit_rays((np.array([camera.width, camera.height]) - 1) / 2)
