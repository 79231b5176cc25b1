"""Which views the explorer stores, given blank frames, occluders and changes of the scene."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.looks import (
    CAMERA,
    TABLE,
    make_pose,
    make_scene,
    make_solid,
    make_surrounding_poses,
    render_depth,
    render_scan,
)

from gaze_common.errors import GazeError
from superellipsoid_gaze import FreeSpace, Planner, Scan, Sensor, fit_scene, next_view
from superellipsoid_gaze.planning.changes import Change, classify_change
from superellipsoid_gaze.planning.explorer import Explorer
from superellipsoid_gaze.planning.frames import scan_of_depth

CAN = make_solid((0.04, 0.04, 0.07), (0, 0, 0.07), (0.2, 1.0))
MOVED_CAN = make_solid(CAN.size, (0, 0.15, 0.07), CAN.exponents)
RESTING_POSE, OTHER_POSE = make_pose(0.6, 0.1, 0.35, CAN.centre), make_pose(-0.3, 0.5, 0.4)


def make_occluder(y=0.05):
    return make_solid((0.03, 0.06, 0.2), (0.25, y, 0.2), (0.5, 0.5))


def make_explorer(solids=(CAN,), support=TABLE, **options):
    """`solids` are those in the second view, where the sensor then rests."""
    explorer = Explorer(**options)
    explorer.add_view(render_scan([CAN], OTHER_POSE, support), OTHER_POSE)
    explorer.add_view(render_scan(solids, RESTING_POSE, support), RESTING_POSE)
    return explorer


def stream_frames(explorer, frames, support=TABLE):
    """Each frame is a list of solids; they are 0.5 s apart."""
    for index, solids in enumerate(frames):
        explorer.check_for_change(render_scan(solids, RESTING_POSE, support), RESTING_POSE, 0.5 * index)


def drop_points(scan, kept_count):
    return scan.select_points(np.random.default_rng(0).permutation(len(scan.points))[:kept_count])


def test_the_older_of_the_two_closest_views_is_evicted():
    explorer, positions = Explorer(max_views=3), [(0.5, 0, 0.3), (-0.5, 0, 0.3), (-0.5, 0.1, 0.3), (0, 0.5, 0.3)]
    for pose in (make_pose(*position) for position in positions):
        explorer.add_view(render_scan([CAN], pose, TABLE), pose)
    assert [tuple(scan.origin) for scan in explorer.scans] == [positions[0], *positions[2:]]


def test_a_full_store_of_views_ends_the_exploration_until_a_view_shows_a_new_object():
    ball = make_solid(0.05, (0, 0, 0.05), (1, 1))
    explorer, pose, view_count = Explorer(max_views=2), OTHER_POSE, 0
    while pose is not None and view_count < 12:
        explorer.add_view(render_scan([ball], pose, TABLE), pose)
        pose, view_count = explorer.update_plan().plan.pose, view_count + 1
    assert pose is None

    explorer.add_view(render_scan([ball, MOVED_CAN], RESTING_POSE, TABLE), RESTING_POSE)
    assert explorer.update_plan().plan.pose is not None


def test_an_evicted_scan_is_freed_without_the_garbage_collector():
    explorer, references = Explorer(max_views=2), []
    gc.disable()
    try:
        for pose in (RESTING_POSE, OTHER_POSE, make_pose(0, -0.5, 0.3)):
            explorer.add_view(render_scan([CAN], pose, TABLE), pose)
            references.append(weakref.ref(explorer.scans[-1]))
            explorer.update_plan()
        assert sum(reference() is not None for reference in references) == 2
    finally:
        gc.enable()


def test_a_blank_first_frame_gives_an_empty_scene_and_leaves_its_pose_new():
    explorer = Explorer()
    assert not explorer.add_view(render_scan([], RESTING_POSE), RESTING_POSE)
    assert explorer.update_plan().plan.reason == "there is no object in view"
    assert explorer.is_new_view(RESTING_POSE)


@pytest.mark.parametrize("point_count", [0, 5, 50, 300])
def test_nearly_blank_frames_neither_evict_nor_replace_views(point_count):
    explorer, pose = make_explorer(max_views=2), make_pose(0, -0.5, 0.3)
    stored = explorer.scans
    assert not explorer.add_view(drop_points(render_scan([CAN], pose, TABLE), point_count), pose)
    background = drop_points(render_scan([], RESTING_POSE, TABLE), point_count)
    for time in range(15):
        explorer.check_for_change(background, RESTING_POSE, time)
    stream_frames(explorer, 4 * [[CAN]])
    assert explorer.scans is stored


@given(st.integers(0, 19))
def test_blank_scans_do_not_change_the_unseen_fraction(point_count):
    scene, poses = make_scene([CAN], [RESTING_POSE]), make_surrounding_poses(6, target=CAN.centre)
    blank = [drop_points(render_scan([CAN], pose), point_count) for pose in poses]
    expected = Planner().plan(scene, make_surrounding_poses()).unseen
    assert Planner().plan(replace(scene, scans=(*scene.scans, *blank)), make_surrounding_poses()).unseen == expected


def test_a_few_points_cover_only_the_surface_near_them():
    scene = make_scene([CAN], [RESTING_POSE])
    sparse = drop_points(render_scan([CAN], make_pose(-0.6, -0.1, -0.2, CAN.centre)), 25)
    expected = Planner().plan(scene, make_surrounding_poses()).unseen
    assert (
        Planner().plan(replace(scene, scans=(*scene.scans, sparse)), make_surrounding_poses()).unseen > 0.8 * expected
    )


def test_a_few_valid_pixels_of_a_large_image_are_neither_surface_nor_free_space():
    speckle = replace(drop_points(render_scan([], RESTING_POSE, TABLE), 250), camera=CAMERA.resized(640, 480))
    scan = render_scan([CAN], OTHER_POSE, TABLE)
    assert not FreeSpace([speckle])
    assert fit_scene([scan, speckle]).parts[0].size == pytest.approx(fit_scene([scan]).parts[0].size)
    with pytest.raises(GazeError, match="the largest has 250"):
        fit_scene([speckle])


def test_next_view_does_not_stop_on_blank_scans_or_repeat_their_positions():
    scans, positions = [render_scan([CAN], RESTING_POSE)], make_surrounding_poses(30, target=CAN.centre)[:, :3, 3]
    indices = []
    for _ in range(5):
        indices.append(next_view(scans, positions))
        scans.append(Scan(np.empty((0, 3)), positions[indices[-1]]))
    assert None not in indices
    assert len(set(indices)) == 5


@pytest.mark.parametrize("support", [TABLE, None])
@pytest.mark.parametrize("positions", [18 * [0.05], 6 * [-0.1, -0.05, 0, 0.05, 0.1]], ids=["pausing", "pacing"])
def test_a_passer_by_changes_no_view(positions, support):
    explorer = make_explorer(support=support)
    stored = explorer.scans
    for frames in ([[CAN, make_occluder(y)] for y in positions], 4 * [[CAN]]):
        stream_frames(explorer, frames, support)
        assert explorer.scans is stored


def test_a_passer_by_in_a_stored_view_costs_only_that_view():
    explorer = make_explorer([CAN, make_occluder()])
    other, occluded = explorer.scans
    stream_frames(explorer, 4 * [[CAN]])
    assert explorer.scans[0] is other
    assert explorer.scans[1] is not occluded
    assert len(explorer.update_plan().scene.objects) == 1


def test_an_added_object_is_modelled_and_the_views_return_if_it_leaves():
    explorer = make_explorer()
    stored = explorer.scans
    stream_frames(explorer, 21 * [[CAN, MOVED_CAN]])
    assert len(explorer.update_plan().scene.objects) == 2
    stream_frames(explorer, [[CAN]])
    assert explorer.scans is stored
    assert len(explorer.update_plan().scene.objects) == 1


def test_a_moved_object_replaces_one_view_and_overrides_the_other_once_it_is_static():
    explorer = make_explorer()
    stream_frames(explorer, [[CAN], [MOVED_CAN], [CAN], [MOVED_CAN], [MOVED_CAN], [CAN]])
    assert len(explorer.scans) == 2
    stream_frames(explorer, 3 * [[MOVED_CAN]])
    (part,) = explorer.update_plan().scene.parts
    assert len(explorer.scans) == 2
    assert part.centre[1] == pytest.approx(0.15, abs=0.01)


def test_noise_and_lost_returns_are_no_change():
    before = render_scan([CAN], RESTING_POSE, TABLE)
    after = scan_of_depth(render_depth([CAN], RESTING_POSE, TABLE, noise=0.004), CAMERA, RESTING_POSE, Sensor())
    assert classify_change(before, after.select_points(slice(len(after.points) // 2))) is Change.NONE
