"""FLIR / Directed Perception units, in their ASCII protocol, over serial or TCP."""

import math
import re
from contextlib import suppress

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from pan_tilt_pose.heads.head import AxisSample, AxisSpec, CommandRejectedError, ReplyError
from pan_tilt_pose.heads.link import SerialHead, SerialLink

ARC_SECOND = math.pi / 648000
SAFE_SPEED_FRACTION = 0.7  # of the advertised maximum speed, at which the motors lose steps
AXES = ("P", "T")

_LINE = re.compile(rb"[^\r\n]+[\r\n]")
_LIMIT_EVENT = re.compile(r"![PT]")  # unsolicited, and without a line terminator
_MODE = re.compile(r"\*.*(terse|verbose)", re.IGNORECASE)
_NUMBER = re.compile(  # a bare value, or one in a sentence that names the axis or the unit
    r"\* (?:\w+ (?P<axis>pan|tilt) \w+ is )?(?P<value>-?\d+(?:\.\d+)?)(?: seconds arc [a-z ]+| pos[a-z]*/sec)?",
    re.IGNORECASE,
)


class FlirHead(SerialHead):
    has_checksum = False

    def __init__(self, link: SerialLink) -> None:
        super().__init__(link)
        self._min_speeds: dict[str, float] = {}
        self._speeds: dict[str, int] = {}

    def open(self) -> tuple[AxisSpec, AxisSpec]:
        self.link.open()
        self._speeds.clear()
        with suppress(ReplyError):  # a unit ignores input while it prints its banner; `_request` retries
            self._synchronize()
        for request in ("H", "ED", "FT", "CI"):  # halt, no echo, terse replies, position control
            self._request(request)
        return self._query_axis("P"), self._query_axis("T")

    def read(self) -> tuple[AxisSample, AxisSample]:
        return self._query_position("P"), self._query_position("T")

    def move(self, counts: Array, speeds: Array) -> None:
        for axis, requested in zip(AXES, speeds, strict=True):
            speed = round(max(requested, self._min_speeds[axis], 1))
            if self._speeds.pop(axis, None) != speed:
                self._request(f"{axis}S{speed}")
            self._speeds[axis] = speed
        for axis, count in zip(AXES, counts, strict=True):
            self._request(f"{axis}P{round(count)}")

    def halt(self) -> None:
        if not self.link.is_synchronized:
            self._send("H")  # immediately: synchronization can take a whole timeout
        self._request("H")

    def _query_axis(self, axis: str) -> AxisSpec:
        resolution, low, high, self._min_speeds[axis], max_speed = (
            self._query_number(axis + query) for query in "RNXLU"
        )
        if resolution <= 0 or low >= high:
            raise GazeError(f"the head on {self.link.url} is not calibrated: reset it (command R; it will move)")
        return AxisSpec(
            resolution * ARC_SECOND, low, high, SAFE_SPEED_FRACTION * max_speed, min_speed=self._min_speeds[axis]
        )

    def _query_position(self, axis: str) -> AxisSample:
        count = self._query_number(axis + "P")
        if not count.is_integer():
            raise self.link.make_reply_error(f"{axis}P was answered with the fraction {count}")
        return self.link.make_sample(count)

    def _query_number(self, query: str) -> float:
        try:
            reply = self._request(query)
        except CommandRejectedError as error:  # no query is illegal, so it was corrupted in transit
            raise self.link.make_reply_error(str(error)) from error
        match = _NUMBER.fullmatch(reply)
        if not match or (match["axis"] or query)[0].upper() != query[0]:
            raise self.link.make_reply_error(f"{query} was answered with {reply[:80]!r}")
        return float(match["value"])

    def _request(self, request: str) -> str:
        if not self.link.is_synchronized:
            self._synchronize()
        self._send(request)
        reply = ""
        while not reply or _MODE.search(reply):
            reply = self._read_line().removeprefix(request).strip()  # the echo, if that is on
        if reply.startswith("!"):
            raise CommandRejectedError(f"the head rejected {request}: {reply[1:80].strip()}")
        if not reply.startswith("*"):
            raise self.link.make_reply_error(f"{request} was answered with {reply[:80]!r}")
        return reply

    def _synchronize(self) -> None:
        self._send("F")
        while not _MODE.search(self._read_line()):
            pass
        self.link.is_synchronized = True

    def _send(self, request: str) -> None:
        self._strip_limit_events(self.link.send(f"{request} ".encode()))

    def _read_line(self) -> str:
        return self._strip_limit_events(self.link.receive(_LINE)).strip()

    def _strip_limit_events(self, received: bytes) -> str:
        text, event_count = _LIMIT_EVENT.subn("", received.decode("latin-1"))
        if event_count:
            self.warning = "the head touched an end stop: unless that was a reset, it has lost steps and needs one"
        return text
