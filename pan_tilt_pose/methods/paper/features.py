"""The 23 statistics of a frame's Canny edges."""

import math

import cv2
import numpy as np

from gaze_common.arrays import Array

LONG_SIDE = 320  # pixels along the longer side of the image whose edges are found
BLUR_SIGMA = 1.0  # pixels
CANNY_THRESHOLDS = (20, 50)  # of the 3x3 Sobel gradient
DIRECTION_COUNT = 6
QUADRANTS = ("top left", "top right", "bottom left", "bottom right")
FEATURE_NAMES = (
    *(f"density, {window}" for window in ("whole", *QUADRANTS, "centre")),
    *(f"centroid {axis}" for axis in "xy"),
    *(f"deviation {axis}, {scale}" for scale in ("fine", "coarse") for axis in "xy"),
    *(f"orientation, {window}" for window in ("whole", *QUADRANTS)),
    *(f"lines at {180 * index // DIRECTION_COUNT} degrees" for index in range(DIRECTION_COUNT)),
)


def resize_frame(grey: Array) -> Array:
    """Returns the frame at the size for which the thresholds are set."""
    scale = LONG_SIDE / max(grey.shape)
    return cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def detect_edges(image: Array) -> tuple[Array, Array, Array]:
    """Returns the uint8 edge map, and the x and y gradients that it came from."""
    dx, dy = cv2.spatialGradient(cv2.GaussianBlur(image, (0, 0), BLUR_SIGMA))
    return cv2.Canny(dx, dy, *CANNY_THRESHOLDS, L2gradient=True), dx, dy


def compute_edge_statistics(reduced: Array) -> Array:
    """Returns (23,) float32 in the order of FEATURE_NAMES. Positions run from -1 to 1 across the image."""
    edges, dx, dy = detect_edges(reduced)
    pixels, x, y = _find_edge_pixels(edges)
    _, coarse_x, coarse_y = _find_edge_pixels(detect_edges(cv2.pyrDown(reduced))[0])
    quadrants = 2 * (y > 0) + (x > 0)
    counts = np.bincount(quadrants, minlength=4)
    centre = np.count_nonzero((np.abs(x) < 0.5) & (np.abs(y) < 0.5))
    densities = np.array([len(pixels), *(4 * counts), 4 * centre]) / edges.size

    # A line's direction is 0 if horizontal and pi / 2 if vertical. Averages use the angle from horizontal, which
    # is continuous at pi. Each edge pixel is split between the two nearest direction bins.
    directions = np.arctan2(dx.ravel()[pixels], dy.ravel()[pixels], dtype=np.float32) % math.pi
    angle_sums = np.bincount(quadrants, np.minimum(directions, math.pi - directions), minlength=4)
    orientations = np.append(angle_sums.sum(), angle_sums) / np.maximum(np.append(len(pixels), counts), 1)
    fractions, lower = np.modf(directions * (DIRECTION_COUNT / math.pi))
    bins = np.append(lower, lower + 1).astype(int) % DIRECTION_COUNT
    lines = np.bincount(bins, np.append(1 - fractions, fractions), minlength=DIRECTION_COUNT) / edges.size

    centroid = [values.mean() if len(values) else 0.0 for values in (x, y)]
    deviations = [values.std() if len(values) else 0.0 for values in (x, y, coarse_x, coarse_y)]
    return np.concatenate([densities, centroid, deviations, orientations, lines]).astype(np.float32)


def _find_edge_pixels(edges: Array) -> tuple[Array, Array, Array]:
    """Returns flat indices of the edge pixels, and their x and y."""
    pixels = np.flatnonzero(edges > 0)
    rows, columns = np.divmod(pixels, edges.shape[1])
    return pixels, (2 * columns + 1) / edges.shape[1] - 1, (2 * rows + 1) / edges.shape[0] - 1
