"""From views with no labels to a rig and its keyframes, or to an error that names why there is none."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.progress import show_progress
from gaze_common.rotations import OPTICAL_TO_BODY, compute_head_angles, wrap_angle
from pan_tilt_pose.calibration.bundle_adjustment import Bundle, adjust_bundle
from pan_tilt_pose.calibration.coverage import find_pan_range
from pan_tilt_pose.calibration.graph.averaging import RotationGraph, average_rotations
from pan_tilt_pose.calibration.graph.edges import build_point_matches, estimate_edge, estimate_edges
from pan_tilt_pose.calibration.graph.features import FeaturePair, View, find_similar_views, match_features
from pan_tilt_pose.calibration.graph.lens_search import estimate_lens
from pan_tilt_pose.calibration.keyframe import Keyframe
from pan_tilt_pose.calibration.lens_checks import MAX_LENS_DISCREPANCY, compute_lens_discrepancy, is_scale_observable
from pan_tilt_pose.calibration.priors import LensPrior, Priors
from pan_tilt_pose.calibration.refinement import refine_calibration
from pan_tilt_pose.calibration.reprojection import PointMatches
from pan_tilt_pose.calibration.rig import Rig

SIMILAR_VIEW_COUNT = 6  # that each view is matched with, besides the one before it
MAX_EDGE_MATCH_COUNT = 40
ITERATION_COUNT = 8  # of bundle adjustment
MIN_EPIPOLAR_MATCH_COUNT = 20  # with fewer, a fundamental matrix fits outliers too
MIN_ROTATION_SUPPORT = 0.7  # the inlier count of a rotation over that of a general motion, in the median pair
MIN_FOV = math.radians(8)  # through a narrower lens, a rotation cannot be distinguished from a translation
MAX_SCALE_SIGMA = 0.02
MAX_LENS_OFFSET = 0.3  # mean scene distances
MIN_SIDEWAYS_ROLL_SIGMA = math.radians(0.5)  # of the views, levelled as an upright camera's
TRAVEL_HINT = "rotate it about one point, at a fixed zoom"


def calibrate_unlabelled(views: Sequence[View], supplied: Camera | None) -> tuple[Rig, tuple[Keyframe, ...]]:
    """The keyframes are the largest connected set of `views`. The pan axis is that about which roll varies least."""
    if not views:
        raise GazeError("no frame has the texture that calibration needs: the scene is dark or blank")
    if len(views) == 1:
        raise GazeError(
            "the camera does not rotate: all frames show one view; pan it by half its field of view or more"
        )
    pairs = _match_similar_views(views)
    camera = estimate_lens(pairs, supplied)
    _check_parallax(pairs, camera)
    if not (edges := estimate_edges(pairs, camera)):
        raise GazeError(f"no two of {len(views)} views overlap; overlap them by a third or more, in a textured scene")
    graph = average_rotations(views, edges, can_magnify=camera is not supplied)
    if 2 * len(graph.views) <= len(views):
        raise GazeError(
            f"only {len(graph.views)} of {len(views)} views are connected by rotations, and over half is required; "
            "overlap them by a third or more, and rotate the camera slowly about one point"
        )

    bundle, priors = _adjust_graph(graph, camera.magnify(graph.magnification))
    if supplied and compute_lens_discrepancy(supplied, bundle.rig) <= MAX_LENS_DISCREPANCY:
        priors = priors._replace(rig=Rig(supplied, priors.rig.roll), lens=LensPrior.SUPPLIED)
    elif max(bundle.rig.camera.fov) < MIN_FOV:
        raise GazeError(
            "the image shifts with no change of perspective: the camera travels, or its field of view is under "
            f"{math.degrees(MIN_FOV):.0f} degrees. Rotate it about one point, or supply so narrow a lens's calibration"
        )
    links = [(graph.views.index(edge.inliers.source), graph.views.index(edge.inliers.target)) for edge in graph.tree]
    rig, keyframes = refine_calibration(graph.views, bundle.rig, bundle.orientations, priors, links)
    if is_scale_observable(keyframes, rig):
        _check_travel("the scale error between views", rig.scale_sigma, MAX_SCALE_SIGMA)
    _check_travel("its radius of motion over the scene's distance", math.hypot(*rig.lens_offset), MAX_LENS_OFFSET)
    return rig, keyframes


def level_rotations(rotations: Array, view_angle: float) -> tuple[Array, float]:
    """Returns the orientations of (K, 3, 3) optical frames about their pan axis, and the camera's nominal roll.

    The first view's pan is zero. The camera is upright unless that makes its roll vary far more than on its side.
    """
    candidates = []
    for roll in (0.0, math.pi / 2):
        cosine, sine = math.cos(roll), math.sin(roll)
        rights, ups = rotations @ (cosine, -sine, 0), rotations @ (-sine, -cosine, 0)
        # The pan axis is perpendicular to every view's right; where that leaves it free, it is their mean up.
        axis = np.linalg.eigh(rights.T @ rights - 0.003 * ups.T @ ups)[1][:, 0]
        axis *= math.copysign(1, ups.sum(axis=0) @ axis)
        left = np.cross(axis, np.cross(axis, rights[0]))
        left /= np.linalg.norm(left)
        base = np.array([np.cross(left, axis), left, axis])
        orientations = np.array([compute_head_angles(rotation) for rotation in base @ rotations @ OPTICAL_TO_BODY.T])
        orientations[:, 0] = _unwrap_pans(orientations[:, 0] - orientations[0, 0], view_angle)
        candidates.append((float(np.std(orientations[:, 2])), orientations, roll))
    upright, sideways = candidates
    return (sideways if upright[0] > MIN_SIDEWAYS_ROLL_SIGMA + 3 * sideways[0] else upright)[1:]


def _unwrap_pans(pans: Array, view_angle: float) -> Array:
    """Returns pans that are continuous through zero across the survey, or within half a revolution if it is closed."""
    start, extent = find_pan_range(pans, view_angle)
    centre = wrap_angle(start + extent / 2) if extent < math.tau else 0.0
    return np.asarray(centre + wrap_angle(pans - centre))


def _match_similar_views(views: Sequence[View]) -> list[FeaturePair]:
    indices = {view: index for index, view in enumerate(views)}
    pairs = {(index, index + 1) for index in range(len(views) - 1)}
    for index, view in enumerate(show_progress(views, "finding overlaps")):
        similar = (indices[other] for other in find_similar_views(view, views, SIMILAR_VIEW_COUNT + 1))
        pairs |= {(min(index, other), max(index, other)) for other in similar if other != index}
    return [match_features(views[source], views[target]) for source, target in show_progress(sorted(pairs), "matching")]


def _adjust_graph(graph: RotationGraph, camera: Camera) -> tuple[Bundle, Priors]:
    orientations, roll = level_rotations(graph.rotations, Rig(camera).view_angle)
    priors = Priors(Rig(camera, roll), orientations[:, :2], has_labels=False)
    pairs = (edge.inliers.select_matches(np.arange(edge.inlier_count)[:MAX_EDGE_MATCH_COUNT]) for edge in graph.edges)
    matches = PointMatches.concatenate([build_point_matches(pair, graph.views) for pair in pairs])
    return adjust_bundle(
        Bundle.from_orientations(priors.rig, orientations, 1), matches, priors, ITERATION_COUNT
    ), priors


def _check_parallax(pairs: Sequence[FeaturePair], camera: Camera) -> None:
    """Refuses views whose matches obey epipolar geometry, but no rotation."""
    supports = []
    for pair in pairs:
        if len(pair.source_pixels) >= MIN_EPIPOLAR_MATCH_COUNT:
            mask = cv2.findFundamentalMat(pair.source_pixels, pair.target_pixels, cv2.FM_RANSAC, 1.0, 0.99, 200)[1]
            if mask is not None and (count := np.count_nonzero(mask)) >= MIN_EPIPOLAR_MATCH_COUNT:
                edge = estimate_edge(pair, camera)
                supports.append(edge.inlier_count / count if edge else 0.0)
    if supports and (support := np.median(supports)) < MIN_ROTATION_SUPPORT:
        raise GazeError(
            f"the camera travels: a rotation explains {support:.0%} of the image motion between views, and "
            f"{MIN_ROTATION_SUPPORT:.0%} is required; {TRAVEL_HINT}"
        )


def _check_travel(quantity: str, value: float, limit: float) -> None:
    if value > limit:
        raise GazeError(f"the camera travels or zooms: {quantity} of {value:.1%} exceeds {limit:.1%}; {TRAVEL_HINT}")
