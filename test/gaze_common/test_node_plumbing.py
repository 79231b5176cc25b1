import cProfile
import pstats
import signal
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")

from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import String

from gaze_common.nodes.messages import make_header, make_image_message
from gaze_common.nodes.node import ERROR

ECHO = "support.echo_node"


def test_whole_numbers_serve_as_floats_and_signals_end_a_node_quietly(graph):
    nodes = [graph.start(ECHO, {"rate": 2, "pair": [3, 4]}, name=name) for name in ("first", "second")]
    graph.wait_until_ready()
    assert graph.get_status(nodes[0]).message == "EchoSettings(rate=2.0, mode='a', pair=(3.0, 4.0))"
    for node, number in zip(nodes, (signal.SIGINT, signal.SIGTERM), strict=True):
        assert (node.stop(number), node.log) == (0, "")


def test_a_bad_parameter_gives_one_line_that_names_it(graph):
    cases = {
        "parameter rate must be at least 0.5 and at most 10": {"rate": 11.0},
        "parameter rate must be a number, not 'fast'": {"rate": "fast"},
        "parameter mode must be one of a, b, not 'c'": {"mode": "c"},
        "parameter pair must be a list of 2 values, not 1": {"pair": [1.0]},
        "parameter pair must be a list with the lower value first, not [2.0, 1.0]": {"pair": [2.0, 1.0]},
    }
    nodes = {message: graph.start(ECHO, parameters, may_exit=True) for message, parameters in cases.items()}
    for message, node in nodes.items():
        assert (node.process.wait(60), node.log) == (1, f"echo_node: {message}\n")


def test_a_parameter_file_that_ros_cannot_parse_is_named_without_a_traceback(graph, tmp_path):
    (tmp_path / "mixed.yaml").write_text("/**:\n  ros__parameters:\n    pair: [1, 2.5]\n")
    node = graph.start(ECHO, files=[tmp_path / "mixed.yaml"], may_exit=True)
    assert node.process.wait(60) == 1
    assert "Traceback" not in node.log
    assert all(words in node.log.splitlines()[-1] for words in ("echo_node: ", "mixed.yaml", "same type"))


def test_an_empty_list_in_a_parameter_file_is_a_list(graph, tmp_path):
    (tmp_path / "empty.yaml").write_text("/**:\n  ros__parameters:\n    pair: []\n")
    node = graph.start(ECHO, files=[tmp_path / "empty.yaml"], may_exit=True)
    assert (node.process.wait(60), node.log) == (1, "echo_node: parameter pair must be a list of 2 values, not 0\n")


def test_a_misspelt_parameter_is_logged_and_another_nodes_is_not(graph):
    node = graph.start(ECHO, {"rates": 2.0, "wheel_radius": 0.1})
    graph.wait_until_ready()
    (message,) = node.log.splitlines()
    assert message.endswith("parameter rates is unknown and has no effect; did you mean rate?")


def test_a_large_image_becomes_a_message_without_a_step_for_each_byte():
    def count_calls(height, width):
        image = np.zeros((height, width, 3), np.uint8)
        with cProfile.Profile() as profile:
            message = make_image_message(make_header(0.0), image)
        assert len(message.data) == image.size
        return pstats.Stats(profile).total_calls

    assert count_calls(2, 2) >= count_calls(1080, 1920)


@pytest.mark.parametrize(("kind", "qos"), [(Image, qos_profile_sensor_data), (CompressedImage, 5)])
def test_a_subscription_adapts_to_the_publisher_and_survives_a_bad_message(graph, kind, qos):
    node = graph.start(ECHO, remap={"image": "elsewhere"})
    heard = graph.probe.collect_messages(String, "heard")
    publisher = graph.probe.create_publisher(kind, "elsewhere", qos)
    graph.wait_until(lambda: publisher.publish(kind()) or heard, "an echo")
    assert heard[0].data == kind.__name__
    publisher.publish(kind(header=make_header(0.0, "bad")))
    graph.wait_until(lambda: (status := graph.get_status(node)) and status.level == ERROR, "the refusal")
    assert graph.get_status(node).message == "image: a bad frame"


def test_a_killed_node_leaves_no_shared_memory_behind(graph):
    node = graph.start("consistency_gate")
    graph.wait_until_ready(node)
    files = [link.resolve() for link in Path(f"/proc/{node.process.pid}/fd").iterdir()]
    locks = [file for file in files if file.name.endswith("_el") and "port" not in file.name]
    if not locks:
        pytest.skip("this DDS uses no shared memory")
    node.stop(signal.SIGKILL)
    assert not any(Path(str(lock).removesuffix("_el")).exists() for lock in locks)


@pytest.mark.parametrize("home", ["/dev/null/home", ""])
def test_a_node_starts_without_a_writable_log_directory(graph, home):
    node = graph.start(ECHO, prefix=["env", "-u", "ROS_LOG_DIR", "-u", "ROS_HOME", f"HOME={home}"])
    graph.wait_until_ready(node)
    assert (node.stop(), node.log) == (0, "")
