"""Behaviour common to every head protocol, over a pseudo-terminal."""

import math
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.heads import (
    DynamixelEmulator,
    EmulatedPort,
    FeetechEmulator,
    PelcoEmulator,
    RecordingDriver,
    delay_reply,
    make_config,
    start_driver,
    wait_for_outcome,
    wait_until,
)

from gaze_common.description import HeadDescription, JointDescription
from gaze_common.errors import GazeError
from pan_tilt_pose.heads.command import CommandState, Waypoint
from pan_tilt_pose.heads.emulation.flir import FlirEmulator
from pan_tilt_pose.heads.emulation.mechanism import Mechanism
from pan_tilt_pose.heads.emulation.terminal import PseudoTerminal
from pan_tilt_pose.heads.emulation.visca import ViscaEmulator
from pan_tilt_pose.heads.feetech import FeetechHead
from pan_tilt_pose.heads.flir import FlirHead
from pan_tilt_pose.heads.head import AxisSpec, ReplyError
from pan_tilt_pose.heads.link import SerialLink
from pan_tilt_pose.heads.monitor import MotionMonitor
from pan_tilt_pose.heads.open_loop import OpenLoopHead
from pan_tilt_pose.heads.pelco import PelcoHead
from pan_tilt_pose.heads.ros import RosHead
from pan_tilt_pose.heads.visca import MODELS, ViscaHead

TIMEOUT = 0.2


def make_dynamixel_head(link):
    pytest.importorskip("dynamixel_sdk", reason="needs the `dynamixel` extra")
    from pan_tilt_pose.heads.dynamixel import DynamixelHead

    return DynamixelHead(link, (1, 2))


PROTOCOLS = {
    "flir": (FlirEmulator, FlirHead),
    "pelco": (PelcoEmulator, lambda link: PelcoHead(link, 1)),
    "visca": (ViscaEmulator, lambda link: ViscaHead(link, 1, 12, MODELS["srg-300h"])),
    "feetech": (FeetechEmulator, lambda link: FeetechHead(link, (1, 2))),
    "dynamixel": (DynamixelEmulator, make_dynamixel_head),
}
only_flir = pytest.mark.parametrize("emulated_head", ["flir"], indirect=True)


@pytest.fixture(params=PROTOCOLS)
def emulated_head(request, tmp_path):
    emulator, head = PROTOCOLS[request.param]
    with closing(EmulatedPort(emulator(), tmp_path / "head")) as port:
        yield port, head(SerialLink(port.port, 57600, TIMEOUT)), port.emulator.mechanism


def is_stationary(mechanism):
    now = time.time()
    return np.allclose(mechanism.get_true_angles(now), mechanism.get_true_angles(now + 10), atol=math.radians(0.5))


def test_starts_without_moving_and_executes_the_last_command(emulated_head):
    _, head, mechanism = emulated_head
    mechanism.move(np.radians([-10, 5]), (1e6, 1e6))
    start = mechanism.get_true_angles(time.time() + 10)
    with start_driver(head) as driver:
        driver.wait_for_polls()
        assert mechanism.get_true_angles(time.time() + 10) == pytest.approx(start)
        driver.move_to(-80, -20)
        wait_until(lambda: mechanism.target[0] < -1)
        driver.move_to(8, 10)
        driver.wait_for_angles(8, 10)
        assert np.degrees(mechanism.get_motor_angles()) == pytest.approx([8, 10], abs=0.1)


@pytest.mark.parametrize("method_name", ["halt", "close"])
def test_halts_on_request_and_at_exit(emulated_head, method_name):
    _, head, mechanism = emulated_head
    with start_driver(head, make_config(speed_deg=20)) as driver:
        mechanism.move = lambda target, speeds: Mechanism.move(mechanism, target, np.minimum(speeds, 0.3))
        driver.execute_trajectory([Waypoint(np.radians([80, 0]), 0.05), Waypoint(np.radians([80, 20]), 9.0)])
        wait_until(lambda: mechanism.get_true_angles()[0] > 0.02)
        getattr(driver, method_name)()
        time.sleep(0.1)
        assert wait_until(lambda: is_stationary(mechanism), timeout=1)


def test_a_late_missing_or_corrupted_reply_never_becomes_an_angle(emulated_head):
    port, head, mechanism = emulated_head
    mechanism.move(np.radians([20, -10]), (1e6, 1e6))
    faults = [
        delay_reply(1.4 * TIMEOUT),
        lambda reply: b"",
        lambda reply: reply[:-3],
        lambda reply: reply[:3] + reply[4:],
        lambda reply: reply[:-3] + bytes([reply[-3] ^ 1]) + reply[-2:],
        lambda reply: reply[:4] + bytes([reply[4] ^ 2]) + reply[5:],
        lambda reply: reply + reply,
    ]
    with start_driver(head) as driver:
        for fault in faults:
            port.inject_fault(fault)
            driver.wait_for_polls(3)
    assert driver.bad_reply_count >= 3
    assert np.ptp([angles for _, angles in driver.states], axis=0) == pytest.approx([0, 0])
    assert np.degrees(driver.states[0][1]) == pytest.approx([20, -10], abs=0.05)


def test_a_reply_after_the_timeout_is_not_matched_to_the_next_request(emulated_head):
    port, head, mechanism = emulated_head
    with closing(head):
        scales = np.array([joint.scale for joint in head.open()])
        head.read()
        port.inject_fault(delay_reply(1.4 * TIMEOUT))
        with pytest.raises(ReplyError):
            head.read()
        mechanism.move((0.3, -0.2), (1e6, 1e6))

        def retry():
            try:
                return head.read()
            except ReplyError:
                time.sleep(0.02)

        assert [sample.count for sample in wait_until(retry)] * scales == pytest.approx([0.3, -0.2], abs=2e-3)


def test_an_unplugged_head_reports_one_fault_and_reconnects_without_its_command(emulated_head):
    port, head, mechanism = emulated_head
    with start_driver(head) as driver:
        driver.execute_trajectory([Waypoint(np.radians([30, 0]))], delay=0.9)
        port.close()
        fault = wait_until(lambda: driver.fault)
        assert port.port in fault
        with pytest.raises(GazeError, match="not connected"):
            driver.move_to(10, 0)
        wait_until(lambda: "cannot open" in driver.last_error)
        assert driver.fault == fault
        with closing(EmulatedPort(port.emulator, port.port)):
            driver.wait_for_polls()
            assert not driver.fault
            assert mechanism.get_true_angles(time.time() + 10) == pytest.approx([0, 0])


def test_a_locked_port_replaces_the_missing_port_fault(tmp_path):
    port = str(tmp_path / "head")
    with closing(RecordingDriver(FlirHead(SerialLink(port, 9600, TIMEOUT)))) as driver:
        assert "no such device" in wait_until(lambda: driver.fault)
        with closing(EmulatedPort(FlirEmulator())) as port, closing(SerialLink(port.port, 9600, TIMEOUT)) as other_link:
            other_link.open()
            (tmp_path / "head").symlink_to(port.port)
            wait_until(lambda: "locked" in driver.fault, timeout=5)


def test_a_reply_timeout_names_the_port_and_baud(emulated_head):
    port, head, _ = emulated_head
    port.emulator.respond = lambda _: b""
    with closing(RecordingDriver(head)) as driver:
        assert f"{port.port} at 57600 baud" in wait_until(lambda: driver.fault)
    assert not driver.states


@only_flir
def test_one_invalid_waypoint_rejects_the_trajectory(emulated_head):
    _, head, mechanism = emulated_head
    with start_driver(head, make_config(limit_deg=40)) as driver:
        for angles in [(math.nan, 0), (0, math.inf), (41, 0), (0, -41), (0, 32)]:  # the unit itself ends at 31 up
            with pytest.raises(GazeError, match="not within the limits"):
                driver.execute_trajectory([Waypoint(np.radians([5, 5]), 1.0), Waypoint(np.radians(angles), 2.0)])
        with pytest.raises(GazeError, match="times must increase"):
            driver.execute_trajectory([Waypoint(np.radians([5, 5]), 1.0), Waypoint(np.zeros(2), 1.0)])
        driver.wait_for_polls()
    assert mechanism.get_true_angles() == pytest.approx([0, 0])


@only_flir
def test_a_rejection_on_one_axis_halts_the_other(emulated_head):
    port, head, mechanism = emulated_head
    with start_driver(head, make_config(speed_deg=5)) as driver:
        port.inject_fault(lambda _: b"! Maximum allowable Tilt position is 100\r\n", b"TP389")
        driver.move_to(90, 10)
        assert "Maximum allowable Tilt" in wait_until(lambda: driver.command_error)
        driver.wait_for_polls()
        assert is_stationary(mechanism)


@only_flir
def test_waypoints_are_reached_at_their_times(emulated_head):
    _, head, mechanism = emulated_head
    with start_driver(head) as driver:
        start_time = time.time()
        driver.execute_trajectory([Waypoint(np.radians([6, 0]), 0.6), Waypoint(np.radians([6, 6]), 1.2)])
        driver.wait_for_angles(6, 6)
    assert np.degrees(mechanism.get_true_angles(start_time + 0.3)) == pytest.approx([3, 0], abs=1.5)
    assert np.degrees(mechanism.get_true_angles(start_time + 0.9)) == pytest.approx([6, 3], abs=1.5)


@pytest.mark.parametrize("emulated_head", ["pelco"], indirect=True)
def test_a_shortest_path_head_stays_within_its_limits(emulated_head):
    _, head, mechanism = emulated_head
    with start_driver(head, make_config(limit_deg=110)) as driver:
        for pan in (-100, 100):
            driver.move_to(pan, 5)
            driver.wait_for_angles(pan, 5)
            assert np.degrees(mechanism.get_true_angles()) == pytest.approx([pan, 5], abs=0.1)
    assert max(abs(angles[0]) for _, angles in driver.states) < math.radians(101)


def test_stamps_are_accurate_for_both_axes_at_9600_baud():
    unit = FlirEmulator()

    def respond_at_9600_baud(request):
        time.sleep(len(request) / 960)
        reply = unit.respond(request)
        time.sleep(len(reply) / 960)
        return reply

    with (
        closing(PseudoTerminal(respond_at_9600_baud)) as port,
        start_driver(FlirHead(SerialLink(port.port, 9600, 0.5)), make_config(speed_deg=60)) as driver,
    ):
        driver.move_to(-45, -45)
        driver.wait_for_angles(-45, -45)
    errors = [
        angles - unit.mechanism.get_motor_angles(stamp) for stamp, angles in driver.states if -0.75 < angles[0] < -0.05
    ]
    assert (np.median(np.degrees(np.abs(errors)), axis=0) < 0.25).all()  # stamped on arrival, pan would be 1.2 off


def test_open_loop_head_reports_commanded_motion_after_its_first_move():
    with closing(EmulatedPort(PelcoEmulator(answers=False))) as port:
        with start_driver(OpenLoopHead(PelcoHead(SerialLink(port.port, 9600, TIMEOUT), 1))) as driver:
            assert "unknown" in driver.head.warning
            assert not driver.states
            for target in [(10, -5), (-150, 20)]:
                driver.move_to(*target)
                driver.wait_for_angles(*target)
            assert not driver.head.warning
            assert any(-140 < math.degrees(angles[0]) < 0 for _, angles in driver.states)
        assert np.degrees(port.emulator.mechanism.get_true_angles()) == pytest.approx([-150, 20], abs=0.1)


def test_open_loop_head_detects_an_unplugged_port():
    port = EmulatedPort(PelcoEmulator(answers=False))
    with closing(port), start_driver(OpenLoopHead(PelcoHead(SerialLink(port.port, 9600, TIMEOUT), 1))) as driver:
        port.close()
        assert port.port in wait_until(lambda: driver.fault, timeout=5)


def test_ros_head_drops_failed_reads_and_never_holds_a_stale_position():
    sent = []
    head = RosHead(lambda *command: sent.append(command), ["pan", "tilt"], "/joint_states", timeout=0.3)
    for stamp, pan in enumerate([0.2, -1.0, math.nan]):
        head.add_joint_state(stamp, [("pan", pan), ("tilt", 0.1)])
    assert [(sample.stamp, sample.count) for sample in head.read()] == [(0, 0.2), (0, 0.1)]
    assert head.read() is None
    time.sleep(0.31)
    with pytest.raises(ReplyError):
        head.halt()
    assert not sent


@given(st.floats(-7, 7), st.floats(-7, 7))
def test_ros_head_trajectory_is_unambiguous_for_a_continuous_joint(start, target):
    sent = []
    head = RosHead(lambda *command: sent.append(command), ["pan", "tilt"], "/joint_states", timeout=60)
    head.other_joint_names = ["roll"]
    for state in (("pan", start + 1e-9), ("tilt", 0.0), ("roll", 0.3)):  # in separate messages
        head.add_joint_state(0.0, [state])
    head.move(np.array([target, 0.1]), np.array([0.5, 0.5]))
    ((names, positions, times),) = sent
    assert (names, positions[-1].tolist()) == (["pan", "tilt", "roll"], [target, 0.1, 0.3])
    assert abs(positions[0, 0] - start) < 0.9 * math.pi
    assert (abs(np.diff([start, *positions[:, 0]]) / np.diff([0, *times])) < 0.5 + 1e-6).all()


@pytest.mark.parametrize("velocity", [0.008, 0.2])
def test_a_stream_of_commands_keeps_to_the_descriptions_velocity(emulated_head, velocity):
    _, head, mechanism = emulated_head
    config = make_config().apply_description(HeadDescription(pan=JointDescription(velocity=velocity)))
    with start_driver(head, config) as driver:
        start_time = time.time()
        while (elapsed := time.time() - start_time) < 0.7:
            driver.move_to(60, 0)
            time.sleep(0.02)
            step = max(0.1 * velocity, math.radians(0.6))  # the head takes one step at its own speed
            assert mechanism.get_true_angles(start_time + elapsed)[0] < velocity * elapsed + step
        assert mechanism.get_true_angles()[0] > 0.1 * velocity


def test_speed_binds_a_head_that_takes_none_only_if_the_user_set_it():
    axes, config = (AxisSpec(1e-4, min_speed=math.inf),) * 2, make_config(speed_deg=10)
    assert np.isinf(config.make_mapping(axes).pacing_speed).all()
    assert np.degrees(replace(config, is_speed_binding=True).make_mapping(axes).pacing_speed) == pytest.approx([10, 10])


@only_flir
def test_each_command_ends_as_reached_or_aborted_with_the_cause(emulated_head):
    port, head, mechanism = emulated_head
    with start_driver(head, make_config(speed_deg=60)) as driver:
        replaced, reached = driver.move_to(90, 0), driver.move_to(10, 5)
        assert wait_for_outcome(reached) is CommandState.REACHED and "replaced" in replaced.cause
        assert np.degrees(mechanism.get_true_angles()) == pytest.approx([10, 5], abs=0.03)
        halted = driver.move_to(90, 0)
        driver.halt()
        assert (halted.state, halted.cause) == (CommandState.ABORTED, "the head was halted")
        mechanism.move = lambda *_: None
        assert wait_for_outcome(jammed := driver.move_to(90, 5)) is CommandState.ABORTED and "pan rests" in jammed.cause
        unplugged = driver.move_to(90, 0)
        port.close()
        assert wait_for_outcome(unplugged) is CommandState.ABORTED and "connection" in unplugged.cause


@only_flir
def test_a_new_speed_applies_to_the_move_in_progress(emulated_head):
    _, head, mechanism = emulated_head
    with start_driver(head, make_config(speed_deg=1)) as driver:
        command = driver.move_to(30, 0)
        wait_until(lambda: mechanism.target[0] > 0.5)
        driver.set_speed(math.radians(100), is_binding=True)
        assert wait_for_outcome(command) is CommandState.REACHED


def test_pelco_zooms_and_a_head_without_zoom_rejects_it():
    with closing(EmulatedPort(PelcoEmulator())) as port:
        with start_driver(PelcoHead(SerialLink(port.port, 57600, TIMEOUT), 1, 65535)) as driver:
            with pytest.raises(GazeError, match=r"zoom 1\.5 is not within"):
                driver.move_to(0, 0, zoom=1.5)
            assert wait_for_outcome(driver.move_to(0, 0, zoom=1.0)) is CommandState.REACHED
        assert (port.emulator.zoom_count, driver.states[-1][1][2]) == (65535, 1.0)
        with (
            start_driver(PelcoHead(SerialLink(port.port, 57600, TIMEOUT), 1)) as driver,
            pytest.raises(GazeError, match="no zoom"),
        ):
            driver.move_to(0, 0, zoom=0.5)


def test_monitor_reports_an_ignored_stream_of_commands_until_the_head_moves():
    monitor = MotionMonitor(make_config().make_mapping((AxisSpec(1e-4), AxisSpec(1e-4))))
    for now in np.arange(0, 3, 0.1):
        monitor.expect_move(now, np.zeros(2), np.array([0.0, 0.2 + now / 100]), np.ones(2))
        monitor.add_angles(now, np.zeros(2))
    assert "no effect: tilt" in monitor.error
    monitor.add_angles(3.0, np.array([0.0, 0.05]))
    assert not monitor.error


@given(st.floats(-3, 3), st.sampled_from([-1, 1]), st.floats(1e-4, 1e-2), st.floats(-0.1, 0.1))
def test_counts_are_the_nearest_integers_and_inside_the_limits(angle, sign, scale, zero):
    joint = AxisSpec(-0.001, -2000, 3000)
    mapping = make_config(40, signs=(sign, 1), scales=(scale, 0), zero=(zero, 0)).make_mapping((joint, joint))
    counts = mapping.convert_to_counts(np.array([angle, angle]))
    reached = mapping.convert_to_angles(counts)
    assert mapping.scale == pytest.approx([-sign * scale, -0.001])
    assert counts == pytest.approx(counts.round())
    mapping.check_limits(reached)
    assert (abs(reached - np.clip(angle, mapping.low, mapping.high)) <= mapping.step).all()


def test_mechanism_models_backlash_slip_and_history():
    mechanism = Mechanism(backlash=0.02)
    mechanism.move((0.5, 0.005), (1e6, 1e6))
    time.sleep(0.002)
    before = time.time()
    time.sleep(0.002)
    mechanism.apply_slip((0.1, 0.0))
    mechanism.move((0.2, -0.3), (1.0, 1.0))
    assert mechanism.get_true_angles(before) == pytest.approx([0.49, 0.0])
    assert mechanism.get_true_angles(before + 100) == pytest.approx([0.31, -0.29])
    assert mechanism.get_motor_angles(before + 100) == pytest.approx([0.2, -0.3])


def test_the_emulator_never_replaces_a_file_or_a_link_to_a_device(tmp_path):
    (tmp_path / "file").write_text("kept")
    (tmp_path / "link").symlink_to(tmp_path / "file")
    for name in ("file", "link"):
        with pytest.raises(GazeError, match="File exists"):
            PseudoTerminal(bytes, tmp_path / name)
    assert (tmp_path / "link").read_text() == "kept"
