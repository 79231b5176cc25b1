"""Removes passers-by from keyframes, by replacing them with what overlapping keyframes show there."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from gaze_common.arrays import Array
from gaze_common.progress import show_progress
from pan_tilt_pose.calibration.keyframe import Keyframe
from pan_tilt_pose.calibration.rig import Rig, compute_directions

NEIGHBOUR_COUNT = 8
MAX_NEIGHBOUR_DISTANCE = 0.8  # view angles
CELL_SIZE = 4  # pixels that are compared as one
DIFFERENCE_THRESHOLD = 14.0  # grey levels between two cells that show different things
MIN_AGREEING_COUNT = 2  # of neighbours that overrule a keyframe
MIN_OBJECT_SIZE, MASK_MARGIN = 3, 3  # cells; a thinner difference is parallax at an edge


def remove_transients(keyframes: Sequence[Keyframe], rig: Rig) -> tuple[Keyframe, ...]:
    directions = compute_directions(np.array([keyframe.orientation for keyframe in keyframes]))
    rows, columns = np.mgrid[: rig.camera.height : CELL_SIZE, : rig.camera.width : CELL_SIZE] + (CELL_SIZE - 1) / 2
    points = rig.camera.compute_unit_rays(np.dstack([columns, rows])) + rig.lens_offset
    results = []
    for keyframe, cosines in zip(
        show_progress(keyframes, "removing passers-by"), directions @ directions.T, strict=True
    ):
        nearest = np.argsort(-cosines)[1 : NEIGHBOUR_COUNT + 1]
        neighbours = [keyframes[n] for n in nearest if cosines[n] > math.cos(MAX_NEIGHBOUR_DISTANCE * rig.view_angle)]
        in_base = points @ rig.compute_rotation(keyframe.orientation).T
        warped = [_warp_keyframe(neighbour, in_base, rig) for neighbour in neighbours]
        if len(warped) >= MIN_AGREEING_COUNT:
            results.append(replace(keyframe, image=_replace_outliers(keyframe.image, warped)))
        else:
            results.append(keyframe)
    return tuple(results)


def _warp_keyframe(keyframe: Keyframe, points: Array, rig: Rig) -> Array:
    """Returns what a keyframe shows around a grid of cells' base-frame points, as float32; NaN outside it."""
    pixels = rig.camera.project_points(points @ rig.compute_rotation(keyframe.orientation) - rig.lens_offset)
    # Padded linearly, since `resize` would repeat the outermost cells.
    padded = np.pad(np.nan_to_num(pixels, nan=-1e6), ((1, 1), (1, 1), (0, 0)), "reflect", reflect_type="odd")
    dense = cv2.resize(padded.astype(np.float32), None, fx=CELL_SIZE, fy=CELL_SIZE)
    x, y = (each[CELL_SIZE:-CELL_SIZE, CELL_SIZE:-CELL_SIZE] for each in cv2.split(dense))
    return cv2.remap(keyframe.image.astype(np.float32), x, y, cv2.INTER_LINEAR, borderValue=math.nan)


def _replace_outliers(image: Array, warped: Sequence[Array]) -> Array:
    """Replaces the regions of `image` in which more of its warped neighbours agree with each other than with it."""
    own, *others = (
        cv2.resize(each, None, fx=1 / CELL_SIZE, fy=1 / CELL_SIZE, interpolation=cv2.INTER_AREA)
        for each in (image.astype(np.float32), *warped)
    )
    ratios = [((own + 1) / (other + 1))[np.isfinite(other)] for other in others]
    gains = np.array([np.median(each) if each.size else 1 for each in ratios], np.float32)  # for automatic exposure
    cells = np.array(others) * gains[:, None, None]
    own_support = 1 + np.sum(np.abs(cells - own) < DIFFERENCE_THRESHOLD, axis=0)
    supports = np.sum(np.abs(cells[:, None] - cells) < DIFFERENCE_THRESHOLD / 2, axis=1)
    is_overruled = (supports.max(axis=0) > own_support) & (own_support == 1)
    mask = cv2.morphologyEx(is_overruled.astype(np.uint8), cv2.MORPH_OPEN, np.ones((MIN_OBJECT_SIZE,) * 2, np.uint8))
    if not mask.any():
        return image

    def upsample_cells(values: Array) -> Array:
        return cv2.resize(values.astype(np.float32), image.shape[::-1])

    mask = cv2.dilate(mask, np.ones((2 * MASK_MARGIN + 1,) * 2, np.uint8))
    is_source = (supports == supports.max(axis=0)) & (supports >= MIN_AGREEING_COUNT) & (mask > 0)
    weights = np.array([upsample_cells(each) for each in is_source]) * np.isfinite(warped)
    own_weight = (1 - weights.sum(axis=0)).clip(0)
    total = own_weight * image + np.sum(weights * np.nan_to_num(warped) * gains[:, None, None], axis=0)
    return cv2.convertScaleAbs(total / (own_weight + weights.sum(axis=0)))
