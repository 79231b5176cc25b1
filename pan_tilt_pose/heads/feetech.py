"""Two Feetech STS servos in position mode. Counts are steps from the center of the revolution."""

import math
import re
import struct

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from pan_tilt_pose.heads.head import AxisSpec
from pan_tilt_pose.heads.servos import CENTER, COUNTS_PER_REVOLUTION, ServoHead

READ, WRITE = 2, 3
MODEL, LIMITS, MODE, TORQUE, GOAL, PRESENT_POSITION = 3, 9, 33, 40, 42, 56  # register addresses
MODELS = {777: "STS3215", 2825: "STS3250"}  # the SCS series is big-endian and has another scale
SIGN_BIT = 0x8000
MIN_SPEED = 50  # steps a second: the servo's resolution of speed; 0 would mean full speed


def encode_packet(servo: int, body: bytes) -> bytes:
    """`body` is an instruction or a status byte, and its data."""
    content = bytes([servo, len(body) + 1]) + body
    return b"\xff\xff" + content + bytes([~sum(content) & 0xFF])


class FeetechHead(ServoHead):
    def move(self, counts: Array, speeds: Array) -> None:
        for servo, count, speed in zip(self._ids, counts, speeds, strict=True):
            # Goal, time and speed in one write, before torque: neither a stale goal nor a stale speed takes effect.
            profile = struct.pack("<HHH", round(count) + CENTER, 0, min(max(int(speed), MIN_SPEED), SIGN_BIT - 1))
            self._request(servo, bytes([WRITE, GOAL]) + profile, 0)
            self._request(servo, bytes([WRITE, TORQUE, 1]), 0)

    def _has_torque(self, servo: int) -> bool:
        return self._read_registers(servo, TORQUE, "B") == (1,)

    def _write_goal(self, servo: int, position: int) -> None:
        self._request(servo, bytes([WRITE, GOAL]) + struct.pack("<H", position), 0)

    def _query_axis(self, servo: int) -> AxisSpec:
        if (model := self._read_registers(servo, MODEL, "<H")[0]) not in MODELS:
            raise GazeError(f"servo {servo} is model {model}, expected {' or '.join(MODELS.values())}")
        (mode,) = self._read_registers(servo, MODE, "B")
        low, high = self._ranges[servo] = self._read_registers(servo, LIMITS, "<HH")
        if mode or not low < high < COUNTS_PER_REVOLUTION:
            raise GazeError(
                f"servo {servo} has mode {mode} and the limits {low} to {high}: "
                "set mode 0, position control, and limits within one revolution"
            )
        return AxisSpec(math.tau / COUNTS_PER_REVOLUTION, low - CENTER, high - CENTER, min_speed=MIN_SPEED)

    def _read_position(self, servo: int) -> int:
        (value,) = self._read_registers(servo, PRESENT_POSITION, "<H")
        return SIGN_BIT - value if value & SIGN_BIT else value

    def _read_registers(self, servo: int, address: int, layout: str) -> tuple[int, ...]:
        if not self.link.is_synchronized:
            self._request(servo, bytes([READ, MODEL, 3]), 3)  # no other reply has three bytes
            self.link.is_synchronized = True
        size = struct.calcsize(layout)
        return struct.unpack(layout, self._request(servo, bytes([READ, address, size]), size))

    def _request(self, servo: int, body: bytes, data_size: int) -> bytes:
        self.link.send(encode_packet(servo, body))
        prefix = re.escape(bytes([0xFF, 0xFF, servo, data_size + 2]))
        reply = self.link.receive(re.compile(prefix + b".{%d}" % (data_size + 2), re.DOTALL))
        if reply != encode_packet(servo, reply[4:-1]):
            raise self.link.make_reply_error(f"a wrong checksum in {reply.hex(' ')}")
        if reply[4]:
            self.warning = f"servo {servo} reports the fault {reply[4]:#04x}, such as overload, heat or voltage"
        return reply[5:-1]
