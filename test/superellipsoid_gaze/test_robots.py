"""The views that each robot offers, and whole explorations with each."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.looks import TABLE, make_pose, make_scene, make_solid, render_depth, render_scan

from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.rotations import compute_head_rotation, make_pose_matrix
from superellipsoid_gaze import Arm, Body, FixedHead, HeadLimits, MobileBase, Planner, Scene, Sensor
from superellipsoid_gaze.planning.explorer import Explorer
from superellipsoid_gaze.planning.frames import MAX_POINTS, build_scan, scan_of_depth
from superellipsoid_gaze.planning.robots import MAX_CANDIDATE_COUNT, OPTICAL_POSE

CAN = make_solid((0.04, 0.04, 0.07), (0, 0, 0.07), (0.2, 1.0))
FIRST = make_pose(0.4, 0.1, 0.35, CAN.centre)


def run_exploration(solids, robot, pose, support=TABLE):
    explorer, steps = Explorer(robot=robot), []
    while pose is not None:
        explorer.add_view(render_scan(solids, pose, support), pose)
        steps.append(explorer.update_plan())
        pose = steps[-1].plan.pose
        assert len(steps) < 12
    return steps


def make_head_pose(pan, tilt):
    return make_pose_matrix(compute_head_rotation(pan, tilt), np.zeros(3))


def test_the_number_of_candidates_is_bounded_for_any_number_of_objects():
    solids = [make_solid(0.02, (0.1 * (index % 15), 0.1 * (index // 15), 0.02)) for index in range(200)]
    scene = Scene(tuple(Body(index, (solid,), (200 + index,)) for index, solid in enumerate(solids)), TABLE)
    assert 200 < len(Arm().candidates(scene, Sensor())) < 1500


def test_an_arm_keeps_within_reach_above_the_table_and_clear_of_what_it_has_seen():
    post = make_solid((0.03, 0.03, 0.3), (0, 0.3, 0.3), (0.1, 0.1))
    scene = make_scene([CAN, post], [make_pose(0.9, 0.1, 0.5, CAN.centre)], TABLE)
    positions = Arm(shoulder=(0.3, 0, 0), reach=0.6).candidates(scene, Sensor())[:, :3, 3]
    assert len(positions) > 20
    assert np.linalg.norm(positions - (0.3, 0, 0), axis=1).max() <= 0.6
    assert positions[:, 2].min() >= 0.1
    assert post.distance(positions).min() > 0.06


def test_an_arm_with_a_short_reach_stops_and_says_what_it_could_not_see():
    plan = run_exploration([CAN], Arm(shoulder=(0.5, 0, 0.2), reach=0.4), FIRST)[-1].plan
    assert "no reachable view" in plan.reason
    assert 0.05 < plan.unseen < 0.5


@pytest.mark.parametrize("robot", [Arm(), MobileBase(1.0), FixedHead()])
def test_every_robot_accepts_an_empty_scene(robot):
    assert Planner().plan(Scene(), robot.candidates(Scene(), Sensor())).index is None


def test_a_base_stays_off_the_table_and_its_posture_gives_the_view():
    table, can = make_solid((0.5, 0.3, 0.02), (0, 0, 0.68), (0.1, 0.1)), make_solid((0.04, 0.04, 0.07), (0.1, 0, 0.77))
    start = make_pose(1.3, 0, 1.2, can.centre)
    scene = Scene(make_scene([can], []).objects, None, (render_scan([table, can], start),))
    base = MobileBase(1.2, HeadLimits((-0.5, 0.5), (-0.5, 0.3)))
    views = base.candidates(scene, Sensor())
    assert len(views) > 50
    assert table.distance(views[:, :3, 3] * (1, 1, 0) + (0, 0, 0.68)).min() > 0.3
    for pose in views:
        x, y, heading, pan, tilt = base.posture(pose, start[:3, 3])
        assert abs(pan) <= 0.5 and -0.5 <= tilt <= 0.3
        assert make_pose_matrix(
            compute_head_rotation(heading + pan, tilt), np.array([x, y, 1.2])
        ) @ OPTICAL_POSE == pytest.approx(pose)


def test_a_base_drives_around_an_object():
    crate = make_solid((0.15, 0.2, 0.2), (0, 0, 0.2), (0.2, 0.2))
    steps = run_exploration([crate], MobileBase(0.8), make_pose(1.0, 0.2, 0.8, crate.centre))
    assert steps[-1].plan.unseen < 0.1
    assert all(step.plan.pose[2, 3] == pytest.approx(0.8) for step in steps[:-1])


@given(st.floats(-1.5, 1.5), st.floats(-0.7, 0.5), st.floats(-3, 3), st.floats(-0.5, 0.5))
def test_a_head_s_angles_allow_for_its_base_and_the_sensor_s_mount(pan, tilt, base_rotation, mount_rotation):
    base = make_pose_matrix(compute_head_rotation(base_rotation, 0.2, base_rotation), np.array([1.0, 2, 3]))
    mount = (
        make_pose_matrix(compute_head_rotation(mount_rotation, -mount_rotation), np.array([0.03, 0.05, 0.1]))
        @ OPTICAL_POSE
    )
    now = np.array([0.3, -0.2])
    head = FixedHead.from_sensor_pose(base @ make_head_pose(*now) @ mount, now, base, HeadLimits())
    assert head.angles(base @ make_head_pose(pan, tilt) @ mount) == pytest.approx((pan, tilt), abs=1e-9)
    for angles, known_base in ((now, None), (None, base)):
        head = FixedHead.from_sensor_pose(base @ make_head_pose(*now) @ OPTICAL_POSE, angles, known_base, HeadLimits())
        assert head.angles(base @ make_head_pose(pan, tilt) @ OPTICAL_POSE) == pytest.approx((pan, tilt), abs=1e-9)


def test_a_head_turns_towards_the_rest_of_an_object_that_its_frame_cuts_off():
    plank = make_solid((0.05, 0.45, 0.05), (0.8, 0.55, 0.05), (0.1, 0.1))
    head = FixedHead(make_pose_matrix(np.eye(3), np.array([0, 0, 0.5])))
    steps = run_exploration([plank], head, head.base @ make_head_pose(0, -0.5) @ OPTICAL_POSE)
    assert head.angles(steps[0].plan.pose)[0] > 0.2
    assert len(steps) <= 5
    assert (
        max(part.centre[1] + part.compute_extent(np.array([[0, 1.0, 0]]))[0] for part in steps[-1].scene.parts) > 0.97
    )


def test_a_head_whose_limits_keep_the_object_out_of_view_stops():
    head = FixedHead(make_pose_matrix(np.eye(3), FIRST[:3, 3]), limits=HeadLimits((0, 0.5), (0, 0.5)))
    assert "no reachable view" in run_exploration([CAN], head, FIRST)[-1].plan.reason


def test_large_frames_are_subsampled_without_distortion():
    camera = Camera.from_fov(1280, 721, math.radians(70))
    scan = scan_of_depth(render_depth([], FIRST, TABLE, camera, noise=0), camera, FIRST, Sensor())
    assert 20_000 < len(scan.points) <= MAX_POINTS
    assert np.abs(scan.points[:, 2]).max() < 1e-5
    assert len(build_scan(np.tile([0, 0, 1.0], (200_000, 1)), FIRST, Sensor()).points) == MAX_POINTS


@pytest.mark.parametrize("pan", [(-170, 170), (1, -1)], ids=["degrees", "reversed"])
def test_invalid_head_limits_are_refused(pan):
    with pytest.raises(GazeError, match="radians, the lower first"):
        FixedHead(limits=HeadLimits(pan)).candidates(Scene(), Sensor())


def test_a_frame_in_other_units_is_refused_and_one_of_a_far_wall_is_empty():
    points = np.random.default_rng(0).normal((0, 0, 0.6), 0.03, (100, 3))
    assert not len(build_scan(points + np.array([0, 0, 12]), np.eye(4), Sensor()).points)
    for scale in (100, 1000):
        with pytest.raises(GazeError, match="may not be metres"):
            build_scan(scale * points, np.eye(4), Sensor())


def test_every_object_of_a_crowded_scene_has_candidates_within_the_bound():
    solids = [make_solid((0.025, 0.025, 0.05), (0.4 * (i % 8), 0.4 * (i // 8), 0.05), (0.1, 1.0)) for i in range(40)]
    scene = make_scene(solids, [make_pose(-0.5, 0, 0.6)], TABLE)
    poses = Arm().candidates(scene, Sensor())
    assert len(poses) == MAX_CANDIDATE_COUNT
    for solid in solids:
        assert np.linalg.norm(np.cross(poses[:, :3, 2], solid.centre - poses[:, :3, 3]), axis=1).min() < 0.005
    for solid in solids[::13]:
        assert len(Arm((*solid.centre[:2], 0.4), reach=0.15).candidates(scene, Sensor()))
