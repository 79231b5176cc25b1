"""The planner node leads the range sensor around the object until it stops by itself."""

from dataclasses import dataclass

from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import Image, PointCloud2
from std_srvs.srv import SetBool

from active_gaze.exploration import SENSOR
from active_gaze.simulator.stage import RANGE_CAMERA
from gaze_common.messages.fields import convert_stamp_to_seconds, decode_pose
from gaze_common.messages.images import decode_depth
from gaze_common.nodes.graph import NodeGraph, NodeProcess
from superellipsoid_gaze.grasping.grasps import GraspPlan
from superellipsoid_gaze.grasping.records import parse_grasp_records
from superellipsoid_gaze.planning.frames import scan_of_depth
from superellipsoid_gaze.sensing.scan import Scan

TIMEOUT = 120.0  # seconds


@dataclass(frozen=True)
class ExplorationResult:
    scans: list[Scan]  # the views that the planner took, in order
    stop_reason: str
    grasps: GraspPlan  # the last that the planner published


def switch_range_sensor(graph: NodeGraph, on: bool) -> None:
    graph.probe.call_service(SetBool, "sim/range_sensor", SetBool.Request(data=on))


def run_exploration(graph: NodeGraph, planner: NodeProcess) -> ExplorationResult:
    probe = graph.probe
    depths, poses = probe.collect_messages(Image, "depth"), probe.collect_messages(PoseStamped, "sensor_pose")
    models, grasps = (probe.collect_messages(PointCloud2, topic) for topic in ("models", "grasp_details"))
    graph.wait_until_ready(planner)
    switch_range_sensor(graph, True)

    def get_stop_reason() -> str:
        status = graph.get_status(planner)
        done = status and any((pair.key, pair.value) == ("state", "done") for pair in status.values)
        return status.message if status and done else ""

    reason = graph.wait_until(get_stop_reason, "the planner to stop", TIMEOUT)
    graph.wait_until(lambda: grasps and grasps[-1].header == models[-1].header, "the last grasps")
    depth_at, pose_at, model_at = (
        {convert_stamp_to_seconds(message.header.stamp): message for message in list(messages)}
        for messages in (depths, poses, models)
    )
    scans = [  # each set of models has the stamp of the view that led to it
        scan_of_depth(decode_depth(depth_at[stamp]), RANGE_CAMERA, decode_pose(pose_at[stamp].pose), SENSOR)
        for stamp in model_at
    ]
    return ExplorationResult(scans, reason, parse_grasp_records(grasps[-1].data))
