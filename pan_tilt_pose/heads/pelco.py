"""Pelco-D heads that take absolute positions. Counts are hundredths of a degree, to the right and downwards."""

import math
import re
import time

from gaze_common.arrays import Array
from pan_tilt_pose.heads.head import AxisSample, AxisSpec
from pan_tilt_pose.heads.link import BITS_PER_BYTE, SerialHead, SerialLink

COUNTS_PER_REVOLUTION = 36000
HALF_REVOLUTION = COUNTS_PER_REVOLUTION // 2
MAX_TRAVEL = 15000  # well under half a revolution, as a head without end stops may take the shortest path
STOP, SET_PAN, SET_TILT, QUERY_PAN, QUERY_TILT = 0x00, 0x4B, 0x4D, 0x51, 0x53
SET_ZOOM, QUERY_ZOOM = 0x4F, 0x55
REPLY_CODES = {QUERY_PAN: 0x59, QUERY_TILT: 0x5B, QUERY_ZOOM: 0x5D}
TURNAROUND_TIME = 0.02  # seconds for a head to begin an acknowledgement


def encode_packet(address: int, command: int, value: int = 0) -> bytes:
    body = bytes([address, 0, command]) + value.to_bytes(2, "big")
    return b"\xff" + body + bytes([sum(body) % 256])


class PelcoHead(SerialHead):
    def __init__(self, link: SerialLink, address: int, zoom_max_count: int = 0) -> None:
        super().__init__(link, ", and address; set reports_position to false if the head answers no queries")
        self._address, self._zoom_max_count, self.has_zoom = address, zoom_max_count, zoom_max_count > 0
        self._sync_query = QUERY_TILT  # must differ from the query whose reply is overdue

    def open(self) -> tuple[AxisSpec, AxisSpec]:
        self.link.open()
        self.halt()
        axis = AxisSpec(
            -math.tau / COUNTS_PER_REVOLUTION,
            1 - HALF_REVOLUTION,
            HALF_REVOLUTION - 1,
            max_travel=MAX_TRAVEL,
            min_speed=math.inf,
        )
        return axis, axis

    def read(self) -> tuple[AxisSample, AxisSample]:
        if not self.link.is_synchronized:
            self._query(self._sync_query)
            self.link.is_synchronized = True
        self._sync_query = QUERY_TILT
        pan = self._query_angle(QUERY_PAN)
        self._sync_query = QUERY_PAN
        return pan, self._query_angle(QUERY_TILT)

    def read_zoom(self) -> float:
        return self._query(QUERY_ZOOM) / self._zoom_max_count

    def move(self, counts: Array, speeds: Array) -> None:
        self._send_command(SET_PAN, round(counts[0]) % COUNTS_PER_REVOLUTION)
        self._send_command(SET_TILT, round(counts[1]) % COUNTS_PER_REVOLUTION)

    def move_and_zoom(self, counts: Array, speeds: Array, zoom: float) -> None:
        self.move(counts, speeds)
        self._send_command(SET_ZOOM, round(zoom * self._zoom_max_count))

    def halt(self) -> None:
        self._send_command(STOP)

    def _send_command(self, command: int, value: int = 0) -> None:
        """Some heads acknowledge in four bytes and some do not; on a half-duplex line wait for it regardless."""
        self.link.send(encode_packet(self._address, command, value))
        time.sleep((7 + 4) * BITS_PER_BYTE / self.link.baud + TURNAROUND_TIME)

    def _query_angle(self, query: int) -> AxisSample:
        if (value := self._query(query)) >= COUNTS_PER_REVOLUTION:
            raise self.link.make_reply_error(f"the angle {value} exceeds one revolution")
        return self.link.make_sample((value + HALF_REVOLUTION) % COUNTS_PER_REVOLUTION - HALF_REVOLUTION)

    def _query(self, query: int) -> int:
        self.link.send(encode_packet(self._address, query))
        prefix = encode_packet(self._address, REPLY_CODES[query])[:4]
        reply = self.link.receive(re.compile(re.escape(prefix) + b"...", re.DOTALL))
        value = int.from_bytes(reply[4:6], "big")
        if reply != encode_packet(self._address, REPLY_CODES[query], value):
            raise self.link.make_reply_error(f"a wrong checksum in {reply.hex(' ')}")
        return value
