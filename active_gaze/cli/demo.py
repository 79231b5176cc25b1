"""The `demo` command."""

from importlib.util import find_spec
from pathlib import Path

import click

from gaze_common.errors import GazeError


@click.command("demo")
@click.option("--panorama", metavar="FILE", default="", help="An equirectangular photograph to use as the room.")
@click.option("--object", "mesh", metavar="MESH", default="", help="A mesh, in metres, to put on the table.")
@click.option(
    "--out",
    "output_directory",
    metavar="DIR",
    type=Path,
    default="out",
    show_default=True,
    help="The output directory.",
)
@click.option(
    "--map-only", "map_path", metavar="FILE", type=Path, help="Only write the simulated room's map, unless FILE exists."
)
def run_demo_command(panorama: str, mesh: str, output_directory: Path, map_path: Path | None) -> None:
    """Run both jobs on real ROS 2 nodes against the simulator."""
    if map_path:
        from active_gaze.demo.survey import ensure_map

        ensure_map(map_path, panorama)
        return
    if find_spec("rclpy") is None:
        raise GazeError("the demo needs ROS 2: source your distribution, or install active_gaze with its `ros` extra")
    from active_gaze.demo.run import run_demo

    run_demo(panorama, mesh, output_directory)
