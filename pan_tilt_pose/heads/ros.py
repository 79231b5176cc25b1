"""A head behind another ROS driver: joint states come in and trajectories go out. Counts are its joint positions."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from gaze_common.arrays import Array
from gaze_common.description import JointDescription
from gaze_common.errors import GazeError
from gaze_common.messages.joints import ConflictDetector
from pan_tilt_pose.heads.head import AxisSample, AxisSpec, HeadProtocol, ReplyError

DISCOVERY_TIMEOUT = 3.0  # seconds to wait for the first joint state
MIN_DURATION = 0.1  # seconds
FAILED_READ = -1.0  # the angle that flir_ptu publishes after a failed read
# joint_trajectory_controller takes a continuous joint along the shortest path to a trajectory's first point, and
# interpolates later points as given.
MAX_POINT_DISTANCE = math.radians(150)


class RosHead(HeadProtocol):
    is_exclusive = False

    def __init__(
        self,
        send: Callable[[Sequence[str], Array, Array], None],
        joint_names: Sequence[str],
        state_topic: str,
        timeout: float,
    ) -> None:
        """`send(names, positions, times)` publishes a trajectory: one row of positions for each time from now."""
        self.timeout_message = f"no joint states with {' and '.join(joint_names)} on {state_topic}"
        self.joint_names = list(joint_names)
        self.other_joint_names: list[str] = []  # the controller drops a trajectory that omits them
        self.limits = JointDescription(), JointDescription()  # from the other driver's description
        self._send, self._timeout = send, timeout
        self._states: dict[str, tuple[AxisSample, float]] = {}  # with the time of arrival
        self._targets: dict[str, float] = {}
        self._unread: set[str] = set()
        self._conflicts = ConflictDetector()
        self._condition = threading.Condition()

    def add_joint_state(self, stamp: float, positions: Iterable[tuple[str, float]]) -> None:
        """Takes the (name, position) pairs of a message, on any thread. Joints may come in separate messages.

        Raises GazeError while a second publisher contradicts the first. No position is then known, so none is held.
        """
        with self._condition:
            valid = {
                name: position
                for name, position in positions
                if name in self.joint_names or name in self.other_joint_names
            }
            if all(self._is_plausible(name, position) for name, position in valid.items() if name in self.joint_names):
                try:
                    self._conflicts.check_positions(stamp, valid)
                except GazeError:
                    self._states.clear()
                    raise
                for name, position in valid.items():
                    if math.isfinite(position):
                        self._states[name] = AxisSample(position, stamp), time.monotonic()
                        self._unread.add(name)
                self._condition.notify()

    def find_stale_joints(self, names: Sequence[str]) -> list[str]:
        oldest = time.monotonic() - self._timeout
        return [name for name in names if name not in self._states or self._states[name][1] < oldest]

    def open(self) -> tuple[AxisSpec, AxisSpec]:
        with self._condition:
            if not self._condition.wait_for(lambda: not self.find_stale_joints(self.joint_names), DISCOVERY_TIMEOUT):
                raise ReplyError("joint state timeout")
        pan, tilt = (AxisSpec(1.0, joint.lower, joint.upper, joint.velocity, step=0.0) for joint in self.limits)
        return pan, tilt

    def read(self) -> tuple[AxisSample, AxisSample] | None:
        with self._condition:
            pan, tilt = self._get_samples(self.joint_names)
            if not self._unread.issuperset(self.joint_names):
                return None
            self._unread.clear()
            return pan, tilt

    def move(self, counts: Array, speeds: Array) -> None:
        self._targets = dict(zip(self.joint_names, counts, strict=True))
        self._send_trajectory(counts, speeds)

    def halt(self) -> None:
        """Holds the current position, as joint_trajectory_controller rejects an empty trajectory."""
        self._send_trajectory(None, np.ones(2))

    def close(self) -> None:
        """The topics belong to the node."""

    def _send_trajectory(self, target: Array | None, speeds: Array) -> None:
        """Every joint without a target holds its position. A stale position raises: returning to it would be a move."""
        names = [*self.joint_names, *self.other_joint_names]
        start = np.array([sample.count for sample in self._get_samples(names)])
        end = start if target is None else np.concatenate([target, start[2:]])
        distance = abs(end - start)[:2]
        point_count = max(math.ceil(distance.max() / MAX_POINT_DISTANCE), 1)
        times = np.linspace(0.0, max(np.max(distance / speeds), MIN_DURATION), point_count + 1)
        self._send(names, np.linspace(start, end, point_count + 1)[1:], times[1:])

    def _get_samples(self, names: Sequence[str]) -> list[AxisSample]:
        with self._condition:
            if stale_names := self.find_stale_joints(names):
                raise ReplyError(f"no state of {stale_names[0]} within {self._timeout:g} s")
            return [self._states[name][0] for name in names]

    def _is_plausible(self, name: str, position: float) -> bool:
        if position != FAILED_READ or self._targets.get(name) == FAILED_READ:
            return math.isfinite(position)
        return name in self._states and abs(self._states[name][0].count - FAILED_READ) < 0.1
