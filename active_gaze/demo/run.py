"""The demo, stage by stage."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from active_gaze.demo.exploring import run_exploration, switch_range_sensor
from active_gaze.demo.output_directory import stage_results
from active_gaze.demo.report import write_demo_report
from active_gaze.demo.survey import SWEEP
from active_gaze.demo.tracking import run_tracking
from active_gaze.launching import arguments, graphs, stages
from active_gaze.simulator.objects import make_table_objects
from active_gaze.simulator.world import World
from gaze_common.nodes.graph import NodeGraph
from pan_tilt_pose.maps.training import train
from superellipsoid_gaze.grasping.records import describe_best_grasp

SURVEY, MAP, BAG, REPORT = "demo_survey", "demo.map", "demo_bag", "report.html"
TOPICS = ("image/compressed", "camera_info", "head/joint_states", "truth/joint_states", *stages.RANGE_INPUTS)


def run_demo(panorama: str, mesh: str, output_directory: Path) -> None:
    """`panorama` and `mesh` are paths, or empty. On success, replaces the results of an earlier demo."""
    with tempfile.TemporaryDirectory() as directory:
        if not mesh:  # the simulator's nodes read their objects from a file
            import trimesh  # slow to import

            objects, mesh = make_table_objects(), str(Path(directory, "objects.ply"))
            trimesh.Trimesh(objects.vertices, objects.faces, process=False).export(mesh)
        _run_stages(panorama, mesh, output_directory)


def _run_stages(panorama: str, mesh: str, output_directory: Path) -> None:
    world = World.staged(panorama, mesh)
    with (
        stage_results(output_directory, (SURVEY, MAP, BAG, REPORT), (panorama, mesh)) as directory,
        NodeGraph() as graph,
    ):
        (directory / MAP).touch()  # the nodes that read it start after training
        sim = graphs.build_simulation_graph(
            arguments.SimArguments(map=str(directory / MAP), panorama=panorama, object=mesh)
        )
        sim.parameters["head_driver"].pop("map", None)  # the driver starts before there is one

        with _time_stage("Starting the simulator and the head driver"):
            sim.start(graph, "simulated_world", "simulated_camera", "head_driver")
            graph.wait_until_ready()
            switch_range_sensor(graph, False)
            planner = sim.start(graph, "gaze_planner")["gaze_planner"]  # now, so that it compiles meanwhile

        with _time_stage("Surveying the room"):
            collector = graph.start("dataset_collector", {"dataset": directory / SURVEY, **SWEEP}, may_exit=True)
            graph.wait_until(lambda: collector.process.poll() is not None, "the survey", timeout=300)
            if collector.process.returncode:
                raise collector.make_exit_error()

        with _time_stage("Training a map"):
            pose_map = train(directory / SURVEY)
            pose_map.warm_up()
            pose_map.save(directory / MAP)

        with _time_stage("Tracking through a slip and a covered lens"):
            sim.start(graph, "edge_features", "pose_network", "consistency_gate")
            graph.wait_until_ready()
            topics = [*TOPICS, *stages.POSE_OUTPUTS, *stages.PLANNER_OUTPUTS]
            graph.wait_until_ready(graph.start("bag_recorder", {"bag": directory / BAG, "topics": topics}))
            frames = run_tracking(graph)

        with _time_stage("Exploring the table"):
            exploration = run_exploration(graph, planner)
            graph.stop()

        with _time_stage("Writing the report"):
            headlines = write_demo_report(directory / REPORT, world, pose_map, frames, exploration)

    print("\nOn the simulator:", *(f"  {label}: {value}" for label, value in headlines.items()), sep="\n")
    print(f"  The planner stopped: {exploration.stop_reason}")
    print(f"  Its best grasp: {describe_best_grasp(exploration.grasps)}")
    print(f"\nOpen {output_directory / REPORT}; beside it are {MAP}, {BAG} and {SURVEY}.")


@contextmanager
def _time_stage(label: str) -> Iterator[None]:
    print(f"{label} ...", flush=True)
    start = time.monotonic()
    yield
    print(f"  done in {time.monotonic() - start:.0f} s", flush=True)
