"""Report sections on a map, and on what it makes of one frame."""

import base64
from collections.abc import Mapping

import cv2
import numpy as np
import plotly.graph_objects as go

from active_gaze.report.page import BLUE, ORANGE, Section
from gaze_common.arrays import Array
from gaze_common.formats.images import encode_png
from pan_tilt_pose.atlas import Atlas
from pan_tilt_pose.coding import Axis
from pan_tilt_pose.maps.pose_map import PoseMap
from pan_tilt_pose.methods.paper.method import PaperMethod

IMAGE_WIDTH = 640  # pixels
UNITS_HEIGHT = 280  # pixels


def make_view_sections(pose_map: PoseMap | Atlas, image: Array, angles: Array | None = None) -> list[Section]:
    """A grey or BGR frame beside its edges, and the network's units beside the targets for pan and tilt `angles`."""
    if not isinstance(pose_map, PoseMap):
        pose_map = pose_map.maps.get(pose_map.locate(image).region) or next(iter(pose_map.maps.values()))
    observation, estimator = pose_map.extract(image), pose_map.estimator
    features, network = observation.features, estimator.network
    inputs = estimator.compute_activations(observation)["input"] if isinstance(estimator, PaperMethod) else features
    belief = network.compute_belief(features)
    images = [_plot_image("Frame", image), _plot_image("Edge map", pose_map.render_edges(image))]
    units = [
        _plot_layer("Input units", inputs),
        _plot_layer("Hidden units", network.compute_hidden_activations(features)),
    ]
    for index, (axis, activities) in enumerate(zip(belief.axes[:2], belief.probabilities, strict=False)):
        units.append(_plot_outputs(axis, activities, None if angles is None else angles[index]))
    return [
        Section("A frame and its edges", "The network's features are made from the edge map.", images),
        Section(
            "Unit activities",
            "The network's answer to that frame. Each output unit stands for one angle, and each array of them is a "
            "distribution; the target is the Gaussian code of the reference angle.",
            units,
        ),
    ]


def make_map_section(pose_map: PoseMap | Atlas, sources: Mapping[str, str] | None = None) -> Section:
    """What training found, and a table of what the map was run on."""
    table = [("Recording", ""), *sources.items()] if sources else None
    return Section("The map", "\n".join(pose_map.summary()), table=table)


def _plot_image(title: str, image: Array) -> go.Figure:
    height, width = image.shape[:2]
    size = IMAGE_WIDTH, max(1, round(height * IMAGE_WIDTH / width))
    png = base64.b64encode(encode_png(cv2.resize(image, size, interpolation=cv2.INTER_AREA))).decode()
    hidden = {"visible": False}
    layout = {"title": title, "xaxis": hidden, "yaxis": hidden, "margin": {"l": 0, "r": 0, "b": 0, "t": 40}}
    return go.Figure(go.Image(source=f"data:image/png;base64,{png}", hoverinfo="skip"), layout)


def _plot_layer(title: str, activities: Array) -> go.Figure:
    """Units that form an image as that image, and others as bars."""
    layout = {"title": f"{title} ({activities.size:,})", "height": UNITS_HEIGHT}
    if activities.ndim == 2 and min(activities.shape) > 1:
        heatmap = go.Heatmap(z=activities, colorscale="RdBu_r", zmid=0, colorbar_thickness=10)
        axes = {"xaxis": {"visible": False}, "yaxis": {"visible": False, "autorange": "reversed", "scaleanchor": "x"}}
        return go.Figure(heatmap, {**layout, **axes, "margin_b": 10})
    return go.Figure(go.Bar(y=activities.ravel(), marker_line_width=0), {**layout, "xaxis_title": "unit"})


def _plot_outputs(axis: Axis, activities: Array, angle: float | None) -> go.Figure:
    means = np.degrees(axis.means)
    layout = {"title": f"Output units for {axis.name} ({axis.count})", "xaxis_title": f"{axis.name} (°)"}
    figure = go.Figure(
        go.Bar(x=means, y=activities, name="output", marker_color=BLUE), {**layout, "height": UNITS_HEIGHT}
    )
    if angle is not None:
        figure.add_scatter(x=means, y=axis.encode_values(angle), name="target", mode="lines", line_color=ORANGE)
    return figure
