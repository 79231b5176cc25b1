"""Each protocol's bytes, against its manual and against what real units have been seen to send."""

import math
import struct
import time
from contextlib import closing, contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.heads import (
    DynamixelEmulator,
    EmulatedPort,
    PelcoEmulator,
    make_config,
    serve_rfc2217,
    serve_tcp,
    start_driver,
    wait_until,
)

from gaze_common.errors import GazeError
from pan_tilt_pose.heads.emulation.flir import MAX_SPEED, STEP, FlirEmulator
from pan_tilt_pose.heads.emulation.visca import ViscaEmulator
from pan_tilt_pose.heads.flir import FlirHead
from pan_tilt_pose.heads.head import CommandRejectedError, ReplyError
from pan_tilt_pose.heads.link import SerialLink
from pan_tilt_pose.heads.pelco import PelcoHead
from pan_tilt_pose.heads.visca import MODELS, ViscaHead, ViscaModel, decode_nibbles, encode_nibbles

BANNER = b"\r\n\r\n### PAN-TILT CONTROLLER\r\n### v3.3.0, (C)2010\r\nInitializing...*\r\n"
SPEEDS = np.array([1000.0, 1000.0])


@contextmanager
def open_head(emulator, head_type, *options):
    with (
        closing(EmulatedPort(emulator)) as port,
        closing(head_type(SerialLink(port.port, 9600, 0.5), *options)) as head,
    ):
        head.joints = head.open()
        yield port, head


def read_counts(head):
    return [sample.count for sample in head.read()]


@pytest.fixture
def flir():
    with open_head(FlirEmulator(), FlirHead) as pair:
        yield pair


@pytest.fixture
def dynamixel_head():
    pytest.importorskip("dynamixel_sdk", reason="needs the `dynamixel` extra")
    from pan_tilt_pose.heads.dynamixel import DynamixelHead

    return DynamixelHead


def test_flir_opens_with_queries_and_harmless_settings_and_sets_speeds_before_targets(flir):
    port, head = flir
    assert port.received_bytes.lstrip(b"F ") == b"H ED FT CI PR PN PX PL PU TR TN TX TL TU "
    assert head.joints[0].scale == pytest.approx(92.5714 * math.pi / 648000)
    head.move(np.array([-2500, 300]), np.array([1000, 2]))
    assert port.received_bytes.endswith(b"PS1000 TS31 PP-2500 TP300 ")


@pytest.mark.parametrize(
    "reply",
    [
        b"* -2500\r\n",
        b"* -2500\r",
        b"\n* -2500\r\n",
        b"* Current Pan position is -2500\r\n",
        b"PP * Current pan position is -2500\r\n",
        b"!T!P* -2500\r\n",
    ],
)
def test_flir_reads_a_position_in_every_wording(flir, reply):
    port, head = flir
    port.inject_fault(lambda _: reply, b"PP")
    assert read_counts(head) == [-2500, 0]
    assert bool(head.warning) == (b"!" in reply)


@pytest.mark.parametrize(
    "reply",
    [
        b"* independent (default) speed control mode\r\n",
        b"* Pan-Tilt Controller v2.12.1d1(C14/E), (C)2003\r\n",
        b"* Current Tilt position is 77\r\n",
        b"! Maximum allowable Pan position is 3090\r\n",
        b"* 25\xe600\r\n",
        b"* 2.5\r\n",
        b"*\r\n",
    ],
)
def test_flir_rejects_replies_that_are_not_positions(flir, reply):
    port, head = flir
    port.inject_fault(lambda _: reply, b"PP")
    with pytest.raises(ReplyError):
        head.read()
    assert read_counts(head) == [0, 0]


def test_flir_raises_on_a_rejected_command(flir):
    with pytest.raises(CommandRejectedError, match="Maximum allowable Pan position is 6180"):
        flir[1].move(np.array([7000, 0]), SPEEDS)


def test_flir_that_was_never_reset_is_named_and_not_reset():
    with closing(EmulatedPort(FlirEmulator())) as port, closing(FlirHead(SerialLink(port.port, 9600, 0.5))) as head:
        port.inject_fault(lambda _: b"* 0\r\n", b"PN")
        port.inject_fault(lambda _: b"* 0\r\n", b"PX")
        with pytest.raises(GazeError, match="not calibrated"):
            head.open()
        assert b"R" not in port.received_bytes.split()


def test_flir_survives_a_slow_reset_while_it_polls():
    with (
        closing(EmulatedPort(FlirEmulator())) as port,
        start_driver(FlirHead(SerialLink(port.port, 9600, 0.1))) as driver,
    ):

        def reset(reply):
            for token in (b"!T", b"!T", b"!P", b"!P", b"*"):
                port.send(token)
                time.sleep(0.05)
            return b"\r\n" + reply

        driver.move_to(5, -3)
        driver.wait_for_angles(5, -3)
        driver.wait_for_polls()
        first = len(driver.states)
        port.inject_fault(reset, b"PP")
        wait_until(lambda: driver.bad_reply_count)
        driver.wait_for_polls()
        assert np.allclose([np.degrees(angles) for _, angles in driver.states[first:]], (5, -3), atol=0.03)
        assert "end stop" in driver.head.warning


def test_flir_stays_below_the_speed_at_which_steps_are_lost():
    unit = FlirEmulator()
    with (
        closing(EmulatedPort(unit)) as port,
        start_driver(FlirHead(SerialLink(port.port, 9600, 0.5)), make_config(speed_deg=720)) as driver,
    ):
        driver.move_to(20, 0)
        driver.wait_for_angles(20, 0)
        assert unit.mechanism.get_true_angles() == pytest.approx(unit.mechanism.get_motor_angles(time.time()), abs=1e-3)
    unit.respond(b"PS%d PP0 " % MAX_SPEED)
    later = time.time() + 1
    assert unit.mechanism.get_motor_angles(later)[0] == 0
    assert unit.mechanism.get_true_angles(later)[0] > 20 * STEP


def test_flir_over_tcp_ignores_the_banner():
    with serve_tcp(FlirEmulator(), BANNER) as url, start_driver(FlirHead(SerialLink(url, 9600, 0.3))) as driver:
        driver.move_to(-7, 4)
        driver.wait_for_angles(-7, 4)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:serial")
def test_a_head_behind_a_serial_server_is_driven():
    with serve_rfc2217(FlirEmulator()) as url, start_driver(FlirHead(SerialLink(url, 9600, 0.5))) as driver:
        driver.move_to(-7, 4)
        driver.wait_for_angles(-7, 4)


def test_a_port_serves_one_driver(flir):
    with pytest.raises(GazeError, match="lock"):
        FlirHead(SerialLink(flir[0].port, 9600, 0.5)).open()


def test_pelco_frames_are_those_of_the_manual():
    with open_head(PelcoEmulator(), PelcoHead, 1) as (port, head):
        mapping = make_config().make_mapping(head.joints)
        head.move(mapping.convert_to_counts(np.radians([-90, 10])), SPEEDS)  # to the right, and up
        head.move(mapping.convert_to_counts(np.radians([5, -10])), SPEEDS)
        head.read()
    assert port.received_bytes.startswith(
        bytes.fromhex("FF 01 00 00 00 00 01  FF 01 00 4B 23 28 97  FF 01 00 4D 88 B8 8E")
    )
    assert struct.unpack_from(">4xHx4xH", port.received_bytes, 21) == (35500, 1000)
    assert bytes.fromhex("FF 01 00 51 00 00 52") in port.received_bytes


def test_pelco_finds_a_reply_among_other_bytes_and_checks_it():
    query_pan = bytes.fromhex("FF 01 00 51")
    with open_head(PelcoEmulator(), PelcoHead, 1) as (port, head):
        port.inject_fault(lambda _: bytes.fromhex("FF 01 00 01  FF 02 00 59 00 07 62  FF 01 00 59 00 FF 59"), query_pan)
        assert read_counts(head) == [255, 0]
        for reply in ("FF 01 00 59 00 FF 58", "FF 01 00 59 FF FF 58"):  # a wrong sum; an angle past a full turn
            port.inject_fault(lambda _, reply=reply: bytes.fromhex(reply), query_pan)
            with pytest.raises(ReplyError):
                head.read()


@given(st.integers(-32768, 32767), st.sampled_from([4, 5]))
def test_visca_nibbles_round_trip(value, count):
    assert decode_nibbles(encode_nibbles(value, count)) == value


def test_visca_reaches_negative_positions():
    with open_head(ViscaEmulator(), ViscaHead, 1, 24, MODELS["srg-300h"]) as (port, head):
        head.move(np.array([-14976, 0x123]), SPEEDS)
    assert port.received_bytes.endswith(bytes.fromhex("81 01 06 02 18 14 0C 05 08 00 00 01 02 03 FF"))


@pytest.mark.parametrize(
    ("reply", "nibbles", "expected"),
    [
        ("90 50 0F 07 02 06 0F 0E 07 08 FF", 4, [-2266, -392]),
        ("90 51 FF 90 38 FF 90 50 01 02 03 04 05 06 07 08 FF", 4, [0x1234, 0x5678]),
        ("90 50 0F 0F 0F 0F 0E 00 00 00 03 FF", 5, [-2, 3]),
        ("90 50 01 02 03 04 05 06 07 FF", 4, None),
        ("90 50 00 01 02 03 04 05 06 07 08 FF", 4, None),
        ("90 50 01 02 03 44 05 06 07 08 FF", 4, None),
    ],
)
def test_visca_reads_each_nibble_at_its_index_and_rejects_other_lengths(reply, nibbles, expected):
    with open_head(ViscaEmulator(), ViscaHead, 1, 12, ViscaModel((1, 1), (nibbles, 4))) as (port, head):
        port.inject_fault(lambda _: bytes.fromhex(reply), bytes.fromhex("81 09 06 12 FF"))
        if expected:
            assert read_counts(head) == expected
        else:
            with pytest.raises(ReplyError):
                head.read()


def test_dynamixel_emulator_frames_a_packet_as_the_manual_does():
    read_position = bytes.fromhex("FF FF FD 00 01 07 00 02 84 00 04 00 1D 15")
    assert DynamixelEmulator.encode_packet(1, read_position[7:-2]) == read_position


@pytest.mark.parametrize("drive_mode", [0, 4])
def test_dynamixel_has_no_torque_until_a_move_and_keeps_its_speed_in_both_profiles(dynamixel_head, drive_mode):
    servos = DynamixelEmulator(drive_mode)
    with open_head(servos, dynamixel_head, (1, 2)) as (_, head):
        assert (head.joints[1].low, head.joints[1].high) == (1020 - 2048, 3076 - 2048)
        assert [table[64] for table in servos.tables.values()] == [0, 0]
        head.move(np.array([1000, -1000]), np.array([200.0, 1.0]))
    now = time.time()
    speeds = (servos.mechanism.get_true_angles(now + 1) - servos.mechanism.get_true_angles(now)) / servos.PULSE
    assert speeds[0] == pytest.approx(200, rel=0.08)
    assert -32 < speeds[1] < 0  # the slowest it can, not the 0 that means no limit


@pytest.mark.parametrize("revolutions", [-1, 1, 3])
def test_dynamixel_removes_the_revolutions_counted_without_torque(dynamixel_head, revolutions):
    servos = DynamixelEmulator()
    servos.revolutions[:] = revolutions
    with open_head(servos, dynamixel_head, (1, 2)) as (_, head):
        assert read_counts(head) == [0, 0]
        head.move(np.array([10, -10]), SPEEDS)
    assert max(abs(goal - 2048) for goal, _ in servos.started_moves) == 10


def test_dynamixel_that_sagged_past_its_limit_starts_at_the_commanded_speed(dynamixel_head):
    servos = DynamixelEmulator()
    servos.mechanism.move((0.0, -1.7), (1e6, 1e6))
    with open_head(servos, dynamixel_head, (1, 2)) as (_, head):
        head.move(np.zeros(2), SPEEDS)
        assert servos.mechanism.target == pytest.approx([0, 0])
        assert max(speed for _, speed in servos.started_moves) <= 1000
        head.halt()


def test_dynamixel_reads_signed_positions_and_reports_hardware_errors(dynamixel_head):
    with open_head(DynamixelEmulator(), dynamixel_head, (1, 2)) as (port, head):
        head.move(np.zeros(2), SPEEDS)  # with torque, a position is not wrapped
        port.inject_fault(lambda _: DynamixelEmulator.encode_packet(1, b"\x55\x80" + struct.pack("<i", -5)))
        assert read_counts(head) == [-5 - 2048, 0]
        assert "servo 1 reports a hardware error" in head.warning


@pytest.mark.parametrize(("address", "value", "message"), [(1, 0, "not of the X series"), (11, 1, "operating mode 1")])
def test_dynamixel_refuses_unsupported_models_and_modes(dynamixel_head, address, value, message):
    servos = DynamixelEmulator()
    servos.tables[2][address] = value
    with pytest.raises(GazeError, match=message), open_head(servos, dynamixel_head, (1, 2)):
        pass
