"""Hands the commands of every topic, service and action to the driver, and reports them on `head/status`."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray
from trajectory_msgs.msg import JointTrajectory

from gaze_common.errors import GazeError
from gaze_common.messages.fields import convert_stamp_to_seconds
from gaze_common.messages.joints import ZOOM_JOINT
from gaze_common.nodes.description import DescriptionSource
from gaze_common.nodes.messages import make_diagnostic_message, make_header
from gaze_common.nodes.node import ERROR, OK, WARN, GazeNode
from pan_tilt_pose.heads.command import Command, CommandState, Waypoint
from pan_tilt_pose.heads.driver import Driver

MAX_COMMAND_AGE, MAX_COMMAND_DELAY = 1.0, 10.0  # seconds since a stamped command ended, and until it starts
RETRY_PERIOD, INPUT_TIMEOUT = 0.02, 1.0  # seconds
LEVELS = {CommandState.REJECTED: ERROR, CommandState.ABORTED: WARN}


class InputPendingError(GazeError):
    """A command needs a transform, a calibration or an estimate that may still arrive."""


@dataclass(frozen=True)
class _PendingCommand:
    command: Command
    execute: Callable[[Command], None]
    deadline: float


class HeadCommands:
    def __init__(self, node: GazeNode, driver: Driver, description: DescriptionSource, joints: Sequence[str]) -> None:
        self.joints = joints
        self._node, self._driver, self._description = node, driver, description
        self._publisher = node.advertise(DiagnosticArray, "head/status", latched=True)
        self._ids = itertools.count(1)
        self._pending: _PendingCommand | None = None
        self._retry_timer = node.create_steady_timer(RETRY_PERIOD, self._retry_pending)
        self._retry_timer.cancel()

    def submit_command(self, source: str, execute: Callable[[Command], None], stamp: Time | None = None) -> Command:
        """Calls `execute`, whose GazeError rejects the command. After InputPendingError it is called again."""
        header = make_header(stamp if stamp and convert_stamp_to_seconds(stamp) else self._node.get_time())
        values = {"id": next(self._ids), "source": source}

        def publish_status(command: Command) -> None:
            state = command.state or CommandState.MOVING
            details = values | {"state": state, "cause": command.cause}
            self._publisher.publish(make_diagnostic_message(header, source, LEVELS.get(state, OK), state, details))

        command = Command(publish_status)
        self._attempt_command(_PendingCommand(command, execute, time.monotonic() + INPUT_TIMEOUT))
        return command

    def require_command(self, source: str, execute: Callable[[Command], None], stamp: Time | None = None) -> None:
        """As `submit_command`, but a rejection also raises, for the node's status or a service's response."""
        if (command := self.submit_command(source, execute, stamp)).state is CommandState.REJECTED:
            raise GazeError(f"refused: {command.cause}")

    def halt(self) -> None:
        self._replace_pending(None, "the head was halted")
        self._description.require_head()
        self._driver.halt()

    def execute_trajectory(self, message: JointTrajectory, command: Command) -> None:
        """One without points halts the head."""
        if message.points:
            self._driver.execute_trajectory(self._read_waypoints(message), self._compute_delay(message), command)
        else:
            self.halt()
            command.set_state(CommandState.REACHED)

    def _attempt_command(self, pending: _PendingCommand) -> None:
        command, is_retry = pending.command, pending is self._pending
        try:
            self._description.require_head()
            pending.execute(command)
        except GazeError as error:
            if isinstance(error, InputPendingError) and time.monotonic() < pending.deadline:
                self._replace_pending(pending, "another command replaced it")
                return
            command.set_state(CommandState.REJECTED, str(error))
            if is_retry:
                self._node.get_logger().error(f"refused: {error}")
        if is_retry:
            self._pending = None
        if is_retry or command.state is CommandState.MOVING:
            self._replace_pending(None, "another command replaced it")

    def _retry_pending(self) -> None:
        if self._pending:
            self._attempt_command(self._pending)

    def _replace_pending(self, pending: _PendingCommand | None, cause: str) -> None:
        if self._pending and self._pending is not pending:
            self._pending.command.set_state(CommandState.ABORTED, cause)
        self._pending = pending
        if pending:
            self._retry_timer.reset()
        else:
            self._retry_timer.cancel()

    def _read_waypoints(self, message: JointTrajectory) -> list[Waypoint]:
        joints, names = [*self.joints, *[ZOOM_JOINT] * self._driver.head.has_zoom], list(message.joint_names)
        if not names or not set(names) <= set(joints) or len(set(names)) < len(names):
            raise GazeError(f"the joints are {' and '.join(joints)}, not {names}")
        if any(len(point.positions) != len(names) for point in message.points):
            raise GazeError(f"each point needs {len(names)} positions, one for each joint name")
        rows = np.tile([*self._driver.get_hold_angles(), 0.0], (len(message.points), 1))
        rows[:, [joints.index(name) for name in names]] = [point.positions for point in message.points]
        return [
            Waypoint(row[:2], convert_stamp_to_seconds(point.time_from_start), row[2] if ZOOM_JOINT in names else None)
            for row, point in zip(rows, message.points, strict=True)
        ]

    def _compute_delay(self, message: JointTrajectory) -> float:
        """Returns the seconds until the trajectory starts. Rejects a stamp from a bag or another clock."""
        stamp = convert_stamp_to_seconds(message.header.stamp)
        delay = stamp - self._node.get_time() if stamp else 0.0
        if delay > MAX_COMMAND_DELAY:
            raise GazeError(f"it starts {delay:.0f} s ahead: check the sender's clock, or use the stamp 0")
        if stamp and (age := -delay - convert_stamp_to_seconds(message.points[-1].time_from_start)) > MAX_COMMAND_AGE:
            raise GazeError(f"it ended {age:.0f} s ago: check the sender's clock, or use the stamp 0")
        return delay
