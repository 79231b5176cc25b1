"""Runs any head safely, on a thread of its own. Joint positions in radians, and seconds; pairs are (pan, tilt)."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from pan_tilt_pose.heads.closed_loop import ClosedLoop
from pan_tilt_pose.heads.command import Command, Waypoint
from pan_tilt_pose.heads.head import AxisSpec, CommandRejectedError, HeadProtocol, LinkError, ReplyError
from pan_tilt_pose.heads.mapping import HeadConfig, JointMapping
from pan_tilt_pose.heads.monitor import STOP_WINDOW, TARGET_TOLERANCE, MotionMonitor
from pan_tilt_pose.heads.state_reader import JointStateReader
from pan_tilt_pose.heads.trajectory import TrajectoryTracker

MAX_REPLY_ERRORS = 3  # consecutive; then the connection counts as lost
RECONNECT_PERIOD = 0.5
HALT_TIMEOUT = 3.0
MIN_SPEED = 1e-3  # radians per second


class Driver:
    """Polls the head, forwards commands and reconnects. A command never outlives the connection it was given on."""

    def __init__(
        self,
        head: HeadProtocol,
        config: HeadConfig | None,
        rate: float,
        publish: Callable[[float, Array], None],
        loop: ClosedLoop | None = None,
    ) -> None:
        """`publish(stamp, angles)` is called on the driver's thread, up to `rate` times a second.

        It gets the zoom as a third value, if the head has one.
        """
        self.head, self.loop = head, loop
        self.mapping: JointMapping | None = None  # None while disconnected
        self.monitor: MotionMonitor | None = None
        self.angles: Array | None = None
        self.zoom: float | None = None
        self.fault = ""  # why it is disconnected; constant for as long as the cause lasts
        self.command_error = ""  # why the head rejected the latest command
        self.bad_reply_count, self.last_error = 0, ""
        self._config, self._period, self._publish = config, 1 / rate, publish
        self._lock = threading.Lock()  # guards the trajectory, the monitor and the loop; never held during I/O
        self._trajectory = TrajectoryTracker(loop)
        self._next_move_time = 0.0  # when the last step of a paced move has had its time
        self._axes: tuple[AxisSpec, AxisSpec] | None = None
        self._active_mapping: JointMapping  # of the connection; `mapping` is set only by its first reading
        self._must_halt = self._must_reconnect = False
        self._halted, self._wake, self._closing = threading.Event(), threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._maintain_connection, daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    @property
    def is_closed_loop(self) -> bool:
        return self._trajectory.is_closed_loop

    def set_config(self, config: HeadConfig | None) -> None:
        """Drops the trajectory and reconnects. With None, it stays disconnected."""
        with self._lock:
            self._trajectory.abort_command("the robot description changed")
            self._config, self._must_reconnect, self.mapping = config, True, None
        self._wake.set()

    def set_speed(self, speed: float, is_binding: bool) -> None:
        """Changes the speed limit, also of the move in progress."""
        with self._lock:
            if self._config is None:
                return
            self._config = replace(self._config, speed=speed, is_speed_binding=is_binding)
            if self._axes and not self._must_reconnect:
                self._active_mapping = self._config.make_mapping(self._axes)
                self.mapping = self.mapping and self._active_mapping
            self._trajectory.repeat_active_segment()
        self._wake.set()

    def set_closed_loop(self, is_enabled: bool) -> None:
        """Starts no motion: an enabled loop has no goal until the next command."""
        with self._lock:
            self._trajectory.set_closed_loop(is_enabled)

    def get_rest_pose(self) -> tuple[Array, Array | None]:
        """Returns the reported angles, and the measured ones if there are any. Raises unless the head is at rest."""
        with self._lock:
            self._require_mapping()
            if self.angles is None or self.monitor is None:
                raise GazeError("the head's position is unknown")
            if self._trajectory.command or self.monitor.get_rest_duration(time.monotonic()) < STOP_WINDOW:
                raise GazeError("the head is moving")
            return self.angles, self.loop.measured if self.loop else None

    @property
    def offset(self) -> Array:
        """The reported angles minus those that a command names, as far as the slip is known."""
        return self.loop.offset if self.loop and self.is_closed_loop else np.zeros(2)

    def get_hold_angles(self) -> Array:
        """Returns the angles that leave each joint alone: its goal while it tracks that, otherwise its position."""
        with self._lock:
            mapping, goal = self._require_mapping(), self._trajectory.goal
            if self.angles is None or self.monitor is None:
                return np.full(2, np.nan) if goal is None else goal
            position = self.angles - self.offset
            clipped = np.clip(position, mapping.low, mapping.high)  # a joint at its limit may read just beyond it
            position = np.where(abs(clipped - position) < TARGET_TOLERANCE, clipped, position)
            if goal is None:
                return position
            is_tracking = self.monitor.get_tracking_axes(time.monotonic()) | bool(self._trajectory.segments)
            return np.where(is_tracking, goal, position)

    def execute_trajectory(
        self, waypoints: Sequence[Waypoint], delay: float = 0.0, command: Command | None = None
    ) -> None:
        """Replaces the trajectory, which starts after `delay`. One invalid waypoint rejects them all.

        `command` is given the states of an accepted trajectory.
        """
        times = np.array([0.0, *(waypoint.time_from_start for waypoint in waypoints)])
        if (np.diff(times) < 0).any() or (np.diff(times[1:]) == 0).any():
            raise GazeError("the points' times must increase")
        times += time.monotonic() + delay
        with self._lock:
            mapping = self._require_mapping()
            for waypoint in waypoints:
                mapping.check_limits(waypoint.angles)
                if waypoint.zoom is not None and not self.head.has_zoom:
                    raise GazeError("the head has no zoom; see the parameter zoom_max_count")
                if not 0 <= (waypoint.zoom or 0) <= 1:
                    raise GazeError(f"zoom {waypoint.zoom:.4g} is not within the limits, 0 to 1")
            self.command_error = ""
            if self.monitor:
                self.monitor.start_command(times[0])
            self._trajectory.start_command(waypoints, times, command or Command())
        self._wake.set()

    def halt(self) -> None:
        """Drops the trajectory, and waits until the stop command is delivered. `monitor` then checks its effect."""
        with self._lock:
            self._trajectory.abort_command("the head was halted")
            self._require_mapping()
            self._halted.clear()
            self._must_halt = True
        self._wake.set()
        if not self._halted.wait(HALT_TIMEOUT):
            raise GazeError(f"the head did not acknowledge the halt within {HALT_TIMEOUT:g} s")

    def add_measurement(self, stamp: float, angles: Array, sigma: float) -> None:
        """Gives the closed loop an accepted estimate."""
        with self._lock:
            if self.loop:
                self.loop.add_measurement(stamp, angles, sigma)

    def close(self) -> None:
        """Halts the head and releases it."""
        self._closing.set()
        self._wake.set()
        self._thread.join()

    def _require_mapping(self) -> JointMapping:
        if self.mapping is None:
            raise GazeError("the head is not connected")
        if self.head.delivery_error:
            raise GazeError(self.head.delivery_error)
        return self.mapping

    def _maintain_connection(self) -> None:
        while not self._closing.is_set():
            with self._lock:
                config, self._must_reconnect = self._config, False
            try:
                if config:
                    with closing(self.head):
                        self._serve_connection()
            except ReplyError as error:
                self.fault, self.last_error = self.head.timeout_message, str(error)
            except LinkError as error:
                self.fault, self.last_error = self.fault or str(error), str(error)
            except GazeError as error:
                self.fault = self.last_error = str(error)
            if config:
                self._closing.wait(RECONNECT_PERIOD)
            else:
                self._wake.wait(RECONNECT_PERIOD)
                self._wake.clear()

    def _serve_connection(self) -> None:
        axes = self.head.open()
        with self._lock:
            if self._must_reconnect or self._config is None:
                return
            self._axes, self._active_mapping = axes, self._config.make_mapping(axes)
            self.monitor = monitor = MotionMonitor(self._active_mapping)
        reader, error_count, next_poll_time = JointStateReader(self.head, self._active_mapping), 0, 0.0
        try:
            while not (self._closing.is_set() or self._must_reconnect):
                self._wake.clear()
                try:
                    self._send_pending_halt(monitor)
                    self._send_due_segment(self._active_mapping, monitor)
                    if (now := time.monotonic()) >= next_poll_time:
                        next_poll_time = max(next_poll_time + self._period, now + self._period / 2)
                        reading = reader.read()
                        zoom = self.head.read_zoom() if reading and self.head.has_zoom else None
                        self._handle_reading(reading, zoom, monitor)
                        error_count = 0
                except ReplyError as error:
                    self.bad_reply_count, self.last_error = self.bad_reply_count + 1, str(error)
                    if (error_count := error_count + 1) == MAX_REPLY_ERRORS:
                        raise
                self._wake.wait(next_poll_time - time.monotonic())
        finally:
            self._disconnect(monitor)

    def _send_pending_halt(self, monitor: MotionMonitor) -> None:
        """A halt, like a segment, stays pending until the head has replied."""
        if self._must_halt:
            self.head.halt()
            with self._lock:
                self._must_halt = False
                if self.angles is not None:
                    monitor.expect_stop(time.monotonic())
            self._halted.set()

    def _send_due_segment(self, mapping: JointMapping, monitor: MotionMonitor) -> None:
        with self._lock:
            now = time.monotonic()
            if (segment := self._trajectory.find_due_segment(now)) is None or self._next_move_time > now:
                return
            target = self._trajectory.start_segment(segment, mapping)
            position = target if self.angles is None else self.angles
            subgoal, speeds = (
                np.clip(target, position - mapping.max_travel, position + mapping.max_travel),
                mapping.max_speed,
            )
            if segment.end_time > now and self.angles is not None and self._takes_speed:
                speeds = np.clip(abs(target - position) / (segment.end_time - now), MIN_SPEED, speeds)
            monitor.expect_move(now, position, target, speeds)
            if segment.zoom is not None:
                monitor.expect_zoom(now, segment.zoom)
        counts = mapping.convert_to_counts(subgoal)
        self._next_move_time = now + np.max(abs(mapping.convert_to_angles(counts) - position) / mapping.pacing_speed)
        self._send_move(counts, speeds / abs(mapping.scale), segment.zoom)
        with self._lock:
            is_complete = (subgoal == target).all() and mapping is self._active_mapping  # the speed may have changed
            self._trajectory.confirm_segment(segment, target, now, bool(is_complete))

    @property
    def _takes_speed(self) -> bool:
        return all(np.isfinite(axis.min_speed) for axis in self._axes or ())

    def _send_move(self, counts: Array, speeds: Array, zoom: float | None) -> None:
        try:
            if zoom is None:
                self.head.move(counts, speeds)
            else:
                self.head.move_and_zoom(counts, speeds, zoom)
        except CommandRejectedError as error:  # one axis may have started already
            with self._lock:
                self._trajectory.abort_command(str(error))
                self._must_halt, self.command_error = True, str(error)
            self._wake.set()

    def _handle_reading(self, reading: tuple[float, Array] | None, zoom: float | None, monitor: MotionMonitor) -> None:
        with self._lock:
            if self._must_reconnect:
                return
            self.mapping, self.fault = self._active_mapping, ""
            if reading is None:
                return
            now, (stamp, angles) = time.monotonic(), reading
            self.angles, self.zoom = angles, zoom
            monitor.add_angles(now, angles)
            if zoom is not None:
                monitor.add_zoom(now, zoom)
            self._trajectory.add_reading(now, stamp, angles, monitor, self._active_mapping)
        self._publish(stamp, angles if zoom is None else np.append(angles, zoom))

    def _disconnect(self, monitor: MotionMonitor) -> None:
        with self._lock:
            needs_halt = self.head.is_exclusive or self._must_halt or monitor.is_move_active(time.monotonic())
            self._trajectory.abort_command("the connection to the head ended")
            self.mapping, self.angles, self.zoom, self._axes, self._must_halt = None, None, None, None, False
            if self.loop:
                self.loop.reset()
        for _ in range(MAX_REPLY_ERRORS if needs_halt else 0):  # a head whose replies are lost may still receive
            with suppress(GazeError):
                self.head.halt()
                return
