"""The head sweeps, slips and has its lens covered, and the live nodes' estimates are compared with ground truth."""

from dataclasses import replace

import numpy as np
from builtin_interfaces.msg import Duration
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import JointState
from std_srvs.srv import SetBool, Trigger
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from gaze_common.arrays import Array
from gaze_common.messages.fields import convert_stamp_to_seconds
from gaze_common.nodes.graph import NodeGraph
from gaze_common.nodes.settings import JointSettings
from pan_tilt_pose.nodes.messages import estimate_of, fused_of
from pan_tilt_pose.recording import JointTrack
from pan_tilt_pose.results import FrameResult, make_frame_result

DURATION = 14.0  # seconds, as are the next three
SLIP_TIME, COVER_TIME, UNCOVER_TIME = 4.5, 8.5, 10.0


def run_tracking(graph: NodeGraph) -> list[FrameResult]:
    """Returns a result for each frame that reached the gate."""
    probe = graph.probe
    commands = probe.advertise(JointTrajectory, "head/command")
    verdicts, gated = (probe.collect_messages(DiagnosticArray, topic) for topic in ("verdict", "corrected/verdict"))
    truth, reckoned = (
        probe.collect_messages(JointState, topic) for topic in ("truth/joint_states", "head/joint_states")
    )
    graph.wait_until(lambda: len(gated) > 10 and truth and reckoned and verdicts, "the first estimates")
    graph.wait_until(commands.get_subscription_count, "the head driver")

    start = probe.get_time()

    def wait_until_elapsed(seconds: float) -> None:
        graph.wait_until(lambda: probe.get_time() > start + seconds, f"{seconds} s of ROS time")

    commands.publish(_build_sweep(np.array(reckoned[-1].position)))
    wait_until_elapsed(SLIP_TIME)
    probe.call_service(Trigger, "sim/slip")
    for event_time, is_covered in ((COVER_TIME, True), (UNCOVER_TIME, False)):
        wait_until_elapsed(event_time)
        probe.call_service(SetBool, "sim/cover_lens", SetBool.Request(data=is_covered))
    wait_until_elapsed(DURATION + 0.2)

    true_track, reckoned_track = (
        JointTrack.from_samples(
            [(convert_stamp_to_seconds(state.header.stamp), np.array(state.position)) for state in list(states)]
        )
        for states in (truth, reckoned)
    )
    estimates = {convert_stamp_to_seconds(verdict.header.stamp): estimate_of(verdict) for verdict in list(verdicts)}
    frames: list[FrameResult] = []
    for message in list(gated):
        stamp = convert_stamp_to_seconds(message.header.stamp)
        if start <= stamp <= start + DURATION and stamp in estimates:
            frame = make_frame_result(f"frame {len(frames)}", estimates[stamp], fused_of(message))
            frames.append(
                replace(
                    frame, stamp=stamp, reference=true_track.get_value(stamp), reckoned=reckoned_track.get_value(stamp)
                )
            )
    return frames


def _build_sweep(origin: Array) -> JointTrajectory:
    """Returns a trajectory from `origin` into a figure of eight over the surveyed range."""
    points = []
    for seconds in np.arange(0.25, DURATION, 0.25):
        figure_eight = np.radians([70 * np.sin(0.55 * seconds), 16 * np.sin(1.1 * seconds) - 10])
        angles = figure_eight + (origin - figure_eight) * max(0.0, 1 - seconds / 2.5)
        sec, nanosec = divmod(round(seconds * 1e9), 10**9)
        points.append(
            JointTrajectoryPoint(positions=angles.tolist(), time_from_start=Duration(sec=sec, nanosec=nanosec))
        )
    return JointTrajectory(joint_names=list(JointSettings().joints), points=points)
