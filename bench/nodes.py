"""The camera, feature, network and gate nodes as separate processes: yield, latency and memory.

The camera node plays rendered frames from memory and stamps each as it hands it over. With `--soak MINUTES`, the whole
simulated graph runs instead, and each node's memory is printed as it goes.
"""

import argparse
import math
import re
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from sensor_msgs.msg import CameraInfo, JointState
from std_srvs.srv import Trigger
from trajectory_msgs.msg import JointTrajectory
from visualization_msgs.msg import MarkerArray

from active_gaze.demo.survey import ensure_map
from active_gaze.launching import arguments, graphs
from active_gaze.simulator.noise import PixelNoise
from active_gaze.simulator.stage import head_pose
from active_gaze.simulator.world import World
from gaze_common.camera import Camera
from gaze_common.formats.images import convert_to_grey
from gaze_common.messages.fields import convert_stamp_to_seconds
from gaze_common.nodes.graph import NodeGraph, NodeProcess
from gaze_common.nodes.messages import make_header, make_joint_state_message, make_target_message
from gaze_common.nodes.node import GazeNode
from gaze_common.nodes.run import run_node
from gaze_common.nodes.settings import JointSettings, define_setting
from pan_tilt_pose import train
from pan_tilt_pose.cameras.capture import CameraFrame
from pan_tilt_pose.dataset import Dataset
from pan_tilt_pose.nodes.camera_driver import CameraDriver

RATE, SECONDS, LOOP = 30, 30, 90  # frames a second; length of a run; frames in one loop of the head's path
JOINTS = JointSettings().joints
RUNS = (  # frame size, topic, learning
    ((320, 240), "image", False),
    ((640, 480), "image", False),
    ((640, 480), "image", True),
    ((640, 480), "image/compressed", False),
    ((1920, 1080), "image", False),
    ((3840, 2160), "image", False),
)


@dataclass(frozen=True)
class PlayerSettings:
    size: tuple[int, int] = define_setting((640, 480), "Of the frames")


def make_camera(size: tuple[int, int]) -> Camera:
    return Camera.from_fov(*size, math.radians(60))


def sample_path(tick: float) -> np.ndarray:
    phase = tick % LOOP * math.tau / LOOP
    return np.radians([30 * math.sin(phase), 8 * math.cos(phase)])


class MemorySource:
    """A frame source that also stands in for the head's joint states."""

    name = "memory"

    def __init__(self, node: GazeNode) -> None:
        self._camera, world, pixel_noise = (
            make_camera(node.declare_settings(PlayerSettings).size),
            World.staged(),
            PixelNoise(),
        )
        self._frames = [
            pixel_noise.add_noise(world.colour(self._camera, head_pose(*sample_path(tick)))) for tick in range(LOOP)
        ]
        self._joints = node.advertise(JointState, "head/joint_states")

    def read(self) -> CameraFrame:
        tick = math.floor(time.time() * RATE) + 1
        time.sleep(max((tick - 0.25) / RATE - time.time(), 0))  # a head is not polled in step with the camera
        stamp = time.time()
        self._joints.publish(make_joint_state_message(make_header(stamp), JOINTS, sample_path(stamp * RATE)))
        time.sleep(max(tick / RATE - time.time(), 0))
        return CameraFrame(self._frames[tick % LOOP], time.time(), self._camera)

    def close(self) -> None:
        pass


def read_memory_mb(node: NodeProcess, field: str = "VmHWM") -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{node.process.pid}/status").read_text())[0]) / 1024


def measure_pipeline(size: tuple[int, int], topic: str, learn: bool) -> str:
    world, camera = World.staged(), make_camera(size)
    angles = np.radians([(pan, tilt) for pan in ((-10, 10) if learn else range(-30, 31, 15)) for tilt in (-8, 8)])
    frames = [convert_to_grey(world.colour(camera, head_pose(*view))) for view in angles]
    with NodeGraph() as graph:
        path = graph.directory / "room.map"
        train(Dataset(tuple(map(str, angles)), angles, frames.__iter__, camera)).save(path)
        graph.start("bench.nodes", {"size": size}, name="player")
        nodes = [graph.start("edge_features", {"map": path}, remap={"image": topic})]
        nodes += [graph.start("pose_network", {"map": path, "learn": learn}), graph.start("consistency_gate")]
        arrivals: dict[float, float] = {}
        probe = graph.probe
        probe.subscribe(
            JointState,
            "corrected/joint_states",
            lambda m: arrivals.update({convert_stamp_to_seconds(m.header.stamp): time.time()}),
        )
        streams = (
            probe.collect_messages(CameraInfo, "camera_info"),
            probe.collect_messages(PoseWithCovarianceStamped, "estimate"),
        )
        graph.wait_until_ready()
        graph.wait_until(lambda: all(streams), "the first estimate")
        start = time.time() + 1
        time.sleep(SECONDS + 2)
        sent, estimated = (
            [
                stamp
                for m in list(stream)
                if start < (stamp := convert_stamp_to_seconds(m.header.stamp)) < start + SECONDS
            ]
            for stream in streams
        )
        estimated = [stamp for stamp in estimated if stamp in arrivals]
        delays = 1e3 * np.array([arrivals[stamp] - stamp for stamp in estimated])
        figures = (len(sent) / SECONDS, 100 * len(estimated) / len(sent), *np.percentile(delays, [50, 99]))
        figures += (np.median(delays[-len(delays) // 10 :]), max(map(read_memory_mb, nodes)))
        label = f"{size[0]}x{size[1]} {topic}{', learning' * learn}"
        return f"{label:<26}" + "".join(f"{figure:>11.1f}" for figure in figures)


def run_soak_test(minutes: float) -> None:
    """The head turns all the time; it slips and the planner starts again once a minute."""
    rng = np.random.default_rng(0)
    with NodeGraph() as graph:
        ensure_map(graph.directory / "room.map", "")
        nodes, probe = (
            graphs.build_simulation_graph(arguments.SimArguments(map=str(graph.directory / "room.map"))).start(graph),
            graph.probe,
        )
        counts = {"truth/joint_states": 0, "estimate": 0}
        for kind, topic in zip((JointState, PoseWithCovarianceStamped), counts, strict=True):
            probe.subscribe(kind, topic, lambda _, topic=topic: counts.update({topic: counts[topic] + 1}), raw=True)
        probe.subscribe(MarkerArray, "markers", lambda _: None, raw=True)
        commands = probe.advertise(JointTrajectory, "head/command")
        graph.wait_until_ready()
        print("Resident MB\nminute", *(f"{name:>17}" for name in nodes), "  % estimated")
        for minute in range(1, round(minutes) + 1):
            counts.update(dict.fromkeys(counts, 0))
            probe.call_service(Trigger, "planner/reset")
            for _ in range(30):
                commands.publish(make_target_message(JOINTS, np.radians(rng.uniform((-90, -20), (90, 20)))))
                time.sleep(2)
            percent = 100 * counts["estimate"] / counts["truth/joint_states"]
            print(
                f"{minute:>6}",
                *(f"{read_memory_mb(n, 'VmRSS'):>17.1f}" for n in nodes.values()),
                f"{percent:>13.1f}",
                flush=True,
            )
            probe.call_service(Trigger, "sim/slip")


def main() -> None:
    """The entry point of the camera's process."""
    run_node(lambda: CameraDriver("player", MemorySource))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--soak", type=float, metavar="MINUTES")
    if minutes := parser.parse_args().soak:
        run_soak_test(minutes)
    else:
        columns = ("frames/s", "% estimated", "median ms", "99% ms", "last ms", "peak MB")
        print(" " * 26 + "".join(f"{column:>11}" for column in columns))
        for settings in RUNS:
            print(measure_pipeline(*settings), flush=True)
