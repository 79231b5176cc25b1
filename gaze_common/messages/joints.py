"""JointState topics that several publishers share. Stamps are in seconds."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.timeseries import MAX_REORDERING, TimeSeries

ZOOM_JOINT = "head_zoom_joint"  # the optional third joint, from 0 (wide) to 1
MIN_SPIKE = math.radians(2)  # above the noise of a servo's potentiometer
MAX_ACCELERATION = 100.0  # radians per second squared; no joint reverses more abruptly
CONFLICT_SPIKE_COUNT, CONFLICT_WINDOW = 4, 3.5  # seconds; enough for a second publisher at 1 Hz
MIN_SPIKE_FRACTION = 0.9  # of a recording's spikes, in which a constant publisher takes part
MAX_GAP = 1.0  # between the messages of one joint, to interpolate over if it moved
CONFLICT_ADVICE = "stop the second publisher, which is often a joint_state_publisher"

type Positions = dict[str, float]


def select_positions(joint_state: Any, names: Sequence[str]) -> Positions:
    """Returns the positions of those of the named joints that the message has, which may be NaN."""
    if len(joint_state.name) != len(joint_state.position):
        return {}
    pairs = zip(joint_state.name, joint_state.position, strict=True)
    return {name: float(position) for name, position in pairs if name in names}


class ConflictDetector:
    """Recognises a second publisher of the same joints by the positions, since a bag does not name publishers.

    A spike is a position that no mechanism could reach and leave again between its two neighbours. A conflict is a
    series of spikes to or from one exact value.
    """

    def __init__(self) -> None:
        self.conflict = ""  # the one in force, in words
        self._conflict_stamps: deque[float] = deque(maxlen=2)  # the publishers may use two clocks
        self._history: dict[str, deque[tuple[float, Positions]]] = defaultdict(lambda: deque(maxlen=3))
        self._spikes: dict[str, deque[tuple[float, float, float]]] = defaultdict(lambda: deque(maxlen=16))

    def add_positions(self, stamp: float, positions: Positions) -> list[Positions]:
        """Returns the three messages of the spike that this message completes in a conflict, or else none."""
        messages = []
        for name in positions:
            history = self._history[name]
            history.append((stamp, positions))
            if len(history) == 3 and self._is_repeated_spike(name):
                messages = [message for _, message in history]
                values = " and ".join(f"{message[name]:.3f}" for message in messages[1:])
                self.conflict = self.conflict or f"two publishers alternate on {name}, with {values}"
                self._conflict_stamps.append(stamp)
        if all(abs(stamp - earlier) > CONFLICT_WINDOW for earlier in self._conflict_stamps):
            self.conflict = ""
        return messages

    def check_positions(self, stamp: float, positions: Positions) -> None:
        """Adds a message, and raises GazeError during a conflict."""
        self.add_positions(stamp, positions)
        if self.conflict and positions:
            raise GazeError(f"{self.conflict}; {CONFLICT_ADVICE}")

    def _is_repeated_spike(self, name: str) -> bool:
        (start, first), (_, middle), (end, last) = self._history[name]
        if not MIN_SPIKE < abs(middle[name] - first[name]) < math.inf or not math.isfinite(last[name]):
            return False
        rise, fall = (math.remainder(middle[name] - other[name], math.tau) for other in (first, last))
        height = min(abs(rise), abs(fall))
        if rise * fall < 0 or height < max(MIN_SPIKE, MAX_ACCELERATION * (end - start) ** 2 / 8):
            return False
        self._spikes[name].append((end, middle[name], last[name]))
        recent = [pair for stamp, *pair in self._spikes[name] if abs(end - stamp) <= CONFLICT_WINDOW]
        return any(sum(value in pair for pair in recent) >= CONFLICT_SPIKE_COUNT for value in recent[-1])


def find_constant_publisher(messages: Iterable[tuple[float, Positions]]) -> Positions | None:
    """Returns the positions that a second publisher repeats throughout a recording, or None if there is no conflict.

    Raises GazeError if the head's own states cannot be told from the other's.
    """
    detector, counts, spike_count, conflict = ConflictDetector(), Counter[frozenset[tuple[str, float]]](), 0, ""
    for stamp, positions in messages:
        if spike := detector.add_positions(stamp, positions):
            counts.update({frozenset(message.items()) for message in spike})
            spike_count, conflict = spike_count + 1, detector.conflict
    if not spike_count:
        return None
    constants = [dict(items) for items, count in counts.items() if count >= MIN_SPIKE_FRACTION * spike_count]
    if len(constants) > 1:  # the head never moved
        constants = [positions for positions in constants if not any(positions.values())]
    if len(constants) != 1:
        raise GazeError(f"{conflict}, and either may be the head; {CONFLICT_ADVICE}, and record again")
    return constants[0]


class JointMerger:
    """Joins the joints of separate messages, interpolated to a common stamp."""

    def __init__(self, names: Sequence[str]) -> None:
        self._series = {name: TimeSeries(1, angle_count=1, max_gap=MAX_GAP, capacity=2000) for name in names}
        self._last_stamp = -math.inf  # of the last result

    def merge_positions(self, stamp: float, positions: Mapping[str, float]) -> tuple[float, Array] | None:
        """Takes the result of `select_positions`. Returns a stamp and every joint's position, when they are known.

        The stamp is that of the joint that was published longest ago. An invalid position is returned at once.
        """
        if not positions:
            return None
        if len(positions) == len(self._series) or not all(map(math.isfinite, positions.values())):
            return stamp, np.array([positions.get(name, math.nan) for name in self._series])
        for name, position in positions.items():
            if self._series[name] and stamp < self._series[name].stamps[-1] - MAX_REORDERING:
                self._clear_series()
            self._series[name].add_sample(stamp, np.array([position]))
        if not all(self._series.values()):
            return None
        common_stamp = float(min(series.stamps[-1] for series in self._series.values()))
        if common_stamp <= self._last_stamp:
            return None
        self._last_stamp = common_stamp
        values = [value for series in self._series.values() if (value := series.get_value(common_stamp)) is not None]
        return (common_stamp, np.concatenate(values)) if len(values) == len(self._series) else None

    def _clear_series(self) -> None:
        self._last_stamp = -math.inf
        for series in self._series.values():
            series.clear()
