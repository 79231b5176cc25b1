"""The gaze planner: range frames in; models, shells and the next view out."""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from geometry_msgs.msg import PoseArray, PoseStamped
from rclpy.time import Time
from std_msgs.msg import Header
from trajectory_msgs.msg import JointTrajectory

from gaze_common.arrays import Array
from gaze_common.bags.transforms import normalize_frame_id
from gaze_common.errors import GazeError
from gaze_common.messages.fields import convert_stamp_to_seconds, decode_pose
from gaze_common.nodes.description import DescriptionSource
from gaze_common.nodes.memory import release_free_memory
from gaze_common.nodes.messages import decode_limits
from gaze_common.nodes.node import ERROR, OK, STALE, WARN, GazeNode
from gaze_common.nodes.run import run_node
from gaze_common.nodes.settings import watch_settings
from gaze_common.outputs import FileType, check_output
from superellipsoid_gaze.nodes.compiler_memory import release_compiler_code
from superellipsoid_gaze.nodes.planner_output import PlannerOutput, SceneMessages
from superellipsoid_gaze.nodes.planner_settings import PlannerSettings
from superellipsoid_gaze.nodes.range_input import RangeFrame, RangeInput
from superellipsoid_gaze.planning.explorer import ExplorationStep, Explorer, warm_up
from superellipsoid_gaze.planning.planner import Planner
from superellipsoid_gaze.planning.robots import HeadLimits, PoseList
from superellipsoid_gaze.planning.sensor import is_same_view
from superellipsoid_gaze.scene.scene import Scene
from superellipsoid_gaze.storage import load_scene, save_scene

POLL_PERIOD = 0.05  # seconds between polls of the pending frame and the worker
CHANGE_CHECK_PERIOD = 0.5  # seconds between checks for a change in the scene
STALE_TIMEOUT = 3.0  # seconds without a frame before the status is stale


@dataclass(eq=False)
class _PlannerState:
    """The state that a reset clears. Times are on the monotonic clock."""

    explorer: Explorer
    view: RangeFrame | None = None  # the last that was kept
    job: Future[tuple[ExplorationStep, SceneMessages | None, RangeFrame]] | None = None
    step: ExplorationStep | None = None
    failure: str = ""  # of the last job
    replan: bool = False  # even if the explorer needs no update
    proposal_time: float = -math.inf
    last_check_time: float = -math.inf

    @classmethod
    def from_settings(cls, settings: PlannerSettings, stored: Scene | None) -> "_PlannerState":
        planner = Planner(settings.options, settings.sensor)
        return cls(Explorer(planner, None, settings.max_views, settings.scene_options, stored))


class GazePlanner(GazeNode):
    """Callbacks only select frames. One worker thread fits and plans, always on all stored views."""

    def __init__(self) -> None:
        super().__init__("gaze_planner")
        self._settings = settings = self.declare_settings(PlannerSettings)
        self._candidates: PoseArray | None = None
        self._joint_limits: Array | None = None  # the lowest, then the highest joint positions, from head/limits
        self._worker = ThreadPoolExecutor(1)
        self._stored = _resume_scene(settings)
        self._state = _PlannerState.from_settings(settings, self._stored)
        warm_up()
        release_compiler_code()
        self._description = DescriptionSource(self, settings.joints, settings.head_frame, self._on_description)
        self._output = PlannerOutput(self, settings, self._description)
        self._input = RangeInput(self, settings, self._on_frame, self._reset_state)
        self.subscribe(PoseStamped, "view_refused", self._on_refusal)
        self.subscribe(PoseArray, "candidates", self._on_candidates, depth=1)
        if settings.robot != "arm":
            self.subscribe(JointTrajectory, "head/limits", self._on_limits, depth=1)
        self.create_trigger_service("planner/reset", self._on_reset)
        self._publish_stored_scene()
        self.create_steady_timer(POLL_PERIOD, self._poll_work)
        watch_settings(self, settings, self._apply_settings)

    def _apply_settings(self, settings: PlannerSettings) -> None:
        self._state.replan |= settings.follow and not self._settings.follow  # the last view was never commanded
        if settings.target != self._settings.target:
            self._state.explorer.set_target(settings.target)
        self._settings, self._output.follow = settings, settings.follow

    def close(self) -> None:
        self._worker.shutdown()

    def update_status(self) -> None:
        step, is_stale = self._state.step, time.monotonic() - self._input.last_frame_time > STALE_TIMEOUT
        values: dict[str, object] = {"state": "waiting", "frames": self._input.frame_count, "views": 0}
        if step is not None:
            if step.scene.objects:
                values["state"] = "done" if step.plan.pose is None else "exploring"
            values |= {"views": len(step.scene.scans), "objects": len(step.scene.objects)}
            values |= {"parts": len(step.scene.parts), "unseen": f"{step.plan.unseen:.3f}"}
            values["mean_uncertainty_mm"] = f"{1e3 * step.plan.uncertainty:.2f}"
        if self._state.failure:
            self.set_status(ERROR, self._state.failure, **values)
        elif values["state"] != "done" and is_stale:
            self.set_status(STALE, "no frames are coming on points or depth", **values)
        elif values["state"] != "done" and self._input.rejection_reason:
            self.set_status(WARN, self._input.rejection_reason, **values)
        else:
            self.set_status(OK, step.plan.reason if step else "fitting the first view", **values)

    def _on_frame(self, frame: RangeFrame) -> None:
        if self._stored is not None and self._stored.frame not in ("", frame.header.frame_id):
            raise GazeError(
                f"scene_file is in the frame {self._stored.frame}, but the views are in {frame.header.frame_id}; "
                "call planner/reset to discard it"
            )
        if self._state.view is not None and frame.header.frame_id != self._state.view.header.frame_id:
            self._reset_state()
        explorer, scans = self._state.explorer, self._state.explorer.scans
        if explorer.is_new_view(frame.pose):
            scan = self._input.decode_scan(frame)
            self._update_robot(frame)
            explorer.add_view(scan, frame.pose)
        elif self._settings.restart_on_change and time.monotonic() > self._state.last_check_time + CHANGE_CHECK_PERIOD:
            self._state.last_check_time = time.monotonic()
            explorer.check_for_change(self._input.decode_scan(frame), frame.pose, self._state.last_check_time)
        if explorer.scans is not scans:
            self._state.view = replace(frame, message=None)

    def _update_robot(self, frame: RangeFrame) -> None:
        """Builds the robot model, which gives the reachable views, from the poses of `frame`."""
        if self._candidates is not None:
            _check_frame(self._candidates.header, frame.header, "candidates")
            self._state.explorer.robot = PoseList(np.array([decode_pose(pose) for pose in self._candidates.poses]))
            return
        settings, angles, limits = self._settings, frame.joint_positions, None
        if settings.follow and settings.robot == "fixed_head" and angles is frame.head_base is None:
            raise GazeError(f"follow needs corrected/joint_states, or head_frame {settings.head_frame} in tf")
        if settings.robot != "arm":  # head angles are positive left and up; joint positions follow the URDF's axes
            signs = self._description.require_head().signs
            angles = None if angles is None else angles * signs
            if self._joint_limits is not None:
                limits = HeadLimits(*map(tuple, np.sort(self._joint_limits * signs, axis=0).T.tolist()))
        self._state.explorer.robot = settings.build_robot(frame.pose, angles, frame.head_base, limits)

    def _on_description(self) -> None:
        if self._settings.robot != "arm":
            self._reset_state()

    def _on_candidates(self, message: PoseArray) -> None:
        """The candidates apply from the next plan; that is at once, unless a goal is active."""
        if self._settings.robot != "arm":
            raise GazeError("only robot:=arm takes a list of reachable poses")
        self._candidates = message
        if self._state.view is not None:
            self._update_robot(self._state.view)
            self._state.replan |= self._output.goal is None

    def _on_limits(self, message: JointTrajectory) -> None:
        limits = decode_limits(message, self._settings.joints)
        if self._joint_limits is None or (limits != self._joint_limits).any():
            self._joint_limits = limits  # the driver has just started, so it missed any earlier proposal
            self._reset_state()

    def _on_refusal(self, message: PoseStamped) -> None:
        """A message with no frame refuses whichever view was proposed last."""
        if self._state.view is not None and message.header.frame_id:
            _check_frame(message.header, self._state.view.header, "a refused view")
            self._state.explorer.refuse(decode_pose(message.pose))
        elif self._output.goal is not None:
            self._state.explorer.refuse(self._output.goal)

    def _poll_work(self) -> None:
        self._input.poll_frames()
        self._output.republish_goal()
        state = self._state
        if state.job is not None and state.job.done():
            job, state.job = state.job, None
            try:
                self._publish_result(*job.result())
            except GazeError as error:
                state.failure = str(error)
        if state.job is None and state.view is not None:
            self._skip_goal_on_timeout()
            if state.explorer.needs_update or state.replan:
                state.job = self._worker.submit(self._fit_and_plan, state.explorer, state.view, state.step)
                state.replan = False

    def _fit_and_plan(
        self, explorer: Explorer, view: RangeFrame, last: ExplorationStep | None
    ) -> tuple[ExplorationStep, SceneMessages | None, RangeFrame]:
        """Runs on the worker thread."""
        step = explorer.update_plan()
        refitted = last is None or step.scene is not last.scene
        messages = self._output.build_messages(view.header, step.scene, step.improvement) if refitted else None
        if refitted and self._settings.scene_file:
            scene = replace(step.scene, frame=view.header.frame_id, stamp=convert_stamp_to_seconds(view.header.stamp))
            save_scene(self._settings.scene_file, scene, self._settings.confidence)
        release_free_memory()
        return step, messages, view

    def _publish_result(self, step: ExplorationStep, messages: SceneMessages | None, view: RangeFrame) -> None:
        state = self._state
        state.step, state.failure, goal = step, "", step.plan.pose
        if goal is not None and not state.explorer.may_propose(goal):  # refused or reached during the fit
            goal, state.replan = None, True
        if goal is None or self._output.goal is None or not is_same_view(goal, self._output.goal):
            state.proposal_time = time.monotonic()
            self._output.publish_goal(view, goal, state.explorer.robot)
        self._output.publish_scene(view.header, messages, state.explorer.planner.sensor)

    def _skip_goal_on_timeout(self) -> None:
        """Skips a goal that the robot neither moves to nor refuses within `view_timeout`."""
        rest_time = self._input.last_frame_time - max(self._state.proposal_time, self._input.last_motion_time)
        if self._output.goal is not None and rest_time > self._settings.view_timeout:
            self._state.proposal_time = time.monotonic()
            self._state.explorer.skip(self._output.goal)

    def _reset_state(self) -> None:
        """The result of a running fit is discarded, and a queued fit is cancelled."""
        if self._state.job is not None:
            self._state.job.cancel()
        if self._state.view is not None:
            self._output.clear_scene(self._state.view.header)
        self._state = _PlannerState.from_settings(self._settings, self._stored)
        self._publish_stored_scene()

    def _on_reset(self) -> None:
        """Also discards the resumed scene. The next fit replaces its file."""
        if self._stored is not None:
            self._output.clear_scene(self._build_stored_header(self._stored))
        self._stored = None
        self._reset_state()

    def _publish_stored_scene(self) -> None:
        if self._stored is not None:
            header = self._build_stored_header(self._stored)
            self._output.publish_scene(header, self._output.build_messages(header, self._stored), self._settings.sensor)

    def _build_stored_header(self, scene: Scene) -> Header:
        return Header(stamp=Time(seconds=scene.stamp or 0).to_msg(), frame_id=scene.frame or self._settings.fixed_frame)


def _resume_scene(settings: PlannerSettings) -> Scene | None:
    """Returns the scene in `scene_file`, if that exists. Raises GazeError if it could not be saved there."""
    if not settings.scene_file:
        return None
    path = Path(settings.scene_file)
    check_output(path, FileType.MODELS)
    return load_scene(path) if path.exists() and path.stat().st_size else None


def _check_frame(header: Header, fixed: Header, description: str) -> None:
    if normalize_frame_id(header.frame_id) != fixed.frame_id:
        raise GazeError(f"{description} must be in the frame {fixed.frame_id}, not {header.frame_id!r}")


def main() -> None:
    run_node(GazePlanner)
