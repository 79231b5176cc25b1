from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.views import SMALL_CAMERA, render_view

from gaze_common.camera import Camera
from pan_tilt_pose.calibration.alignment.matching import STATE_SIZE, track_patches
from pan_tilt_pose.calibration.alignment.pyramid import REDUCED_PIXEL_COUNT, Pyramid, reduce_frame
from pan_tilt_pose.calibration.alignment.template import build_template
from pan_tilt_pose.calibration.keyframe import Keyframe
from pan_tilt_pose.calibration.reprojection import PointMatches, reproject_matches
from pan_tilt_pose.calibration.rig import Rig

RIG = Rig(SMALL_CAMERA, roll=0.1, yaw=0.03, lens_offset=(0.01, -0.02, 0.03), label_gains=(-1.0, 1.01), tilt_zero=0.2)
CAMERAS = [
    replace(SMALL_CAMERA, distortion=(-0.2, 0.05, 0.002, -0.003, 0.01)),
    replace(SMALL_CAMERA, distortion=(0.3, 0, 1e-3, 0, 0, 0.5, 0.1, 0.02), model="rational_polynomial"),
    replace(SMALL_CAMERA, fx=99.0, fy=99.0, distortion=(0.02, -0.002), model="equidistant"),
]
parametrize_camera = pytest.mark.parametrize("camera", CAMERAS, ids=lambda camera: camera.model)


@parametrize_camera
def test_reprojection_jacobians_match_finite_differences(camera):
    rng = np.random.default_rng(0)
    views, pixels = np.zeros(20, int), rng.uniform(40, 200, (2, 20, 2))
    matches = PointMatches(views, views + 1, views, *pixels, rng.normal(size=(20, 2, 2)))

    def reproject_parameters(parameters):
        mount, intrinsics, source, target = np.split(parameters, [4, -7, -3])
        rig = replace(RIG, camera=camera.replace_intrinsics(intrinsics), lens_offset=tuple(mount[:3]), yaw=mount[3])
        return reproject_matches(rig, np.array([source[:3], target]), source[3:], matches)

    parameters = np.r_[RIG.lens_offset, RIG.yaw, camera.intrinsics, 0.5, 0.3, 0.1, 1.2, 0.7, 0.2, 0.12]
    _, *jacobians = reproject_parameters(parameters)
    for column, step in enumerate(1e-4 * np.eye(len(parameters))):
        expected = (reproject_parameters(parameters - step)[0] - reproject_parameters(parameters + step)[0]) / 2e-4
        assert np.dstack(jacobians)[..., column] == pytest.approx(expected, abs=2e-3 * np.abs(expected).max())


@parametrize_camera
@given(st.floats(-7, 7), st.floats(-2, 2), st.floats(-3, 3))
def test_the_kernels_project_a_keyframes_patches_onto_their_own_pixels(camera, pan, tilt, roll):
    rig = replace(RIG, camera=camera)
    keyframe = Keyframe.from_image(render_view(0, 0), np.array([pan, tilt, roll]), np.zeros((2, 2)))
    template, state = build_template(keyframe, rig), np.r_[keyframe.orientation, np.zeros(STATE_SIZE - 3)]
    tracks = track_patches(Pyramid.from_image(keyframe.image).levels[0], 0, template, rig.kernel_rig, state)
    assert tracks[:, 0].min() > 0.99
    # In standard deviations, since a straight edge does not constrain motion along itself.
    (x, y), (xx, xy, yy) = (tracks[:, 1:3] - template.pixels[: len(tracks)]).T, tracks[:, 3:].T
    assert np.sqrt(xx * x * x + 2 * xy * x * y + yy * y * y).max() < 0.2


@parametrize_camera
def test_a_rig_round_trips_through_its_arrays(camera):
    rig = replace(RIG, camera=camera, roll_sigma=0.01, deformation_sigmas=(0.1, 0.2, 0.3, 0.4, 0.5))
    assert Rig.from_arrays(rig.to_arrays(), camera.width, camera.height) == rig


@given(st.floats(-4, 4), st.floats(-2, 2))
def test_labels_and_orientations_are_inverses(pan, tilt):
    assert RIG.to_labels(RIG.to_orientations(np.array([pan, tilt]))) == pytest.approx([pan, tilt])


@pytest.mark.parametrize("size", [(160, 120), (321, 243), (752, 480), (1080, 1920), (3840, 2160)])
def test_reduction_keeps_the_geometry_of_camera_resized(size):
    camera, (width, height) = Camera.from_fov(*size, 1.0), size
    blob = np.array([0.8 * width, 0.3 * height])
    horizontal, vertical = (
        np.exp(-(((np.arange(side) - position) / (0.03 * width)) ** 2))
        for side, position in zip(size, blob, strict=True)
    )
    reduced = reduce_frame(np.rint(255 * np.outer(vertical, horizontal)).astype(np.uint8))
    centre = [np.average(np.arange(len(sums)), weights=sums) for sums in (reduced.sum(axis=0), reduced.sum(axis=1))]
    assert reduced.size == pytest.approx(REDUCED_PIXEL_COUNT, rel=0.05)
    assert centre == pytest.approx(
        camera.resized(*reduced.shape[::-1]).project_points(camera.compute_plane_points(blob)), abs=0.05
    )


@pytest.mark.parametrize("sigma", [1, 3, 8])
def test_noise_is_measured(sigma):
    image = np.rint(np.linspace(60, 180, 320) + np.random.default_rng(0).normal(0, sigma, (240, 320))).astype(np.uint8)
    assert Pyramid.from_image(image).noise_sigma == pytest.approx(sigma, rel=0.15)


@given(st.integers(17, 60), st.integers(17, 60), st.integers(0, 99))
def test_the_pyramid_equals_that_of_opencv(height, width, seed):
    image = np.random.default_rng(seed).integers(256, size=(height, width), dtype=np.uint8)
    levels, expected = Pyramid.from_image(image).levels, image.astype(np.float32)
    assert levels[0] == pytest.approx(cv2.GaussianBlur(expected, (3, 3), 0), abs=1e-3)
    for level in levels[1:]:
        assert level == pytest.approx(expected := cv2.pyrDown(expected), abs=1e-3)
