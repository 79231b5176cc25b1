"""The keyword arguments that the launch files give every Node action, and their checks before any node starts."""

import signal
import time
from typing import Any

from ament_index_python import get_packages_with_prefixes
from launch.actions import Shutdown

from active_gaze.launching import stages
from active_gaze.launching.arguments import NONE, LaunchArguments
from gaze_common.errors import GazeError
from gaze_common.resources import make_node_environment

RESPAWN_DELAY = 1.0  # seconds
STARTUP_PERIOD = 30.0  # seconds; a node that fails this soon has a bad parameter or file, which no respawn would fix


def make_node_options(arguments: LaunchArguments, ends_launch: bool = False) -> dict[str, Any]:
    """A node is respawned, unless it fails during start-up or `ends_launch`; either ends the launch."""
    start_time = time.monotonic()

    def on_exit(event: Any, context: Any) -> list[Any]:
        if context.is_shutdown:
            return []
        has_failed = event.returncode > 0 or event.returncode == -signal.SIGABRT  # a C++ exception aborts
        if (has_failed and time.monotonic() - start_time < STARTUP_PERIOD) or (event.returncode and ends_launch):
            raise GazeError(f"{event.process_name} failed; see its message above")
        return [Shutdown(reason=f"{event.process_name} has finished")] if ends_launch else []

    return {
        "namespace": arguments.namespace,
        "additional_env": make_node_environment(),
        "output": "screen",
        "respawn": not ends_launch,
        "respawn_delay": RESPAWN_DELAY,
        "on_exit": on_exit,
    }


def check_arguments(arguments: LaunchArguments, has_drivers: bool = False, has_vision: bool = False) -> None:
    """Raises if an included file would. An error after the first node has started would leave that node running."""
    stages.make_head_parameters(arguments)
    if has_vision:
        stages.make_network_parameters(arguments)
    if has_drivers:
        stages.make_head_driver_parameters(arguments)
    packages = {"robot_state_publisher": arguments.description != NONE, "rviz2": arguments.rviz}
    for package, is_needed in packages.items():
        if is_needed and arguments.run != "drivers" and package not in get_packages_with_prefixes():
            raise GazeError(f"the ROS package {package} is not installed; `rosdep install` provides it")
