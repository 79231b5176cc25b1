"""A node in this process that subscribes, publishes and calls services in a running graph."""

import threading
from collections import deque
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.context import Context
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions

from gaze_common.errors import GazeError
from gaze_common.nodes.node import GazeNode


class Probe(GazeNode):
    """Spins on a thread of its own until it is closed."""

    def __init__(self, domain: int) -> None:
        context = Context()
        rclpy.init(args=[], context=context, domain_id=domain, signal_handler_options=SignalHandlerOptions.NO)
        super().__init__("probe", context=context, start_parameter_services=False)
        self.statuses: dict[str, DiagnosticStatus] = {}  # the latest of each node, by its full name
        self._match_lock = threading.Lock()
        self.subscribe(DiagnosticArray, "/diagnostics", self._store_statuses, depth=50)
        self._spin_executor = SingleThreadedExecutor(context=context)
        self._spin_executor.add_node(self)
        self._thread = threading.Thread(target=self._spin_until_closed, daemon=True)
        self._thread.start()

    def collect_messages(
        self, message_types: type | tuple[type, ...], topic: str, keep: int | None = None
    ) -> deque[Any]:
        """The messages that arrive on `topic` from now on, or the last `keep`. Copy it with `list` to loop over it."""
        messages: deque[Any] = deque(maxlen=keep)
        self.subscribe(message_types, topic, messages.append, depth=keep or 200)
        return messages

    def call_service(self, service_type: Any, service: str, request: Any = None, timeout: float = 20.0) -> Any:
        """Returns a service's response."""
        client, answered = self.create_client(service_type, service), threading.Event()
        if client.wait_for_service(timeout):
            future = client.call_async(request or service_type.Request())
            future.add_done_callback(lambda _: answered.set())
            if answered.wait(timeout):
                return future.result()
        raise GazeError(f"service {service} did not answer within {timeout:g} s")

    def close(self) -> None:
        self.is_finished = True
        self._spin_executor.wake()
        self._thread.join()
        self.destroy_node()
        self.context.try_shutdown()

    def _spin_until_closed(self) -> None:
        while not self.is_finished:
            self._spin_executor.spin_once()

    def _store_statuses(self, message: DiagnosticArray) -> None:
        self.statuses.update((status.name, status) for status in message.status)

    def _match_publishers(self) -> None:
        with self._match_lock:  # the caller's thread subscribes while ours matches
            super()._match_publishers()
