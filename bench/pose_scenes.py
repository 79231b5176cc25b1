"""Rooms, surveys and degraded frames for the pose benchmarks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from active_gaze.simulator.noise import PixelNoise
from active_gaze.simulator.rooms import generate_room, load_panorama_room
from active_gaze.simulator.stage import COLOUR_CAMERA, HEAD_POSITION
from active_gaze.simulator.world import World
from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.rotations import OPTICAL_TO_BODY, compute_head_rotation, make_pose_matrix, wrap_angle
from pan_tilt_pose.dataset import Dataset

PIXEL_NOISE, DARK_NOISE = PixelNoise(2.0), PixelNoise(4.0)


@dataclass(frozen=True)
class SimulatedHead:
    """A camera on a pan-tilt head. Radians; metres forward, left and up."""

    camera: Camera = COLOUR_CAMERA
    roll: float = 0.0
    lens_offset: tuple[float, float, float] = (0.0, 0.0, 0.0)
    base_offset: tuple[float, float, float] = (0.0, 0.0, 0.0)

    def render_frame(self, world: World, angles: Array) -> Array:
        rotation = compute_head_rotation(*angles, self.roll)
        pose = make_pose_matrix(
            rotation @ OPTICAL_TO_BODY, HEAD_POSITION + self.base_offset + rotation @ self.lens_offset
        )
        return cv2.cvtColor(world.colour(self.camera, pose), cv2.COLOR_BGR2GRAY)

    def capture_frame(self, world: World, angles: Array) -> Array:
        return PIXEL_NOISE.add_noise(self.render_frame(world, angles))

    def capture_survey(
        self, world: World, angles: Array, labels: Array | None = None, camera: Camera | None = None
    ) -> Dataset:
        frames = [self.capture_frame(world, pose) for pose in angles]
        names = tuple(f"{index:04}.png" for index in range(len(frames)))
        return Dataset(names, angles if labels is None else labels, lambda: iter(frames), camera)


def build_worlds(panoramas: Sequence[str], count: int) -> list[World]:
    """Returns a room for each panorama or, without any, `count` generated ones."""
    rooms = [load_panorama_room(path, table=False) for path in panoramas] or map(generate_room, range(count))
    return [World(room) for room in rooms]


def make_grid(pans_deg: Sequence[float] | Array, tilts_deg: Sequence[float] | Array) -> Array:
    """Returns radians, row by row, reversing at the end of each."""
    return np.radians([(pan, tilt) for row, tilt in enumerate(tilts_deg) for pan in pans_deg[:: (-1) ** row]])


def sample_angles(survey: Array, count: int, rng: np.random.Generator) -> Array:
    return rng.uniform(survey.min(axis=0), survey.max(axis=0), (count, 2))


def compute_error_deg(estimated: Array | None, truth: Array) -> float:
    """Returns NaN for a rejection."""
    return math.nan if estimated is None else math.degrees(np.linalg.norm(wrap_angle(estimated - truth)))


def degrade_view(view: Array, other_scene: Array, rng: np.random.Generator) -> dict[str, Array]:
    """Returns a noiseless view under five conditions."""
    height, width = view.shape
    ramp = np.linspace(*rng.permutation([0.7, 1.3]), width, dtype=np.float32)
    relit = 255 * rng.uniform(0.5, 1.5) * ramp * (view / np.float32(255)) ** rng.uniform(0.7, 1.4)
    blur_kernel = np.zeros((9, 9), np.float32)
    half_length = np.rint(4 * np.sin(rng.uniform(0, math.pi) + np.array([0, math.pi / 2]))).astype(int)
    cv2.line(blur_kernel, (4 - half_length).tolist(), (4 + half_length).tolist(), 1)
    occluded, (top, left) = view.copy(), rng.integers((height // 2, width // 2))
    region = np.s_[top : top + height // 2, left : left + width // 2]
    occluded[region] = other_scene[region]
    return {
        "clean": PIXEL_NOISE.add_noise(view),
        "relit": PIXEL_NOISE.add_noise(cv2.convertScaleAbs(relit)),
        "blurred": PIXEL_NOISE.add_noise(cv2.filter2D(view, -1, blur_kernel / blur_kernel.sum())),
        "occluded": PIXEL_NOISE.add_noise(occluded),
        "dark": DARK_NOISE.add_noise(cv2.convertScaleAbs(view, alpha=0.15)),
    }
