"""`shape fit --grasps` and `shape export`."""

import json

import numpy as np
import pytest
import trimesh
from click.testing import CliRunner
from support.looks import TABLE, make_pose, make_solid, render_scan

from active_gaze.cli.shape import shape
from gaze_common.errors import GazeError

SOLIDS = [make_solid((0.02, 0.05, 0.06), (0, 0, 0.06), (0.2, 0.2)), make_solid(0.06, (0, 0.2, 0.06))]


def run_command(*arguments):
    return CliRunner().invoke(shape, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture
def fit_arguments(tmp_path):
    np.save(tmp_path / "scan.npy", render_scan(SOLIDS, make_pose(0.4, 0.3, 0.4, (0, 0.1, 0.05)), TABLE).points)
    return "fit", tmp_path / "scan.npy", "--origin", 0.4, 0.3, 0.4


def test_grasps_are_printed_and_drawn_with_the_reason_for_none(fit_arguments, tmp_path):
    header, best, none = run_command(*fit_arguments, "--grasps", "--out", tmp_path).splitlines()[-3:]
    assert header.split()[:2] == ["Object", "Probability"]
    assert float(best.split()[1]) > 0.5 and int(best.split()[2]) == pytest.approx(40, abs=8)
    assert "the gripper opens 80 mm" in none
    assert "Best grasps" in (tmp_path / "report.html").read_text()


def test_a_wider_gripper_grasps_both_and_json_has_every_grasp(fit_arguments):
    record = json.loads(run_command(*fit_arguments, "--grasps", "--json", "--gripper", "opening", 0.16))
    assert {grasp["object_id"] for grasp in record["grasps"]} == {body["id"] for body in record["objects"]}
    assert np.shape(record["grasps"][0]["pose"]) == (4, 4) and record["no_grasp"] == []
    with pytest.raises(GazeError, match="--gripper needs --grasps"):
        run_command(*fit_arguments, "--gripper", "opening", 0.16)


def test_fitted_models_are_exported_and_the_input_is_never_replaced(fit_arguments, tmp_path):
    run_command(*fit_arguments, "--out", tmp_path)
    volumes = []
    for options in ((), ("--confidence", 0.95)):
        run_command("export", tmp_path / "models.json", "-o", tmp_path / "scene.stl", *options)
        volumes.append(trimesh.load_mesh(tmp_path / "scene.stl").volume)
    assert volumes[0] == pytest.approx(sum(solid.volume for solid in SOLIDS), rel=0.15)
    assert volumes[1] > 1.1 * volumes[0]
    with pytest.raises(GazeError, match="it is the input"):
        run_command("export", tmp_path / "models.json", "-o", tmp_path / "models.json")
