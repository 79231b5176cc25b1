"""For RViz: the models shaded by U, their shells, the grasps, the improvement map and the next view."""

import math
from typing import Any

import numpy as np
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker

from gaze_common.arrays import Array
from gaze_common.nodes.markers import make_marker_message
from gaze_common.nodes.messages import make_point_message
from superellipsoid_gaze.grasping.grasps import GraspPlan
from superellipsoid_gaze.grasping.gripper import Gripper
from superellipsoid_gaze.grasping.records import compute_outline
from superellipsoid_gaze.nodes.annotation_markers import build_annotation_markers
from superellipsoid_gaze.planning.improvement import ImprovementMap
from superellipsoid_gaze.planning.sensor import Sensor, compute_frustum_edges
from superellipsoid_gaze.scene.scene import Scene
from superellipsoid_gaze.shapes.drawing import ShadedMesh, apply_colour_map, build_shaded_mesh, normalise_uncertainty

MAX_TRIANGLES = 5000  # of all models together: each vertex is a Python object
LIGHT_DIRECTION = np.array([0.36, 0.48, 0.8])


def build_scene_markers(
    header: Header, scene: Scene, improvement: ImprovementMap | None, confidence: float
) -> list[Marker]:
    """Returns the namespaces models, shells, supports and improvement, then annotations. Parts keep their ids."""
    markers = []
    divisions = 2 * int(np.clip(math.sqrt(MAX_TRIANGLES / 48 / max(len(scene.parts), 1)), 1, 5))
    for body in scene.objects:
        for part, part_id in zip(body.parts, body.part_ids, strict=True):
            mesh = build_shaded_mesh(part, divisions, confidence, scene.find_support(part.centre))
            markers += _build_part_markers(header, int(part_id), mesh)
    edges = [np.stack([s.outline, np.roll(s.outline, 1, axis=0)], axis=1).reshape(-1, 3) for s in scene.supports]
    if points := [make_point_message(point) for outline in edges for point in outline]:
        grey = ColorRGBA(r=0.7, g=0.7, b=0.7, a=1.0)
        markers.append(make_marker_message(header, "supports", 0, Marker.LINE_LIST, 0.004, points=points, color=grey))
    if improvement is not None and improvement.values.any():
        markers.append(_build_improvement_marker(header, improvement))
    return markers + build_annotation_markers(header, scene)


def build_grasp_markers(header: Header, plan: GraspPlan, gripper: Gripper) -> list[Marker]:
    """Returns each object's best grasp, from red to green by probability, and that as text. They have its id."""
    markers = []
    for code, grasp in plan.best_by_object.items():
        points = [make_point_message(point) for point in compute_outline(grasp, gripper).reshape(-1, 3)]
        colour = ColorRGBA(r=1 - grasp.probability, g=grasp.probability, b=0.2, a=1.0)
        lines = make_marker_message(header, "grasps", code, Marker.LINE_LIST, 0.004, points=points, color=colour)
        label = make_marker_message(header, "grasp_labels", code, Marker.TEXT_VIEW_FACING, 0.02)
        label.text, label.pose.position = f"{code}:{grasp.probability:.2f}", points[-1]
        markers += [lines, label]
    return markers


def build_view_marker(header: Header, pose: Array, sensor: Sensor) -> Marker:
    edges = [make_point_message(point) for point in compute_frustum_edges(pose, sensor, 0.12).reshape(-1, 3)]
    green = ColorRGBA(r=0.1, g=0.85, b=0.35, a=1.0)
    return make_marker_message(header, "next_view", 0, Marker.LINE_LIST, 0.004, points=edges, color=green)


def _build_part_markers(header: Header, part_id: int, mesh: ShadedMesh) -> list[Marker]:
    def expand_to_corners(per_vertex: list[Any]) -> list[Any]:
        return [per_vertex[index] for index in mesh.faces.ravel().tolist()]

    lighting = 0.8 + 0.2 * mesh.normals @ LIGHT_DIRECTION  # RViz does not light a mesh that has colours of its own
    rgb = apply_colour_map(normalise_uncertainty(mesh.uncertainty)) * lighting[:, None]
    colours = expand_to_corners(_build_colours(rgb))
    surface, shell = (
        expand_to_corners([make_point_message(point) for point in side.tolist()])
        for side in (mesh.vertices, mesh.shell)
    )
    shell_colour = ColorRGBA(r=0.85, g=0.9, b=1.0, a=0.25)
    return [
        make_marker_message(header, "models", part_id, Marker.TRIANGLE_LIST, 1.0, points=surface, colors=colours),
        make_marker_message(header, "shells", part_id, Marker.TRIANGLE_LIST, 1.0, points=shell, color=shell_colour),
    ]


def _build_improvement_marker(header: Header, improvement: ImprovementMap) -> Marker:
    """Returns a dot at each view of the map, coloured by its improvement."""
    shown = improvement.sees_surface
    positions = improvement.centre + improvement.radius * improvement.compute_directions()[shown]
    points = list(map(make_point_message, positions))
    colours = _build_colours(apply_colour_map(improvement.values[shown] / improvement.values.max()))
    return make_marker_message(
        header, "improvement", 0, Marker.SPHERE_LIST, improvement.radius / 100, points=points, colors=colours
    )


def _build_colours(rgb: Array) -> list[ColorRGBA]:
    return [ColorRGBA(r=red, g=green, b=blue, a=1.0) for red, green, blue in rgb.tolist()]
