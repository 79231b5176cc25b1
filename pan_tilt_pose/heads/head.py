"""The interface of every head protocol. Positions are in the head's own counts; pairs are (pan, tilt)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError

ONVIF_COUNTS_PER_DEG = (1 / 180, 1 / 45)  # nominal: its generic space has 2 counts for the whole travel of each axis


class LinkError(GazeError):
    """The port is absent or disconnected."""


class ReplyError(GazeError):
    """One reply was missing, late or corrupted. The next may be valid."""


class CommandRejectedError(GazeError):
    """The head received a command and rejected it."""


@dataclass(frozen=True)
class AxisSpec:
    """The properties of one axis that the protocol or the device supplies."""

    scale: float  # radians per count; negative where counts increase to the right or downwards
    low: float = -np.inf  # counts
    high: float = np.inf
    max_speed: float = np.inf  # counts per second
    step: float = 1.0  # the smallest move, in counts
    max_travel: float = np.inf  # the longest single move whose direction is unambiguous, in counts
    min_speed: float = 0.0  # that a move can be given, in counts per second; infinite if the head takes no speed


@dataclass(frozen=True)
class AxisSample:
    """One axis's position."""

    count: float
    stamp: float  # seconds
    stamp_uncertainty: float = 0.0  # it was measured within this many seconds of `stamp`


class HeadProtocol(ABC):
    """One thread uses a head. Any method but `close` may raise LinkError or ReplyError."""

    timeout_message: str  # the fault to report when replies keep failing
    warning = ""  # a persistent condition that the head reported
    delivery_error = ""  # why commands cannot be delivered, although positions arrive
    has_checksum = True  # False if a corrupted digit could pass for a position
    has_zoom = False  # final once `open` has returned
    is_exclusive = True  # False if other clients command it too, whose motion must not be stopped unasked

    @abstractmethod
    def open(self) -> tuple[AxisSpec, AxisSpec]:
        """Connects, without starting any motion."""

    @abstractmethod
    def read(self) -> tuple[AxisSample, AxisSample] | None:
        """Returns the position; None if there is no new one."""

    @abstractmethod
    def move(self, counts: Array, speeds: Array) -> None:
        """Starts a move that replaces any other. Speeds are positive, in counts per second."""

    def read_zoom(self) -> float:
        """With `has_zoom`: returns the setting, from 0 (wide) to 1. It is called just after `read`."""
        raise NotImplementedError

    def move_and_zoom(self, counts: Array, speeds: Array, zoom: float) -> None:
        """With `has_zoom`: `move`, and a zoom to a setting from 0 to 1."""
        raise NotImplementedError

    @abstractmethod
    def halt(self) -> None:
        """Stops both axes, and the zoom."""

    @abstractmethod
    def close(self) -> None:
        """Releases the port, whether or not `open` succeeded."""
