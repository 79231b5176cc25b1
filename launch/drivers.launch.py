"""Part of the other launch files: the head's driver, and the camera's unless image_topic names another."""

from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.launch_context import LaunchContext
from launch.launch_description import LaunchDescription
from launch_ros.actions import Node

from active_gaze.launching import stages
from active_gaze.launching.actions import make_node_options
from active_gaze.launching.arguments import LaunchArguments

ARGUMENTS = [
    DeclareLaunchArgument("head", default_value="", description="flir, pelco, visca, dynamixel, feetech, onvif or ros"),
    DeclareLaunchArgument("port", default_value="", description="The head's serial device, or its URL"),
    DeclareLaunchArgument("command_topic", default_value="", description="With head:=ros, its command topic"),
    DeclareLaunchArgument("joint_topic", default_value="", description="With head:=ros, its JointState topic"),
    DeclareLaunchArgument("camera", default_value="", description="V4L2 device, video file or stream URL"),
    DeclareLaunchArgument("calibration", default_value="", description="The camera's calibration file"),
    DeclareLaunchArgument("image_topic", default_value="", description="Another camera driver's topic"),
    DeclareLaunchArgument("info_topic", default_value="", description="Its CameraInfo topic, if not beside it"),
]


def create_nodes(context: LaunchContext) -> list[Node]:
    arguments = LaunchArguments.parse(context.launch_configurations)
    files = stages.get_parameter_files(arguments)
    options = {"package": "active_gaze", **make_node_options(arguments)}
    head, camera = stages.make_head_driver_parameters(arguments), stages.make_camera_parameters(arguments)
    head_options = options | {"remappings": stages.make_pose_remappings(arguments).items()}
    nodes = [Node(executable="head_driver", name="head_driver", parameters=[*files, head], **head_options)]
    if arguments.camera or not arguments.image_topic:
        nodes.append(Node(executable="camera_driver", name="camera_driver", parameters=[*files, camera], **options))
    return nodes


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription([*ARGUMENTS, OpaqueFunction(function=create_nodes)])
