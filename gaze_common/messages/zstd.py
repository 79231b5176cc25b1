"""The `zstd` image transport: an Image's layout, then its data in zlib (Jazzy) or Zstandard (later releases)."""

import struct
from types import SimpleNamespace
from typing import Any

from gaze_common.errors import GazeError
from gaze_common.formats.compression import ZSTD_MAGIC, decompress_prefix
from gaze_common.limits import check_chunk_size, check_pixels

HEADER = struct.Struct("<IIBII")  # height, width, is_bigendian, step, length of the encoding


def read_zstd_layout(message: Any) -> SimpleNamespace:
    """Returns the fields of the original Image, with `data` still compressed."""
    data = memoryview(message.data)
    if len(data) < HEADER.size:
        raise GazeError("the zstd image is truncated")
    height, width, is_bigendian, step, length = HEADER.unpack_from(data)
    encoding = bytes(data[HEADER.size :][: min(length, 100)]).decode(errors="replace")
    payload = data[HEADER.size + length :]
    return SimpleNamespace(
        height=height, width=width, is_bigendian=is_bigendian, step=step, encoding=encoding, data=payload
    )


def decompress_zstd(message: Any, max_pixels: int) -> SimpleNamespace:
    """Returns the fields of the original Image."""
    image = read_zstd_layout(message)
    check_pixels(image.width, image.height, max_pixels)
    check_chunk_size(image.height * image.step)
    try:  # NV12's chroma plane adds half the rows
        codec = "zstd" if image.data[:4] == ZSTD_MAGIC else "zlib"
        image.data = decompress_prefix(image.data, codec, image.height * image.step * 3 // 2 + 1)
    except Exception as error:  # each codec has its own error type
        raise GazeError(f"the zstd image is damaged ({error})") from error
    return image
