"""An initial rig from labelled views alone, accurate enough for patch alignment to converge."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.rotations import wrap_angle
from pan_tilt_pose.calibration.bundle_adjustment import Bundle, adjust_bundle, replace_gain_signs
from pan_tilt_pose.calibration.coverage import sample_farthest_points
from pan_tilt_pose.calibration.graph.edges import build_point_matches, estimate_edges
from pan_tilt_pose.calibration.graph.features import FeaturePair, View, match_features
from pan_tilt_pose.calibration.graph.lens_search import estimate_lens
from pan_tilt_pose.calibration.priors import Priors
from pan_tilt_pose.calibration.reprojection import PointMatches
from pan_tilt_pose.calibration.rig import MIN_SIGN_RANGE, Rig, compute_directions

TARGET_PAIR_COUNT = 40
MAX_VIEW_COUNT = 400
MIN_MATCH_COUNT = 25  # of a pair that probably overlaps; unrelated views have fewer
MIN_DISPLACEMENT = 0.03  # see `FeaturePair.displacement`; a smaller one hardly constrains the lens
MAX_PAIR_RESIDUAL = 0.2  # image widths: a pair with more under the grid search's rig is an outlier
ITERATION_COUNT = 12  # of bundle adjustment
MIN_FOV = math.radians(3)  # labels in radians make any lens seem narrower than this


def estimate_initial_rig(views: Sequence[View], labels: Array, supplied: Camera | None) -> Rig:
    """The images choose the lens model; a grid search on the labels gives a rig; bundle adjustment refines it."""
    putative = _match_view_pairs(views, labels)
    if not putative or not (edges := estimate_edges(putative, lens := estimate_lens(putative, supplied))):
        if supplied and np.ptp(labels, axis=0).max() < 0.1 * min(supplied.fov):
            return Rig(supplied)
        raise GazeError(
            "no two views overlap with the matched features that calibration needs; survey a lit "
            "scene in steps of under two thirds of the field of view (a single view needs a camera.yaml)"
        )
    pairs = [build_point_matches(edge.inliers, views) for edge in edges]
    rig, residuals = _search_rig_grid(pairs, labels, lens)
    if abs(rig.roll) > math.pi / 4 and rig.label_gains[0] < 0:  # on either side the images are the same
        rig = replace_gain_signs(replace(rig, roll=wrap_angle(rig.roll + math.pi)), -np.array(rig.label_gains))
    if max(rig.camera.fov) < MIN_FOV and not (supplied and max(supplied.fov) < 2 * MIN_FOV):
        raise GazeError(
            f"the labels look like radians: as degrees they give a field of view of "
            f"{math.degrees(max(rig.camera.fov)):.1f} degrees, below {math.degrees(MIN_FOV):.0f}. "
            "Convert them, or add a camera.yaml if the lens is that narrow"
        )
    inliers = list(itertools.compress(pairs, residuals < MAX_PAIR_RESIDUAL * lens.width))
    if 2 * len(inliers) <= len(pairs):
        raise GazeError(
            f"the labels predict the image motion of {len(inliers)} of {len(pairs)} view pairs, and over half is "
            "required; check that each label belongs to its image"
        )
    if lens is supplied and abs(math.log(lens.fx / rig.camera.fx)) < 0.3:
        rig = replace(rig, camera=lens)
    return _refine_rig(rig, PointMatches.concatenate(inliers), labels)


def _match_view_pairs(views: Sequence[View], labels: Array) -> list[FeaturePair]:
    """The field of view is unknown, so ever closer pairs are tried until TARGET_PAIR_COUNT of them overlap."""
    directions = compute_directions(labels)
    order = sample_farthest_points(directions, 1e-6, MAX_VIEW_COUNT)
    pairs: list[FeaturePair] = []
    for rank, source in enumerate(order):
        targets = order[np.argsort(-directions[order[:rank]] @ directions[source])[:3]]
        pairs += (match_features(views[source], views[target]) for target in targets)
        pairs = [pair for pair in pairs if pair.displacement > MIN_DISPLACEMENT]
        if sum(len(pair.source_pixels) >= MIN_MATCH_COUNT for pair in pairs) >= TARGET_PAIR_COUNT:
            break
    return pairs


def _search_rig_grid(pairs: Sequence[PointMatches], labels: Array, lens: Camera) -> tuple[Rig, Array]:
    """Returns the best rig of `lens`'s model on a grid of signs, roll and focal length, and each pair's residual."""
    width, centre = lens.width, (lens.cx, lens.cy)
    centroids = np.array([(pair.source_pixels.mean(axis=0), pair.target_pixels.mean(axis=0)) for pair in pairs])
    focal_lengths = width * np.geomspace(0.25, 300, 120)
    u, v = (centroids - centre).T[..., None] / focal_lengths
    source_rays, target_rays = lens.lens.unproject_undistorted(u, v).swapaxes(0, 1)  # (3, pairs, focal lengths)
    candidates = []
    for pan_sign, tilt_sign, roll in itertools.product((1, -1), (1, -1), np.radians(np.arange(-90, 91, 10))):
        rig = Rig(lens, float(roll), label_gains=(pan_sign, tilt_sign))
        orientations = rig.to_orientations(labels)
        rotations = [
            rig.compute_rotation(orientations[pair.target_views[0]]).T
            @ rig.compute_rotation(orientations[pair.source_views[0]])
            for pair in pairs
        ]
        errors = np.einsum("pij,jpf->ipf", np.array(rotations), source_rays) - target_rays
        residuals = (focal_lengths * np.linalg.norm(errors, axis=0)).T  # pixels
        costs = np.minimum(residuals, MAX_PAIR_RESIDUAL * width).mean(axis=1)
        best = int(costs.argmin())
        camera = Camera.from_focal_length(width, lens.height, float(focal_lengths[best]), lens.model)
        candidates.append((costs[best], replace(rig, camera=camera), residuals[best]))
    return min(candidates, key=lambda candidate: candidate[0])[1:]


def _refine_rig(rig: Rig, matches: PointMatches, labels: Array) -> Rig:
    views, indices = np.unique([matches.source_views, matches.target_views], return_inverse=True)
    sources, targets = indices.reshape(2, -1)
    matches, labels = matches._replace(source_views=sources, target_views=targets), labels[views]

    def adjust_rig(rig: Rig) -> Bundle:
        bundle = Bundle.from_orientations(rig, rig.to_orientations(labels), 1)
        return adjust_bundle(bundle, matches, Priors(rig, labels), ITERATION_COUNT)

    bundle = adjust_rig(rig)

    # The grid search cannot observe the sign of an axis that hardly moved. It is positive unless the images disagree.
    label_steps = labels[targets] - labels[sources]
    true_steps = bundle.orientations[targets, :2] - bundle.orientations[sources, :2]
    has_moved = np.abs(label_steps).max(axis=0) > MIN_SIGN_RANGE * rig.view_angle
    signed = replace_gain_signs(rig, np.where(has_moved & (np.sum(label_steps * true_steps, axis=0) < 0), -1, 1))
    if signed.label_gains != rig.label_gains:
        bundle = adjust_rig(signed)
    return bundle.rig
