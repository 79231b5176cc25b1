"""Both jobs against the simulator: ros2 launch active_gaze sim.launch.py rviz:=true"""

from pathlib import Path

from launch.action import Action
from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
    TimerAction,
)
from launch.events.process import ProcessExited
from launch.launch_context import LaunchContext
from launch.launch_description import LaunchDescription
from launch_ros.actions import Node
from launch_ros.substitutions import ExecutableInPackage

from active_gaze.launching import graphs, stages
from active_gaze.launching.actions import check_arguments, make_node_options
from active_gaze.launching.arguments import SimArguments
from gaze_common.errors import GazeError

DIRECTORY = Path(__file__).parent
PORT_POLL_PERIOD = 0.2  # seconds
ARGUMENTS = [
    DeclareLaunchArgument("namespace", default_value="", description="Of topics and nodes; prefixes frames and joints"),
    DeclareLaunchArgument("params", default_value="", description="A parameter file for any of the nodes"),
    DeclareLaunchArgument("rviz", default_value="false", description="Start RViz"),
    DeclareLaunchArgument("pan_joint", default_value="", description="If not head_pan_joint"),
    DeclareLaunchArgument("tilt_joint", default_value="", description="If not head_tilt_joint"),
    DeclareLaunchArgument("map", default_value="", description="A map of the room; by default one is trained"),
    DeclareLaunchArgument("learn", default_value="false", description="Extend the map, in a copy beside it"),
    DeclareLaunchArgument("record", default_value="false", description="Record to a new bag"),
    DeclareLaunchArgument("panorama", default_value="", description="An equirectangular photograph for the room"),
    DeclareLaunchArgument("object", default_value="", description="A mesh in metres, for the mannequin"),
]


def prepare_map(context: LaunchContext) -> list[Action]:
    """Without a map, one is trained first and cached."""
    arguments = SimArguments.parse(context.launch_configurations)
    check_arguments(arguments)
    if arguments.map:
        return create_nodes(arguments)

    def on_exit(event: ProcessExited, context: LaunchContext) -> list[Action]:
        if event.returncode and not context.is_shutdown:
            raise GazeError("the simulated room could not be mapped; see the message above")
        return [] if context.is_shutdown else create_nodes(arguments)

    arguments.map = str(stages.get_cached_map_path(arguments.panorama))
    command = [ExecutableInPackage("active-gaze", "active_gaze"), "demo", "--map-only", arguments.map]
    command += ["--panorama", arguments.panorama] if arguments.panorama else []
    return [ExecuteProcess(cmd=command, output="screen", on_exit=on_exit)]


def create_nodes(arguments: SimArguments) -> list[Action]:
    """The demo runs the same nodes without `ros2 launch`, so both call `build_simulation_graph`."""
    files, graph = stages.get_parameter_files(arguments), graphs.build_simulation_graph(arguments)

    def create_node(_: LaunchContext, name: str) -> list[Action]:
        if name in graphs.PORT_CLIENTS and not Path(arguments.port).exists():
            return [TimerAction(period=PORT_POLL_PERIOD, actions=[OpaqueFunction(function=create_node, args=[name])])]
        options = {"remappings": graphs.REMAPPINGS.get(name, {}).items(), **make_node_options(arguments)}
        parameters = [*files, graph.parameters[name]]
        return [Node(package="active_gaze", executable=name, name=name, parameters=parameters, **options)]

    names = "namespace", "params", "rviz", "pan_joint", "tilt_joint", "parent_frame", "head_mount"
    configurations = {name: str(getattr(arguments, name)) for name in names}
    model = IncludeLaunchDescription(str(DIRECTORY / "model.launch.py"))
    nodes = [OpaqueFunction(function=create_node, args=[name]) for name in graph.parameters]
    return [*nodes, GroupAction([model], forwarding=False, launch_configurations=configurations)]


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription([*ARGUMENTS, OpaqueFunction(function=prepare_map)])
