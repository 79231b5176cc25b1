"""FollowJointTrajectory and PointHead. Importing this module needs control_msgs."""

import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import numpy as np
from control_msgs.action import FollowJointTrajectory, PointHead
from rclpy.action import ActionServer, CancelResponse
from rclpy.callback_groups import ReentrantCallbackGroup
from trajectory_msgs.msg import JointTrajectoryPoint

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.messages.fields import convert_stamp_to_seconds
from gaze_common.messages.joints import ZOOM_JOINT
from gaze_common.nodes.messages import make_header
from gaze_common.nodes.node import GazeNode
from pan_tilt_pose.heads.command import Command, CommandState, Waypoint
from pan_tilt_pose.heads.driver import Driver
from pan_tilt_pose.heads.monitor import TARGET_TOLERANCE
from pan_tilt_pose.nodes.head_commands import HeadCommands
from pan_tilt_pose.nodes.look_at import LookAtSolver

FEEDBACK_PERIOD = 0.05  # seconds
TRAJECTORY_ACTION, POINT_ACTION = "head/follow_joint_trajectory", "head/point_head"
Result = FollowJointTrajectory.Result


class HeadActions:
    """Every goal is accepted, as a rejection could not carry its cause. A new command aborts the active goal."""

    def __init__(self, node: GazeNode, driver: Driver, commands: HeadCommands, solver: LookAtSolver) -> None:
        self._node, self._driver, self._commands, self._solver = node, driver, commands, solver
        self._create_server(FollowJointTrajectory, TRAJECTORY_ACTION, self._follow_trajectory)
        self._create_server(PointHead, POINT_ACTION, self._point_head)

    def _create_server(self, action_type: type, name: str, execute: Callable[[Any], Awaitable[Any]]) -> None:
        options = {"callback_group": ReentrantCallbackGroup(), "cancel_callback": lambda _: CancelResponse.ACCEPT}
        ActionServer(self._node, action_type, name, execute, **options)

    def _get_positions(self) -> dict[str, float]:
        driver = self._driver
        angles = np.full(2, np.nan) if (reported := driver.angles) is None else reported - driver.offset
        zoom = math.nan if driver.zoom is None else driver.zoom
        return dict(zip((*self._commands.joints, ZOOM_JOINT), (*angles.tolist(), zoom), strict=True))

    async def _wait_for_outcome(self, handle: Any, command: Command, report: Callable[[], str]) -> None:
        """`report` publishes feedback. The head is halted if it returns a cause, or if the goal is cancelled."""
        while command.state in (None, CommandState.MOVING):
            if cause := "the goal was cancelled" if handle.is_cancel_requested else report():
                command.set_state(CommandState.ABORTED, cause)
                try:
                    self._commands.halt()
                except GazeError as error:
                    self._node.get_logger().error(f"{cause}, but the halt failed: {error}")
            else:
                await self._node.sleep(FEEDBACK_PERIOD)

    async def _follow_trajectory(self, handle: Any) -> Any:
        goal, result = handle.request, Result()
        trajectory, names, initial = goal.trajectory, list(goal.trajectory.joint_names), self._get_positions()
        start_time = convert_stamp_to_seconds(trajectory.header.stamp) or self._node.get_time()
        times = [0.0, *(convert_stamp_to_seconds(point.time_from_start) for point in trajectory.points)]
        time_limit = times[-1] + (convert_stamp_to_seconds(goal.goal_time_tolerance) or math.inf)

        def execute(command: Command) -> None:
            if goal.multi_dof_trajectory.points:
                raise GazeError("multi_dof_trajectory is not supported")
            self._commands.execute_trajectory(trajectory, command)

        def publish_errors(elapsed: float) -> dict[str, float]:
            path = np.array([[initial[name] for name in names], *(point.positions for point in trajectory.points)])
            desired = np.array([np.interp(elapsed, times, column) for column in path.T])
            actual = np.array([self._get_positions()[name] for name in names])
            points = {"desired": desired, "actual": actual, "error": desired - actual}
            messages = {key: JointTrajectoryPoint(positions=values.tolist()) for key, values in points.items()}
            header = make_header(self._node.get_time())
            handle.publish_feedback(FollowJointTrajectory.Feedback(header=header, joint_names=names, **messages))
            return dict(zip(names, desired - actual, strict=True))

        def check_progress() -> str:
            errors = publish_errors(elapsed := self._node.get_time() - start_time)
            if elapsed < times[-1] and (violation := _find_violation(errors, goal.path_tolerance)):
                result.error_code = Result.PATH_TOLERANCE_VIOLATED
                return violation
            # Arrival is reported only after a time at rest, so the limit applies to the positions instead.
            return _find_violation(errors, goal.goal_tolerance, TARGET_TOLERANCE) if elapsed > time_limit else ""

        command = self._commands.submit_command(TRAJECTORY_ACTION, execute, trajectory.header.stamp)
        await self._wait_for_outcome(handle, command, check_progress)
        has_succeeded, result.error_string = command.state is CommandState.REACHED, command.cause
        if (
            has_succeeded
            and trajectory.points
            and (violation := _find_violation(publish_errors(math.inf), goal.goal_tolerance))
        ):
            has_succeeded, result.error_string = False, violation
        if command.state is CommandState.REJECTED:
            result.error_code = Result.INVALID_GOAL if set(names) <= initial.keys() else Result.INVALID_JOINTS
        elif not (has_succeeded or handle.is_cancel_requested):
            result.error_code = result.error_code or Result.GOAL_TOLERANCE_VIOLATED
        _end_goal(handle, has_succeeded)
        return result

    async def _point_head(self, handle: Any) -> Any:
        goal, target = handle.request, np.full(2, np.nan)

        def publish_error() -> str:
            distance = float(np.linalg.norm(self._compute_offset(target)))
            handle.publish_feedback(PointHead.Feedback(pointing_angle_error=distance))
            return ""

        execute = partial(self._execute_point_goal, goal, target)
        command = self._commands.submit_command(POINT_ACTION, execute, goal.target.header.stamp)
        await self._wait_for_outcome(handle, command, publish_error)
        _end_goal(handle, command.state is CommandState.REACHED)
        return PointHead.Result()

    def _execute_point_goal(self, goal: Any, target: Array, command: Command) -> None:
        """Writes the joint positions to `target`."""
        axis = np.array([goal.pointing_axis.x, goal.pointing_axis.y, goal.pointing_axis.z])
        if not np.isfinite(length := np.linalg.norm(axis)):
            raise GazeError(f"pointing_axis {axis.tolist()} must be finite")
        if goal.pointing_frame and not length:  # the axis of an optical frame, or else of a body frame
            axis, length = np.eye(3)[2 if "optical" in goal.pointing_frame else 0], np.float64(1)
        target[:] = self._solver.solve_point(goal.target, goal.pointing_frame, axis / length if length else None)
        duration = convert_stamp_to_seconds(goal.min_duration)
        if goal.max_velocity > 0:
            duration = max(duration, abs(self._compute_offset(target)).max() / goal.max_velocity)
        self._driver.execute_trajectory([Waypoint(target, duration)], command=command)

    def _compute_offset(self, target: Array) -> Array:
        return target - [*self._get_positions().values()][:2]


def _find_violation(errors: dict[str, float], tolerances: list[Any], default: float = math.inf) -> str:
    """A position tolerance of 0 selects `default`, and a negative one is unlimited."""
    limits = {tolerance.name: tolerance.position for tolerance in tolerances}
    for name, error in errors.items():
        if 0 < (limit := limits.get(name) or default) < abs(error):
            return f"{name} is {abs(error):.4f} from its desired position, beyond the tolerance {limit:.4g}"
    return ""


def _end_goal(handle: Any, has_succeeded: bool) -> None:
    if has_succeeded:
        handle.succeed()
    elif handle.is_cancel_requested:
        handle.canceled()
    else:
        handle.abort()
