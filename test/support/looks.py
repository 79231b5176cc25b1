"""Scenes of known solids with simulated scans of them, for the planner."""

import math

import numpy as np

from gaze_common.camera import Camera
from gaze_common.rotations import look_at, make_pose_matrix
from superellipsoid_gaze import Body, Model, Plane, Scene, Sensor
from superellipsoid_gaze.planning.frames import scan_of_depth
from superellipsoid_gaze.planning.sensor import build_facing_poses
from superellipsoid_gaze.shapes.geometry import sample_sphere

CAMERA = Camera.from_fov(160, 120, math.radians(60))
TABLE = Plane(np.array([0, 0, 1.0]), 0.0)
ORIGIN = np.zeros(3)


def make_solid(size, centre=ORIGIN, exponents=(1.0, 1.0)):
    """An upright model, known to about a millimetre."""
    pose = make_pose_matrix(np.eye(3), np.array(centre, float))
    return Model(np.broadcast_to(size, 3), np.array(exponents), pose, 1e-6 * np.eye(11))


def render_depth(solids, pose, support=None, camera=CAMERA, noise=5e-4):
    rays = camera.unproject_depth(np.ones((camera.height, camera.width))).reshape(-1, 3) @ pose[:3, :3].T
    ray_norms = np.linalg.norm(rays, axis=1)
    depths = [np.full(len(rays), np.nan), *(s.cast(pose[:3, 3], rays / ray_norms[:, None]) / ray_norms for s in solids)]
    if support is not None:
        approach = -rays @ support.normal
        depths.append(support.compute_heights(pose[:3, 3]) / np.where(approach > 0.2, approach, np.nan))
    depth = np.fmin.reduce(depths) + noise * np.random.default_rng(0).normal(size=len(rays))
    return depth.reshape(camera.height, camera.width).astype(np.float32)


def render_scan(solids, pose, support=None):
    return scan_of_depth(render_depth(solids, pose, support), CAMERA, pose, Sensor())


def make_scene(solids, poses, support=None):
    """Each solid is an object, modelled perfectly, and scanned from each pose."""
    bodies = tuple(Body(index, (part,), (100 + index,)) for index, part in enumerate(solids))
    return Scene(bodies, support, tuple(render_scan(solids, pose, support) for pose in poses))


def make_pose(x, y, z, target=ORIGIN):
    return look_at(np.array([x, y, z], float), np.array(target, float))


def make_surrounding_poses(count=100, distance=0.5, target=ORIGIN):
    return build_facing_poses(target + distance * sample_sphere(count), np.array(target))
