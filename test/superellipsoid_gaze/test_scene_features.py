"""Supports, hints, clearance, cavities, change between views, and models.json."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from support.tabletops import TABLE, Tabletop, compute_distances_to_parts, make_cup, make_orbit_pose, scan_world

from active_gaze.exploration import SENSOR
from active_gaze.simulator.objects import (
    make_box,
    make_cylinder,
    make_ellipsoid,
    make_mannequin,
    make_mug,
    make_table_objects,
    revolve_profile,
)
from active_gaze.simulator.stage import RANGE_CAMERA, TABLE_TOP
from active_gaze.simulator.world import World
from gaze_common.errors import GazeError
from gaze_common.rotations import look_at
from superellipsoid_gaze import Arm, Body, Model, Plane, Scan, Scene, Sensor, Support, fit_scene, load_scene, save_scene
from superellipsoid_gaze.planning.frames import scan_of_depth
from superellipsoid_gaze.planning.patches import SurfacePatches
from superellipsoid_gaze.records import build_part_records, compute_shell_by_side

CARTON, CAN = make_box((0.06, 0.1, 0.15)), make_cylinder(0.035, 0.08)
generators = st.integers(0, 10_000).map(np.random.default_rng)


def move_to_table(mesh, x=0.0, y=0.0, z=0.0):
    return mesh.move_base_to(TABLE_TOP + np.array([x, y, z]))


def scan_table(meshes, azimuth=0.3, elevation=0.7, distance=0.7):
    pose = make_orbit_pose(azimuth, elevation, distance)
    return scan_world(World(None, [TABLE, *meshes]), pose, np.random.default_rng(0), RANGE_CAMERA)


def find_body(scene, x, y):
    (body,) = (b for b in scene.objects if np.linalg.norm(b.parts[0].centre[:2] - TABLE_TOP[:2] - (x, y)) < 0.04)
    return body


@pytest.fixture(scope="module")
def meshes():
    return [move_to_table(CARTON, y=0.17), move_to_table(CAN, y=-0.17), move_to_table(make_mug())]


@pytest.fixture(scope="module")
def scene(meshes):
    return fit_scene([scan_table(meshes, azimuth) for azimuth in (0.3, 2.9)])


def test_each_shelf_is_a_bounded_support_with_its_own_objects():
    shelf = move_to_table(make_box((0.25, 0.8, 0.02)), x=0.25, z=0.15)
    scene = fit_scene([scan_table([shelf, move_to_table(CAN, -0.15), move_to_table(CAN, 0.25, z=0.17)], 0, 0.6, 0.9)])
    lower, upper = (scene.find_support(find_body(scene, x, 0).parts[0].centre) for x in (-0.15, 0.25))
    assert [lower.offset, upper.offset] == pytest.approx(TABLE_TOP[2] + np.array([0, 0.17]), abs=0.01)
    assert upper.area == pytest.approx(0.25 * 0.8, rel=0.2)
    assert scene.compute_clearance(TABLE_TOP + np.array([[-0.1, 0.25, 0.17]])) > 0.1  # level with it, but beside it


@pytest.mark.parametrize(
    ("position", "direction"), [((0.53, 0.32, 0.14), (-0.85, -0.48, 0.21)), ((-0.5, -0.39, 0.2), (0.76, 0.63, 0.13))]
)
def test_a_known_table_is_recognised_in_a_grazing_view_of_a_few_pieces_of_it(position, direction):
    objects, origin = move_to_table(make_table_objects()), TABLE_TOP + position
    world, pose = World(None, [TABLE, objects]), look_at(origin, origin + direction)
    grazing = scan_of_depth(world.depth(RANGE_CAMERA, pose), RANGE_CAMERA, pose, SENSOR)
    scene = fit_scene([scan_table([objects], azimuth, 0.7, 0.9) for azimuth in (0.3, 2.9)] + [grazing])
    assert len(scene.supports) == 1 and len(scene.objects) == 4
    assert max(part.size[:2].max() for part in scene.parts) < 0.12


@pytest.mark.parametrize("first_azimuth", [0.0, 1.0, 1.5])
def test_later_views_correct_the_parts_of_a_poor_first_view(first_azimuth):
    objects, scans, scene = [move_to_table(make_mannequin()), move_to_table(CAN, 0.2, 0.2)], [], None
    for index in range(5):
        scans.append(scan_table(objects, first_azimuth + 2.4 * index, 0.5, 0.9))
        scene = fit_scene(scans, scene)
    points = np.vstack([scan.points[scan.points[:, 2] > TABLE_TOP[2] + 0.02][::5] for scan in scans])
    assert np.mean(compute_distances_to_parts(scene.parts, points) < 0.006) > 0.9


def test_every_point_is_accounted_for_and_free_space_is_clear(scene):
    scan = scene.scans[0]
    assert np.mean(scene.compute_clearance(scan.points) < 0.01) > 0.998
    assert scene.compute_clearance((scan.points + scan.origin) / 2).min() > 0.05


def test_a_cloud_that_is_subsampled_keeps_its_isolated_points(monkeypatch):
    monkeypatch.setattr("superellipsoid_gaze.scene.view.MAX_CLOUD_POINTS", 2000)
    directions = np.random.default_rng(0).normal(size=(20_000, 3))
    points = 0.05 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    points[::2000] *= np.arange(3, 13)[:, None]
    scene = fit_scene([Scan(points)])
    assert len(scene.parts) == 1 and np.array_equal(scene.unmodelled_points, points[::2000])


def test_objects_outside_the_workspace_stay_obstacles(meshes):
    workspace = TABLE_TOP + np.array([(-0.3, -0.3, 0), (0.3, -0.1, 0.3)])
    scene = fit_scene([scan_table(meshes)], up=(0, 0, 1), workspace=workspace)
    assert scene.objects == (find_body(scene, 0, -0.17),)
    assert scene.compute_clearance(TABLE_TOP + np.array([[0, 0.17, 0.15]])) < 0.01


def test_a_ball_on_a_box_is_an_object():
    meshes = [move_to_table(make_box((0.14, 0.18, 0.06))), move_to_table(make_ellipsoid(0.04), z=0.06)]
    heights = [body.parts[0].centre[2] - TABLE_TOP[2] for body in fit_scene([scan_table(meshes)]).objects]
    assert sorted(heights) == pytest.approx([0.03, 0.1], abs=0.008)


@pytest.mark.parametrize("seed", [202, 208])
def test_boxes_that_are_flush_along_a_short_stretch_are_two_objects(seed):
    frame = Tabletop.simulate_layout("stacked", seed)
    assert frame.score_scene(fit_scene([frame.scan]))[1].all()


@pytest.mark.parametrize("seed", range(12))
def test_no_table_or_viewpoint_loses_the_whole_scene(seed):
    rng = np.random.default_rng(seed)
    thickness, centres = rng.choice([0.015, 0.1, 0.7]), [(-0.08, 0.09), (0.08, -0.09)]
    table = move_to_table(make_box((*rng.uniform(0.4, 1.5, 2), thickness)), z=-thickness)
    floor = move_to_table(make_box((8, 8, 0.02)), z=-0.72)
    world = World(None, [table, *(move_to_table(CAN, *centre) for centre in centres), *[floor] * (seed % 2)])
    scene = fit_scene(
        [scan_world(world, make_orbit_pose(*rng.uniform((0, 0.3, 0.5), (6.3, 1.5, 0.9))), rng, RANGE_CAMERA)]
    )
    for centre in centres:
        support = scene.find_support(find_body(scene, *centre).parts[0].centre)
        assert support.compute_heights(TABLE_TOP) == pytest.approx(0, abs=0.01)


def test_a_can_with_a_recessed_lid_is_no_vessel():
    can = revolve_profile(np.array([0, 0.034, 0.034, 0.027, 0.027, 0]), np.array([0, 0, 0.1, 0.1, 0.088, 0.088]))
    scene = fit_scene([scan_table([move_to_table(can)], azimuth, 0.9, 0.5) for azimuth in (0.3, 2.4, 4.5)])
    assert scene.parts and all(part.cavity is None for part in scene.parts)


def test_the_shell_of_a_partly_hidden_object_extends_into_the_occluded_space():
    screen = move_to_table(make_box((0.03, 0.2, 0.13)), -0.08)
    scene = fit_scene([scan_table([screen, move_to_table(make_box((0.06, 0.06, 0.16)))], 0, 0.6)])
    assert scene.compute_clearance(TABLE_TOP + np.array([[0, 0, 0.07]])) < 0  # occluded by the screen
    assert scene.compute_clearance(TABLE_TOP + np.array([[0, 0, 0.19]])) > 0.01  # seen to be empty


def test_labels_separate_objects_that_meet_flush():
    scan = scan_table([move_to_table(make_box((0.08, 0.2, 0.08)))])
    labels = np.where(scan.points[:, 2] > TABLE_TOP[2] + 0.004, np.where(scan.points[:, 1] > 0, 7, 900), 0)
    assert len(fit_scene([scan]).objects) == 1
    centres = [body.parts[0].centre[1] for body in fit_scene([replace(scan, labels=labels)]).objects]
    assert sorted(centres) == pytest.approx([-0.05, 0.05], abs=0.012)


@pytest.mark.parametrize("hint", [{"up": (0, 0, 0)}, {"workspace": np.zeros((2, 3))}, {"depth_bias": -1}])
def test_a_bad_hint_is_named(hint):
    with pytest.raises(GazeError, match=next(iter(hint))):
        fit_scene([Scan(np.random.default_rng(0).random((50, 3)))], **hint)


def test_labels_must_match_the_points():
    with pytest.raises(GazeError, match="3 points needs as many integer labels"):
        Scan(np.eye(3), labels=[1, 2])


def test_a_mug_has_a_cavity_in_its_geometry_clearance_and_records(scene):
    (mug,) = (part for part in scene.parts if part.cavity is not None)
    opening, above = mug.centre * (1, 1, 0) + TABLE_TOP * (0, 0, 1) + np.array([(0, 0, 0.075), (0, 0, 0.3)])
    assert mug.gauge(opening[None]) > 1
    assert mug.centre[2] + mug.rim_height == pytest.approx(TABLE_TOP[2] + 0.09, abs=0.003)
    assert scene.compute_clearance(opening[None]) > 0.015
    assert mug.distance(opening[None]) == pytest.approx(0.036, abs=0.005)
    assert mug.cast(above, np.array([[0, 0, -1.0]])) > 0.26
    assert 0 < mug.volume < 0.5 * mug.outer.volume
    assert mug.gauge(mug.surface().points) == pytest.approx(1, abs=1e-3)
    assert np.count_nonzero(build_part_records(scene, 0.95)["cavity_size"].all(axis=1)) == 1


@pytest.mark.parametrize("first_azimuth", [0.0, 0.5, 1.0])
def test_a_mug_stays_hollow_while_low_views_add_its_outside_and_the_inside_of_its_handle(first_azimuth):
    mug, scans, scene = move_to_table(make_mug()), [], None
    for index, elevation in enumerate([0.7, 0.2, 0.3, 0.2, 0.3, 0.2]):
        scans.append(scan_table([mug], first_azimuth + 1.1 * index, elevation, 0.5))
        scene = fit_scene(scans, scene)
        assert sum(part.cavity is not None for part in scene.parts) == 1, f"after {len(scans)} views"


@pytest.mark.parametrize("elevation", [0.45, 0.65, 0.85, 1.05, 1.25])
@pytest.mark.parametrize(("radius", "height"), [(0.03, 0.06), (0.04, 0.09), (0.045, 0.07)])
def test_one_view_of_a_cup_gives_one_hollow_object_with_the_true_rim(radius, height, elevation):
    scene = fit_scene([scan_table([move_to_table(make_cup(radius, height))], elevation=elevation, distance=0.6)])
    (cup,) = scene.parts
    assert cup.cavity is not None
    assert cup.centre[2] + cup.rim_height == pytest.approx(TABLE_TOP[2] + height, abs=0.006)  # 1% of the range


def test_more_points_do_not_thin_the_shell_below_the_sensor_bias(scene):
    for part in scene.parts:
        assert part.uncertainty(part.surface().points).min() >= part.bias_sigma > 0.0015


@given(generators)
def test_clearance_is_at_most_5_percent_below_the_distance_to_the_nearest_unmodelled_point(rng):
    points, queries = rng.normal(size=(rng.integers(1, 3000), 3)), rng.normal(size=(50, 3))
    expected, clearance = cdist(queries, points).min(axis=1), Scene(unmodelled_points=points).compute_clearance(queries)
    assert (clearance < expected + 1e-5).all() and (clearance > 0.95 * expected - 1e-5).all()


@given(generators)
def test_clearance_never_exceeds_the_distance_from_a_part(rng):
    part = Model(rng.uniform(0.02, 0.1, 3), rng.uniform(0.1, 1.2, 2), np.eye(4), np.zeros((11, 11)))
    queries = rng.normal(0, 0.15, (40, 3))
    clearance, outside = Scene((Body(0, (part,), (1,)),)).compute_clearance(queries), part.gauge(queries) > 1
    assert np.array_equal(clearance > 0, outside)
    ratios = clearance[outside] / part.distance(queries[outside])
    assert ratios.min() > 0.6 and ratios.max() < 1.001


def test_a_removed_object_goes_a_moved_one_keeps_its_id_and_the_rest_stay(meshes, scene):
    after = fit_scene([*scene.scans, scan_table([move_to_table(CARTON, -0.15, 0.2), meshes[2]], 1.0)], scene)
    assert len(after.objects) == 2
    assert find_body(after, -0.15, 0.2).id == find_body(scene, 0, 0.17).id
    assert find_body(after, 0, 0).id == find_body(scene, 0, 0).id
    assert after.compute_clearance(TABLE_TOP + np.array([[0, -0.17, 0.06]])) > 0.03


def test_a_passer_by_changes_nothing_behind_it(meshes, scene):
    passer_by = move_to_table(make_cylinder(0.09, 0.4), x=-0.25)
    during = fit_scene([*scene.scans, scan_table([*meshes, passer_by], 0)], scene)
    assert find_body(during, 0, 0) is find_body(scene, 0, 0)  # not even fitted again
    after = fit_scene([*during.scans, scan_table(meshes, 0)], during)
    assert [body.id for body in after.objects] == [body.id for body in scene.objects]


def test_supports_and_unmodelled_points_block_lines_of_sight(scene):
    pose, offsets = make_orbit_pose(0, 0.3, 0.7), np.mgrid[0:1, -50:50, 0:80].reshape(3, -1).T * 0.008
    screen = TABLE_TOP + offsets - (0.3, 0, 0)
    wall = Support.from_points(Plane((1, 0, 0), screen[0, 0]), screen, 0.0)
    scenes = scene, replace(scene, unmodelled_points=screen), replace(scene, supports=(*scene.supports, wall))
    clear, *blocked = (SurfacePatches.from_scene(s).compute_visibility(pose[None], Sensor()).sum() for s in scenes)
    assert max(blocked) < 0.25 * clear
    for screened in scenes[1:]:
        assert cdist(Arm().candidates(screened, Sensor())[:, :3, 3], screen).min() > 0.05


def test_a_saved_scene_loads_with_the_same_shells(scene, tmp_path):
    save_scene(tmp_path / "models.json", replace(scene, frame="world", stamp=12.5))
    loaded, queries = (
        load_scene(tmp_path / "models.json"),
        TABLE_TOP + np.random.default_rng(0).normal(0, 0.2, (500, 3)),
    )
    assert (loaded.frame, loaded.stamp, loaded.next_id) == ("world", 12.5, scene.next_id)
    assert build_part_records(loaded, 0.9).tobytes() == build_part_records(scene, 0.9).tobytes()
    assert loaded.compute_clearance(queries) == pytest.approx(scene.compute_clearance(queries), abs=0.009)


def test_a_loaded_object_stays_until_a_scan_sees_through_it(meshes, scene, tmp_path):
    save_scene(tmp_path / "models.json", scene)
    scan = scan_table(meshes[1:])
    resumed = fit_scene([scan.select_points(scan.points[:, 1] < -0.1)], load_scene(tmp_path / "models.json"))
    assert [body.id for body in resumed.objects] == [body.id for body in scene.objects]
    remaining = fit_scene([*resumed.scans, scan], resumed)
    assert {body.id for body in remaining.objects} == {find_body(scene, 0, y).id for y in (0, -0.17)}


def test_a_file_of_version_1_loads_and_saves_whole(tmp_path):
    path = Path(__file__).with_name("models_version_1.json")  # written by release 0.1.0
    record = json.loads(path.read_text())
    save_scene(tmp_path / "models.json", load_scene(path))
    for scene in map(load_scene, (path, tmp_path / "models.json")):
        assert scene.support.offset == pytest.approx(record["support"]["offset"])
        for body, stored in zip(scene.objects, record["objects"], strict=True):
            for part, expected in zip(body.parts, stored["parts"], strict=True):
                assert compute_shell_by_side(part, record["confidence"]) == pytest.approx(expected["shell"])
                assert (body.id, part.caveat) == (stored["id"], expected["caveat"])
                assert scene.compute_clearance(part.centre[None]) < 0


@pytest.mark.parametrize(
    ("text", "message"), [("{", "not a readable"), ('{"version": 9}', "version 9"), ("{}", "version")]
)
def test_a_bad_models_file_is_named(tmp_path, text, message):
    (tmp_path / "models.json").write_text(text)
    with pytest.raises(GazeError, match=f"models.json: .*{message}"):
        load_scene(tmp_path / "models.json")


@given(generators)
def test_an_outline_that_is_rebuilt_with_its_own_points_still_contains_them(rng):
    plane, points = Plane(rng.normal(size=3), 0.5), rng.normal(size=(60, 3))
    first = Support.from_points(plane, points, 0.0)
    second = Support.from_points(plane, np.vstack([first.outline, points]), 0.0)
    assert second.area == pytest.approx(first.area)
    assert second.compute_overhangs(points).max() < 0.05 * second.diameter
