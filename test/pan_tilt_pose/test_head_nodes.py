"""The head driver and the collector as processes, over DDS."""

import itertools
import math
import signal
import threading
import time
from contextlib import closing
from dataclasses import replace

import av
import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")

from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, JointState
from std_srvs.srv import Trigger
from support.drop_in import HeadClient, set_parameter
from support.head_nodes import JOINTS, URDF_NEGATIVE_PAN_POSITIVE_TILT, start_driver, wait_for_angles, wait_for_status
from support.heads import EmulatedPort, PelcoEmulator
from support.wall import CAMERA, is_view_at, render_wall_view

from gaze_common.formats.calibration import read_calibration
from gaze_common.nodes.messages import make_camera_info_message, make_header, make_image_message, make_target_message
from gaze_common.nodes.node import ERROR, OK
from pan_tilt_pose.dataset import load_dataset
from pan_tilt_pose.heads.emulation.flir import FlirEmulator
from pan_tilt_pose.heads.emulation.mechanism import Mechanism
from pan_tilt_pose.nodes.messages import make_verdict_message
from pan_tilt_pose.pose import Estimate, Fused


@pytest.fixture
def port(tmp_path):
    with closing(EmulatedPort(FlirEmulator(), tmp_path / "head")) as port:
        yield port


@pytest.fixture
def repeat(graph):
    """Calls a function 30 times a second until the test ends."""
    ended, threads = threading.Event(), []

    def loop(function):
        while not ended.wait(1 / 30):
            function()

    def start(function):
        threads.append(threading.Thread(target=loop, args=(function,)))
        threads[-1].start()

    yield start
    ended.set()
    for thread in threads:
        thread.join()


def test_commands_refusals_halt_home_and_reconnection(graph, port):
    mechanism, states = port.emulator.mechanism, graph.probe.collect_messages(JointState, "/left/head/joint_states")
    parameters = {"port": port.port, "pan_joint": "yaw", "tilt_joint": "pitch", "signs": [1, -1], "home_deg": [3, 0]}
    node, commands = start_driver(graph, parameters, "/left")
    assert mechanism.get_true_angles() == pytest.approx([0, 0])

    commands.publish(make_target_message(["pitch", "yaw"], [0.1, 0.2]))
    commands.publish(make_target_message(["yaw"], [-0.1]))
    wait_for_angles(graph, lambda: states[-1].position if states else 9, [-0.1, 0.1])
    assert states[-1].name == ["yaw", "pitch"]
    assert mechanism.get_true_angles() == pytest.approx([-0.1, -0.1], abs=1e-3)

    for bad in ([math.nan, 0], [3.0, 0], [0.0]):
        commands.publish(make_target_message(["yaw", "pitch"], bad))
    commands.publish(make_target_message(["elbow"], [0.0]))
    wait_for_status(graph, node, ERROR, "refused")
    assert mechanism.target == pytest.approx([-0.1, -0.1], abs=1e-3)

    commands.publish(make_target_message(["yaw"], [2.7]))
    graph.wait_until(lambda: mechanism.target[0] > 2, "the move")
    assert graph.probe.call_service(Trigger, "/left/head/halt").success
    assert mechanism.target[0] == mechanism.get_true_angles()[0] < 2.6
    assert graph.probe.call_service(Trigger, "/left/head/home").success
    wait_for_angles(graph, mechanism.get_true_angles, np.radians([3, 0]))

    port.close()
    wait_for_status(graph, node, ERROR, port.port)
    assert not graph.probe.call_service(Trigger, "/left/head/home").success
    with closing(EmulatedPort(port.emulator, port.port)):
        wait_for_status(graph, node, OK, "connected")
        assert node.stop() == 0
    assert sum(port.port in text for text in node.log.splitlines()) == 1


def test_a_command_from_long_ago_or_another_clock_moves_nothing_and_each_refusal_is_logged(graph, port):
    node, commands = start_driver(graph, {"port": port.port})
    command = make_target_message(JOINTS, [0.1, 0.0])
    for offset, message in ((-20.0, "ago"), (3600.0, "ahead")):
        command.header = make_header(time.time() + offset)
        commands.publish(command)
        wait_for_status(graph, node, ERROR, message)
        assert message in node.log
    assert port.emulator.mechanism.target == pytest.approx([0, 0])
    command.header = make_header(time.time())
    commands.publish(command)
    wait_for_angles(graph, port.emulator.mechanism.get_true_angles, [0.1, 0.0])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_halts_the_head_and_ends_the_driver_quietly(graph, number):
    if signal.getsignal(number) == signal.SIG_IGN:
        pytest.skip("the driver would inherit that this signal is ignored, as under nohup")
    with closing(EmulatedPort(PelcoEmulator())) as port:
        mechanism = port.emulator.mechanism
        mechanism.move = lambda target, speeds: Mechanism.move(mechanism, target, np.minimum(speeds, 0.05))
        node, commands = start_driver(graph, {"protocol": "pelco", "port": port.port})
        commands.publish(make_target_message(JOINTS, [2.5, 0]))
        graph.wait_until(lambda: mechanism.target[0] > 2, "the move")
        assert node.stop(number) == 0
    assert mechanism.target[0] < 2
    assert node.log == ""


def test_a_silent_port_gets_one_message_and_bad_parameters_one_line(graph, port):
    port.emulator.respond = lambda _: b""
    silent = graph.start("head_driver", {"port": port.port, "baud": 38400, "timeout": 0.05})
    unscaled = graph.start("head_driver", {"protocol": "visca", "port": port.port}, name="visca", may_exit=True)
    graph.wait_until(lambda: port.received_bytes.count(b"F") > 6 and silent.log, "several attempts")
    (message,) = silent.log.splitlines()
    assert f"{port.port} at 38400 baud" in message
    assert unscaled.process.wait(60) == 1
    (message,) = unscaled.log.splitlines()
    assert "counts_per_deg" in message and "srg-300h" in message


@pytest.mark.parametrize(
    ("urdf", "sign"), [("", 1), (URDF_NEGATIVE_PAN_POSITIVE_TILT, -1)], ids=["default", "reversed"]
)
def test_the_closed_loop_acts_on_accepted_estimates_alone(graph, repeat, urdf, sign):
    unit, covered = FlirEmulator(backlash=math.radians(0.5)), threading.Event()
    verdicts = graph.probe.advertise(DiagnosticArray, "/verdict")

    def publish_estimate():
        now = time.time()
        seen = Estimate(not covered.is_set(), "", *unit.mechanism.get_true_angles(now), 1e-8 * np.eye(2))
        verdicts.publish(make_verdict_message(make_header(now), "pose_network", seen))

    repeat(publish_estimate)
    with closing(EmulatedPort(unit)) as port:
        covered.set()
        unit.mechanism.apply_slip(np.radians([4, -2]))
        _, commands = start_driver(
            graph, {"port": port.port, "closed_loop": True, "camera_delay": 0.05, "robot_description": urdf}
        )
        commands.publish(make_target_message(JOINTS, [0.1 * sign, 0.05 * sign]))
        wait_for_angles(graph, unit.mechanism.get_motor_angles, [0.1, 0.05])
        time.sleep(0.4)
        assert unit.mechanism.target == pytest.approx([0.1, 0.05], abs=1e-3)
        covered.clear()
        wait_for_angles(graph, unit.mechanism.get_true_angles, [0.1, 0.05], math.radians(0.1))


@pytest.mark.parametrize("urdf", ["", URDF_NEGATIVE_PAN_POSITIVE_TILT], ids=["default", "reversed"])
def test_collector_writes_head_angles_with_a_delayed_camera_and_resumes(graph, port, repeat, tmp_path, urdf):
    images, infos = graph.probe.advertise(Image, "/image"), graph.probe.advertise(CameraInfo, "/camera_info")

    def publish_frame():
        now = time.time()
        infos.publish(make_camera_info_message(make_header(now), CAMERA))
        images.publish(
            make_image_message(make_header(now), render_wall_view(port.emulator.mechanism.get_true_angles(now - 0.2)))
        )

    repeat(publish_frame)
    graph.start("head_driver", {"port": port.port, "tilt_limits_deg": [-5, 0], "robot_description": urdf})
    directory = tmp_path / "views"
    parameters = {"dataset": directory, "pan_range_deg": [0, 5], "step_deg": 5, "robot_description": urdf}
    first = graph.start("dataset_collector", parameters)
    graph.wait_until((directory / "00001.png").exists, "two views")
    first.stop(signal.SIGKILL)

    second = graph.start("dataset_collector", parameters, may_exit=True)
    assert second.process.wait(60) == 0, second.log
    assert "holds 4 of 4 frames" in second.log
    dataset = load_dataset(directory)
    assert np.degrees(dataset.angles) == pytest.approx(np.array([(0, -5), (5, -5), (5, 0), (0, 0)]), abs=0.03)
    assert all(map(is_view_at, dataset.images(), dataset.angles))
    assert dataset.camera.fx == pytest.approx(CAMERA.fx)


def test_a_stalled_collector_loses_no_video_packet_and_stores_no_stale_frame(graph, port, repeat, tmp_path):
    images, encoder = (
        graph.probe.advertise(CompressedImage, "/image", depth=100),
        av.CodecContext.create("libx264", "w"),
    )
    encoder.width, encoder.height, encoder.pix_fmt = CAMERA.width, CAMERA.height, "yuv420p"
    encoder.options = {"tune": "zerolatency", "preset": "ultrafast", "crf": "10", "x264-params": "keyint=infinite"}
    directory, stamps = tmp_path / "views", itertools.count(1)

    def publish_frame():
        frame = av.VideoFrame.from_ndarray(render_wall_view(port.emulator.mechanism.get_true_angles()), "gray")
        if not (directory / "sweep.json").exists():  # with no later key frame, a lost packet would fail the sweep
            frame.pict_type = av.video.frame.PictureType.I
        for packet in encoder.encode(frame):
            images.publish(CompressedImage(header=make_header(next(stamps)), format="h264", data=bytes(packet)))

    repeat(publish_frame)
    graph.start("head_driver", {"port": port.port})
    parameters = {"dataset": directory, "pan_range_deg": [0, 10], "tilt_range_deg": [0, 0], "step_deg": 5, "timeout": 9}
    collector = graph.start("dataset_collector", parameters, may_exit=True)
    graph.wait_until((directory / "00000.png").exists, "the first view")
    collector.process.send_signal(signal.SIGSTOP)
    time.sleep(1)
    collector.process.send_signal(signal.SIGCONT)
    assert collector.process.wait(60) == 0, collector.log
    dataset = load_dataset(directory)
    assert np.degrees(dataset.angles[:, 0]) == pytest.approx([0, 5, 10], abs=0.03)
    assert all(map(is_view_at, dataset.images(), dataset.angles))


def test_rectified_images_are_collected_without_the_raw_images_distortion(graph, port, repeat, tmp_path):
    images, infos = graph.probe.advertise(Image, "/image_rect"), graph.probe.advertise(CameraInfo, "/camera_info")

    def publish_frame():
        head = make_header(time.time())
        infos.publish(make_camera_info_message(head, replace(CAMERA, distortion=(-0.2, 0.0, 0.0, 0.0, 0.0))))
        images.publish(make_image_message(head, render_wall_view(port.emulator.mechanism.get_true_angles())))

    repeat(publish_frame)
    graph.start("head_driver", {"port": port.port})
    parameters = {"dataset": tmp_path / "views", "pan_range_deg": [0, 5], "tilt_range_deg": [0, 0]}
    collector = graph.start("dataset_collector", parameters, remap={"image": "image_rect"}, may_exit=True)
    assert collector.process.wait(60) == 0, collector.log
    assert not any(read_calibration(tmp_path / "views/camera.yaml").distortion)


def test_the_closed_loop_does_not_compensate_for_base_yaw(graph, port, repeat):
    mechanism, base_state = port.emulator.mechanism, np.zeros(3)
    raw, corrected = (graph.probe.advertise(DiagnosticArray, topic) for topic in ("verdict", "corrected/verdict"))

    def publish_verdicts():
        stamp, (pan, tilt), covariance = make_header(time.time()), mechanism.get_true_angles(), 1e-8 * np.eye(2)
        estimate = Estimate(True, "", pan + 0.2, tilt, covariance, base_state=base_state)
        raw.publish(make_verdict_message(stamp, "pose_network", estimate))
        fused = Fused(True, "", pan, tilt, covariance, True, np.zeros(2), base_state=base_state)
        corrected.publish(make_verdict_message(stamp, "consistency_gate", fused))

    repeat(publish_verdicts)
    mechanism.apply_slip((0.05, 0.0))
    _, commands = start_driver(graph, {"port": port.port, "closed_loop": True, "camera_delay": 0.05})
    commands.publish(make_target_message(JOINTS, [0.1, 0.05]))
    wait_for_angles(
        graph,
        lambda: [mechanism.get_true_angles(), np.add(mechanism.target, (0.05, 0))],
        [0.1, 0.05],
        math.radians(0.1),
    )


def test_parameters_change_at_run_time_and_a_bad_value_leaves_the_old_one(graph, port):
    graph.start("head_driver", {"port": port.port, "speed_deg": 1})
    client = HeadClient(graph)
    assert set_parameter(graph, "head_driver", "speed_deg", 100).successful
    for name, value in [
        ("speed_deg", 0),
        ("speed_deg", "fast"),
        ("closed_loop", 1),
        ("map", "absent.map"),
        ("rate", 5.0),
    ]:
        result = set_parameter(graph, "head_driver", name, value)
        assert not result.successful and (name in result.reason or "absent.map" in result.reason)
    assert port.emulator.mechanism.target == pytest.approx([0, 0])
    command = make_target_message(JOINTS, [1.5, 0])  # 86 s at the first speed
    command.header = make_header(time.time())
    assert client.send_request("command", command) == ("reached", "")
    assert [(status.header.stamp, status.status[0].message) for status in client.statuses] == [
        (command.header.stamp, state) for state in ("moving", "reached")
    ]
