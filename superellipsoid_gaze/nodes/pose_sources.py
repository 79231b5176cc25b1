"""The sensor's pose at a frame's stamp: from the `sensor_pose` topic, or from tf."""

from typing import Any

import numpy as np
from rclpy.time import Time

from gaze_common.arrays import Array
from gaze_common.bags.transforms import normalize_frame_id
from gaze_common.errors import GazeError
from gaze_common.limits import MAX_BACKWARD_TIME_STEP
from gaze_common.messages.fields import convert_stamp_to_seconds, decode_pose
from gaze_common.nodes.transforms import TfBuffer
from gaze_common.timeseries import PoseSeries

MAX_POSES = 4000


class TopicPoses:
    """The recent poses of the sensor. One stamped 0 holds for all time."""

    def __init__(self) -> None:
        self.fixed_frame = ""
        self.series = PoseSeries(capacity=MAX_POSES)

    def __bool__(self) -> bool:
        return bool(self.series)

    def add_pose(self, message: Any) -> None:
        pose = decode_pose(message.pose)
        stamp, frame = convert_stamp_to_seconds(message.header.stamp), normalize_frame_id(message.header.frame_id)
        if self and (
            frame != self.fixed_frame or stamp == 0 or stamp < self.series.stamps[-1] - MAX_BACKWARD_TIME_STEP
        ):
            self.series.clear()
        self.fixed_frame = frame
        self.series.add_sample(stamp, pose)

    def has_reached(self, stamp: float) -> bool:
        """Returns whether later messages cannot improve the pose at `stamp`."""
        return not 0 < self.series.stamps[-1] < stamp

    def get_pose(self, stamp: float) -> Array | None:
        return self.series.get_value(stamp if self.series.stamps[-1] else 0.0)


class TfPoses(TfBuffer):
    """The poses of frames in the fixed frame."""

    def __init__(self, fixed_frame: str) -> None:
        super().__init__()
        self._fixed_frame = normalize_frame_id(fixed_frame)

    def get_pose(self, frame: str, stamp: Time) -> Array:
        """Returns a 4x4 pose. Raises GazeError if tf does not have it."""
        if normalize_frame_id(frame) == self._fixed_frame:
            return np.eye(4)
        if not self.is_available:
            missing = "tf2_ros is not installed" if self.is_started else "nothing is on tf"
            raise GazeError(f"the sensor's pose is unknown: {missing}, and nothing has come on sensor_pose")
        return self.lookup_pose(self._fixed_frame, frame, stamp)
