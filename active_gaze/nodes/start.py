"""The entry point of every node's executable. Imports take a second or two, and Ctrl-C must be quiet then too."""

import os
import signal
import sys
from importlib import import_module
from pathlib import Path

NODES = {
    "head_driver": "pan_tilt_pose.nodes.head_driver",
    "camera_driver": "pan_tilt_pose.nodes.camera_driver",
    "edge_features": "pan_tilt_pose.nodes.edge_features",
    "pose_network": "pan_tilt_pose.nodes.pose_network",
    "consistency_gate": "pan_tilt_pose.nodes.consistency_gate",
    "corrected_state_publisher": "pan_tilt_pose.nodes.corrected_state_publisher",
    "dataset_collector": "pan_tilt_pose.nodes.dataset_collector",
    "gaze_planner": "superellipsoid_gaze.nodes.gaze_planner",
    "simulated_world": "active_gaze.nodes.simulated_world",
    "simulated_camera": "active_gaze.nodes.simulated_camera",
    "bag_recorder": "active_gaze.nodes.bag_recorder",
    "bag_player": "active_gaze.nodes.bag_player",
}


def main() -> None:
    """Runs the node that the executable is named after."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        # Nothing is open yet, and an exception inside a compiled module's import would surface as an ImportError.
        signal.signal(signal_number, lambda *_: os._exit(0))
    import_module(NODES[Path(sys.argv[0]).name]).main()
