"""A head of two bus servos. Counts are steps from the center of the revolution."""

from abc import abstractmethod

from gaze_common.errors import GazeError
from pan_tilt_pose.heads.head import AxisSample, AxisSpec
from pan_tilt_pose.heads.link import SerialHead, SerialLink

COUNTS_PER_REVOLUTION, CENTER = 4096, 2048


class ServoHead(SerialHead):
    """Torque comes on with the first move. It stays on at exit, so that the camera does not drop."""

    def __init__(self, link: SerialLink, ids: tuple[int, int]) -> None:
        if ids[0] == ids[1]:
            raise GazeError(f"pan and tilt need a servo each, but both have the id {ids[0]}")
        super().__init__(link, ", and servo_ids")
        self._ids = ids
        self._ranges: dict[int, tuple[int, ...]] = {}  # each servo's lowest and highest position

    def open(self) -> tuple[AxisSpec, AxisSpec]:
        self.link.open()
        self.warning = ""
        axes = self._query_axis(self._ids[0]), self._query_axis(self._ids[1])
        self.halt()
        return axes

    def read(self) -> tuple[AxisSample, AxisSample]:
        pan, tilt = (self.link.make_sample(self._read_position(servo) - CENTER) for servo in self._ids)
        return pan, tilt

    def halt(self) -> None:
        failures = []
        for servo in self._ids:
            try:
                if self._has_torque(servo):
                    self._write_hold_goal(servo, self._read_position(servo))
            except GazeError as failure:  # the other servo must stop all the same
                failures.append(failure)
        if failures:
            raise failures[0]

    def _write_hold_goal(self, servo: int, position: int) -> None:
        """A servo without torque can sag past its limits, but rejects a goal there."""
        low, high = self._ranges[servo]
        self._write_goal(servo, min(max(position, low), high))

    @abstractmethod
    def _query_axis(self, servo: int) -> AxisSpec:
        """Checks the servo's model and mode, and fills `_ranges`."""

    @abstractmethod
    def _read_position(self, servo: int) -> int: ...

    @abstractmethod
    def _has_torque(self, servo: int) -> bool: ...

    @abstractmethod
    def _write_goal(self, servo: int, position: int) -> None: ...
