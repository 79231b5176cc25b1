"""Refines a rig and its keyframes by alternating patch alignment of neighbours with bundle adjustment."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import cv2
import numpy as np

from gaze_common.arrays import Array
from gaze_common.progress import show_progress
from pan_tilt_pose.calibration.alignment import DEFORMABLE_PRECISIONS, Alignment, align_frame
from pan_tilt_pose.calibration.alignment.deformation import compute_excess_deformation
from pan_tilt_pose.calibration.alignment.matching import track_patches
from pan_tilt_pose.calibration.alignment.pyramid import Pyramid
from pan_tilt_pose.calibration.alignment.scoring import score_alignment
from pan_tilt_pose.calibration.alignment.template import Template, build_template
from pan_tilt_pose.calibration.bundle_adjustment import Bundle, adjust_bundle
from pan_tilt_pose.calibration.graph.edges import build_point_matches, estimate_edge
from pan_tilt_pose.calibration.graph.features import View, match_features
from pan_tilt_pose.calibration.keyframe import Keyframe, compute_cell_indices, get_depth_grid_shape
from pan_tilt_pose.calibration.lens_checks import (
    MAX_EXACT_DISCREPANCY,
    TYPICAL_DISTANCE,
    compute_lens_discrepancy,
    is_scale_observable,
)
from pan_tilt_pose.calibration.priors import INVERSE_DEPTH_SIGMA, LensPrior, Priors
from pan_tilt_pose.calibration.reprojection import PointMatches
from pan_tilt_pose.calibration.rig import DEFORMATION_COUNT, Rig, compute_directions

NEIGHBOUR_COUNT = 6  # keyframes that each is aligned to
MAX_PAIR_DISTANCE = 1.0  # view angles; keyframes further apart hardly overlap
ISOLATION_DISTANCE = 0.6  # view angles; closer keyframes are expected to align
ROUND_COUNT, ITERATIONS_PER_ROUND = 3, 3  # of matching; of bundle adjustment after each
MAX_PAIR_MATCH_COUNT = 80
MIN_SPARSE_DEFORMATION_SIGMA = 1e-3  # narrow overlaps hide a deformation of this size
MIN_CORRELATION = 0.7  # of a match
MAX_FEATURE_CORRECTION = 0.25  # view angles; features that move a view further have matched a repeated texture


def refine_calibration(
    views: Sequence[View], rig: Rig, orientations: Array, priors: Priors, links: Collection[tuple[int, int]] = ()
) -> tuple[Rig, tuple[Keyframe, ...]]:
    """Returns the rig, and as keyframes the views that match a neighbour or have none.

    `rig` and `orientations` are initial values. `links` are pairs of view indices to match even if not neighbours.
    """
    bundle = Bundle.from_orientations(rig, orientations, math.prod(get_depth_grid_shape(views[0].image)))
    for remaining in show_progress(range(ROUND_COUNT)[::-1], "calibrating"):
        pairs, deformation_sigmas = _match_neighbours(views, bundle, links)
        if not pairs:
            return rig, ()
        matches = PointMatches.concatenate(pairs)
        bundle = adjust_bundle(bundle, matches, priors, ITERATIONS_PER_ROUND)
        # The lens is fixed before the last round, so that `deformation_sigmas` include what error it has.
        can_fix = remaining == 1 and priors.lens is LensPrior.SUPPLIED
        if can_fix and compute_lens_discrepancy(priors.rig.camera, bundle.rig) < MAX_EXACT_DISCREPANCY:
            priors = priors._replace(lens=LensPrior.FIXED)
            bundle = adjust_bundle(bundle, matches, priors, ITERATIONS_PER_ROUND)
    directions = compute_directions(bundle.orientations)
    is_kept = np.sum(directions @ directions.T > math.cos(ISOLATION_DISTANCE * bundle.rig.view_angle), axis=1) == 1
    is_kept[matches.source_views] = is_kept[matches.target_views] = True
    keyframes = tuple(itertools.compress(_build_keyframes(views, bundle), is_kept))
    if not is_scale_observable(keyframes, bundle.rig):
        deformation_sigmas = tuple(max(sigma, MIN_SPARSE_DEFORMATION_SIGMA) for sigma in deformation_sigmas)
    return replace(bundle.rig, deformation_sigmas=deformation_sigmas), keyframes


def _build_keyframes(views: Sequence[View], bundle: Bundle) -> list[Keyframe]:
    keyframes, shape = [], get_depth_grid_shape(views[0].image)
    for view, image in enumerate(each.image for each in views):
        offsets, information = bundle.depth_offsets[view].reshape(shape), bundle.depth_information[view].reshape(shape)
        # A cell takes its neighbours' depth to the extent that its own matches leave it unconstrained.
        confidence = information / (information + INVERSE_DEPTH_SIGMA**-2)
        smoothed = cv2.GaussianBlur(offsets, (0, 0), 1.5) / (cv2.GaussianBlur(confidence, (0, 0), 1.5) + 0.1)
        inverse_depth = (bundle.inverse_depths[view] + offsets + (1 - confidence) * smoothed).clip(0, 10)
        keyframes.append(
            Keyframe(image, bundle.orientations[view], bundle.covariances[view], inverse_depth.astype(np.float32))
        )
    return keyframes


def _match_neighbours(
    views: Sequence[View], bundle: Bundle, links: Collection[tuple[int, int]]
) -> tuple[list[PointMatches], tuple[float, ...]]:
    """Returns the matches of each pair of views that overlap, and `Rig.deformation_sigmas` among them."""
    rig, directions = bundle.rig, compute_directions(bundle.orientations)
    distances = np.arccos((directions @ directions.T).clip(-1, 1)) / rig.view_angle
    np.fill_diagonal(distances, np.inf)
    pairs, deformations = [], []
    for source, keyframe in enumerate(_build_keyframes(views, bundle)):
        template, nearest = build_template(keyframe, rig), np.argsort(distances[source])[:NEIGHBOUR_COUNT]
        neighbours = nearest[distances[source, nearest] < MAX_PAIR_DISTANCE].tolist()
        for target in sorted({*neighbours, *(second for first, second in links if first == source)}):
            frame = Pyramid.from_image(views[target].image)
            if alignment := _align_pair(frame, template, rig, bundle.orientations[target]):
                pairs.append(_track_pair(frame, alignment, rig, source, target))
                if distances[source, target] < TYPICAL_DISTANCE or target == nearest[0]:
                    deformations.append(compute_excess_deformation(alignment, rig))
            elif matches := _match_pair_features(views, bundle, source, target):
                pairs.append(matches)
    sigmas = np.quantile(deformations, 0.9, axis=0) / 1.64 if deformations else np.zeros(DEFORMATION_COUNT)
    return [pair for pair in pairs if len(pair.depth_cells)], tuple(sigmas.tolist())


def _align_pair(frame: Pyramid, template: Template, rig: Rig, orientation: Array) -> Alignment | None:
    alignment = align_frame(frame, template, rig, orientation, DEFORMABLE_PRECISIONS)
    return alignment if alignment and score_alignment(alignment, frame).is_verified else None


def _match_pair_features(views: Sequence[View], bundle: Bundle, source: int, target: int) -> PointMatches | None:
    """Features match where patches do not: across a narrow overlap, an unknown roll, or an outlier label."""
    rig = bundle.rig
    if (edge := estimate_edge(match_features(views[source], views[target]), rig.camera)) is None:
        return None
    source_rotation, target_rotation = map(rig.compute_rotation, bundle.orientations[[source, target]])
    if source_rotation @ edge.rotation[2] @ target_rotation[:, 2] < math.cos(MAX_FEATURE_CORRECTION * rig.view_angle):
        return None
    cells = compute_cell_indices(views[source].image, edge.inliers.source_pixels)
    return build_point_matches(edge.inliers, views)._replace(depth_cells=cells)


def _track_pair(frame: Pyramid, alignment: Alignment, rig: Rig, source: int, target: int) -> PointMatches:
    """Returns the most informative patches of the two finest levels, each tracked independently."""
    template = alignment.template
    tracks = np.vstack([track_patches(frame.levels[n], n, template, rig.kernel_rig, alignment.state) for n in (0, 1)])
    correlations, target_pixels, (xx, xy, yy) = tracks[:, 0], tracks[:, 1:3], tracks[:, 3:].T
    cells = compute_cell_indices(frame.image, template.pixels[: len(tracks)])
    # One patch for each cell, by the information's trace; then the best cells, by its determinant.
    order = np.argsort(-(xx + yy))
    order = order[correlations[order] > MIN_CORRELATION]
    best = order[np.unique(cells[order], return_index=True)[1]]
    best = best[np.argsort(-(xx * yy - xy * xy)[best])[:MAX_PAIR_MATCH_COUNT]]
    whitening = np.linalg.cholesky(np.array([[xx, xy], [xy, yy]]).T[best] + 1e-6 * np.eye(2)).swapaxes(1, 2)
    sources, targets = (np.full(len(best), view) for view in (source, target))
    return PointMatches(sources, targets, cells[best], template.pixels[best], target_pixels[best], whitening)
