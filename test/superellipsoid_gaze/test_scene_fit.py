"""Raw frames to objects on a support."""

import numpy as np
import pytest
from support.tabletops import (
    LAYOUTS,
    TABLE,
    Tabletop,
    compute_distances_to_parts,
    make_cup,
    make_drill,
    make_orbit_pose,
    make_slab_on_legs,
    sample_mesh_surface,
    scan_world,
    transform_mesh,
)

from active_gaze.simulator.objects import make_box, make_cylinder, make_mannequin
from active_gaze.simulator.rooms import generate_room
from active_gaze.simulator.stage import RANGE_CAMERA, TABLE_TOP
from active_gaze.simulator.world import World
from gaze_common.errors import GazeError
from gaze_common.formats.clouds import read_cloud
from gaze_common.rotations import compute_head_rotation
from superellipsoid_gaze import FreeSpace, Scan, fit_scene

CARTON, CAN = make_box((0.06, 0.1, 0.15)), make_cylinder(0.035, 0.12)
WALL = make_box((0.02, 3, 2)).move_base_to(TABLE_TOP + np.array([0.3, 0, -0.7]))


def place_on_table(mesh, x=0.0, y=0.0, z=0.0):
    return mesh.move_base_to(TABLE_TOP + np.array([x, y, z]))


def scan_meshes(meshes, azimuth=0.5, elevation=0.6, distance=0.7, room=None):
    return scan_world(
        World(room, meshes), make_orbit_pose(azimuth, elevation, distance), np.random.default_rng(0), RANGE_CAMERA
    )


def count_parts(scene):
    return [len(body.parts) for body in scene.objects]


def assert_on_the_table(scene):
    assert scene.support.normal[2] > 0.999
    assert abs(scene.support.compute_heights(TABLE_TOP)) < 0.002
    for part in scene.parts:
        assert part.surface().points[:, 2].min() > TABLE_TOP[2] - 0.003


@pytest.fixture(scope="module")
def room():
    return generate_room()


@pytest.fixture(scope="module")
def pair():
    return [place_on_table(CARTON, y=0.1), place_on_table(CAN, y=-0.1)]


def test_a_bare_table_is_an_empty_scene(room):
    for scan in (
        scan_meshes([TABLE]),
        scan_meshes([], room=room),
        scan_meshes([WALL], room=room),
        scan_meshes([], elevation=0.2, room=room),
    ):
        scene = fit_scene([scan])
        assert scene.objects == ()
        assert_on_the_table(scene)
    assert fit_scene([Scan(scan_meshes([TABLE]).points)]).objects == ()


@pytest.mark.parametrize("elevation", [0.2, 0.6, 1.0])
@pytest.mark.parametrize("walls", [[], [WALL]])
def test_the_room_gets_no_models(room, pair, elevation, walls):
    seen = scan_meshes([*pair, *walls], 0.3, elevation, room=room)
    for scan in (seen, Scan(seen.points, seen.origin), Scan(seen.points)):
        scene = fit_scene([scan])
        assert_on_the_table(scene)
        assert sorted(body.parts[0].centre[1] for body in scene.objects) == pytest.approx([-0.1, 0.1], abs=0.015)


@pytest.mark.parametrize("size", [(0.2, 0.3, 0.1), (0.1, 0.1, 0.25), (0.15, 0.22, 0.03)])
def test_a_lone_face_is_not_a_table(size):
    scan = scan_meshes([place_on_table(make_box(size))], elevation=0.8)
    for scans in (
        [scan],
        [Scan(scan.points)],
        [Scan(sample_mesh_surface(make_box(size), 3000, np.random.default_rng(0)))],
    ):
        scene = fit_scene(scans)
        assert scene.support is None
        assert count_parts(scene) == [1]


def test_touching_and_stacked_objects_are_told_apart():
    base = place_on_table(make_box((0.14, 0.2, 0.06)))
    meshes = [
        base,
        place_on_table(CAN, y=0.03, z=0.06),
        place_on_table(transform_mesh(CARTON, pan=1.2), y=-0.146),
        place_on_table(CAN, y=0.135),
    ]
    scene = fit_scene([scan_meshes([TABLE, *meshes])])
    assert count_parts(scene) == [1, 1, 1, 1]
    for mesh in meshes:
        assert min(np.linalg.norm(part.centre - mesh.bounds.mean(axis=0)) for part in scene.parts) < 0.03


@pytest.mark.parametrize("mesh", [make_drill(), make_slab_on_legs(), make_cup(0.045, 0.1)])
def test_an_object_of_several_parts_is_one_object_and_leaves_seen_space_empty(mesh):
    scans = [scan_meshes([TABLE, place_on_table(mesh)], azimuth) for azimuth in (0.5, 2.6, 4.7)]
    scene, free_space = fit_scene(scans), FreeSpace(scans)
    assert len(scene.objects) == 1
    assert len(scene.parts) > 1 or scene.parts[0].cavity is not None
    assert_on_the_table(scene)
    for points, _, areas in (part.surface() for part in scene.parts):
        assert areas[free_space.compute_clearance(points) > 0.015].sum() < 0.1 * areas.sum()


def test_a_small_object_beside_a_large_one_is_kept():
    meshes = [
        TABLE,
        place_on_table(make_box((0.1, 0.2, 0.2)), y=0.12),
        place_on_table(make_box((0.025, 0.025, 0.025)), -0.1, -0.1),
    ]
    _, die = fit_scene([scan_meshes(meshes)]).objects
    assert die.parts[0].centre == pytest.approx(TABLE_TOP + np.array([-0.1, -0.1, 0.0125]), abs=0.008)


def test_varied_tabletops_are_modelled_and_separated():
    frames = [Tabletop.simulate_layout(layout, seed) for layout in LAYOUTS for seed in (100, 101)]
    scenes = [fit_scene([frame.scan]) for frame in frames]
    modelled, alone = np.hstack([frame.score_scene(scene) for frame, scene in zip(frames, scenes, strict=True)])
    assert modelled.mean() >= 0.85
    assert alone.mean() >= 0.75
    assert sum(len(scene.parts) for scene in scenes) <= 2 * len(modelled)
    for scene in scenes:
        assert_on_the_table(scene)


def test_the_mannequin_stays_one_object_with_the_same_limbs_as_views_are_added():
    figure, scans, scenes = place_on_table(make_mannequin()), [], [None]
    world, rng = World(None, [TABLE, figure]), np.random.default_rng(0)
    for azimuth in (0.3, 3.0, 4.4, 1.7, 5.5):
        scans.append(scan_world(world, make_orbit_pose(azimuth, 0.4, 0.7, 0.2), rng, RANGE_CAMERA))
        scenes.append(fit_scene(scans, scenes[-1]))
    (first,), *_, (last,) = (scene.objects for scene in scenes[2:])
    assert first.id == last.id
    assert 10 <= len(last.parts) <= 12
    assert np.mean(compute_distances_to_parts(last.parts, sample_mesh_surface(figure, 400, rng)) < 0.004) > 0.95
    centres = dict(zip(first.part_ids, (part.centre for part in first.parts), strict=True))
    kept = [
        np.linalg.norm(centres[i] - p.centre) for i, p in zip(last.part_ids, last.parts, strict=True) if i in centres
    ]
    assert len(kept) >= 9
    assert max(kept) < 0.025


def test_the_ids_of_a_removed_object_are_not_used_again(pair):
    both = fit_scene([scan_meshes([TABLE, *pair])])
    carton = fit_scene([scan_meshes([TABLE, pair[0]])], both)
    again = fit_scene([scan_meshes([TABLE, pair[0], place_on_table(CAN, -0.1, -0.2)])], carton)
    assert carton.objects[0].id == again.objects[0].id == both.objects[0].id
    assert carton.objects[0].part_ids == again.objects[0].part_ids == both.objects[0].part_ids
    assert min(again.objects[1].id, *again.objects[1].part_ids) >= both.next_id


def test_a_scene_does_not_depend_on_frame_unit_or_the_order_of_points(pair):
    scan, rotation, shift = (
        scan_meshes([TABLE, *pair]),
        compute_head_rotation(2.0, 1.0, -0.7),
        np.array([1e6, 2e6, -3e6]),
    )
    points = np.random.default_rng(0).permutation(scan.points)
    here = fit_scene([scan])
    there = fit_scene([Scan(1000 * points @ rotation.T + shift, 1000 * rotation @ scan.origin + shift)])
    assert count_parts(there) == [1, 1]
    assert there.support.normal == pytest.approx(rotation @ here.support.normal, abs=2e-3)
    for ours, theirs in zip(here.parts, there.parts, strict=True):
        assert (theirs.centre - shift) @ rotation / 1000 == pytest.approx(ours.centre, abs=0.003)


def test_missing_returns_written_as_the_origin_and_empty_scans_are_ignored(pair):
    scan = scan_meshes([TABLE, *pair])
    padded = Scan(np.vstack([scan.points, np.tile(scan.origin, (30_000, 1))]), scan.origin)
    assert count_parts(fit_scene([padded, Scan(np.full((10, 3), np.nan), scan.origin)])) == [1, 1]


def test_no_points_are_refused():
    for scans in ([], [Scan(np.full((480, 640, 3), np.nan))]):
        with pytest.raises(GazeError, match="at least 20 finite points"):
            fit_scene(scans)


@pytest.mark.parametrize("name", ["milk.pcd", "icub_box.xyz", "icub_cleanser.xyz"])
def test_a_real_lone_object_has_no_support(public_data, name):
    cloud = read_cloud(public_data / "clouds" / name)
    scene = fit_scene([Scan(cloud.points, cloud.origin)])
    assert scene.support is None
    assert count_parts(scene) in ([1], [2], [3])


@pytest.mark.parametrize(
    ("name", "objects"),
    [
        ("tabletop/test0", 2),
        ("tabletop/test17", 3),
        ("tabletop/test33", 4),
        ("clouds/table_scene_mug_stereo_textured", 1),
    ],
)
def test_real_tables_hold_the_right_number_of_objects(public_data, name, objects):
    cloud = read_cloud(public_data / f"{name}.pcd")
    assert len(fit_scene([Scan(cloud.points, cloud.origin)]).objects) == objects
