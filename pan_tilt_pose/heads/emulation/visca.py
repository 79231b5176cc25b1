"""Emulates a VISCA camera with pan, tilt and zoom."""

import time

import numpy as np

from pan_tilt_pose.heads.emulation.mechanism import Mechanism
from pan_tilt_pose.heads.visca import MODELS, OPTICAL_ZOOM_COUNT, ViscaModel, decode_nibbles, encode_nibbles

MOTOR_SPEEDS = np.radians([300.0, 300.0])
ZOOM_SPEEDS = np.array([2.0, 2.0])  # ranges a second
ACK, COMPLETION, SYNTAX_ERROR, NOT_POSSIBLE = b"\x41", b"\x51", b"\x60\x02", b"\x61\x41"


class ViscaEmulator:
    """Has the address 1. It rejects a move during another, and reports a move's end just before its next reply."""

    def __init__(self, model: ViscaModel = MODELS["srg-300h"], backlash: float = 0.0) -> None:
        self.mechanism = Mechanism(backlash)
        self.lens = Mechanism()  # its first axis is the zoom, from 0 to 1
        self._model, self._buffer, self._is_busy = model, b"", False
        self._scale = np.radians([model.pan_sign, 1] / np.array(model.counts_per_deg))

    def get_zoom(self, stamp: float | None = None) -> float:
        return float(self.lens.get_motor_angles(stamp)[0])

    def respond(self, received: bytes) -> bytes:
        *packets, self._buffer = (self._buffer + received).split(b"\xff")
        return b"".join(b"\x90" + reply + b"\xff" for packet in packets for reply in self._execute_packet(packet))

    def _execute_packet(self, packet: bytes) -> list[bytes]:
        if packet[:1] != b"\x81":
            return []
        has_ended = self._is_busy and np.array_equal(
            self.mechanism.get_motor_angles(time.time()), self.mechanism.target
        )
        self._is_busy &= not has_ended
        return [COMPLETION] * has_ended + self._execute_command(packet[1:4].hex(), packet[4:])

    def _execute_command(self, command: str, data: bytes) -> list[bytes]:
        pan_nibbles, tilt_nibbles = self._model.nibble_counts
        match command:
            case "090612":
                pan, tilt = map(round, self.mechanism.get_motor_angles() / self._scale)
                return [b"\x50" + encode_nibbles(pan, pan_nibbles) + encode_nibbles(tilt, tilt_nibbles)]
            case "090447":
                return [b"\x50" + encode_nibbles(round(self.get_zoom() * OPTICAL_ZOOM_COUNT), 4)]
            case "090400":
                return [b"\x50\x02"]
            case "010602" if (
                len(data) == 2 + pan_nibbles + tilt_nibbles and bool(data[1]) == self._model.has_tilt_speed
            ):
                if self._is_busy:
                    return [NOT_POSSIBLE]
                counts = decode_nibbles(data[2:-tilt_nibbles]), decode_nibbles(data[-tilt_nibbles:])
                self.mechanism.move(counts * self._scale, MOTOR_SPEEDS)
                self._is_busy = True
                return [ACK]
            case "010447" if len(data) == 4:
                self.lens.move((decode_nibbles(data) / OPTICAL_ZOOM_COUNT, 0), ZOOM_SPEEDS)
            case "010407":
                self.lens.halt()
            case "010001":
                self.mechanism.halt()
                self._is_busy = False
                return [b"\x50"]
            case "010601" if data.endswith(b"\x03\x03"):
                pass
            case _:
                return [SYNTAX_ERROR]
        return [ACK, COMPLETION]
