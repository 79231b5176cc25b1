"""Antipodal sampling on the raw points of one view, with no model. It is given the true segmentation and table."""

import math

import numpy as np
from scipy.spatial import KDTree

from active_gaze.simulator.stage import TABLE_TOP
from bench.grasp_scenes import GraspScene
from gaze_common.rotations import make_pose_matrix
from superellipsoid_gaze import Gripper, Scan
from superellipsoid_gaze.shapes.support import compute_plane_axes
from superellipsoid_gaze.shapes.vectors import thin_points

VOXEL, NEIGHBOURS, SAMPLES, ANGLES = 0.004, 20, 60, 8
MARGIN, CONTACT_DEPTH, INSERTIONS = 0.003, 0.005, (0.008, 0.025)  # metres


def sample_antipodal_grasps(scan: Scan, truth: GraspScene, gripper: Gripper) -> dict[int, np.ndarray]:
    """Returns the best pose for each mesh that has one."""
    points = thin_points(scan.points[scan.points[:, 2] > TABLE_TOP[2] + VOXEL], VOXEL)
    neighbours = points[KDTree(points).query(points, NEIGHBOURS)[1]]
    neighbours -= neighbours.mean(axis=1, keepdims=True)
    normals = np.linalg.eigh(neighbours.transpose(0, 2, 1) @ neighbours)[1][:, :, 0]
    normals *= np.sign(np.sum(normals * (scan.origin - points), axis=1))[:, None]
    owners, rng, best = truth.owners[::5][KDTree(truth.points[::5]).query(points)[1]], np.random.default_rng(0), {}
    for index in np.unique(owners).tolist():
        own = np.flatnonzero(owners == index)
        poses = [pose for row in rng.choice(own, SAMPLES) for pose in build_poses(points[row], normals[row], gripper)]
        scores = np.array([centre_and_score(pose, points[own], normals[own], gripper) for pose in poses])
        order = np.argsort(-scores)[: np.count_nonzero(scores)]
        if (row := next((row for row in order if is_clear(poses[row], points, gripper)), None)) is not None:
            best[index] = poses[row]
    return best


def build_poses(point: np.ndarray, normal: np.ndarray, gripper: Gripper) -> list[np.ndarray]:
    """Returns poses that approach against the normal, and poses that close along it."""
    poses, axes = [], compute_plane_axes(normal)
    for angle in np.arange(ANGLES) * math.tau / ANGLES:
        tangent = np.array([math.cos(angle), math.sin(angle)]) @ axes
        for y, z in ((tangent, -normal), (normal, tangent)):
            rotation = np.column_stack([np.cross(y, z), y, z])
            poses += [make_pose_matrix(rotation, point + (depth - gripper.tip_offset) * z) for depth in INSERTIONS]
    return poses


def centre_and_score(pose: np.ndarray, points: np.ndarray, normals: np.ndarray, gripper: Gripper) -> float:
    """Centres `pose` on the points between the pads. Scores those at each pad whose normal is in its friction cone."""
    x, y, z = ((points - pose[:3, 3]) @ pose[:3, :3]).T
    is_between = (abs(x) < gripper.finger_width / 2) & (abs(y) < gripper.opening)
    is_between &= (z < gripper.tip_offset) & (z > gripper.tip_offset - gripper.finger_length)
    if not is_between.any():
        return 0.0
    y, is_facing = y[is_between], abs(normals[is_between] @ pose[:3, 1]) > math.cos(gripper.cone_angle)
    pose[:3, 3] += (y.max() + y.min()) / 2 * pose[:3, 1]
    counts = [np.count_nonzero(is_facing & (abs(y - end) < CONTACT_DEPTH)) for end in (y.min(), y.max())]
    return min(counts) + 0.1 * max(counts) + 0.001 * len(y)  # one view seldom shows both contacts


def is_clear(pose: np.ndarray, points: np.ndarray, gripper: Gripper) -> bool:
    local = (points - pose[:3, 3]) @ pose[:3, :3]
    return not any(
        pose[2, 3] + pose[2, :3] @ centre - abs(pose[2, :3]) @ extents < TABLE_TOP[2] + MARGIN
        or (abs(local - centre) < extents + MARGIN).all(axis=1).any()
        for centre, extents in gripper.compute_boxes(sweep=gripper.approach)
    )
