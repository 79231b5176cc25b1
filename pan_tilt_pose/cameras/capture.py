"""Frames with acquisition stamps from a V4L2 device, a video file or a network stream, through OpenCV."""

import math
import os
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import cv2

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.limits import check_pixels
from gaze_common.redaction import redact_source
from pan_tilt_pose.cameras.v4l2 import DeviceSettings, read_device_settings

STREAM_TIMEOUT_MS = 4000
MAX_FRAME_AGE = 1.0  # seconds; an older frame is dropped
BACKLOG_TIMEOUT = 3.0  # seconds that a stream may take to clear a backlog
RATE_TOLERANCE = 0.02  # 29.97 Hz passes for 30
DEVICE_PROPERTIES = (cv2.CAP_PROP_FOURCC, cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FPS)
MAX_CLOCK_DRIFT = 1e-3  # fraction by which a camera's clock may run slower than the host's


@dataclass(frozen=True)
class CameraFrame:
    image: Array  # uint8, grey or BGR
    stamp: float  # when it was acquired, as `time.time()` counts
    camera: Camera | None = None


class FrameSource(Protocol):
    """All that the camera node needs. One thread calls both methods."""

    name: str  # for logs and diagnostics, so without secrets

    def read(self) -> CameraFrame | None:
        """Waits for the next frame; None at the end. After a GazeError the source is closed, then read again."""

    def close(self) -> None:
        """Releases the device."""


class OpenCvSource(ABC):
    """A frame source that opens itself when it is read."""

    def __init__(self, source: str) -> None:
        self.name = redact_source(source)
        self._source = source
        self._capture = cv2.VideoCapture()
        # Both libraries print the URL, password and all, when a stream fails.
        os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # OpenCV 5, and 4

    def read(self) -> CameraFrame | None:
        if not self._capture.isOpened():
            self._open_source()
        try:
            while self._capture.grab():
                if (stamp := self._compute_stamp()) is not None and (image := self._capture.retrieve()[1]) is not None:
                    check_pixels(image.shape[1], image.shape[0])
                    return CameraFrame(image, stamp)
        except cv2.error as error:
            raise GazeError(f"{self.name} sent a frame that cannot be decoded") from error
        return self._handle_end_of_stream()

    def close(self) -> None:
        self._capture.release()

    @abstractmethod
    def _open_source(self) -> None: ...

    @abstractmethod
    def _compute_stamp(self) -> float | None:
        """Returns the stamp of the frame just grabbed; None drops the frame."""

    def _handle_end_of_stream(self) -> CameraFrame | None:
        raise GazeError(f"{self.name} sends no frames")

    def _get_frame_time(self) -> float:
        return self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000


class V4l2Device(OpenCvSource):
    def __init__(self, path: str, size: tuple[int, int], rate: float, pixel_format: str) -> None:
        """Zeros and an empty format leave the device's own settings."""
        super().__init__(path)
        if len(pixel_format.encode()) not in (0, 4):
            raise GazeError(
                f"parameter pixel_format must have four letters, such as MJPG or YUYV, not {pixel_format!r}"
            )
        if bool(size[0]) != bool(size[1]):
            raise GazeError(f"parameter size must have both a width and a height, or neither, not {list(size)}")
        self._requested = DeviceSettings(int.from_bytes(pixel_format.encode(), "little"), *size, rate)

    def _open_source(self) -> None:
        requested, current = self._requested, read_device_settings(self._source)
        if not self._capture.open(self._source, cv2.CAP_V4L2):
            raise GazeError(f"cannot open {self.name}: is it plugged in and free, and are you in the group video?")
        for key, value, current_value in zip(DEVICE_PROPERTIES, requested, current, strict=True):
            if value or current_value:
                self._capture.set(key, round(value or current_value))
        # A driver takes the nearest mode without an error, and one setting can undo another.
        fourcc, width, height, rate = map(self._capture.get, DEVICE_PROPERTIES)
        actual_format = int(fourcc % 2**32).to_bytes(4, "little").decode(errors="replace")
        mismatches = {
            "pixel_format": requested.fourcc not in (0, fourcc),
            "size": (requested.width, requested.height) not in ((0, 0), (width, height)),
            "rate": requested.rate and not math.isclose(rate, requested.rate, rel_tol=RATE_TOLERANCE),
        }
        if names := [name for name, is_different in mismatches.items() if is_different]:
            self.close()
            raise GazeError(
                f"{self.name} does not support the requested {' and '.join(names)}: "
                f"it chose {actual_format}, {width:g}x{height:g}, {rate:.4g} Hz"
            )

    def _compute_stamp(self) -> float:
        return time.time() - compute_buffer_age(self._get_frame_time(), time.monotonic())


class VideoFile(OpenCvSource):
    """Plays at the file's own rate, as a camera would."""

    def __init__(self, path: str, loop: bool) -> None:
        super().__init__(path)
        self._loop, self._period, self._next_frame_time, self._frame_count = loop, 0.0, 0.0, 0

    def _open_source(self) -> None:
        path = Path(self._source).absolute()
        if not path.is_file():
            raise GazeError(f"{self.name}: no such file")
        if not self._capture.open(str(path), cv2.CAP_FFMPEG):
            raise GazeError(f"{self.name}: not a video that OpenCV can read")
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self._period, self._frame_count = 1 / (rate if 0.1 <= rate <= 1000 else 30.0), 0

    def _compute_stamp(self) -> float:
        self._next_frame_time, self._frame_count = (
            max(self._next_frame_time + self._period, time.monotonic()),
            self._frame_count + 1,
        )
        time.sleep(max(self._next_frame_time - time.monotonic(), 0.0))
        return time.time()

    def _handle_end_of_stream(self) -> CameraFrame | None:
        if not self._frame_count:
            return super()._handle_end_of_stream()
        if not self._loop:
            return None
        self.close()
        return self.read()


class NetworkStream(OpenCvSource):
    def __init__(self, url: str, use_stream_times: bool) -> None:
        """Frames are stamped by RTSP's own times, or else as they arrive. FFmpeg synthesizes those of MJPEG."""
        super().__init__(url)
        self._use_stream_times = use_stream_times and url.lower().startswith("rtsp")
        self._clock = StreamClock()

    def _open_source(self) -> None:
        options = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, STREAM_TIMEOUT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, STREAM_TIMEOUT_MS]
        options += [cv2.CAP_PROP_N_THREADS, 1]  # each further decoding thread adds a frame of latency
        if not self._capture.open(self._source, cv2.CAP_FFMPEG, options):
            raise GazeError(f"cannot open {self.name}: check the address, the path and the credentials")
        self._clock = StreamClock()

    def _compute_stamp(self) -> float | None:
        age = self._clock.compute_age(self._get_frame_time(), time.monotonic()) if self._use_stream_times else 0.0
        return None if age is None else time.time() - age


class StreamClock:
    """Maps a stream's frame times to the host's clock by the minimum latency so far, which removes jitter."""

    def __init__(self) -> None:
        self._min_latency, self._last_arrival = math.inf, 0.0
        self._backlog_start: float | None = None
        self._is_live = False

    def compute_age(self, frame_time: float, arrival: float) -> float | None:
        """Returns the frame's latency above the minimum; None for a frame of a backlog, as after opening."""
        latency = arrival - frame_time
        improvement = self._min_latency - latency
        self._min_latency = min(self._min_latency + MAX_CLOCK_DRIFT * (arrival - self._last_arrival), latency)
        self._last_arrival = arrival
        self._is_live = self._is_live or (improvement < 0.005 and frame_time > 0)
        if self._is_live and latency - self._min_latency < MAX_FRAME_AGE:
            self._backlog_start = None
            return latency - self._min_latency
        if self._backlog_start is None:
            self._backlog_start = arrival
        if arrival - self._backlog_start > BACKLOG_TIMEOUT:
            raise GazeError(
                f"the stream lags by over {MAX_FRAME_AGE:g} s: lower its size or rate, or set stream_times to false"
            )
        return None


def compute_buffer_age(buffer_time: float, now: float) -> float:
    """The kernel stamps a V4L2 buffer on the monotonic clock. For a driver that does not, the age is taken as 0."""
    return now - buffer_time if 0 <= now - buffer_time < 10 * MAX_FRAME_AGE else 0.0
