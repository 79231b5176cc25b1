"""A real head and camera: ros2 launch active_gaze robot.launch.py port:=/dev/ttyUSB0 map:=room.map"""

from pathlib import Path

from launch.actions import DeclareLaunchArgument, GroupAction, IncludeLaunchDescription, OpaqueFunction
from launch.conditions import IfCondition
from launch.launch_context import LaunchContext
from launch.launch_description import LaunchDescription
from launch.substitutions import LaunchConfiguration, NotEqualsSubstitution
from launch_ros.actions import Node

from active_gaze.launching import stages
from active_gaze.launching.actions import check_arguments, make_node_options
from active_gaze.launching.arguments import LaunchArguments

DIRECTORY = Path(__file__).parent
ARGUMENTS = [
    DeclareLaunchArgument("follow", default_value="false", description="Let the planner turn the head"),
    DeclareLaunchArgument("record", default_value="false", description="Record to a new bag"),
    DeclareLaunchArgument(
        "run", default_value="all", description="The nodes of this host", choices=["all", "drivers", "vision"]
    ),
]


def create_nodes(context: LaunchContext) -> list[Node]:
    arguments = LaunchArguments.parse(context.launch_configurations)
    check_arguments(arguments, has_drivers=arguments.run != "vision", has_vision=arguments.run != "drivers")
    if not arguments.record or arguments.run == "drivers":
        return []
    files = stages.get_parameter_files(arguments)
    options = {"package": "active_gaze", **make_node_options(arguments)}
    recorder = stages.make_recorder_parameters(arguments)
    return [Node(executable="bag_recorder", name="bag_recorder", parameters=[*files, recorder], **options)]


def generate_launch_description() -> LaunchDescription:
    runs_drivers = IfCondition(NotEqualsSubstitution(LaunchConfiguration("run"), "vision"))
    runs_vision = IfCondition(NotEqualsSubstitution(LaunchConfiguration("run"), "drivers"))
    actions = [
        OpaqueFunction(function=create_nodes),
        IncludeLaunchDescription(str(DIRECTORY / "drivers.launch.py"), condition=runs_drivers),
        IncludeLaunchDescription(str(DIRECTORY / "vision.launch.py"), condition=runs_vision),
        IncludeLaunchDescription(str(DIRECTORY / "model.launch.py"), condition=runs_vision),
    ]
    # A `bag` of an including file must not select the replay's topics.
    return LaunchDescription([*ARGUMENTS, GroupAction(actions, launch_configurations={"bag": ""})])
