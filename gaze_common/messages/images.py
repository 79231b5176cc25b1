"""Image and CompressedImage messages."""

import re
from typing import Any

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.limits import MAX_FRAME_PIXELS, MAX_POINTS, check_pixels
from gaze_common.messages.zstd import decompress_zstd, read_zstd_layout

CHANNELS = {  # by family of encodings
    **dict.fromkeys(("mono", "bayer_rggb", "bayer_bggr", "bayer_gbrg", "bayer_grbg", "nv12", "nv21"), 1),
    **dict.fromkeys(("uyvy", "yuv422", "yuyv", "yuv422_yuy2"), 2),
    **{"bgr": 3, "rgb": 3, "bgra": 4, "rgba": 4},
}
GENERIC_TYPES = {"8U": "u1", "8S": "i1", "16U": "u2", "16S": "i2", "32S": "i4", "32F": "f4", "64F": "f8"}
DEPTH_ENCODINGS = ("16UC1", "32FC1", "64FC1")
SATURATED_DEPTH = 65535  # some sensors' 16-bit value for no return


def get_encoding(message: Any) -> str:
    """Returns the encoding of an Image, or the one that a CompressedImage had before compression."""
    if is_passthrough(message):
        return str((message if hasattr(message, "encoding") else read_zstd_layout(message)).encoding)
    return str(message.format.partition(";")[0].strip())


def is_passthrough(message: Any) -> bool:
    """Whether the message holds the camera's own pixel layout, which JPEG and PNG transports convert."""
    return hasattr(message, "encoding") or message.format == "zstd"


def strip_bit_depth(encoding: str) -> str:
    """Returns the encoding without its bit depth."""
    return re.sub(r"(8|16)$", "", encoding)


def decode_image(message: Any, max_pixels: int = MAX_FRAME_PIXELS) -> Array:
    """Returns the pixels as cv_bridge's passthrough does; compressed colour is BGR. May share the message's memory."""
    if is_passthrough(message):
        return _decode_raw(
            message if hasattr(message, "encoding") else decompress_zstd(message, max_pixels), max_pixels
        )
    from gaze_common.messages.compressed import decompress_image  # imports OpenCV

    return decompress_image(message, max_pixels)


def decode_depth(message: Any) -> Array:
    """Returns 2D float32 metres along the optical axis, NaN for no return. 16-bit images hold millimetres."""
    image = decode_image(message, MAX_POINTS)
    if image.ndim != 2 or image.dtype not in (np.uint16, np.float32, np.float64):
        raise GazeError(f"a depth image is 16UC1 or 32FC1, not {get_encoding(message)}")
    depth = image.astype(np.float32)
    max_depth = np.float32(np.inf)
    if image.dtype == np.uint16:
        depth /= 1000
        max_depth = np.float32(SATURATED_DEPTH) / np.float32(1000)
    return np.where((depth > 0) & (depth < max_depth), depth, np.float32(np.nan))


def _parse_encoding(encoding: str) -> tuple[str, int]:
    """Returns the numpy type and the channel count of an encoding."""
    if (generic := re.fullmatch(r"(\d+[USF])(?:C([1-9]\d*))?", encoding)) and generic[1] in GENERIC_TYPES:
        return GENERIC_TYPES[generic[1]], int(generic[2] or 1)
    if (family := strip_bit_depth(encoding)) not in CHANNELS:
        raise GazeError(f"the image encoding {encoding!r} is unknown; use mono, RGB, BGR, Bayer or YUV")
    return "u2" if encoding.endswith("16") else "u1", CHANNELS[family]


def _decode_raw(message: Any, max_pixels: int) -> Array:
    type_code, channel_count = _parse_encoding(message.encoding)
    dtype = np.dtype((">" if message.is_bigendian else "<") + type_code)
    width, height, step = message.width, message.height, message.step
    check_pixels(width, height, max_pixels)
    row_count = height * 3 // 2 if message.encoding in ("nv12", "nv21") else height  # the colour plane follows the grey
    pixel_size = channel_count * dtype.itemsize
    if step < width * pixel_size or len(message.data) < row_count * step:
        raise GazeError(
            f"a {width}x{height} {message.encoding} image does not fit in {len(message.data)} bytes with step {step}"
        )
    image = np.ndarray(
        (row_count, width, channel_count), dtype, message.data, strides=(step, pixel_size, dtype.itemsize)
    )
    return np.require(image[..., 0] if channel_count == 1 else image, type_code, "A")  # OpenCV misreads unaligned rows
