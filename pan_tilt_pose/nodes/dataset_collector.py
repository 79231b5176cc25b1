"""The collector: sweeps the head over a grid, writes a data set, and ends."""

import math
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sensor_msgs.msg import CompressedImage, Image, JointState
from trajectory_msgs.msg import JointTrajectory

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.messages.compressed import find_video_codec
from gaze_common.messages.fields import get_joint_angles
from gaze_common.messages.grey import GreyDecoder
from gaze_common.messages.joints import ZOOM_JOINT
from gaze_common.nodes.description import DescriptionSource
from gaze_common.nodes.messages import decode_limits, make_target_message
from gaze_common.nodes.node import IMAGES, OK, WARN, GazeNode
from gaze_common.nodes.overrides import check_overrides
from gaze_common.nodes.run import run_node
from gaze_common.nodes.settings import JointSettings, define_setting
from pan_tilt_pose.dataset.collection.directory import SweepDirectory
from pan_tilt_pose.dataset.collection.grid import add_zoom_views, plan_grid_views
from pan_tilt_pose.dataset.collection.sweep import Sweep

VIDEO_QUEUE_DEPTH = 300  # packets: a file write of 10 s at 30 frames a second


@dataclass(frozen=True)
class CollectorSettings(JointSettings):
    dataset: str = define_setting("", "Output directory; a sweep started there is resumed")
    pan_range_deg: tuple[float, float] = define_setting(
        (-40.0, 40.0), "Lowest and highest pan", low=-720.0, high=720.0, interval=True
    )
    tilt_range_deg: tuple[float, float] = define_setting(
        (-20.0, 20.0), "Lowest and highest tilt", low=-180.0, high=180.0, interval=True
    )
    step_deg: float = define_setting(10.0, "Maximum degrees between neighbouring views", low=1.0, high=90.0)
    zooms: tuple[float, ...] = define_setting((), "Zoom settings; the grid is taken at the lowest", low=0.0, high=1.0)
    frames_per_view: int = define_setting(1, "Frames to take at each view", low=1, high=100)
    settle_time: float = define_setting(0.1, "Seconds that head and image must stand still", low=0.01, high=60.0)
    timeout: float = define_setting(30.0, "Seconds without progress after which the sweep fails", low=0.5, high=3600.0)
    head_frame: str = define_setting("head_base", "The link of the description in which pan is left and tilt up")


class DatasetCollector(GazeNode):
    def __init__(self) -> None:
        super().__init__("dataset_collector")
        self.settings = settings = self.declare_settings(CollectorSettings)
        self._description = DescriptionSource(self, settings.joints, settings.head_frame, self._on_description_change)
        check_overrides(self, ("pan_range_deg", "tilt_range_deg"))
        if not settings.dataset:
            raise GazeError("parameter dataset is needed: the output directory")
        self._directory = SweepDirectory(Path(settings.dataset).expanduser(), bool(settings.zooms))
        self._joints = [*settings.joints, ZOOM_JOINT] if settings.zooms else settings.joints
        self._command_publisher = self.advertise(JointTrajectory, "head/command")
        self._sweep = Sweep(self._directory, self._send_target, settings.frames_per_view, settings.settle_time)
        self._limits: Array | None = None
        self._failure: GazeError | None = None
        self._decoder = GreyDecoder()
        self._has_video_subscription = False
        self._newest_packet: CompressedImage | None = None
        self._decoded_packet: tuple[CompressedImage, Array] | None = None  # with its frame
        self.subscribe(JointTrajectory, "head/limits", self._on_limits)
        self.subscribe(JointState, "head/joint_states", self._on_joint_state, depth=1)
        self.subscribe_calibration("camera_info", "image", self._on_calibration)
        self.subscribe(IMAGES, "image", self._on_image, depth=1)

    def update_status(self) -> None:
        sweep = self._sweep
        if self._failure:
            raise self._failure
        sweep.check_progress(time.monotonic(), self.settings.timeout)
        if sweep.total_count:
            level, message = OK, f"{sweep.stored_count} of {sweep.total_count} frames"
        elif self._description.head is None:
            level, message = WARN, self._description.error
        else:
            level, message = WARN, f"waiting for {'the head' if self._limits is None else 'images'}"
        self.set_status(level, message, taken=sweep.stored_count, total=sweep.total_count)
        self.get_logger().info(message, throttle_duration_sec=2.5, skip_first=True)

    def close(self) -> None:
        self._directory.close()
        if self._sweep.stored_count:
            advice = (
                "" if self._sweep.stored_count == self._sweep.total_count else "; the same command resumes the sweep"
            )
            self.get_logger().info(
                f"{self._directory.path} holds {self._sweep.stored_count} of {self._sweep.total_count} frames{advice}"
            )

    @property
    def _signs(self) -> tuple[int, ...]:
        """Convert between joint positions and the sweep's head angles, which are positive left and up."""
        return (*self._description.require_head().signs, 1)[: len(self._joints)]

    def _on_description_change(self) -> None:
        self._limits = None
        if self._sweep.total_count:
            self._failure = GazeError("the robot description changed during the sweep")

    def _send_target(self, angles: Array) -> None:
        self._command_publisher.publish(make_target_message(self._joints, angles * self._signs))

    def _on_limits(self, message: JointTrajectory) -> None:
        try:
            if self._description.head and self._command_publisher.get_subscription_count():
                limits = np.column_stack([decode_limits(message, self.settings.joints), (0, 1)])  # with the zoom's
                self._limits = np.sort(limits[:, : len(self._joints)] * self._signs, axis=0)
        except GazeError as error:
            self._failure = error

    def _on_joint_state(self, message: JointState) -> None:
        if (angles := get_joint_angles(message, self._joints)) is not None:
            self._sweep.add_angles(time.monotonic(), angles * self._signs)
        elif get_joint_angles(message, self.settings.joints) is not None:
            self._failure = GazeError(f"parameter zooms needs a head with zoom, but its states have no {ZOOM_JOINT}")

    def _on_calibration(self, camera: Camera | None) -> None:
        self._sweep.camera = camera

    def _on_image(self, message: Image | CompressedImage) -> None:
        """Receives only the newest message. Video needs every packet decoded, so it gets a second subscription.

        One deep queue would not do: neither arrival times nor another host's stamps show a backlog's age.
        """
        if not find_video_codec(message):
            if self._limits is not None:
                self._add_frame(self._decoder.decode_message(message))
        elif self._has_video_subscription:
            self._newest_packet = message
            self._add_newest_video_frame()
        else:
            self._has_video_subscription = True
            self.subscribe(IMAGES, "image", self._on_video_packet, depth=VIDEO_QUEUE_DEPTH)

    def _on_video_packet(self, message: Image | CompressedImage) -> None:
        if find_video_codec(message):
            self._decoded_packet = message, self._decoder.decode_message(message, time.monotonic())
            self._add_newest_video_frame()

    def _add_newest_video_frame(self) -> None:
        """Skips the frames of a backlog, since the sweep takes the current time as a frame's arrival time."""
        if self._decoded_packet and self._decoded_packet[0] == self._newest_packet:
            grey, self._decoded_packet, self._newest_packet = self._decoded_packet[1], None, None
            self._add_frame(grey)

    def _add_frame(self, grey: Array) -> None:
        settings, now = self.settings, time.monotonic()
        if self._limits is None or self._failure:
            return
        try:
            if self._sweep.total_count:
                self._sweep.add_frame(now, grey)
            else:
                ranges = np.radians([settings.pan_range_deg, settings.tilt_range_deg]).T
                views = plan_grid_views(ranges, self._limits[:, :2], math.radians(settings.step_deg))
                views = add_zoom_views(views, settings.zooms) if settings.zooms else views
                self._sweep.start_sweep(now, views, self._limits, grey)
            self.is_finished = self.is_finished or self._sweep.is_done
        except GazeError as error:  # it must end the node, which only a timer's error does
            self._failure = error


def main() -> None:
    run_node(DatasetCollector)
