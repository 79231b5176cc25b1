"""Exported meshes and simulator scenes, and the conversions for MoveIt and vision_msgs."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from support.grasps import make_cup_model, make_model, make_scene

from gaze_common.errors import GazeError
from gaze_common.rotations import compute_head_rotation, make_pose_matrix
from superellipsoid_gaze import Plane, Scene, export_scene
from superellipsoid_gaze.export.detections import build_detection
from superellipsoid_gaze.export.files import SUFFIXES
from superellipsoid_gaze.export.planning_scene import build_collision_updates, build_removals
from superellipsoid_gaze.export.solids import build_object_solids, build_support_solids

BOX, CUP = make_model((0.02, 0.06, 0.05), (0.2, 0, 0.05), sigma=0.003), make_cup_model(0.05, 0.08)
SCENE = make_scene(CUP, BOX)
CUP_VOLUME = np.pi * (0.05**2 * 0.08 - 0.046**2 * 0.076)


@pytest.fixture
def mujoco():
    return pytest.importorskip("mujoco", reason="needs the `test` extra")


@pytest.mark.parametrize("suffix", [".stl", ".obj", ".GLB"])
def test_mesh_files_are_watertight_and_in_metres(tmp_path, suffix):
    export_scene(tmp_path / f"scene{suffix}", SCENE)
    mesh = trimesh.load_mesh(tmp_path / f"scene{suffix}")
    cup, box = sorted(mesh.split(only_watertight=False, repair=False), key=lambda part: part.centroid[0])
    assert cup.is_volume and box.is_volume
    assert box.volume == pytest.approx(BOX.volume, rel=0.03)
    assert cup.volume == pytest.approx(CUP_VOLUME, rel=0.2)
    assert box.bounds == pytest.approx(np.array([BOX.centre - BOX.size, BOX.centre + BOX.size]), abs=1e-4)


@given(st.floats(0.02, 0.15), st.floats(0.02, 0.2), st.floats(0.0005, 0.008), st.sampled_from([None, 0.5, 0.999]))
def test_every_vessel_is_a_closed_volume(radius, height, wall, confidence):
    (solid,) = build_object_solids(make_scene(make_cup_model(radius, height, wall)), confidence)
    assert trimesh.Trimesh(*solid.meshes[0]).is_volume


def test_inflation_adds_the_shell_but_nothing_below_the_support():
    cup, box = (solid.meshes[0].vertices for solid in build_object_solids(SCENE, 0.95))
    assert box.max(axis=0) == pytest.approx(BOX.centre + BOX.size + 1.96 * 0.003, abs=2e-4)
    assert min(box[:, 2].min(), cup[:, 2].min()) == pytest.approx(0, abs=1e-9)
    radii = np.hypot(*cup[np.abs(cup[:, 2] - 0.05) < 0.02, :2].T)
    assert (radii.min(), radii.max()) == pytest.approx((0.046 - 0.00196, 0.05 + 0.00196), abs=6e-4)


def test_supports_are_slabs_even_without_an_outline():
    for scene in (SCENE, Scene(SCENE.objects, Plane(np.array([0, 0, 1.0]), 0))):
        slab = trimesh.Trimesh(*build_support_solids(scene)[0].meshes[0])
        assert slab.is_volume and slab.bounds[:, 2] == pytest.approx((-0.02, 0))
        assert (slab.extents[:2] >= 1).all()


@pytest.mark.parametrize("confidence", [None, 0.95])
@pytest.mark.parametrize("suffix", [".urdf", ".xml"])
def test_in_mujoco_a_ball_falls_into_the_cup_and_the_objects_stay(mujoco, tmp_path, suffix, confidence):
    export_scene(path := tmp_path / f"a <b> & c{suffix}", SCENE, confidence)
    specification = mujoco.MjSpec.from_file(str(path))
    ball = specification.worldbody.add_body(name="ball", pos=(0.01, 0, 0.1))
    ball.add_freejoint()
    ball.add_geom(size=(0.015, 0, 0))
    model = specification.compile()
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 400)
    assert data.body("ball").xpos[2] == pytest.approx(0.004 + 0.015, abs=0.005)
    assert np.hypot(*data.body("ball").xpos[:2]) < 0.035
    assert data.body("object_1").xpos == pytest.approx(BOX.centre, abs=0.005)


def test_gravity_in_mjcf_is_against_the_support_in_any_frame(mujoco, tmp_path):
    export_scene(tmp_path / "scene.xml", Scene(SCENE.objects, Plane(np.array([0, -1.0, 0]), -0.5)))
    assert mujoco.MjModel.from_xml_path(str(tmp_path / "scene.xml")).opt.gravity == pytest.approx((0, 9.81, 0))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_only_an_earlier_export_is_replaced(tmp_path, suffix):
    path = tmp_path / f"scene{suffix}"
    export_scene(path, make_scene(*(make_model(0.02, (0.05 * k, 0, 0.02)) for k in range(30))))
    first = path.read_bytes()
    export_scene(path, SCENE)
    assert path.read_bytes() != first
    path.write_text("mine")
    with pytest.raises(GazeError, match="not an active_gaze exported scene"):
        export_scene(path, SCENE)
    assert path.read_text() == "mine"


def test_a_refused_export_writes_nothing(tmp_path):
    (foreign := tmp_path / "scene_meshes" / "object_1_0.stl").parent.mkdir()
    foreign.write_text("mine")
    cases = [("scene.urdf", SCENE, "object_1_0.stl"), ("scene.stl", Scene(), "no objects")]
    for name, scene, message in [*cases, ("scene.dae", SCENE, r"\.stl, \.obj, \.glb, \.urdf, \.xml")]:
        with pytest.raises(GazeError, match=message):
            export_scene(tmp_path / name, scene)
    assert set(tmp_path.rglob("*")) == {foreign, foreign.parent}


def test_collision_updates_cover_the_shells_and_remove_what_has_gone():
    before, after = (
        build_collision_updates(scene, 0.95) for scene in (SCENE, replace(SCENE, objects=SCENE.objects[1:]))
    )
    assert [update.id for update in before] == [f"active_gaze_{name}" for name in ("object_0", "object_1", "support_0")]
    assert all(trimesh.Trimesh(*mesh).is_volume for update in before for mesh in update.meshes)
    assert before[1].meshes[0].vertices[:, 0].max() == pytest.approx(0.22 + 1.96 * 0.003, abs=2e-4)
    assert build_removals((u.id for u in before), (u.id for u in after)) == [("active_gaze_object_0", [])]


def test_a_detection_bounds_all_parts_and_has_the_covariance_of_its_centre():
    pose = make_pose_matrix(compute_head_rotation(np.pi / 2, 0), np.zeros(3))
    main = replace(make_model((0.02, 0.03, 0.04)), pose=pose, covariance=np.diag(0.01 * (np.arange(11) == 7)))
    detection = build_detection(make_scene((main, make_model(0.01, (0, 0.11, 0)))).objects[0])
    assert detection.size == pytest.approx((0.14, 0.06, 0.08), abs=1e-4)
    assert detection.pose[:3, 3] == pytest.approx((0, 0.05, 0), abs=1e-4)
    effect = np.array([-0.05, 0, 0, 0, 0, 1])  # of a rotation about z
    assert detection.covariance == pytest.approx(0.01 * np.outer(effect, effect), abs=1e-5)
    assert (detection.class_name, build_detection(SCENE.objects[0]).class_name) == ("object", "vessel")
