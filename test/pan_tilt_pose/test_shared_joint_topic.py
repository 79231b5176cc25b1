"""The gate node on a JointState topic that several publishers share."""

import time

import pytest

pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")

from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseWithCovarianceStamped
from sensor_msgs.msg import JointState

from gaze_common.messages.fields import decode_pose
from gaze_common.nodes.messages import make_header, make_joint_state_message
from gaze_common.rotations import compute_head_angles

POSITIONS = {"head_pan_joint": 0.4, "head_tilt_joint": 0.1}


def test_the_gate_merges_separate_joints_and_reports_a_second_publisher(graph):
    poses = graph.probe.collect_messages(PoseWithCovarianceStamped, "corrected/pose")
    diagnostics = graph.probe.collect_messages(DiagnosticArray, "/diagnostics")
    publisher = graph.probe.advertise(JointState, "head/joint_states", depth=50)
    graph.start("consistency_gate")

    def publish_states(*messages):
        for positions in messages:
            publisher.publish(make_joint_state_message(make_header(time.time()), positions, positions.values()))

    separate = [{name: position} for name, position in POSITIONS.items()]
    graph.wait_until(lambda: publish_states(*separate) or poses, "dead reckoning")
    assert compute_head_angles(decode_pose(poses[-1].pose.pose)[:3, :3])[:2] == pytest.approx((0.4, 0.1))
    graph.wait_until(
        lambda: (
            publish_states(POSITIONS, dict.fromkeys(POSITIONS, 0.0), POSITIONS)
            or any("two publishers" in array.status[0].message for array in list(diagnostics))
        ),
        "the conflict",
    )
