"""The depth of a view's corners, from their parallax in neighbouring views."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from gaze_common.arrays import Array
from gaze_common.least_squares import DiagonalBlock, NormalEquations, compute_geman_mcclure_weights
from pan_tilt_pose.calibration.rig import Rig
from pan_tilt_pose.methods.landmarks.corners import Corners, match_descriptors
from pan_tilt_pose.methods.landmarks.geometry import INLIER_THRESHOLD, Landmarks, project_landmarks

LABEL_SIGMAS = np.array([math.radians(0.5), math.radians(0.5), 0.02, 0.02])
LOSS_SCALES = (40.0, 8.0, 4.0, 2.0, 1.0, 1.0)  # pixels, by iteration
INITIAL_INVERSE_DEPTH = 0.4  # inverse metres
MIN_MEASUREMENT_COUNT = 2  # in other views: an outlier on the epipolar line fits one view as well as a true match
MIN_SHARED_COUNT = 15  # landmarks, for a neighbour's correction to be reported


class Triangulation(NamedTuple):
    landmarks: Landmarks
    descriptors: Array
    corrections: Array  # (K, 4) to the states of the neighbours that share MIN_SHARED_COUNT landmarks


def triangulate_corners(
    corners: Corners, state: Array, neighbours: Sequence[Corners], neighbour_states: Array, rig: Rig
) -> Triangulation:
    """Adjusts each corner's inverse depth, and the neighbours' states under a prior of LABEL_SIGMAS."""
    shape, focal_length = (len(neighbours), len(corners.points)), rig.camera.fx
    points, is_matched = np.zeros((*shape, 2)), np.zeros(shape, bool)
    for view, neighbour in enumerate(neighbours):
        indices, matched_points = match_descriptors(corners.descriptors, neighbour)
        points[view, indices], is_matched[view, indices] = matched_points, True
    is_shared = is_matched.sum(axis=0) >= MIN_MEASUREMENT_COUNT
    points, is_matched = points[:, is_shared], is_matched[:, is_shared]

    rotation = rig.compute_rotation(np.append(state[:2], rig.roll))
    directions = np.column_stack([corners.points[is_shared], np.ones(is_shared.sum())]) @ rotation.T
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    inverse_depths, corrections = np.full(len(directions), INITIAL_INVERSE_DEPTH), np.zeros_like(neighbour_states)
    for scale in LOSS_SCALES:
        landmarks = Landmarks(directions, inverse_depths, state[2:])
        projections = [project_landmarks(landmarks, each, rig) for each in neighbour_states + corrections]
        predicted, jacobians = map(np.array, zip(*projections, strict=True))
        residuals = focal_length * (points - predicted)
        weights = is_matched * compute_geman_mcclure_weights(residuals, scale) / scale**2
        equations, depths = _linearise_views(focal_length * jacobians, residuals, weights)
        equations = equations.add_prior(np.tile(LABEL_SIGMAS**-2, len(neighbours)), -corrections.ravel())
        step, _ = depths.eliminate(equations).solve()
        inverse_depths = (inverse_depths + depths.back_substitute(step)).clip(0, 10)
        corrections += step.reshape(corrections.shape)

    is_inlier = is_matched & (np.linalg.norm(residuals, axis=-1) < INLIER_THRESHOLD)
    is_kept = is_inlier.sum(axis=0) >= MIN_MEASUREMENT_COUNT
    return Triangulation(
        Landmarks(directions[is_kept], inverse_depths[is_kept], state[2:]),
        corners.descriptors[is_shared][is_kept],
        corrections[is_inlier[:, is_kept].sum(axis=1) >= MIN_SHARED_COUNT],
    )


def _linearise_views(jacobians: Array, residuals: Array, weights: Array) -> tuple[NormalEquations, DiagonalBlock]:
    """Returns the equations of K views' states and of N inverse depths. The arguments are (K, N, ...)."""
    weighted = weights[..., None, None] * jacobians
    gradients = np.einsum("knia,kni->kna", weighted, residuals)
    depth_products = np.einsum("knia,kni->nka", weighted, jacobians[..., 4])
    blocks = (a.reshape(-1, 5)[:, :4].T @ b.reshape(-1, 5)[:, :4] for a, b in zip(weighted, jacobians, strict=True))
    coupling = depth_products[..., :4].reshape(-1, 4 * len(weights))
    return (
        NormalEquations(block_diag(*blocks), gradients[..., :4].sum(axis=1).ravel()),
        DiagonalBlock(depth_products[..., 4].sum(axis=1) + 1e-3, gradients[..., 4].sum(axis=0), coupling),
    )
