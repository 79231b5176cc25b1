"""Look-ups in tf2, which the wheels of the `ros` extra lack."""

import contextlib
from typing import Any

import numpy as np
from rclpy.node import Node
from rclpy.time import Time

from gaze_common.arrays import Array
from gaze_common.bags.body_frames import has_optical_descendant
from gaze_common.bags.transforms import normalize_frame_id
from gaze_common.errors import GazeError
from gaze_common.limits import MAX_BACKWARD_TIME_STEP
from gaze_common.messages.fields import convert_stamp_to_seconds, decode_pose

CORRECTED_SUFFIX = "_corrected"  # of the frames that corrected_state_publisher adds


class TfBuffer:
    """Wraps tf2's buffer, which would otherwise refuse everything as old once a bag has looped."""

    def __init__(self) -> None:
        self.is_started = False
        self._buffer: Any = None
        self._latest_stamps: dict[str, float] = {}
        self._static_parents: dict[str, str] = {}

    @property
    def is_available(self) -> bool:
        return self._buffer is not None

    def start_listener(self, node: Node) -> None:
        self.is_started = True
        with contextlib.suppress(ImportError):  # reported only if a frame ever needs tf
            import tf2_ros

            self._error, self._buffer = tf2_ros.TransformException, tf2_ros.Buffer()
            self._listener = tf2_ros.TransformListener(self, node)  # which needs only the two setters of a buffer

    def set_transform_static(self, transform: Any, authority: str) -> None:
        child, parent = map(normalize_frame_id, (transform.child_frame_id, transform.header.frame_id))
        self._static_parents[child] = parent
        self._buffer.set_transform_static(transform, authority)

    def set_transform(self, transform: Any, authority: str) -> None:
        stamp = convert_stamp_to_seconds(transform.header.stamp)
        if stamp < self._latest_stamps.get(transform.child_frame_id, -np.inf) - MAX_BACKWARD_TIME_STEP:
            self._buffer.clear()  # static transforms stay
            self._latest_stamps.clear()
        self._latest_stamps[transform.child_frame_id] = stamp
        self._buffer.set_transform(transform, authority)

    def has_optical_descendant(self, frame: str) -> bool:
        """Returns whether static transforms link `frame`, as a body frame, to an optical frame."""
        frame = normalize_frame_id(frame)

        def get_pose(name: str) -> Array:
            return decode_pose(self._buffer.lookup_transform(frame, name, Time()).transform)

        return has_optical_descendant(frame, self._static_parents, get_pose)

    def lookup_pose(self, base_frame: str, frame: str, stamp: Time) -> Array:
        """Returns the 4x4 pose of `frame`, or of its corrected copy if tf has one. Raises GazeError otherwise."""
        base_frame, frame = normalize_frame_id(base_frame), normalize_frame_id(frame)
        if self._buffer is None:
            raise GazeError(f"the frame {frame} needs tf, but tf2_ros is not installed")
        if self._buffer.can_transform(base_frame, frame + CORRECTED_SUFFIX, Time()):
            frame += CORRECTED_SUFFIX
        try:
            return decode_pose(self._buffer.lookup_transform(base_frame, frame, stamp).transform)
        except self._error as error:
            raise GazeError(f"tf: {' '.join(str(error).split())}") from error
