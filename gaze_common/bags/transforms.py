"""Where frames were, from a bag's /tf, /tf_static and pose topics."""

import bisect
from collections import defaultdict
from typing import Any

import numpy as np

from gaze_common.arrays import Array
from gaze_common.kinematics import list_ancestors
from gaze_common.messages.fields import convert_stamp_to_seconds, decode_pose
from gaze_common.timeseries import PoseSeries

WORLD_FRAMES = ("earth", "map", "world", "odom", "base_link", "base_footprint")  # no sensor sits at their origin


class PoseHistory:
    """One frame's poses over time, kept only near the stamps that will be queried."""

    def __init__(self, query_stamps: list[float]) -> None:
        self._query_stamps = sorted(query_stamps)
        # By the index of the query stamp that follows them: the earliest and the latest pose of each interval.
        self._samples: dict[int, list[tuple[float, Any]]] = defaultdict(list)

    def add_pose(self, stamp: float, pose: Any) -> None:
        """`pose` is a Pose or Transform message."""
        samples = self._samples[bisect.bisect_left(self._query_stamps, stamp)]
        samples.append((stamp, pose))
        samples.sort(key=lambda entry: entry[0])
        del samples[1:-1]

    def get_pose(self, stamp: float) -> Array | None:
        """The 4x4 pose at one of the query stamps, or None if none was recorded near it."""
        entries = [entry for index in sorted(self._samples) for entry in self._samples[index]]
        series, index = PoseSeries(), bisect.bisect_left(entries, stamp, key=lambda entry: entry[0])
        for entry_stamp, pose in entries[max(index - 1, 0) : index + 1]:
            series.add_sample(entry_stamp, decode_pose(pose))
        return series.get_value(stamp)


class TransformTree:
    """The tree of frames, for look-ups at stamps that are known beforehand: memory does not grow with the bag."""

    def __init__(self, query_stamps: list[float]) -> None:
        self.parents: dict[str, str] = {}
        self._static: dict[str, Any] = {}
        self._dynamic: dict[str, PoseHistory] = defaultdict(lambda: PoseHistory(query_stamps))

    def add_transform(self, transform: Any, is_static: bool) -> None:
        """`transform` is a TransformStamped."""
        child = normalize_frame_id(transform.child_frame_id)
        self.parents[child] = normalize_frame_id(transform.header.frame_id)
        if is_static:
            self._static[child] = transform.transform
        else:
            self._dynamic[child].add_pose(convert_stamp_to_seconds(transform.header.stamp), transform.transform)

    def get_ancestors(self, frame: str) -> list[str]:
        return list_ancestors(frame, self.parents.get)

    def lookup_transform(self, target: str, source: str, stamp: float) -> Array | None:
        """The 4x4 transform of points from `source` to `target`, or None if they are not linked at `stamp`."""
        source_chain, target_chain = self.get_ancestors(source), self.get_ancestors(target)
        if source_chain[-1] != target_chain[-1]:
            return None
        poses = []
        for frames, others in ((source_chain, target_chain), (target_chain, source_chain)):
            pose = np.eye(4)
            for frame in (frame for frame in frames if frame not in others):
                link = (
                    decode_pose(self._static[frame]) if frame in self._static else self._dynamic[frame].get_pose(stamp)
                )
                if link is None:
                    return None
                pose = link @ pose
            poses.append(pose)
        return np.linalg.solve(poses[1], poses[0])


def normalize_frame_id(frame_id: str) -> str:
    """Without the leading slash of ROS 1."""
    return frame_id.lstrip("/")
