"""Publishes `detections`. Import it only where vision_msgs is installed."""

from geometry_msgs.msg import PoseWithCovariance, Vector3
from std_msgs.msg import Header
from vision_msgs.msg import BoundingBox3D, Detection3D, Detection3DArray, ObjectHypothesis, ObjectHypothesisWithPose

from gaze_common.nodes.messages import make_pose_message
from gaze_common.nodes.node import GazeNode
from superellipsoid_gaze.export.detections import build_detection
from superellipsoid_gaze.scene.scene import Body, Scene


class DetectionOutput:
    def __init__(self, node: GazeNode) -> None:
        self._publisher = node.advertise(Detection3DArray, "detections", depth=1, latched=True)

    def build_messages(self, header: Header, scene: Scene) -> Detection3DArray:
        return Detection3DArray(header=header, detections=[_build_message(header, body) for body in scene.objects])

    def publish_messages(self, header: Header, messages: Detection3DArray) -> None:
        self._publisher.publish(messages)


def _build_message(header: Header, body: Body) -> Detection3D:
    detection = build_detection(body)
    pose, (x, y, z) = make_pose_message(detection.pose), detection.size.tolist()
    result = ObjectHypothesisWithPose(
        hypothesis=ObjectHypothesis(class_id=detection.class_name, score=detection.score),
        pose=PoseWithCovariance(pose=pose, covariance=detection.covariance.ravel()),
    )
    box = BoundingBox3D(center=pose, size=Vector3(x=x, y=y, z=z))
    return Detection3D(header=header, results=[result], bbox=box, id=str(body.id))
