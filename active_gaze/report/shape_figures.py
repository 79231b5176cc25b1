"""Figures of scenes: models and shells in 3D, and uncertainty images."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.rotations import look_at, make_pose_matrix
from superellipsoid_gaze.planning.layout import SceneLayout
from superellipsoid_gaze.scene.scene import Scene
from superellipsoid_gaze.shapes.drawing import COLOURS, build_shaded_mesh, normalise_uncertainty

COLOUR_SCALE = [f"rgb({red},{green},{blue})" for red, green, blue in COLOURS]
_TICKS = np.array([0.1, 0.3, 1, 3, 10])  # mm
U_AXIS = {
    "colorscale": COLOUR_SCALE,
    "cmin": 0,
    "cmax": 1,
    "colorbar": {
        "title": "U (mm)",
        "tickvals": normalise_uncertainty(_TICKS / 1e3),
        "ticktext": [f"{mm:g}" for mm in _TICKS],
    }
    | {"thickness": 12, "len": 0.8, "outlinewidth": 0},
}
AXIS_STYLE = {"nticks": 6, "tickfont": {"size": 10}, "gridcolor": "#d3d9e0", "zeroline": False, "showspikes": False}
HIDDEN = {"visible": False}
LEGEND = {"orientation": "v", "x": 0, "xanchor": "left", "y": 1, "yanchor": "top", "itemsizing": "constant"}
MAX_POINTS = 6000
IMAGE = Camera.from_fov(150, 150, math.radians(30))


class Viewport(SceneLayout):
    """A scene's layout in a figure."""

    def compute_direction(self, azimuth_deg: float, elevation_deg: float = 20.0) -> Array:
        """Returns the unit vector from the centre to a viewpoint; azimuth 0 is the first view's side."""
        azimuth, elevation = math.radians(azimuth_deg), math.radians(elevation_deg)
        ring = math.cos(elevation)
        return np.asarray(self.upright @ [ring * math.cos(azimuth), ring * math.sin(azimuth), math.sin(elevation)])

    def build_layout(self, extent: float, zoom: float = 1.0) -> dict[str, Any]:
        """Returns the layout of a 3D figure of fixed scale: a cube of half side `extent` about the centre."""
        axes = {
            f"{name}axis": {"range": [middle - extent, middle + extent], "title": f"{name} (m)", **AXIS_STYLE}
            for name, middle in zip("xyz", self.centre, strict=True)
        }
        viewpoint, up = (
            dict(zip("xyz", vector, strict=True)) for vector in (2 * self.compute_direction(35) / zoom, self.up)
        )
        camera = {"eye": viewpoint, "up": up}
        scene = {
            **axes,
            "aspectmode": "cube",
            "camera": camera,
            "dragmode": "turntable" if up["z"] > 0.999 else "orbit",
        }
        return {"scene": scene, "height": 560, "legend": LEGEND, "margin": {"l": 0, "r": 0, "t": 40, "b": 0}}


def split_coordinates(points: Array) -> dict[str, Array]:
    """Returns x, y and z; in single precision, which halves the page, unless they are far from the origin."""
    return dict(zip("xyz", points.T if (np.abs(points) > 100).any() else points.T.astype(np.float32), strict=True))


def build_model_traces(scene: Scene, confidence: float, divisions: int = 10) -> list[go.Mesh3d]:
    """Returns two traces: all parts shaded by U, and all their shells."""
    meshes = [build_shaded_mesh(part, divisions, confidence, scene.find_support(part.centre)) for part in scene.parts]
    if not meshes:
        return [go.Mesh3d(), go.Mesh3d()]
    vertices, faces, _, uncertainty, shell = (np.concatenate(column) for column in zip(*meshes, strict=True))
    counts = np.array([len(mesh.vertices) for mesh in meshes])
    faces = faces + np.repeat(np.cumsum(counts) - counts, [len(mesh.faces) for mesh in meshes])[:, None]
    shared = {**dict(zip("ijk", faces.reshape(-1, 3).T, strict=True)), "showlegend": True}
    lighting = {"ambient": 0.65, "diffuse": 0.6, "specular": 0.05, "facenormalsepsilon": 0, "vertexnormalsepsilon": 0}
    part_ids = np.repeat([part_id for body in scene.objects for part_id in body.part_ids], counts)
    hover_data = np.column_stack([part_ids, 1e3 * uncertainty.ravel()]).astype(np.float32)
    return [
        go.Mesh3d(
            **split_coordinates(vertices.reshape(-1, 3)),
            **shared,
            name="Models",
            intensity=normalise_uncertainty(uncertainty.ravel()).astype(np.float32),
            coloraxis="coloraxis",
            lighting=lighting,
            customdata=hover_data,
            hovertemplate="Part %{customdata[0]}: U %{customdata[1]:.2f} mm<extra></extra>",
        ),
        go.Mesh3d(
            **split_coordinates(shell.reshape(-1, 3)),
            **shared,
            name=f"{100 * confidence:g}% shell",
            color="#7f93b0",
            opacity=0.16,
            lighting=lighting,
            hoverinfo="skip",
        ),
    ]


def build_points_trace(scene: Scene, viewport: Viewport, extent: float) -> go.Scatter3d:
    """Returns a sample of the scans within `extent` of the viewport's centre."""
    points = viewport.sample_points(scene, extent, MAX_POINTS)
    marker = {"size": 1.1, "color": "#39424e", "opacity": 0.55}
    return go.Scatter3d(**split_coordinates(points), mode="markers", marker=marker, name="Points", hoverinfo="skip")


def build_label_annotations(viewport: Viewport) -> list[dict[str, Any]]:
    """Returns each object's id, above it. Unlike a text trace, an annotation is never occluded by a model."""
    style = {"ax": 0, "arrowhead": 0, "arrowwidth": 1, "bgcolor": "rgba(255,255,255,0.85)"}
    return [
        {"x": x, "y": y, "z": z, "text": f"Object {object_id}", "ay": -20 - 18 * (index % 3), **style}  # staggered
        for index, (object_id, (x, y, z)) in enumerate(viewport.object_tops.items())
    ]


def plot_uncertainty_images(panels: Sequence[tuple[str, Scene, Array]], viewport: Viewport, title: str) -> go.Figure:
    """Plots, for each (caption, scene, unit vector to the viewpoint), the visible surface shaded by U."""
    rows = math.ceil(len(panels) / 8)
    columns = math.ceil(len(panels) / rows)
    mosaic, captions = np.full((rows * (IMAGE.height + 14), columns * IMAGE.width), np.nan, np.float32), []
    for index, (caption, scene, direction) in enumerate(panels):
        top, left = index // columns * (IMAGE.height + 14), index % columns * IMAGE.width
        viewpoint = viewport.upright.T @ direction * viewport.radius * 1.05 / math.sin(IMAGE.fov[0] / 2)
        pose = make_pose_matrix(viewport.upright, viewport.centre) @ look_at(viewpoint, np.zeros(3))
        mosaic[top : top + IMAGE.height, left : left + IMAGE.width] = _render_uncertainty(scene, pose)
        captions.append({"x": left + IMAGE.width / 2, "y": top + IMAGE.height + 6, "text": caption, "showarrow": False})
    hover = {"customdata": 1e3 * mosaic, "hovertemplate": "U %{customdata:.1f} mm<extra></extra>", "hoverongaps": False}
    return go.Figure(
        go.Heatmap(z=normalise_uncertainty(mosaic).astype(np.float32), coloraxis="coloraxis", **hover),
        {"title": title, "coloraxis": U_AXIS, "annotations": captions, "height": 70 + rows * min(260, 1150 // columns)}
        | {"xaxis": HIDDEN, "yaxis": {**HIDDEN, "autorange": "reversed", "scaleanchor": "x"}}
        | {"margin": {"l": 0, "r": 0, "t": 50, "b": 10}},
    )


def _render_uncertainty(scene: Scene, pose: Array) -> Array:
    """Each pixel shows the nearest part."""
    rays = IMAGE.unproject_depth(np.ones((IMAGE.height, IMAGE.width))) @ pose[:3, :3].T
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    image, nearest = np.full(rays.shape[:2], np.nan), np.full(rays.shape[:2], np.inf)
    for part in scene.parts:
        ranges = part.cast(pose[:3, 3], rays).reshape(nearest.shape)
        front = ranges < nearest
        image[front], nearest[front] = part.uncertainty_image(IMAGE, pose)[front], ranges[front]
    return image
