"""The planner's `grasp` strategy."""

import numpy as np
import pytest
from support.looks import TABLE, make_pose, make_solid, make_surrounding_poses, render_scan

from superellipsoid_gaze import Planner, PlanOptions, fit_scene, plan_grasps

CARTON = make_solid((0.03, 0.06, 0.06), (0, 0, 0.06), (0.1, 0.1))
BALL = make_solid(0.07, (0, 0.22, 0.07))
FIRST = make_pose(0.45, 0.08, 0.1, (0, 0.08, 0.06))  # below the carton's top, so that its depth is unknown
CANDIDATES = make_surrounding_poses(200, target=CARTON.centre)


@pytest.fixture(scope="module")
def scene():
    return fit_scene([render_scan([CARTON, BALL], FIRST, TABLE)])


def find_id(scene, solid):
    return min(scene.objects, key=lambda body: np.linalg.norm(body.parts[0].centre - solid.centre)).id


def test_one_view_from_behind_makes_the_grasp_sure(scene):
    planner = Planner(PlanOptions("grasp", target=find_id(scene, CARTON)))
    plan = planner.plan(scene, CANDIDATES)
    assert plan.pose[0, 3] < 0 and plan.gains[plan.index] > 0.1
    after = fit_scene([*scene.scans, render_scan([CARTON, BALL], plan.pose, TABLE)], scene)
    assert plan_grasps(after).best_by_object[planner.options.target].probability >= 0.9
    last = planner.plan(after, CANDIDATES)
    assert last.pose is None and "has a probability of 0.9" in last.reason


def test_it_gives_up_on_an_object_that_no_view_makes_graspable(scene):
    planner, poses = (
        Planner(PlanOptions("grasp", target=find_id(scene, BALL))),
        make_surrounding_poses(60, 0.5, BALL.centre),
    )
    while (plan := planner.plan(scene, poses)).pose is not None:
        scene = fit_scene([*scene.scans, render_scan([CARTON, BALL], plan.pose, TABLE)], scene)
        assert len(scene.scans) < 6
    assert "probability of 0.00, and" in plan.reason


def test_an_unknown_target_is_named_and_can_be_replaced(scene):
    planner = Planner(PlanOptions("grasp", target=77))
    assert "the target, 77, is none of the objects" in planner.plan(scene, CANDIDATES).reason
    planner.set_target(-1)
    assert planner.plan(scene, CANDIDATES).pose is not None
