"""Joins two topics on equal stamps."""

from collections.abc import Callable
from typing import Any

MAX_PENDING_MESSAGES = 60  # per topic; beyond it, the oldest is dropped


class StampSynchronizer:
    """Subscribe `add_first` and `add_second`; `callback` gets each two messages that share a stamp, in that order."""

    def __init__(self, callback: Callable[[Any, Any], None]) -> None:
        self._callback = callback
        self._pending: tuple[dict[tuple[int, int], Any], ...] = ({}, {})

    def add_first(self, message: Any) -> None:
        if (match := self._match_message(0, message)) is not None:
            self._callback(message, match)

    def add_second(self, message: Any) -> None:
        if (match := self._match_message(1, message)) is not None:
            self._callback(match, message)

    def _match_message(self, side: int, message: Any) -> Any:
        stamp, pending = (message.header.stamp.sec, message.header.stamp.nanosec), self._pending[side]
        match = self._pending[1 - side].pop(stamp, None)
        if match is None:
            pending[stamp] = message
            if len(pending) > MAX_PENDING_MESSAGES:
                del pending[next(iter(pending))]
        return match
