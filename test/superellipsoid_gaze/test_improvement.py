"""The improvement map and the two strategies that follow it."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support.looks import CAMERA, TABLE, make_pose, make_scene, make_solid, make_surrounding_poses, render_scan

from superellipsoid_gaze import Planner, PlanOptions, Scan, Sensor, fit
from superellipsoid_gaze.planning.improvement import ASCENT_STEP, ImprovementMap, compute_improvement
from superellipsoid_gaze.planning.patches import SurfacePatches
from superellipsoid_gaze.planning.planner import build_object_scene

BALL = make_solid(0.1)
NORTH = make_pose(0, 0, 0.8)


def make_textbook_scene(poses):
    scans = [render_scan([BALL], pose) for pose in poses]
    return build_object_scene([fit(scans, metric="D4", shell="textbook")], scans)


def make_noisy_hemisphere(seed):
    """The northern half of a ball with 2 mm of noise, as scanned from far above its pole, which is the model's too."""
    points = BALL.surface(3000).points[:1500] + np.random.default_rng(seed).normal(0, 0.002, (1500, 3))
    scans = [Scan(points, 5 * NORTH[:3, 3])]
    return build_object_scene([fit(scans, metric="D4", shell="textbook", start=BALL)], scans)


@pytest.fixture(scope="module")
def hemisphere():
    return make_noisy_hemisphere(0)


def test_hemisphere_seen_from_the_north_pole_gains_nothing_there_and_most_at_the_south_pole():
    """Over several draws of the noise, each of which tips a ball's free axes, and so the map, its own way."""
    maps = [
        ImprovementMap.from_patches(SurfacePatches.from_scene(make_noisy_hemisphere(seed)), Sensor()).values
        for seed in range(10)
    ]
    by_latitude = np.mean([values / values.max() for values in maps], axis=(0, 2))
    assert all(values.min() == 0 for values in maps)
    assert by_latitude[:7].max() < 0.2  # down to 30 degrees north
    assert np.all(np.diff(by_latitude[8:]) > 0)
    assert by_latitude[-1] > 0.9


def test_improvement_is_the_sum_of_u_over_the_pixels_that_would_see_the_surface(hemisphere):
    poses = np.array([make_pose(0.6, 0, 0.1), make_pose(0, 0.3, -0.9)])
    pixel = 1 / (CAMERA.fx * CAMERA.fy)
    summed = [pixel * np.nansum(hemisphere.parts[0].uncertainty_image(CAMERA, pose)) for pose in poses]
    assert compute_improvement(SurfacePatches.from_scene(hemisphere), poses, Sensor()) == pytest.approx(summed, rel=0.1)


def test_peak_goes_straight_to_the_south_pole(hemisphere):
    plan = Planner(PlanOptions("peak")).plan(hemisphere, make_surrounding_poses(distance=0.8))
    assert plan.index == plan.gains.argmax()
    assert plan.pose[2, 3] < -0.7


def test_ascent_steps_south_from_the_equator(hemisphere):
    at_equator = replace(hemisphere, scans=(*hemisphere.scans, Scan(np.empty((0, 3)), np.array([0.8, 0, 0]))))
    x, y, z = -Planner(PlanOptions("ascent")).plan(at_equator, make_surrounding_poses(300, 0.8)).pose[:3, 2]
    assert ASCENT_STEP / 2 <= math.acos(x) <= ASCENT_STEP
    assert z < -2 * abs(y)


def test_both_strategies_stop_once_uncertainty_no_longer_falls_and_peak_gains_more_at_first():
    after_one_move = {}
    for strategy in ("peak", "ascent"):
        planner, poses, history = Planner(PlanOptions(strategy)), [NORTH], []
        while (plan := planner.plan(make_textbook_scene(poses), make_surrounding_poses(distance=0.8))).pose is not None:
            poses.append(plan.pose)
            history.append(plan.uncertainty)
            assert len(poses) < 20
        assert "mean uncertainty" in plan.reason
        assert plan.uncertainty == pytest.approx(history[-1], rel=0.12)
        assert plan.uncertainty < history[0] / 2
        after_one_move[strategy] = history[1]
    assert after_one_move["peak"] < after_one_move["ascent"]


def test_a_refusal_is_not_taken_for_a_view_that_changed_nothing(hemisphere):
    planner = Planner(PlanOptions("peak"))
    planner.refuse((first := planner.plan(hemisphere, make_surrounding_poses())).pose)
    assert planner.plan(hemisphere, make_surrounding_poses()).index not in (None, first.index)


def test_the_map_is_blank_below_the_support():
    scene = make_scene([make_solid(0.05, (0, 0, 0.05))], [make_pose(0.4, 0, 0.3)], TABLE)
    found = ImprovementMap.from_patches(SurfacePatches.from_scene(scene), Sensor())
    heights = found.centre[2] + found.radius * found.compute_directions()[..., 2]
    assert np.array_equal(found.sees_surface, heights > 0)
    assert not found.values[heights <= 0].any()
