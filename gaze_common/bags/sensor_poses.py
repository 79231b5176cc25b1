"""The poses of a range sensor and its scans, from a bag's tf and pose topics."""

import logging
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from gaze_common.arrays import Array
from gaze_common.bags.body_frames import has_optical_descendant, is_body_frame
from gaze_common.bags.reader import Bag
from gaze_common.bags.topics import format_names, list_topics, select_topic
from gaze_common.bags.transforms import WORLD_FRAMES, PoseHistory, TransformTree, normalize_frame_id
from gaze_common.messages.fields import convert_stamp_to_seconds
from gaze_common.rotations import OPTICAL_TO_BODY, make_pose_matrix

logger = logging.getLogger(__name__)


class SensorPoses:
    """Keeps only the poses near `stamps`, so memory does not grow with the bag."""

    def __init__(self, bag: Bag, stamps: list[float], pose_topic: str | None) -> None:
        topics = list_topics(bag, ["geometry_msgs/msg/PoseStamped"])
        if pose_topic is None:  # any other pose could be a goal
            topics = [topic for topic in topics if topic.endswith("/sensor_pose")]
        topics = [select_topic(bag, "PoseStamped", "--pose-topic", topics, pose_topic)] if topics or pose_topic else []
        self._tree, self._history = TransformTree(stamps), PoseHistory(stamps)
        self._stamps = stamps
        self._pose_frame: str | None = None
        for topic, _, message in bag.read_messages(topics + list_topics(bag, ["tf2_msgs/msg/TFMessage"])):
            if topic in topics:
                self._pose_frame = normalize_frame_id(message.header.frame_id)
                self._history.add_pose(convert_stamp_to_seconds(message.header.stamp), message.pose)
            else:
                for transform in message.transforms:
                    self._tree.add_transform(transform, topic.endswith("tf_static"))

    def find_root(self, frame: str) -> str:
        return self._tree.get_ancestors(frame if self._pose_frame is None else self._pose_frame)[-1]

    def is_fixed(self, frame: str) -> bool:
        """Whether `frame` is known to be stationary."""
        return frame in WORLD_FRAMES or frame == self._pose_frame

    def look_up_scan(self, header: Any, fixed_frame: str) -> tuple[Array, Array | None] | None:
        """Returns the transform of a scan's points into `fixed_frame`, and the sensor's pose there if known."""
        frame, stamp = normalize_frame_id(header.frame_id), convert_stamp_to_seconds(header.stamp)
        transform = self._tree.lookup_transform(fixed_frame, frame, stamp)
        if self._pose_frame is None:
            return None if transform is None else (transform, None if frame in WORLD_FRAMES else transform)
        pose, to_fixed = (
            self._history.get_pose(stamp),
            self._tree.lookup_transform(fixed_frame, self._pose_frame, stamp),
        )
        if pose is None or to_fixed is None:
            return None
        sensor_pose = np.asarray(to_fixed @ pose)
        if not self.is_fixed(frame):
            return sensor_pose, sensor_pose
        return None if transform is None else (transform, sensor_pose)

    def describe_missing_link(self, header: Any, fixed_frame: str) -> str:
        """Returns why `look_up_scan` found no transform."""
        frame, stamp = self._pose_frame or normalize_frame_id(header.frame_id), convert_stamp_to_seconds(header.stamp)
        source_chain, target_chain = self._tree.get_ancestors(frame), self._tree.get_ancestors(fixed_frame)
        if source_chain[-1] != target_chain[-1]:
            return f"tf has no link from {source_chain[-1]} to the tree of {target_chain[-1]}"
        for child, parent in (*pairwise(source_chain), *pairwise(target_chain)):
            if self._tree.lookup_transform(parent, child, stamp) is None:
                return f"tf has no {parent} -> {child} near {stamp:.3f} s"
        return f"the pose topic has no pose near {stamp:.3f} s"

    def describe_other_trees(self, root: str) -> str:
        """Returns a clause that names the tf trees with no link to `root`, or an empty string."""
        roots = sorted({self._tree.get_ancestors(frame)[-1] for frame in self._tree.parents} - {root})
        return f"; tf has no link from {root} to the tree of {format_names(roots)}" if roots else ""

    def find_optical_offset(self, frame: str, fixed_frame: str, transforms: list[Array]) -> Array:
        """Returns the 4x4 pose of the optical frame in a depth image's `frame`, which may be the body's."""
        if "optical" not in frame and self._pose_frame is None:
            is_posed = frame != fixed_frame
            get_pose = partial(self._tree.lookup_transform, frame, stamp=self._stamps[0])
            if has_optical_descendant(frame, self._tree.parents, get_pose) or (
                is_posed and is_body_frame(frame, transforms)
            ):
                logger.warning("the depth images' frame %s is a body frame; using its optical frame", frame)
                return make_pose_matrix(OPTICAL_TO_BODY, np.zeros(3))
            if is_posed and frame.endswith("link"):
                logger.warning("the depth images' frame %s is assumed to be optical: z forward, y down", frame)
        return np.eye(4)
