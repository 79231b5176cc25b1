"""The demo's headline figures and report."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from active_gaze.demo.exploring import ExplorationResult
from active_gaze.demo.tracking import COVER_TIME, SLIP_TIME, UNCOVER_TIME
from active_gaze.exploration import compare_with_truth, sample_true_surface
from active_gaze.report.page import Section, write_report
from active_gaze.report.pose import make_pose_sections
from active_gaze.report.pose_incidents import make_incident_section
from active_gaze.report.pose_panorama import make_panorama_sections
from active_gaze.report.pose_view import make_map_section, make_view_sections
from active_gaze.report.shape_exploration import build_exploration_sections, replay_scans
from active_gaze.report.shape_grasps import build_grasp_sections
from active_gaze.simulator.noise import PixelNoise
from active_gaze.simulator.stage import COLOUR_CAMERA, head_pose
from active_gaze.simulator.world import World
from pan_tilt_pose.maps.pose_map import PoseMap
from pan_tilt_pose.results import FrameResult, errors_deg
from superellipsoid_gaze import Gripper

CONFIDENCE = 0.95
EXAMPLE_ANGLES = np.radians([7.0, -16.0])  # the table


def write_demo_report(
    path: Path, world: World, pose_map: PoseMap, frames: Sequence[FrameResult], exploration: ExplorationResult
) -> dict[str, str]:
    """Returns the headlines."""
    steps = replay_scans(exploration.scans)
    scene, accepted = steps[-1].scene, np.array([frame.accepted for frame in frames])
    surface_errors, is_inside_shell = compare_with_truth(scene, sample_true_surface(world), CONFIDENCE)
    gated_errors = errors_deg(frames, "gated")
    headlines = {
        "Error from one image, median": f"{np.nanmedian(errors_deg(frames)[accepted]):.3f}°",
        "Error after the gate, 95th percentile": f"{np.nanpercentile(gated_errors, 95):.3f}°",
        "Error of dead reckoning, 95th percentile": f"{np.nanpercentile(errors_deg(frames, 'reckoned'), 95):.1f}°",
        "Slips detected (one was simulated)": str(sum(frame.slipped for frame in frames)),
        "Objects found": str(len(scene.objects)),
        "Hollow objects": str(sum(part.cavity is not None for part in scene.parts)),
        "Parts fitted": str(len(scene.parts)),
        "Depth views taken": str(len(steps)),
        "Surface error, median": f"{1e3 * np.median(surface_errors):.1f} mm",
        f"True surface inside the {CONFIDENCE:.0%} shell": f"{is_inside_shell.mean():.1%}",
        "Objects with a grasp": str(len(exploration.grasps.best_by_object)),
    }
    summary = (
        f"A simulated head surveyed a room and a map was trained. It then swept the room for {len(frames)} frames "
        f"of the live nodes: it slipped after {SLIP_TIME:g} s, and its lens was covered from {COVER_TIME:g} to "
        f"{UNCOVER_TIME:g} s.\nThe planner node then led a range sensor round the table. The models shown here are "
        "fitted again from the views that it took. All errors are against the simulator's truth."
    )
    image = PixelNoise().add_noise(world.colour(COLOUR_CAMERA, head_pose(*EXAMPLE_ANGLES)))
    sections = [
        Section("What ran", summary),
        make_incident_section(frames),
        *make_panorama_sections(pose_map, frames),
        *make_pose_sections(frames, against_truth=True),
        *build_exploration_sections(steps, CONFIDENCE, exploration.stop_reason),
        *build_grasp_sections(scene, exploration.grasps, Gripper(), CONFIDENCE),
        *make_view_sections(pose_map, image, EXAMPLE_ANGLES),
        make_map_section(pose_map),
    ]
    write_report(path, "active_gaze demo", headlines, sections)
    return headlines
