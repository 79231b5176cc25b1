"""The look-ahead planner: what it accounts for, and when it stops."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.looks import TABLE, make_pose, make_scene, make_solid, make_surrounding_poses, render_scan

from gaze_common.errors import GazeError
from gaze_common.rotations import compute_head_rotation, look_at, make_pose_matrix
from superellipsoid_gaze import Planner, PlanOptions, Scan, Scene, Sensor, next_view
from superellipsoid_gaze.planning.options import STRATEGIES
from superellipsoid_gaze.planning.patches import SurfacePatches
from superellipsoid_gaze.planning.sensor import build_facing_poses, is_same_view
from superellipsoid_gaze.shapes.geometry import sample_sphere

BALL, BOX = make_solid(0.06), make_solid((0.03, 0.06, 0.09), exponents=(0.1, 0.1))
FRONT, BACK = make_pose(0.5, 0, 0), make_pose(-0.5, 0, 0)


def run_exploration(solids, first, candidates, support=None):
    planner, poses = Planner(), [first]
    while (plan := planner.plan(make_scene(solids, poses, support), candidates)).pose is not None:
        poses.append(plan.pose)
        assert len(poses) < 15
    return poses, plan


@given(st.integers(0, 1000))
def test_lines_of_sight_agree_with_ray_casts(seed):
    rng = np.random.default_rng(seed)
    solids = [
        make_solid(rng.uniform(0.02, 0.08, 3), rng.uniform(-0.1, 0.1, 3), rng.uniform(0.1, 1.9, 2)) for _ in range(3)
    ]
    solids = [
        replace(s, pose=s.pose @ make_pose_matrix(compute_head_rotation(*rng.uniform(-3, 3, 3)), np.zeros(3)))
        for s in solids
    ]
    patches, pose = SurfacePatches.from_scene(make_scene(solids, [])), make_surrounding_poses(20, 0.9)[seed % 20]
    rays = patches.points - pose[:3, 3]
    ranges = np.linalg.norm(rays, axis=1)
    nearest = np.fmin.reduce([s.cast(pose[:3, 3], rays / ranges[:, None]) for s in solids])
    square_on = -np.sum(rays * patches.normals, axis=1) / ranges > math.cos(math.radians(80))
    predicted = patches.compute_visibility(pose[None], Sensor())[0] > 0.4
    assert np.mean(predicted == (square_on & (nearest > ranges - 1e-4))) > 0.95


def test_facing_poses_equal_look_at():
    positions, target = np.vstack([sample_sphere(7), [0.1, 0.2, 2]]), np.array([0.1, 0.2, 0.3])
    assert build_facing_poses(positions, target) == pytest.approx(
        np.array([look_at(position, target) for position in positions])
    )


def test_a_box_seen_from_a_corner_is_next_seen_from_the_opposite_corner():
    plan = Planner().plan(make_scene([BOX], [make_pose(0.3, 0.3, 0.3)]), make_surrounding_poses())
    assert np.all(plan.pose[:3, 3] < -0.15)
    assert plan.unseen == pytest.approx(0.55, abs=0.06)


def test_lookahead_covers_a_sphere_sooner_than_the_greedy_choice():
    def compute_unseen_after_three(choose):
        poses = [FRONT]
        for _ in range(3):
            poses.append(
                candidates[choose(Planner(PlanOptions(travel_cost=0)).plan(make_scene([BALL], poses), candidates))]
            )
        return Planner().plan(make_scene([BALL], poses), candidates).unseen

    candidates = make_surrounding_poses(150)
    assert compute_unseen_after_three(lambda plan: plan.index) < 0.7 * compute_unseen_after_three(
        lambda plan: plan.gains.argmax()
    )


def test_surface_that_faced_the_sensor_but_gave_no_return_is_still_unseen():
    scene = make_scene([BALL], [FRONT])
    halved = replace(scene, scans=(scene.scans[0].select_points(scene.scans[0].points[:, 2] < 0),))
    above_and_below = np.array([make_pose(0.3, 0, 0.4), make_pose(0.3, 0, -0.4)])
    plan = Planner().plan(halved, above_and_below)
    assert plan.index == 0
    assert plan.gains[0] > 1.5 * plan.gains[1]


def test_another_part_blocks_a_view():
    screen = make_solid((0.01, 0.1, 0.1), (-0.2, 0.15, 0), (0.1, 0.1))
    patches = SurfacePatches.from_scene(make_scene([BALL, screen], []))
    blocked, clear = patches.compute_visibility(np.array([make_pose(-0.4, 0.3, 0), make_pose(-0.4, -0.3, 0)]), Sensor())
    assert not blocked[patches.part_indices == 0].any()
    assert np.mean(clear[patches.part_indices == 0] > 0.5) > 0.3


def test_nothing_is_seen_through_the_table_and_the_underside_is_not_waited_for():
    box = replace(BOX, pose=make_pose_matrix(np.eye(3), np.array([0, 0, 0.09])))
    candidates = make_surrounding_poses(target=box.centre)
    poses, plan = run_exploration([box], make_pose(0.4, 0.1, 0.3, box.centre), candidates, TABLE)
    assert not plan.gains[candidates[:, 2, 3] <= 0].any()
    assert len(poses) <= 6
    assert plan.unseen < 0.03


@pytest.mark.parametrize(
    "useless",
    [
        make_pose(-0.5, 0, 0, target=(-0.5, 1, 0)),
        make_pose(-0.5, 0, 0, target=(-1, 0, 0)),
        make_pose(-0.15, 0, 0),
        make_pose(-3.5, 0, 0),
    ],
    ids=["looks aside", "looks away", "too near", "too far"],
)
def test_field_of_view_and_range_limits(useless):
    plan = Planner().plan(make_scene([BALL], [FRONT]), np.array([useless, make_pose(0, 0.5, 0)]))
    assert plan.gains[0] == 0
    assert plan.index == 1


def test_the_nearer_of_two_equal_views_wins_and_travel_cost_outweighs_gain():
    candidates = np.array([make_pose(-0.5, 0.1, 0), make_pose(0.1, 0.5, 0)])
    scene = make_scene([BALL], [FRONT])
    assert Planner(PlanOptions(travel_cost=0, turn_cost=0)).plan(scene, candidates).index == 0
    assert Planner(PlanOptions(travel_cost=5)).plan(scene, candidates).index == 1
    for side in (1, -1):
        scene = make_scene([BALL], [make_pose(0.5, -0.1 * side, 0), make_pose(0.5, 0.1 * side, 0)])
        assert (
            Planner().plan(scene, np.array([make_pose(-0.3, 0.4, 0), make_pose(-0.3, -0.4, 0)])).pose[1, 3] * side > 0
        )


def test_a_small_object_beside_a_large_one_is_not_neglected():
    solids = [make_solid(0.2), make_solid(0.025, (0, 0.35, 0))]
    candidates = np.concatenate([make_surrounding_poses(60, 0.8), make_surrounding_poses(60, 0.3, solids[1].centre)])
    _, plan = run_exploration(solids, make_pose(0.9, 0, 0), candidates)
    assert plan.unseen < 0.03


def test_the_plan_moves_with_the_frame():
    scene = make_scene([BOX], [make_pose(0.3, 0.3, 0.3)])
    candidates = make_surrounding_poses()
    shift = np.array([1000.0, -2000, 30])
    moved = make_pose_matrix(np.eye(3), shift)
    far = make_scene([replace(BOX, pose=moved)], [moved @ make_pose(0.3, 0.3, 0.3)])
    assert Planner().plan(far, moved @ candidates).index == Planner().plan(scene, candidates).index


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_no_object_or_no_candidate_gives_no_index_and_a_reason(strategy):
    planner = Planner(PlanOptions(strategy))
    empty, stuck = planner.plan(Scene(), make_surrounding_poses()), planner.plan(make_scene([BALL], [FRONT]), [])
    assert (empty.index, empty.reason) == (None, "there is no object in view")
    assert (stuck.index, stuck.reason) == (None, "the robot can reach no view")
    assert planner.plan(make_scene([BALL], [FRONT]), make_pose(-9, 0, 0)[None]).index is None


def test_next_view_of_an_empty_cloud_or_with_no_candidates_is_none():
    assert next_view([Scan(np.full((9, 3), np.nan), np.zeros(3))], sample_sphere(9)) is None
    assert next_view([render_scan([BALL], FRONT)], np.empty((0, 3))) is None


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_refused_view_is_never_proposed_again_and_refusing_all_ends_it(strategy):
    planner, scene, refused = Planner(PlanOptions(strategy)), make_scene([BALL], [FRONT]), []
    candidates = make_surrounding_poses(20)
    while (
        plan := planner.plan(scene, candidates + np.pad([[0.001 * len(refused)]], ((0, 3), (3, 0))))
    ).pose is not None:
        assert not any(is_same_view(plan.pose, pose) for pose in refused)
        refused.append(plan.pose)
        planner.refuse(plan.pose)
    assert len(refused) >= 17
    assert "refused" in plan.reason or "no reachable view" in plan.reason


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_same_scan_again_and_again_ends_the_exploration(strategy):
    planner = Planner(PlanOptions(strategy))
    plans = [planner.plan(make_scene([BALL], [FRONT] * count), make_surrounding_poses()) for count in range(1, 8)]
    assert plans[0].index is not None
    assert plans[-1].index is plans[-2].index is None
    assert "the last" in plans[-1].reason
    assert (
        planner.plan(make_scene([BALL], [FRONT, BACK]), make_surrounding_poses()).index is not None
        or strategy != "lookahead"
    )


def test_next_view_ends_on_a_repeated_scan_and_after_spread_views():
    scan, positions = render_scan([BOX], FRONT), 0.5 * sample_sphere(60)
    assert next_view([scan], positions) is not None
    assert next_view([scan] * 4, positions) is None
    assert next_view([render_scan([BOX], pose) for pose in make_surrounding_poses(12)], positions) is None


def test_views_that_approach_the_goal_do_not_count_as_unproductive():
    planner, goal, poses = Planner(), BACK[None], [FRONT]
    for step in range(6):
        assert planner.plan(make_scene([BALL], poses), goal).index == 0
        poses.append(make_pose_matrix(BACK[:3, :3], np.array([0.4 - 0.1 * step, 0, 0.3])))  # nearer, but sees nothing


def test_scans_without_an_origin_still_show_what_is_missing():
    points = BALL.surface(3000).points
    positions = 0.5 * sample_sphere(60)
    assert positions[next_view([Scan(points[points[:, 2] > -0.02])], positions), 2] < -0.3
    assert next_view([Scan(points)], positions) is None


def test_thousands_of_candidates_give_as_good_a_view():
    plan = Planner().plan(make_scene([BOX], [make_pose(0.3, 0.3, 0.3)]), make_surrounding_poses(3000))
    assert np.all(plan.pose[:3, 3] < -0.15)


@pytest.mark.parametrize("candidates", [np.zeros((5, 3)), np.full((2, 4, 4), np.nan), np.zeros((20_001, 4, 4))])
def test_bad_candidates_are_refused(candidates):
    with pytest.raises(GazeError, match="candidate"):
        Planner().plan(Scene(), candidates)


@pytest.mark.parametrize("fields", [{"coverage": 95}, {"patience": 0}, {"travel_cost": -1}, {"least_gain": math.nan}])
def test_out_of_range_options_are_refused(fields):
    with pytest.raises(GazeError, match=next(iter(fields))):
        PlanOptions(**fields)
