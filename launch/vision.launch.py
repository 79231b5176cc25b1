"""Part of the other launch files: the pose pipeline, and the planner if there is a depth camera."""

from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.launch_context import LaunchContext
from launch.launch_description import LaunchDescription
from launch_ros.actions import Node

from active_gaze.launching import stages
from active_gaze.launching.actions import make_node_options
from active_gaze.launching.arguments import NONE, LaunchArguments

ARGUMENTS = [
    DeclareLaunchArgument("map", default_value="", description="A map from `pose train`, or an atlas"),
    DeclareLaunchArgument("learn", default_value="false", description="Extend the map, in a copy beside it"),
    DeclareLaunchArgument("odometry_topic", default_value="", description="The base's Odometry, if not odom"),
    DeclareLaunchArgument("depth_topic", default_value="", description="A depth image; starts the planner"),
    DeclareLaunchArgument("depth_info_topic", default_value="", description="Its CameraInfo, if not beside it"),
    DeclareLaunchArgument("points_topic", default_value="", description="A PointCloud2; starts the planner"),
    DeclareLaunchArgument("pose_topic", default_value="", description="The depth camera's pose, in place of tf"),
    DeclareLaunchArgument("depth_frame", default_value="", description="The depth camera's root frame"),
    DeclareLaunchArgument("depth_mount", default_value="", description="Its x y z roll pitch yaw on the tilt link"),
]


def create_nodes(context: LaunchContext) -> list[Node]:
    arguments = LaunchArguments.parse(context.launch_configurations)
    files = stages.get_parameter_files(arguments)
    options = {"package": "active_gaze", **make_node_options(arguments)}
    options["remappings"] = stages.make_pose_remappings(arguments).items()
    network, gate = stages.make_network_parameters(arguments), stages.make_head_parameters(arguments)
    nodes = [
        Node(executable="edge_features", name="edge_features", parameters=[*files, {"map": arguments.map}], **options),
        Node(executable="pose_network", name="pose_network", parameters=[*files, network], **options),
        Node(executable="consistency_gate", name="consistency_gate", parameters=[*files, gate], **options),
    ]
    if arguments.description == NONE and not arguments.bag:  # a bag has the recorded transforms
        name, publisher = "corrected_state_publisher", stages.make_publisher_parameters(arguments)
        nodes.append(Node(executable=name, name=name, parameters=[*files, publisher], **options))
    if arguments.has_range_sensor:
        options["remappings"] = stages.make_range_remappings(arguments).items()
        planner = stages.make_planner_parameters(arguments)
        nodes.append(Node(executable="gaze_planner", name="gaze_planner", parameters=[*files, planner], **options))
    return nodes


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription([*ARGUMENTS, OpaqueFunction(function=create_nodes)])
