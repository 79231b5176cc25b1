"""Selects sharp, distinct views from a stream of frames of any length, in bounded memory."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from pan_tilt_pose.calibration.graph.edges import MIN_INLIER_COUNT
from pan_tilt_pose.calibration.graph.features import View, find_first_per_cell, find_similar_views, match_features
from pan_tilt_pose.calibration.keyframe import Keyframe
from pan_tilt_pose.calibration.rig import Rig, compute_directions

# Displacements are fractions of the geometric mean of the image's sides.
SEGMENT_DISPLACEMENT = 0.08  # consecutive frames within this give one candidate
MAX_SEGMENT_LENGTH = 60  # frames
MIN_CORRELATION = 0.5  # of the thumbnails of two frames that differ by a shift
# The spacing between views, and the count above which the next spacing is used. Small surveys can afford to be dense.
SPACINGS = ((0.08, 40), (0.15, 150), (0.22, 400), (0.33, 400))
COMPARED_VIEW_COUNT = 3  # the most similar ones, of which a candidate may be a duplicate
MIN_DUPLICATE_FRACTION = 0.1  # of a candidate's cells with a feature, that match its duplicate
MIN_SHARPNESS_GAIN = 1.12  # of a view over an overlapping one that is blurred
MAX_REPLACEMENT_DISTANCE = 0.25  # view angles, from a blurred keyframe to the sharp one that makes it redundant


def select_views(frames: Iterable[View]) -> list[View]:
    """Returns views in the order of `frames`. A direction seen again adds none, but may replace a blurred one."""
    views: list[View] = []
    spacings = iter(SPACINGS)
    spacing, max_count = next(spacings)
    for candidate in _select_sharpest_frames(frames):
        _add_view(views, candidate, spacing)
        while len(views) > max_count:
            if (wider := next(spacings, None)) is None:
                raise GazeError(
                    f"by {candidate.name}, there are more than {max_count} distinct views: the camera travels, or the "
                    "scene changes. Rotate the camera about one point"
                )
            (spacing, max_count), previous, views = wider, views, []
            for view in previous:
                _add_view(views, view, spacing)
    return views


def drop_blurred_keyframes(keyframes: Sequence[Keyframe], rig: Rig) -> tuple[Keyframe, ...]:
    """Returns `keyframes` without those that a sharper one covers. Blur hid that duplicate from `select_views`."""
    directions = compute_directions(np.array([keyframe.orientation for keyframe in keyframes]))
    is_near = directions @ directions.T > math.cos(MAX_REPLACEMENT_DISTANCE * rig.view_angle)
    sharpness = np.array([compute_sharpness(keyframe.image) for keyframe in keyframes])
    is_kept = np.zeros(len(keyframes), bool)
    for index in np.argsort(-sharpness):
        is_kept[index] = not (is_kept & is_near[index] & (sharpness > MIN_SHARPNESS_GAIN * sharpness[index])).any()
    return tuple(itertools.compress(keyframes, is_kept))


def compute_sharpness(image: Array) -> float:
    """Returns the ratio of fine to coarse gradient in the direction that has least. Gain does not affect it."""
    fine = cv2.GaussianBlur(image.astype(np.float32), (3, 3), 0)
    fine_energies, coarse_energies = (
        np.array([cv2.norm(a, b) for a, b in ((x[1:], x[:-1]), (x[:, 1:], x[:, :-1]))])
        for x in (fine, cv2.pyrDown(cv2.pyrDown(fine)))
    )
    return float(np.min(fine_energies / (coarse_energies + 1)))


def _select_sharpest_frames(frames: Iterable[View]) -> Iterator[View]:
    """Splits the stream into segments of little motion, and yields the sharpest frame of each."""
    first: Array = np.empty(0)  # the thumbnail of the segment's first frame
    best, length, best_sharpness = None, 0, 0.0
    for frame in frames:
        thumbnail = cv2.pyrDown(cv2.pyrDown(frame.image.astype(np.float32)))
        thumbnail = np.tanh(thumbnail - cv2.blur(thumbnail, (5, 5)))  # so that no single strong edge dominates
        if best is not None and (length >= MAX_SEGMENT_LENGTH or _has_moved(first, thumbnail)):
            yield best
            best = None
        sharpness = compute_sharpness(frame.image)
        if best is None:
            first, length = thumbnail, 0
        if best is None or sharpness > best_sharpness:
            best, best_sharpness = frame, sharpness
        length += 1
    if best is not None:
        yield best


def _has_moved(first: Array, current: Array) -> bool:
    margin = round(SEGMENT_DISPLACEMENT * first.size**0.5)
    centre = first[margin:-margin, margin:-margin]
    is_uniform = np.ptp(centre) < 1e-3  # OpenCV then reports a correlation of 1
    return bool(is_uniform or cv2.matchTemplate(current, centre, cv2.TM_CCOEFF_NORMED).max() < MIN_CORRELATION)


def _add_view(views: list[View], candidate: View, spacing: float) -> None:
    """Appends `candidate` unless it is featureless or within `spacing` of a view."""
    cell_count = len(find_first_per_cell(candidate.features.pixels))
    if cell_count < MIN_INLIER_COUNT:
        return
    for view in find_similar_views(candidate, views, COMPARED_VIEW_COUNT):
        pair = match_features(candidate, view)
        distances = np.linalg.norm(pair.target_pixels - pair.source_pixels, axis=1) / candidate.image.size**0.5
        is_overlapping = np.sum(distances < spacing) >= MIN_INLIER_COUNT + MIN_DUPLICATE_FRACTION * cell_count
        if is_overlapping and pair.displacement < spacing:
            if compute_sharpness(candidate.image) > MIN_SHARPNESS_GAIN * compute_sharpness(view.image):
                views[views.index(view)] = candidate
            return
    views.append(candidate)
