"""End to end on an emulated ONVIF camera with a video stream, whose head slips and reports no angles."""

import math
from contextlib import closing

import numpy as np
import pytest
import yaml
from click.testing import CliRunner

pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")
pytest.importorskip("onvif", reason="needs the `onvif` extra")

from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import GetParameters
from sensor_msgs.msg import JointState
from support.cameras import PASSWORD
from support.drop_in import HeadClient, make_point, render_pose, set_parameter
from support.head_nodes import JOINTS, wait_for_status
from support.network_heads import OnvifCamera
from support.views import SMALL_CAMERA, make_grid_deg, make_survey

from active_gaze.cli.head import head
from active_gaze.simulator.stage import head_pose
from gaze_common.messages.joints import ZOOM_JOINT
from gaze_common.nodes.messages import make_target_message
from gaze_common.nodes.node import OK
from pan_tilt_pose import train
from pan_tilt_pose.dataset import load_dataset
from pan_tilt_pose.dataset_folder import DatasetWriter
from pan_tilt_pose.nodes.messages import estimate_of

REACHED = ("reached", "")
DEGREES_PER_COUNT = np.array([170, 60])  # the driver assumes 180 and 45
TILT_ZERO = math.radians(-8)
SURVEY_DEG = make_grid_deg((-30, -15, 0, 15, 30), (-12, 0, 12))


def render_frame(angles, zoom):
    return render_pose(head_pose(angles[0], angles[1] + TILT_ZERO), SMALL_CAMERA.magnify(2**zoom))


@pytest.fixture(scope="module")
def scaled_survey(tmp_path_factory):
    directory = tmp_path_factory.mktemp("onvif")
    writer = DatasetWriter(directory / "nominal")
    for angles in np.radians(SURVEY_DEG):
        writer.add(render_frame(angles, 0), angles / DEGREES_PER_COUNT * (180, 45))
    result = CliRunner().invoke(head, ["scale", str(directory / "nominal"), "-o", str(directory / "room")])
    assert result.exit_code == 0, result.exception
    return directory / "room"


def test_the_scale_is_learnt_from_the_surveys_images(scaled_survey):
    parameters = yaml.safe_load((scaled_survey / "head.yaml").read_text())["/**/head_driver"]["ros__parameters"]
    assert 1 / np.array(parameters["counts_per_deg"]) == pytest.approx(DEGREES_PER_COUNT, rel=0.01)
    assert (parameters["signs"], parameters["zero_deg"]) == ([1, 1], pytest.approx([0, -8], abs=0.5))
    assert np.degrees(load_dataset(scaled_survey).angles) == pytest.approx(SURVEY_DEG + np.array([0, -8]), abs=0.6)
    result = CliRunner().invoke(head, ["scale", str(scaled_survey), "-o", str(scaled_survey)])
    assert "not empty" in str(result.exception)


def test_a_preset_restores_the_picture_after_a_slip_and_the_password_stays_secret(graph, scaled_survey):
    train(scaled_survey).save(map_path := graph.directory / "room.map")
    diagnostics = graph.probe.collect_messages(DiagnosticArray, "/diagnostics")
    verdicts = graph.probe.collect_messages(DiagnosticArray, "verdict", keep=10)
    states = graph.probe.collect_messages(JointState, "head/joint_states", keep=1)
    with closing(
        OnvifCamera(degrees_per_count=DEGREES_PER_COUNT, backlash=math.radians(0.3), render=render_frame)
    ) as camera:
        mechanism, options = (
            camera.mechanism,
            {"closed_loop": True, "rate": 15, "presets": graph.directory / "presets.json"},
        )
        parameters = {"protocol": "onvif", "port": camera.url, "map": map_path, **options}
        driver = graph.start("head_driver", parameters, files=[scaled_survey / "head.yaml"])
        graph.start("camera_driver", {"source": f"{camera.url}/video"})
        graph.start("edge_features", {"map": map_path})
        graph.start("pose_network", {"map": map_path})
        client = HeadClient(graph)
        graph.wait_until(lambda: len(verdicts) == 10, "a stream of estimates", timeout=240)

        pose, ray = (
            head_pose(*mechanism.get_true_angles() + np.array([0, TILT_ZERO])),
            SMALL_CAMERA.compute_unit_rays(np.array([90.0, 80.0])),
        )
        assert client.send_request("look_at_pixel", make_point("", (90, 80, 0))) == REACHED
        axis = head_pose(*mechanism.get_true_angles() + np.array([0, TILT_ZERO]))[:3, 2]
        assert math.degrees(math.dist(axis, pose[:3, :3] @ ray)) < 0.1
        assert client.send_request("command", make_target_message([ZOOM_JOINT], [0.4])) == REACHED
        assert states[-1].name == [*JOINTS, ZOOM_JOINT]
        client.save_preset("door")
        saved_angles = mechanism.get_true_angles()

        # The camera's own preset moves it, and it slips on the way. The loop neither follows nor fails.
        move_count = camera.operations.count("AbsoluteMove")
        mechanism.move(np.radians([-15, -5]), np.radians([60, 60]))
        camera.lens.move((0, 0), (2, 2))
        mechanism.apply_slip(np.radians([3, -2]))
        graph.wait_until(lambda: any(pair.value == "idle" for pair in graph.get_status(driver).values), "an idle loop")
        wait_for_status(graph, driver, OK, "connected")
        assert camera.operations.count("AbsoluteMove") == move_count

        assert client.send_request("recall_preset", "door") == REACHED
        assert math.degrees(math.dist(mechanism.get_true_angles(), saved_angles)) < 0.1
        assert camera.get_zoom() == pytest.approx(0.4, abs=1e-3)

        train(make_survey(make_grid_deg((0, 12), (0,)), seed=1)).save(other_map := graph.directory / "other.map")
        assert set_parameter(graph, "head_driver", "closed_loop", False).successful
        for node in ("edge_features", "pose_network", "head_driver"):
            assert not set_parameter(graph, node, "map", str(scaled_survey / "head.yaml")).successful
            assert set_parameter(graph, node, "map", str(other_map)).successful
        graph.wait_until(lambda: not estimate_of(verdicts[-1]).accepted, "a rejection by another room's map")

        readable = [
            graph.probe.call_service(GetParameters, f"/{node}/get_parameters", GetParameters.Request(names=[name]))
            for node, name in (("head_driver", "port"), ("camera_driver", "source"))
        ]
        assert str(readable).count(f"http://127.0.0.1:{camera.server_port}") == 2
    assert PASSWORD not in str([readable, list(diagnostics), list(client.statuses), [node.log for node in graph.nodes]])
