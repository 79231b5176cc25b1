"""A flat textured wall: the cheapest scene whose image moves with a head."""

import math

import cv2
import numpy as np

from gaze_common.camera import Camera

CAMERA = Camera.from_fov(320, 240, math.radians(60))
_noise = np.random.default_rng(0)
_TEXTURE = cv2.resize(_noise.integers(40, 200, (60, 90), np.uint8), (1080, 720), interpolation=cv2.INTER_NEAREST)


def render_wall_view(angles):
    """A noisy grey frame at this pan and tilt, in radians."""
    shift = np.array([[1, 0, 380 - CAMERA.fx * angles[0]], [0, 1, 240 - CAMERA.fy * angles[1]]])
    frame = cv2.warpAffine(_TEXTURE, shift, (320, 240), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return frame + _noise.integers(0, 8, frame.shape, np.uint8)


def is_view_at(frame, angles):
    """Whether a frame was taken within about 0.05 degrees of these angles."""
    return cv2.absdiff(frame, render_wall_view(angles)).mean() < 3.5
