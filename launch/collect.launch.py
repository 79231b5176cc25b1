"""Sweeps the head and writes a data set: ros2 launch active_gaze collect.launch.py port:=/dev/ttyUSB0 dataset:=room"""

from pathlib import Path

from launch.actions import DeclareLaunchArgument, GroupAction, IncludeLaunchDescription, OpaqueFunction
from launch.launch_context import LaunchContext
from launch.launch_description import LaunchDescription
from launch_ros.actions import Node

from active_gaze.launching import stages
from active_gaze.launching.actions import check_arguments, make_node_options
from active_gaze.launching.arguments import LaunchArguments

DIRECTORY = Path(__file__).parent
ARGUMENTS = [
    DeclareLaunchArgument("dataset", default_value="", description="The output directory; a sweep there is resumed"),
    DeclareLaunchArgument("pan_range_deg", default_value="", description="Lowest and highest pan, as in -40,40"),
    DeclareLaunchArgument("tilt_range_deg", default_value="", description="Lowest and highest tilt, as in -20,20"),
    DeclareLaunchArgument("step_deg", default_value="", description="Maximum degrees between views"),
    DeclareLaunchArgument("zooms", default_value="", description="Zoom settings to sweep, as in 0,0.2,0.4"),
]


def create_nodes(context: LaunchContext) -> list[Node]:
    arguments = LaunchArguments.parse(context.launch_configurations)
    files = stages.get_parameter_files(arguments)
    options = {"package": "active_gaze", **make_node_options(arguments, ends_launch=True)}
    options["remappings"] = stages.make_pose_remappings(arguments).items()
    collector = stages.make_collector_parameters(arguments)
    check_arguments(arguments, has_drivers=True)
    return [Node(executable="dataset_collector", name="dataset_collector", parameters=[*files, collector], **options)]


def generate_launch_description() -> LaunchDescription:
    includes = [IncludeLaunchDescription(str(DIRECTORY / f"{name}.launch.py")) for name in ("drivers", "model")]
    configurations = {"bag": "", "model_joint_states": "head/joint_states"}  # there is no gate to correct them
    group = GroupAction([OpaqueFunction(function=create_nodes), *includes], launch_configurations=configurations)
    return LaunchDescription([*ARGUMENTS, group])
