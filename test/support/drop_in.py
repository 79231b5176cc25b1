"""A client of the head driver, and a user's robot whose head slips, for end-to-end tests."""

import contextlib
import math
import threading
from importlib.util import find_spec

import cv2
import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PointStamped, TransformStamped
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from sensor_msgs.msg import CameraInfo, Image, JointState
from std_msgs.msg import String
from support.urdf import ROBOT_JOINTS, ROBOT_URDF, compute_link_pose
from support.views import SMALL_CAMERA, get_room, make_grid_deg
from trajectory_msgs.msg import JointTrajectory

from active_gaze.simulator.noise import PixelNoise
from gaze_common.nodes.messages import (
    make_camera_info_message,
    make_header,
    make_image_message,
    make_point_message,
    make_pose_message,
)
from pan_tilt_pose import train
from pan_tilt_pose.dataset import Dataset

HAS_TF = find_spec("tf2_ros") is not None
ROLL = 0.05  # of the third joint
BACKLASH = math.radians(0.3)
ROBOT_ARGUMENTS = {"pan_joint": "yaw", "tilt_joint": "pitch", "head_frame": "neck", "camera_frame": "eye"}
TOPICS = {
    "command": JointTrajectory,
    **dict.fromkeys(("look_at", "look_at_pixel"), PointStamped),
    **dict.fromkeys(("save_preset", "recall_preset", "delete_preset"), String),
}


class HeadClient:
    def __init__(self, graph):
        self.graph = graph
        self.publishers = {name: graph.probe.advertise(kind, f"head/{name}") for name, kind in TOPICS.items()}
        self.statuses = graph.probe.collect_messages(DiagnosticArray, "head/status")
        limits = graph.probe.collect_messages(JointTrajectory, "head/limits", keep=1)
        counts = [publisher.get_subscription_count for publisher in self.publishers.values()]
        graph.wait_until(lambda: limits and all(get_count() for get_count in counts), "the driver", timeout=240)

    def send_request(self, name, message):
        """Returns the final state and its cause."""
        last_id = max((int(_get_values(status)["id"]) for status in list(self.statuses)), default=0)
        self.publishers[name].publish(String(data=message) if isinstance(message, str) else message)

        def get_outcome():
            values = [entry for entry in map(_get_values, list(self.statuses)) if int(entry["id"]) > last_id]
            return values and values[-1]["state"] != "moving" and (values[-1]["state"], values[-1]["cause"])

        return self.graph.wait_until(get_outcome, f"the outcome of {name}")

    def save_preset(self, name):
        """Repeats the request until the head is at rest and located."""
        self.graph.wait_until(lambda: self.send_request("save_preset", name) == ("reached", ""), "the preset")


def _get_values(message):
    return {pair.key: pair.value for pair in message.status[0].values}


def make_point(frame, position, stamp=0.0):
    return PointStamped(header=make_header(stamp, frame), point=make_point_message(position))


def set_parameter(graph, node, name, value):
    request = SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()])
    return graph.probe.call_service(SetParameters, f"/{node}/set_parameters", request, timeout=120).results[0]


def make_transform(stamp, parent, child, pose):
    message = TransformStamped(header=make_header(stamp, parent), child_frame_id=child)
    translation, message.transform.rotation = message.transform.translation, make_pose_message(pose).orientation
    translation.x, translation.y, translation.z = pose[:3, 3].tolist()
    return message


def compute_eye_pose(angles):
    return compute_link_pose(ROBOT_URDF, "eye", dict(zip(ROBOT_JOINTS, [*angles, ROLL], strict=True)))


def render_pose(pose, camera=SMALL_CAMERA, noise=PixelNoise()):  # noqa: B008
    return noise.add_noise(cv2.cvtColor(get_room().colour(camera, pose), cv2.COLOR_BGR2GRAY))


def train_robot_map(path):
    angles = np.radians(make_grid_deg((-24, -8, 8, 24), (-12, 0, 12)))
    frames = [render_pose(compute_eye_pose(row * (1, -1))) for row in angles]
    train(Dataset(tuple(map(str, range(len(frames)))), angles, lambda: iter(frames), SMALL_CAMERA)).save(path)
    return str(path)


class SlippingRobot:
    """A trajectory controller with three joints, whose camera follows it through backlash and `slip`."""

    def __init__(self, graph):
        self.slip, self.angles, self.frames, self._gears = np.zeros(2), np.zeros(2), [], np.zeros(2)
        probe, self._ended = graph.probe, threading.Event()
        graph.start(
            "support.head_nodes", {"joints": list(ROBOT_JOINTS), "start": [0.0, 0.0, ROLL]}, name="head_controller"
        )
        probe.advertise(String, "/robot_description", latched=True).publish(String(data=ROBOT_URDF))
        self._images, self._infos = probe.advertise(Image, "image"), probe.advertise(CameraInfo, "camera_info")
        self._states = probe.collect_messages(JointState, "/joint_states", keep=4)
        self._thread = threading.Thread(target=self._publish_frames)
        self._thread.start()

    def close(self):
        self._ended.set()
        self._thread.join()

    def measure_aim_error(self, point):
        """Degrees between the optical axis and a point in base_link."""
        x, y, z, _ = np.linalg.solve(compute_eye_pose(self.angles), [*point, 1])
        return math.degrees(math.atan2(math.hypot(x, y), z))

    def _publish_frames(self):
        while not self._ended.wait(0.06):
            with contextlib.suppress(StopIteration):
                state = next(state for state in reversed(list(self._states)) if len(state.name) > 1)
                motors = np.array(state.position[:2])
                self._gears = np.clip(self._gears, motors - BACKLASH / 2, motors + BACKLASH / 2)
                self.angles, header = self._gears + self.slip, make_header(state.header.stamp, "eye")
                self._infos.publish(make_camera_info_message(header, SMALL_CAMERA))
                self._images.publish(make_image_message(header, render_pose(compute_eye_pose(self.angles))))
                self.frames.append((header.stamp, self.angles))


def wait_for_frames(graph, robot, count=8):
    expected_count = len(robot.frames) + count
    graph.wait_until(lambda: len(robot.frames) >= expected_count, "frames")
