"""A bag through the robot's nodes, without drivers: ros2 launch active_gaze replay.launch.py bag:=BAG map:=room.map"""

import atexit
import tempfile
from pathlib import Path

from launch.actions import DeclareLaunchArgument, GroupAction, IncludeLaunchDescription, OpaqueFunction
from launch.launch_context import LaunchContext
from launch.launch_description import LaunchDescription
from launch_ros.actions import Node, SetParameter
from launch_ros.substitutions import ExecutableInPackage

from active_gaze.launching import stages
from active_gaze.launching.actions import check_arguments, make_node_options
from active_gaze.launching.arguments import NONE, LaunchArguments
from active_gaze.launching.description import save_recorded_urdf

DIRECTORY = Path(__file__).parent
ARGUMENTS = [
    DeclareLaunchArgument("bag", default_value="", description="A bag, or none if you play it with /clock"),
    DeclareLaunchArgument("rate", default_value="1.0", description="Speed, as a multiple of real time"),
    DeclareLaunchArgument("loop", default_value="false", description="Start again at the end"),
    DeclareLaunchArgument("record", default_value="false", description="Record the replay to a new bag"),
    DeclareLaunchArgument("image_topic", default_value="", description="The bag's camera topic"),
    DeclareLaunchArgument("joint_topic", default_value="", description="The bag's JointState topic"),
]


def create_nodes(context: LaunchContext) -> list[Node]:
    arguments = LaunchArguments.parse(context.launch_configurations)
    player = stages.make_player_parameters(arguments)
    directory = tempfile.TemporaryDirectory()
    atexit.register(directory.cleanup)
    executable = ExecutableInPackage("active-gaze", "active_gaze").perform(context)
    if description := save_recorded_urdf(arguments, executable, Path(directory.name)):
        arguments.description = context.launch_configurations["description"] = description
    check_arguments(arguments, has_vision=True)
    nodes = {"bag_recorder": stages.make_recorder_parameters(arguments)} if arguments.record else {}
    nodes |= {} if arguments.bag == NONE else {"bag_player": player}
    return [
        Node(
            package="active_gaze",
            executable=name,
            name=name,
            parameters=[*stages.get_parameter_files(arguments), parameters],
            **make_node_options(arguments, ends_launch=name == "bag_player"),
        )
        for name, parameters in nodes.items()
    ]


def generate_launch_description() -> LaunchDescription:
    includes = [IncludeLaunchDescription(str(DIRECTORY / f"{name}.launch.py")) for name in ("vision", "model")]
    group = GroupAction([SetParameter("use_sim_time", True), *includes])
    return LaunchDescription([*ARGUMENTS, OpaqueFunction(function=create_nodes), group])
