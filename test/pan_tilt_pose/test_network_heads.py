"""VISCA over UDP and TCP, and ONVIF, against emulators on loopback."""

import math
import time
from contextlib import closing

import numpy as np
import pytest
from support.cameras import PASSWORD
from support.heads import RecordingDriver, serve_tcp, start_driver, wait_for_outcome, wait_until
from support.network_heads import FAULTS, OnvifCamera, UdpCamera

from gaze_common.errors import GazeError
from pan_tilt_pose.heads.command import CommandState
from pan_tilt_pose.heads.emulation.visca import ViscaEmulator
from pan_tilt_pose.heads.link import SerialLink
from pan_tilt_pose.heads.visca import MODELS, OPTICAL_ZOOM_COUNT, ViscaHead
from pan_tilt_pose.heads.visca_udp import ViscaUdpLink


def make_visca_head(url, model="srg-300h"):
    link = (ViscaUdpLink if url.startswith("udp") else SerialLink)(url, 9600, 0.15)
    return ViscaHead(link, 1, 12, MODELS[model], OPTICAL_ZOOM_COUNT)


def make_onvif_head(url, timeout=2.0):
    pytest.importorskip("onvif", reason="needs the `onvif` extra")
    from pan_tilt_pose.heads.onvif import OnvifHead

    return OnvifHead(url, timeout, has_scale=True)


def assert_survives_faults(driver, faults, mechanism):
    """Each fault hits a command, and then a poll at rest."""
    for index, fault in enumerate(FAULTS):
        faults.append(fault)
        command = driver.move_to(2 + index, -1, zoom=0.1 * index)
        assert wait_for_outcome(command) is CommandState.REACHED, (fault, command.cause)
        assert np.degrees(mechanism.get_true_angles()) == pytest.approx([2 + index, -1], abs=0.02)
        driver.states.clear()
        faults.append(fault)
        wait_until(lambda: not faults)
        driver.wait_for_polls(3)
        for _, positions in list(driver.states):
            assert positions == pytest.approx([*np.radians([2 + index, -1]), 0.1 * index], abs=1e-3)
    assert driver.bad_reply_count >= 3 and not driver.fault


@pytest.mark.parametrize("has_header", [True, False])
def test_visca_over_udp_survives_lost_late_and_duplicated_packets(has_header):
    with closing(UdpCamera(ViscaEmulator(), has_header)) as camera, start_driver(make_visca_head(camera.url)) as driver:
        assert_survives_faults(driver, camera.faults, camera.emulator.mechanism)


def test_visca_over_ip_has_sonys_header_and_resets_the_sequence_of_a_restarted_camera():
    with closing(UdpCamera(ViscaEmulator(), True)) as camera, start_driver(make_visca_head(camera.url)) as driver:
        assert camera.datagrams[0][:4] + camera.datagrams[0][8:] == bytes.fromhex("02 00 00 01 01")
        assert camera.datagrams[1] == bytes.fromhex("01 00 00 05 00 00 00 01 81 01 00 01 FF")
        camera.sequence = None
        wait_until(lambda: camera.sequence)
        assert wait_for_outcome(driver.move_to(5, 5)) is CommandState.REACHED


def test_visca_over_tcp_accepts_replies_from_another_address():
    emulator = ViscaEmulator()
    respond, emulator.respond = emulator.respond, lambda request: respond(request).replace(b"\x90", b"\xa0")
    with serve_tcp(emulator, b"") as url, start_driver(make_visca_head(url.replace("socket", "tcp"))) as driver:
        assert wait_for_outcome(driver.move_to(-8, 4, zoom=0.5)) is CommandState.REACHED
    assert [*np.degrees(emulator.mechanism.get_true_angles()), emulator.get_zoom()] == pytest.approx(
        [-8, 4, 0.5], abs=0.02
    )


@pytest.mark.parametrize(
    ("model", "expected"),
    [  # 170 degrees left and 20 down, by the models' command lists
        ("srg-300h", "0C0C 0D0E0000 0F0C0000"),
        ("brc-x400", "0C00 0D0E0000 0F0C0000"),
        ("brc-x1000", "0C0C 00090C0A07 0E0D0902"),
        ("ilme-fr7", "0C0C 0F06030509 0F0E0D0902"),
        ("srg-360she", "0C00 0E0A0C0000 0F0D080000"),
    ],
)
def test_visca_models_have_their_own_signs_scales_and_field_lengths(model, expected):
    with (
        closing(UdpCamera(ViscaEmulator(MODELS[model]), False)) as camera,
        closing(make_visca_head(camera.url, model)) as head,
    ):
        head.move(np.radians([170, -20]) / [axis.scale for axis in head.open()], np.ones(2))
        assert camera.datagrams[-1] == bytes.fromhex(f"81 01 06 02 {expected} FF")


def test_onvif_survives_lost_late_and_duplicated_replies_and_a_stuck_move_status():
    with closing(OnvifCamera()) as camera, start_driver(make_onvif_head(camera.url, 0.4)) as driver:
        assert not {"Stop", "AbsoluteMove"} & set(camera.operations)
        assert_survives_faults(driver, camera.faults, camera.mechanism)
        driver.move_to(150, 0)
        wait_until(lambda: camera.mechanism.target[0] > 1)
        driver.halt()
        assert camera.mechanism.target[0] < math.radians(140)


def test_onvif_in_degrees_with_a_username_token_and_a_fault():
    with closing(OnvifCamera("token", in_degrees=True)) as camera, closing(make_onvif_head(camera.url)) as head:
        scales = np.array([axis.scale for axis in head.open()])
        head.move(np.radians([20, -10]) / scales, np.ones(2))
        wait_until(lambda: np.allclose([sample.count for sample in head.read()] * scales, np.radians([20, -10])))
        assert np.degrees(camera.mechanism.get_true_angles()) == pytest.approx([20, -10], abs=0.01)
        with pytest.raises(GazeError, match=r"^the camera rejected AbsoluteMove: InvalidPosition$"):
            head.move(np.array([0.0, 50.0]), np.ones(2))


@pytest.mark.parametrize("login", ["digest", "token"])
def test_onvif_reports_a_wrong_password_without_it_and_does_not_keep_trying(login):
    with closing(OnvifCamera(login)) as camera:
        head = make_onvif_head(camera.url.replace(PASSWORD, PASSWORD + "x"))
        with closing(RecordingDriver(head)) as driver:
            assert "refused the login" in wait_until(lambda: driver.fault)
            attempt_count = camera.failed_login_count
            time.sleep(0.7)
        assert camera.failed_login_count == attempt_count and not camera.operations
        assert PASSWORD not in driver.fault + driver.last_error


@pytest.mark.parametrize("url", ["127.0.0.1", f"http://a:{PASSWORD}/x@127.0.0.1", f"rtsp://a:{PASSWORD}@127.0.0.1"])
def test_a_malformed_onvif_url_is_refused_without_quoting_it(url):
    with pytest.raises(GazeError, match="port must be http") as error:
        make_onvif_head(url)
    assert PASSWORD not in str(error.value)
