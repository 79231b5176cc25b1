"""The camera node: frames from any source, raw and compressed, with their calibration."""

import os
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import cv2
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from gaze_common.errors import GazeError
from gaze_common.formats.calibration import read_calibration
from gaze_common.nodes.memory import reuse_frame_buffers
from gaze_common.nodes.messages import make_byte_array, make_camera_info_message, make_header, make_image_message
from gaze_common.nodes.node import ERROR, OK, WARN, GazeNode
from gaze_common.nodes.run import run_node
from gaze_common.nodes.settings import define_setting
from pan_tilt_pose.cameras.capture import CameraFrame, FrameSource, NetworkStream, V4l2Device, VideoFile

RECONNECT_PERIOD = 1.0


@dataclass(frozen=True)
class CameraDriverSettings:
    frame_id: str = define_setting("camera_optical_frame", "The camera's optical frame")
    calibration: str = define_setting("", "A ROS camera calibration file, as a path or a file:// URL")
    delay: float = define_setting(0.0, "Known seconds from exposure to the source's stamp", low=0.0, high=5.0)
    jpeg_quality: int = define_setting(90, "JPEG quality of image/compressed", low=10, high=100)


@dataclass(frozen=True)
class SourceSettings:
    source: str = define_setting(
        "/dev/video0", "V4L2 device, video file or stream URL; $NAME is read from the environment", secret=True
    )
    size: tuple[int, int] = define_setting(
        (0, 0), "Device: requested width and height; 0 keeps the current ones", low=0, high=16384
    )
    rate: float = define_setting(0.0, "Device: requested frame rate; 0 keeps the current one", low=0.0, high=1000.0)
    pixel_format: str = define_setting("", "Device: requested format, such as MJPG or YUYV")
    loop: bool = define_setting(False, "File: start again at the end")
    stream_times: bool = define_setting(True, "RTSP: stamp frames by the stream's own times, not as they arrive")


def make_opencv_source(node: GazeNode) -> FrameSource:
    settings = node.declare_settings(SourceSettings)
    source = os.path.expandvars(settings.source).removeprefix("file://")
    if "://" in source:
        return NetworkStream(source, settings.stream_times)
    if source.isdecimal() or source.startswith("/dev/"):
        path = f"/dev/video{source}" if source.isdecimal() else source
        return V4l2Device(path, settings.size, settings.rate, settings.pixel_format)
    return VideoFile(source, settings.loop)


class CameraDriver(GazeNode):
    def __init__(
        self, name: str = "camera_driver", make_source: Callable[[GazeNode], FrameSource] = make_opencv_source
    ) -> None:
        """`make_source` gets this node, on which it may declare parameters and subscribe."""
        super().__init__(name)
        reuse_frame_buffers()
        self.settings = settings = self.declare_settings(CameraDriverSettings)
        path = settings.calibration.removeprefix("file://")
        self._calibration = read_calibration(path) if path else None
        self._source = make_source(self)
        self.hardware_id = self._source.name
        self._raw_publisher = self.advertise(Image, "image", depth=5)
        self._compressed_publisher = self.advertise(CompressedImage, "image/compressed", depth=5)
        self._info_publisher = self.advertise(CameraInfo, "camera_info", depth=5)
        self._frame_count = self._reported_frame_count = 0
        self._fault, self._has_ended = "", False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._capture_frames, daemon=True)
        self._thread.start()

    def update_status(self) -> None:
        rate, self._reported_frame_count = self._frame_count - self._reported_frame_count, self._frame_count
        if self._has_ended:
            level, message = WARN, "the video has ended"
        elif not self._thread.is_alive():
            raise GazeError("the thread that reads the camera has failed")
        elif self._fault:
            level, message = ERROR, self._fault
        else:
            level, message = (OK, "streaming") if rate else (WARN, "waiting for frames")
        self.set_status(level, message, frames=self._frame_count, rate=rate)

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _capture_frames(self) -> None:
        while not self._closing.is_set():
            frame = None
            try:
                with closing(self._source):
                    while not self._closing.is_set() and (frame := self._source.read()):
                        self._publish_frame(frame)
                self._has_ended = not self._closing.is_set()
                return
            except GazeError as error:
                if frame or not self._fault:  # one message for one outage
                    self._fault = str(error)
                self._closing.wait(RECONNECT_PERIOD)

    def _publish_frame(self, frame: CameraFrame) -> None:
        frame_header = make_header(frame.stamp - self.settings.delay, self.settings.frame_id)
        height, width = frame.image.shape[:2]
        camera = self._calibration or frame.camera
        camera = camera and camera.match_image_size(width, height)
        if self._raw_publisher.get_subscription_count():
            self._raw_publisher.publish(make_image_message(frame_header, frame.image))
        if self._compressed_publisher.get_subscription_count():
            encoding = "bgr8" if frame.image.ndim == 3 else "mono8"
            message = CompressedImage(header=frame_header, format=f"{encoding}; jpeg compressed {encoding}")
            _, jpeg = cv2.imencode(".jpg", frame.image, [cv2.IMWRITE_JPEG_QUALITY, self.settings.jpeg_quality])
            message.data = make_byte_array(jpeg)
            self._compressed_publisher.publish(message)
        if camera:
            self._info_publisher.publish(make_camera_info_message(frame_header, camera))
        else:  # a zero matrix means uncalibrated
            self._info_publisher.publish(CameraInfo(header=frame_header, width=width, height=height))
        self._frame_count, self._fault = self._frame_count + 1, ""


def main() -> None:
    run_node(CameraDriver)
