"""Rooms of textured panels, in the world frame: metres, z up, the floor at 0 and the head over the origin."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from active_gaze.simulator.stage import HEAD_POSITION, TABLE_SIDE, TABLE_TOP
from active_gaze.simulator.textures import PIXELS_PER_METRE, Size, paint_boards, paint_books, paint_wall
from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.formats.images import read_colour

WALLS = np.array([[-2.5, -2.2, 0.0], [2.5, 2.2, 2.7]])  # lowest and highest corner


@dataclass(frozen=True)
class Panel:
    """A rectangle with a BGR picture on it."""

    frame: Array  # (3, 3): the picture's top left corner, then the vectors along its rows and down its columns
    picture: Array


Room = list[Panel]


def generate_room(seed: int = 0, table: bool = True) -> Room:
    """A furnished room that differs with the seed. Without the table, the 3 m square at its middle is clear."""
    rng = np.random.default_rng(seed)
    *walls, floor, ceiling = _build_box_frames(*WALLS)
    room = [Panel(frame, paint_wall(_compute_texture_size(frame), rng)) for frame in (*walls, ceiling)]
    room.append(Panel(floor, paint_boards(_compute_texture_size(floor), rng)))
    for axis, side in np.ndindex(2, 2):  # a cabinet against each wall
        low, high = np.zeros(3), np.full(3, rng.uniform(0.8, 1.9))
        low[axis], high[axis] = sorted(WALLS[side, axis] * np.array([0.995, rng.uniform(0.8, 0.86)]))
        low[1 - axis], high[1 - axis] = rng.uniform(-1.1, 1.1) + rng.uniform(0.3, 0.55) * np.array([-1, 1])
        for index, frame in enumerate(_build_box_frames(low, high)):
            room.append(
                Panel(frame, (paint_books if index // 2 == axis else paint_boards)(_compute_texture_size(frame), rng))
            )
    return [*room, *(_build_table(rng) if table else ())]


def load_panorama_room(path: str | Path, table: bool = True) -> Room:
    """An equirectangular panorama painted on the walls, so that the head sees it as the photographer did."""
    panorama = read_colour(path)
    height, width = panorama.shape[:2]
    if abs(width / height - 2) > 0.05:
        raise GazeError(f"{path} is {width}x{height}; an equirectangular panorama is twice as wide as it is high")
    width = min(width, 4096)  # finer than the walls' texture would alias
    panorama = cv2.resize(panorama, (width, width // 2), interpolation=cv2.INTER_AREA)
    room = []
    for frame in _build_box_frames(*WALLS):
        across, down = ((np.arange(count, dtype=np.float32) + 0.5) / count for count in _compute_texture_size(frame))
        vectors = np.array([frame[0] - HEAD_POSITION, *frame[1:]], np.float32)
        x, y, z = (corner + right * across + below * down[:, None] for corner, right, below in vectors.T)
        column = (0.5 - np.arctan2(y, x) / np.float32(2 * np.pi)) * width - 0.5
        row = np.clip((0.5 - np.arctan2(z, np.hypot(x, y)) / np.float32(np.pi)) * width / 2 - 0.5, 1, width / 2 - 3)
        room.append(Panel(frame, cv2.remap(panorama, column, row, cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)))
    return [*room, *(_build_table(np.random.default_rng(0)) if table else ())]


def _build_table(rng: np.random.Generator) -> Iterator[Panel]:
    half = TABLE_SIDE / 2
    boxes = [(TABLE_TOP - (half, half, 0.03), TABLE_TOP + np.array([half, half, 0]))]
    for corner in np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)]):
        x, y = TABLE_TOP[:2] + 0.85 * half * corner
        boxes.append((np.array([x - 0.02, y - 0.02, 0]), np.array([x + 0.02, y + 0.02, TABLE_TOP[2] - 0.03])))
    for low, high in boxes:
        yield from (
            Panel(frame, paint_boards(_compute_texture_size(frame), rng)) for frame in _build_box_frames(low, high)
        )


def _build_box_frames(low: Sequence[float] | Array, high: Sequence[float] | Array) -> list[Array]:
    """Returns the faces of an axis-aligned box: at low and high x, then y, then z. Side textures are upright."""
    x, y, z = np.diag(np.subtract(high, low))
    top = low + z
    frames = [(top, y, -z), (top + x, y, -z), (top, x, -z), (top + y, x, -z), (low, x, y), (top, x, y)]
    return [np.array(frame) for frame in frames]


def _compute_texture_size(frame: Array) -> Size:
    width, height = np.ceil(np.linalg.norm(frame[1:], axis=1) * PIXELS_PER_METRE)
    return int(width), int(height)
