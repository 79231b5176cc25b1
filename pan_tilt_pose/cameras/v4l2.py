"""Reads a V4L2 device's current settings, which OpenCV replaces with 640x480 at 30 Hz when it opens the device."""

import fcntl
import os
import struct
from contextlib import suppress
from typing import NamedTuple

VIDEO_CAPTURE = 1  # the buffer type
GET_FORMAT, GET_PARAMETERS = 4, 21  # the numbers of VIDIOC_G_FMT and VIDIOC_G_PARM
FORMAT = struct.Struct("@I0P3I188x")  # v4l2_format: type, then width, height and fourcc in a union that holds pointers
PARAMETERS = struct.Struct("@I8x2I184x")  # v4l2_streamparm: type, and seconds a frame as a fraction


class DeviceSettings(NamedTuple):
    """0 is unset or unknown."""

    fourcc: int = 0
    width: int = 0
    height: int = 0
    rate: float = 0.0


def read_device_settings(path: str) -> DeviceSettings:
    """A device that cannot be opened or queried gives zeros."""
    settings = DeviceSettings()
    with suppress(OSError), os.fdopen(os.open(path, os.O_RDWR | os.O_NONBLOCK), "rb", buffering=0) as device:
        width, height, fourcc = _query_device(device.fileno(), GET_FORMAT, FORMAT)
        settings = DeviceSettings(fourcc, width, height)
        numerator, denominator = _query_device(device.fileno(), GET_PARAMETERS, PARAMETERS)
        settings = settings._replace(rate=numerator and denominator / numerator)
    return settings


def _query_device(descriptor: int, number: int, layout: struct.Struct) -> tuple[int, ...]:
    request = 3 << 30 | layout.size << 16 | ord("V") << 8 | number  # _IOWR
    return layout.unpack(fcntl.ioctl(descriptor, request, struct.pack("@I", VIDEO_CAPTURE).ljust(layout.size, b"\0")))[
        1:
    ]
