"""The report of an exploration: the final models, and how each view changed them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from active_gaze.report.page import BLUE, GREY, ORANGE, Section
from active_gaze.report.shape import FIGURE_EXTENT, build_scene_sections
from active_gaze.report.shape_figures import (
    COLOUR_SCALE,
    U_AXIS,
    Viewport,
    build_model_traces,
    plot_uncertainty_images,
    split_coordinates,
)
from gaze_common.arrays import Array
from superellipsoid_gaze.planning.explorer import ExplorationStep, Explorer
from superellipsoid_gaze.planning.improvement import ImprovementMap
from superellipsoid_gaze.planning.sensor import Sensor, compute_frustum_edges, get_scan_pose
from superellipsoid_gaze.sensing.scan import Scan
from superellipsoid_gaze.shapes.vectors import compute_norms


def replay_scans(scans: Sequence[Scan]) -> list[ExplorationStep]:
    """Returns the exploration step after each scan that is not blank. The scans need their origins."""
    explorer, steps = Explorer(), []
    for scan in scans:
        if not scan.is_blank:
            explorer.add_view(scan, _get_view_pose(scan))
            steps.append(explorer.update_plan())
    return steps


def build_exploration_sections(steps: Sequence[ExplorationStep], confidence: float, stop_reason: str) -> list[Section]:
    """Returns the report's sections, from one step per view, in order."""
    final = steps[-1].scene
    if not final.parts:
        return build_scene_sections(final, confidence)
    viewport = Viewport.from_scene(final)
    poses = np.array([_get_view_pose(exploration_step.scene.scans[-1]) for exploration_step in steps])
    shells = [1e3 * s.patches.compute_mean_shell(confidence) if s.patches else np.nan for s in steps]
    far_sides = [(f"View {view}", s.scene, viewport.compute_direction(160)) for view, s in enumerate(steps, 1)]
    rows = [
        [
            view,
            len(s.scene.parts),
            f"{shell:.2f}",
            f"{s.plan.unseen:.1%}",
            "{:.2f}, {:.2f}, {:.2f}".format(*pose[:3, 3]),
        ]
        for view, (s, shell, pose) in enumerate(zip(steps, shells, poses, strict=True), 1)
    ]
    return [
        *build_scene_sections(final, confidence),
        Section(
            "The shell, view by view",
            "A view thins the shell where it lands, unless it shows that the model was wrong there. "
            f"The planner stopped after view {len(steps)}: {stop_reason}.",
            [
                _plot_shells(steps, viewport, confidence),
                _plot_progress(shells, [100 * exploration_step.plan.unseen for exploration_step in steps]),
                plot_uncertainty_images(far_sides, viewport, "The side that the first view could not see"),
            ],
            [["View", "Parts", "Mean shell (mm)", "Unseen surface", "Sensor position (m)"], *rows],
        ),
        Section(
            "Improvement map",
            "The improvement of a view is the sum of U over the surface that it would see, less the map's minimum. "
            "It is blank below the support. The strategies peak and ascent follow this map; lookahead, the default, "
            "seeks unseen surface three views ahead, so it may pass a peak by.",
            [_plot_improvement(steps, poses), _plot_trajectory(steps, poses, viewport, confidence)],
        ),
    ]


def _get_view_pose(scan: Scan) -> Array:
    return np.asarray(get_scan_pose(scan, scan.points.mean(axis=0) if scan.orientation is None else np.zeros(3)))


def _build_slider_figure(traces_by_view: Sequence[Sequence[Any]], layout: dict[str, Any]) -> go.Figure:
    """Shows one view's traces at a time."""
    views = [view for view, traces in enumerate(traces_by_view) for _ in traces]
    traces = [trace.update(visible=view == 0) for view, traces in enumerate(traces_by_view) for trace in traces]
    steps = [
        {"label": str(shown + 1), "method": "restyle", "args": [{"visible": [view == shown for view in views]}]}
        for shown in range(len(traces_by_view))
    ]
    slider = {"steps": steps, "currentvalue": {"prefix": "After view "}, "pad": {"l": 10, "t": 55, "b": 10}}
    return go.Figure(traces, layout | {"sliders": [slider]})


def _plot_shells(steps: Sequence[ExplorationStep], viewport: Viewport, confidence: float) -> go.Figure:
    layout = viewport.build_layout(FIGURE_EXTENT * viewport.radius, zoom=1.05) | {
        "coloraxis": U_AXIS,
        "title": "Models and shells",
    }
    return _build_slider_figure(
        [build_model_traces(exploration_step.scene, confidence, divisions=6) for exploration_step in steps], layout
    )


def _plot_progress(shells: Sequence[float], unseen: Sequence[float]) -> go.Figure:
    views = list(range(1, len(shells) + 1))
    return go.Figure(
        [
            go.Scatter(x=views, y=shells, name="Shell", mode="lines+markers", line={"color": BLUE}),
            go.Scatter(x=views, y=unseen, name="Unseen", mode="lines+markers", line={"color": ORANGE}, yaxis="y2"),
        ],
        {
            "title": "What is still unknown",
            "height": 560,
            "xaxis": {"title": "View", "dtick": 1},
            "yaxis": {"title": "Mean half thickness of the shell (mm)", "rangemode": "tozero"},
            "yaxis2": {"title": "Unseen surface (%)", "rangemode": "tozero", "overlaying": "y", "side": "right"}
            | {"showgrid": False, "tickmode": "auto"},
        },
    )


def _plot_improvement(steps: Sequence[ExplorationStep], poses: Array) -> go.Figure:
    """Plots each map as a fraction of its peak, with the views so far and the next one."""
    grid = {"x": np.degrees(ImprovementMap.longitudes), "y": np.degrees(ImprovementMap.latitudes)}
    traces_by_view: list[list[Any]] = []
    for taken, exploration_step in enumerate(steps, 1):
        traces_by_view.append([])
        if (found := exploration_step.improvement) is None or not found.values.any():
            continue
        x, y, z = (poses[:, :3, 3] - found.centre).T
        longitudes, latitudes = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
        fractions = np.where(found.sees_surface, found.values / found.values.max(), np.nan)
        traces_by_view[-1].append(go.Heatmap(**grid, z=fractions, coloraxis="coloraxis", name="", hoverongaps=False))
        for name, views, fill, text_colour in (
            ("Taken", range(taken), "white", "black"),
            ("Next", [taken], "black", "white"),
        ):
            views = [view for view in views if view < len(poses)]
            positions = {"x": longitudes[views], "y": latitudes[views], "text": [str(view + 1) for view in views]}
            style = {"marker": {"size": 20, "color": fill, "line": {"width": 1}}, "textfont": {"color": text_colour}}
            traces_by_view[-1].append(
                go.Scatter(**positions, **style, name=name, mode="markers+text", cliponaxis=False)
            )
    colour_bar = {"title": "Of peak", "thickness": 12, "outlinewidth": 0, "tickformat": ".0%"}
    layout = {
        "title": "Improvement by direction",
        "height": 560,
        "xaxis": {"title": "Longitude (degrees)", "range": [-185, 180], "dtick": 90},
        "yaxis": {"title": "Latitude (degrees)", "range": [-95, 95], "dtick": 45},
        "coloraxis": {"colorscale": COLOUR_SCALE, "cmin": 0, "cmax": 1, "colorbar": colour_bar},
    }
    return _build_slider_figure(traces_by_view, layout)


def _plot_trajectory(
    steps: Sequence[ExplorationStep], poses: Array, viewport: Viewport, confidence: float
) -> go.Figure:
    final, positions = steps[-1].scene, poses[:, :3, 3]
    extent = 1.1 * max(float(compute_norms(positions - viewport.centre).max()), viewport.radius)
    edges = np.concatenate(
        [compute_frustum_edges(pose, Sensor().with_camera_fov(final.scans), extent / 8) for pose in poses]
    )
    lines = np.concatenate([edges, np.full_like(edges[:, :1], np.nan)], axis=1).reshape(-1, 3)
    labels = [str(view) for view in range(1, len(poses) + 1)]
    return go.Figure(
        [
            build_model_traces(final, confidence, divisions=6)[0],
            go.Scatter3d(**split_coordinates(lines), mode="lines", line={"color": BLUE, "width": 3}, hoverinfo="skip"),
            go.Scatter3d(
                **split_coordinates(positions),
                mode="lines+text",
                text=labels,
                line={"color": GREY, "width": 2},
                name="",
            ),
        ],
        viewport.build_layout(extent, zoom=0.8)
        | {"title": "Where the sensor went", "showlegend": False, "coloraxis": U_AXIS | {"showscale": False}},
    )
