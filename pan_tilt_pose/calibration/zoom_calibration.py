"""The zoom curve of a survey with several zoom settings."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.optimize import isotonic_regression, least_squares
from scipy.spatial.transform import Rotation

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.progress import show_progress
from pan_tilt_pose.calibration.graph.edges import INLIER_THRESHOLD, MIN_INLIER_COUNT, PIXEL_SIGMA, project_to_rotations
from pan_tilt_pose.calibration.graph.features import FeaturePair, View, match_features
from pan_tilt_pose.calibration.rig import compute_directions
from pan_tilt_pose.calibration.zoom_curve import ZoomCurve

SETTING_TOLERANCE = 0.002  # of the largest setting, or of 1: closer ones are the same, read back with jitter
MIN_BASE_EXTENT = 0.7  # of the keyframes' setting in pan and tilt, over the largest of any setting
MAX_VIEW_COUNT = 6  # that are measured at each setting
REFERENCE_COUNT = 3  # views of known magnification that each is matched with
MIN_LOG_MAGNIFICATION = 0.02  # between the extreme settings; with less, the lens did not zoom
SAMPLES_PER_SEGMENT = 16  # of the stored table, between two measured settings


class _Reference(NamedTuple):
    view: View
    direction: Array
    log_magnification: float


def group_zoom_settings(zooms: Array, labels: Array) -> list[Array]:
    """Returns the view indices of each setting: first the keyframes', then the others by their distance from it.

    The keyframes' setting is the lowest whose views span most of the survey.
    """
    order = np.argsort(zooms, kind="stable")
    groups = np.split(
        order, 1 + np.flatnonzero(np.diff(zooms[order]) > SETTING_TOLERANCE * np.abs(zooms).max(initial=1))
    )
    extents = np.array([np.ptp(labels[group], axis=0).sum() for group in groups])
    base = groups[int(np.argmax(extents >= MIN_BASE_EXTENT * extents.max()))]
    return sorted(map(np.sort, groups), key=lambda group: abs(zooms[group[0]] - zooms[base[0]]))


def select_zoom_views(groups: Sequence[Array], labels: Array) -> list[Array]:
    """Returns the subset of each group that `estimate_zoom_curve` needs: a few views, and the keyframes' near them."""
    others = [group[:: math.ceil(len(group) / MAX_VIEW_COUNT)] for group in groups[1:]]
    cosines = compute_directions(labels[np.concatenate(others)]) @ compute_directions(labels[groups[0]]).T
    return [groups[0][np.unique(np.argsort(-cosines)[:, :REFERENCE_COUNT])], *others]


def estimate_zoom_curve(
    groups: Sequence[Array], images: Mapping[int, Array], labels: Array, zooms: Array, camera: Camera
) -> tuple[ZoomCurve, list[float]]:
    """Returns the curve, and the settings that could not be measured. `camera` is that of the first group.

    Each setting is matched with the nearest one measured before it, so only consecutive ones need a small zoom ratio.
    """
    directions = compute_directions(labels)
    references = [[_Reference(View(images[index]), directions[index], 0.0) for index in groups[0]]]
    knots, unmeasured = [(float(np.median(zooms[groups[0]])), 0.0)], []
    for group in show_progress(groups[1:], "measuring zoom"):
        setting = float(np.median(zooms[group]))
        candidates = references[int(np.argmin([abs(knot[0] - setting) for knot in knots]))]
        views = [(View(images[index]), directions[index]) for index in group]
        measurements = [
            value
            for view, direction in views
            for reference in sorted(candidates, key=lambda each: -each.direction @ direction)[:REFERENCE_COUNT]
            if (value := _measure_log_magnification(reference, view, camera)) is not None
        ]
        if measurements:
            knots.append((setting, float(np.median(measurements))))
            references.append([_Reference(view, direction, knots[-1][1]) for view, direction in views])
        else:
            unmeasured.append(setting)
    return _fit_curve(*np.array(sorted(knots)).T), unmeasured


def _measure_log_magnification(reference: _Reference, view: View, camera: Camera) -> float | None:
    """Returns that of `view`, from the rotation and focal length that map the reference's features to its own."""
    pair = match_features(view, reference.view)
    if len(pair.source_pixels) < 2 * MIN_INLIER_COUNT:
        return None
    similarity, mask = cv2.estimateAffinePartial2D(
        pair.source_pixels, pair.target_pixels, ransacReprojThreshold=INLIER_THRESHOLD
    )
    if similarity is None or np.count_nonzero(mask) < 2 * MIN_INLIER_COUNT or not similarity[:, :2].any():
        return None
    initial_log_ratio = -math.log(np.linalg.norm(similarity[:, 0]))
    reference_camera = camera.magnify(math.exp(reference.log_magnification))
    log_ratio = _refine_log_ratio(pair, mask.ravel() > 0, reference_camera, initial_log_ratio)
    return reference.log_magnification + log_ratio


def _refine_log_ratio(pair: FeaturePair, is_inlier: Array, target_camera: Camera, log_ratio: float) -> float:
    """Returns the logarithm of the source's focal length over the target's."""

    def compute_source_rays(log_ratio: float) -> Array:
        return np.nan_to_num(target_camera.magnify(math.exp(log_ratio)).compute_unit_rays(pair.source_pixels))

    def compute_residuals(parameters: Array) -> Array:
        rays = Rotation.from_rotvec(parameters[:3]).apply(compute_source_rays(parameters[3]))
        return np.nan_to_num(target_camera.project_points(rays) - pair.target_pixels).ravel()

    target_rays = np.nan_to_num(target_camera.compute_unit_rays(pair.target_pixels))
    rotation = project_to_rotations(target_rays[is_inlier].T @ compute_source_rays(log_ratio)[is_inlier])
    start = np.append(Rotation.from_matrix(rotation).as_rotvec(), log_ratio)
    return float(least_squares(compute_residuals, start, loss="cauchy", f_scale=PIXEL_SIGMA, max_nfev=30).x[3])


def _fit_curve(settings: Array, log_magnifications: Array) -> ZoomCurve:
    """Interpolates monotonically through measurements at ascending settings."""
    if len(settings) < 2:
        raise GazeError(
            f"no view at another zoom setting matches one at zoom {settings[0]:g}; "
            "step the zoom by a factor of 2 or less, on a textured part of the scene"
        )
    sign = 1 if log_magnifications[-1] >= log_magnifications[0] else -1
    fit = isotonic_regression(log_magnifications, increasing=sign > 0)
    if (span := np.ptp(fit.x)) < MIN_LOG_MAGNIFICATION:
        raise GazeError(
            f"from zoom {settings[0]:g} to {settings[-1]:g}, the images are magnified by only {math.expm1(span):.1%}; "
            "check the zoom column, and that the lens zoomed"
        )
    starts = fit.blocks[:-1]  # settings that noise put out of order are pooled
    knots = np.add.reduceat(settings, starts) / np.diff(fit.blocks)
    samples = np.interp(np.arange(0, len(knots) - 1 + 1e-9, 1 / SAMPLES_PER_SEGMENT), np.arange(len(knots)), knots)
    return ZoomCurve(samples[::sign], np.exp(PchipInterpolator(knots, fit.x[starts])(samples))[::sign])
