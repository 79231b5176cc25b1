"""For RViz: the measured points, the supports' areas, the objects' ids and the colour scale of U."""

from itertools import pairwise

import numpy as np
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker

from gaze_common.arrays import Array
from gaze_common.nodes.markers import make_marker_message
from gaze_common.nodes.messages import make_point_message
from superellipsoid_gaze.planning.layout import SceneLayout
from superellipsoid_gaze.scene.scene import Scene
from superellipsoid_gaze.shapes.drawing import apply_colour_map, normalise_uncertainty

MAX_POINT_COUNT = 3000  # each is a Python object
SUPPORT_COLOUR = ColorRGBA(r=0.55, g=0.45, b=0.35, a=0.5)
LEGEND_TICKS_MM = (0.1, 1.0, 10.0)
LEGEND_CELL_COUNT = 16
# As fractions of the scene's radius:
POINTS_EXTENT, POINT_SIZE, TEXT_HEIGHT, LEGEND_DISTANCE = 3.0, 0.012, 0.2, 1.6


def build_annotation_markers(header: Header, scene: Scene) -> list[Marker]:
    """Returns markers in the namespaces support_areas, points, ids and legend. An id's marker has the object's id."""
    markers = []
    triangles = [(s.outline[0], *edge) for s in scene.supports for edge in pairwise(s.outline[1:])]
    if points := [make_point_message(vertex) for triangle in triangles for vertex in triangle]:
        colours = [SUPPORT_COLOUR] * len(points)  # with one colour for the marker, RViz would shade it almost black
        markers.append(
            make_marker_message(header, "support_areas", 0, Marker.TRIANGLE_LIST, 1.0, points=points, colors=colours)
        )
    if not scene.parts:
        return markers
    layout = SceneLayout.from_scene(scene)
    sample = layout.sample_points(scene, POINTS_EXTENT * layout.radius, MAX_POINT_COUNT)
    if points := [make_point_message(point) for point in sample.tolist()]:
        markers.append(
            make_marker_message(header, "points", 0, Marker.POINTS, POINT_SIZE * layout.radius, points=points)
        )
    text_height = TEXT_HEIGHT * layout.radius
    for object_id, top in layout.object_tops.items():
        markers.append(
            _build_text(header, "ids", object_id, f"#{object_id}", top + text_height * layout.up, text_height)
        )
    return markers + _build_legend(header, layout)


def _build_legend(header: Header, layout: SceneLayout) -> list[Marker]:
    """Returns a vertical colour bar beside the objects, with its ticks and title."""
    length, text_height = 1.5 * layout.radius, 0.7 * TEXT_HEIGHT * layout.radius
    sideways = layout.upright[:, 1]
    bottom = layout.centre + LEGEND_DISTANCE * layout.radius * sideways - length / 3 * layout.up
    shades = np.linspace(0, 1, LEGEND_CELL_COUNT)
    bar = make_marker_message(
        header,
        "legend",
        0,
        Marker.LINE_STRIP,
        text_height,
        points=[make_point_message(bottom + shade * length * layout.up) for shade in shades],
        colors=[ColorRGBA(r=red, g=green, b=blue, a=1.0) for red, green, blue in apply_colour_map(shades).tolist()],
    )
    ticks = normalise_uncertainty(np.array(LEGEND_TICKS_MM) / 1e3)
    labels = {
        f"{tick_mm:g}mm": bottom + shade * length * layout.up + 2.5 * text_height * sideways
        for tick_mm, shade in zip(LEGEND_TICKS_MM, ticks, strict=True)
    }
    labels["uncertainty"] = bottom + (length + text_height) * layout.up
    return [bar] + [
        _build_text(header, "legend", index, text, position, text_height)
        for index, (text, position) in enumerate(labels.items(), 1)
    ]


def _build_text(header: Header, namespace: str, marker_id: int, text: str, position: Array, height: float) -> Marker:
    """`text` should have no spaces, whose width RViz does not scale with `height`."""
    marker = make_marker_message(header, namespace, marker_id, Marker.TEXT_VIEW_FACING, height, text=text)
    marker.pose.position = make_point_message(position)
    return marker
