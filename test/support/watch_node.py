"""Prints a line for each frame that the gate uses, for tests that cannot join the graph's network."""

from diagnostic_msgs.msg import DiagnosticArray

from gaze_common.nodes.node import GazeNode
from gaze_common.nodes.run import run_node
from pan_tilt_pose.nodes.messages import fused_of


def make_watch_node():
    def on_verdict(message):
        if (fused := fused_of(message)).accepted and not fused.fault:
            print("gated frame", flush=True)

    node = GazeNode("watch_node")
    node.subscribe(DiagnosticArray, "corrected/verdict", on_verdict)
    return node


def main():
    run_node(make_watch_node)
