"""The whole graph against the simulator, through killed nodes and a cut link."""

import os
import shutil
import signal
import subprocess
import time
import uuid

import pytest

pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")

from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import PointCloud2
from std_srvs.srv import Trigger

from active_gaze.launching import graphs
from active_gaze.launching.arguments import SimArguments
from gaze_common.messages.fields import convert_stamp_to_seconds
from pan_tilt_pose.nodes.messages import fused_of

FRAME_BYTES = 640 * 480 * 3


def test_the_graph_recovers_from_the_death_of_each_node(graph, room_map):
    sim = graphs.build_simulation_graph(SimArguments(map=room_map))
    nodes = sim.start(graph)
    gated = graph.probe.collect_messages(DiagnosticArray, "corrected/verdict", keep=1)
    models = graph.probe.collect_messages(PointCloud2, "models", keep=1)

    def is_gating_since(stamp):
        fresh = gated and convert_stamp_to_seconds(gated[0].header.stamp) > stamp
        return fresh and (fused := fused_of(gated[0])).accepted and not fused.fault

    graph.wait_until_ready()
    for name, node in nodes.items():
        node.stop(signal.SIGKILL)
        graph.wait_until_ready(sim.start(graph, name)[name])
        restarted = time.time() + 0.6  # by then, joint states from before would count as stale
        graph.wait_until(lambda restarted=restarted: is_gating_since(restarted), f"gated frames after {name} died")
    graph.probe.call_service(Trigger, "planner/reset")  # it may have finished long ago

    def has_new_models():
        return models and convert_stamp_to_seconds(models[0].header.stamp) > restarted - 1 and models[0].width > 1

    graph.wait_until(has_new_models, "the new planner's models")
    assert [node.stop() for node in graph.nodes[len(nodes) :]] == [0] * len(nodes)


@pytest.fixture
def hosts():
    """Two network namespaces joined by one link, `eth0` in each, and to nothing else."""
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("making network namespaces needs root and iproute2")
    names = [f"active_gaze_{side}_{uuid.uuid4().hex[:8]}" for side in ("head", "desk")]
    try:
        if any(subprocess.run(["ip", "netns", "add", name]).returncode for name in names):
            pytest.skip("this machine does not allow network namespaces")
        run_ip(names[0], f"link add eth0 type veth peer name eth0 netns {names[1]}")
        for number, name in enumerate(names, 1):
            for command in (f"address add 10.77.0.{number}/24 dev eth0", "link set lo up", "link set eth0 up"):
                run_ip(name, command)
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def run_ip(host, command):
    subprocess.run(["ip", "-n", host, *command.split()], check=True)


def get_sent_bytes(host):
    return int(subprocess.check_output(["ip", "netns", "exec", host, "cat", "/sys/class/net/eth0/statistics/tx_bytes"]))


def test_two_hosts_share_the_graph_over_a_compressed_stream_and_recover_from_a_cut_link(hosts, graph, room_map):
    head, remote = hosts
    sim = graphs.build_simulation_graph(SimArguments(map=room_map)).parameters

    def start(host, name):
        prefix = [
            "ip",
            "netns",
            "exec",
            host,
            "env",
            "-u",
            "ROS_LOCALHOST_ONLY",
            "ROS_AUTOMATIC_DISCOVERY_RANGE=SUBNET",
        ]
        return graph.start(
            name, sim.get(name), remap={"image": "image/compressed"} if host == remote else {}, prefix=prefix
        )

    for name in ("simulated_world", "simulated_camera", "head_driver"):
        start(head, name)
    *_, watcher = (
        start(remote, name) for name in ("edge_features", "pose_network", "consistency_gate", "support.watch_node")
    )

    def count_gated_frames():
        return watcher.log.count("gated frame")

    graph.wait_until(count_gated_frames, "the first gated frame", timeout=240)
    frames, sent, start_time = count_gated_frames(), get_sent_bytes(head), time.monotonic()
    graph.wait_until(lambda: count_gated_frames() > frames + 30, "more gated frames")
    assert 5e3 * 30 < get_sent_bytes(head) - sent < FRAME_BYTES / 4 * 30 * (time.monotonic() - start_time)

    run_ip(head, "link set eth0 down")
    time.sleep(3)
    frames = count_gated_frames()
    time.sleep(21)  # DDS forgets a silent peer after 20 s
    assert count_gated_frames() == frames
    run_ip(head, "link set eth0 up")
    graph.wait_until(lambda: count_gated_frames() > frames + 30, "gated frames after the cut")
