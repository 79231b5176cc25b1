"""Changes of appearance that keep a frame's geometry."""

import cv2
import numpy as np


def render_night(frame, seed=0):
    """Darkens a frame, reverses its contrast in patches as lamps and shadows do, and adds sensor noise."""
    rng, size = np.random.default_rng(seed), frame.shape[::-1]
    gains = np.tanh(3 * cv2.resize(rng.normal(size=(6, 8)), size, interpolation=cv2.INTER_CUBIC))
    lamps = cv2.resize(rng.normal(size=(24, 32)), size, interpolation=cv2.INTER_CUBIC)
    night = 70 + 0.4 * gains * (frame - frame.mean()) + 8 * lamps + rng.normal(0, 2, frame.shape)
    return night.clip(0, 255).astype(np.uint8)


def render_dusk(frame):
    """Reverses the contrast of the darker tones, so that an appearance depends on the scene and not on the view."""
    return cv2.absdiff(frame, np.full_like(frame, 110)) + np.uint8(40)
