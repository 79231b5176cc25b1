"""Exact models; and meshes on a table, with the true outcome of any grasp."""

import math

import numpy as np
import trimesh
from support import tabletops

from active_gaze.simulator.noise import add_depth_noise
from active_gaze.simulator.stage import TABLE_TOP
from active_gaze.simulator.world import World
from gaze_common.rotations import make_pose_matrix
from superellipsoid_gaze import Body, Gripper, Model, Scan, Scene, Support
from superellipsoid_gaze.shapes.hollow import HollowModel

SAMPLE_SPACING, PAD_COMPLIANCE = 0.0015, 0.002


def make_model(size, centre=None, exponent=0.2, sigma=0.001):
    """Returns a part whose U is `sigma` everywhere. By default it stands on the origin."""
    size, covariance = np.broadcast_to(size, 3), np.diag(np.repeat([0, sigma**2], [8, 3]))
    pose = make_pose_matrix(np.eye(3), np.array((0, 0, size[2]) if centre is None else centre, float))
    return Model(size, np.full(2, exponent), pose, covariance)


def make_cup_model(radius, height, wall=0.004):
    outer, cavity = make_model((radius, radius, height / 2)), make_model((radius - wall, radius - wall, height))
    cavity.pose[2, 3] += wall
    cavity = Model(cavity.size, np.array([0.1, 1]), cavity.pose, cavity.covariance)
    return HollowModel(outer.size, np.array([0.1, 1]), outer.pose, outer.covariance, cavity=cavity)


def make_scene(*objects):
    """Returns objects, each a part or a tuple of parts, on a table at z = 0. Their ids count from 0."""
    groups = [parts if isinstance(parts, tuple) else (parts,) for parts in objects]
    bodies = [Body(k, parts, tuple(100 + 10 * k + j for j in range(len(parts)))) for k, parts in enumerate(groups)]
    outline = 0.5 * np.array([(1, 1, 0), (-1, 1, 0), (-1, -1, 0), (1, -1, 0)])
    return Scene(tuple(bodies), supports=(Support(np.array([0, 0, 1.0]), 0, outline, 0.001),))


def arrange_meshes(meshes, rng, gap=0.04):
    """Returns the meshes upright on the table, rotated at random, and at least `gap` apart."""
    placed = []
    for mesh in meshes:
        mesh, heading = tabletops.transform_mesh(mesh, pan=rng.uniform(0, math.tau)), rng.uniform(0, math.tau)
        for distance in np.arange(0, 1, 0.02):
            moved = mesh.move_base_to(TABLE_TOP + distance * np.array([math.cos(heading), math.sin(heading), 0]))
            if all(tabletops.compute_gap(moved, other) > gap for other in placed):
                break
        placed.append(moved)
    return placed


class GraspScene:
    """Meshes on `tabletops.TABLE`."""

    def __init__(self, meshes):
        self.meshes, self.world = meshes, World(None, [tabletops.TABLE, *meshes])
        points, normals = [], []
        for mesh in meshes:
            surface = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
            samples, faces = trimesh.sample.sample_surface(surface, int(surface.area / SAMPLE_SPACING**2), seed=0)
            points.append(samples)
            normals.append(surface.face_normals[faces])
        self.points, self.normals = np.vstack(points), np.vstack(normals)
        self.owners = np.repeat(np.arange(len(meshes)), [len(samples) for samples in points])

    def scan(self, pose, rng, is_structured_light=False, camera=tabletops.CAMERA):
        """Returns a frame with white noise or else with the blur, quantisation and bias of structured light."""
        if is_structured_light:
            return tabletops.scan_world(self.world, pose, rng, camera)
        points = camera.unproject_depth(add_depth_noise(self.world.depth(camera, pose), rng))
        return Scan(points @ pose[:3, :3].T + pose[:3, 3], pose[:3, 3], orientation=pose[:3, :3], camera=camera)

    def find_mesh_index(self, point):
        """Returns the index of the mesh whose surface is nearest."""
        return int(self.owners[::20][np.linalg.norm(self.points[::20] - point, axis=1).argmin()])

    def find_collision(self, pose, gripper):
        """Returns what the open gripper hits on its approach: "table", "object" or ""."""
        local = (self.points - pose[:3, 3]) @ pose[:3, :3]
        for centre, extents in gripper.compute_boxes(sweep=gripper.approach):
            if pose[2, 3] + pose[2, :3] @ centre - np.abs(pose[2, :3]) @ extents < TABLE_TOP[2]:
                return "table"
            near = local[np.abs(local[:, 0]) < extents[0]]
            if (np.abs(near - centre) < extents).all(axis=1).any():
                return "object"
        return ""

    def find_failure(self, pose, gripper=None):
        """Returns why a grasp is not in force closure at first contact, with no object moving; "" if it is."""
        gripper = gripper or Gripper()
        if obstacle := self.find_collision(pose, gripper):
            return f"collision with the {obstacle}"
        local, (centre, extents) = (self.points - pose[:3, 3]) @ pose[:3, :3], gripper.compute_boxes()[0]
        rows = np.flatnonzero(np.abs(local[:, 0]) < extents[0])
        rows = rows[(np.abs(local[rows, 1]) < gripper.opening / 2) & (np.abs(local[rows, 2] - centre[2]) < extents[2])]
        if len(set(self.owners[rows])) != 1:
            return "two objects" if len(rows) else "no contact"
        y = local[rows, 1]
        first, second = rows[y > y.max() - PAD_COMPLIANCE], rows[y < y.min() + PAD_COMPLIANCE]
        lines = self.points[first, None] - self.points[second]
        cosines = np.minimum(
            np.einsum("ijk,ik->ij", lines, self.normals[first]), -np.einsum("ijk,jk->ij", lines, self.normals[second])
        )
        return "" if (cosines > math.cos(gripper.cone_angle) * np.linalg.norm(lines, axis=2)).any() else "slip"
