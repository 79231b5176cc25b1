"""`plan_grasps`, on exact models and on rendered scans with a known truth."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import tabletops
from support.grasps import GraspScene, arrange_meshes, make_cup_model, make_model, make_scene

from active_gaze.simulator.objects import make_mug
from gaze_common.errors import GazeError
from gaze_common.rotations import compute_head_rotation, make_pose_matrix
from superellipsoid_gaze import Gripper, Scene, Support, fit_scene, load_scene, plan_grasps, save_scene
from superellipsoid_gaze.grasping.records import build_grasp_records, parse_grasp_records
from superellipsoid_gaze.shapes.model import Alternative

BOX = make_model((0.02, 0.06, 0.05))


def sample_swept_volume(grasp, gripper):
    grid = np.array(list(np.ndindex(5, 5, 25))) / (2, 2, 12) - 1
    boxes = gripper.compute_boxes(sweep=gripper.approach)
    return np.vstack([centre + grid * extents for centre, extents in boxes]) @ grasp.pose[:3, :3].T + grasp.pose[:3, 3]


def test_a_box_is_grasped_across_its_narrow_side():
    plan = plan_grasps(make_scene(BOX))
    assert abs(plan[0].pose[0, 1]) > 0.98
    assert plan[0].width == pytest.approx(0.04, abs=0.004)
    assert plan[0].probability > 0.95
    assert (plan[0].object_id, plan.reasons) == (0, {})
    assert [grasp.probability for grasp in plan] == sorted((grasp.probability for grasp in plan), reverse=True)
    assert len({tuple(grasp.pose.round(3).ravel()) for grasp in plan}) == len(plan) > 4


def test_a_wide_cup_is_grasped_by_its_rim():
    grasp = plan_grasps(make_scene(make_cup_model(0.07, 0.08)))[0]
    assert grasp.probability > 0.8 and grasp.width < 0.012
    assert np.hypot(*grasp.pose[:2, 3]) == pytest.approx(0.07, abs=0.012)
    assert abs(grasp.pose[:2, 1] @ grasp.pose[:2, 3]) > 0.9 * np.hypot(*grasp.pose[:2, 3])  # it closes across the wall


def test_a_wide_object_is_grasped_by_its_handle():
    scene = make_scene((make_model((0.06, 0.06, 0.06)), make_model((0.05, 0.01, 0.01), (0.1, 0, 0.08))))
    grasp = plan_grasps(scene)[0]
    assert grasp.pose[0, 3] > 0.06 and grasp.width < 0.03


@given(st.tuples(*3 * [st.floats(0.01, 0.07)]), st.floats(0.1, 1.5), st.floats(0.0, 0.08), st.floats(0.05, 0.14))
def test_likely_grasps_are_rigid_poses_with_a_clear_approach(size, exponent, gap, opening):
    target, gripper = make_model(size, exponent=exponent), Gripper(opening=opening, palm_length=opening + 0.04)
    scene = make_scene(target, make_model((0.03, 0.1, 0.08), (size[0] + gap + 0.03, 0, 0.08)))
    plan = plan_grasps(scene, gripper)
    assert plan.best_by_object.keys() ^ plan.reasons.keys() == {0, 1}
    for grasp in plan:
        assert grasp.pose[:3, :3].T @ grasp.pose[:3, :3] == pytest.approx(np.eye(3), abs=1e-9)
        assert np.linalg.det(grasp.pose) == pytest.approx(1)
        assert 0.05 <= grasp.probability < 1
        if grasp.probability > 0.8:
            assert grasp.width < opening
            assert scene.compute_clearance(sample_swept_volume(grasp, gripper), 0.01).min() > -0.002


def test_the_probability_falls_with_a_thicker_shell_and_with_an_alternative_fit():
    cube = (0.033, 0.033, 0.033)
    thin, thick = (plan_grasps(make_scene(make_model(cube, sigma=sigma)))[0].probability for sigma in (0.001, 0.012))
    ambiguous = replace(make_model(cube), alternatives=(Alternative(make_model((0.05, 0.05, 0.033)), 0.4),))
    assert thin > 0.95 > 0.9 > max(thick, plan_grasps(make_scene(ambiguous))[0].probability)


def test_a_shelf_above_forces_an_approach_from_the_side():
    outline = np.array([(0.4, 0.4, 0.15), (0.4, -0.4, 0.15), (-0.4, -0.4, 0.15), (-0.4, 0.4, 0.15)])
    scene = make_scene(BOX)
    scene = replace(scene, supports=(*scene.supports, Support(np.array([0, 0, -1.0]), -0.15, outline, 0.001)))
    grasp = plan_grasps(scene)[0]
    heights = sample_swept_volume(grasp, Gripper())[:, 2]
    assert grasp.probability > 0.9 and 0 < heights.min() < heights.max() < 0.15


def test_an_object_without_a_grasp_says_why():
    shell = make_model(0.085, (0, 0, 0.02), exponent=1).surface(6000).points
    cases = {
        "at least 120 mm wide, and the gripper opens 80 mm": (make_scene(make_model(0.06, exponent=1)), None),
        "unmodelled points": (replace(make_scene(make_model(0.02)), unmodelled_points=shell), None),
        "too heavy": (make_scene(BOX), Gripper(force=0.05)),
    }
    for expected, (scene, gripper) in cases.items():
        plan = plan_grasps(scene, gripper)
        assert not plan and expected in plan.reasons[0]
    assert plan_grasps(make_scene(make_model(0.06, exponent=1)), Gripper(opening=0.15))[0].probability > 0.8


def test_scenes_with_no_object_or_no_support():
    assert not plan_grasps(Scene())
    assert plan_grasps(Scene(make_scene(BOX).objects))[0].probability > 0.95


def test_the_frame_does_not_matter():
    pose = make_pose_matrix(compute_head_rotation(1.0, 2.0, 0.5), np.array([5e5, 4e6, 100]))
    plane = Support(pose[:3, 2], pose[:3, 2] @ pose[:3, 3], np.empty((0, 3)), 0.001)
    moved = plan_grasps(replace(make_scene(replace(BOX, pose=pose @ BOX.pose)), supports=(plane,)))[0]
    assert moved.probability == pytest.approx(plan_grasps(make_scene(BOX))[0].probability, abs=0.02)
    assert abs(moved.pose[:3, 1] @ pose[:3, 0]) > 0.98


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"opening": 80}, "opening must lie between 0.0001 and 2 in SI units, not 80"),
        ({"friction": float("nan")}, "friction must lie"),
        ({"tip_offset": 0.2}, "exceeds finger_length"),
        ({"width": 0.1}, "no parameter 'width'; it has opening"),
    ],
)
def test_an_invalid_gripper_is_refused(values, message):
    with pytest.raises(GazeError, match=message):
        Gripper.from_values(values)


def test_grasps_survive_their_records_and_a_saved_scene(tmp_path):
    scene = make_scene(BOX, make_model(0.02, (0.2, 0, 0.02)))
    save_scene(tmp_path / "models.json", scene)
    plan = plan_grasps(scene)
    for other in (
        parse_grasp_records(build_grasp_records(plan).tobytes()),
        plan_grasps(load_scene(tmp_path / "models.json")),
    ):
        for expected, actual in zip(plan, other, strict=True):
            assert actual.pose == pytest.approx(expected.pose, abs=1e-6)
            assert (actual.object_id, actual.probability) == pytest.approx((expected.object_id, expected.probability))


def test_probabilities_match_the_outcomes_on_rendered_scans():
    rows = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        meshes = [
            make_mug(),
            *(tabletops.sample_object(rng, ["box", "can", "ball", "bottle", "cup"]) for _ in range(4)),
        ]
        truth = GraspScene(arrange_meshes(meshes, rng))
        plan = plan_grasps(fit_scene([truth.scan(tabletops.make_orbit_pose(seed, 0.85), rng, seed % 2 == 1)]))
        rows += [(grasp.probability, not truth.find_failure(grasp.pose)) for grasp in plan[::3]]
    stated, held = np.transpose(rows)
    assert held[stated > 0.8].mean() > 0.88 and (stated > 0.8).sum() > 20
    assert held[stated < 0.5].mean() < 0.6
    assert abs(stated.mean() - held.mean()) < 0.12
