"""Encodes images as ROS's transports and cameras' encoders do."""

import struct
import zlib
from collections.abc import Iterable, Iterator

import av
import cv2

from gaze_common.arrays import Array

H264_OPTIONS = {"preset": "veryfast", "tune": "zerolatency", "g": "30"}


def encode_jpeg(image: Array) -> bytes:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()


def encode_zstd(image: Array) -> bytes:
    """Returns a bgr8 image in Jazzy's `zstd` transport."""
    height, width, _ = image.shape
    return struct.pack("<IIBII4s", height, width, 0, 3 * width, 4, b"bgr8") + zlib.compress(image, 3)


def encode_h264(images: Iterable[Array]) -> Iterator[bytes]:
    """Yields a packet for each BGR image."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.pix_fmt, encoder.options = "yuv420p", dict(H264_OPTIONS)
    for image in images:
        if not encoder.is_open:
            encoder.height, encoder.width, _ = image.shape
        yield from map(bytes, encoder.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
