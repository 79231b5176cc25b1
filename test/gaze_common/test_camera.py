import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaze_common.camera import Camera
from gaze_common.errors import GazeError

LENSES = [
    ("plumb_bob", ()),
    ("plumb_bob", (-0.36, 0.11, 0.001, 0.0005, 0.0)),
    ("rational_polynomial", (0.5, -2.6, 0.0007, -0.0002, 1.5, 0.38, -2.4, 1.43)),
    ("equidistant", (-0.01, 0.04, -0.04, 0.007)),
    ("equidistant", ()),
]


def build_camera(model, distortion):
    return Camera(640, 480, 440.0, 437.0, 305.0, 243.0, distortion, model)


@pytest.mark.parametrize(("model", "distortion"), LENSES)
def test_projection_is_opencvs(model, distortion):
    camera, zero = build_camera(model, distortion), np.zeros(3)
    points = np.random.default_rng(0).uniform((-1, -1, 2), (1, 1, 3), (50, 3))
    project = cv2.fisheye.projectPoints if model == "equidistant" else cv2.projectPoints
    expected = project(points[None], zero, zero, camera.matrix, np.array(distortion or [0.0] * 4))[0]
    np.testing.assert_allclose(camera.project_points(points), expected.reshape(-1, 2), atol=1e-6)


@pytest.mark.parametrize(("model", "distortion"), LENSES)
def test_rays_invert_projection_into_the_corners(model, distortion):
    camera = build_camera(model, distortion)
    pixels = np.array([(x, y) for x in (0, 100, 305, 639) for y in (0, 243, 479)])
    np.testing.assert_allclose(camera.project_points(camera.compute_plane_points(pixels)), pixels, atol=1e-5)


@given(st.floats(0, np.radians(110)), st.floats(-np.pi, np.pi))
def test_a_fisheye_round_trips_unit_rays_past_90_degrees(angle, azimuth):
    camera = build_camera("equidistant", (0.02, -0.004, 0.0002))
    ray = np.array([np.sin(angle) * np.cos(azimuth), np.sin(angle) * np.sin(azimuth), np.cos(angle)])
    assert camera.compute_unit_rays(camera.project_points(3 * ray)) == pytest.approx(ray, abs=1e-7)


def test_a_fisheyes_field_of_view_may_exceed_180_degrees():
    focal_length = 640 / np.radians(185)
    camera = Camera(640, 480, focal_length, focal_length, 319.5, 239.5, (), "equidistant")
    assert np.degrees(camera.fov) == pytest.approx((185, 185 * 3 / 4))


@pytest.mark.parametrize(("model", "distortion"), LENSES)
def test_point_and_ray_jacobians_match_finite_differences(model, distortion):
    camera, pixels = build_camera(model, distortion), np.array([(305.0, 243.0), (40.0, 400.0), (600.0, 90.0)])
    rays = camera.compute_unit_rays(pixels)
    for function, inputs, step, jacobian in (
        (camera.project_points, rays, 1e-5, camera.compute_point_jacobian(rays)),
        (camera.compute_unit_rays, pixels, 0.1, camera.compute_ray_jacobian(rays)),
    ):
        differences = [function(inputs + each) - function(inputs - each) for each in step * np.eye(inputs.shape[1])]
        assert jacobian == pytest.approx(np.dstack(differences) / (2 * step), abs=1e-5 * np.abs(jacobian).max())


def test_the_result_is_nan_behind_the_camera_or_beyond_the_lens_model():
    camera = build_camera("plumb_bob", (-0.6, 0, 0, 0, 0))
    assert np.isnan(camera.project_points(np.array([[0.0, 0.0, -1.0]]))).all()
    assert np.isnan(camera.compute_plane_points(np.array([[639.0, 479.0]]))[0, :2]).all()


def test_depth_is_measured_along_z_at_any_scale_of_the_image():
    camera = Camera.from_fov(8, 6, np.pi / 2)
    points = camera.unproject_depth(np.full((3, 4), 2.0))
    np.testing.assert_allclose(points[0, 0], (-1.5, -1.0, 2.0))
    with pytest.raises(GazeError, match="for 8x6 images, not 8x4"):
        camera.unproject_depth(np.ones((4, 8)))


@pytest.mark.parametrize(
    ("model", "distortion", "cause"),
    [("fov", (0.9,), "none of"), ("equidistant", (0.1,) * 5, "too many"), ("plumb_bob", (np.nan,), "finite")],
)
def test_unusable_lenses_are_refused(model, distortion, cause):
    with pytest.raises(GazeError, match=cause):
        build_camera(model, distortion)
