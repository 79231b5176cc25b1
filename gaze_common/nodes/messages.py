"""ROS messages from arrays. The decoders, which bags need too, are in `gaze_common.messages`."""

import array
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from geometry_msgs.msg import Point, Pose, Quaternion
from sensor_msgs.msg import CameraInfo, Image, JointState
from std_msgs.msg import Header
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.rotations import quaternion_from_rotation

_ENCODINGS = {("uint8", 1): "mono8", ("uint8", 3): "bgr8", ("uint16", 1): "16UC1", ("float32", 1): "32FC1"}


def make_header(stamp: float | Time, frame: str = "") -> Header:
    """`stamp` is in seconds, or another message's stamp to keep it exactly."""
    if not isinstance(stamp, Time):
        seconds, nanoseconds = divmod(round(stamp * 1e9), 10**9)
        stamp = Time(sec=seconds, nanosec=nanoseconds)
    return Header(stamp=stamp, frame_id=frame)


def make_byte_array(values: Array) -> "array.array[int]":
    """The bytes of an array for a `uint8[]` field. rclpy would check any other type element by element."""
    data = array.array("B")
    data.frombytes(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    return data


def make_image_message(message_header: Header, image: Array) -> Image:
    """Grey or BGR uint8, or one channel of uint16 or float32."""
    height, width = image.shape[:2]
    message = Image(header=message_header, height=height, width=width, step=image[0].nbytes)
    message.encoding = _ENCODINGS[image.dtype.name, image[0, 0].size]
    message.data = make_byte_array(image)
    return message


def make_camera_info_message(message_header: Header, camera: Camera) -> CameraInfo:
    return CameraInfo(
        header=message_header,
        width=camera.width,
        height=camera.height,
        distortion_model=camera.model,
        d=_convert_to_floats(camera.distortion or np.zeros(5)),
        k=_convert_to_floats(camera.matrix.flat),
        r=_convert_to_floats(np.eye(3).flat),
        p=_convert_to_floats((camera.matrix @ np.eye(3, 4)).flat),
    )


def make_point_message(position: Iterable[float]) -> Point:
    x, y, z = _convert_to_floats(position)
    return Point(x=x, y=y, z=z)


def make_pose_message(pose: Array) -> Pose:
    """From a 4x4 transform."""
    x, y, z, w = _convert_to_floats(quaternion_from_rotation(pose[:3, :3]))
    return Pose(position=make_point_message(pose[:3, 3]), orientation=Quaternion(x=x, y=y, z=z, w=w))


def make_joint_state_message(message_header: Header, names: Iterable[str], angles: Iterable[float]) -> JointState:
    return JointState(header=message_header, name=list(names), position=_convert_to_floats(angles))


def make_target_message(names: Iterable[str], angles: Iterable[float]) -> JointTrajectory:
    """A command to go to `angles` now."""
    return JointTrajectory(joint_names=list(names), points=[JointTrajectoryPoint(positions=_convert_to_floats(angles))])


def make_limits_message(names: Iterable[str], low: Iterable[float], high: Iterable[float]) -> JointTrajectory:
    """For `head/limits`: the lowest angles, then the highest."""
    points = [JointTrajectoryPoint(positions=_convert_to_floats(angles)) for angles in (low, high)]
    return JointTrajectory(joint_names=list(names), points=points)


def decode_limits(message: JointTrajectory, names: Sequence[str]) -> Array:
    """The (2, 2) angles of a message from `make_limits_message`."""
    if list(message.joint_names) != list(names):
        raise GazeError(f"set pan_joint and tilt_joint to the head's: {list(message.joint_names)}")
    if [len(point.positions) for point in message.points] != [2, 2]:
        raise GazeError("limits are two points: the lowest angles, then the highest")
    return np.array([point.positions for point in message.points])


def make_diagnostic_message(
    message_header: Header, name: str, level: bytes, message: str, values: Mapping[str, object], hardware_id: str = ""
) -> DiagnosticArray:
    pairs = [KeyValue(key=key, value=str(value)) for key, value in values.items()]
    status = DiagnosticStatus(level=level, name=name, message=message, hardware_id=hardware_id, values=pairs)
    return DiagnosticArray(header=message_header, status=[status])


def _convert_to_floats(values: Iterable[float]) -> list[float]:
    return [float(value) for value in values]
