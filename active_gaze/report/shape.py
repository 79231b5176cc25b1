"""The report of a fitted scene."""

import plotly.graph_objects as go

from active_gaze.report.page import Section
from active_gaze.report.shape_figures import (
    U_AXIS,
    Viewport,
    build_label_annotations,
    build_model_traces,
    build_points_trace,
    plot_uncertainty_images,
)
from superellipsoid_gaze.planning.patches import SurfacePatches
from superellipsoid_gaze.records import build_part_table
from superellipsoid_gaze.scene.scene import Scene

FIGURE_EXTENT = 1.15  # of a 3D figure, in radii of the scene
SIDES = {"First view's side": (0, 20), "Left": (-90, 20), "Far side": (180, 20), "Right": (90, 20), "Above": (0, 89)}


def build_scene_headlines(scene: Scene, confidence: float) -> dict[str, str]:
    headlines = {"Objects": str(len(scene.objects)), "Parts": str(len(scene.parts))}
    if (patches := SurfacePatches.from_scene(scene)) is not None:
        headlines[f"Mean half thickness of the {100 * confidence:g}% shell"] = (
            f"{1e3 * patches.compute_mean_shell(confidence):.1f} mm"
        )
    return headlines


def build_scene_sections(scene: Scene, confidence: float) -> list[Section]:
    count = len(scene.supports)
    support = {0: "no support plane", 1: "a support plane"}.get(count, f"{count} support planes")
    found = f"{sum(len(scan.points) for scan in scene.scans):,} points, with {support}."
    found += f" {len(scene.unmodelled_points):,} are unmodelled."
    if not scene.parts:
        return [Section("Models", f"{found} There is no object in them.")]
    viewport = Viewport.from_scene(scene)
    figure = go.Figure(
        [
            *build_model_traces(scene, confidence),
            build_points_trace(scene, viewport, FIGURE_EXTENT * viewport.radius),
        ],
        viewport.build_layout(FIGURE_EXTENT * viewport.radius, zoom=1.05) | {"coloraxis": U_AXIS},
    ).update_scenes(annotations=build_label_annotations(viewport))
    sides = [(name, scene, viewport.compute_direction(*angles)) for name, angles in SIDES.items()]
    return [
        Section(
            "Models",
            f"{found} Each part is a superellipsoid, shaded by U, the standard deviation of its surface's position. "
            f"A point of the true surface should lie within the grey shell {100 * confidence:g}% of the time; only "
            "its outer side is drawn. Drag to turn, and click the legend to hide a layer.\nThe table gives the "
            "shell's greatest half thickness on the best known and on the least known of a part's six sides.",
            [figure],
            build_part_table(scene, confidence),
        ),
        Section(
            "Uncertainty image",
            "U is least where points lie on a model, and grows on the sides that no view has seen.",
            [plot_uncertainty_images(sides, viewport, "U from five sides")],
        ),
    ]
