"""Emulates a FLIR unit's ASCII protocol."""

import re

import numpy as np

from pan_tilt_pose.heads.emulation.mechanism import Mechanism
from pan_tilt_pose.heads.flir import ARC_SECOND

RESOLUTION = 92.5714  # arc-seconds a step
STEP = RESOLUTION * ARC_SECOND
LIMITS = ((-6180, 6180), (-1814, 1208))  # steps: 159 degrees either way; 47 down and 31 up
MIN_SPEED, MAX_SPEED = 31, 5800  # steps a second
ILLEGAL = "! Illegal Command Entered"


class FlirEmulator:
    """Starts with the factory settings, echo and verbose. Loses steps near its advertised maximum speed."""

    def __init__(self, backlash: float = 0.0) -> None:
        """`backlash` is the total for each axis, in radians."""
        self.mechanism = Mechanism(backlash, step_loss_speed=0.9 * MAX_SPEED * STEP)
        self._echo = self._verbose = True
        self._speeds = np.array([1000, 1000])
        self._buffer = b""

    def respond(self, received: bytes) -> bytes:
        *requests, self._buffer = re.split(rb"[ \r\n]", self._buffer + received)
        replies = b""
        for request in filter(None, requests):
            replies += request + b" " if self._echo else b""
            replies += self._execute(request.decode("latin-1").upper()).encode() + b"\r\n"
        return replies

    def _execute(self, request: str) -> str:
        if match := re.fullmatch(r"([PT])([A-Z])(-?\d{1,9})?", request):
            axis = "PT".index(match[1])
            return self._set_value(axis, match[2], int(match[3])) if match[3] else self._answer_query(axis, match[2])
        if request == "F":
            return f"* ASCII {'verbose' if self._verbose else 'terse'} mode"
        if request in ("EE", "ED"):
            self._echo = request == "EE"
        elif request in ("FV", "FT"):
            self._verbose = request == "FV"
        elif request == "H":
            self.mechanism.halt()
        elif request != "CI":
            return ILLEGAL
        return "*"

    def _answer_query(self, axis: int, letter: str) -> str:
        replies = {
            "P": ("Current {axis} position is {value}", round(self.mechanism.get_motor_angles()[axis] / STEP)),
            "R": ("{value} seconds arc per position", RESOLUTION),
            "N": ("Minimum {axis} position is {value}", LIMITS[axis][0]),
            "X": ("Maximum {axis} position is {value}", LIMITS[axis][1]),
            "L": ("Minimum {axis} speed is {value} positions/sec", MIN_SPEED),
            "U": ("Maximum {axis} speed is {value} positions/sec", MAX_SPEED),
        }
        if letter not in replies:
            return ILLEGAL
        template, value = replies[letter]
        return "* " + (template if self._verbose else "{value}").format(axis=("Pan", "Tilt")[axis], value=value)

    def _set_value(self, axis: int, letter: str, value: int) -> str:
        name, (low, high), target = ("Pan", "Tilt")[axis], LIMITS[axis], self.mechanism.target.copy()
        if letter == "P":
            if value < low:
                return f"! Minimum allowable {name} position is {low}"
            if value > high:
                return f"! Maximum allowable {name} position is {high}"
            target[axis] = value * STEP
        elif letter == "S":
            if value < MIN_SPEED:
                return f"! Motor speed cannot be less than {MIN_SPEED} pos/sec"
            if value > MAX_SPEED:
                return f"! {name} speed cannot exceed {MAX_SPEED} positions/sec"
            self._speeds[axis] = value
        else:
            return ILLEGAL
        self.mechanism.move(target, self._speeds * STEP)
        return "*"
