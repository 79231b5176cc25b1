"""A survey with the emulated head, then the closed loop on the map it gave: `python -m bench.heads`."""

import time
from pathlib import Path

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import JointState
from std_srvs.srv import Trigger
from trajectory_msgs.msg import JointTrajectory

from gaze_common.arrays import Array
from gaze_common.messages.fields import convert_stamp_to_seconds
from gaze_common.nodes.graph import NodeGraph
from gaze_common.nodes.messages import make_target_message
from gaze_common.nodes.settings import JointSettings
from pan_tilt_pose import train
from pan_tilt_pose.nodes.messages import estimate_of

BACKLASH_DEG = 0.5
SLIP_DEG = [1.5, -1.0]
GOAL_COUNT = 6
SETTLE_TIMEOUT = 4.0  # seconds for each goal


def measure_survey(graph: NodeGraph, port: Path, directory: Path) -> None:
    driver = graph.start("head_driver", {"port": port})
    graph.wait_until_ready()
    collector = graph.start("dataset_collector", {"dataset": directory}, may_exit=True)
    if collector.process.wait(300):
        raise SystemExit(collector.log)
    driver.stop()
    times = sorted(path.stat().st_mtime for path in directory.glob("*.png"))
    print(f"survey: {len(times)} views in {times[-1] - times[0]:.1f} s, {np.mean(np.diff(times)):.2f} s a view")


def measure_closed_loop(graph: NodeGraph, port: Path, map_file: Path) -> None:
    graph.start("head_driver", {"port": port, "closed_loop": True})
    graph.start("edge_features", {"map": map_file})
    graph.start("pose_network", {"map": map_file})
    truths = graph.probe.collect_messages(JointState, "truth/joint_states", keep=5)
    verdicts = graph.probe.collect_messages(DiagnosticArray, "verdict")
    commands = graph.probe.advertise(JointTrajectory, "head/command")
    graph.wait_until_ready()

    def measure_settling(goal: Array) -> tuple[float, float, float]:
        """Returns seconds until the estimates stay within 0.1 degrees of the goal, and estimated and true error."""
        verdicts.clear()
        start_time = time.time()
        time.sleep(SETTLE_TIMEOUT)
        graph.wait_until(
            lambda: verdicts and convert_stamp_to_seconds(verdicts[-1].header.stamp) > start_time + SETTLE_TIMEOUT,
            "estimates",
        )
        measured = [
            (convert_stamp_to_seconds(verdict.header.stamp), estimate_of(verdict)) for verdict in list(verdicts)
        ]
        errors = {
            stamp: np.degrees(abs(goal - (estimate.pan, estimate.tilt)).max())
            for stamp, estimate in measured
            if estimate.accepted
        }
        settled = max((stamp for stamp, error in errors.items() if error > 0.1), default=start_time)
        return settled - start_time, errors[max(errors)], np.degrees(abs(truths[-1].position - goal).max())

    results: dict[str, list[tuple[float, float, float]]] = {"new goal": [], "slip": []}
    for goal in np.radians(np.random.default_rng(0).uniform((-30, -15), (30, 15), (GOAL_COUNT, 2))):
        commands.publish(make_target_message(JointSettings().joints, goal))
        results["new goal"].append(measure_settling(goal))
        graph.probe.call_service(Trigger, "sim/slip")
        results["slip"].append(measure_settling(goal))
    print(f"{'closed loop after':<20}{'median s':>10}{'longest s':>11}{'worst seen deg':>16}{'worst true deg':>16}")
    for event, rows in results.items():
        max_time, measured, true = np.max(rows, axis=0)
        print(f"{event:<20}{np.median(rows, axis=0)[0]:>10.2f}{max_time:>11.2f}{measured:>16.3f}{true:>16.3f}")


def main() -> None:
    with NodeGraph() as graph:
        port, directory, map_file = graph.directory / "head", graph.directory / "views", graph.directory / "room.map"
        graph.start("simulated_world", {"port": port, "backlash_deg": BACKLASH_DEG, "slip_deg": SLIP_DEG})
        graph.start("simulated_camera")
        measure_survey(graph, port, directory)
        train(directory).save(map_file)
        measure_closed_loop(graph, port, map_file)


if __name__ == "__main__":
    main()
