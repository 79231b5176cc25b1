from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from support.estimates import AXES, compute_error_deg, make_bimodal_estimate
from support.views import make_grid_deg, make_survey, render_view

from gaze_common.errors import GazeError
from pan_tilt_pose import PoseMap, Tracker, train
from pan_tilt_pose.coding import Belief
from pan_tilt_pose.methods.paper.conjugate_gradients import minimise_cost
from pan_tilt_pose.methods.paper.features import FEATURE_NAMES, compute_edge_statistics, resize_frame
from pan_tilt_pose.methods.paper.method import MAX_TOTAL_VARIATION, compute_total_variation
from pan_tilt_pose.pose import Rejection

GRID = make_grid_deg(np.arange(27) * 3 - 39, np.arange(10) * 3 - 13.5)
IS_HELD_OUT = np.arange(len(GRID)) % 7 == 3


@pytest.fixture(scope="module")
def paper_map(tmp_path_factory):
    path = tmp_path_factory.mktemp("paper") / "room.map"
    train(make_survey(GRID[~IS_HELD_OUT], calibrated=False), method="paper").save(path)
    return PoseMap.load(path)


def compute_named_statistics(image):
    return dict(zip(FEATURE_NAMES, compute_edge_statistics(image), strict=True))


def test_the_statistics_give_edge_position_and_orientation():
    vertical, horizontal = np.zeros((2, 240, 320), np.uint8)
    vertical[:, 240:] = horizontal[:60] = 200
    statistics = compute_named_statistics(vertical)
    assert len(statistics) == 23
    assert statistics["density, whole"] == pytest.approx(1 / 320)
    assert statistics["lines at 90 degrees"] == pytest.approx(1 / 320)
    assert (statistics["density, top left"], statistics["density, top right"]) == pytest.approx((0, 2 / 320))
    assert (statistics["centroid x"], statistics["centroid y"]) == pytest.approx((0.5, 0), abs=0.01)
    assert (statistics["deviation x, coarse"], statistics["deviation y, fine"]) == pytest.approx((0, 3**-0.5), abs=0.01)
    assert statistics["orientation, whole"] == pytest.approx(np.pi / 2)
    statistics = compute_named_statistics(horizontal)
    assert (statistics["orientation, whole"], statistics["lines at 0 degrees"]) == pytest.approx((0, 1 / 240), abs=1e-6)


def test_a_rising_line_has_a_small_positive_direction():
    image = cv2.line(np.zeros((240, 320), np.uint8), (0, 212), (319, 28), 200, 9, cv2.LINE_AA)
    lines = {name: value for name, value in compute_named_statistics(image).items() if name.startswith("lines")}
    assert max(lines, key=lines.get) == "lines at 30 degrees"


@pytest.mark.parametrize("size", [(160, 120), (1920, 1080), (480, 640)])
def test_a_blank_frame_of_any_size_has_finite_statistics(size):
    assert not compute_edge_statistics(resize_frame(np.full(size[::-1], 90, np.uint8))).any()


def test_conjugate_gradients_solve_a_narrow_quadratic_in_few_updates():
    scales = torch.logspace(0, 3, 8, dtype=torch.float64)
    minimum = minimise_cost(lambda x: (scales * (x - 1) ** 2).sum(), torch.zeros(8, dtype=torch.float64), 100)
    assert minimum.numpy() == pytest.approx(np.ones(8), abs=1e-3)


def test_conjugate_gradients_stop_at_a_minimum():
    assert minimise_cost(lambda x: (x**2).sum(), torch.zeros(3), 10**9).tolist() == [0, 0, 0]


def test_the_experiment_is_reproduced(paper_map):
    assert "23-50-(41+18)" in paper_map.summary()[0]
    assert (
        np.mean([compute_error_deg(paper_map.locate(render_view(*pose)), pose) for pose in GRID[~IS_HELD_OUT][::5]])
        < 0.6
    )
    estimates = [paper_map.locate(render_view(*pose)) for pose in GRID[IS_HELD_OUT]]
    assert (
        np.mean(
            [compute_error_deg(estimate, pose) for estimate, pose in zip(estimates, GRID[IS_HELD_OUT], strict=True)]
        )
        < 2.3
    )
    residuals = [
        (np.radians(pose) - (e.pan, e.tilt), e.covariance) for e, pose in zip(estimates, GRID[IS_HELD_OUT], strict=True)
    ]
    assert (
        np.mean([residual @ np.linalg.solve(covariance, residual) < 5.99 for residual, covariance in residuals]) > 0.75
    )


def test_the_gate_halves_the_error(paper_map):
    tracker, alone, fused = Tracker(paper_map), [], []
    for stamp in np.arange(180) / 30:
        pose = (30, 11) * np.cos(stamp * np.array([1.1, 1.5]))
        fused.append(compute_error_deg(tracker.update(render_view(*pose), np.radians(0.99 * pose + 9), stamp), pose))
        alone.append(compute_error_deg(tracker.estimate, pose))
    assert np.mean(fused[45:]) < 0.5 * np.mean(alone[45:])


def test_a_featureless_view_is_refused_and_offers_no_modes(paper_map):
    estimate = paper_map.locate(np.full((240, 320), 120, np.uint8))
    assert (estimate.accepted, estimate.reason, estimate.ambiguous) == (False, "featureless view", False)


def test_outputs_that_are_not_one_gaussian_are_refused(paper_map):
    two, flat = (
        make_bimodal_estimate(-20, 20, 0).belief,
        Belief(AXES, tuple(np.full(a.count, 1 / a.count) for a in AXES)),
    )
    assert (
        min(compute_total_variation(belief, belief.compute_moments()[0]) for belief in (two, flat))
        > 2 * MAX_TOTAL_VARIATION
    )
    unmapped = [paper_map.locate(render_view(pan, 0, seed=1)) for pan in range(-180, 180, 12)]
    assert np.mean([estimate.rejection is Rejection.NOT_GAUSSIAN for estimate in unmapped]) > 0.5


def test_unit_activations_match_the_estimate(paper_map):
    frame = render_view(10, 3)
    activities = paper_map.estimator.compute_activations(paper_map.extract(frame))
    assert {name: len(units) for name, units in activities.items()} == {
        "input": 23,
        "hidden": 50,
        "pan": 41,
        "tilt": 18,
    }
    assert activities["pan"] @ paper_map.axes[0].means == pytest.approx(paper_map.locate(frame).pan, abs=1e-5)
    assert set(np.unique(paper_map.render_edges(frame))) == {0, 255}


@pytest.fixture
def short_training(monkeypatch):
    monkeypatch.setattr("pan_tilt_pose.methods.paper.training.UPDATE_COUNT", 600)


def test_a_full_revolution_at_one_tilt_wraps(short_training):
    paper_map = train(make_survey(make_grid_deg(range(-180, 180, 3), [0])), method="paper")
    assert paper_map.axes[0].wraps
    assert (
        np.median(
            [
                compute_error_deg(paper_map.locate(render_view(pan, 0)), (pan, 0))
                for pan in (177.5, 179, 180, -179, -177.5)
            ]
        )
        < 3
    )


def test_positions_add_an_output_array_each(short_training):
    positions = make_grid_deg(np.linspace(-0.4, 0.4, 7), np.linspace(-0.4, 0.4, 7))
    frames = [render_view(0, 0, position=(*position, 1.3)) for position in positions]
    dataset = replace(make_survey(np.zeros((len(positions), 2))), images=frames.__iter__, positions=positions)
    estimate = train(dataset, method="paper").locate(render_view(0, 0, position=(0.2, -0.1, 1.3)))
    assert [axis.name for axis in estimate.belief.axes] == ["pan", "tilt", "x", "y"]
    assert estimate.position == pytest.approx((0.2, -0.1), abs=0.1)


def test_too_few_poses_are_refused():
    with pytest.raises(GazeError, match="14 poses or more, not 2"):
        train(make_survey([(0, 0), (3, 0)] * 10), method="paper")


def test_constant_positions_are_ignored(monkeypatch):
    monkeypatch.setattr("pan_tilt_pose.methods.paper.training.UPDATE_COUNT", 2)
    views = replace(make_survey(GRID[:14]), positions=np.ones((14, 2)))
    assert train(views, method="paper").locate(render_view(0, 0)).position is None
