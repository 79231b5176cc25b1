"""Images in the ROS 1 bags of the RealSense SDK, which appends the depth unit to the standard message."""

import struct

import numpy as np

from gaze_common.messages.images import SATURATED_DEPTH


def standardise_image(data: bytes) -> bytes:
    """Returns a ROS 1 Image without an appended unit. Depth in a unit other than millimetres becomes 32FC1 metres."""
    size_offset = 16 + struct.unpack_from("<I", data, 12)[0]  # after the header
    height, width, encoding_length = struct.unpack_from("<III", data, size_offset)
    encoding, _, step, length = struct.unpack_from(f"<{encoding_length}sBII", data, size_offset + 12)
    start = size_offset + 21 + encoding_length
    if len(data) != start + length + 4:
        return data
    (unit,) = struct.unpack_from("<f", data, start + length)  # metres; zero unless this is depth
    if encoding not in (b"mono16", b"16UC1") or not unit > 0 or np.isclose(unit, 0.001):
        return data[:-4]
    counts = np.ndarray((height, width), "<u2", data, start, (step, 2))
    depth = np.where(counts == SATURATED_DEPTH, 0, counts * unit).astype("<f4")
    return data[: size_offset + 8] + struct.pack("<I5sBII", 5, b"32FC1", 0, 4 * width, depth.nbytes) + depth.tobytes()
