"""Random superellipsoids and everyday shapes, simulated range scans of them, and how far a model is from the truth."""

import numpy as np
from support import tabletops

from active_gaze.simulator.objects import Mesh, make_box, make_cylinder, make_ellipsoid, revolve_profile
from active_gaze.simulator.world import World
from gaze_common.camera import Camera
from gaze_common.rotations import look_at, make_pose_matrix, rotation_from_quaternion
from superellipsoid_gaze import Scan, Superellipsoid
from superellipsoid_gaze.shapes.vectors import compute_norms

NOISE = 1e-3
RANGE = 0.6


def sample_rotation(rng):
    return rotation_from_quaternion(rng.normal(size=4))


def sample_shape(rng):
    pose = make_pose_matrix(sample_rotation(rng), rng.uniform(-0.5, 0.5, 3))
    return Superellipsoid(rng.uniform(0.03, 0.12, 3), rng.uniform(0.1, 1.9, 2), pose)


def make_upright_shape(size, exponents=(1, 1), centre=(0, 0, 0)):
    return Superellipsoid(size, exponents, make_pose_matrix(np.eye(3), np.array(centre, float)))


def sample_origins(centre, views, rng):
    return [centre + RANGE * sample_rotation(rng)[0] for _ in range(views)]


def simulate_scan(shape, origin, rng, count=1500, noise=NOISE):
    """Up to `count` returns, at random over the shape's image, with noise along each ray."""
    offsets = rng.uniform(-shape.radius, shape.radius, (12 * count, 2)) @ look_at(origin, shape.centre)[:3, :2].T
    rays = shape.centre - origin + 1.1 * offsets
    rays /= compute_norms(rays)[:, None]
    ranges = shape.cast(origin, rays)
    hits = np.flatnonzero(np.isfinite(ranges))[:count]
    return Scan(origin + rays[hits] * rng.normal(ranges[hits], noise)[:, None], origin)


def add_outliers(scan, fraction, rng):
    """With this fraction of its points scattered through a box half as large again as the rest."""
    low, high = scan.points.min(axis=0), scan.points.max(axis=0)
    margin, count = (high - low) / 4, round(len(scan.points) * fraction / (1 - fraction))
    return Scan(np.vstack([scan.points, rng.uniform(low - margin, high + margin, (count, 3))]), scan.origin)


def observe_shape(shape, views, rng, outlier_fraction=0.0, count=1500):
    """`count` points in all, from random directions. No views means the whole surface, with no sensor position."""
    scans = [simulate_scan(shape, origin, rng, count // views) for origin in sample_origins(shape.centre, views, rng)]
    return [
        add_outliers(s, outlier_fraction, rng) for s in scans or [Scan(rng.normal(shape.sample(count, rng), NOISE))]
    ]


def compute_surface_error(truth, model):
    """The mean distance from each whole surface to the other, as a fraction of the true mean semi-axis."""
    total = 0
    for source, target in ((truth, model), (model, truth)):
        points, _, areas = source.surface(200)
        total += target.distance(points) @ areas / areas.sum()
    return total / 2 / truth.size.mean()


def score_shell(model, true_points):
    """The fraction of the true points in the 68% and the 95% shell, and the latter's median over the 95% error."""
    closest_points = model.nearest(true_points)
    gaps, wide = compute_norms(true_points - closest_points), model.shell(closest_points, 0.95)
    return (
        np.mean(gaps <= model.shell(closest_points, 0.68)),
        np.mean(gaps <= wide),
        np.median(wide) / np.quantile(gaps, 0.95),
    )


def make_household_meshes():
    """None is a superellipsoid. Each is centred on the origin."""
    profile = np.linspace(0, np.pi, 25)
    pear = revolve_profile(np.sin(profile).round(12) * (0.03 + 0.01 * np.cos(profile)), -0.05 * np.cos(profile))
    carton = make_box((0.06, 0.1, 0.17))
    carton = Mesh(carton.vertices * (1 + 0.3 * carton.vertices[:, 2:]), carton.faces)
    lemon, can = make_ellipsoid((0.028, 0.03, 0.04)), make_cylinder(0.034, 0.1)
    lemon = Mesh(lemon.vertices + 0.0012 * np.sin(90 * lemon.vertices[:, ::-1]), lemon.faces)
    can = Mesh(can.vertices + 0.0008 * np.sin(70 * can.vertices[:, [1, 0, 0]]), can.faces)
    meshes = {"carton": carton, "can": can, "lemon": lemon, "pear": pear, "bottle": tabletops.make_bottle(0.035, 0.19)}
    meshes |= {"cup": tabletops.make_cup(0.04, 0.09), "drill": tabletops.make_drill()}
    return {name: centre_mesh(mesh) for name, mesh in meshes.items()}


def centre_mesh(mesh):
    return Mesh(mesh.vertices - mesh.bounds.mean(axis=0), mesh.faces)


def observe_mesh(mesh, views, rng, count=1500):
    """As `observe_shape`, for a mesh about the origin."""
    world, camera, scans = World(None, [mesh]), Camera.from_fov(200, 200, 0.5), []
    for origin in sample_origins(np.zeros(3), views, rng):
        pose = look_at(origin, np.zeros(3))
        rays = Scan(camera.unproject_depth(world.depth(camera, pose))).points @ pose[:3, :3].T
        rays = rng.permutation(rays)[: count // views]
        scans.append(Scan(origin + rays * rng.normal(1, NOISE / compute_norms(rays))[:, None], origin))
    return scans
