import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import looks
from support.solids import (
    add_outliers,
    compute_surface_error,
    make_upright_shape,
    observe_shape,
    sample_rotation,
    sample_shape,
    simulate_scan,
)

from gaze_common.errors import GazeError
from gaze_common.rotations import make_pose_matrix, rotation_from_quaternion
from superellipsoid_gaze import FreeSpace, Scan, Superellipsoid, describe, fit
from superellipsoid_gaze.fitting.fit import METRICS
from superellipsoid_gaze.fitting.levenberg_marquardt import linearise_residuals
from superellipsoid_gaze.fitting.packing import pack_blocks, unpack_row
from superellipsoid_gaze.fitting.residuals import BLOCK, DISTANCE, JACOBIAN

CAN = make_upright_shape((0.05, 0.035, 0.08), (0.4, 1.0))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def scan_whole_surface(shape, rng, noise=1e-3, count=1500):
    return [Scan(rng.normal(shape.sample(count, rng), noise))]


@pytest.mark.parametrize(
    ("views", "outliers", "min_successes"), [(0, 0.4, 29), (2, 0, 29), (2, 0.4, 28), (1, 0, 27), (1, 0.4, 25)]
)
def test_random_shapes_are_recovered_hidden_side_included(views, outliers, min_successes, rng):
    shapes = [sample_shape(rng) for _ in range(30)]
    assert (
        sum(compute_surface_error(shape, fit(observe_shape(shape, views, rng, outliers))) < 0.02 for shape in shapes)
        >= min_successes
    )


@pytest.mark.parametrize("metric", METRICS)
def test_every_metric_recovers_exact_points(metric, rng):
    model = fit(scan_whole_surface(CAN, rng, noise=0), metric=metric)
    assert model.size == pytest.approx(CAN.size, rel=1e-3)
    assert model.exponents == pytest.approx(CAN.exponents, abs=2e-3)
    assert not model.caveat


def compute_distances_and_jacobian(shape, points, metric):
    out, _ = linearise_residuals(np.r_[shape.vector, 1, 0], pack_blocks(points.T, 0.0, 1.0, 0.0), METRICS[metric])
    return unpack_row(out, DISTANCE, len(points)), [
        unpack_row(out, JACOBIAN + k * BLOCK, len(points)) for k in range(11)
    ]


@pytest.mark.parametrize("metric", METRICS)
def test_jacobians_match_finite_differences(metric, rng):
    shape = Superellipsoid((1, 0.7, 1.4), (0.6, 1.2), make_pose_matrix(sample_rotation(rng), np.zeros(3)))
    points = rng.normal(shape.sample(100, rng), 0.005 if metric == "robust" else 0.05)

    def compute_stepped_distances(step):
        move = make_pose_matrix(rotation_from_quaternion(np.r_[step[5:8] / 2, 1]), step[8:])
        perturbed = Superellipsoid(shape.size * (1 + step[:3]), shape.exponents + step[3:5], shape.pose @ move)
        return compute_distances_and_jacobian(perturbed, points, metric)[0]

    numerical = [
        (compute_stepped_distances(step) - compute_stepped_distances(-step)) / 2e-3 for step in 1e-3 * np.eye(11)
    ]
    assert (
        np.quantile(np.abs(np.subtract(compute_distances_and_jacobian(shape, points, metric)[1], numerical)), 0.99)
        < 3e-3
    )


def test_the_metrics_are_those_of_the_source():
    shape, point = make_upright_shape((1, 2, 4), (0.5, 1)), np.array([[0, 0, 8.0]])  # f = 2^4
    values = [compute_distances_and_jacobian(shape, point, metric)[0][0] for metric in ("D1", "D2", "D3", "D4")]
    assert values == pytest.approx([15, 3, 3 * 8**0.5, 4], rel=1e-5)


def test_d1_favours_a_large_first_exponent(rng):
    scans = scan_whole_surface(CAN, rng, noise=2e-3)
    assert fit(scans, metric="D1").exponents[0] > CAN.exponents[0] + 0.3
    assert fit(scans, metric="D4").exponents[0] == pytest.approx(CAN.exponents[0], abs=0.06)


def test_d2_favours_large_models(rng):
    scans = [simulate_scan(CAN, np.array([0.4, 0.3, 0.3]), rng)]
    robust, d4, d2 = (fit(scans, metric=metric).volume / CAN.volume for metric in ("robust", "D4", "D2"))
    assert robust == pytest.approx(1, abs=0.03)
    assert d2 > 1.15 * d4 > 1.15


def test_d3_favours_small_models(rng):
    scans = scan_whole_surface(CAN, rng, noise=3e-3)
    assert np.all(fit(scans, metric="D3").size < fit(scans, metric="D4").size - 3e-4)
    assert fit(scans, metric="D3").size.mean() < CAN.size.mean() - 3e-4


@pytest.mark.parametrize("metric", ["robust", "D4"])
def test_points_count_by_their_stated_sigma(metric, rng):
    larger = replace(CAN, size=CAN.size + 0.004)
    good, poor = (
        replace(scan_whole_surface(shape, rng)[0], sigma=sigma) for shape, sigma in ((CAN, 1e-3), (larger, 2e-2))
    )
    assert fit([good, poor], metric=metric).size == pytest.approx(CAN.size, abs=4e-4)


def transform_scans(scans, rotation, shift, scale=1.0):
    return [Scan(scale * s.points @ rotation.T + shift, scale * rotation @ s.origin + shift) for s in scans]


@given(st.integers(0, 2**32), st.sampled_from([1e-2, 100, 1000]))
def test_the_same_cloud_in_other_units_gives_the_same_shape(seed, scale):
    rng = np.random.default_rng(seed)
    scans = observe_shape(sample_shape(rng), 3, rng, 0.2)
    metres, other = fit(scans), fit(transform_scans(scans, np.eye(3), 0, scale))
    assert other.size / scale == pytest.approx(metres.size, rel=2e-3)
    assert other.exponents == pytest.approx(metres.exponents, abs=5e-3)
    assert other.mean_uncertainty() / scale == pytest.approx(metres.mean_uncertainty(), rel=0.1)


@given(st.integers(0, 2**32), st.sampled_from([1e3, 6e6]))
def test_the_fit_is_equivariant_under_rotation_and_large_translation(seed, distance):
    rng = np.random.default_rng(seed)
    scans = observe_shape(sample_shape(rng), 3, rng)
    rotation = sample_rotation(rng)
    shift = distance * rng.normal(size=3)
    here, there = fit(scans), fit(transform_scans(scans, rotation, shift))
    assert there.gauge(here.surface().points @ rotation.T + shift) == pytest.approx(1, abs=3e-3)


def test_the_axes_rotate_with_the_cloud(rng):
    scans, rotation = observe_shape(CAN, 3, rng), sample_rotation(rng)
    assert fit(transform_scans(scans, rotation, 0)).rotation == pytest.approx(rotation @ fit(scans).rotation, abs=2e-3)


def test_a_square_box_is_not_parameterised_as_a_diamond(rng):
    model = fit(scan_whole_surface(make_upright_shape((0.05, 0.05, 0.05), (0.001, 0.001)), rng, noise=0))
    assert model.size == pytest.approx([0.05] * 3, rel=0.01)


def crop_above_table(scan):
    return scan.select_points(scan.points[:, 2] > 0.005)


@pytest.mark.parametrize("eye", [(0.4, 0.3, 0.4), (0.5, 0.0, 0.3), (0.05, 0.02, 0.6)])
@pytest.mark.parametrize("exponents", [(0.1, 0.1), (0.3, 1.0), (1.0, 1.0)])
def test_one_view_of_an_object_on_a_table_does_not_reach_below_it(eye, exponents):
    embedded = looks.make_solid((0.05, 0.07, 0.06), (0, 0, 0.04), exponents)  # the points alone would put it 2 cm down
    scan = crop_above_table(looks.render_scan([embedded], looks.make_pose(*eye), looks.TABLE))
    model = fit([scan], support=looks.TABLE)
    assert model.centre[2] - model.compute_extent(np.array([[0, 0, -1.0]]))[0] > -1e-3
    assert np.median(model.distance(scan.points)) < 2e-3


def test_a_shape_stays_out_of_free_space(rng):
    """A cap of a large ball is all there is; the points alone would continue it."""
    ball, origin = make_upright_shape((0.1, 0.1, 0.1)), np.array([0, 0, 0.6])
    cap = simulate_scan(ball, origin, rng, 4000, noise=1e-4)
    cap = cap.select_points(compute_radial_distances(cap.points) < 0.06)
    wall = np.c_[rng.uniform(-0.4, 0.4, (40_000, 2)), np.full(40_000, -0.42)]
    free_space = FreeSpace([Scan(np.vstack([cap.points, wall[compute_radial_distances(wall) > 0.12]]), origin)])

    def compute_violation_fraction(model):
        return np.mean(free_space.compute_clearance(model.sample(1000, rng)) > 0.01)

    model = fit([cap], free_space=free_space)
    assert compute_violation_fraction(fit([cap])) > 0.2
    assert compute_violation_fraction(model) < 0.07
    assert np.median(model.distance(cap.points)) < 2e-3


def compute_radial_distances(points):
    return np.hypot(points[:, 0], points[:, 1])


def test_outliers_behind_a_surface_create_no_free_space(rng):
    scan = add_outliers(simulate_scan(CAN, np.array([0.4, 0.3, 0.3]), rng), 0.4, rng)
    inside = replace(CAN, size=0.9 * CAN.size).surface().points
    assert np.mean(FreeSpace([scan]).compute_clearance(inside) > 0) < 0.01


def test_free_space_is_known_all_around_a_lidar_and_only_up_to_its_returns(rng):
    room = make_upright_shape((2, 2, 2)).sample(20_000, rng)
    free_space = FreeSpace([Scan(room, np.zeros(3)), Scan(np.zeros((5, 3)), np.zeros(3)), Scan(room)])
    assert np.median(free_space.compute_clearance(room / 2)) == pytest.approx(1, abs=0.01)
    assert not free_space.compute_clearance(room * 1.01).any()


def test_a_start_keeps_its_axes_and_describe_keeps_the_parameters(rng):
    scans, start = scan_whole_surface(CAN, rng), make_upright_shape((0.037, 0.048, 0.078), (0.5, 0.9), (0.002, 0, 0))
    start = replace(start, pose=start.pose[:, [1, 0, 2, 3]] * [1, -1, 1, 1])
    assert fit(scans, start=start).size == pytest.approx([0.035, 0.05, 0.08], abs=5e-4)
    described = describe(start, scans)
    assert described.vector == pytest.approx(start.vector)
    assert 1e-3 < described.discrepancy_rms < 4e-3


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        (np.empty((0, 3)), "found 0"),
        (np.full((100, 3), np.nan), "found 0"),
        (np.eye(3), "found 3"),
        (np.tile(np.eye(3), (500, 1)), "found 3"),
        (np.outer(np.arange(100), [1, 2, 3]), "one line"),
        (np.vstack([np.ones((800, 3)), CAN.surface(200).points]), "coincide"),
    ],
)
def test_points_that_describe_no_solid_are_refused(points, cause):
    with pytest.raises(GazeError, match=cause):
        fit([Scan(points)])


def test_unknown_options_are_refused_with_the_known_ones(rng):
    with pytest.raises(GazeError, match="D1, D2, D3, D4"):
        fit(scan_whole_surface(CAN, rng), metric="D5")
    with pytest.raises(GazeError, match="honest, textbook"):
        fit(scan_whole_surface(CAN, rng), shell="thin")


def test_missing_returns_extreme_outliers_and_empty_scans_are_ignored(rng):
    scans = observe_shape(CAN, 3, rng)
    invalid = np.vstack([np.tile(scans[0].origin, (900, 1)), 1e30 * rng.normal(size=(30, 3))])
    scans[0] = Scan(np.vstack([scans[0].points, invalid]), scans[0].origin)
    assert compute_surface_error(CAN, fit([*scans, Scan(np.empty((0, 3)), np.ones(3))])) < 0.005


def test_a_small_scan_is_not_dominated_by_a_huge_one_which_is_never_copied(rng):
    box = make_upright_shape((0.05, 0.04, 0.08), (0.1, 0.1))
    top = simulate_scan(box, np.array([0, 0, 0.6]), rng, 5000)
    side = simulate_scan(box, np.array([0.5, 0.3, 0]), rng, 300)
    scans = [Scan(np.repeat(top.points, 200, axis=0), top.origin), side]
    fit(scans)
    tracemalloc.start()
    model = fit(scans)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert compute_surface_error(box, model) < 0.02
    assert peak < scans[0].points.nbytes / 3
