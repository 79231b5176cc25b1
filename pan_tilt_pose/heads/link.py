"""Requests and replies over a serial port or a pyserial URL."""

import errno
import re
import termios
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import serial

from gaze_common.errors import GazeError
from pan_tilt_pose.heads.head import AxisSample, HeadProtocol, LinkError, ReplyError

BITS_PER_BYTE = 10  # 8N1
READ_TIMEOUT = 0.02  # seconds that one read may block
ACCESS_ERRORS = {  # the port exists, so these replace an earlier LinkError as the reported fault
    errno.EACCES: "permission denied; join the group dialout",
    errno.EWOULDBLOCK: "another program has locked it",
}


class SerialLink:
    """Replies come in the order of their requests, but any of them may be late or lost.

    A reply error clears `is_synchronized`. A protocol then sends a query with a unique reply format, discards all
    input before that reply, and sets the flag again, so that a late reply is never matched to a later request.
    """

    def __init__(self, url: str, baud: int, timeout: float, clock: Callable[[], float] = time.time) -> None:
        if "://" in url and "@" in url:  # errors name the URL
            raise GazeError("parameter port has credentials, which only the protocol onvif takes")
        self.url, self.baud, self.timeout = url, baud, timeout
        self.is_synchronized = False
        self._clock = clock
        self._port = serial.Serial()
        self._buffer = b""
        self._sent_at = self._deadline = 0.0
        self._request_size = self._reply_size = 0

    def open(self) -> None:
        self.is_synchronized, self._buffer = False, b""
        with self._translate_errors("cannot open"):
            self._port = self._open_port()

    def _open_port(self) -> Any:
        url = re.sub("^tcp:", "socket:", self.url)
        write_timeout = None if url.lower().startswith("rfc2217:") else self.timeout  # pyserial has none for it
        return serial.serial_for_url(url, self.baud, timeout=READ_TIMEOUT, write_timeout=write_timeout, exclusive=True)

    def close(self) -> None:
        with suppress(OSError):
            self._port.close()

    def drain(self) -> bytes:
        """Returns and clears the unread input. Sends nothing, but detects a disconnected port."""
        self._deadline = time.monotonic() + self.timeout
        with self._translate_errors("lost"):
            while self._port.in_waiting and time.monotonic() < self._deadline:
                self._buffer += self._port.read(self._port.in_waiting)
        unread, self._buffer = self._buffer, b""
        return unread

    def send(self, request: bytes) -> bytes:
        """Sends a request, and returns the input received before it, which cannot be its reply."""
        unread = self.drain()
        self._sent_at, self._request_size, self._reply_size = self._clock(), len(request), 0
        with self._translate_errors("lost"):
            self._port.write(request)
        return unread

    def receive(self, pattern: re.Pattern[bytes]) -> bytes:
        """Returns the next matching bytes, and drops those before. All replies to a request share one timeout."""
        while not (match := pattern.search(self._buffer)):
            if time.monotonic() > self._deadline:
                raise self.make_reply_error(
                    f"an incomplete reply {self._buffer[-40:]!r}" if self._buffer else "reply timeout"
                )
            with self._translate_errors("lost"):
                self._buffer += self._port.read(self._port.in_waiting or 1)
        self._buffer = self._buffer[match.end() :]
        self._reply_size += match.end()
        return match[0]

    def make_reply_error(self, message: str) -> ReplyError:
        """Returns the error for a missing or invalid reply, and clears `is_synchronized`."""
        self.is_synchronized = False
        return ReplyError(message)

    def make_sample(self, count: float) -> AxisSample:
        """Stamps a position just received, between the request's last byte and the reply's first."""
        elapsed = self._clock() - self._sent_at
        size = self._request_size + self._reply_size
        byte_duration = min(BITS_PER_BYTE / self.baud, elapsed / size)  # TCP and pseudo-terminals exceed `baud`
        uncertainty = (elapsed - size * byte_duration) / 2
        return AxisSample(count, self._sent_at + self._request_size * byte_duration + uncertainty, uncertainty)

    @contextmanager
    def _translate_errors(self, failure: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, termios.error) as error:
            error_number, message = getattr(error, "errno", 0), f"{failure} the head's port {self.url}"
            if error_number in ACCESS_ERRORS:
                raise GazeError(f"{message}: {ACCESS_ERRORS[error_number]}") from error
            raise LinkError(f"{message}: {'no such device' if error_number == errno.ENOENT else error}") from error


class SerialHead(HeadProtocol):
    """A head that is connected through a SerialLink."""

    def __init__(self, link: SerialLink, hint: str = "") -> None:
        self.link = link
        self.timeout_message = (
            f"no valid reply from {link.url} at {link.baud} baud: check power, cable, protocol and baud{hint}"
        )

    def close(self) -> None:
        self.link.close()
