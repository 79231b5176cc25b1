"""Plays selected topics of a ROS 1 or ROS 2 bag at their recorded rate, with /clock."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.publisher import Publisher
from rosgraph_msgs.msg import Clock

from active_gaze.nodes.message_types import import_message_class
from gaze_common.bags.reader import Bag
from gaze_common.bags.topics import select_topic
from gaze_common.errors import GazeError
from gaze_common.nodes.node import OK, GazeNode
from gaze_common.nodes.run import run_node
from gaze_common.nodes.settings import JointSettings, define_setting
from pan_tilt_pose.recording import JointSource, Recording, Sources

CLOCK_PERIOD = 0.025  # seconds; a faster clock would load every node
MAX_CATCH_UP = 0.1  # seconds of delay to make up; after a longer stall, a burst would overflow the queues
DISCOVERY_DELAY = 1.0  # seconds for subscribers to connect before the first message, and to finish after the last
LOOP_PAUSE = 0.3  # seconds for one pass's last frames to get through the nodes before time jumps back
QUEUE_DEPTH = 30


@dataclass(frozen=True)
class BagPlayerSettings(JointSettings):
    bag: str = define_setting("", "The bag's directory or file")
    topics: tuple[str, ...] = define_setting((), "Topics of the bag to play; remap one to rename it")
    optional_topics: tuple[str, ...] = define_setting((), "More topics, played if the bag has them")
    head_inputs: bool = define_setting(
        False, "Also play the bag's camera on `image` and its head on `head/joint_states`"
    )
    image_topic: str = define_setting("", "The bag's camera topic, if there are several")
    joint_topic: str = define_setting("", "The bag's topic with the head's joints, if there are several")
    rate: float = define_setting(1.0, "Speed, as a multiple of real time", low=0.01, high=100.0)
    loop: bool = define_setting(False, "Start again at the end, instead of exiting")
    wait_for: tuple[str, ...] = define_setting((), "Nodes that must report on /diagnostics before playing starts")


class BagPlayer(GazeNode):
    def __init__(self) -> None:
        super().__init__("bag_player")
        self._settings = settings = self.declare_settings(BagPlayerSettings)
        if not settings.bag:
            raise GazeError("parameter bag must name the bag to play")
        self._joints: JointSource | None = None
        with Bag(settings.bag) as bag:
            self._topic_publishers = {
                topic: self._advertise_topic(bag, topic, name) for topic, name in self._select_topics(bag).items()
            }
        self._clock_publisher = self.advertise(Clock, "/clock", depth=1)
        self._pending_nodes = {self._expand_name(name) for name in settings.wait_for}
        self._message_count = self._pass_count = 0
        if self._pending_nodes:
            self.subscribe(DiagnosticArray, "/diagnostics", self._on_diagnostics)

        self._stopped = threading.Event()
        self._playback = ThreadPoolExecutor(1).submit(self._play_bag)
        self._playback.add_done_callback(lambda _: setattr(self, "is_finished", True))

    def update_status(self) -> None:
        message = f"waiting for {', '.join(sorted(self._pending_nodes))}" if self._pending_nodes else "playing"
        self.set_status(OK, message, messages=self._message_count, passes=self._pass_count)

    def close(self) -> None:
        self._stopped.set()
        self._playback.result()  # raises any error from the bag

    def _select_topics(self, bag: Bag) -> dict[str, str]:
        """Returns the output name of each topic to play."""
        settings, recorded = self._settings, sorted(topic.name for topic in bag.topics.values() if topic.count)
        try:
            selected = [
                select_topic(bag, "recorded", "topics", recorded, self._expand_name(name)) for name in settings.topics
            ]
            selected += [topic for topic in map(self._expand_name, settings.optional_topics) if topic in recorded]
            names = {topic: topic for topic in selected}
            if settings.head_inputs:
                names |= self._select_head_inputs(bag)
        except GazeError as error:  # which names the command line's options, such as --image-topic
            raise GazeError(re.sub(r" --(\w+)-(topic|joint)", r" \1_\2", str(error))) from error
        if not names:
            raise GazeError(f"{bag.path}: nothing to play; list some of its topics in the parameter topics")
        return names

    def _select_head_inputs(self, bag: Bag) -> dict[str, str]:
        def find_source(given: str, default_name: str) -> str | None:
            topic = self._expand_name(given or default_name)
            return topic if given or topic in bag.topics else None

        settings = self._settings
        images = find_source(settings.image_topic, "image")
        joints = find_source(settings.joint_topic, "head/joint_states")
        recording = Recording.from_bag(bag, Sources(images, joints, *settings.joints))
        self._joints = recording.joints
        joint_names = {recording.joints.topic: "head/joint_states"} if recording.joints else {}
        return {recording.image_topic: "image"} | joint_names

    def _expand_name(self, name: str) -> str:
        return str(self.resolve_topic_name(name, only_expand=True))

    def _advertise_topic(self, bag: Bag, topic: str, name: str) -> Publisher:
        latched = bag.topics[topic].latched or topic.endswith("/tf_static")
        return self.advertise(import_message_class(bag.topics[topic].type), name, QUEUE_DEPTH, latched)

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        self._pending_nodes = self._pending_nodes - {status.name for status in message.status}

    def _play_bag(self) -> None:
        while self._pending_nodes and not self._stopped.wait(0.1):
            pass
        self._stopped.wait(DISCOVERY_DELAY)
        with Bag(self._settings.bag) as bag:
            while not self._stopped.is_set() and (self._settings.loop or not self._pass_count):
                self._play_pass(bag)
                self._pass_count += 1
                self._stopped.wait(LOOP_PAUSE)
        self._stopped.wait(DISCOVERY_DELAY)

    def _is_second_publisher(self, bag: Bag, topic: str, data: bytes) -> bool:
        joints = self._joints
        if not (joints and joints.ignored_positions and topic == joints.topic):
            return False
        return not joints.select_positions(bag.deserialise_message(topic, data))

    def _play_pass(self, bag: Bag) -> None:
        """Publishes each message, and the clock's ticks between them, when it is due."""
        rate, clock, tick_ns = self._settings.rate, None, 0
        for topic, time_ns, data in bag.read_serialised(self._topic_publishers):
            if self._is_second_publisher(bag, topic, data):
                continue
            if clock is None:
                clock, tick_ns = _PlaybackClock(time_ns, rate), time_ns
            while tick_ns <= time_ns:
                if self._stopped.wait(clock.compute_delay(tick_ns)):
                    return
                self._clock_publisher.publish(Clock(clock=Time(sec=tick_ns // 10**9, nanosec=tick_ns % 10**9)))
                tick_ns += round(CLOCK_PERIOD * rate * 1e9)
            if self._stopped.wait(clock.compute_delay(time_ns)):
                return
            self._topic_publishers[topic].publish(bytes(data))
            self._message_count += 1


class _PlaybackClock:
    """Maps the bag's time, in nanoseconds, to the steady clock."""

    def __init__(self, first_ns: int, rate: float) -> None:
        self._first_ns, self._rate, self._start = first_ns, rate, time.monotonic()

    def compute_delay(self, time_ns: int) -> float:
        remaining = self._start + (time_ns - self._first_ns) * 1e-9 / self._rate - time.monotonic()
        if remaining < -MAX_CATCH_UP:
            self._start -= remaining
        return max(remaining, 0.0)


def main() -> None:
    run_node(BagPlayer)
