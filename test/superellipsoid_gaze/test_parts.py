"""One object as a few parts."""

from itertools import count

import numpy as np
import pytest
from support.tabletops import (
    compute_distances_to_parts,
    compute_spurious_fraction,
    make_drill,
    make_orbit_pose,
    make_slab_on_legs,
    sample_mesh_surface,
    scan_world,
)

from active_gaze.simulator.objects import Mesh, make_box, make_cylinder, make_ellipsoid, make_mannequin
from active_gaze.simulator.stage import RANGE_CAMERA, TABLE_TOP
from active_gaze.simulator.world import World
from gaze_common.errors import GazeError
from gaze_common.formats.meshes import read_mesh
from gaze_common.rotations import compute_head_rotation
from superellipsoid_gaze import Scan, fit, fit_parts, fit_scene, next_view
from superellipsoid_gaze.scene.identity import match_ids

SOLIDS = {"ball": make_ellipsoid(0.05), "box": make_box((0.05, 0.12, 0.2)), "can": make_cylinder(0.035, 0.12)}


def sample_noisy_surface(mesh, seed=0, noise=5e-4):
    return sample_mesh_surface(mesh, 4000, np.random.default_rng(seed), noise)


def scan_views(mesh, count):
    world, rng = World(None, [mesh.move_base_to(TABLE_TOP)]), np.random.default_rng(0)
    return [
        scan_world(world, make_orbit_pose(0.6 + 2.1 * rotation, 0.5, 0.6), rng, RANGE_CAMERA)
        for rotation in range(count)
    ]


@pytest.fixture(scope="module")
def drill_points():
    return sample_noisy_surface(make_drill())


@pytest.mark.parametrize("name", SOLIDS)
def test_a_simple_solid_stays_one_part(name):
    for scans in ([Scan(sample_noisy_surface(SOLIDS[name]))], scan_views(SOLIDS[name], 1), scan_views(SOLIDS[name], 3)):
        assert len(fit_parts(scans)) == 1


@pytest.mark.parametrize("distance", [0.3, 0.4, 0.7])
def test_a_close_view_does_not_split_a_bulging_box(distance):
    carton = make_box((0.04, 0.09, 0.175)).move_base_to((0, 0, 0))
    carton = Mesh(carton.vertices * (1 - carton.vertices[:, 2:] * (0.8, 0, 0)), carton.faces)  # 6 mm thinner at the top
    world, rng = World(None, [carton.move_base_to(TABLE_TOP)]), np.random.default_rng(0)
    scans = [
        scan_world(world, make_orbit_pose(0.6 + 2.1 * rotation, 0.5, distance), rng, RANGE_CAMERA)
        for rotation in range(3)
    ]
    assert len(fit_parts(scans)) == 1


@pytest.mark.parametrize("function", [fit, fit_parts, fit_scene, lambda scans: next_view(scans, np.eye(3))])
@pytest.mark.parametrize("scans", [Scan(np.eye(3)), np.eye(3), [np.eye(3)]])
def test_anything_but_a_list_of_scans_is_refused(function, scans):
    with pytest.raises(GazeError, match="list of scans"):
        function(scans)


@pytest.mark.parametrize("noise", [0, 1e-3, 3e-3])
def test_noise_does_not_split_a_ball(noise):
    (part,) = fit_parts([Scan(sample_mesh_surface(make_ellipsoid(0.05), 20_000, np.random.default_rng(1), noise))])
    assert part.size == pytest.approx([0.05] * 3, abs=1e-3)


def test_thin_legs_under_a_slab_are_found():
    points = sample_noisy_surface(make_slab_on_legs())
    slab, *legs = fit_parts([Scan(points)])
    assert np.sort(slab.size) == pytest.approx([0.01, 0.1, 0.14], abs=2e-3)
    assert {tuple(leg.centre[:2].round(2)) for leg in legs} == {(x, y) for x in (-0.11, 0.11) for y in (-0.07, 0.07)}
    assert len(legs) <= 5
    assert max(np.median(leg.size) for leg in legs) < 0.008
    assert np.mean(compute_distances_to_parts(legs, points[points[:, 2] < 0.15]) < 0.004) > 0.8


@pytest.mark.parametrize(("mesh", "min_parts", "max_parts"), [(make_drill(), 3, 5), (make_mannequin(), 9, 12)])
def test_many_parts_fit_closely_without_spurious_surface(mesh, min_parts, max_parts):
    parts = fit_parts([Scan(sample_noisy_surface(mesh))])
    truth = sample_mesh_surface(mesh, 8000, np.random.default_rng(1))
    assert min_parts <= len(parts) <= max_parts
    assert np.mean(compute_distances_to_parts(parts, truth[:500]) < 0.004) > 0.9
    assert compute_spurious_fraction(parts, truth) < 0.05


def test_a_scanned_drill_takes_a_few_parts(public_data):
    mesh = Mesh(*read_mesh(public_data / "meshes" / "power_drill.obj"))
    parts = fit_parts([Scan(sample_noisy_surface(mesh))])
    assert 3 <= len(parts) <= 6
    assert np.mean(compute_distances_to_parts(parts, sample_noisy_surface(mesh, 1, 0)[:500]) < 0.004) > 0.9


def test_views_complete_an_object_and_its_parts_keep_their_order():
    scans = scan_views(make_drill(), 3)
    first = fit_parts(scans[:1])
    assert np.mean(compute_distances_to_parts(first, scans[0].points[::10]) < 0.004) > 0.9
    second = fit_parts(scans, previous=first[::-1])
    assert (
        np.mean(
            compute_distances_to_parts(
                second, sample_noisy_surface(make_drill().move_base_to(TABLE_TOP), noise=0)[:500]
            )
            < 0.004
        )
        > 0.9
    )
    for old, new in zip(first[::-1], second, strict=False):
        assert np.linalg.norm(old.centre - new.centre) < 0.02


def test_outliers_get_no_parts(drill_points):
    outliers = np.random.default_rng(0).uniform(
        drill_points.min(axis=0) - 0.04, drill_points.max(axis=0) + 0.04, (1700, 3)
    )
    parts = fit_parts([Scan(np.vstack([drill_points, outliers, [(1e9, 0, 0), (0, 1e30, 0)]]))])
    assert 3 <= len(parts) <= 5
    assert compute_spurious_fraction(parts, drill_points) < 0.08


def test_parts_move_with_the_frame_and_the_unit(drill_points):
    rotation, shift = compute_head_rotation(1.0, -0.4, 2.0), np.array([1e6, -2e6, 5e5])
    here, there = fit_parts([Scan(drill_points)]), fit_parts([Scan(1000 * drill_points @ rotation.T + shift)])
    assert abs(len(here) - len(there)) <= 1  # rounding may decide a marginal part
    near = compute_distances_to_parts(here, drill_points[:500])
    far = compute_distances_to_parts(there, 1000 * drill_points[:500] @ rotation.T + shift) / 1000
    assert np.quantile(np.abs(near - far), 0.9) < 0.0015


@pytest.mark.parametrize(
    ("points", "cause"),
    [(np.zeros((0, 3)), "at least 20"), (np.ones((300, 3)), "distinct"), (np.outer(range(300), (1, 2, 3)), "line")],
)
def test_degenerate_points_are_refused(points, cause):
    with pytest.raises(GazeError, match=cause):
        fit_parts([Scan(points)])


def test_an_id_goes_to_the_larger_half_of_a_split_and_is_never_shared():
    old = {7: np.arange(100), 9: np.arange(100, 150), 4: np.arange(0)}
    new = [np.arange(30), np.arange(30, 100), np.arange(100, 900), np.arange(900, 950)]
    assert match_ids(old, new, count(20)) == [20, 7, 9, 21]


def test_missing_returns_written_as_the_sensors_position_are_dropped():
    points = np.vstack(
        [np.zeros((300_000, 3)), sample_noisy_surface(make_ellipsoid(0.05))[:400] + np.array([0, 0, 0.6])]
    )
    assert len(Scan(points, np.zeros(3)).points) == 400
