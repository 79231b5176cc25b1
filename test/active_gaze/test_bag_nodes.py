"""The recorder and the player, as processes."""

import resource
import signal
import time

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")

from rclpy.qos import qos_profile_sensor_data
from rclpy.serialization import serialize_message
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CompressedImage, Image, JointState
from std_msgs.msg import String

from gaze_common.bags.reader import Bag
from gaze_common.bags.writer import BagWriter
from gaze_common.messages.fields import convert_stamp_to_seconds
from gaze_common.messages.images import decode_image
from gaze_common.nodes.messages import make_header, make_image_message

JOINTS, ZEROS = ["head_pan_joint", "head_tilt_joint"], [0.0, 0.0]


def write_bag(path, image_topics=("/usb/image_raw",)):
    """Another robot's bag: five frames, joint states and commands, from 100 to 100.4 s."""
    with BagWriter(path) as bag:
        for index in range(5):
            message_header, time_ns = make_header(100 + index / 10), 100 * 10**9 + index * 10**8
            for topic in image_topics:
                image = make_image_message(message_header, np.full((4, 6), index, np.uint8))
                bag.write(topic, "sensor_msgs/msg/Image", time_ns, serialize_message(image))
            joints = JointState(
                header=message_header, name=JOINTS, position=[float(index), 0.0], velocity=ZEROS, effort=ZEROS
            )
            bag.write("/joint_states", "sensor_msgs/msg/JointState", time_ns, serialize_message(joints))
            bag.write("/commands", "std_msgs/msg/String", time_ns, serialize_message(String(data="go")))
    return path


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_recorder_keeps_best_effort_and_latched_topics_and_closes_on_a_signal(graph, signal_number):
    frame = np.arange(24, dtype=np.uint8).reshape(4, 6)
    graph.probe.advertise(String, "/left/notice", latched=True).publish(String(data="said before the start"))
    camera = graph.probe.create_publisher(Image, "/left/image", qos_profile_sensor_data)
    parameters = {"bag": graph.directory / "bag", "topics": ["image", "notice", "never"]}
    recorder = graph.start("bag_recorder", parameters, namespace="left")

    def has_recorded():
        camera.publish(make_image_message(make_header(1.0), frame))
        status = graph.get_status(recorder)
        return status and int({pair.key: pair.value for pair in status.values}["messages"]) > 5

    graph.wait_until(has_recorded, "recorded messages")
    assert recorder.stop(signal_number) == 0
    assert "Traceback" not in recorder.log
    with Bag(graph.directory / "bag") as bag:
        assert {name: topic.latched for name, topic in bag.topics.items()} == {
            "/left/image": False,
            "/left/notice": True,
        }
        assert bag.read_first_message("/left/notice").data == "said before the start"
        assert np.array_equal(decode_image(bag.read_first_message("/left/image")), frame)


def start_recording(graph):
    """Returns the recorder, and a function that publishes a message and returns the recorder's status and count."""
    publisher = graph.probe.advertise(String, "notice")
    recorder = graph.start("bag_recorder", {"bag": graph.directory / "bag", "topics": ["notice"]}, may_exit=True)
    graph.wait_until_ready(recorder)

    def publish_and_get_status():
        publisher.publish(String(data="x" * 1000))
        status = graph.get_status(recorder)
        return status.message, int({pair.key: pair.value for pair in status.values}["messages"])

    return recorder, publish_and_get_status


def test_killed_recorder_keeps_all_but_the_last_two_seconds(graph):
    recorder, publish_and_get_status = start_recording(graph)
    message_count = graph.wait_until(lambda: publish_and_get_status()[1], "recorded messages")
    time.sleep(2)
    recorder.process.kill()
    recorder.process.wait()
    with Bag(graph.directory / "bag") as bag:
        assert len(list(bag.read_messages(["/notice"]))) >= message_count


def test_write_error_ends_the_recording_and_keeps_the_earlier_messages(graph):
    recorder, publish_and_get_status = start_recording(graph)
    resource.prlimit(recorder.process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    graph.wait_until(lambda: "recording stopped" in publish_and_get_status()[0], "the write error")
    assert recorder.stop() == 1 and "Traceback" not in recorder.log
    with Bag(graph.directory / "bag") as bag:
        assert len(list(bag.read_messages(["/notice"]))) > 10


def test_recorder_never_overwrites(graph):
    path = write_bag(graph.directory / "bag")
    before = {file: file.read_bytes() for file in path.iterdir()}
    recorder = graph.start("bag_recorder", {"bag": path, "topics": ["image"]}, may_exit=True)
    assert recorder.process.wait(60) == 1
    assert recorder.log.count("\n") == 1 and "exists" in recorder.log
    assert {file: file.read_bytes() for file in path.iterdir()} == before


def test_player_finds_the_heads_inputs_plays_nothing_else_and_loops_with_the_clock(graph):
    images, joints = (
        graph.probe.collect_messages(Image, "image"),
        graph.probe.collect_messages(JointState, "head/joint_states"),
    )
    ticks = graph.probe.collect_messages(Clock, "/clock")
    player = graph.start("bag_player", {"bag": write_bag(graph.directory / "bag"), "head_inputs": True, "loop": True})
    graph.wait_until(lambda: min(len(images), len(joints)) >= 11, "two passes")
    for topic in ("/joint_states", "/commands", "/usb/image_raw"):
        assert not graph.probe.count_publishers(topic)
    assert player.stop() == 0 and not player.log

    for order in ([image.data[0] for image in images], [state.position[0] for state in joints]):
        assert set(np.diff(order)) == {1, -4}
    times = np.array([convert_stamp_to_seconds(tick.clock) for tick in ticks])
    assert 100 <= times.min() < times.max() <= 100.4 + 1e-6 and np.diff(times).min() < 0


def test_player_waits_for_its_subscribers_and_exits_at_the_end(graph):
    commands = graph.probe.collect_messages(String, "renamed")
    parameters = {
        "bag": write_bag(graph.directory / "bag"),
        "topics": ["commands"],
        "wait_for": ["echo_node"],
        "rate": 4,
    }
    player = graph.start("bag_player", parameters, remap={"/commands": "renamed"}, may_exit=True)
    graph.wait_until_ready(player)
    assert graph.get_status(player).message == "waiting for /echo_node" and not commands
    graph.start("support.echo_node")
    assert player.process.wait(60) == 0
    assert len(commands) == 5


@pytest.mark.parametrize(
    ("parameters", "expected_message"),
    [
        ({"head_inputs": True}, "choose one with image_topic: /a/image, /b/image"),
        ({"topics": ["absent"]}, "no recorded topic named /absent; the bag has /a/image"),
    ],
)
def test_player_lists_the_topics_when_it_cannot_choose(graph, parameters, expected_message):
    path = write_bag(graph.directory / "bag", ("/a/image", "/b/image"))
    player = graph.start("bag_player", {"bag": path, **parameters}, may_exit=True)
    assert player.process.wait(60) == 1
    assert player.log.count("\n") == 1 and expected_message in player.log


def test_player_converts_a_ros_1_bag(graph, public_data):
    path = public_data / "bags" / "cras_compressed.bag"
    with Bag(path) as bag:
        topic = next(topic.name for topic in bag.topics.values() if topic.type.endswith("CompressedImage"))
        recorded = bag.read_first_message(topic)
    images = graph.probe.collect_messages(CompressedImage, topic)
    graph.start("bag_player", {"bag": path, "topics": [topic], "loop": True})
    played = graph.wait_until(lambda: images and images[0], "a frame")
    assert played.format == recorded.format and bytes(played.data) == bytes(recorded.data)
