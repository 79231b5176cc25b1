"""Settings and fixtures for every test."""

from pathlib import Path

import pytest
from hypothesis import settings
from support.views import make_grid_deg, make_survey, reset_noise

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup():
    reset_noise()


@pytest.fixture(scope="session")
def public_data():
    """The directory of public scans, bags and photographs, which is not part of the project."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data set (../shared/data) is absent")
    return directory


@pytest.fixture
def graph(monkeypatch):
    """A private ROS domain in which to start nodes, with rclpy's field checks enabled."""
    pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")
    from gaze_common.nodes.graph import NodeGraph

    monkeypatch.setenv("ROS_PYTHON_CHECK_FIELDS", "1")
    tests = Path(__file__).resolve().parent  # its folders are named like the packages, so the checkout comes first
    monkeypatch.setenv("PYTHONPATH", f"{tests.parent}:{tests}", prepend=":")
    with NodeGraph() as nodes:
        yield nodes


@pytest.fixture(scope="session")
def room_map(tmp_path_factory):
    """The path of a small aligned map of the simulator's room, for its 640x480 camera, straight ahead."""
    from active_gaze.simulator.stage import COLOUR_CAMERA
    from pan_tilt_pose import train

    path = tmp_path_factory.mktemp("map") / "room.map"
    train(make_survey(make_grid_deg((-12, 0, 12), (-6, 6)), camera=COLOUR_CAMERA)).save(path)
    return str(path)
