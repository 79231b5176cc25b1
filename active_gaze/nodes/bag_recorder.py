"""Records topics to a new MCAP bag without decoding them."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from rclpy.qos import DurabilityPolicy, QoSProfile

from active_gaze.nodes.message_types import import_message_class
from gaze_common.bags.writer import BagWriter
from gaze_common.errors import GazeError
from gaze_common.nodes.node import ERROR, MATCH_PERIOD, OK, GazeNode
from gaze_common.nodes.run import run_node
from gaze_common.nodes.settings import define_setting

FLUSH_PERIOD = 0.5  # seconds of messages that a kill can lose
DRAIN_TIMEOUT = 2.0  # seconds for the queued messages at exit
QUEUE_DEPTH = 60  # messages a topic may queue while the disk is busy


@dataclass(frozen=True)
class BagRecorderSettings:
    bag: str = define_setting("", "Directory to create; by default ./active_gaze_<namespace>_<date>_<time>")
    topics: tuple[str, ...] = define_setting((), "Topics to record, each from when it first has a publisher")


class BagRecorder(GazeNode):
    """A write error ends the recording but not the node, which launch would restart on the same full disk."""

    def __init__(self) -> None:
        super().__init__("bag_recorder")
        settings = self.declare_settings(BagRecorderSettings)
        if not settings.topics:
            raise GazeError("parameter topics must list the topics to record")
        self._pending_topics = {self.resolve_topic_name(topic) for topic in settings.topics}
        self._message_count, self._error = 0, ""
        stem = f"active_gaze{self.get_namespace().rstrip('/').replace('/', '_')}"  # two heads may start in one second
        self._writer = BagWriter(settings.bag or time.strftime(f"{stem}_%Y-%m-%d_%H-%M-%S"))
        self.get_logger().info(f"recording to {self._writer.path.resolve()}")
        self.create_steady_timer(MATCH_PERIOD, self._subscribe_pending)
        self.create_steady_timer(FLUSH_PERIOD, lambda: self._call_writer(self._writer.flush))

    def update_status(self) -> None:
        level, message = (ERROR, self._error) if self._error else (OK, "recording")
        pending = " ".join(sorted(self._pending_topics))
        self.set_status(level, message, bag=self._writer.path, messages=self._message_count, awaited=pending)

    def close(self) -> None:
        """Writes the queued messages first. Raises GazeError if the recording ended early."""
        previous_count, deadline = -1, time.monotonic() + DRAIN_TIMEOUT
        with self._writer:
            while self.executor and previous_count < self._message_count and time.monotonic() < deadline:
                previous_count = self._message_count
                for _ in range(8):  # timers take some of the calls
                    self.executor.spin_once(0)
            if not self._writer.is_open:
                raise GazeError(self._error)

    def _subscribe_pending(self) -> None:
        for topic in sorted(self._pending_topics) if self._writer.is_open else ():
            if publishers := self.get_publishers_info_by_topic(topic):
                self._pending_topics.remove(topic)
                try:
                    self._record_topic(topic, publishers[0].topic_type, [info.qos_profile for info in publishers])
                except GazeError as error:  # the other topics are still recorded
                    self._error = f"{topic} is not recorded: {error}"

    def _record_topic(self, topic: str, type_name: str, profiles: list[QoSProfile]) -> None:
        latched = all(profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for profile in profiles)

        def write_message(data: bytes) -> None:
            self._writer.write(topic, type_name, self.get_clock().now().nanoseconds, data, latched)
            self._message_count += 1

        callback = partial(self._call_writer, write_message)
        self.subscribe(import_message_class(type_name), topic, callback, QUEUE_DEPTH, raw=True, latched=latched)

    def _call_writer(self, operation: Callable[..., None], *arguments: bytes) -> None:
        try:
            if self._writer.is_open:
                operation(*arguments)
        except GazeError as error:
            self._error = f"recording stopped: {error}"


def main() -> None:
    run_node(BagRecorder)
