"""Simulated table-top scans with known objects, and figures of merit for scenes and parts."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import cKDTree

from active_gaze.simulator.objects import Mesh, make_box, make_cylinder, make_ellipsoid, merge_meshes, revolve_profile
from active_gaze.simulator.stage import TABLE_TOP
from active_gaze.simulator.world import World
from gaze_common.camera import Camera
from gaze_common.rotations import compute_head_rotation, look_at, make_pose_matrix
from superellipsoid_gaze.sensing.scan import Scan

CAMERA = Camera.from_fov(640, 480, math.radians(62))
TABLE = make_box((0.9, 0.9, 0.03)).move_base_to(TABLE_TOP - (0, 0, 0.03))
LAYOUTS = ("apart", "touching", "stacked", "cluttered")


def transform_mesh(mesh, offset=(0, 0, 0), pan=0.0, tilt=0.0):
    return mesh.apply_transform(make_pose_matrix(compute_head_rotation(pan, tilt), np.array(offset, float)))


def make_slab_on_legs():
    legs = [transform_mesh(make_cylinder(0.006, 0.16), (x, y, 0.08)) for x in (-0.11, 0.11) for y in (-0.07, 0.07)]
    return merge_meshes([transform_mesh(make_box((0.28, 0.2, 0.02)), (0, 0, 0.17)), *legs])


def make_drill():
    battery, motor = (
        transform_mesh(make_box((0.1, 0.07, 0.04)), (0.01, 0, 0.02)),
        make_ellipsoid((0.028, 0.03, 0.07), 0.3),
    )
    handle = transform_mesh(make_ellipsoid((0.022, 0.017, 0.07), 0.3), (0, 0, 0.09), tilt=-0.2)
    chuck = transform_mesh(make_cylinder(0.018, 0.06), (0.11, 0, 0.165), tilt=math.pi / 2)
    return merge_meshes([battery, handle, transform_mesh(motor, (0.02, 0, 0.165), tilt=math.pi / 2), chuck])


def make_bottle(radius, height):
    return revolve_profile(
        radius * np.array([0, 1, 1, 0.8, 0.4, 0.4, 0]), height * np.array([0, 0, 0.65, 0.75, 0.85, 1, 1])
    )


def make_cup(radius, height, foot=0.85):
    radii = np.array([0, foot * radius, radius, radius - 0.004, foot * radius - 0.004, 0])
    return revolve_profile(radii, np.array([0, 0, height, height, 0.006, 0.006]))


def sample_object(rng, kinds):
    kind = rng.choice(kinds)
    if kind == "box":
        return make_box(rng.permutation(rng.uniform((0.035, 0.07, 0.1), (0.08, 0.14, 0.22))))
    if kind == "ball":
        return make_ellipsoid(rng.uniform(0.03, 0.05) * rng.uniform(0.9, 1.1, 3))
    if kind == "bowl":
        return make_cup(rng.uniform(0.06, 0.08), rng.uniform(0.05, 0.07), foot=0.55)
    if kind == "cup":
        return make_cup(rng.uniform(0.035, 0.05), rng.uniform(0.07, 0.11))
    return {"can": make_cylinder, "bottle": make_bottle}[kind](rng.uniform(0.028, 0.048), rng.uniform(0.1, 0.22))


def arrange_objects(layout, rng):
    """Meshes on the table: well apart, pushed together, in piles, or many of both."""
    piles = []
    for _ in range({"stacked": 2, "cluttered": 7}.get(layout, 3)):
        stacked = layout == "stacked" or (layout == "cluttered" and rng.random() < 0.3)
        if stacked:
            base = make_box(rng.uniform((0.11, 0.13, 0.04), (0.16, 0.22, 0.09))).move_base_to((0, 0, 0))
            top = transform_mesh(sample_object(rng, ["box", "can", "ball"]), pan=rng.uniform(0, 3))
            pile = [base, top.move_base_to((*rng.uniform(-0.02, 0.02, 2), base.bounds[1, 2]))]
        else:
            pile = [sample_object(rng, 3 * ["box", "box", "can"] + ["bottle", "cup", "bowl"]).move_base_to((0, 0, 0))]
        pan, heading = rng.uniform(0, math.tau, 2)
        for distance in np.arange(0, 1, 0.003):  # slide outwards until it is clear of the others
            position = TABLE_TOP + distance * np.array([math.cos(heading), math.sin(heading), 0])
            placed = [transform_mesh(mesh, position, pan) for mesh in pile]
            if all(
                compute_gap(merge_meshes(placed), merge_meshes(other)) > (0.04 if layout == "apart" else 0)
                for other in piles
            ):
                break
        piles.append(placed)
    return [mesh for pile in piles for mesh in pile]


def compute_gap(first, second):
    """Between the meshes' convex outlines on the table."""
    angles = np.radians(np.arange(0, 360, 3))
    a, b = (mesh.vertices[:, :2] @ np.array([np.cos(angles), np.sin(angles)]) for mesh in (first, second))
    return np.max(a.min(axis=0) - b.max(axis=0))


def make_orbit_pose(azimuth, elevation=0.7, distance=0.85, height=0.08):
    target = TABLE_TOP + np.array([0, 0, height])
    return look_at(target - distance * compute_head_rotation(azimuth, -elevation)[:, 0], target)


def simulate_structured_light(depth, rng):
    """Depth through a noisy, blurred and quantised disparity, as from a Kinect; lost at sharp edges."""
    disparity = 350 / depth  # in steps of an eighth of a pixel
    known = np.nan_to_num(disparity)
    edges = cv2.morphologyEx(known, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 6
    speckle = cv2.GaussianBlur(rng.standard_normal(depth.shape, np.float32), (0, 0), 2) * 4
    speckle += cv2.resize(
        0.6 * rng.standard_normal((9, 12), np.float32), depth.shape[::-1], interpolation=cv2.INTER_CUBIC
    )
    disparity = np.where(cv2.dilate(edges.astype(np.uint8), np.ones((3, 3))), disparity, cv2.blur(known, (5, 5)))
    lost = edges & (rng.random(depth.shape) < 0.6)
    return np.where(lost, np.nan, 350 / np.maximum(np.rint(disparity + speckle), 1)) + 0 * depth


def scan_world(world, pose, rng, camera=CAMERA):
    points = camera.unproject_depth(simulate_structured_light(world.depth(camera, pose), rng))
    return Scan(points @ pose[:3, :3].T + pose[:3, 3], pose[:3, 3], orientation=pose[:3, :3], camera=camera)


def sample_mesh_surface(mesh: Mesh, count, rng, noise=0.0):
    """Uniform over the mesh's outside: what lies within another of its closed pieces is left out."""
    corners = mesh.vertices[mesh.faces]
    sides = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    areas = np.linalg.norm(sides, axis=1)
    chosen = rng.choice(len(areas), 2 * count, p=areas / areas.sum())
    points = np.einsum("ni,nij->nj", rng.dirichlet(np.ones(3), len(chosen)), corners[chosen])
    normals, seen = sides[chosen] / areas[chosen, None], np.zeros(len(chosen), bool)
    world, camera = World(None, [mesh]), Camera.from_fov(400, 400, 0.45)
    middle, size = mesh.bounds.mean(axis=0), np.linalg.norm(np.ptp(mesh.bounds, axis=0))
    for direction in np.delete(np.array(list(np.ndindex(3, 3, 3))) - 1.0, 13, axis=0):
        pose = look_at(middle + 2.5 * size * direction / np.linalg.norm(direction), middle)
        local = (points + 0.004 * size * normals - pose[:3, 3]) @ pose[:3, :3]
        columns, rows = np.rint(camera.project_points(local)).astype(int).T
        seen |= ~(world.depth(camera, pose)[rows, columns] < local[:, 2])
    return (points + noise * rng.normal(size=points.shape))[seen][:count]


def compute_distances_to_parts(parts, points):
    """From each point to the nearest part's surface."""
    return np.min([np.full(len(points), np.inf), *(part.distance(points) for part in parts)], axis=0)


def compute_spurious_fraction(parts, truth):
    """Of the surface of the parts' union, what is over 8 mm from every one of these true points."""
    points, _, areas = map(np.concatenate, zip(*(part.surface(200) for part in parts), strict=True))
    exposed = np.min([part.gauge(points) for part in parts], axis=0) > 0.999
    return np.average(cKDTree(truth).query(points[exposed])[0] > 0.008, weights=areas[exposed])


@dataclass
class Tabletop:
    """One depth frame of arranged objects, with some true points of each one that is well in view."""

    scan: Scan
    objects: list

    @classmethod
    def simulate_layout(cls, layout, seed, camera=CAMERA):
        rng = np.random.default_rng([seed, LAYOUTS.index(layout)])
        meshes, pose = arrange_objects(layout, rng), make_orbit_pose(rng.uniform(0, math.tau), rng.uniform(0.5, 0.95))
        world = World(None, [TABLE, *meshes])
        depth = world.depth(camera, pose)
        points = camera.unproject_depth(depth) @ pose[:3, :3].T + pose[:3, 3]
        seen = [points[np.abs(World(None, [mesh]).depth(camera, pose) - depth) < 1e-5] for mesh in meshes]
        objects = [rng.choice(own, 200) for own in seen if len(own) > depth.size / 300]
        return cls(scan_world(world, pose, rng, camera), objects)

    def score_scene(self, scene):
        """For each object: whether 80% of it lies within 6 mm of a part, and whether of one body that is its alone."""
        near = np.array(
            [[compute_distances_to_parts(body.parts, own) < 0.006 for body in scene.objects] for own in self.objects]
        )
        fractions = near.mean(axis=2)
        owners = np.where(fractions.max(axis=1) >= 0.8, fractions.argmax(axis=1), -1)
        alone = (owners >= 0) & ((owners[:, None] == owners).sum(axis=1) == 1)
        return near.any(axis=1).mean(axis=1) >= 0.8, alone
