from dataclasses import replace

import numpy as np
import pytest
from support import looks, tabletops
from support.solids import (
    centre_mesh,
    make_household_meshes,
    make_upright_shape,
    observe_mesh,
    observe_shape,
    sample_rotation,
    sample_shape,
    score_shell,
    simulate_scan,
)

from active_gaze.simulator.objects import Mesh
from gaze_common.errors import GazeError
from gaze_common.formats.meshes import read_mesh
from gaze_common.rotations import look_at, make_pose_matrix, rotation_from_quaternion
from superellipsoid_gaze import FreeSpace, Model, Scan, fit

EGG = make_upright_shape((0.06, 0.04, 0.08), (0.7, 0.6))
EYES = 0.6 * np.array([[0.6, 0.64, 0.48], [-0.8, 0, -0.6], [0, -0.8, 0.6]])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def get_parameter_vector(model, reference):
    """In the order and the units of the covariance."""
    rotation = reference.rotation.T @ model.rotation
    return np.r_[model.size, model.exponents, (rotation - rotation.T)[[2, 0, 1], [1, 2, 0]] / 2, model.centre]


@pytest.mark.parametrize("options", [{}, {"metric": "D4", "shell": "textbook"}])
def test_the_covariance_is_the_scatter_of_repeated_fits(options, rng):
    truth = replace(EGG, pose=make_pose_matrix(sample_rotation(rng), np.ones(3)))
    models = [fit([Scan(rng.normal(truth.sample(400, rng), 5e-4))], start=truth, **options) for _ in range(80)]
    errors = [get_parameter_vector(model, truth) - get_parameter_vector(truth, truth) for model in models]
    squares = [e @ np.linalg.solve(model.covariance, e) for e, model in zip(errors, models, strict=True)]
    assert (9 if options else 6.5) < np.mean(squares) < 13  # 11, or less where chance passes for discrepancy


def test_u_is_how_far_the_surface_moves_under_the_covariance(rng):
    step = 1e-3 * rng.normal(size=11) * np.repeat([0.05, 1, 0.05], [3, 5, 3])
    model = Model(EGG.size, EGG.exponents, make_pose_matrix(sample_rotation(rng), np.ones(3)), np.outer(step, step))
    pose = make_pose_matrix(model.rotation @ rotation_from_quaternion(np.r_[step[5:8] / 2, 1]), model.centre + step[8:])
    other = replace(model, size=model.size + step[:3], exponents=model.exponents + step[3:5], pose=pose)
    points = model.surface(100).points
    assert model.uncertainty(points) == pytest.approx(other.distance(points), abs=2e-6)
    radial = np.linalg.norm(other.project(points) - points, axis=1)
    assert replace(model, textbook=True).uncertainty(points) == pytest.approx(radial, abs=2e-6)


def test_shells_and_the_ellipsoid_of_confidence_follow_chi_squared():
    model = looks.make_solid(0.05)
    points = model.surface(10).points
    u = model.uncertainty(points)
    assert model.shell(points, 0.95) == pytest.approx(1.95996 * u, rel=1e-5)
    assert model.shell(points, 0.05, whole_surface=True) == pytest.approx(4.5748**0.5 * u, rel=1e-4)
    axes = model.confidence_ellipsoid(0.95)
    assert axes.T @ np.linalg.solve(model.covariance, axes) == pytest.approx(19.675 * np.eye(11), abs=1e-3)
    with pytest.raises(GazeError, match="between 0 and 1"):
        model.shell(points, 95)


def test_mean_u_weighs_by_area():
    rod = make_upright_shape((1, 1, 4), (0.02, 0.02))
    model = Model(rod.size, rod.exponents, rod.pose, np.diag(np.eye(11)[2]))  # only the two ends are unsure
    assert model.mean_uncertainty() == pytest.approx(8 / 72, rel=0.2)


@pytest.mark.parametrize("shell", ["honest", "textbook"])
def test_the_uncertainty_image_is_brighter_from_behind(shell, rng):
    model = fit([simulate_scan(EGG, EYES[0], rng)], shell=shell)
    front, back = (model.uncertainty_image(looks.CAMERA, look_at(side * EYES[0], EGG.centre)) for side in (1, -1))
    assert front.shape == (120, 160)
    assert np.isnan(front[0, 0])
    assert back[60, 80] > 2 * front[60, 80] > 0


@pytest.mark.parametrize("views", [1, 2])
def test_shells_contain_the_stated_fraction_of_true_superellipsoids(views, rng):
    shapes = [sample_shape(rng) for _ in range(50)]
    figures = [score_shell(fit(observe_shape(shape, views, rng)), shape.sample(200, rng)) for shape in shapes]
    narrow, wide, _ = np.mean(figures, axis=0)
    assert 0.62 < narrow < 0.85
    assert 0.91 < wide < 0.995


def check_shells(meshes, views, rng):
    honest, textbook = [], []
    for mesh in meshes:
        surface = tabletops.sample_mesh_surface(mesh, 200, rng)
        for scans in (observe_mesh(mesh, views, rng) for _ in range(4)):
            honest.append(score_shell(fit(scans), surface))
            textbook.append(score_shell(fit(scans, shell="textbook"), surface))
    assert np.mean(honest, axis=0)[1] > 0.87
    assert np.median(honest, axis=0)[2] < 1.6
    assert np.mean(textbook, axis=0)[1] < 0.6


@pytest.mark.parametrize("views", [1, 3])
def test_only_the_honest_shell_holds_everyday_shapes(views, rng):
    check_shells(make_household_meshes().values(), views, rng)


def test_only_the_honest_shell_holds_scanned_objects(public_data, rng):
    check_shells([centre_mesh(Mesh(*read_mesh(path))) for path in sorted(public_data.glob("meshes/*.obj"))], 2, rng)


def test_a_drill_is_poorly_described_and_a_can_is_not(rng):
    drill_model, can = (fit(observe_mesh(make_household_meshes()[name], 6, rng)) for name in ("drill", "can"))
    assert drill_model.poorly_described
    assert drill_model.caveat.startswith("poorly described")
    assert not can.caveat
    assert can.noise == pytest.approx(1e-3, rel=0.3)


def test_points_that_fill_a_volume_are_poorly_described(rng):
    assert fit([Scan(rng.uniform(size=(1000, 3)))]).poorly_described


@pytest.mark.parametrize("noise", [0, 1e-3])
@pytest.mark.parametrize("origin", [None, (0.1, 0, 0.6)])
def test_flat_points_give_a_slab_whose_depth_is_said_to_be_unknown(noise, origin, rng):
    points = np.c_[rng.uniform(-0.1, 0.1, (1000, 2)), rng.normal(0, noise, 1000)]
    model = fit([Scan(points, origin)])
    front, back = model.shell(model.nearest(np.array([[0, 0, 0.1], [0, 0, -0.1]])))
    assert model.caveat.startswith("depth unknown")
    assert np.median(model.distance(points)) < 2e-3
    assert back > 0.05
    assert (front > 0.05) == (origin is None)


def test_an_occluded_end_is_more_uncertain_than_one_bounded_by_free_space():
    bar, short = (looks.make_solid((length, 0.03, 0.03), (length - 0.1, 0, 0), (0.1, 0.1)) for length in (0.1, 0.07))
    screen = looks.make_solid((0.1, 0.005, 0.2), (0.11, -0.1, 0.1), (0.05, 0.05))
    floor = looks.make_solid((1, 1, 0.1), (0, 0, -0.2), (0.05, 0.05))
    ends = []
    for body, others in ((bar, [floor, screen]), (short, [floor])):
        scan = looks.render_scan([body, *others], looks.make_pose(-0.05, -0.3, 0.25))
        model = fit([scan.select_points(body.gauge(scan.points) < 1.1)], free_space=FreeSpace([scan]))
        ends.append(model.shell(model.nearest(np.array([[0.2, 0, 0]])))[0])
    assert ends[0] > 0.03
    assert ends[1] < 0.01


def test_an_error_in_the_sensor_s_pose_widens_the_shell_by_what_it_would_move(rng):
    scan, sigmas = simulate_scan(EGG, np.array([0.6, 0, 0]), rng, noise=1e-4), np.array([0.002, 0, 0, 0, 0, 0.01])
    model = fit([replace(scan, pose_covariance=np.diag(sigmas**2))])
    assert np.sqrt(model.covariance.diagonal()[8:10]) == pytest.approx([0.002, 0.006], rel=0.1)
    assert model.uncertainty(np.array([[0, 0.04, 0]])) == pytest.approx(0.006, rel=0.1)


def test_independent_pose_errors_average_out(rng):
    scans = [
        replace(simulate_scan(EGG, EYES[0], rng, 500), pose_covariance=np.diag([4e-6] * 3 + [0] * 3)) for _ in range(4)
    ]
    assert np.sqrt(fit(scans).covariance.diagonal()[8:]) == pytest.approx([1e-3] * 3, rel=0.15)


@pytest.mark.parametrize("power", [0, 2])
def test_the_growth_of_noise_with_range_is_learnt(power, rng):
    scans = [simulate_scan(EGG, eye * far, rng, noise=3e-4 * far**power) for eye, far in ((EYES[0], 1), (-EYES[0], 3))]
    near, far = fit(scans).uncertainty(EGG.project(np.array([EYES[0], -EYES[0]])))
    stated = [replace(scan, sigma=3e-4 * far**power) for scan, far in zip(scans, (1, 3), strict=True)]
    true_near, true_far = fit(stated).uncertainty(EGG.project(np.array([EYES[0], -EYES[0]])))
    assert far / near == pytest.approx(true_far / true_near, rel=0.3)


@pytest.mark.parametrize("shell", ["honest", "textbook"])
def test_a_stated_sigma_scales_the_shell(shell, rng):
    scans = [simulate_scan(EGG, eye, rng, 500, noise=1e-4) for eye in EYES]
    thin, thick = (fit([replace(s, sigma=sigma) for s in scans], shell=shell) for sigma in (2e-3, 4e-3))
    assert thick.mean_uncertainty() / thin.mean_uncertainty() == pytest.approx(2, rel=0.1)
