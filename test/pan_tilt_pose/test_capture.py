import struct
import time
from contextlib import closing

import cv2
import numpy as np
import pytest
from support.cameras import write_video

from gaze_common.errors import GazeError
from gaze_common.redaction import redact_source
from pan_tilt_pose.cameras.capture import DEVICE_PROPERTIES, StreamClock, V4l2Device, VideoFile, compute_buffer_age

YUYV = int.from_bytes(b"YUYV", "little")


def test_a_file_plays_every_frame_at_its_own_rate_and_ends_or_loops(tmp_path):
    path = str(write_video(tmp_path / "clip 100%d.avi", frames=6, rate=50))
    with closing(VideoFile(path, loop=False)) as video:
        frames = list(iter(video.read, None))
    assert [round(frame.image.mean() / 10) for frame in frames] == [0, 1, 2, 3, 4, 5]
    assert frames[-1].stamp - frames[0].stamp > 0.09
    assert frames[-1].stamp <= time.time()
    with closing(VideoFile(path, loop=True)) as video:
        assert [round(video.read().image.mean() / 10) for _ in range(8)] == [0, 1, 2, 3, 4, 5, 0, 1]


def test_open_errors_name_the_source(tmp_path):
    (tmp_path / "notes.mp4").write_text("not a video")
    for source, message in [
        (VideoFile(str(tmp_path / "absent.mp4"), False), "absent.mp4: no such file"),
        (VideoFile(str(tmp_path / "notes.mp4"), False), "notes.mp4: not a video"),
        (V4l2Device(str(tmp_path / "video0"), (0, 0), 0, "MJPG"), "video0: is it plugged in"),
    ]:
        with pytest.raises(GazeError, match=message):
            source.read()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("/dev/video0", "/dev/video0"),
        ("rtsp://admin:secret@camera.example:554/main", "rtsp://camera.example:554"),
        ("rtsp://admin:se@cret@[::1]/main", "rtsp://[::1]"),
        ("rtsp://camera.example/user=admin&password=secret", "rtsp://camera.example"),
        ("http://camera.example?token=secret", "http://camera.example"),
        ("rtsp://admin:se/cret@camera.example/main", "the camera's URL"),
        ("rtsp://camera.example/main?password=se@cret", "the camera's URL"),
        ("admin:secret@camera.example/main", "the camera's URL"),
        ("rtsp:/admin:secret@camera.example", "the camera's URL"),
    ],
)
def test_redact_source_removes_passwords(source, expected):
    assert redact_source(source) == expected


def test_buffer_age_uses_only_monotonic_kernel_stamps():
    assert compute_buffer_age(999.85, now=1000.0) == pytest.approx(0.15)
    assert compute_buffer_age(0.0, now=1000.0) == compute_buffer_age(1.8e9, now=1000.0) == 0


def test_stream_clock_removes_backlog_jitter_and_stalls():
    capture_times = 500 + np.arange(600) / 30
    arrivals = np.maximum(
        capture_times + np.random.default_rng(0).exponential(0.02, 600), 501.0
    )  # opening took a second
    arrivals[300] += 1.5
    arrivals = np.maximum.accumulate(arrivals)
    clock = StreamClock()
    ages = np.array(
        [clock.compute_age((at - 500) * 0.9999, arrival) for at, arrival in zip(capture_times, arrivals, strict=True)],
        float,
    )
    errors = (arrivals - ages - capture_times)[np.isfinite(ages)]
    assert len(errors) > 540
    assert abs(errors).max() < 0.05
    assert np.median(abs(errors)) < 0.003


def test_stream_clock_raises_after_a_backward_jump():
    clock = StreamClock()
    with pytest.raises(GazeError, match="lags by over 1 s"):
        for index in range(400):
            age = clock.compute_age(index % 200 / 30, index / 30)
            assert age is None or age < 0.01


class FakeV4l2Capture:
    """OpenCV's V4L2 back end on a device that has 640x480 and 1280x720, and the latter only at 10 Hz."""

    def open(self, *_):
        self.values = dict(zip(DEVICE_PROPERTIES, (YUYV, 640, 480, 30), strict=True))
        return True

    def set(self, key, value):
        if key != cv2.CAP_PROP_FOURCC:
            self.values[key] = value

    def get(self, key):
        is_large = self.values[cv2.CAP_PROP_FRAME_WIDTH] > 640
        mode = (YUYV, 1280, 720, 10) if is_large else (YUYV, 640, 480, self.values[cv2.CAP_PROP_FPS])
        return float(mode[DEVICE_PROPERTIES.index(key)])

    def isOpened(self):
        return False

    def grab(self):
        return True

    def retrieve(self):
        return True, np.zeros(
            (int(self.get(cv2.CAP_PROP_FRAME_HEIGHT)), int(self.get(cv2.CAP_PROP_FRAME_WIDTH))), np.uint8
        )

    def release(self):
        pass


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (((0, 0), 0, ""), (720, 1280)),
        (((640, 480), 29.97, "YUYV"), (480, 640)),
        (((1920, 1080), 0, ""), "requested size: it chose YUYV, 1280x720, 10 Hz"),
        (((0, 0), 30, "MJPG"), "requested pixel_format and rate"),
    ],
)
def test_a_device_keeps_its_own_settings_and_requested_ones_are_verified(tmp_path, monkeypatch, settings, expected):
    replies = {  # the request codes and offsets of linux/videodev2.h on 64 bits
        0xC0D05604: struct.pack("<8x3I188x", 1280, 720, YUYV),
        0xC0CC5615: struct.pack("<12x2I184x", 1, 10),
    }
    monkeypatch.setattr("fcntl.ioctl", lambda _descriptor, request, _data: replies[request])
    monkeypatch.setattr("cv2.VideoCapture", FakeV4l2Capture)
    monkeypatch.setattr(V4l2Device, "_get_frame_time", lambda _: 0.0)
    (tmp_path / "video0").touch()
    device = V4l2Device(str(tmp_path / "video0"), *settings)
    if isinstance(expected, str):
        with pytest.raises(GazeError, match=expected):
            device.read()
    else:
        assert device.read().image.shape == expected
