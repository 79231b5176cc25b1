"""The updates that keep a motion planner's copy of a scene current. `nodes/` wraps them as MoveIt's messages."""

from collections.abc import Iterable
from typing import NamedTuple

from superellipsoid_gaze.export.solids import Mesh, build_object_solids, build_support_solids
from superellipsoid_gaze.scene.scene import Scene

ID_PREFIX = "active_gaze_"  # so that no object of the user's own is replaced or removed
DIVISIONS = 6  # a motion planner tests every mesh many times


class CollisionUpdate(NamedTuple):
    id: str
    meshes: list[Mesh]  # in the scene's frame; none to remove the object


def build_collision_updates(scene: Scene, confidence: float) -> list[CollisionUpdate]:
    """Returns every object and support, inflated by its shell."""
    solids = [*build_object_solids(scene, confidence, DIVISIONS), *build_support_solids(scene, confidence)]
    return [CollisionUpdate(ID_PREFIX + solid.name, solid.meshes) for solid in solids]


def build_removals(sent_ids: Iterable[str], current_ids: Iterable[str]) -> list[CollisionUpdate]:
    return [CollisionUpdate(name, []) for name in sorted(set(sent_ids) - set(current_ids))]
