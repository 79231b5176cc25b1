"""The base class of every node: subscriptions that adapt to their publishers, and a status on /diagnostics."""

import inspect
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.publisher import Publisher, PublisherEventCallbacks
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription, SubscriptionEventCallbacks
from rclpy.task import Future
from rclpy.timer import Timer
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_srvs.srv import Trigger

from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.messages.fields import decode_camera_info, is_rectified
from gaze_common.nodes.messages import make_diagnostic_message, make_header
from gaze_common.nodes.settings import declare_settings

OK, WARN, ERROR, STALE = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR, DiagnosticStatus.STALE
IMAGES = (Image, CompressedImage)
MATCH_PERIOD = 0.25  # seconds between checks of the inputs' publishers
LOG_REPEAT_PERIOD = 30.0  # seconds before the same input error is logged again


@dataclass
class _NodeInput:
    topic: str
    message_types: tuple[type, ...]
    callback: Callable[[Any], None]
    depth: int
    raw: bool
    latched: bool
    subscription: Subscription | None = None
    subscription_key: tuple[type, bool, bool] | None = None  # of the subscription: type, reliable, latched


class GazeNode(Node):
    """Run it with `gaze_common.nodes.run.run`, which spins it on one thread."""

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name, **options)
        self.is_finished = False  # set it to end the process with status 0
        self.hardware_id = "none"
        self._inputs: list[_NodeInput] = []
        self._status: tuple[bytes, str, dict[str, object]] = (OK, "running", {})
        self._input_error = ""  # since the last status
        self._logged_input_error = "", 0.0  # and when
        self._diagnostics = self.advertise(DiagnosticArray, "/diagnostics")
        self.create_steady_timer(MATCH_PERIOD, self._match_publishers)
        self.create_steady_timer(1.0, self._publish_status)

    def declare_settings[Settings](self, settings_type: type[Settings]) -> Settings:
        """Declares the fields of a dataclass (see `define_setting`) as parameters, and returns their values."""
        return declare_settings(self, settings_type)

    def advertise(self, message_type: type, topic: str, depth: int = 10, latched: bool = False) -> Publisher:
        """A reliable publisher, which serves reliable and best-effort subscribers alike."""
        no_events = PublisherEventCallbacks(use_default_callbacks=False)  # each handler slows every executor cycle
        return self.create_publisher(message_type, topic, _make_qos(depth, True, latched), event_callbacks=no_events)

    def subscribe(
        self,
        message_types: type | tuple[type, ...],
        topic: str,
        callback: Callable[[Any], None],
        depth: int = 10,
        raw: bool = False,
        latched: bool = False,
    ) -> None:
        """Subscribes with the publishers' reliability; given several types, such as IMAGES, with the published type.

        `latched` also asks for the last message sent before now, if publishers keep it. A GazeError from `callback`
        drops that message and becomes the node's status.
        """

        def handle_message(message: Any) -> None:
            try:
                callback(message)
            except GazeError as error:
                self._report_input_error(f"{topic}: {error}")

        message_types = message_types if isinstance(message_types, tuple) else (message_types,)
        self._inputs.append(_NodeInput(topic, message_types, handle_message, depth, raw, latched))
        self._match_publishers()

    def subscribe_calibration(self, topic: str, image_topic: str, callback: Callable[[Camera | None], None]) -> None:
        """Gives the camera of the images on `image_topic`."""
        rectified = is_rectified(self.resolve_topic_name(image_topic))
        self.subscribe(CameraInfo, topic, lambda info: callback(decode_camera_info(info, rectified)), depth=1)

    def create_trigger_service(self, service: str, action: Callable[[], Awaitable[None] | str | None]) -> None:
        """A Trigger service that fails on a GazeError, or answers with any text. Others run while `action` awaits."""

        async def handle_request(_: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
            try:
                if inspect.isawaitable(result := action()):
                    await result
                elif isinstance(result, str):
                    response.message = result
                response.success = True
            except GazeError as error:
                response.message = str(error)
            return response

        self.create_service(Trigger, service, handle_request, callback_group=ReentrantCallbackGroup())

    async def sleep(self, seconds: float) -> None:
        future = Future(executor=self.executor)
        timer = self.create_steady_timer(seconds, lambda: future.set_result(None))
        await future
        self.destroy_timer(timer)

    def create_steady_timer(self, period: float, callback: Callable[[], None]) -> Timer:
        """A timer on the steady clock, so that it runs while simulated time stands still or jumps."""
        return self.create_timer(period, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def get_time(self) -> float:
        """ROS time in seconds."""
        return float(self.get_clock().now().nanoseconds) * 1e-9

    def set_status(self, level: bytes, message: str, **values: object) -> None:
        """Sets the status that /diagnostics carries. A new error is also logged, once."""
        if level == ERROR and message != self._status[1]:
            self.get_logger().error(message)
        self._status = level, message, values

    def update_status(self) -> None:
        """Called once a second, just before the status is published: call `set_status` with counts and timeouts."""

    def close(self) -> None:
        """Called once at exit, while ROS still works: halt motion, end threads and close files here."""

    def _report_input_error(self, reason: str) -> None:
        logged, logged_at = self._logged_input_error
        if not self._input_error and (reason != logged or time.monotonic() > logged_at + LOG_REPEAT_PERIOD):
            self.get_logger().error(reason)
            self._logged_input_error = reason, time.monotonic()
        self._input_error = reason

    def _publish_status(self) -> None:
        self.update_status()
        level, message, values = self._status
        if self._input_error:
            level, message, self._input_error = ERROR, self._input_error, ""
        name = self.get_fully_qualified_name()
        self._diagnostics.publish(
            make_diagnostic_message(make_header(self.get_time()), name, level, message, values, self.hardware_id)
        )

    def _match_publishers(self) -> None:
        for entry in self._inputs:
            offers = self.get_publishers_info_by_topic(entry.topic)
            offered = {offer.topic_type.rpartition("/")[2] for offer in offers}
            message_types = [message_type for message_type in entry.message_types if message_type.__name__ in offered]
            if offers and not message_types:
                expected = " or ".join(message_type.__name__ for message_type in entry.message_types)
                self._report_input_error(f"{entry.topic} carries {', '.join(sorted(offered))}, not {expected}")
            elif message_types:
                self._update_subscription(entry, message_types[0], [offer.qos_profile for offer in offers])
            elif entry.subscription is None and len(entry.message_types) == 1:
                self._update_subscription(entry, entry.message_types[0], [])

    def _update_subscription(self, entry: _NodeInput, message_type: type, offers: list[QoSProfile]) -> None:
        """Requests the strongest QoS that every publisher offers."""
        reliable = all(offer.reliability == ReliabilityPolicy.RELIABLE for offer in offers)
        latched = entry.latched and all(offer.durability == DurabilityPolicy.TRANSIENT_LOCAL for offer in offers)
        if (previous := entry.subscription) is not None:
            if entry.subscription_key == (message_type, reliable, latched):
                return
            self.destroy_subscription(previous)
        entry.subscription_key = message_type, reliable, latched
        qos, no_events = (
            _make_qos(entry.depth, reliable, latched),
            SubscriptionEventCallbacks(use_default_callbacks=False),
        )
        entry.subscription = self.create_subscription(
            message_type, entry.topic, entry.callback, qos, event_callbacks=no_events, raw=entry.raw
        )


def _make_qos(depth: int, reliable: bool, latched: bool) -> QoSProfile:
    return QoSProfile(
        depth=depth,
        reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
        durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
    )
