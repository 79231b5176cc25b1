"""Two Dynamixel X servos in position mode (protocol 2.0). Counts are pulses from the center of the revolution."""

import math
import re
from typing import NamedTuple

from dynamixel_sdk import COMM_SUCCESS, Protocol2PacketHandler

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from pan_tilt_pose.heads.head import AxisSpec, CommandRejectedError
from pan_tilt_pose.heads.link import SerialLink
from pan_tilt_pose.heads.servos import CENTER, COUNTS_PER_REVOLUTION, ServoHead


class Register(NamedTuple):
    address: int
    size: int


MODEL, DRIVE_MODE, OPERATING_MODE = Register(0, 2), Register(10, 1), Register(11, 1)
MAX_POSITION, MIN_POSITION, TORQUE = Register(48, 4), Register(52, 4), Register(64, 1)
PROFILE_VELOCITY, GOAL_POSITION, PRESENT_POSITION = Register(112, 4), Register(116, 4), Register(132, 4)
HOMING_OFFSET, PROFILE_ACCELERATION = Register(20, 4), Register(108, 4)

X_MODELS = range(1000, 2000)  # other series have other registers
POSITION_MODE = 3
TIME_PROFILE = 0b100  # in DRIVE_MODE: PROFILE_VELOCITY is then the milliseconds that a move takes
VELOCITY_UNIT = 0.229 * COUNTS_PER_REVOLUTION / 60  # pulses a second
MAX_PROFILE_VALUE = 32737
MAX_HOMING_OFFSET = 1024  # position mode ignores a larger one
HARDWARE_ALERT = 0x80
STATUS_OVERHEAD = 11  # bytes of a status packet that are not data


class DynamixelHead(ServoHead):
    def __init__(self, link: SerialLink, ids: tuple[int, int]) -> None:
        super().__init__(link, ids)
        self._offsets: dict[int, int] = {}
        self._packets = Protocol2PacketHandler()

    def move(self, counts: Array, speeds: Array) -> None:
        for servo, count, speed in zip(self._ids, counts, speeds, strict=True):
            position, goal = self._read_position(servo), round(count) + CENTER
            # The profile comes first: a servo outside its limits moves as soon as it has torque.
            self._write_register(servo, PROFILE_VELOCITY, self._compute_profile(servo, abs(goal - position), speed))
            if not self._has_torque(servo):
                self._write_hold_goal(servo, position)  # the stored goal is stale
                self._write_register(servo, TORQUE, 1)
            self._write_register(servo, GOAL_POSITION, goal)

    def _query_axis(self, servo: int) -> AxisSpec:
        if (model := self._read_register(servo, MODEL)) not in X_MODELS:
            raise GazeError(f"servo {servo} is model {model}, not of the X series")
        if (mode := self._read_register(servo, OPERATING_MODE)) != POSITION_MODE:
            raise GazeError(f"servo {servo} is in operating mode {mode}: set it to {POSITION_MODE}, position control")
        low, high = self._ranges[servo] = (
            self._read_register(servo, MIN_POSITION),
            self._read_register(servo, MAX_POSITION),
        )
        offset = self._read_register(servo, HOMING_OFFSET)
        self._offsets[servo] = offset if abs(offset) <= MAX_HOMING_OFFSET else 0
        is_timed = self._read_register(servo, DRIVE_MODE) & TIME_PROFILE  # with acceleration for half of the time
        min_speed = 2000 * (high - low) / MAX_PROFILE_VALUE if is_timed else VELOCITY_UNIT
        return AxisSpec(math.tau / COUNTS_PER_REVOLUTION, low - CENTER, high - CENTER, min_speed=min_speed)

    def _read_position(self, servo: int) -> int:
        """Without torque the position counts whole revolutions, which enabling torque removes; so does this."""
        position, offset = self._read_register(servo, PRESENT_POSITION), self._offsets[servo]
        wrapped = (position - offset) % COUNTS_PER_REVOLUTION + offset
        return position if wrapped == position or self._read_register(servo, TORQUE) else wrapped

    def _compute_profile(self, servo: int, distance: int, speed: float) -> int:
        """Returns the PROFILE_VELOCITY whose peak speed is at most `speed`."""
        if self._read_register(servo, DRIVE_MODE) & TIME_PROFILE:
            duration = math.ceil(1000 * distance / speed)
            profile = duration + min(self._read_register(servo, PROFILE_ACCELERATION), duration)
        else:
            profile = int(speed / VELOCITY_UNIT)
        return min(max(profile, 1), MAX_PROFILE_VALUE)  # 0 would mean full speed

    def _has_torque(self, servo: int) -> bool:
        return bool(self._read_register(servo, TORQUE))

    def _write_goal(self, servo: int, position: int) -> None:
        self._write_register(servo, GOAL_POSITION, position)

    def _read_register(self, servo: int, register: Register) -> int:
        if not self.link.is_synchronized:
            self._request_register(servo, MODEL)  # no other answer is two bytes long
            self.link.is_synchronized = True
        return self._request_register(servo, register)

    def _request_register(self, servo: int, register: Register) -> int:
        port = _SdkPort(self.link)
        data, result, error = self._packets.readTxRx(port, servo, *register)
        self._check_reply(servo, result, error, port.received - STATUS_OVERHEAD - register.size)
        if error & ~HARDWARE_ALERT:
            raise self.link.make_reply_error(f"servo {servo} answered a read with error {error}")
        return int.from_bytes(bytes(data), "little", signed=register.size == 4)

    def _write_register(self, servo: int, register: Register, value: int) -> None:
        port = _SdkPort(self.link)
        data = list(value.to_bytes(register.size, "little", signed=True))
        result, error = self._packets.writeTxRx(port, servo, *register, data)
        self._check_reply(servo, result, error, port.received - STATUS_OVERHEAD)
        if error & ~HARDWARE_ALERT:
            raise CommandRejectedError(f"servo {servo} rejected a command: {self._packets.getRxPacketError(error)}")

    def _check_reply(self, servo: int, result: int, error: int, excess_bytes: int) -> None:
        """The SDK checks neither that a reply has the size asked for, nor that it came alone."""
        if result != COMM_SUCCESS or excess_bytes:
            raise self.link.make_reply_error(f"a corrupted reply from servo {servo}")
        if error & HARDWARE_ALERT:
            self.warning = f"servo {servo} reports a hardware error, such as overload or heat: reboot it"


class _SdkPort:
    """The SDK's port interface, for one request over our link. Its own port spins a core while it waits."""

    is_using = False

    def __init__(self, link: SerialLink) -> None:
        self._link = link
        self.received = 0

    def writePort(self, packet: list[int]) -> int:
        self._link.send(bytes(packet))
        return len(packet)

    def readPort(self, length: int) -> bytes:
        data = self._link.receive(re.compile(b".{%d}" % max(length, 0), re.DOTALL))
        self.received += len(data)
        return data

    def clearPort(self) -> None:
        """The link clears its input as it sends."""

    def setPacketTimeout(self, length: int) -> None:
        """The link enforces the timeout."""

    def isPacketTimeout(self) -> bool:
        return False
