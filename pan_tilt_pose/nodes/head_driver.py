"""The head driver: commands in, dead reckoning out."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from geometry_msgs.msg import PointStamped
from sensor_msgs.msg import JointState
from trajectory_msgs.msg import JointTrajectory

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.messages.joints import ZOOM_JOINT
from gaze_common.nodes.description import DescriptionSource
from gaze_common.nodes.messages import make_header, make_joint_state_message, make_limits_message
from gaze_common.nodes.node import ERROR, OK, WARN, GazeNode
from gaze_common.nodes.overrides import check_overrides
from gaze_common.nodes.run import run_node
from gaze_common.nodes.settings import watch_settings
from gaze_common.redaction import redact_source
from pan_tilt_pose.heads.closed_loop import ClosedLoop
from pan_tilt_pose.heads.command import Command, Waypoint
from pan_tilt_pose.heads.driver import HALT_TIMEOUT, Driver
from pan_tilt_pose.heads.mapping import HeadConfig
from pan_tilt_pose.nodes.controller_client import ControllerClient
from pan_tilt_pose.nodes.head_commands import HeadCommands
from pan_tilt_pose.nodes.head_feedback import HeadFeedback
from pan_tilt_pose.nodes.head_presets import PresetInterface
from pan_tilt_pose.nodes.head_settings import MOTION_PARAMETERS, HeadDriverSettings
from pan_tilt_pose.nodes.look_at import LookAtSolver

LIMITS_PERIOD = 0.25  # seconds
HALT_POLL_PERIOD = 0.05
DISCOVERY_TIME = 0.8  # seconds for a latched description to arrive, before which its axes and limits would be ignored


class HeadDriver(GazeNode):
    def __init__(self) -> None:
        super().__init__("head_driver")
        self.settings = settings = self.declare_settings(HeadDriverSettings)
        self._description = DescriptionSource(self, settings.joints, settings.head_frame, self._reconfigure)
        check_overrides(self, MOTION_PARAMETERS)
        self._config = settings.make_config()
        if "speed_deg" in self._parameter_overrides and settings.reports_position:
            self._config = replace(self._config, is_speed_binding=True)
        self._controller = None
        if settings.protocol == "ros":
            topics = settings.state_topic, settings.command_topic
            self._controller = ControllerClient(
                self, settings.controller_joints, *topics, settings.timeout, self._reconfigure
            )
        head = self._controller.head if self._controller else settings.make_head(self.get_time)
        self.hardware_id = f"{settings.protocol} {redact_source(settings.port)}".strip()
        self._warning = ""
        loop = ClosedLoop(math.radians(settings.max_correction_deg), settings.camera_delay)
        self.driver = driver = Driver(head, None, settings.rate, self._publish_state, loop)
        driver.set_closed_loop(settings.closed_loop)
        self._commands = HeadCommands(self, driver, self._description, settings.joints)
        self._feedback = HeadFeedback(self, driver, self._description)
        other_positions = self._controller.positions if self._controller else {}
        self._solver = LookAtSolver(self, settings, driver, self._description, self._feedback, other_positions)
        self._create_interfaces()
        watch_settings(self, settings, self._apply_settings)
        self._is_discovering = True
        self._discovery_timer = self.create_steady_timer(DISCOVERY_TIME, self._end_discovery)
        if self.get_parameter("robot_description").value and not self._controller:
            self._end_discovery()

    def _create_interfaces(self) -> None:
        self._state_publisher = self.advertise(JointState, "head/joint_states")
        self._limits_publisher = self.advertise(JointTrajectory, "head/limits", depth=1)
        self.create_steady_timer(LIMITS_PERIOD, self._publish_limits)
        self.subscribe(JointTrajectory, "head/command", self._on_command)
        for topic, solve in (
            ("head/look_at", self._solver.solve_point),
            ("head/look_at_pixel", self._solver.solve_pixel),
        ):
            self.subscribe(PointStamped, topic, partial(self._on_look_at, topic, solve))
        self.create_trigger_service("head/halt", self._on_halt)
        self.create_trigger_service("head/home", self._on_home)
        PresetInterface(self, self.settings.presets, self.driver, self._description, self._commands, self._feedback)
        with contextlib.suppress(ModuleNotFoundError):  # of control_msgs
            from pan_tilt_pose.nodes.head_actions import HeadActions

            HeadActions(self, self.driver, self._commands, self._solver)

    def update_status(self) -> None:
        driver, loop = self.driver, self.driver.loop
        if not driver.is_alive:
            raise GazeError("the head's I/O thread has failed")
        values = {"bad_replies": driver.bad_reply_count, "last_error": driver.last_error}
        values["closed_loop"] = loop.state if loop and driver.is_closed_loop else "off"
        if self._description.head is None:
            self.set_status(WARN, self._description.error, **values)
        elif driver.mapping is None:
            self.set_status(ERROR if driver.fault else WARN, driver.fault or "connecting", **values)
        elif driver.monitor and driver.monitor.error:
            self.set_status(ERROR, driver.monitor.error, **values)
        else:
            warning = driver.command_error or (loop.failure if loop else "") or driver.head.warning
            warning = driver.head.delivery_error or warning
            if warning and warning != self._warning:
                self.get_logger().warning(warning)
            self._warning = warning
            self.set_status(WARN if warning else OK, warning or "connected", **values)

    def close(self) -> None:
        self.driver.close()
        if self._controller:
            self._controller.flush()

    def _make_joint_config(self) -> HeadConfig | None:
        """Returns the parameters in the description's joint positions; None while there is no description."""
        if (description := self._description.head) is None:
            return None
        config = self._config.apply_description(description)
        if not self._controller:
            return config
        # A joint that the description reverses and the other driver publishes under the same name is already in the
        # description's convention, whether or not `signs` says so too.
        is_described = np.equal(self.settings.controller_joints, self.settings.joints) & np.less(description.signs, 0)
        return replace(config, signs=np.where(is_described, 1, config.signs))

    def _reconfigure(self) -> None:
        if not self._is_discovering:
            self.driver.set_config(self._make_joint_config())

    def _end_discovery(self) -> None:
        self._is_discovering = False
        self._discovery_timer.cancel()
        self._reconfigure()

    def _apply_settings(self, settings: HeadDriverSettings) -> None:
        if settings.map != self.settings.map:  # first, as only this can fail
            self._solver.load_map(settings.map)
        if settings.speed_deg != self.settings.speed_deg:
            speed, is_binding = math.radians(settings.speed_deg), settings.reports_position
            self._config = replace(self._config, speed=speed, is_speed_binding=is_binding)
            self.driver.set_speed(speed, is_binding)
        self.driver.set_closed_loop(settings.closed_loop)
        self.settings = settings

    def _publish_state(self, stamp: float, positions: Array) -> None:
        names = (*self.settings.joints, ZOOM_JOINT)[: len(positions)]
        self._state_publisher.publish(make_joint_state_message(make_header(stamp), names, positions))
        self._feedback.add_reported_angles(stamp, positions[:2])

    def _publish_limits(self) -> None:
        """Repeats only while commands can be delivered, so that clients can wait for it."""
        is_needed = self._limits_publisher.get_subscription_count() and not self.driver.head.delivery_error
        if is_needed and (mapping := self.driver.mapping):
            self._limits_publisher.publish(make_limits_message(self.settings.joints, mapping.low, mapping.high))

    async def _on_halt(self) -> None:
        """Succeeds once the joint states show that the head has stopped."""
        self._commands.halt()
        monitor, deadline = self.driver.monitor, time.monotonic() + HALT_TIMEOUT
        while monitor and monitor.is_stopping:
            if time.monotonic() > deadline:
                raise GazeError(f"no joint state confirmed the halt within {HALT_TIMEOUT:g} s")
            await self.sleep(HALT_POLL_PERIOD)
        if monitor and monitor.error:
            raise GazeError(monitor.error)

    def _on_home(self) -> None:
        def execute(command: Command) -> None:
            angles = np.radians(self.settings.home_deg) * self._description.require_head().signs
            self.driver.execute_trajectory([Waypoint(angles)], command=command)

        self._commands.require_command("head/home", execute)

    def _on_command(self, message: JointTrajectory) -> None:
        execute = partial(self._commands.execute_trajectory, message)
        self._commands.require_command("head/command", execute, message.header.stamp)

    def _on_look_at(self, topic: str, solve: Callable[[PointStamped], Array], message: PointStamped) -> None:
        def execute(command: Command) -> None:
            self.driver.execute_trajectory([Waypoint(solve(message))], command=command)

        self._commands.require_command(topic, execute, message.header.stamp)


def main() -> None:
    run_node(HeadDriver)
