import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.views import SMALL_CAMERA, get_room

from active_gaze.simulator.noise import PixelNoise
from active_gaze.simulator.objects import make_box, make_cylinder, make_ellipsoid
from active_gaze.simulator.rooms import WALLS, load_panorama_room
from active_gaze.simulator.stage import head_pose
from active_gaze.simulator.world import World
from gaze_common.errors import GazeError
from gaze_common.rotations import look_at

pans, tilts = st.floats(-math.pi, math.pi), st.floats(-1.5, 1.5)


def unproject_to_world(depth, pose):
    points = SMALL_CAMERA.unproject_depth(depth)[np.isfinite(depth)]
    return points @ pose[:3, :3].T + pose[:3, 3]


@given(pans, tilts)
def test_every_ray_ends_inside_the_room(pan, tilt):
    pose = head_pose(pan, tilt)
    depth = get_room().depth(SMALL_CAMERA, pose)
    points = unproject_to_world(depth, pose)
    assert np.isfinite(depth).all()
    assert (points > WALLS[0] - 1e-4).all() and (points < WALLS[1] + 1e-4).all()


@given(pans, tilts)
def test_depth_lies_on_the_near_side_of_a_ball(pan, tilt):
    position = -0.5 * head_pose(pan, tilt)[:3, 2]
    pose = look_at(position, np.zeros(3))
    points = unproject_to_world(World(None, [make_ellipsoid(0.1)]).depth(SMALL_CAMERA, pose), pose)
    assert np.linalg.norm(points, axis=1) == pytest.approx(0.1, abs=1e-3)
    assert (points @ position > 0).all()
    assert len(points) == pytest.approx(math.pi * SMALL_CAMERA.fx**2 * 0.1**2 / (0.5**2 - 0.1**2), rel=0.02)


@pytest.mark.parametrize(
    ("mesh", "volume"),
    [(make_box((1, 2, 3)), 6), (make_cylinder(1, 2), 2 * math.pi), (make_ellipsoid(1.0), 4 / 3 * math.pi)],
)
def test_meshes_are_closed_and_face_outwards(mesh, volume):
    assert np.linalg.det(mesh.vertices[mesh.faces]).sum() / 6 == pytest.approx(volume, rel=0.02)


@pytest.mark.parametrize(
    ("camera", "pan"),
    [
        (SMALL_CAMERA, 0.15),
        (replace(SMALL_CAMERA, distortion=(-0.2, 0.05, 0.0, 0.0, 0.0)), 0.15),
        (replace(SMALL_CAMERA, model="equidistant"), 0.15),
        (replace(SMALL_CAMERA.resized(1280, 960), fx=360.0, fy=360.0, model="equidistant"), 2.15),
    ],
    ids=["pinhole", "barrel", "fisheye", "94 degrees off a fisheye's axis"],
)
def test_a_panorama_pixel_is_rendered_at_its_projection(tmp_path, camera, pan):
    panorama = np.zeros((1024, 2048, 3), np.uint8)
    panorama[453:457, 850:854] = 255
    cv2.imwrite(str(tmp_path / "spot.png"), panorama)
    direction = head_pose(math.pi * (1 - 852 / 1024), math.pi * (0.5 - 455 / 1024))[:3, 2]
    pose = head_pose(pan, -0.1)
    image = World(load_panorama_room(tmp_path / "spot.png", table=False)).colour(camera, pose)
    moments = cv2.moments(image[..., 0].copy())
    expected = camera.project_points(direction[None] @ pose[:3, :3])[0]
    assert np.array([moments["m10"], moments["m01"]]) / moments["m00"] == pytest.approx(expected, abs=0.2)


def test_an_ordinary_photograph_and_a_mesh_in_millimetres_are_refused(tmp_path):
    cv2.imwrite(str(tmp_path / "snap.png"), np.zeros((480, 640), np.uint8))
    with pytest.raises(GazeError, match="twice as wide"):
        World.staged(panorama=tmp_path / "snap.png")
    (tmp_path / "big.obj").write_text("v 0 0 0\nv 120 0 0\nv 0 80 0\nv 0 0 50\nf 1 2 3\nf 1 2 4\nf 1 3 4\nf 2 3 4\n")
    with pytest.raises(GazeError, match="120 long"):
        World.staged(mesh=tmp_path / "big.obj")


def test_pixel_noise_has_the_stated_sigma_and_differs_between_frames():
    pixel_noise, grey = PixelNoise(sigma=3.0), np.full((120, 160), 100, np.uint8)
    first, second = pixel_noise.add_noise(grey).astype(float), pixel_noise.add_noise(grey).astype(float)
    assert (first.mean(), first.std()) == pytest.approx((100, 3), abs=0.1)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.05
