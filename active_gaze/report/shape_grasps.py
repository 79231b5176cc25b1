"""The report's section on grasps."""

import numpy as np
import plotly.graph_objects as go

from active_gaze.report.page import Section
from active_gaze.report.shape import FIGURE_EXTENT
from active_gaze.report.shape_figures import (
    U_AXIS,
    Viewport,
    build_label_annotations,
    build_model_traces,
    split_coordinates,
)
from superellipsoid_gaze.grasping.grasps import Grasp, GraspPlan
from superellipsoid_gaze.grasping.gripper import Gripper
from superellipsoid_gaze.grasping.records import build_grasp_table, compute_outline
from superellipsoid_gaze.scene.scene import Scene


def build_grasp_sections(scene: Scene, plan: GraspPlan, gripper: Gripper, confidence: float) -> list[Section]:
    if not scene.parts:
        return []
    viewport, best = Viewport.from_scene(scene), list(plan.best_by_object.values())
    others = [grasp for grasp in plan if grasp not in best]
    traces = [
        build_model_traces(scene, confidence)[0],
        _build_grasp_trace(best, gripper, "Best grasps").update(line={"color": "#c2185b", "width": 7}),
        _build_grasp_trace(others, gripper, "Other grasps").update(line={"color": "#7f93b0"}, visible="legendonly"),
    ]
    extent = max(FIGURE_EXTENT * viewport.radius, viewport.radius + gripper.finger_length + gripper.palm_depth)
    text = (
        f"For a parallel-jaw gripper that opens {1e3 * gripper.opening:g} mm. The probability is that the approach "
        "touches nothing and the grasp holds, given the shells. The table has each object's best grasp; the approach "
        "and the closing direction are the gripper's z and y axes."
    )
    figure = go.Figure(traces, viewport.build_layout(extent, zoom=1.05) | {"coloraxis": U_AXIS})
    figure.update_scenes(annotations=build_label_annotations(viewport))
    return [Section("Grasps", text, [figure], build_grasp_table(plan))]


def _build_grasp_trace(grasps: list[Grasp], gripper: Gripper, name: str) -> go.Scatter3d:
    segments = np.array([compute_outline(grasp, gripper) for grasp in grasps]).reshape(len(grasps), 4, 2, 3)
    points = np.pad(segments, ((0, 0), (0, 0), (0, 1), (0, 0)), constant_values=np.nan)  # NaN ends a line
    labels = np.repeat([f"Object {grasp.object_id}: {grasp.probability:.2f}" for grasp in grasps], 4 * 3)
    coordinates = split_coordinates(points.reshape(-1, 3))
    return go.Scatter3d(**coordinates, mode="lines", name=name, text=labels.tolist(), hoverinfo="text")
