"""`active-gaze shape`: what a range sensor sees, how surely, and where to look next."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gaze_common.errors import GazeError
from gaze_common.outputs import FileType, check_output

if TYPE_CHECKING:
    from superellipsoid_gaze import Scene


def _validate_probability(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 < value < 1:  # click.FloatRange lets NaN through
        raise click.BadParameter("must lie between 0 and 1, such as 0.95")
    return value


CONFIDENCE = click.option(
    "--confidence",
    metavar="P",
    type=float,
    callback=_validate_probability,
    default=0.95,
    show_default=True,
    help="Of the shells.",
)
OUT = click.option(
    "--out",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write models.json and report.html.",
)


@click.group()
def shape() -> None:
    """Model what a range sensor sees, with shells of uncertainty."""


@shape.command()
@click.argument("clouds", metavar="CLOUD...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--single", is_flag=True, help="Fit one superellipsoid to all the points; seek no table or parts.")
@click.option("--json", "as_json", is_flag=True, help="Print the models as JSON.")
@OUT
@click.option(
    "--metric",
    type=click.Choice(["robust", "D1", "D2", "D3", "D4"]),
    default="robust",
    show_default=True,
    help="With --single: the error to minimise. D1 to D4 are the textbook ones, which outliers mislead.",
)
@click.option(
    "--shell",
    type=click.Choice(["honest", "textbook"]),
    default="honest",
    show_default=True,
    help="textbook is the linearised shell, for comparison: it is too thin on real objects.",
)
@CONFIDENCE
@click.option("--units", type=click.Choice(["m", "cm", "mm"]), help="Of the files.  [default: m; mm for depth images]")
@click.option("--camera", metavar="YAML", type=click.Path(path_type=Path), help="The calibration of depth images.")
@click.option(
    "--origin", metavar="X Y Z", type=float, nargs=3, help="Where the sensor was, in the points' frame, in metres."
)
@click.option("--topic", metavar="TOPIC", help="In a bag: the clouds or depth images, if there are several.")
@click.option("--frame", metavar="FRAME", help="In a bag: the fixed frame.  [default: the root of tf]")
@click.option("--pose-topic", metavar="TOPIC", help="In a bag: a PoseStamped with the sensor's pose, instead of tf.")
@click.option(
    "--most-scans", metavar="N", type=click.IntRange(1, 100), help="In a bag: how many scans to use.  [default: 8]"
)
@click.option("--up", metavar="X Y Z", type=float, nargs=3, help="The direction against gravity, in the points' frame.")
@click.option(
    "--workspace",
    metavar="X0 Y0 Z0 X1 Y1 Z1",
    type=float,
    nargs=6,
    help="Model only the objects in this box, in metres.",
)
@click.option(
    "--labels",
    metavar="FILE",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Instance ids from your segmenter, once for each scan: an image like the depth image, or NPY by point.",
)
@click.option("--grasps", "with_grasps", is_flag=True, help="Also plan grasps, and print each object's best.")
@click.option(
    "--gripper",
    "gripper_values",
    metavar="NAME VALUE",
    type=(str, float),
    multiple=True,
    help="With --grasps: one of the gripper's parameters in SI units, such as: opening 0.085.",
)
def fit(
    clouds: tuple[Path, ...],
    single: bool,
    as_json: bool,
    out: Path | None,
    metric: str,
    shell: str,
    confidence: float,
    up: tuple[float, ...] | None,
    workspace: tuple[float, ...] | None,
    with_grasps: bool,
    gripper_values: tuple[tuple[str, float], ...],
    **sources: Any,
) -> None:
    """Describe each object in a scan by a few superellipsoids.

    A CLOUD is a PCD, PLY, XYZ, CSV or NPY file, a 16-bit depth PNG, a mesh or a bag. Several are views of one scene,
    and must be in one frame. A later one overrides an earlier. Tables, shelves and walls become supports.
    """
    if metric != "robust" and not single:
        raise GazeError(f"--metric {metric} needs --single: scenes and parts rely on the robust metric")
    if single and (up or workspace or sources["labels"]):
        raise GazeError("--up, --workspace and --labels do not apply to --single, which fits all the points")
    if gripper_values and not with_grasps:
        raise GazeError("--gripper needs --grasps")
    _check_outputs(out, [*clouds, *sources["labels"]])
    import numpy as np

    import superellipsoid_gaze as fitting
    from active_gaze.scan_files import ScanSources, read_stamped_scans
    from superellipsoid_gaze.grasping.records import build_grasp_table, serialise_grasps
    from superellipsoid_gaze.planning.planner import build_object_scene
    from superellipsoid_gaze.records import build_part_table, scene_record
    from superellipsoid_gaze.sensing.scan import select_valid_scans

    gripper = fitting.Gripper.from_values(dict(gripper_values))
    scans, frame, stamp = read_stamped_scans(*clouds, sources=ScanSources(**sources))
    name = clouds[0].resolve().name + (f" and {len(clouds) - 1} more" if len(clouds) > 1 else "")
    try:
        if single:
            scene = build_object_scene([fitting.fit(select_valid_scans(scans), metric=metric, shell=shell)], scans)
        else:
            corners = None if workspace is None else np.reshape(workspace, (2, 3))
            scene = fitting.fit_scene(scans, up=None if up is None else np.array(up), workspace=corners, shell=shell)
    except GazeError as error:
        raise GazeError(f"{name}: {error}") from error
    scene = replace(scene, frame=frame, stamp=stamp)
    plan = fitting.plan_grasps(scene, gripper) if with_grasps else None
    if as_json:
        click.echo(json.dumps(scene_record(scene, confidence) | ({} if plan is None else serialise_grasps(plan))))
    else:
        click.echo(_format_table(build_part_table(scene, confidence)))
        if plan is not None and scene.objects:
            click.echo(f"\n{_format_table(build_grasp_table(plan))}")
    if out is not None:
        from active_gaze.report.shape import build_scene_headlines, build_scene_sections
        from active_gaze.report.shape_grasps import build_grasp_sections

        sections = build_scene_sections(scene, confidence)
        sections += [] if plan is None else build_grasp_sections(scene, plan, gripper, confidence)
        _write_outputs(out, name, scene, confidence, build_scene_headlines(scene, confidence), sections)


@shape.command()
@click.argument("mesh", type=click.Path(path_type=Path), required=False)
@OUT
@click.option(
    "--strategy",
    type=click.Choice(["lookahead", "peak", "ascent", "grasp"]),
    default="lookahead",
    show_default=True,
    help="peak and ascent follow the improvement map; grasp looks until every object has a sure grasp.",
)
@click.option(
    "--robot",
    type=click.Choice(["arm", "mobile_base"]),
    default="arm",
    show_default=True,
    help="What carries the sensor.",
)
@CONFIDENCE
@click.option(
    "--seed", metavar="N", type=click.IntRange(0), default=0, show_default=True, help="Of the sensor's noise."
)
def explore(mesh: Path | None, out: Path | None, strategy: str, robot: str, confidence: float, seed: int) -> None:
    """Look, fit and plan with a simulated range sensor.

    MESH stands on a table; it is in metres, with z up. Without it, a mannequin of eleven parts does. The run ends when
    the planner stops.
    """
    _check_outputs(out, [mesh] if mesh else [])
    import numpy as np

    from active_gaze import exploration
    from active_gaze.simulator.stage import FIRST_RANGE_POSE
    from active_gaze.simulator.world import World
    from superellipsoid_gaze import Arm, MobileBase, PlanOptions
    from superellipsoid_gaze.records import build_part_table

    world, steps = World.staged(mesh=mesh or ""), []
    view_provider = Arm() if robot == "arm" else MobileBase(height=FIRST_RANGE_POSE[2, 3])
    for step in exploration.simulate_exploration(world, PlanOptions(strategy), view_provider, seed):
        steps.append(step)
        parts, plan = len(step.scene.parts), step.plan
        progress = f", {plan.unseen:.1%} unseen, mean U {1e3 * plan.uncertainty:.2f} mm" if parts else ""
        click.echo(f"View {len(steps)}: {parts} part{'s' * (parts != 1)}{progress}")
    scene = steps[-1].scene
    errors, in_shell = exploration.compare_with_truth(scene, exploration.sample_true_surface(world), confidence)
    headlines = {
        "Views": str(len(steps)),
        "Median distance from the true surface": f"{1e3 * np.median(errors):.2f} mm",
        f"True surface inside the {100 * confidence:g}% shell": f"{in_shell.mean():.1%}",
    }
    click.echo(f"Stopped: {steps[-1].plan.reason}.\n{_format_table(build_part_table(scene, confidence))}")
    click.echo("\n".join(f"{label}: {value}" for label, value in headlines.items()))
    if out is not None:
        from active_gaze.report.shape import build_scene_headlines
        from active_gaze.report.shape_exploration import build_exploration_sections

        headlines = build_scene_headlines(scene, confidence) | headlines
        sections = build_exploration_sections(steps, confidence, steps[-1].plan.reason)
        title = f"Exploring {mesh.name if mesh else 'the mannequin'}"
        _write_outputs(out, title, scene, confidence, headlines, sections)


@shape.command()
@click.argument("models", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    required=True,
    type=click.Path(path_type=Path),
    help="Ends in .stl, .obj, .glb, .urdf or .xml (MJCF).",
)
@click.option(
    "--confidence",
    metavar="P",
    type=float,
    callback=_validate_probability,
    help="Inflate the models to their shells of this confidence.  [default: no inflation]",
)
def export(models: Path, output: Path, confidence: float | None) -> None:
    """Write a models.json as meshes, or as a scene for a simulator.

    Coordinates are those of MODELS, in metres. URDF and MJCF include the supports, and keep cavities open. A URDF's
    meshes go in a directory beside it.
    """
    check_output(output, inputs=[models])
    from superellipsoid_gaze import export_scene, load_scene

    export_scene(output, load_scene(models), confidence)
    click.echo(f"Wrote {output}", err=True)


def _check_outputs(out: Path | None, inputs: Sequence[Path]) -> None:
    if out is not None:
        check_output(out / "models.json", FileType.MODELS, inputs)
        check_output(out / "report.html", FileType.REPORT, inputs)


def _format_table(table: list[list[str]]) -> str:
    if len(table) == 1:
        return "No objects: there are only supports and unmodelled points."
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def _write_outputs(
    out: Path, title: str, scene: "Scene", confidence: float, headlines: dict[str, str], sections: list[Any]
) -> None:
    from active_gaze.report.page import write_report
    from superellipsoid_gaze import save_scene

    save_scene(out / "models.json", scene, confidence)
    write_report(out / "report.html", title, headlines, sections)
    click.echo(f"Wrote {out / 'models.json'} and {out / 'report.html'}", err=True)
