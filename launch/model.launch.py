"""Part of the other launch files: the names of frames and joints, the head's transforms, and RViz."""

from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.launch_context import LaunchContext
from launch.launch_description import LaunchDescription
from launch_ros.actions import Node

from active_gaze.launching import stages
from active_gaze.launching.actions import make_node_options
from active_gaze.launching.arguments import DESCRIPTION_TOPIC, LaunchArguments
from active_gaze.launching.description import build_urdf
from gaze_common.resources import get_config_path

ARGUMENTS = [
    DeclareLaunchArgument("namespace", default_value="", description="Of topics and nodes; prefixes frames and joints"),
    DeclareLaunchArgument("params", default_value="", description="A parameter file for any of the nodes"),
    DeclareLaunchArgument("rviz", default_value="false", description="Start RViz"),
    DeclareLaunchArgument("pan_joint", default_value="", description="If not head_pan_joint"),
    DeclareLaunchArgument("tilt_joint", default_value="", description="If not head_tilt_joint"),
    DeclareLaunchArgument("description", default_value="", description="Your URDF file, or none if your robot has one"),
    DeclareLaunchArgument("head_frame", default_value="", description="The head's base, if not head_base"),
    DeclareLaunchArgument("camera_frame", default_value="", description="If not camera_optical_frame"),
    DeclareLaunchArgument("parent_frame", default_value="", description="A frame to attach the head's base to"),
    DeclareLaunchArgument("head_mount", default_value="", description="x y z roll pitch yaw in parent_frame"),
    DeclareLaunchArgument("fixed_frame", default_value="", description="If not parent_frame or head_frame"),
]


def create_nodes(context: LaunchContext) -> list[Node]:
    arguments = LaunchArguments.parse(context.launch_configurations)
    nodes = []
    if urdf := build_urdf(arguments):
        joint_states = context.launch_configurations.get("model_joint_states", "corrected/joint_states")
        nodes.append(
            Node(
                package="robot_state_publisher",
                executable="robot_state_publisher",
                name="head_state_publisher",
                # By default it skips stamps that are not 50 ms newer than the last: most frames, and a looping bag.
                parameters=[
                    *stages.get_parameter_files(arguments),
                    {"robot_description": urdf, "ignore_timestamp": True},
                ],
                remappings=[("joint_states", joint_states), ("robot_description", DESCRIPTION_TOPIC)],
                **make_node_options(arguments),
            )
        )
    if arguments.rviz:
        nodes.append(
            Node(
                package="rviz2",
                executable="rviz2",
                name="rviz2",
                arguments=["-d", str(get_config_path("view.rviz")), "-f", arguments.fixed_frame],
                parameters=stages.get_parameter_files(arguments),
                remappings=[] if urdf else [(DESCRIPTION_TOPIC, "/robot_description")],
                **make_node_options(arguments) | {"respawn": False, "on_exit": None},
            )
        )
    return nodes


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription([*ARGUMENTS, OpaqueFunction(function=create_nodes)])
