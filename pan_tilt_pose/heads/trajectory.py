"""The command in progress: its trajectory, its closed loop and its outcome. It does no I/O, and takes no lock."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gaze_common.arrays import Array
from pan_tilt_pose.heads.closed_loop import ClosedLoop
from pan_tilt_pose.heads.command import Command, CommandState, Waypoint
from pan_tilt_pose.heads.mapping import JointMapping
from pan_tilt_pose.heads.monitor import MotionMonitor

SUBGOAL_PERIOD = 0.1  # seconds between the intermediate targets of a move that exceeds `max_travel`
MEASUREMENT_TIMEOUT = 5.0  # seconds at rest, after which the closed loop has no estimates


@dataclass(frozen=True, eq=False)
class TrajectorySegment:
    goal: Array
    start_time: float  # on the monotonic clock
    end_time: float
    zoom: float | None = None
    is_correction: bool = False  # a target for the motors, rather than a new goal for the closed loop


class TrajectoryTracker:
    def __init__(self, loop: ClosedLoop | None) -> None:
        self.is_closed_loop = loop is not None  # otherwise `loop` serves only commands that require a measurement
        self.segments: deque[TrajectorySegment] = deque()
        self.goal: Array | None = None
        self.command: Command | None = None  # until its state is final
        self._loop = loop
        self._active_segment: TrajectorySegment | None = None  # the last one sent, with the motors' target

    def start_command(self, waypoints: Sequence[Waypoint], times: Array, command: Command) -> None:
        """`times` are the start, then the time of each waypoint, on the monotonic clock."""
        self.abort_command("another command replaced it")
        self.segments = deque(
            TrajectorySegment(point.angles, start_time, end_time, point.zoom)
            for point, start_time, end_time in zip(waypoints, times, times[1:], strict=False)
        )
        self.goal, self.command = waypoints[-1].angles, command
        command.set_state(CommandState.MOVING)

    def abort_command(self, cause: str) -> None:
        if self.command:
            self.command.set_state(CommandState.ABORTED, cause)
        self.segments, self.goal, self.command, self._active_segment = deque(), None, None, None
        self._clear_loop_goal()

    def set_closed_loop(self, is_enabled: bool) -> None:
        if is_enabled != self.is_closed_loop and not self._requires_measurement:
            self.goal = self.goal if self.command else None
            self._clear_loop_goal()
        self.is_closed_loop = is_enabled

    def repeat_active_segment(self) -> None:
        """Queues the move in progress again, so that it takes a new speed."""
        if self.command and self._active_segment and not self.segments:
            self.segments.append(self._active_segment)

    def find_due_segment(self, now: float) -> TrajectorySegment | None:
        """Drops the segments that a later one has superseded."""
        while len(self.segments) > 1 and self.segments[1].start_time <= now:
            self.segments.popleft()
        return self.segments[0] if self.segments and self.segments[0].start_time <= now else None

    def start_segment(self, segment: TrajectorySegment, mapping: JointMapping) -> Array:
        """Gives any closed loop its goal, and returns the motors' target."""
        if self._loop and (self.is_closed_loop or self._requires_measurement) and not segment.is_correction:
            return self._loop.set_goal(segment.goal, mapping)
        return segment.goal

    def confirm_segment(self, segment: TrajectorySegment, target: Array, now: float, is_complete: bool) -> None:
        """Call it when the head has accepted a move. A segment stays queued until its last move."""
        if not self.segments or self.segments[0] is not segment:  # it was replaced during the I/O
            return
        self._active_segment = replace(segment, goal=target, is_correction=True)
        if is_complete:
            self.segments.popleft()
        else:
            self.segments[0] = replace(segment, start_time=now + SUBGOAL_PERIOD)

    def add_reading(
        self, now: float, stamp: float, angles: Array, monitor: MotionMonitor, mapping: JointMapping
    ) -> None:
        """Runs the closed loop, and ends the command when its outcome is known."""
        if self.command and (stall := monitor.find_stall(now)):
            self.abort_command(stall)
        if self.segments or (self._active_segment and now <= self._active_segment.end_time):
            return
        if (loop := self._loop) and not monitor.is_zooming(now):
            had_goal = loop.state != "idle"
            if (target := loop.compute_correction(stamp, angles, mapping)) is not None:
                self.segments.append(TrajectorySegment(target, 0.0, 0.0, is_correction=True))
                return
            if had_goal and loop.state == "idle":
                self.abort_command(loop.failure or "another controller moved the head")
        if self.command and monitor.has_arrived(now):
            self._finish_command(self.command, monitor.get_rest_duration(now))

    @property
    def _requires_measurement(self) -> bool:
        return bool(self.command and self.command.requires_measurement)

    def _finish_command(self, command: Command, rest_duration: float) -> None:
        cause = ""
        if self._loop and self._loop.state == "seeking":
            if rest_duration < MEASUREMENT_TIMEOUT:
                return
            cause = f"no consistent estimates confirmed the angles within {MEASUREMENT_TIMEOUT:g} s"
            if command.requires_measurement:
                self.abort_command(cause)
        command.set_state(CommandState.REACHED, cause)
        self.command = None
        if command.requires_measurement and not self.is_closed_loop:
            self.goal = None  # it is in measured angles, and later commands are not
            self._clear_loop_goal()

    def _clear_loop_goal(self) -> None:
        if self._loop:
            self._loop.clear_goal()
