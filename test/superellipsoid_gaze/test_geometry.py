import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.solids import make_upright_shape, sample_shape

from gaze_common.errors import GazeError
from superellipsoid_gaze import Plane, Scan, Superellipsoid
from superellipsoid_gaze.shapes.geometry import sample_sphere
from superellipsoid_gaze.shapes.vectors import compute_norms

rngs = st.integers(0, 2**32).map(np.random.default_rng)


def evaluate_inside_outside(shape, points):
    """The function f, as printed."""
    (x, y, z), (e1, e2) = np.abs(shape.to_body(points) / shape.size).T, shape.exponents
    return (x ** (2 / e2) + y ** (2 / e2)) ** (e2 / e1) + z ** (2 / e1)


@given(rngs)
def test_the_gauge_is_a_power_of_the_inside_outside_function(rng):
    shape = sample_shape(rng)
    points = rng.normal(shape.centre, 0.1, (100, 3))
    assert shape.gauge(points) == pytest.approx(
        evaluate_inside_outside(shape, points) ** (shape.exponents[0] / 2), rel=1e-5
    )


def test_a_sharp_box_stays_finite_at_its_centre_on_its_axes_and_far_away():
    shape = make_upright_shape((1, 2, 3), (0.001, 0.001))
    points = np.array([[0, 0, 0], [1, 0, 0], [0, 0, -3], [1e6, 1e6, 0]])
    assert shape.gauge(points) == pytest.approx([0, 1, 1, 1e6], rel=1e-5, abs=1e-9)
    assert shape.normals(points[1:3]) == pytest.approx(np.array([[1, 0, 0], [0, 0, -1]]), abs=1e-6)
    assert shape.distance(points[:1]) == pytest.approx(1, rel=1e-3)


@given(rngs)
def test_samples_mesh_and_volume_agree_by_the_divergence_theorem(rng):
    shape = sample_shape(rng)
    points, normals, areas = shape.surface(2000)
    assert evaluate_inside_outside(shape, points) == pytest.approx(1, abs=1e-3)
    assert np.sum((points - shape.centre) * normals, axis=1) @ areas / 3 == pytest.approx(shape.volume, rel=0.01)
    vertices, faces = shape.mesh(24)
    assert np.linalg.det((vertices - shape.centre)[faces]).sum() / 6 == pytest.approx(shape.volume, rel=0.01)


def test_random_samples_are_uniform_by_area():
    points = make_upright_shape((1, 1, 4), (0.02, 0.02)).sample(3000, np.random.default_rng(0))
    assert np.mean(np.abs(points[:, 2]) > 3.95) == pytest.approx(8 / 72, abs=0.02)


@given(rngs)
@example(np.random.default_rng(51666))  # a point off a ridge
def test_nearest_points_and_extents_agree_with_a_dense_mesh(rng):
    shape = sample_shape(rng)
    points, surface = rng.normal(shape.centre, 0.06, (40, 3)), shape.mesh(40)[0]
    closest_points, by_search = shape.nearest(points), np.linalg.norm(points[:, None] - surface, axis=2).min(axis=1)
    assert shape.gauge(closest_points) == pytest.approx(1, abs=1e-5)
    assert np.all(compute_norms(points - closest_points) < 1.05 * by_search + 1e-4)
    directions = sample_sphere(20)
    assert shape.compute_extent(directions) == pytest.approx(
        ((surface - shape.centre) @ directions.T).max(axis=0), rel=0.03
    )


@given(rngs)
def test_rays_stop_at_the_first_surface(rng):
    shape = sample_shape(rng)
    origin = shape.centre + np.array([0.1, 0.4, 0.2])
    points, normals, _ = shape.surface(100)
    ranges = compute_norms(points - origin)
    rays = (points - origin) / ranges[:, None]
    facing, hits = np.sum(rays * normals, axis=1), shape.cast(origin, rays)
    assert hits[facing < -0.1] == pytest.approx(ranges[facing < -0.1], abs=1e-4)
    assert np.all(hits[facing > 0.1] < ranges[facing > 0.1])
    assert np.isnan(shape.cast(origin, -rays)).all()
    assert not shape.cast(shape.centre, rays).any()


@pytest.mark.parametrize(
    ("size", "exponents"), [((1, 0, 1), (1, 1)), ((1, 1, 1), (1, 2.1)), ((1, math.nan, 1), (1, 1))]
)
def test_impossible_shapes_are_refused(size, exponents):
    with pytest.raises(GazeError, match="superellipsoid"):
        Superellipsoid(size, exponents, np.eye(4))


def test_a_scan_drops_missing_points_with_their_sigmas():
    image = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    image[0, 1, 2] = np.nan
    scan = Scan(image, [0, 0, 0], sigma=[[1, np.nan], [3, 4]])
    assert scan.points[:, 0].tolist() == [0, 6, 9]
    assert scan.select_points([2, 0]).sigma.tolist() == [4, 1]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"points": np.ones((3, 5))}, r"\(N, 3\)"),
        ({"origin": [0, math.nan, 0]}, "origin"),
        ({"sigma": 0.0}, "positive"),
        ({"sigma": [1, 2]}, "2 sigmas"),
        ({"pose_covariance": np.eye(6)}, "needs its origin"),
        ({"origin": [0, 0, 0], "pose_covariance": -np.eye(6)}, "negative"),
    ],
)
def test_bad_scans_are_refused_with_the_cause(fields, cause):
    with pytest.raises(GazeError, match=cause):
        Scan(**{"points": np.ones((5, 3))} | fields)


def test_a_plane_measures_in_metres_whatever_its_normal_s_length():
    assert Plane([0, 0, 2], 1).compute_heights(np.array([[5, 5, 2]])) == pytest.approx(1.5)
