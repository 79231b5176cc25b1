"""Run-length and variable-length coded depth (RVL), as compressed_depth_image_transport sends it."""

import struct

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.kernels import compile_kernel
from gaze_common.limits import check_pixels


def decode_rvl(payload: Array, max_pixels: int) -> Array:
    """Returns 2D uint16 from bytes that hold the width, the height, then 32-bit words of code."""
    width, height = struct.unpack_from("<II", payload.data)
    check_pixels(width, height, max_pixels)
    words = payload[8 : len(payload) // 4 * 4].copy().view(np.uint32)
    pixels = np.zeros(height * width, np.uint16)
    if not _decode_words(words, pixels):
        raise GazeError("the RVL depth image is damaged or truncated")
    return pixels.reshape(height, width)


@compile_kernel()
def _decode_words(words: Array, pixels: Array) -> bool:
    """Whether the code filled `pixels` exactly.

    It repeats: a count of zeros, a count of measurements, and that many zigzag-coded differences. Each value is a
    run of nibbles with three bits of value, least significant first, and a top bit that says another follows.
    """
    pixel_count = depth = value = shift = 0
    pending = -1  # differences still to come: -1 before the count of zeros, 0 before the count of measurements
    for index in range(8 * len(words)):
        nibble = (int(words[index >> 3]) >> (28 - 4 * (index & 7))) & 15
        value |= (nibble & 7) << shift
        shift += 3
        if nibble & 8:
            if shift > 30:
                return False
            continue
        if pending < 0:
            pixel_count += value
            pending = 0
        elif pending == 0:
            pending = value if value else -1
        else:
            depth += (value >> 1) ^ -(value & 1)
            pixels[pixel_count] = depth
            pixel_count += 1
            pending = pending - 1 if pending > 1 else -1
        if pixel_count + max(pending, 0) >= len(pixels) and (pending <= 0 or pixel_count + pending > len(pixels)):
            return pixel_count == len(pixels) and pending <= 0
        value = shift = 0
    return False
