import re
import subprocess
import sys

import pytest

from gaze_common.bags.reader import Bag
from pan_tilt_pose import PoseMap
from pan_tilt_pose.dataset import load_dataset

DEMO = [sys.executable, "-c", "from active_gaze.cli.main import main; main()", "demo"]


def test_the_demo_does_both_jobs_and_replaces_only_its_own_results(tmp_path):
    pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")
    (tmp_path / "demo_bag").mkdir()
    (tmp_path / "notes.txt").write_text("mine")
    result = subprocess.run([*DEMO, "--out", tmp_path], capture_output=True, text=True, timeout=600)
    assert (result.returncode, result.stderr) == (0, "")

    figures = {label: float(value) for label, value in re.findall(r"^  (.+): ([\d.]+)", result.stdout, re.MULTILINE)}
    assert figures["Error from one image, median"] < 0.1
    assert (
        figures["Error after the gate, 95th percentile"] < 0.5 < 5 < figures["Error of dead reckoning, 95th percentile"]
    )
    assert figures["Slips detected (one was simulated)"] == 1
    assert (figures["Objects found"], figures["Hollow objects"]) == (4, 1)
    assert 10 <= figures["Parts fitted"] <= 19
    assert figures["True surface inside the 95% shell"] > 85
    assert figures["Objects with a grasp"] == 4
    assert float(re.search(r"Its best grasp: .* probability of ([\d.]+\d)", result.stdout)[1]) > 0.9

    assert {path.name for path in tmp_path.iterdir()} == {
        ".demo_manifest.json",
        "demo.map",
        "demo_bag",
        "demo_survey",
        "report.html",
        "notes.txt",
    }
    assert PoseMap.load(tmp_path / "demo.map").locate(next(load_dataset(tmp_path / "demo_survey").images())).accepted
    with Bag(tmp_path / "demo_bag") as bag:
        assert all(bag.topics[topic].count for topic in ("/image/compressed", "/estimate", "/depth", "/models"))
    page = (tmp_path / "report.html").read_text()
    assert all(
        title in page for title in ("Sorted errors", "The shell, view by view", "Improvement map", "Grasps", "mesh3d")
    )


def test_a_missing_panorama_is_one_line_and_creates_no_files(tmp_path):
    pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")
    result = subprocess.run([*DEMO, "--panorama", "absent.jpg"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and re.fullmatch(r"active-gaze: .*absent\.jpg.*\n", result.stderr)
    assert not list(tmp_path.iterdir())
