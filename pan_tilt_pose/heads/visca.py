"""Sony VISCA cameras over a serial line, TCP or UDP. The scale, width and pan sign of counts depend on the model."""

import math
import re
from dataclasses import dataclass

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from pan_tilt_pose.heads.head import AxisSample, AxisSpec, CommandRejectedError
from pan_tilt_pose.heads.link import SerialHead, SerialLink

ASSIGN_ADDRESSES = bytes.fromhex("88 30 01 FF")
CLEAR, STOP, MOVE = bytes.fromhex("01 00 01"), bytes.fromhex("01 06 01 01 01 03 03"), bytes.fromhex("01 06 02")
QUERY_POSITION, QUERY_POWER = bytes.fromhex("09 06 12"), bytes.fromhex("09 04 00")
SET_ZOOM, STOP_ZOOM, QUERY_ZOOM = bytes.fromhex("01 04 47"), bytes.fromhex("01 04 07 00"), bytes.fromhex("09 04 47")
ACK, COMPLETION, ERROR = 0x40, 0x50, 0x60  # a reply's second byte; the low nibble may name a socket
ERROR_MESSAGES = {0x02: "syntax error", 0x03: "both sockets are busy", 0x41: "not possible now"}
MAX_TILT_SPEED = 0x14
OPTICAL_ZOOM_COUNT = 0x4000  # on most models; digital zoom lies beyond it


@dataclass(frozen=True)
class ViscaModel:
    counts_per_deg: tuple[float, float]
    nibble_counts: tuple[int, int] = (4, 4)
    pan_sign: int = -1  # 1 where counts increase to the left
    has_tilt_speed: bool = True  # otherwise that byte must be 0


MODELS = {
    "evi-d30": ViscaModel((8.8, 12.0)),
    "evi-d70": ViscaModel((13.33, 13.33)),
    **dict.fromkeys(("evi-d80", "evi-d90"), ViscaModel((45.33, 45.33))),
    **dict.fromkeys(("srg-120dh", "srg-300h", "srg-300se"), ViscaModel((51.2, 51.2))),
    **dict.fromkeys(("brc-x400", "srg-a40", "srg-x40uh"), ViscaModel((51.2, 51.2), has_tilt_speed=False)),
    "brc-x1000": ViscaModel((235.9, 235.9), (5, 4), pan_sign=1),
    "srg-360she": ViscaModel((512.0, 512.0), (5, 5), has_tilt_speed=False),
    "ilme-fr7": ViscaModel((235.9, 235.9), (5, 5)),
    "brc-am7": ViscaModel((1000.0, 1000.0), (5, 5)),
}


def encode_nibbles(value: int, count: int) -> bytes:
    """Two's complement, a nibble to a byte, the highest first."""
    return bytes(value >> shift & 0xF for shift in range(4 * count - 4, -4, -4))


def decode_nibbles(nibbles: bytes) -> int:
    value = sum(nibble << 4 * index for index, nibble in enumerate(reversed(nibbles)))
    return value - (1 << 4 * len(nibbles)) * (nibbles[0] >= 8)


class ViscaHead(SerialHead):
    has_checksum = False

    def __init__(
        self, link: SerialLink, address: int, speed_code: int, model: ViscaModel, zoom_max_count: int = 0
    ) -> None:
        if not 1 <= address <= 7:
            raise GazeError(f"parameter address must be from 1 to 7 for visca, not {address}")
        super().__init__(link, ", address and visca_model; udp:// adds Sony's header, and udp+raw:// does not")
        self._is_networked = link.url.startswith(("tcp:", "udp"))  # socket:// may be a serial server's chain of cameras
        self._header = bytes([0x80 + address])
        # Over a network there is one camera, and some firmware replies with another address.
        sender = rb"[\x90-\xf0]" if self._is_networked else re.escape(bytes([0x80 + 16 * address]))
        self._packet = re.compile(sender + rb"[^\xff]+\xff")
        self._speeds = bytes([speed_code, min(speed_code, MAX_TILT_SPEED) * model.has_tilt_speed])
        self._model, self._zoom_max_count, self.has_zoom = model, zoom_max_count, zoom_max_count > 0

    def open(self) -> tuple[AxisSpec, AxisSpec]:
        self.link.open()
        if not self._is_networked:
            self.link.send(ASSIGN_ADDRESSES)
        self.halt()
        model, axes = self._model, []
        for sign, counts, nibbles in zip((model.pan_sign, 1), model.counts_per_deg, model.nibble_counts, strict=True):
            limit = 8 * 16 ** (nibbles - 1) - 1
            axes.append(AxisSpec(math.radians(sign / counts), -limit, limit, min_speed=math.inf))
        return axes[0], axes[1]

    def read(self) -> tuple[AxisSample, AxisSample]:
        if not self.link.is_synchronized:
            self._send(QUERY_POWER)
            while len(self._read_inquiry_data()) != 1:
                pass
            self.link.is_synchronized = True
        pan_nibbles, tilt_nibbles = self._model.nibble_counts
        nibbles = self._query_nibbles(QUERY_POSITION, pan_nibbles + tilt_nibbles)
        pan, tilt = decode_nibbles(nibbles[:pan_nibbles]), decode_nibbles(nibbles[pan_nibbles:])
        return self.link.make_sample(pan), self.link.make_sample(tilt)

    def read_zoom(self) -> float:
        return decode_nibbles(b"\0" + self._query_nibbles(QUERY_ZOOM, 4)) / self._zoom_max_count

    def move_and_zoom(self, counts: Array, speeds: Array, zoom: float) -> None:
        self.move(counts, speeds)
        self._send_command(SET_ZOOM + encode_nibbles(round(zoom * self._zoom_max_count), 4))

    def move(self, counts: Array, speeds: Array) -> None:
        target = b"".join(map(encode_nibbles, map(round, counts), self._model.nibble_counts))
        try:
            self._send_command(MOVE + self._speeds + target)
        except CommandRejectedError:  # some cameras reject a target during a move
            self.halt()
            self._send_command(MOVE + self._speeds + target)

    def halt(self) -> None:
        self._send(CLEAR)  # frees both sockets, which ends an absolute move
        while self._read_reply() != bytes([COMPLETION]):
            pass
        self._send_command(STOP)
        if self.has_zoom:
            self._send_command(STOP_ZOOM)

    def _query_nibbles(self, query: bytes, count: int) -> bytes:
        self._send(query)
        nibbles = self._read_inquiry_data()
        if len(nibbles) != count or max(nibbles) > 0xF:
            raise self.link.make_reply_error(f"{len(nibbles)} nibbles, expected {count}: {nibbles[:16].hex(' ')}")
        return nibbles

    def _send_command(self, body: bytes) -> None:
        """Waits until the camera accepts it, not until it is done."""
        self._send(body)
        while (reply := self._read_reply())[0] & 0xF0 != ACK:
            if reply[0] & 0xF0 == ERROR and reply[-1] in ERROR_MESSAGES:
                raise CommandRejectedError(f"the camera rejected a command: {ERROR_MESSAGES[reply[-1]]}")

    def _read_inquiry_data(self) -> bytes:
        """Returns the next inquiry reply's data, skipping the completions of earlier commands."""
        while (reply := self._read_reply())[0] != COMPLETION or len(reply) == 1:
            pass
        return reply[1:]

    def _send(self, body: bytes) -> None:
        self.link.send(self._header + body + b"\xff")

    def _read_reply(self) -> bytes:
        return self.link.receive(self._packet)[1:-1]
