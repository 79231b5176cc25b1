"""VISCA over UDP: bare packets, or Sony's VISCA over IP with its header and sequence numbers."""

import select
import socket
import struct
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from pan_tilt_pose.heads.link import READ_TIMEOUT, SerialLink

SONY_SCHEME, RAW_SCHEME = "udp", "udp+raw"
DEFAULT_PORTS = {SONY_SCHEME: 52381, RAW_SCHEME: 1259}
HEADER = struct.Struct(">HHI")  # payload type, payload length, sequence number
COMMAND, INQUIRY, REPLY, CONTROL, CONTROL_REPLY = 0x0100, 0x0110, 0x0111, 0x0200, 0x0201
RESET_SEQUENCE, SEQUENCE_ERROR = b"\x01", b"\x0f\x01"


class ViscaUdpLink(SerialLink):
    def _open_port(self) -> Any:
        url = urlsplit(self.url)
        address = url.hostname or "", url.port or DEFAULT_PORTS[url.scheme]
        return _SonyPort(address) if url.scheme == SONY_SCHEME else _DatagramPort(address)


class _DatagramPort:
    """The part of pyserial's interface that SerialLink uses."""

    def __init__(self, address: tuple[str, int]) -> None:
        family, _, _, _, resolved = socket.getaddrinfo(*address, type=socket.SOCK_DGRAM)[0]
        self._address: tuple[Any, ...] = resolved
        self._socket = socket.socket(family, socket.SOCK_DGRAM)
        if address[1] == DEFAULT_PORTS[SONY_SCHEME]:  # some cameras reply to this port, not to the sender's
            with suppress(OSError):
                self._socket.bind(("", address[1]))

    @property
    def in_waiting(self) -> int:
        return len(select.select([self._socket], [], [], 0)[0])

    def read(self, _size: int) -> bytes:
        """Returns one datagram of the camera, or nothing."""
        if not select.select([self._socket], [], [], READ_TIMEOUT)[0]:
            return b""
        datagram, sender = self._socket.recvfrom(2048)
        return datagram if sender[0] == self._address[0] else b""

    def write(self, packet: bytes) -> None:
        self._socket.sendto(packet, self._address)

    def close(self) -> None:
        self._socket.close()


class _SonyPort(_DatagramPort):
    """Passes on only the replies to the last request, so that late and duplicated ones are dropped."""

    _sequence = 0  # of the last request; 0 until the camera's counter has been reset

    def read(self, size: int) -> bytes:
        if len(datagram := super().read(size)) < HEADER.size:
            return b""
        (payload_type, _, sequence), payload = HEADER.unpack_from(datagram), datagram[HEADER.size :]
        if payload_type in (CONTROL, CONTROL_REPLY) and payload == SEQUENCE_ERROR:
            self._sequence = 0
        return payload if payload_type == REPLY and sequence == self._sequence else b""

    def write(self, packet: bytes) -> None:
        if not self._sequence:
            super().write(HEADER.pack(CONTROL, 1, 0) + RESET_SEQUENCE)
        self._sequence = (self._sequence + 1) % 2**32
        super().write(HEADER.pack(INQUIRY if packet[1] == 0x09 else COMMAND, len(packet), self._sequence) + packet)
