"""The `main` of every node."""

import contextlib
import gc
import os
import re
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions

from gaze_common.errors import GazeError
from gaze_common.nodes.memory import release_free_memory
from gaze_common.nodes.node import GazeNode
from gaze_common.nodes.overrides import warn_of_misspellings


def run_node(make_node: Callable[[], GazeNode]) -> None:
    """Spins a node until it finishes or a signal stops it. A GazeError ends it with one line and status 1."""
    node: GazeNode | None = None
    interrupted = threading.Event()

    def request_stop(*_: object) -> None:
        """Lets the running callback end. rclpy's own handler would destroy the context during it."""
        if node is None:
            interrupted.set()  # Python discards an exception raised inside one of numba's compiler callbacks
            sys.unraisablehook = lambda _: None
            raise KeyboardInterrupt
        node.is_finished = True

    try:
        with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as cleanup:
            _set_signal_handler(request_stop)
            _start_ros()
            cleanup.callback(rclpy.try_shutdown)
            node = make_node()
            cleanup.callback(node.destroy_node)
            cleanup.callback(node.close)
            cleanup.callback(request_stop)  # after an error too, for the threads that `close` waits for
            warn_of_misspellings(node)
            executor = SingleThreadedExecutor()
            executor.add_node(node)
            release_free_memory()
            gc.freeze()  # keeps the many objects made at start-up out of later collections, which would stall a frame
            while not (node.is_finished or interrupted.is_set()):
                executor.spin_once()
    except GazeError as error:
        sys.exit(f"{Path(sys.argv[0]).name}: {error}")
    finally:
        _set_signal_handler(signal.SIG_IGN)  # a terminal and `ros2 launch` each send one


def _can_write_log_file() -> bool:
    """ROS fails to start if it cannot create its log file. The console and /rosout need none."""
    directory = os.environ.get("ROS_LOG_DIR") or f"{os.environ.get('ROS_HOME') or '~/.ros'}/log"
    if directory.startswith("~") and not os.environ.get("HOME"):
        return False
    try:
        (path := Path(directory).expanduser()).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError:
        return False
    return True


def _start_ros() -> None:
    arguments = sys.argv if _can_write_log_file() else [*sys.argv, "--ros-args", "--disable-external-lib-logs"]
    try:
        rclpy.init(args=arguments, signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:  # a bad argument or parameter file; rcl appends its source locations
        raise GazeError(re.sub(r", at \S+:\d+", "", " ".join(str(error).split()))) from error


def _set_signal_handler(handler: Callable[..., None] | signal.Handlers) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # a lost terminal, unless under nohup
        signal.signal(signal.SIGHUP, handler)
