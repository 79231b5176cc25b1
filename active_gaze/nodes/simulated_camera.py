"""The camera node with a rendered source: one frame for each message on `truth/joint_states`."""

import contextlib
import queue

import numpy as np
from sensor_msgs.msg import JointState
from std_srvs.srv import SetBool

from active_gaze.nodes.world_settings import WorldSettings
from active_gaze.simulator.noise import PixelNoise
from active_gaze.simulator.stage import COLOUR_CAMERA, head_pose
from gaze_common.errors import GazeError
from gaze_common.messages.fields import convert_stamp_to_seconds, get_joint_angles
from gaze_common.messages.joints import ZOOM_JOINT
from gaze_common.nodes.node import GazeNode
from gaze_common.nodes.run import run_node
from pan_tilt_pose.cameras.capture import CameraFrame
from pan_tilt_pose.nodes.camera_driver import CameraDriver

COVERED_GREY_LEVEL = 8  # grey level behind a lens cap
MAX_MAGNIFICATION = 2.0  # at zoom 1


class RenderedSource:
    name = "simulator"

    def __init__(self, node: GazeNode) -> None:
        settings = node.declare_settings(WorldSettings)
        self._node, self._joints = node, settings.joints
        self._world, self._noise = settings.build_world(), PixelNoise(seed=settings.seed)
        self._is_covered = False
        self._joint_states: queue.Queue[JointState] = queue.Queue(maxsize=3)
        node.subscribe(JointState, "truth/joint_states", self._on_joint_state)
        node.create_service(SetBool, "sim/cover_lens", self._on_cover)

    def read(self) -> CameraFrame:
        joint_state = self._wait_for_joint_state()
        if (angles := get_joint_angles(joint_state, self._joints)) is None:
            raise GazeError(f"truth/joint_states lacks {' or '.join(self._joints)}")
        zoom = get_joint_angles(joint_state, [ZOOM_JOINT])
        camera = COLOUR_CAMERA if zoom is None else COLOUR_CAMERA.magnify(MAX_MAGNIFICATION ** float(zoom[0]))
        image = self._world.colour(camera, head_pose(*angles))
        if self._is_covered:
            image = np.full_like(image, COVERED_GREY_LEVEL)
        return CameraFrame(self._noise.add_noise(image), convert_stamp_to_seconds(joint_state.header.stamp), camera)

    def close(self) -> None:
        """There is no device to release."""

    def _wait_for_joint_state(self) -> JointState:
        while not self._node.is_finished:
            with contextlib.suppress(queue.Empty):
                return self._joint_states.get(timeout=0.2)
        raise GazeError("the node is shutting down")

    def _on_joint_state(self, message: JointState) -> None:
        with contextlib.suppress(queue.Full):  # like a real camera, it drops what it cannot deliver
            self._joint_states.put_nowait(message)

    def _on_cover(self, request: SetBool.Request, response: SetBool.Response) -> SetBool.Response:
        self._is_covered, response.success = request.data, True
        return response


def main() -> None:
    run_node(lambda: CameraDriver("simulated_camera", RenderedSource))
