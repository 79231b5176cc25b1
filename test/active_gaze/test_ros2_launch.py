"""`colcon build` and `ros2 launch`, wherever a ROS 2 installation has been sourced."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

if not shutil.which("ros2"):
    pytest.skip("needs the ros2 command of a full ROS 2 installation", allow_module_level=True)
pytest.importorskip("colcon", reason="needs colcon")

from geometry_msgs.msg import PoseStamped, TransformStamped
from rclpy.time import Time
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import CameraInfo, Image, JointState, PointCloud2
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage
from tf2_ros import Buffer, TransformListener

from active_gaze.launching import graphs
from active_gaze.launching.arguments import SIMULATED_MOUNT, SimArguments
from active_gaze.simulator.noise import add_depth_noise
from active_gaze.simulator.stage import RANGE_CAMERA, TABLE_TOP, head_pose
from active_gaze.simulator.world import World
from gaze_common.messages.clouds import decode_points
from gaze_common.messages.fields import decode_pose
from gaze_common.nodes.graph import NodeProcess
from gaze_common.nodes.messages import make_camera_info_message, make_header, make_image_message, make_pose_message
from gaze_common.resources import get_config_path
from gaze_common.rotations import make_pose_matrix
from pan_tilt_pose.dataset import load_dataset
from superellipsoid_gaze.planning.robots import OPTICAL_POSE

ROOT = Path(__file__).resolve().parents[2]
STAND = "parent_frame:=world", f"head_mount:={SIMULATED_MOUNT}"
DEPTH = "/d435/depth/image_rect_raw"
DEPTH_MOUNT = np.array([0.05, 0.0, 0.04, 0.0, 0.35, 0.5])  # down and to the left: the object is at the image's edge


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workspace")
    ignored = shutil.ignore_patterns(".*", "*.egg-info", "build", "install", "log", "out")
    shutil.copytree(ROOT, directory / "src" / "active_gaze", ignore=ignored)
    subprocess.run([sys.executable, "-m", "colcon", "build"], cwd=directory, check=True)
    return directory


@pytest.fixture
def ros2_launch(graph, workspace):
    """Starts a launch file in the graph's folder. The graph's waits fail if it ends, unless it `may_exit`."""

    def start(*arguments, may_exit=False):
        script = 'source "$0/install/local_setup.bash" && exec ros2 launch "$@"'
        log = graph.directory / f"launch_{len(graph.nodes)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                ["bash", "-c", script, workspace, "active_gaze", *arguments],
                cwd=graph.directory,
                env={**os.environ, "ROS_HOME": str(workspace), "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # it leads a group, as it would in a terminal
            )
        launches.append(NodeProcess(arguments[0], process, log, may_exit))
        graph.nodes.append(launches[-1])
        return launches[-1]

    launches = []
    yield start
    for launch in launches:
        print(launch.log)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(launch.process.pid, signal.SIGKILL)


def assert_ctrl_c_ends_it_quietly(launch):
    before, launch.may_exit = len(launch.log), True
    os.killpg(launch.process.pid, signal.SIGINT)
    assert launch.process.wait(30) == 0
    # Launch's SIGINT, coming after the terminal's, can kill robot_state_publisher on its way out.
    ending = re.sub(r".*robot_state_publisher.*exit code -2,.*", "", launch.log[before:])
    assert "Traceback" not in launch.log and "ERROR" not in ending


def assert_it_fails_and_leaves_no_node(launch, cause):
    assert launch.process.wait(60) == 1
    assert cause in launch.log and "Traceback" not in launch.log
    with pytest.raises(ProcessLookupError):
        os.killpg(launch.process.pid, 0)


def start_simulator(graph, room_map):
    """The simulator in the place of a head and a camera, under /rig. Returns their launch arguments."""
    rig = graphs.build_simulation_graph(SimArguments(map=room_map, namespace="rig"))
    rig.start(graph, "simulated_world", "simulated_camera")
    return f"port:={rig.arguments.port}", "image_topic:=/rig/image/compressed"


class TransformChecker:
    """Compares the camera's frame in tf with the simulator's truth."""

    def __init__(self, graph, truth_topic, frame="camera_optical_frame"):
        self.truth, self._frame, self._buffer = (
            graph.probe.collect_messages(JointState, truth_topic, keep=1),
            frame,
            Buffer(),
        )
        self._listener = TransformListener(self._buffer, graph.probe)

    def matches_truth(self):
        if not (self.truth and self._buffer.can_transform("world", self._frame, Time())):
            return False
        camera = decode_pose(self._buffer.lookup_transform("world", self._frame, Time()).transform)
        return np.allclose(camera, head_pose(*self.truth[-1].position), atol=5e-3)

    def wait_for_slip(self, graph, service):
        graph.probe.call_service(Trigger, service)
        return graph.wait_until(
            lambda: self.truth[-1].position[0] > 0.05 and self.matches_truth(), "tf to follow the slip"
        )


def start_depth_camera(graph, truth):
    """Like a real one's driver, it gives tf the optical frame in its own root frame, d435_link."""
    world, rng = World.staged("", "", 0), np.random.default_rng(0)
    images, infos = graph.probe.advertise(Image, DEPTH), graph.probe.advertise(CameraInfo, "/d435/depth/camera_info")
    optical = TransformStamped(header=make_header(0, "d435_link"), child_frame_id="d435_optical_frame")
    optical.transform.rotation = make_pose_message(OPTICAL_POSE).orientation
    graph.probe.advertise(TFMessage, "/tf_static", latched=True).publish(TFMessage(transforms=[optical]))
    mount = make_pose_matrix(Rotation.from_euler("xyz", DEPTH_MOUNT[3:]).as_matrix(), DEPTH_MOUNT[:3])

    def publish():
        state = truth[-1]
        pose = head_pose(*state.position) @ OPTICAL_POSE.T @ mount @ OPTICAL_POSE
        head = make_header(state.header.stamp, optical.child_frame_id)
        infos.publish(make_camera_info_message(head, RANGE_CAMERA))
        images.publish(make_image_message(head, add_depth_noise(world.depth(RANGE_CAMERA, pose), rng)))

    return graph.probe.create_steady_timer(0.3, publish)


def are_models_on_table(models):
    """Whether the latest models stand, in the world frame, where the simulator's object does."""
    if not (models and models[-1].width and models[-1].header.frame_id == "world"):
        return False
    offsets = decode_points(models[-1]) - TABLE_TOP
    return (np.abs(offsets - (0, 0, 0.2)).max(axis=1) < 0.2).sum() > 1


def test_sim_corrects_tf_after_a_slip_outlives_a_killed_node_and_ends_quietly(graph, ros2_launch):
    tf, sim = TransformChecker(graph, "truth/joint_states"), ros2_launch("sim.launch.py")
    graph.wait_until(tf.matches_truth, "the camera in tf", timeout=400)  # a first start compiles and trains
    os.kill(int(re.search(r"pose_network-\d+\]: process started with pid \[(\d+)", sim.log)[1]), signal.SIGKILL)
    assert tf.wait_for_slip(graph, "sim/slip")
    graph.wait_until(lambda: "/gaze_planner" in graph.probe.statuses, "the planner", timeout=240)
    assert sim.log.count("process has died") == 1
    assert_ctrl_c_ends_it_quietly(sim)


def test_collect_writes_a_data_set_and_ends(graph, ros2_launch, room_map):
    sweep = "dataset:=2027", "pan_range_deg:=0,8", "tilt_range_deg:=0,0", "step_deg:=4"  # the name must stay text
    collect = ros2_launch("collect.launch.py", *start_simulator(graph, room_map), *sweep, may_exit=True)
    assert collect.process.wait(120) == 0 and "ERROR" not in collect.log
    assert np.allclose(np.degrees(load_dataset(graph.directory / "2027").angles), [(0, 0), (4, 0), (8, 0)], atol=0.05)


def test_robot_follows_a_depth_camera_through_tf_and_replay_loops_over_its_record(graph, ros2_launch, room_map):
    shared = [f"map:={room_map}", "namespace:=left", *STAND, f"depth_topic:={DEPTH}", "depth_frame:=d435_link"]
    shared.append(f"depth_mount:={' '.join(map(str, DEPTH_MOUNT))}")
    devices, tf = (
        start_simulator(graph, room_map),
        TransformChecker(graph, "/rig/truth/joint_states", "left_camera_optical_frame"),
    )
    models, views = (
        graph.probe.collect_messages(PointCloud2, "/left/models"),
        graph.probe.collect_messages(PoseStamped, "/left/next_view"),
    )
    robot = ros2_launch("robot.launch.py", *devices, *shared, "follow:=true", "record:=true")
    graph.wait_until(tf.matches_truth, "the camera in tf", timeout=240)
    graph.wait_until(lambda: "/left/gaze_planner" in graph.probe.statuses, "the planner", timeout=240)
    depth_timer = start_depth_camera(graph, tf.truth)
    graph.wait_until(lambda: views and abs(tf.truth[-1].position[0]) > 0.1, "the head to follow", timeout=120)
    graph.wait_until(lambda: len(models) > 1 and are_models_on_table(models), "models from two views", timeout=120)
    assert_ctrl_c_ends_it_quietly(robot)
    graph.stop()

    (bag,) = graph.directory.glob("active_gaze_left_*")
    depth_timer.cancel()
    replay = ros2_launch("replay.launch.py", f"bag:={bag}", *shared, "loop:=true")
    for _ in range(2):
        models.clear()
        graph.wait_until(lambda: are_models_on_table(models), "replayed models", timeout=120)
        graph.wait_until(lambda: not models[-1].width, "the planner to start again", timeout=120)
    assert not graph.probe.count_publishers("/left/head/command")
    assert_ctrl_c_ends_it_quietly(replay)


def test_robot_closes_the_loop_inside_the_users_description_and_its_record_replays(graph, ros2_launch, room_map):
    urdf = get_config_path("head.urdf").read_text().replace("head_pan_joint", "yaw").replace("head_tilt_joint", "pitch")
    (graph.directory / "mine.urdf").write_text(urdf.replace("head_base", "neck").replace("camera_optical_frame", "eye"))
    (graph.directory / "mine.yaml").write_text("/**/head_driver: {ros__parameters: {closed_loop: true}}")
    shared = [f"map:={room_map}", *STAND, "description:=mine.urdf", "head_frame:=neck"]
    shared += ["pan_joint:=yaw", "tilt_joint:=pitch"]
    devices, tf = start_simulator(graph, room_map), TransformChecker(graph, "/rig/truth/joint_states", "eye")
    robot = ros2_launch("robot.launch.py", *devices, *shared, "params:=mine.yaml", "record:=true")
    graph.wait_until(tf.matches_truth, "the camera in tf", timeout=240)
    assert tf.wait_for_slip(graph, "/rig/sim/slip")
    assert graph.probe.call_service(Trigger, "head/home").success
    graph.wait_until(lambda: np.abs(tf.truth[-1].position).max() < np.radians(0.1), "the slip to be undone")
    time.sleep(1)  # so that the recording ends with frames at rest
    assert_ctrl_c_ends_it_quietly(robot)
    graph.stop()

    states = graph.probe.collect_messages(JointState, "corrected/joint_states")
    replay = ros2_launch(
        "replay.launch.py", f"bag:={next(graph.directory.glob('active_gaze_*'))}", *shared, may_exit=True
    )
    assert replay.process.wait(120) == 0 and "ERROR" not in replay.log
    assert abs(states[-1].position[0]) < np.radians(0.5) and max(s.position[0] for s in states) > np.radians(4.5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["robot.launch.py"], "map:= is missing"),
        (["collect.launch.py"], "dataset:= is missing"),
        (["replay.launch.py", "bag:=none", f"map:={__file__}"], "failed; see its message above"),
        (
            ["collect.launch.py", "head:=ros", "image_topic:=eye", "dataset:=a", "description:=bad.urdf"],
            "publisher failed",
        ),
    ],
)
def test_a_launch_that_cannot_work_ends_with_the_cause(graph, ros2_launch, arguments, cause):
    no_limits = get_config_path("head.urdf").read_text().replace("continuous", "revolute")
    (graph.directory / "bad.urdf").write_text(no_limits)  # robot_state_publisher aborts on it
    assert_it_fails_and_leaves_no_node(ros2_launch(*arguments, may_exit=True), cause)
