"""The payloads of CompressedImage messages."""

import io
import re
import struct
from typing import Any

import cv2
import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.formats.images import open_image

DEPTH_HEADER = struct.Struct("<iff")  # of compressedDepth: a format, and the A and B of depth = A / (value - B)
VIDEO_CODECS = {"H.264": r"[hx]\.?264|avc", "H.265": r"[hx]\.?265|hevc", "AV1": "av1", "VP8": "vp8", "VP9": "vp9"}
ANNEX_B_START_CODES = (b"\0\0\0\1", b"\0\0\1")


def find_video_codec(message: Any) -> str | None:
    """Returns the codec of an image message that is a frame of a video stream. Unnamed Annex B data is H.264."""
    if hasattr(message, "encoding") or message.format == "zstd" or "compressedDepth" in message.format:
        return None
    codecs = (codec for codec, pattern in VIDEO_CODECS.items() if re.search(pattern, message.format, re.IGNORECASE))
    return next(codecs, "H.264" if bytes(message.data[:4]).startswith(ANNEX_B_START_CODES) else None)


def decompress_image(message: Any, max_pixels: int) -> Array:
    data = np.frombuffer(message.data, np.uint8)
    if "compressedDepth" in message.format:
        return _decode_depth(data, message.format, max_pixels)
    if codec := find_video_codec(message):
        raise GazeError(f"the format {message.format[:40]!r} is {codec} video; republish it as raw images")
    return _decode_file(data, max_pixels)


def _decode_file(data: Array, max_pixels: int) -> Array:
    try:
        open_image(io.BytesIO(data.data), max_pixels).close()  # OpenCV cannot read the size without decoding
        image = cv2.imdecode(data, cv2.IMREAD_UNCHANGED)
    except (OSError, ValueError, cv2.error):
        image = None
    if image is None:
        raise GazeError("the compressed image is damaged or truncated")
    return image


def _decode_depth(data: Array, message_format: str, max_pixels: int) -> Array:
    if len(data) < DEPTH_HEADER.size + 8:
        raise GazeError("the compressedDepth image is truncated")
    payload = data[DEPTH_HEADER.size :]
    if message_format.strip().endswith("rvl"):
        from gaze_common.messages.rvl import decode_rvl  # imports numba

        values = decode_rvl(payload, max_pixels)
    else:
        values = _decode_file(payload, max_pixels)
    if not message_format.startswith("32F"):
        return values
    _, a, b = DEPTH_HEADER.unpack_from(data.data)
    return np.divide(a, values.astype(np.float32) - b, out=np.full(values.shape, np.nan, np.float32), where=values != 0)
