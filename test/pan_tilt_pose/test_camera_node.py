"""The camera node as a process, over DDS."""

import shutil
import signal

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")

from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from support.cameras import PASSWORD, decode_frame_index, publish_rtsp, serve_mjpeg, serve_rtsp, write_video

from gaze_common.camera import Camera
from gaze_common.formats.calibration import write_calibration
from gaze_common.messages.fields import convert_stamp_to_seconds, decode_camera_info
from gaze_common.messages.grey import decode_grey
from gaze_common.nodes.node import ERROR


def wait_for_frames(graph, frames, count=5):
    frames.clear()
    graph.wait_until(lambda: len(frames) >= count, "frames")
    return list(frames)


def wait_for_error(graph, node):
    graph.wait_until(lambda: graph.get_status(node) and graph.get_status(node).level == ERROR, "an error")
    return graph.get_status(node)


def test_a_file_is_published_raw_and_compressed_with_its_calibration_scaled(graph, tmp_path):
    write_calibration(tmp_path / "camera.yaml", Camera.from_fov(640, 480, 1.0))
    source = write_video(tmp_path / "clip.avi", frames=20)
    node = graph.start(
        "camera_driver", {"source": source, "loop": True, "calibration": f"file://{tmp_path}/camera.yaml"}
    )
    message_types = {"image": Image, "image/compressed": CompressedImage, "camera_info": CameraInfo}
    topics = [graph.probe.collect_messages(message_type, topic) for topic, message_type in message_types.items()]

    def find_common_frame():
        by_stamp = [
            {convert_stamp_to_seconds(message.header.stamp): message for message in list(topic)} for topic in topics
        ]
        return next(([found[at] for found in by_stamp] for at in set.intersection(*map(set, by_stamp))), None)

    raw, compressed, info = graph.wait_until(find_common_frame, "one frame on all three topics")
    assert (raw.encoding, raw.header.frame_id) == ("bgr8", "camera_optical_frame")
    assert decode_grey(compressed).astype(int) == pytest.approx(decode_grey(raw), abs=2)
    assert decode_camera_info(info).matrix == pytest.approx(Camera.from_fov(160, 120, 1.0).matrix)
    assert (node.stop(signal.SIGTERM), node.log) == (0, "")


def test_a_stream_is_reopened_and_its_password_never_shown(graph):
    with serve_mjpeg() as (url, online):
        online.set()
        node, frames = graph.start("camera_driver", {"source": url}), graph.probe.collect_messages(Image, "image")
        wait_for_frames(graph, frames)
        online.clear()
        assert PASSWORD not in str(wait_for_error(graph, node))
        online.set()
        assert decode_grey(wait_for_frames(graph, frames)[-1]).mean() == pytest.approx(90, abs=3)
        assert node.stop() == 0
    assert len(node.log.splitlines()) == 1
    assert PASSWORD not in node.log


@pytest.mark.skipif(not (shutil.which("mediamtx") and shutil.which("ffmpeg")), reason="needs mediamtx and ffmpeg")
def test_rtsp_has_accurate_stamps_and_is_reopened(graph, tmp_path, monkeypatch):
    with serve_rtsp(tmp_path) as url:
        monkeypatch.setenv("CAMERA_URL", url)
        node, frames = (
            graph.start("camera_driver", {"source": "$CAMERA_URL"}),
            graph.probe.collect_messages(Image, "image"),
        )
        for _ in range(2):
            assert PASSWORD not in str(wait_for_error(graph, node))
            with publish_rtsp(url) as capture_times:
                received = wait_for_frames(graph, frames, 45)
            errors = [
                convert_stamp_to_seconds(f.header.stamp) - capture_times[decode_frame_index(decode_grey(f))]
                for f in received
            ]
            assert 0 < np.median(errors) < 0.15
    assert PASSWORD not in node.log
