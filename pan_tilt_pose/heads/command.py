"""A request to the head, and its outcome."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from gaze_common.arrays import Array


class CommandState(StrEnum):
    MOVING = "moving"
    REACHED = "reached"
    REJECTED = "rejected"  # nothing was sent, and any earlier command continues
    ABORTED = "aborted"


@dataclass(frozen=True)
class Waypoint:
    angles: Array
    time_from_start: float = 0.0  # if that is too soon, the head moves at its maximum speed
    zoom: float | None = None  # from 0 (wide) to 1; None leaves it


@dataclass(eq=False)
class Command:
    """`on_change` is called for each new state, on any thread, and must not call the driver."""

    on_change: Callable[["Command"], None] = lambda _: None
    requires_measurement: bool = False  # closes the loop in any case, and is aborted unless the camera confirms it
    state: CommandState | None = None
    cause: str = ""

    def set_state(self, state: CommandState, cause: str = "") -> None:
        """Any state but MOVING is final."""
        if self.state in (None, CommandState.MOVING):
            self.cause, self.state = cause, state
            self.on_change(self)
