"""Median milliseconds from each kind of request until an emulated head receives the move: `python -m bench.look_at`."""

import json
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PointStamped
from sensor_msgs.msg import CameraInfo, JointState
from std_msgs.msg import String

from active_gaze.simulator.stage import COLOUR_CAMERA
from gaze_common.messages.fields import convert_stamp_to_seconds
from gaze_common.nodes.graph import NodeGraph
from gaze_common.nodes.messages import make_camera_info_message, make_header, make_point_message, make_target_message
from gaze_common.nodes.settings import JointSettings
from gaze_common.resources import get_config_path
from pan_tilt_pose.heads.emulation.flir import FlirEmulator
from pan_tilt_pose.heads.emulation.mechanism import Mechanism
from pan_tilt_pose.heads.emulation.terminal import PseudoTerminal
from pan_tilt_pose.heads.emulation.visca import ViscaEmulator

sys.path.append(str(Path(__file__).parents[1] / "test"))
from support.heads import FeetechEmulator
from support.network_heads import OnvifCamera, UdpCamera

REQUEST_COUNT = 15  # of each kind, interleaved
CASES = (("flir", 100), ("flir", 1000), ("feetech", 100), ("visca", 100), ("onvif", 100))  # with the preset count


def make_requests(index: int, offset: np.ndarray) -> dict[str, object]:
    points = {"head/look_at": (1, *-offset), "head/look_at_pixel": (*(-500 * offset + (319.5, 239.5)), 0)}
    return {
        "head/command": make_target_message(JointSettings().joints, offset),
        **{
            topic: PointStamped(header=make_header(0.0, "head_base"), point=make_point_message(point))
            for topic, point in points.items()
        },
        "head/recall_preset": String(data=str(index)),
    }


def start_emulator(name: str) -> tuple[Any, Mechanism, dict[str, object]]:
    """Returns a server to close, its mechanism, and the driver's parameters."""
    if name == "onvif":
        camera = OnvifCamera()
        return camera, camera.mechanism, {"protocol": name, "port": camera.url, "counts_per_deg": [1 / 180, 1 / 45]}
    if name == "visca":
        server = UdpCamera(ViscaEmulator(), has_header=True)
        return server, server.emulator.mechanism, {"protocol": name, "port": server.url, "visca_model": "srg-300h"}
    emulator = {"flir": FlirEmulator, "feetech": FeetechEmulator}[name]()
    terminal = PseudoTerminal(emulator.respond)
    return terminal, emulator.mechanism, {"protocol": name, "port": terminal.port}


def measure_protocol(name: str, preset_count: int) -> str:
    server, mechanism, parameters = start_emulator(name)
    offsets = np.random.default_rng(0).uniform(0.02, 0.05, (preset_count, 2))
    with closing(server), NodeGraph() as graph:
        angles_deg = np.degrees(offsets) * (-1, 3)
        presets = {n: {"pan_deg": pan, "tilt_deg": tilt, "measured": False} for n, (pan, tilt) in enumerate(angles_deg)}
        (path := graph.directory / "presets.json").write_text(json.dumps({"version": 1, "presets": presets}))
        probe, move, move_times = graph.probe, mechanism.move, []
        mechanism.move = lambda *arguments: (move_times.append(time.perf_counter()), move(*arguments))
        requests = [make_requests(index, offsets[index]) for index in range(REQUEST_COUNT)]
        publishers = {topic: probe.advertise(type(request), topic) for topic, request in requests[0].items()}
        infos = probe.advertise(CameraInfo, "camera_info")
        statuses = probe.collect_messages(DiagnosticArray, "head/status")
        states = probe.collect_messages(JointState, "head/joint_states", keep=100)
        description = get_config_path("head.urdf").read_text()
        graph.start("head_driver", parameters | {"presets": path, "robot_description": description})
        graph.wait_until_ready()
        graph.wait_until(lambda: states, "joint states")
        infos.publish(make_camera_info_message(make_header(0.0), COLOUR_CAMERA))
        durations: dict[str, list[float]] = {topic: [] for topic in publishers}
        for topic, request in (item for each in requests for item in each.items()):
            time.sleep(np.random.uniform(0.02, 0.06))  # any phase of the driver's polls
            move_times.clear()
            statuses.clear()
            start_time = time.perf_counter()
            publishers[topic].publish(request)
            graph.wait_until(lambda: statuses and statuses[-1].status[0].message == "reached", topic, 10)
            durations[topic].append(1e3 * (move_times[0] - start_time))
        rate = 1 / np.diff([convert_stamp_to_seconds(state.header.stamp) for state in list(states)]).mean()
    return f"{name:<10}{preset_count:>8}{rate:>10.1f}" + "".join(f"{np.median(ms):>15.1f}" for ms in durations.values())


def main() -> None:
    titles = (topic.removeprefix("head/") for topic in make_requests(0, np.zeros(2)))
    print(f"{'protocol':<10}{'presets':>8}{'states Hz':>10}" + "".join(f"{title:>15}" for title in titles))
    for case in CASES:
        print(measure_protocol(*case), flush=True)


if __name__ == "__main__":
    main()
