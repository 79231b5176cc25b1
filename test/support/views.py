"""Rendered views and data sets for tests. Angles in degrees where a name says so."""

import math
from functools import cache

import cv2
import numpy as np

from active_gaze.simulator.noise import PixelNoise
from active_gaze.simulator.rooms import generate_room
from active_gaze.simulator.stage import HEAD_POSITION, head_pose
from active_gaze.simulator.world import World
from gaze_common.camera import Camera
from pan_tilt_pose.dataset import Dataset

SMALL_CAMERA = Camera.from_fov(320, 240, math.radians(60))
_pixel_noise = PixelNoise()


def reset_noise():
    """Before each test, so that its frames do not depend on which tests ran earlier."""
    global _pixel_noise
    _pixel_noise = PixelNoise()


@cache
def get_room(seed=0):
    return World(generate_room(seed, table=False))


def render_view(pan_deg, tilt_deg, seed=0, camera=SMALL_CAMERA, position=HEAD_POSITION):
    """A noisy grey frame of room `seed`."""
    pose = head_pose(math.radians(pan_deg), math.radians(tilt_deg), position)
    return _pixel_noise.add_noise(cv2.cvtColor(get_room(seed).colour(camera, pose), cv2.COLOR_BGR2GRAY))


def make_grid_deg(pans, tilts):
    return np.array([(pan, tilt) for tilt in tilts for pan in pans], float)


def make_survey(angles_deg, seed=0, camera=SMALL_CAMERA, calibrated=True):
    reset_noise()  # tests share some surveys
    frames = [render_view(pan, tilt, seed, camera) for pan, tilt in angles_deg]
    names = tuple(f"{index:04}.png" for index in range(len(frames)))
    return Dataset(names, np.radians(angles_deg), lambda: iter(frames), camera if calibrated else None)
