"""Publishes `collision_object`. Import it only where moveit_msgs is installed."""

from geometry_msgs.msg import Pose
from moveit_msgs.msg import CollisionObject
from shape_msgs.msg import Mesh, MeshTriangle
from std_msgs.msg import Header

from gaze_common.nodes.messages import make_point_message
from gaze_common.nodes.node import GazeNode
from superellipsoid_gaze.export.planning_scene import CollisionUpdate, build_collision_updates, build_removals
from superellipsoid_gaze.scene.scene import Scene

QUEUE_DEPTH = 1024  # a scene is one message for each object, and for each removal
SUBSCRIBER_POLL_PERIOD = 0.5  # seconds


class MoveItOutput:
    def __init__(self, node: GazeNode, confidence: float) -> None:
        self._publisher, self._confidence = node.advertise(CollisionObject, "collision_object", QUEUE_DEPTH), confidence
        self._sent: list[CollisionObject] = []
        self._subscriber_count = 0
        node.create_steady_timer(SUBSCRIBER_POLL_PERIOD, self._republish_scene)

    def build_messages(self, header: Header, scene: Scene) -> list[CollisionObject]:
        return [_build_message(header, update) for update in build_collision_updates(scene, self._confidence)]

    def publish_messages(self, header: Header, messages: list[CollisionObject]) -> None:
        """Removals come last, so that an object whose id changes is never absent."""
        removals = build_removals((sent.id for sent in self._sent), (message.id for message in messages))
        self._sent = messages
        for message in [*messages, *(_build_message(header, removal) for removal in removals)]:
            self._publisher.publish(message)

    def _republish_scene(self) -> None:
        """Sends the scene to a new subscriber: MoveIt's subscription is volatile."""
        before, self._subscriber_count = self._subscriber_count, self._publisher.get_subscription_count()
        if self._subscriber_count > before:
            for message in self._sent:
                self._publisher.publish(message)


def _build_message(header: Header, update: CollisionUpdate) -> CollisionObject:
    meshes = [
        Mesh(
            triangles=[MeshTriangle(vertex_indices=face) for face in mesh.faces.astype("u4")],
            vertices=[make_point_message(vertex) for vertex in mesh.vertices.tolist()],
        )
        for mesh in update.meshes
    ]
    operation, poses = CollisionObject.ADD if meshes else CollisionObject.REMOVE, [Pose() for _ in meshes]
    return CollisionObject(header=header, id=update.id, meshes=meshes, mesh_poses=poses, operation=operation)
