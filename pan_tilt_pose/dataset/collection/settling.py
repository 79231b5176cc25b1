"""Detects the end of a move, in the joint states and the image. Uses arrival times, as stamps may be wrong."""

import math

import cv2
import numpy as np

from gaze_common.arrays import Array

THUMBNAIL_WIDTH = 160  # motion is measured in thumbnail pixels
MAX_STATIC_MOTION, MIN_DETECTED_MOTION = 0.08, 0.25  # pixels
MIN_GRADIENT = 1.5  # grey levels a pixel, beyond the noise

TARGET_TOLERANCE = math.radians(1.0)  # servos stop short; labels are the reported angles, not the targets
MAX_JITTER = math.radians(0.1)
MIN_VISIBLE_MOVE = math.radians(2.0)
MAX_CAMERA_DELAY = 1.0  # seconds; assumed when the move is not visible in the image


class Thumbnail:
    """A downsampled frame, for motion detection."""

    def __init__(self, grey: Array) -> None:
        size = THUMBNAIL_WIDTH, max(round(THUMBNAIL_WIDTH * grey.shape[0] / grey.shape[1]), 8)
        small = cv2.resize(grey, size, interpolation=cv2.INTER_AREA).astype(np.float32)
        self._pixels = cv2.GaussianBlur(small, (0, 0), 1.0)
        self._noise = 0.1 + 1.1 * np.quantile(abs(small - self._pixels), 0.25)  # a change that noise explains
        self._gradient = np.gradient(self._pixels)
        self._gradient_magnitude = np.hypot(*self._gradient)

    @property
    def is_textured(self) -> bool:
        """Whether a move in any direction would be detectable."""
        return all(np.quantile(abs(part), 0.9) > MIN_GRADIENT + self._noise for part in self._gradient)

    def measure_motion(self, other: "Thumbnail") -> float:
        """Returns the median edge displacement, up to about two pixels. Robust to flicker and partial occlusion."""
        magnitude = np.maximum(self._gradient_magnitude, other._gradient_magnitude)
        edges = magnitude >= np.quantile(magnitude, 0.8)
        pixels, other_pixels = self._pixels[edges], other._pixels[edges]
        change = abs(pixels - other_pixels * np.median((pixels + 1) / (other_pixels + 1)))
        return float(np.median(np.maximum(change - self._noise, 0) / (magnitude[edges] + 1)))

    def measure_shift(self, other: "Thumbnail") -> float:
        """Returns the offset between two views in pixels, under any illumination; infinite if they do not match."""
        window = cv2.createHanningWindow(self._gradient_magnitude.shape[::-1], cv2.CV_32F)
        offset, response = cv2.phaseCorrelate(self._gradient_magnitude.copy(), other._gradient_magnitude.copy(), window)
        return math.hypot(*offset) if response > 0.2 else math.inf


class SettlingDetector:
    """Monitors one move.

    A delayed camera shows the previous view, static, after the head has arrived. So the image must first change, and
    that delay is applied again after the head has stopped.
    """

    def __init__(self, now: float, target: Array, start: Array | None, view: Thumbnail, settle_time: float) -> None:
        """The head is commanded at `now` to move from `start`, where the camera shows `view`."""
        self._start_time, self.angles = now, target
        self.wait_reason = "no frames arrive"  # why it has not settled
        self._target, self._start_view, self._settle_time = target, view, settle_time
        self._expects_image_motion = (
            start is not None and abs(target - start).max() > MIN_VISIBLE_MOVE and view.is_textured
        )
        self._delay: float | None = None
        self._joint_state_time = -math.inf
        self._stationary_since: tuple[float, Array] | None = None  # time and angles, at the target
        self._static_since = now, view  # time and reference image

    def add_angles(self, now: float, angles: Array) -> None:
        self._joint_state_time, self.angles = now, angles
        if abs(angles - self._target).max() > TARGET_TOLERANCE:
            self._stationary_since = None
        elif self._stationary_since is None or abs(angles - self._stationary_since[1]).max() > MAX_JITTER:
            self._stationary_since = now, angles

    def add_frame(self, now: float, view: Thumbnail) -> bool:
        """Whether this frame shows the head at rest at `angles`."""
        if self._delay is None and view.measure_motion(self._start_view) > MIN_DETECTED_MOTION:
            self._delay = now - self._start_time
        if view.measure_motion(self._static_since[1]) > MAX_STATIC_MOTION:
            self._static_since = now, view
        self.wait_reason = self._get_wait_reason(now)
        return not self.wait_reason

    def _get_wait_reason(self, now: float) -> str:
        if now - self._joint_state_time > MAX_CAMERA_DELAY:
            return "no joint states arrive"
        if self._stationary_since is None or self._joint_state_time - self._stationary_since[0] < self._settle_time:
            return "the head has not come to rest there"
        if self._delay is None and self._expects_image_motion:
            return "the image did not change when the head moved: is the camera frozen, or not on this head?"
        if now - self._stationary_since[0] < (MAX_CAMERA_DELAY if self._delay is None else self._delay):
            return "the camera delay has not elapsed"
        if now - self._static_since[0] < self._settle_time or self._static_since[0] == now:
            return "the image keeps changing"
        return ""
