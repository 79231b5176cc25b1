"""The simulator's hardware: a head on a pseudo-terminal, and a range sensor on an arm that follows `next_view`."""

import math
from dataclasses import dataclass

import numpy as np
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import CameraInfo, Image, JointState
from std_srvs.srv import SetBool

from active_gaze.nodes.world_settings import WorldSettings
from active_gaze.simulator.noise import add_depth_noise
from active_gaze.simulator.stage import FIRST_RANGE_POSE, RANGE_CAMERA, within_reach
from gaze_common.messages.fields import decode_pose
from gaze_common.messages.joints import ZOOM_JOINT
from gaze_common.nodes.messages import (
    make_camera_info_message,
    make_header,
    make_image_message,
    make_joint_state_message,
    make_pose_message,
)
from gaze_common.nodes.node import OK, GazeNode
from gaze_common.nodes.run import run_node
from gaze_common.nodes.settings import define_setting
from pan_tilt_pose.heads.emulation.flir import FlirEmulator
from pan_tilt_pose.heads.emulation.terminal import PseudoTerminal
from pan_tilt_pose.heads.emulation.visca import ViscaEmulator

RANGE_PERIOD = 0.2  # seconds between depth frames


@dataclass(frozen=True)
class SimulatedWorldSettings(WorldSettings):
    port: str = define_setting("", "Path of a symbolic link to create to the emulated head's serial port")
    zoom: bool = define_setting(False, "Emulate a VISCA camera with zoom (srg-300h) instead of a FLIR head")
    backlash_deg: float = define_setting(0.1, "Backlash of each of the head's joints", low=0, high=10)
    slip_deg: tuple[float, float] = define_setting(
        (5.0, -2.0), "Pan and tilt by which sim/slip rotates the head", low=-90, high=90
    )
    frame_rate: float = define_setting(30.0, "True angles, and so camera frames, a second", low=1, high=120)
    world_frame: str = define_setting("world", "The fixed frame")
    range_frame: str = define_setting("range_optical_frame", "The range sensor's optical frame")


class SimulatedWorld(GazeNode):
    def __init__(self) -> None:
        super().__init__("simulated_world")
        self._settings = settings = self.declare_settings(SimulatedWorldSettings)
        self._world, self._rng = settings.build_world(), np.random.default_rng(settings.seed)
        self._range_pose, self._is_range_enabled = FIRST_RANGE_POSE, True
        self._truth_publisher = self.advertise(JointState, "truth/joint_states")
        self._depth_publisher = self.advertise(Image, "depth", depth=2)
        self._info_publisher = self.advertise(CameraInfo, "depth/camera_info", depth=2)
        self._pose_publisher = self.advertise(PoseStamped, "sensor_pose")
        self._refusal_publisher = self.advertise(PoseStamped, "view_refused")
        self.subscribe(PoseStamped, "next_view", self._on_next_view, latched=True)
        self.create_trigger_service("sim/slip", lambda: self._head.mechanism.apply_slip(np.radians(settings.slip_deg)))
        self.create_service(SetBool, "sim/range_sensor", self._on_enable_range)
        self.create_steady_timer(1 / settings.frame_rate, self._publish_truth)
        self.create_steady_timer(RANGE_PERIOD, self._publish_range)
        backlash = math.radians(settings.backlash_deg)
        self._head = ViscaEmulator(backlash=backlash) if settings.zoom else FlirEmulator(backlash)
        self._terminal = PseudoTerminal(self._head.respond, settings.port or None)
        self.set_status(OK, "simulating", port=self._terminal.port)

    def close(self) -> None:
        self._terminal.close()

    def _publish_truth(self) -> None:
        stamp = self.get_time()
        positions = dict(zip(self._settings.joints, self._head.mechanism.get_true_angles(stamp), strict=True))
        if isinstance(self._head, ViscaEmulator):
            positions[ZOOM_JOINT] = self._head.get_zoom(stamp)
        self._truth_publisher.publish(make_joint_state_message(make_header(stamp), positions, positions.values()))

    def _publish_range(self) -> None:
        if not (self._is_range_enabled and self._depth_publisher.get_subscription_count()):
            return
        range_header = make_header(self.get_time(), self._settings.range_frame)
        depth = add_depth_noise(self._world.depth(RANGE_CAMERA, self._range_pose), self._rng)
        world_header = make_header(range_header.stamp, self._settings.world_frame)
        self._pose_publisher.publish(PoseStamped(header=world_header, pose=make_pose_message(self._range_pose)))
        self._info_publisher.publish(make_camera_info_message(range_header, RANGE_CAMERA))
        self._depth_publisher.publish(make_image_message(range_header, depth))

    def _on_next_view(self, message: PoseStamped) -> None:
        pose = decode_pose(message.pose)
        if within_reach(pose[:3, 3]):
            self._range_pose = pose
        else:
            self._refusal_publisher.publish(message)

    def _on_enable_range(self, request: SetBool.Request, response: SetBool.Response) -> SetBool.Response:
        self._is_range_enabled, response.success = request.data, True
        return response


def main() -> None:
    run_node(SimulatedWorld)
