"""Generated BGR textures for a room's surfaces. Each takes a size in pixels, (width, height), and a random source."""

from itertools import pairwise

import cv2
import numpy as np

from gaze_common.arrays import Array

PIXELS_PER_METRE = 250

Size = tuple[int, int]
Random = np.random.Generator


def paint_wall(size: Size, rng: Random) -> Array:
    """Plaster, crowded with pictures and bookshelves."""
    canvas = _apply_shading(np.full((*size[::-1], 3), _sample_colour(rng, 150, 215), np.uint8), rng)
    width, height = size
    for top, bottom in _split_range(height, 170, 260, rng):
        for left, right in _split_range(width, 150, 300, rng):
            x, y = rng.integers(6, 30, 2)
            area = canvas[top + y : bottom - 12, left + x : right - 12]
            if min(area.shape[:2]) > 40:
                area[:] = _sample_colour(rng, 30, 90)
                inside = area[7:-7, 7:-7]
                inside[:] = (paint_picture if rng.random() < 0.65 else paint_books)(
                    (inside.shape[1], inside.shape[0]), rng
                )
    return canvas


def paint_boards(size: Size, rng: Random) -> Array:
    """Wooden planks of uneven length and tone."""
    canvas = np.empty((*size[::-1], 3), np.uint8)
    for top, bottom in _split_range(size[1], 25, 50, rng):
        for left, right in _split_range(size[0], 60, 260, rng):
            canvas[top:bottom, left:right] = rng.uniform(0.6, 1.2) * np.array([80, 125, 170])
            cv2.rectangle(canvas, (left, top), (right, bottom), (40, 60, 85))
    return _apply_shading(canvas, rng)


def paint_picture(size: Size, rng: Random) -> Array:
    """Overlapping discs, triangles and strokes."""
    canvas = np.full((*size[::-1], 3), _sample_colour(rng, 60, 240), np.uint8)
    for _ in range(6 + size[0] * size[1] // 3000):
        vertices = (rng.uniform((0, 0), size) + rng.normal(0, 28, (3, 2))).astype(np.int32)
        colour, kind = _sample_colour(rng, 20, 245), rng.integers(3)
        if kind == 0:
            cv2.circle(canvas, vertices[0].tolist(), int(rng.integers(5, 30)), colour, -1, cv2.LINE_AA)
        elif kind == 1:
            cv2.fillConvexPoly(canvas, vertices, colour, cv2.LINE_AA)
        else:
            cv2.polylines(canvas, [vertices], False, colour, int(rng.integers(2, 6)), cv2.LINE_AA)
    return _apply_shading(canvas, rng)


def paint_books(size: Size, rng: Random) -> Array:
    canvas = np.full((*size[::-1], 3), 35, np.uint8)
    for top, bottom in _split_range(size[1], 55, 80, rng):
        for left, right in _split_range(size[0], 6, 18, rng):
            canvas[top + rng.integers(3, 24) : bottom, left : right - 1] = _sample_colour(rng, 50, 220)
        canvas[max(bottom - 5, 0) : bottom] = (70, 110, 150)
    return _apply_shading(canvas, rng)


def _sample_colour(rng: Random, min_level: int, max_level: int) -> list[int]:
    return [int(channel) for channel in np.clip(rng.uniform(min_level, max_level) + rng.normal(0, 22, 3), 0, 255)]


def _split_range(length: int, min_length: int, max_length: int, rng: Random) -> list[tuple[int, int]]:
    """Returns random spans that tile 0..length."""
    ends = np.cumsum(rng.integers(min_length, max_length, length // min_length + 1))
    cuts = [0, *ends[ends < length - min_length // 2].tolist(), length]
    return list(pairwise(cuts))


def _apply_shading(canvas: Array, rng: Random) -> Array:
    """Applies uneven illumination, and a blur so that distant surfaces do not alias."""
    height, width = canvas.shape[:2]
    light = rng.normal(128, 6, (height // 24 + 2, width // 24 + 2)).astype(np.uint8)
    shade = cv2.cvtColor(cv2.resize(light, (width, height), interpolation=cv2.INTER_CUBIC), cv2.COLOR_GRAY2BGR)
    return cv2.GaussianBlur(cv2.multiply(canvas, shade, scale=1 / 128), (0, 0), 0.8)
